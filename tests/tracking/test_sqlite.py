import os
import shutil
import sys
from pathlib import Path

import pytest

import sentiment_search as ss
from sentiment_search.tracking import sqlite
from sentiment_search.tracking.api_reader import ApiReader
from sentiment_search.tracking.client import create_client
from sentiment_search.tracking.sqlite_reader import SqliteReader
from sentiment_search.tracking.study_record import read_study
from tests import support

DATABASE_PATH = Path("mlruns/mlflow.db")


@pytest.fixture
def project_copy(swept, tmp_path, monkeypatch):
    """Change into a writable copy of the swept project."""
    monkeypatch.chdir(shutil.copytree(swept.directory, tmp_path / "project-copy"))


def test_killed_creation_leaves_no_database_and_next_creation_cleans_up():
    script = "from sentiment_search.tracking.client import create_client; create_client()"
    with support.start_process([sys.executable, "-c", script]):
        support.wait_until(lambda: any(Path("mlruns").glob("*/mlflow.db")))
    assert not DATABASE_PATH.exists()
    client = create_client()
    assert client.get_experiment(client.create_experiment("new")).name == "new"
    assert [path for path in Path("mlruns").iterdir() if path.is_dir()] == []


@pytest.mark.usefixtures("project_copy")
def test_stale_creation_marker_does_not_delete_the_store():
    (marker_path := Path(f"{DATABASE_PATH}.creating")).touch()
    assert len(ss.results(ss.load_study("toy"))) == 12
    assert not marker_path.exists()


def test_incomplete_database_with_creation_marker_is_renamed():
    DATABASE_PATH.parent.mkdir()
    with sqlite.open_connection(DATABASE_PATH) as connection:
        connection.execute("CREATE TABLE experiments (experiment_id INTEGER)")
    content = DATABASE_PATH.read_bytes()
    Path(f"{DATABASE_PATH}.creating").touch()
    with pytest.raises(ss.UserError, match="has no sweep"):
        ss.results(ss.load_study("quick"))
    assert not DATABASE_PATH.exists()
    assert Path(f"{DATABASE_PATH}.incomplete").read_bytes() == content


@pytest.mark.usefixtures("project_copy")
def test_moved_store_contains_no_uri_of_its_old_directory(swept):
    assert ss.load_best(ss.load_study("toy")).predict("awful")["label"].item() == "bad"
    old_directory = f"{swept.directory}/mlruns/artifacts"
    with sqlite.open_connection(DATABASE_PATH) as connection:
        assert [row for row in connection.iterdump() if old_directory in row] == []


@pytest.mark.usefixtures("project_copy")
def test_sqlite_reader_matches_api_reader():
    record, client = read_study("toy"), create_client()
    deleted_id, diverged_id = record.trials["run_id"][:2]
    client.delete_run(deleted_id)
    client.log_metric(diverged_id, "val_loss", float("nan"), step=1)

    def run_queries(reader):
        run_lists = [
            list(reader.list_runs(record.experiment_id, tags, include_deleted=include_deleted))
            for tags, include_deleted in [
                ({}, True),
                ({"data_digest": record.dataset.digest}, False),
                ({"data_digest": record.dataset.digest, "role": "baseline"}, False),
            ]
        ]
        assert list(map(len, run_lists)) == [14, 13, 1]
        study_names = ("toy", "Toy", "none")
        return (
            run_lists,
            list(map(reader.find_run, (diverged_id, deleted_id, record.run_id, "0" * 32))),
            list(map(reader.find_experiment, study_names)),
            list(map(reader.find_champion_version, study_names)),
        )

    assert isinstance(record.reader, SqliteReader)
    assert run_queries(record.reader) == run_queries(ApiReader(client))


@pytest.mark.parametrize("command", [["results"], ["plan"], ["predict", "awful"]])
def test_read_commands_do_not_import_mlflow(swept, command):
    arguments = ["-X", "importtime", "-m", "sentiment_search", command[0], "toy", *command[1:]]
    import_log = support.run_python(*arguments, check=True).stderr
    assert "sentiment_search.tracking.sqlite_reader" in import_log
    assert " mlflow" not in import_log


@pytest.mark.usefixtures("project_copy")
def test_moved_read_only_store_is_readable_and_unchanged(monkeypatch):
    # File modes would not do: root can write regardless of them.
    monkeypatch.setattr(os, "access", lambda path, _: "project-copy" not in str(path))
    mtimes = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    study = ss.load_study("toy")
    assert len(ss.results(study)) == 12
    assert "/project-copy/" in read_study("toy").trials["artifact_uri"][0]
    assert ss.load_best(study).predict("awful")["label"].item() == "bad"
    with pytest.raises(ss.UserError, match="is read-only"):
        ss.prune(study)
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == mtimes
