"""Looks up a study's champion and the texts that a model was trained on."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sentiment_search.errors import UserError
from sentiment_search.study.trial import MODEL_DIRECTORY
from sentiment_search.tracking import layout
from sentiment_search.tracking.artifacts import has_artifact, open_artifact
from sentiment_search.tracking.reader import StoreReader


class NotSweptError(UserError):
    """The store has no sweep, or no champion, of the study."""

    def __init__(self, study_name: str, missing_item: str = "sweep") -> None:
        super().__init__(
            f"The MLflow store has no {missing_item} of {study_name}. Run `make sweep "
            f"STUDY={study_name}` or `sentiment-search sweep {study_name}` first, from this "
            "directory."
        )


@contextlib.contextmanager
def open_champion_model(
    reader: StoreReader | None, study_name: str
) -> Iterator[tuple[Path, np.ndarray | None]]:
    """Yield the champion's MLflow model directory and the fingerprints of its training texts."""
    if not reader or not (version := reader.find_champion_version(study_name)):
        raise NotSweptError(study_name, "champion")
    with open_artifact(version.artifact_uri) as directory:
        if not (directory / "data" / MODEL_DIRECTORY).is_dir():
            raise UserError(
                f"The alias champion is on version {version.number} of {study_name}, which is not "
                "a model from a sweep. Load it with MLflow, or run "
                f"`sentiment-search promote {study_name} TRIAL`."
            )
        yield directory, read_training_fingerprints(reader, version.run_id)


def read_training_fingerprints(reader: StoreReader, run_id: str | None) -> np.ndarray | None:
    """Return the fingerprints of the labelled texts that `run_id` was trained on, if stored."""
    run = reader.find_run(run_id) if run_id else None
    parent_id = run.tags.get(layout.PARENT_RUN_TAG) if run else None
    parent = reader.find_run(parent_id) if parent_id else None
    if not (run and parent and has_artifact(parent.artifact_uri, layout.FINGERPRINTS_FILE)):
        return None
    splits = ["train", "validation"] if run.tags.get("role") == "refit" else ["train"]
    with (
        open_artifact(parent.artifact_uri, layout.FINGERPRINTS_FILE) as path,
        np.load(path) as fingerprints,
    ):
        return np.concatenate([fingerprints[split] for split in splits])
