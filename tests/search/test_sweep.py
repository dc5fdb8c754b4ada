"""Complete sweeps, with real worker processes and a real store."""

import re
import shutil

import numpy as np
import pandas as pd
import psutil
import pytest
from filelock import FileLock
from mlflow import MlflowClient

import sentiment_search as ss
from sentiment_search.events import Notice
from sentiment_search.execution import capacity
from sentiment_search.search.inputs import fetch_inputs
from sentiment_search.tracking.client import create_client
from sentiment_search.tracking.study_record import read_study
from sentiment_search.training.baseline import LinearBaseline
from tests import support

SMALL_STUDY = (
    'data.source = "reviews.csv"\nfixed = { units = 8, learning_rate = 0.02, epochs = 2 }\n'
)


@pytest.fixture(autouse=True)
def _write_reviews():
    support.write_reviews("reviews.csv")


def list_run_statuses(name="study"):
    client = create_client()
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    return sorted(run.info.status for run in runs if "role" not in run.data.tags)


def list_workers():
    """Return this process's live workers. For a zombie, `cmdline` raises but `as_dict` does not."""
    children = psutil.Process().children()
    commands = {child: child.as_dict(["cmdline"])["cmdline"] or [] for child in children}
    return [child for child, command in commands.items() if "popen_loky" in " ".join(command)]


def test_scores_are_independent_of_worker_count_and_killed_workers(swept, tmp_path, monkeypatch):
    study, expected = swept.study, ss.results(swept.study)
    monkeypatch.chdir(tmp_path)
    restart_causes = []

    def kill_until_restart(event):
        """A trial can finish before the signal arrives, and then the next one is killed."""
        if isinstance(event, Notice):
            restart_causes.extend(re.findall("restarted after this error: (.*)", event.text))
        elif event.standing.done >= 3 and not (event.epoch or event.result or restart_causes):
            for worker in list_workers():  # an idle helper may be among them
                worker.kill()

    assert ss.sweep(study, workers=1, listener=kill_until_restart).failed == 0
    columns = ["trial", "status", "val_accuracy", "val_loss", "epochs_run"]
    pd.testing.assert_frame_equal(ss.results(study)[columns], expected[columns], check_exact=True)
    assert restart_causes[0].startswith("The worker process ended")
    assert list_run_statuses("toy") == ["FINISHED"] * 12 + ["KILLED"]
    assert list_workers() == []


def test_model_that_exceeds_memory_is_rejected_before_data_is_read(monkeypatch):
    monkeypatch.setattr(capacity, "get_available_memory", lambda: 16 * 2**30)
    study = support.create_study('data.source = "absent.csv"\nfixed = { units = 4096, depth = 3 }')
    for function in (ss.plan, ss.sweep):
        with pytest.raises(ss.UserError, match=r"needs about .* GB of memory"):
            function(study)


def test_stock_option_selects_keras_engine_and_divergence_is_a_result():
    study = support.create_study(
        'data.source = "reviews.csv"\ncompare.learning_rate = [0.02, 1e38]\n'
        "fixed = { units = 4, bidirectional = false, epochs = 2, batch_size = 8 }\n"
        "search.baseline = false"
    )
    champion = ss.sweep(study, stock=True, workers=1).champion
    finished, diverged = ss.results(study).itertuples()
    assert (finished.status, finished.trial, diverged.status) == (
        "finished",
        champion.trial,
        "diverged",
    )
    assert diverged.val_accuracy == pytest.approx(1 / 3, abs=0.02)
    assert create_client().get_run(finished.run_id).data.tags["training_path"] == "stock"
    assert ss.plan(study).left == 0
    page = ss.write_report(study).read_text("utf-8")
    assert "Diverged: lr1e+38-s1" in page
    assert "linear" not in page
    with pytest.raises(ss.UserError, match="has no model"):
        ss.load_trial(study, diverged.trial)


def test_sweep_stops_with_the_cause_if_its_first_trials_all_fail():
    dataset = support.create_dataset(support.generate_reviews(seed=99))
    study = support.create_study("seeds = [1, 2, 3, 4, 5, 6]\n" + SMALL_STUDY)
    tokens_path = dataset.directory / "words/train-tokens.npy"
    np.save(tokens_path, 0 * np.load(tokens_path))
    with pytest.raises(ss.UserError, match=r"Every trial so far has failed.*ValueError"):
        ss.sweep(study, workers=1)
    failed = ss.results(study)
    assert failed["status"].tolist() == ["failed"] * 3
    assert failed["val_accuracy"].isna().all()
    assert ss.plan(study).left == 6
    shutil.rmtree(dataset.directory)


def test_missing_gpu_is_reported_before_the_store_is_created(tmp_path):
    with pytest.raises(ss.UserError, match="sees no GPU"):
        ss.sweep(support.create_study(SMALL_STUDY), device="gpu")
    assert not (tmp_path / "mlruns").exists()


def test_baseline_overlaps_the_export_without_delaying_registration(monkeypatch):
    monkeypatch.setattr(capacity, "get_core_count", lambda: 2)
    support.write_reviews("reviews.csv", support.generate_reviews(seed=22))  # no cached baseline
    study = support.create_study(SMALL_STUDY)
    # The baseline blocks on this lock, which is released only once the alias is set.
    dataset = fetch_inputs(study, offline=True, listener=print).dataset
    lock = FileLock(f"{LinearBaseline(dataset, 'words', 'accuracy', refit=False).directory}.lock")
    lock.acquire()
    steps, set_alias = [], MlflowClient.set_registered_model_alias

    def set_alias_and_release(*args):
        set_alias(*args)
        steps.append("alias")
        lock.release()

    def record_baseline_start(event):
        if isinstance(event, Notice) and event.text.startswith("Training the linear baseline"):
            steps.append("baseline")

    monkeypatch.setattr(MlflowClient, "set_registered_model_alias", set_alias_and_release)
    assert not ss.sweep(study, time_budget="5m", listener=record_baseline_start).out_of_time
    assert steps == ["baseline", "alias"]
    assert read_study("study").find_baseline()


def test_importing_the_tasks_loads_no_engine():
    script = "import sys, sentiment_search.search.tasks; print(*sys.modules)"
    modules = support.run_python("-c", script).stdout.split()
    assert "sentiment_search.search.tasks" in modules
    assert not {"numba", "tensorflow", "mlflow"} & set(modules)
