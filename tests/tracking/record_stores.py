"""Records, as JSON, what earlier commits write to the store. `test_migrations.py` replays it.

    python -m tests.tracking.record_stores OLD_PYTHON WORK_DIRECTORY

`OLD_PYTHON` is an interpreter with the dependencies of all `COMMITS` (Python 3.11). The real stores
remain in `WORK_DIRECTORY`. Weights and the registered model's files are not recorded.
"""

import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from urllib.request import url2pathname

import numpy as np
from mlflow import MlflowClient

from tests import support

COMMITS = ("c18863c", "8510996")
RECORDINGS_DIRECTORY = Path(__file__).with_name("recordings")
STUDY_NAME = "old"

_STUDY = """
data.source = "reviews.csv"
compare.cell = ["gru", "lstm"]
fixed = { units = 4, embedding_dim = 4, epochs = 2, learning_rate = 0.05, bidirectional = false }
"""
_SWEEP_SCRIPT = """
import os, signal, sys
import sentiment_search as ss

results = []

def kill_in_second_trial(event):
    if getattr(event, "result", None):
        results.append(event.result)
    elif results and getattr(event, "epoch", None) and sys.argv[1] == "killed":
        os.kill(os.getpid(), signal.SIGKILL)

ss.sweep(ss.load_study("old.toml"), workers=1, listener=kill_in_second_trial)
"""
_RESULTS_SCRIPT = """
import sentiment_search as ss
print(ss.results(ss.load_study("old.toml")).to_json(orient="records", double_precision=15))
"""


def write_project(directory):
    """Write the study file and its data into `directory`."""
    support.write_reviews(directory / "reviews.csv", support.generate_reviews(90))
    (directory / f"{STUDY_NAME}.toml").write_text(_STUDY)


def read_artifact(path):
    """Return the JSON form of the artifact at `path`: its text, its arrays, or None."""
    if path.suffix in (".json", ".csv"):
        return path.read_text()
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            return {
                name: {"dtype": str(array.dtype), "shape": array.shape, "values": array.tolist()}
                for name, array in arrays.items()
            }
    return None


def read_run(run):
    directory = Path(url2pathname(run.info.artifact_uri, require_scheme=True))
    paths = sorted(path for path in directory.rglob("*") if path.is_file())
    return {
        "id": run.info.run_id,
        "status": run.info.status,
        "tags": run.data.tags,
        "metrics": run.data.metrics,
        "artifacts": {str(path.relative_to(directory)): read_artifact(path) for path in paths},
    }


def read_store(directory):
    uri = f"sqlite:///{directory}/mlruns/mlflow.db"
    client = MlflowClient(uri, registry_uri=uri)
    experiment = client.get_experiment_by_name(STUDY_NAME)
    runs = client.search_runs([experiment.experiment_id], order_by=["start_time"])
    models = client.search_registered_models()
    return {
        "experiment_tags": experiment.tags,
        "runs": [read_run(run) for run in runs],
        "registered_models": [{"tags": model.tags, "aliases": model.aliases} for model in models],
        "model_versions": [
            {"run_id": version.run_id, "tags": version.tags}
            for version in client.search_model_versions()
        ],
    }


def record_sweep(commit, state, python, work_directory):
    """Sweep with the code of `commit` until it is "finished" or "killed", and record the store."""
    (source_directory := work_directory / commit).mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output(["git", "archive", commit], cwd=support.ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=source_directory, check=True)
    environment = os.environ | {
        "PYTHONPATH": str(source_directory),
        "SENTIMENT_SEARCH_CACHE": str(work_directory / f"{commit}-cache"),
    }
    environment.pop("MLFLOW_TRACKING_URI", None)
    (directory := work_directory / f"{commit}-{state}").mkdir()
    write_project(directory)
    options = {"cwd": directory, "env": environment}
    exit_status = subprocess.call([python, "-c", _SWEEP_SCRIPT, state], **options)
    assert exit_status == (-signal.SIGKILL if state == "killed" else 0)
    results = json.loads(subprocess.check_output([python, "-c", _RESULTS_SCRIPT], **options))
    recording = read_store(directory) | {"results": results}
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in recording.items()]
    (RECORDINGS_DIRECTORY / f"{directory.name}.json").write_text(
        "{\n" + ",\n".join(lines) + "\n}\n"
    )


if __name__ == "__main__":
    for commit, state in itertools.product(COMMITS, ("finished", "killed")):
        record_sweep(commit, state, sys.argv[1], Path(sys.argv[2]).resolve())
