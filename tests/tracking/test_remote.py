"""Tests a store behind a real MLflow server, which also serves the artifacts."""

import contextlib
import os
import platform
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from mlflow.artifacts import load_dict

import sentiment_search as ss
from sentiment_search.events import TrialProgress
from sentiment_search.tracking import layout
from sentiment_search.tracking.client import create_client
from sentiment_search.tracking.locking import _hold_lease, open_for_writing
from sentiment_search.tracking.server import SERVER_ENVIRONMENT, find_free_port
from sentiment_search.tracking.study_record import read_study
from tests import support
from tests.tracking.replay_stores import replay_recording

PASSWORD = "hunter2"

pytestmark = pytest.mark.xdist_group("remote")  # so that only one process starts the server


class TrackingServer:
    """An MLflow server on a loopback port, with its files in `directory`."""

    def __init__(self, directory):
        self.directory, self.port = directory, find_free_port()
        self._stack = contextlib.ExitStack()

    def start(self):
        database_uri = os.environ.get("SENTIMENT_SEARCH_TEST_DATABASE", "sqlite:///server.db")
        command = [sys.executable, "-m", "mlflow", "server", "--workers", "1", "--port", self.port]
        command += ["--host", "127.0.0.1", "--backend-store-uri", database_uri]
        command += ["--artifacts-destination", self.directory / "artifacts"]
        options = {"cwd": self.directory, "env": os.environ | SERVER_ENVIRONMENT}
        self._stack.enter_context(support.start_process(command, **options))

    def kill(self):
        self._stack.close()


@pytest.fixture(scope="module")
def _shared_server(tmp_path_factory):
    tracking_server = TrackingServer(tmp_path_factory.mktemp("tracking-server"))
    tracking_server.start()
    yield tracking_server
    tracking_server.kill()


@pytest.fixture
def tracking_server(_shared_server, monkeypatch):
    """Make the server the store. Each test uses a different study name."""
    port = _shared_server.port
    support.wait_until(lambda: support.is_port_open(port))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:{PASSWORD}@127.0.0.1:{port}")
    return _shared_server


@pytest.mark.parametrize(
    ("status", "message"), [(401, "requires authentication"), (403, "--allowed-hosts")]
)
def test_denied_access_is_not_reported_as_a_wrong_uri(server, monkeypatch, status, message):
    server.RequestHandlerClass.do_POST = lambda handler: handler.send_error(status)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
    with pytest.raises(ss.UserError, match=message):
        create_client()


def test_sweep_survives_server_restart_and_stores_no_password(tracking_server, request):
    restart_events = []

    def restart_after_first_trial(event):
        if isinstance(event, TrialProgress) and event.result and not restart_events:
            restart_events.append(event)
            tracking_server.kill()
            tracking_server.start()

    support.write_reviews("reviews.csv")
    study = support.create_study('seeds = [1, 2, 3]\ndata.source = "reviews.csv"\nfixed.units = 4')
    result = ss.sweep(study, workers=1, listener=restart_after_first_trial)
    assert (len(restart_events), result.trained, len(ss.results(study))) == (1, 3, 3)
    champion_run = create_client().get_run(result.champion.run_id)
    assert champion_run.info.artifact_uri.startswith("mlflow-artifacts:")
    report_path = ss.write_report(study)
    assert ss.load_best(study).classes == ["bad", "good", "mixed"]
    assert ss.prune(study).models == 0

    assert not Path("mlruns/mlflow.db").exists()
    paths = [*Path().rglob("*"), *tracking_server.directory.rglob("*")]
    assert [p for p in paths if p.is_file() and PASSWORD.encode() in p.read_bytes()] == []

    # The report's link to a trial opens its run on that server.
    page = request.getfixturevalue("browser").new_page()
    page.goto(report_path.resolve().as_uri())
    link = page.locator("#leaderboard a").first
    trial_name, url = link.inner_text(), link.get_attribute("href")
    assert url.startswith(f"http://127.0.0.1:{tracking_server.port}/#/")
    page.goto(url)
    page.get_by_text("val_accuracy", exact=True).first.wait_for()
    assert trial_name in page.content()
    page.close()


@pytest.mark.usefixtures("tracking_server")
def test_lease_excludes_a_host_that_cannot_see_the_lock_file(tmp_path, monkeypatch):
    study = support.create_study('data.source = "imdb"', "leased")
    with open_for_writing(study):
        monkeypatch.setenv("SENTIMENT_SEARCH_CACHE", str(tmp_path / "other-host"))
        with pytest.raises(ss.UserError, match=f"already running on {platform.node()}"):
            ss.prune(study)


@pytest.mark.usefixtures("tracking_server")
def test_simultaneous_hosts_never_hold_the_lease_together(tmp_path):
    client, barrier = create_client(), threading.Barrier(2)
    holders, holder_counts = [], []

    def request_lease(host):
        barrier.wait()
        with contextlib.suppress(ss.UserError), _hold_lease(client, "contended", tmp_path / host):
            holders.append(host)
            time.sleep(0.5)
            holder_counts.append(len(holders))
            holders.remove(host)

    with ThreadPoolExecutor(2) as executor:
        list(executor.map(request_lease, ["first", "second"]))
    assert set(holder_counts) <= {1}


@pytest.mark.usefixtures("tracking_server")
def test_older_study_is_upgraded_after_a_backup_artifact():
    study = replay_recording("c18863c-finished")
    results = ss.results(study)
    with open_for_writing(study) as (reader, _):
        backup_uri = reader.find_experiment("old").tags[f"{layout.BACKUP_TAG}.1"]
    record = read_study("old")
    assert record.reader.find_experiment("old").tags[layout.FORMAT_TAG] == "2"
    assert ss.results(study).equals(results)
    assert record.client.get_registered_model("old").tags[layout.CHOSEN_BY_SWEEP_TAG] == "1"
    backup = load_dict(backup_uri)
    assert ["compute_seconds" in run["metrics"] for run in backup["runs"]] == [False] * 4
    assert backup["registered_model"] == [{"tags": {}, "aliases": {"champion": "1"}}]
