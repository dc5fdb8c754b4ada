"""Scores a loaded model on labelled texts."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from sentiment_search.analysis.classification import compute_class_metrics, compute_confusion_matrix
from sentiment_search.analysis.metrics import compute_wilson_interval, score_counts
from sentiment_search.data.deduplication import compute_fingerprints
from sentiment_search.data.labels import canonicalize_labels, normalize_label
from sentiment_search.data.sources import directories
from sentiment_search.data.tables.columns import ColumnSpec
from sentiment_search.data.tables.notes import ReadNotes
from sentiment_search.data.tables.rows import TableReader, build_no_rows_error
from sentiment_search.errors import UserError
from sentiment_search.model.classifier import Classifier


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """A model's scores on labelled texts, as fractions from 0 to 1."""

    texts: int
    """The number of texts that were scored."""
    accuracy: float
    low: float
    high: float
    """`low` and `high` bound the 95% Wilson interval of `accuracy`."""
    balanced_accuracy: float
    macro_f1: float
    classes: pd.DataFrame
    """The precision, recall and text count of each class."""
    trained_on: int
    """The number of texts that were excluded because the model has trained on them."""
    left_out: list[str]
    """Messages about excluded rows, and about assumptions that were made to read the input."""


def evaluate_classifier(
    model: Classifier, source: Path | pd.DataFrame, columns: ColumnSpec, encoding: str
) -> Evaluation:
    """Score `model` on `source`, a table or a directory per class, excluding its training texts."""
    chunks, notes = _open_source(source, columns, encoding)
    fingerprints = model.training_fingerprints
    if fingerprints is None:
        notes.assumptions.append(
            "This model has no record of its training texts, so none is excluded."
        )
    training_index = pd.Index([] if fingerprints is None else np.unique(fingerprints))
    confusion, excluded_count = np.zeros((len(model.classes),) * 2, int), 0
    for rows in chunks:
        class_indices = _encode_labels(rows["label"], model.classes, notes)
        is_unseen = np.ones(len(rows), bool)
        if len(training_index):
            is_unseen = training_index.get_indexer(compute_fingerprints(rows["text"])) < 0
        excluded = rows.index[~is_unseen]
        notes.record_rows("Excluded from {} because the model has trained on them", excluded)
        excluded_count += len(excluded)
        if is_unseen.any():
            probabilities = model.predict(rows["text"][is_unseen]).drop(columns="label").to_numpy()
            confusion += compute_confusion_matrix(class_indices[is_unseen], probabilities)
    if not (text_count := int(confusion.sum())):
        raise build_no_rows_error(notes)
    # Per class: the counts of true positives, true labels and predicted labels.
    counts = np.diag(confusion), confusion.sum(axis=1), confusion.sum(axis=0)
    low, high = compute_wilson_interval(int(np.trace(confusion)), text_count)
    return Evaluation(
        texts=text_count,
        accuracy=float(score_counts("accuracy", *counts)),
        low=low,
        high=high,
        balanced_accuracy=float(score_counts("balanced_accuracy", *counts)),
        macro_f1=float(score_counts("macro_f1", *counts)),
        classes=compute_class_metrics(confusion, model.classes),
        trained_on=excluded_count,
        left_out=notes.messages,
    )


def _open_source(
    source: Path | pd.DataFrame, columns: ColumnSpec, encoding: str
) -> tuple[Iterable[pd.DataFrame], ReadNotes]:
    """Return chunks with the columns `text` and `label`, and notes that fill during iteration."""
    if isinstance(source, pd.DataFrame) or not source.is_dir():
        reader = TableReader(source, columns, columns.roles, encoding)
        return reader, reader.notes
    if columns.text or columns.label:
        raise UserError(f"{source} is a directory, and has no columns. Remove --text and --label.")
    train_directories, test_directories = directories.find_split_directories(source)
    labels_by_file = directories.list_labelled_files(test_directories or train_directories)
    notes = ReadNotes(source.name, "file")
    return directories.read_files(labels_by_file, notes, encoding), notes


def _encode_labels(labels: pd.Series, classes: list[str], notes: ReadNotes) -> np.ndarray:
    """Return the index of each label in `classes`, matching exactly or else after normalization."""
    canonical = canonicalize_labels(labels, {normalize_label(name): name for name in classes})
    labels = labels.where(labels.isin(classes), canonical)
    class_indices = pd.Index(classes).get_indexer(labels)
    if len(unknown := labels[class_indices < 0]):
        raise UserError(
            f"{notes.source_name}, {notes.unit} {unknown.index[0]}: the label "
            f'"{unknown.iloc[0][:80]}" is not one of the model\'s classes: '
            f"{', '.join(classes)[:200]}. Rename the labels to match."
        )
    return np.asarray(class_indices)
