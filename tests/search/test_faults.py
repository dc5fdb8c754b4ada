"""Sweeps under signals, timeouts and a full disk, with real processes."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest

import sentiment_search as ss
from sentiment_search.data.cache import ensure_cache_entry
from sentiment_search.events import Notice
from sentiment_search.execution.pool import DeadlineExceededError
from sentiment_search.tracking.client import create_client
from sentiment_search.tracking.locking import open_for_writing
from sentiment_search.tracking.study_record import read_study
from tests import support

ADAPTIVE_STUDY = """
data.source = "reviews.csv"
compare = {{ units = [2, 3, 4, 5], pooling = ["max", "mean"] }}
fixed = {{ epochs = 3, embedding_dim = 4, batch_size = 2 }}
search = {{ method = "{}", configurations = 6, baseline = false }}
"""
KILL_AT_CLIENT_METHOD = """
import os, sys, mlflow, sentiment_search as ss
setattr(mlflow.MlflowClient, sys.argv[1], lambda *_, **__: os.kill(os.getpid(), 9))
ss.sweep(ss.load_study("toy"), workers=1)
"""
KILL_AT_BASELINE = """
import os, sentiment_search as ss
def kill_at_baseline(event):
    if "linear baseline" in getattr(event, "text", ""):
        os.kill(os.getpid(), 9)
ss.sweep(ss.load_study("study"), workers=1, listener=kill_at_baseline)
"""


def list_finished_keys(name="study"):
    """Return the trial key of each finished run, and assert that no run is still running."""
    client = create_client()
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    assert "RUNNING" not in {run.info.status for run in runs}
    return [run.data.tags.get("trial") for run in runs if run.info.status == "FINISHED"]


@pytest.mark.parametrize(
    ("method", "stop_signal"),
    [("random", signal.SIGINT), ("bayesian", signal.SIGTERM), ("hyperband", signal.SIGKILL)],
)
def test_interrupted_search_leaves_no_worker_and_repeats_no_trial(method, stop_signal):
    support.write_reviews("reviews.csv")
    study = support.create_study(ADAPTIVE_STUDY.format(method))
    command = [sys.executable, "-m", "sentiment_search", "sweep", "study", "--workers", "1"]
    with support.start_process(command, stderr=subprocess.PIPE, text=True) as sweep:
        assert any(line.startswith("[4/") for line in sweep.stderr)
        workers = sweep.children()
        sweep.send_signal(stop_signal)
        stderr = sweep.stderr.read()
    support.wait_until(lambda: not any(map(support.is_alive, workers)))
    if stop_signal != signal.SIGKILL:
        assert stderr.endswith("Finished trials are kept: sweep again to go on.\n")
        assert "Traceback" not in stderr
    run_ids = {trial.run_id for trial in read_study("study").ended_trials.values()}
    assert len(run_ids) >= 4

    assert ss.sweep(study, workers=1).champion
    assert run_ids <= {trial.run_id for trial in read_study("study").ended_trials.values()}
    assert len(list_finished_keys()) == len(set(list_finished_keys()))
    assert len(ss.results(study)[["units", "pooling"]].drop_duplicates()) == 6
    assert not any(path.is_dir() for path in Path("mlruns/work").iterdir())


def test_concurrent_sweep_is_rejected_only_for_the_same_study():
    study = support.create_study('data.source = "absent.csv"')
    with open_for_writing(study), open_for_writing(study.model_copy(update={"name": "another"})):
        assert "already running" in support.run_cli("sweep", "study").stderr


def test_moved_project_recovers_from_kills_in_registration_and_a_deleted_run(
    swept, tmp_path, monkeypatch
):
    expected = ss.results(swept.study)
    monkeypatch.chdir(shutil.copytree(swept.directory, tmp_path / "first"))
    create_client().delete_registered_model("toy")
    for method in ("finalize_logged_model", "set_registered_model_alias"):
        assert support.run_python("-c", KILL_AT_CLIENT_METHOD, method).returncode == -9
    monkeypatch.chdir(Path.cwd().rename(tmp_path / "elsewhere"))

    study, client = ss.load_study("toy"), create_client()
    client.delete_run(expected["run_id"].iloc[-1])
    result = ss.sweep(study, workers=1)
    assert (result.trained, result.champion.version) == (1, 1)
    pd.testing.assert_series_equal(ss.results(study)["val_loss"], expected["val_loss"])
    assert len(list_finished_keys("toy")) == 12 + 2  # with the parent run and the baseline's
    logged = client.search_logged_models([read_study("toy").experiment_id])
    assert {str(model.status) for model in logged} == {"READY"}
    assert ss.load_best(study).predict("superb")["label"].item() == "good"


def test_baseline_follows_registration_on_one_worker_and_is_resumed():
    support.write_reviews("reviews.csv", support.generate_reviews(seed=21))  # no cached baseline
    study = support.create_study('data.source = "reviews.csv"\nfixed = { units = 2, epochs = 1 }')
    assert support.run_python("-c", KILL_AT_BASELINE).returncode == -9
    assert str(create_client().get_model_version_by_alias("study", "champion").version) == "1"
    assert "linear baseline" not in " ".join(ss.summary(study))

    def time_out_at_baseline(event):
        if isinstance(event, Notice) and "linear baseline" in event.text:
            raise DeadlineExceededError

    result = ss.sweep(study, workers=1, listener=time_out_at_baseline)
    assert (result.out_of_time, result.winner.version) == (True, 1)

    events = []
    result = ss.sweep(study, workers=1, listener=events.append)
    assert (result.trained, result.out_of_time, result.champion.version) == (0, False, 1)
    assert events[-1].text == "  linear baseline: 6/6 classifiers"
    assert "a linear baseline 100.0%" in " ".join(ss.summary(study))


def test_time_budget_stops_a_long_trial_which_resumes_from_its_last_epoch():
    support.create_dataset()
    study = support.create_study(
        'data.source = "reviews.csv"\ncompare.epochs = [1, 10_000]\nsearch.baseline = false\n'
        "fixed = { patience = 10_000, units = 2 }"
    )

    def time_out_at_third_epoch(event):
        if getattr(event, "epoch", None) and event.epoch.number == 3:
            raise DeadlineExceededError

    result = ss.sweep(study, workers=1, listener=time_out_at_third_epoch)
    assert (result.out_of_time, result.scored, result.champion.name) == (True, 1, "epochs=1-s1")
    assert ss.sweep(study, time_budget="2s").out_of_time
    assert len(list_finished_keys()) == 2

    def interrupt_on_resume(event):
        if isinstance(event, Notice) and "resumes after" in event.text:
            assert int(event.text.split()[-1].rstrip(".")) >= 3
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ss.sweep(study, workers=1, listener=interrupt_on_resume)
    children = filter(support.is_alive, psutil.Process().children())
    assert not any("popen_loky" in str(child.cmdline()) for child in children)


@pytest.mark.parametrize("budget", ["soon", "30", "0s", "-5m", 0])
def test_time_budget_must_be_positive_and_have_a_unit(budget):
    with pytest.raises(ss.UserError, match="such as 90s"):
        ss.sweep(support.create_study('data.source = "imdb"'), time_budget=budget)


def test_incomplete_or_truncated_cache_entry_is_rebuilt(tmp_path):
    def write_entry(directory):
        (directory / "tokens").write_text("complete")

    def write_to_full_disk(directory):
        write_entry(directory)
        Path("/dev/full").write_text("x")

    with pytest.raises(OSError, match="No space"):
        ensure_cache_entry(tmp_path / "data", write_to_full_disk)
    assert not any(path.is_dir() for path in tmp_path.iterdir())
    for file_name in ("tokens", "sizes.json"):
        ensure_cache_entry(tmp_path / "data", write_entry)
        assert (tmp_path / "data/tokens").read_text() == "complete"
        os.truncate(tmp_path / "data" / file_name, 2)


def test_full_disk_stops_the_sweep_and_loses_no_trial(swept, tmp_path):
    """The store is on a small tmpfs, which is enlarged for the second sweep."""
    expected = ss.results(swept.study)["val_loss"].tolist()
    os.chdir(tmp_path)
    if subprocess.run(
        "unshare -rm mount -t tmpfs none .", shell=True, capture_output=True
    ).returncode:
        pytest.skip("this system lets no user mount a file system")
    script = f"""
        run_cli() {{ "{sys.executable}" -m sentiment_search "$@" "{swept.directory}/toy.toml"; }}
        mkdir mlruns && mount -t tmpfs -o size=1900k none mlruns
        run_cli sweep --workers 1
        mount -o remount,size=50m mlruns
        run_cli sweep --workers 1 && run_cli results --csv > results.csv
    """
    process = subprocess.run(["unshare", "-rm", "sh", "-c", script], capture_output=True, text=True)
    first_output, _, second_output = process.stderr.partition("Error: The disk is full")
    assert "[1/12]" in first_output
    assert "[1/12]" not in second_output
    assert "Traceback" not in process.stderr
    scores = pd.read_csv("results.csv")["val_loss"]
    assert scores.tolist() == pytest.approx(expected, rel=1e-12)
