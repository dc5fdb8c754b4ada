"""Splits a classification problem into one-vs-rest problems whose total size is bounded.

Fitting every class on every text costs classes x texts. Above a budget, a class is fitted on its
positives, the most similar other texts (hard negatives), and a random sample of the remainder.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

# A row's size is its nonzeros plus `_ROW_OVERHEAD`, the solver's fixed cost per row in nonzeros.
_ROW_OVERHEAD = 100
# The negatives of all problems together have the size of _BUDGET_FACTOR feature matrices, or
# _MIN_BUDGET if that is larger.
_MIN_BUDGET, _BUDGET_FACTOR = 120_000_000, 8
_HARD_FRACTION = 0.5  # the fraction of a problem's budget for hard negatives
_SEARCH_FACTOR = 4  # the hard-negative search reads at most this many budgets of nonzeros


@dataclass(frozen=True)
class BinaryProblem:
    """One class against all others, on a subset of the rows and the columns that occur in them."""

    label: int
    features: Any
    """A CSR array [rows, columns]."""
    columns: np.ndarray
    """The index of each column in the full feature matrix."""
    is_positive: np.ndarray
    row_weights: np.ndarray
    """The number of texts that each row represents."""


def get_fitted_labels(class_count: int) -> range:
    """Return the classes that need a classifier. With two classes, only class 1 needs one."""
    return range(1 if class_count == 2 else 0, class_count)


def generate_problems(
    features: Any, labels: np.ndarray, class_count: int
) -> Iterator[BinaryProblem]:
    """Yield a problem for each fitted label, from the CSR array `features` [texts, features]."""
    fitted_labels, (row_count, column_count) = get_fitted_labels(class_count), features.shape
    size = features.nnz + _ROW_OVERHEAD * row_count
    budget = max(_MIN_BUDGET, _BUDGET_FACTOR * size) // len(fitted_labels)
    if budget < size:
        yield from map(_NegativeSampler(features, labels, budget).sample_problem, fitted_labels)
        return
    columns, row_weights = np.arange(column_count, dtype=np.int32), np.ones(row_count)
    for label in fitted_labels:
        yield BinaryProblem(label, features, columns, labels == label, row_weights)


class _NegativeSampler:
    """Deterministically selects negatives of total size `budget` for each class."""

    def __init__(self, features: Any, labels: np.ndarray, budget: int) -> None:
        self._features, self._labels, self._budget = features, labels, budget
        self._inverted_index = features.astype(bool).tocsc()
        self._document_frequencies = np.diff(self._inverted_index.indptr)
        self._nonzero_counts = np.diff(features.indptr).clip(1)

    def sample_problem(self, label: int) -> BinaryProblem:
        """Return the problem of class `label`. Row weights compensate for unsampled negatives."""
        is_positive = self._labels == label
        positives, negatives = np.flatnonzero(is_positive), np.flatnonzero(~is_positive)
        similarities = self._compute_similarities(positives)[negatives]
        ranked = negatives[np.argsort(-similarities, kind="stable")]
        hard = self._truncate_rows(ranked, _HARD_FRACTION)
        remainder = np.random.default_rng(label).permutation(ranked[len(hard) :])
        sampled = self._truncate_rows(remainder, 1 - _HARD_FRACTION)
        rows = np.concatenate([positives, hard, sampled])
        row_weights = np.ones(len(rows))
        row_weights[len(rows) - len(sampled) :] = len(remainder) / max(len(sampled), 1)
        features, columns = _drop_empty_columns(self._features[rows])
        return BinaryProblem(label, features, columns, is_positive[rows], row_weights)

    def _compute_similarities(self, positives: np.ndarray) -> np.ndarray:
        """Return each text's IDF-weighted overlap with the most distinctive features of a class."""
        columns, counts = np.unique(self._features[positives].indices, return_counts=True)
        frequencies = self._document_frequencies[columns]
        order = np.argsort(frequencies / counts, kind="stable")
        order = order[np.cumsum(frequencies[order]) <= _SEARCH_FACTOR * self._budget]
        weights = counts[order] * np.log(len(self._labels) / frequencies[order]) ** 2
        overlaps = self._inverted_index[:, columns[order]] @ weights
        return np.asarray(overlaps / np.sqrt(self._nonzero_counts))

    def _truncate_rows(self, rows: np.ndarray, fraction: float) -> np.ndarray:
        """Return the shortest prefix of `rows` that uses up `fraction` of the budget."""
        sizes = np.cumsum(self._nonzero_counts[rows] + _ROW_OVERHEAD)
        return rows[: np.searchsorted(sizes, fraction * self._budget) + 1]


def _drop_empty_columns(features: Any) -> tuple[Any, np.ndarray]:
    """Return the CSR array `features` without empty columns, and the kept columns' indices."""
    is_used = np.zeros(features.shape[1], bool)
    is_used[features.indices] = True
    columns = np.flatnonzero(is_used).astype(np.int32)
    new_indices = np.empty(len(is_used), np.int32)
    new_indices[columns] = np.arange(len(columns))
    arrays = features.data, new_indices[features.indices], features.indptr
    return type(features)(arrays, shape=(features.shape[0], len(columns))), columns
