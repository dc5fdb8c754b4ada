import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sentiment_search as ss
from sentiment_search.study.trial import Hyperparameters
from sentiment_search.tracking.client import create_client
from tests import support


@pytest.fixture
def run(swept):
    """Return the run of the lowest-ranked trial with GloVe embeddings."""
    return create_client().get_run(
        ss.results(swept.study).query("embedding_init == 'glove'")["run_id"].iloc[-1]
    )


def test_trial_run_has_hyperparameters_metrics_and_provenance(run):
    data = run.data
    assert set(data.params) == {*Hyperparameters.model_fields, "seed"}
    assert run.info.run_name == f"{data.params['cell']}-glove-s{data.params['seed']}"
    assert (data.tags["device"], data.tags["training_path"]) == ("cpu", "fast")
    assert {"version.tensorflow", "version.python", "vectors_digest"} <= set(data.tags)
    assert ("mlflow.source.git.commit" in data.tags) == (support.ROOT / ".git").exists()
    for name in ("parameters", "train_seconds", "tokens_per_second", "peak_memory_mb"):
        assert data.metrics[name] > 0
    assert data.metrics["token_coverage"] == 1
    [dataset_input] = run.inputs.dataset_inputs
    assert dataset_input.dataset.name == "reviews.csv"
    assert dataset_input.dataset.digest == data.tags["data_digest"]

    curve = create_client().get_metric_history(run.info.run_id, "epoch_val_accuracy")
    assert [point.step for point in curve] == [1, 2, 3]
    assert data.metrics["val_accuracy"] == max(point.value for point in curve)


def test_parent_run_stores_the_resolved_study(run, tmp_path):
    parent = create_client().get_run(run.data.tags["mlflow.parentRunId"])
    assert (parent.info.run_name, parent.info.status) == ("toy on reviews.csv", "FINISHED")
    artifact_path = f"{parent.data.tags['plan']}/study.json"
    path = create_client().download_artifacts(parent.info.run_id, artifact_path, str(tmp_path))
    assert json.loads(Path(path).read_text())["data"]["validation"] == 0.2


def test_reloaded_trial_reproduces_its_validation_predictions(swept, run, tmp_path, monkeypatch):
    directory = Path(create_client().download_artifacts(run.info.run_id, "", str(tmp_path)))
    assert "Total params" in (directory / "model_summary.txt").read_text(encoding="utf-8")
    expected = pd.read_csv(directory / "validation_predictions.csv")
    model = ss.load_trial(swept.study, run.data.tags["trial"])
    monkeypatch.chdir(tmp_path)
    texts = support.create_dataset().read_split("validation", ["text"])["text"]
    columns = ["p_bad", "p_good", "p_mixed"]
    np.testing.assert_allclose(model.predict(texts)[columns], expected[columns], atol=1e-5)
    assert [model.vocabulary[i] for i in model.encode(["Superb zebra"])[0]] == ["superb", "[UNK]"]
    assert model.model.count_params() == run.data.metrics["parameters"]


def test_sweep_writes_only_to_mlruns(swept):
    names = {path.name for path in swept.directory.iterdir()}
    assert names - {"reviews.csv", "vectors.txt", "toy.toml"} == {"mlruns"}


def test_telemetry_is_disabled_outside_pytest_and_ci():
    # MLflow disables it by itself under pytest and in CI, so the environment must be empty.
    script = (
        "import sentiment_search\n"
        "from mlflow.environment_variables import MLFLOW_DISABLE_TELEMETRY\n"
        "from mlflow.telemetry import get_telemetry_client\n"
        "print(MLFLOW_DISABLE_TELEMETRY.get(), get_telemetry_client())"
    )
    assert support.run_python("-c", script, env={}).stdout == "True None\n"
