"""Upgrades of stores that earlier commits wrote, replayed from `recordings/`."""

import contextlib
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from mlflow import MlflowClient

import sentiment_search as ss
from sentiment_search.tracking import layout
from sentiment_search.tracking.client import create_client
from sentiment_search.tracking.evidence import read_evidence
from sentiment_search.tracking.locking import open_for_writing
from sentiment_search.tracking.migrations import upgrade_report_manifest
from sentiment_search.tracking.sqlite_reader import SqliteReader
from sentiment_search.tracking.study_record import read_study
from tests import support
from tests.tracking.record_stores import COMMITS
from tests.tracking.replay_stores import read_recording, replay_recording

DATABASE_PATH = Path("mlruns/mlflow.db")
BACKUP_PATH = Path("mlruns/backups/mlflow-old-format-1.db")


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    """Create MLflow's tables once, which takes seconds."""
    with contextlib.chdir(tmp_path_factory.mktemp("empty-store")):
        create_client()
        return DATABASE_PATH.resolve()


@pytest.fixture(autouse=True)
def _copy_empty_database(empty_database, tmp_path):
    (tmp_path / DATABASE_PATH).parent.mkdir()
    shutil.copyfile(empty_database, tmp_path / DATABASE_PATH)


def upgrade_study(study):
    with open_for_writing(study):
        pass


def read_format_tag():
    return SqliteReader(DATABASE_PATH, None).find_experiment("old").tags.get(layout.FORMAT_TAG)


def read_stored_runs(path):
    reader = SqliteReader(path, None)
    return reader.list_runs(reader.find_experiment("old").id, {})


@pytest.mark.parametrize("state", ["finished", "killed"])
@pytest.mark.parametrize("commit", COMMITS)
def test_results_and_summary_are_the_same_before_and_after_the_upgrade(commit, state):
    study = replay_recording(f"{commit}-{state}")
    expected = pd.DataFrame(read_recording(f"{commit}-{state}")["results"]).drop(columns="run_id")
    results, summary = ss.results(study), ss.summary(study)
    pd.testing.assert_frame_equal(results[expected.columns], expected, check_dtype=False)
    assert (results["compute_seconds"] > 0).all()
    assert ss.plan(study).left == 2 - len(expected)

    upgrade_study(study)
    assert read_format_tag() == str(layout.FORMAT_VERSION)
    pd.testing.assert_frame_equal(ss.results(study), results)
    assert ss.summary(study) == summary


@pytest.mark.parametrize("commit", COMMITS)
def test_only_the_baseline_of_release_0_3_0_is_outdated(commit):
    upgrade_study(replay_recording(f"{commit}-finished"))
    assert read_study("old").find_baseline().is_outdated == (commit == "c18863c")


def test_run_restored_after_the_upgrade_has_its_compute_seconds():
    study, client = replay_recording("c18863c-finished"), create_client()
    results = ss.results(study)
    client.delete_run(results["run_id"][0])
    upgrade_study(study)
    client.restore_run(results["run_id"][0])
    pd.testing.assert_frame_equal(ss.results(study), results)


def test_tuning_trials_of_format_1_are_repeated_whatever_the_search_prefix():
    replay_recording("8510996-finished")
    record = read_study("old")
    for number, (trial, digest) in enumerate(
        zip(record.ended_trials.values(), ["bayesian-0a", "bayesian-1b-2c-3d"], strict=True)
    ):
        planned = replace(trial.planned, role="tuning", number=number)
        record.client.set_tag(trial.run_id, layout.PLANNED_TAG, json.dumps(planned.to_json()))
        record.client.set_tag(trial.run_id, layout.SEARCH_TAG, digest)
    for prefix, expected_numbers in {"bayesian-1b-2c": [0, 1], "bayesian-4e-5f": [0]}.items():
        plans = record.list_earlier_plans(prefix, role="tuning")
        assert [planned.number for planned in plans] == expected_numbers


def test_killed_sweep_of_release_0_3_0_resumes_and_reads_its_keras_archive():
    study = replay_recording("c18863c-killed")
    [old_trial] = read_study("old").ended_trials.values()
    result = ss.sweep(study, workers=1)
    assert (result.trained, result.scored, result.champion.version) == (1, 2, 1)
    resumed_trial = read_study("old").ended_trials[old_trial.key]
    assert resumed_trial.run_id == old_trial.run_id
    assert (old_trial.test_score, resumed_trial.test_score) == (None, pytest.approx(1 / 3))
    assert "RUNNING" not in {run.status for run in read_stored_runs(DATABASE_PATH)}


def test_upgrade_interrupted_after_every_write_completes_and_keeps_the_first_backup(monkeypatch):
    study = replay_recording("c18863c-finished")
    original_runs, results = read_stored_runs(DATABASE_PATH), ss.results(study)

    def interrupt_after(method):
        def call_and_interrupt(*arguments, **options):
            method(*arguments, **options)
            raise KeyboardInterrupt

        return call_and_interrupt

    for name in ("set_experiment_tag", "set_tag", "log_metric", "set_registered_model_tag"):
        monkeypatch.setattr(MlflowClient, name, interrupt_after(getattr(MlflowClient, name)))
    for _ in range(7):  # the backup tag, 2 trials, 2 baseline tags, the model tag, the format tag
        assert read_format_tag() is None
        with pytest.raises(KeyboardInterrupt):
            upgrade_study(study)
        pd.testing.assert_frame_equal(ss.results(study), results)
    upgrade_study(study)  # a further write would raise
    assert read_stored_runs(BACKUP_PATH) == original_runs != read_stored_runs(DATABASE_PATH)


def test_read_only_store_is_upgraded_in_memory_without_importing_mlflow(monkeypatch):
    study = replay_recording("c18863c-finished")
    content = DATABASE_PATH.read_bytes()
    command = ["-X", "importtime", "-m", "sentiment_search", "results", study.file]
    assert " mlflow" not in support.run_python(*command, check=True).stderr
    # File modes would not do: root can write regardless of them.
    monkeypatch.setattr(os, "access", lambda path, _: "mlruns" not in str(path))
    assert ss.results(study)["compute_seconds"].notna().all()
    assert "naive Bayes" in read_evidence(read_study("old")).baseline.features
    assert DATABASE_PATH.read_bytes() == content
    assert not BACKUP_PATH.exists()


@pytest.mark.parametrize(
    ("second_version_tags", "alias_version", "expected_tag"),
    [
        pytest.param({"promoted_over": ""}, "2", "2", id="assigned by a sweep"),
        pytest.param({"promoted_over": ""}, "1", "", id="rolled back in MLflow"),
        pytest.param({"promoted_over": "0.9"}, "2", "", id="assigned by promote"),
        pytest.param({}, "1", "1", id="killed before the alias moved"),
    ],
)
def test_upgrade_records_who_assigned_the_champion_alias(
    second_version_tags, alias_version, expected_tag
):
    study, client = support.create_study('data.source = "unused.csv"'), create_client()
    client.create_experiment(study.name)
    client.create_registered_model(study.name)
    trial_tags = {"trial": "key", "metric": "accuracy", "val_accuracy": "0.8"}
    for tags in ({"promoted_over": ""}, second_version_tags):
        client.create_model_version(study.name, "unused", tags=trial_tags | tags)
    client.set_registered_model_alias(study.name, "champion", alias_version)
    upgrade_study(study)
    assert client.get_registered_model(study.name).tags[layout.CHOSEN_BY_SWEEP_TAG] == expected_tag
    tags = client.get_model_version(study.name, "2").tags
    assert (tags["original"], tags["mean_val_accuracy"]) == ("key", "0.8")


@pytest.mark.parametrize("command", [ss.results, ss.plan, ss.load_best, ss.prune, upgrade_study])
def test_newer_format_is_rejected(command):
    study, newer_version = support.create_study('data.source = "imdb"'), layout.FORMAT_VERSION + 1
    create_client().create_experiment(study.name, tags={layout.FORMAT_TAG: str(newer_version)})
    with pytest.raises(ss.UserError, match=f"newer release: its format version is {newer_version}"):
        command(study)


def test_report_manifest_without_checksums_gets_those_of_the_existing_files():
    Path("index.html").write_bytes(b"")
    (manifest_path := Path(".report-files")).write_text("index.html\ndeleted.csv")
    upgrade_report_manifest(manifest_path)
    Path("index.html").write_text("edited later")
    upgrade_report_manifest(manifest_path)
    [line] = manifest_path.read_text().splitlines()
    assert line.startswith("index.html\te3b0c44298fc")  # the SHA-256 of an empty file
