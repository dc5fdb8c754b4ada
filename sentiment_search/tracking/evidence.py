"""Reads the artifacts of a study that the analysis needs."""

import contextlib
import json

import numpy as np
import pandas as pd

from sentiment_search.analysis.classification import find_misclassified_indices
from sentiment_search.analysis.evidence import Baseline, Evidence, TestedModel, Traces
from sentiment_search.analysis.metrics import Scorer
from sentiment_search.errors import UserError
from sentiment_search.study.trial import (
    BASELINE_PREDICTIONS_FILE,
    CROSS_VALIDATION_FILE,
    TRACES_FILE,
    get_predictions_filename,
)
from sentiment_search.tracking import layout
from sentiment_search.tracking.artifacts import has_artifact, open_artifact
from sentiment_search.tracking.records import TrialRecord
from sentiment_search.tracking.registry import Registry
from sentiment_search.tracking.study_record import StudyRecord

_TEXT_METADATA_COLUMNS = ("example", "class", "tokens", "group")


def read_evidence(record: StudyRecord, *, include_texts: bool = False) -> Evidence:
    """Read a study that has a scored trial. `include_texts` adds any stored misclassified texts."""
    trials = [trial for trial in record.get_trials(record.trials) if trial.status != "failed"]
    if not trials:
        raise UserError(f"No trial of {record.name} has a score yet. Let a sweep finish one.")

    def read_text_metadata(filename: str) -> pd.DataFrame:
        with open_artifact(trials[0].artifact_uri, filename) as path:
            columns = _TEXT_METADATA_COLUMNS.__contains__  # `group` is optional
            return pd.read_csv(path, usecols=columns, dtype={"example": str})

    traces = {}
    for trial in trials:
        with open_artifact(trial.artifact_uri, TRACES_FILE) as path, np.load(path) as arrays:
            traces[trial.key] = Traces(**arrays)
    study, registry = record.study, Registry(record.client, record.name)
    winner = _read_winner(record, registry, include_texts=include_texts)
    return Evidence(
        factors=study.factors,
        tune=study.tune,
        ranges=study.ranges,
        finalists=record.finalists,
        method=study.search.method,
        planned_count=record.trial_count,
        trials=record.trials,
        traces=traces,
        validation=read_text_metadata(get_predictions_filename("validation")),
        cross_validation=(
            read_text_metadata(CROSS_VALIDATION_FILE) if study.data.cross_validation else None
        ),
        margin=study.margin / 100,
        tuning=record.tuning,
        baseline=_read_baseline(record),
        winner=winner,
        other_champion=_describe_other_champion(record, winner),
        metric=record.metric,
        exclusion_messages=record.dataset.notes,
        classes=record.dataset.classes,
    )


def read_test_predictions(trial: TrialRecord) -> tuple[Scorer, np.ndarray]:
    """Return the test set's scorer and the probabilities [texts, classes] of a tested `trial`."""
    table = _read_test_table(trial)
    return Scorer.from_table(trial.planned.hyperparameters.metric, table), _get_probabilities(table)


def read_misclassifications(record: StudyRecord, trial: TrialRecord) -> pd.DataFrame:
    """Return the test texts that `trial` misclassifies, indexed by their row in the test set.

    The columns are `example`, `label`, `predicted` and `confidence`.
    """
    return _select_misclassifications(_read_test_table(trial), record.dataset.classes)


def _read_test_table(trial: TrialRecord) -> pd.DataFrame:
    with open_artifact(trial.artifact_uri, get_predictions_filename("test")) as path:
        return pd.read_csv(path, dtype={"example": str})


def _get_probabilities(table: pd.DataFrame) -> np.ndarray:
    return np.asarray(table.filter(regex="^p_"))


def _select_misclassifications(table: pd.DataFrame, classes: list[str]) -> pd.DataFrame:
    class_names = np.array(classes)
    labels, probabilities = table["class"].to_numpy(), _get_probabilities(table)
    indices = find_misclassified_indices(labels, probabilities)
    return table.iloc[indices][["example"]].assign(
        label=class_names[labels[indices]],
        predicted=class_names[probabilities[indices].argmax(axis=1)],
        confidence=probabilities[indices].max(axis=1),
    )


def _read_baseline(record: StudyRecord) -> Baseline | None:
    if not (record.study.search.baseline and (baseline := record.find_baseline())):
        return None
    with (
        open_artifact(baseline.artifact_uri, BASELINE_PREDICTIONS_FILE) as path,
        np.load(path) as arrays,
    ):
        return Baseline(**arrays, features=baseline.features)


def _read_winner(
    record: StudyRecord, registry: Registry, *, include_texts: bool
) -> TestedModel | None:
    """Return the study's winning model, or None until a sweep has evaluated it on the test set."""
    if not (trial := record.winning_model) or trial.test_score is None:
        return None
    table = _read_test_table(trial)
    misclassifications = _select_misclassifications(table, record.dataset.classes)
    texts = _read_misclassified_texts(record) if include_texts else {}
    if misclassifications["example"].isin(texts).any():  # the file may be another model's
        misclassifications.insert(1, "text", misclassifications["example"].map(texts).fillna(""))
    version = registry.find_version(trial.run_id)
    return TestedModel(
        name=trial.name,
        hyperparameters=trial.planned.hyperparameters,
        uri=registry.get_model_uri(version) if version else None,
        scorer=Scorer.from_table(record.metric, table),
        probabilities=_get_probabilities(table),
        mistakes=misclassifications,
    )


def _read_misclassified_texts(record: StudyRecord) -> dict[str, str]:
    """Return the stored texts by example id."""
    parent = record.reader.find_run(record.run_id)
    if parent and has_artifact(parent.artifact_uri, layout.MISCLASSIFICATIONS_FILE):
        with (
            open_artifact(parent.artifact_uri, layout.MISCLASSIFICATIONS_FILE) as path,
            contextlib.suppress(ValueError, KeyError),  # partially written, or without texts
        ):
            return {row["example"]: row["text"] for row in json.loads(path.read_bytes())}
    return {}


def _describe_other_champion(record: StudyRecord, winner: TestedModel | None) -> str | None:
    holder = record.reader.find_champion_version(record.name)
    if not holder or (winner and winner.is_champion):
        return None
    name = holder.tags.get("name")
    return f"version {holder.number}" + (f" ({name})" if name else "")
