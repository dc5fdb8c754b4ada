"""One-vs-rest logistic regression on sparse features."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from sentiment_search.training.logistic_solver import minimize_logistic_loss
from sentiment_search.training.negative_sampling import BinaryProblem

TEXTS_PER_CHUNK = 5000
"""The number of texts that a linear model scores at once, which bounds its temporary memory."""


def fit_logistic_regression(
    problem: BinaryProblem, c: float, *, balanced: bool
) -> tuple[np.ndarray, float]:
    """Return the weights and bias that fit `problem`. `c` is the inverse regularization strength.

    If `balanced`, the positives have the same total weight as the negatives.
    """
    costs, binary_labels = c * problem.row_weights, problem.is_positive.astype(int)
    if balanced:
        costs *= costs.sum() / (2 * np.bincount(binary_labels, costs)[binary_labels])
    return minimize_logistic_loss(problem.features, problem.is_positive, costs)


class SparseWeights:
    """A matrix [classifiers, features], built from one (columns, values) pair per classifier."""

    def __init__(self, rows: Sequence[tuple[np.ndarray, np.ndarray]], feature_count: int) -> None:
        columns, values = map(np.concatenate, zip(*rows, strict=True))
        row_offsets = np.cumsum([0, *(len(row[0]) for row in rows)])
        row_offsets = row_offsets.astype(sparse.get_index_dtype(maxval=row_offsets[-1]))
        self._matrix = sparse.csr_array((values, columns, row_offsets), (len(rows), feature_count))
        self.size = len(values)

    def multiply_features(self, features: Any) -> np.ndarray:
        """Return the products [texts, classifiers] with the CSR array `features`."""
        transposed = features.T.astype(self._matrix.dtype)  # otherwise SciPy upcasts `_matrix`
        return np.asarray((self._matrix @ transposed).toarray().T)


def convert_to_logits(scores: np.ndarray) -> np.ndarray:
    """Return logits [texts, classes] from `scores` [texts, classifiers].

    With two classes there is one classifier, and the first class's logit is 0.
    """
    return scores if scores.shape[1] > 1 else np.column_stack([np.zeros(len(scores)), scores])
