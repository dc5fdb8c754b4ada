"""Writes a study's champion to a self-contained directory, for the `export` command."""

import shutil
import tempfile
from pathlib import Path

from sentiment_search.environment import suppress_native_stderr
from sentiment_search.errors import UserError, detect_disk_full
from sentiment_search.model.classifier import MODEL_FILE
from sentiment_search.serving.loading import MLFLOW_MODEL_DATA
from sentiment_search.tracking.lookups import open_champion_model
from sentiment_search.tracking.reader import StoreReader


def export_champion(reader: StoreReader | None, study_name: str, output_directory: Path) -> None:
    """Export the champion to `output_directory`, which must be absent or empty.

    The files are staged in a temporary directory, so a failure leaves no partial export.
    """
    if output_directory.exists() and (
        not output_directory.is_dir() or any(output_directory.iterdir())
    ):
        raise UserError(f"{output_directory} is not empty. Delete it, or name another directory.")
    output_directory = output_directory.resolve()
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with (
        open_champion_model(reader, study_name) as (mlflow_model, _),
        tempfile.TemporaryDirectory(dir=output_directory.parent) as staging_directory,
    ):
        try:
            _write_export(mlflow_model, Path(staging_directory))
        except Exception as error:  # TensorFlow does not raise OSError for a full disk
            if not detect_disk_full(error):
                raise
            raise UserError(
                f"The disk is full, at {output_directory}. Nothing was exported: free some space, "
                "or name a directory on another disk."
            ) from None
        output_directory.mkdir(exist_ok=True)
        for entry in list(Path(staging_directory).iterdir()):
            entry.move_into(output_directory)


def _write_export(mlflow_model: Path, directory: Path) -> None:
    """Copy `mlflow_model` into `directory`, and add `model.keras` and `saved_model/`."""
    for entry in mlflow_model.iterdir():
        entry.copy_into(directory)  # without metadata, since the store may be read-only
    shutil.copyfile(directory / MLFLOW_MODEL_DATA / MODEL_FILE, directory / MODEL_FILE)
    with suppress_native_stderr():
        from sentiment_search.serving.export import write_saved_model  # imports TensorFlow

        write_saved_model(directory / MLFLOW_MODEL_DATA, directory / "saved_model")
