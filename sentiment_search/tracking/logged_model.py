"""Logs an exported model to MLflow as a pyfunc model, which loads without this package."""

import importlib.metadata
import importlib.resources
import shutil
import tempfile
from pathlib import Path

import mlflow
from mlflow import MlflowClient
from mlflow.entities import LoggedModel, LoggedModelOutput
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, Schema

from sentiment_search.study.trial import compute_digest

_MODEL_CARD_FILE = "README.md"
_INPUT_EXAMPLE = {"text": ["A wonderful film.", "Two hours that I won't get back."]}
_REQUIREMENTS = ("mlflow", "tensorflow", "keras", "numpy", "pandas")


def log_model(
    client: MlflowClient,
    study_name: str,
    run_id: str,
    export_directory: Path,
    classes: list[str],
    model_card: str,
) -> LoggedModel:
    """Log the model in `export_directory` as an output of the run `run_id`."""
    run, name = client.get_run(run_id), study_name.replace(".", "_")  # MLflow allows no dot here
    for pending in client.search_logged_models([run.info.experiment_id], "status = 'PENDING'"):
        if pending.name == name:  # left by a killed sweep
            client.delete_logged_model(pending.model_id)
    logged = client.create_logged_model(
        run.info.experiment_id, name, run_id, params=run.data.params
    )
    outputs = [ColSpec("string", "label"), *(ColSpec("double", f"p_{label}") for label in classes)]
    # The signature has no input schema, because with one MLflow would reject a list or a Series,
    # or drop every column but the first. The model finds the column `text` itself.
    signature = ModelSignature(outputs=Schema(list(outputs)))
    with tempfile.TemporaryDirectory() as temporary_directory:
        loader_path = _copy_loader_module(Path(temporary_directory))
        model_directory = Path(temporary_directory, "pyfunc")
        mlflow.pyfunc.save_model(
            str(model_directory),
            loader_module=loader_path.stem,
            code_paths=[str(loader_path)],
            data_path=str(export_directory),
            mlflow_model=Model(run_id=run_id, model_id=logged.model_id),
            signature=signature,
            input_example=_INPUT_EXAMPLE,
            pip_requirements=[
                f"{package}=={importlib.metadata.version(package)}" for package in _REQUIREMENTS
            ],
        )
        (model_directory / _MODEL_CARD_FILE).write_text(model_card, encoding="utf-8")
        client.log_model_artifacts(logged.model_id, str(model_directory))
    client.finalize_logged_model(logged.model_id, "READY")
    client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, step=0)])
    return logged


def _copy_loader_module(directory: Path) -> Path:
    """Copy `model/classifier.py` into `directory`, and return the copy's path.

    Its name has a digest of its content, so that one process can load models of two releases.
    """
    source = importlib.resources.files("sentiment_search") / "model" / "classifier.py"
    path = directory / f"classifier_{compute_digest(source.read_text(encoding='utf-8'))}.py"
    shutil.copyfile(str(source), path)
    return path
