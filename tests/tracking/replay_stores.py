"""Writes a recording from `record_stores.py` into the current store."""

import json
import tempfile
import zipfile
from pathlib import Path

import numpy as np

import sentiment_search as ss
from sentiment_search.model.weights import initialize_weights
from sentiment_search.model.weights_file import WEIGHTS_FILE, write_weights
from sentiment_search.study.trial import Hyperparameters
from sentiment_search.tracking.client import create_client
from sentiment_search.tracking.store_uri import get_database_path
from tests.tracking.record_stores import RECORDINGS_DIRECTORY, STUDY_NAME, write_project


def read_recording(name):
    return json.loads((RECORDINGS_DIRECTORY / f"{name}.json").read_text())


def replay_recording(name):
    """Write the recording `name` to the store and its project to the working directory.

    Return the study. Runs get new ids, and registered versions have no model files.
    """
    recording, client = read_recording(name), create_client()
    path = get_database_path()
    location = (path.parent / "artifacts" / STUDY_NAME).as_uri() if path else None
    experiment_id, run_ids = client.create_experiment(STUDY_NAME, location), {}

    def translate_ids(tags):
        return {key: run_ids.get(value, value) for key, value in tags.items()}

    for run in recording["runs"]:
        run_id = client.create_run(experiment_id, tags=translate_ids(run["tags"])).info.run_id
        run_ids[run["id"]] = run_id
        for metric, value in run["metrics"].items():
            client.log_metric(run_id, metric, value)
        with tempfile.TemporaryDirectory() as directory:
            write_artifacts(Path(directory), run["artifacts"])
            client.log_artifacts(run_id, directory)
        client.update_run(run_id, run["status"])
    for tag in translate_ids(recording["experiment_tags"]).items():
        client.set_experiment_tag(experiment_id, *tag)
    for model in recording["registered_models"]:
        client.create_registered_model(STUDY_NAME, model["tags"])
        for version in recording["model_versions"]:
            run = client.get_run(run_ids[version["run_id"]]).info
            client.create_model_version(STUDY_NAME, run.artifact_uri, run.run_id, version["tags"])
        for alias, number in model["aliases"].items():
            client.set_registered_model_alias(STUDY_NAME, alias, str(number))
    write_project(Path())
    return ss.load_study(f"{STUDY_NAME}.toml")


def write_artifacts(directory, artifacts):
    for name, content in artifacts.items():
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content)
        elif content:
            arrays = {
                key: np.array(array["values"], array["dtype"]).reshape(array["shape"])
                for key, array in content.items()
            }
            np.savez(path, **arrays)
    if "model/text.json" in artifacts:
        write_zero_model(directory, is_archive="model/model.keras" in artifacts)


def write_zero_model(directory, *, is_archive):
    """Replace the unrecorded weights with zeros, which predict uniform probabilities."""
    model_directory = directory / "model"
    metadata = json.loads((model_directory / "text.json").read_text())
    hyperparameters = Hyperparameters(**metadata["hyperparameters"])
    class_count = len(metadata["classes"])
    weights = initialize_weights(
        hyperparameters,
        vocabulary_size=len(metadata["vocabulary"]),
        class_count=class_count,
        seed=0,
    )
    write_weights(model_directory, hyperparameters, list(map(np.zeros_like, weights)))
    np.save(directory / "check.npy", np.full((1, class_count), 1 / class_count))
    if is_archive:
        with zipfile.ZipFile(model_directory / "model.keras", "w") as archive:
            archive.write(model_directory / WEIGHTS_FILE, WEIGHTS_FILE)
        (model_directory / WEIGHTS_FILE).unlink()
