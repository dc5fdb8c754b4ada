"""Loads a classifier from the registry, from a trial's run, or from an exported directory."""

import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

from sentiment_search.errors import UserError
from sentiment_search.model.classifier import Classifier
from sentiment_search.serving.numpy_classifier import NumpyClassifier
from sentiment_search.study.trial import MODEL_DIRECTORY
from sentiment_search.tracking.artifacts import open_artifact
from sentiment_search.tracking.lookups import open_champion_model, read_training_fingerprints
from sentiment_search.tracking.reader import StoreReader

if TYPE_CHECKING:
    from sentiment_search.tracking.study_record import StudyRecord

MLFLOW_MODEL_DATA = Path("data", MODEL_DIRECTORY)
"""The path of the classifier's files within an MLflow model directory."""


def load_exported_model(directory: Path, *, use_kernels: bool) -> Classifier:
    """Load the MLflow model in `directory`, without executing any of the code in it."""
    try:
        if (directory / MLFLOW_MODEL_DATA).is_dir():
            return _load_classifier(directory / MLFLOW_MODEL_DATA, use_kernels=use_kernels)
        cause = f"it has no {MLFLOW_MODEL_DATA}"
    except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
        cause = f"a file in it is missing or corrupt ({type(error).__name__})"
    raise UserError(
        f"{directory} is not a model: {cause}. Name a directory from `sentiment-search export`."
    )


def load_champion(reader: StoreReader | None, study_name: str, *, use_kernels: bool) -> Classifier:
    """Load the version of the registered model `study_name` that has the alias `champion`."""
    with open_champion_model(reader, study_name) as (directory, fingerprints):
        model = load_exported_model(directory, use_kernels=use_kernels)
    model.training_fingerprints = fingerprints
    return model


def load_trial(record: StudyRecord, key_or_name: str) -> Classifier:
    """Load the model of the trial `key_or_name` in `record`."""
    trial = record.get_trial_with_model(key_or_name)
    with open_artifact(trial.artifact_uri, MODEL_DIRECTORY) as directory:
        model = _load_classifier(directory, use_kernels=True)
    model.training_fingerprints = read_training_fingerprints(record.reader, trial.run_id)
    return model


def _load_classifier(directory: Path, *, use_kernels: bool) -> Classifier:
    if not use_kernels:
        return NumpyClassifier(directory)
    from sentiment_search.serving.cpu_classifier import CpuClassifier  # imports numba

    return CpuClassifier(directory)
