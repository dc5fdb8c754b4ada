"""Logistic regression on the presence of n-grams, weighted as in naive Bayes.

This is NB-SVM (Wang and Manning, 2012) with the logistic loss.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import normalize

from sentiment_search.analysis.evidence import NAIVE_BAYES_FEATURES
from sentiment_search.data.examples import Examples
from sentiment_search.training import linear
from sentiment_search.training.negative_sampling import generate_problems

_HASH_BASE = np.uint64(0x9E3779B97F4A7C15)  # the base of the polynomial n-gram hash, modulo 2^64
_NORMALIZED_C = 30  # inverse regularization strength of a normalized, unbalanced model


class NaiveBayesLogistic:
    """A one-vs-rest model in which each class scales the features by its log-count ratios."""

    description = NAIVE_BAYES_FEATURES

    def __init__(
        self,
        train: Examples,
        class_count: int,
        *,
        max_ngram: int = 2,
        normalized: bool = False,
        balanced: bool = False,
        on_progress: Callable[[], object] = lambda: None,
    ) -> None:
        """Fit on the n-grams of `train`, calling `on_progress` after each classifier.

        A `normalized` model gives each text unit norm, and drops n-grams that occur in one text.
        A `balanced` model gives a class the same total weight as all other classes. Weighting has
        little effect on separable data, so a `balanced` model is also regularized more.
        """
        self._max_ngram, self._normalized = max_ngram, normalized
        columns, keys = pd.factorize(self._hash_ngrams(train))
        presence = self._build_presence(train, columns, len(keys))
        if normalized and (repeated_columns := np.flatnonzero(presence.sum(axis=0) > 1)).size:
            presence, keys = presence[:, repeated_columns], keys[repeated_columns]
        self._keys, self._ratios = pd.Index(keys), _LogCountRatios(presence, train.labels)
        c = _NORMALIZED_C if normalized and not balanced else 1
        weight_rows, biases = [], []
        for problem in generate_problems(presence, train.labels, class_count):
            ratios = self._ratios.add_class(problem.label, problem.columns)
            scaled = problem.features.copy()
            scaled.data = ratios[scaled.indices]
            scaled = normalize(scaled, copy=False) if normalized else scaled
            scaled_problem = replace(problem, features=scaled)
            weights, bias = linear.fit_logistic_regression(scaled_problem, c, balanced=balanced)
            weight_rows.append((problem.columns, (ratios * weights).astype(np.float32)))
            biases.append(bias)
            on_progress()
        self._weights, self._biases = linear.SparseWeights(weight_rows, len(keys)), biases
        self.parameter_count = self._weights.size + len(biases)

    def compute_logits(
        self, examples: Examples, on_progress: Callable[[], object] = lambda: None
    ) -> np.ndarray:
        """Return logits [texts, classes], calling `on_progress` after each chunk of texts."""
        chunks, rows = [], np.arange(len(examples.labels))
        for start in rows[:: linear.TEXTS_PER_CHUNK]:
            texts = examples.select_rows(rows[start : start + linear.TEXTS_PER_CHUNK])
            columns = self._keys.get_indexer(self._hash_ngrams(texts))
            presence = self._build_presence(texts, columns, len(self._keys)).astype(float)
            scores = self._weights.multiply_features(presence)
            if self._normalized:
                scores /= self._ratios.compute_norms(presence)
            chunks.append(linear.convert_to_logits(scores + self._biases))
            on_progress()
        return np.concatenate(chunks)

    def _hash_ngrams(self, texts: Examples) -> np.ndarray:
        """Return `max_ngram` keys per token of the contiguous `texts`, one per n-gram length."""
        first_offset, end_offsets = texts.starts[0], texts.starts + texts.lengths
        shifted_tokens = texts.tokens[first_offset : end_offsets[-1]].astype(np.uint64)
        keys = np.empty((len(shifted_tokens), self._max_ngram), np.uint64)
        keys[:, 0] = shifted_tokens
        for position in range(1, self._max_ngram):
            shifted_tokens = np.roll(shifted_tokens, -1)
            # At the end of a text, an n-gram gets the key of the next shorter one.
            shifted_tokens[end_offsets - first_offset - 1] = 0
            coefficient = np.power([_HASH_BASE], position, dtype=np.uint64)
            keys[:, position] = keys[:, position - 1] + shifted_tokens * coefficient
        return keys.ravel()

    def _build_presence(self, texts: Examples, columns: np.ndarray, column_count: int) -> Any:
        """Return a boolean CSR array [texts, n-grams]. Column -1 stands for an unknown n-gram."""
        row_offsets = self._max_ngram * np.append(0, np.cumsum(texts.lengths))
        arrays = (columns >= 0, columns.clip(0).astype(np.int32), row_offsets.astype(np.int32))
        matrix = sparse.csr_array(arrays, shape=(len(texts.labels), column_count))
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix


class _LogCountRatios:
    """The log-count ratios [classes, n-grams], stored in space linear in the training data.

    For an n-gram absent from a class, the ratio is a per-class offset plus a per-n-gram term.
    """

    def __init__(self, presence: Any, labels: np.ndarray) -> None:
        self._presence, self._labels = presence, labels
        self._totals = np.bincount(presence.indices, minlength=presence.shape[1])
        self._offsets: list[float] = []
        self._square_corrections: list[tuple[np.ndarray, np.ndarray]] = []

    def add_class(self, label: int, columns: np.ndarray) -> np.ndarray:
        """Return the ratios of class `label` at the sorted `columns`, a superset of its n-grams."""
        occurrences, column_count = self._presence[self._labels == label].indices, len(self._totals)
        counts = np.bincount(occurrences, minlength=column_count)[columns]
        totals, class_total = self._totals[columns], column_count + len(occurrences)
        other_total = column_count + self._presence.nnz - len(occurrences)
        ratios = np.log((1 + counts) / class_total) - np.log((1 + totals - counts) / other_total)
        offset, occurs = np.log(other_total / class_total), counts > 0
        corrections = ratios[occurs] ** 2 - (offset - np.log1p(totals[occurs])) ** 2
        self._offsets.append(offset)
        self._square_corrections.append((columns[occurs], corrections))
        return np.asarray(ratios)

    def compute_norms(self, presence: Any) -> np.ndarray:
        """Return the L2 norms [texts, classes] of the scaled features, or 1 where they are zero."""
        terms, offsets = -np.log1p(self._totals), np.array(self._offsets)
        squares = linear.SparseWeights(self._square_corrections, len(terms)).multiply_features(
            presence
        )
        squares += np.outer(presence.sum(axis=1), offsets**2)
        squares += np.outer(presence @ terms, 2 * offsets) + (presence @ terms**2)[:, None]
        return np.sqrt(np.where(squares > 1e-9, squares, 1))
