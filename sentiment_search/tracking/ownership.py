"""Prevents two study files with the same name from sharing an experiment and a model."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from sentiment_search.errors import UserError
from sentiment_search.study.schema import Study
from sentiment_search.tracking import layout
from sentiment_search.tracking.reader import StoreReader
from sentiment_search.tracking.store_uri import get_database_path

if TYPE_CHECKING:
    from mlflow import MlflowClient


def validate_owner(reader: StoreReader, study: Study) -> None:
    """Raise `UserError` if another existing study file owns `study.name` in the store."""
    experiment = reader.find_experiment(study.name)
    if not (experiment and (relative_path := experiment.tags.get(layout.STUDY_FILE_TAG))):
        return
    owner_path = _get_project_directory() / relative_path
    if owner_path.is_file() and not _is_same_study(study, owner_path):
        raise UserError(
            f"In this store, the name {study.name} belongs to {owner_path.resolve()}, and "
            f"{study.file} would share its runs and its model. Rename this file, or work from "
            "another directory."
        )


def record_owner(client: MlflowClient, experiment_id: str, study: Study) -> None:
    """Store the path of `study.file`, relative to the project so that the project can be moved."""
    relative_path = Path(os.path.relpath(study.file, _get_project_directory())).as_posix()
    client.set_experiment_tag(experiment_id, layout.STUDY_FILE_TAG, relative_path)


def _is_same_study(study: Study, path: Path) -> bool:
    """Return whether `path` is `study.file`, or an identical copy of a study on IMDb.

    Two installations have such copies. Copies of other studies each read the data beside them.
    """
    if not study.file.is_file():
        return False
    is_copy = path.read_bytes() == study.file.read_bytes()
    return path.samefile(study.file) or (is_copy and study.data.source == "imdb")


def _get_project_directory() -> Path:
    return path.parent.parent if (path := get_database_path()) else Path.cwd()
