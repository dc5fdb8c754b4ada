"""Accuracy, balanced accuracy and macro-F1, with confidence intervals over the sample of texts."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from sentiment_search.study.trial import Metric

_Z = 1.96  # the normal quantile of a two-sided 95% interval
_SAMPLE_COUNT = 4000  # Monte Carlo samples per bound in `_sample_interval`


def is_imbalanced(class_counts: Collection[float]) -> bool:
    """Return whether the largest of `class_counts` is at least twice the smallest."""
    return bool(max(class_counts) >= 2 * min(class_counts))


def compute_wilson_interval(correct_count: float, text_count: float) -> tuple[float, float]:
    """Return Wilson's 95% interval of the accuracy `correct_count` / `text_count`."""
    variance = max(0, correct_count * (text_count - correct_count)) / text_count
    center = (correct_count + _Z**2 / 2) / (text_count + _Z**2)
    half_width = _Z * math.sqrt(variance + _Z**2 / 4) / (text_count + _Z**2)
    return center - half_width, center + half_width


def score_counts(
    metric: Metric, true_positives: np.ndarray, support: np.ndarray, predicted_counts: np.ndarray
) -> np.ndarray:
    """Compute `metric` from text counts [..., classes], ignoring classes without `support`."""
    if metric == "accuracy":
        return np.asarray(true_positives.sum(axis=-1) / support.sum(axis=-1))
    denominators = support if metric == "balanced_accuracy" else (support + predicted_counts) / 2
    class_scores = np.divide(
        true_positives, denominators, out=np.zeros(np.shape(true_positives)), where=support > 0
    )
    return np.asarray(class_scores.sum(axis=-1) / (support > 0).sum(axis=-1))


@dataclass(frozen=True)
class Scorer:
    """Scores predictions on one set of texts. `predicted_labels` [texts] are class indices."""

    metric: Metric
    labels: np.ndarray  # [texts]
    groups: np.ndarray | None = None
    """[texts]: group indices from 0. Texts of one group are not independent samples."""

    @classmethod
    def from_table(cls, metric: Metric, texts: pd.DataFrame) -> Scorer:
        """Create a scorer from the column `class` of `texts`, and its optional column `group`."""
        groups = pd.factorize(texts["group"])[0] if "group" in texts else None
        return cls(metric, texts["class"].to_numpy(), groups)

    def score_predictions(self, predicted_labels: np.ndarray) -> float:
        """Return the metric, as a fraction."""
        return float(score_counts(self.metric, *self._count_by_class(predicted_labels)))

    def score_constant(self, label: int) -> float:
        """Return the score of predicting `label` for every text."""
        return self.score_predictions(np.full(len(self.labels), label))

    def compute_text_scores(self, predicted_labels: np.ndarray) -> np.ndarray:
        """Return per-text values [texts] whose mean and standard error are those of the score.

        The values are 0 or 1 for accuracy, and otherwise the score plus its influence function.
        """
        labels, correct = self.labels, predicted_labels == self.labels
        if self.metric == "accuracy":
            return np.asarray(correct, np.float32)
        true_positives, support, predicted_counts = self._count_by_class(predicted_labels)
        totals = support if self.metric == "balanced_accuracy" else support + predicted_counts
        denominators = np.maximum(totals, 1)
        ratios = true_positives / denominators
        weights = len(labels) / denominators / (support > 0).sum()
        influence = (correct - ratios[labels]) * weights[labels]
        if self.metric == "macro_f1":
            influence = 2 * (influence - ratios[predicted_labels] * weights[predicted_labels])
        return np.asarray(self.score_predictions(predicted_labels) + influence, np.float32)

    def compute_unit_scores(self, predicted_labels: np.ndarray) -> np.ndarray:
        """Like `compute_text_scores`, per independent sampling unit: a group, or else a text."""
        text_scores = self.compute_text_scores(predicted_labels)
        if self.groups is None:
            return text_scores
        group_sums = np.bincount(self.groups, text_scores - (score := text_scores.mean()))
        return np.asarray(score + group_sums * len(group_sums) / len(text_scores))

    def compare_predictions(
        self, predicted_labels: np.ndarray, reference_labels: np.ndarray
    ) -> tuple[float, float]:
        """Return the paired score difference of two label arrays [seeds, texts], and a half-width.

        The half-width is of the 95% confidence interval. It omits seed variance, because a wider
        interval would make an unstable model look equivalent to the reference.
        """
        unit_scores, reference_scores = (
            np.mean([self.compute_unit_scores(row) for row in rows], axis=0)
            for rows in (predicted_labels, reference_labels)
        )
        differences = unit_scores - reference_scores
        if (unit_count := len(differences)) < 2:
            return float(differences[0]), math.inf
        # As in Wilson's interval, add pseudo-counts for disagreements that a small sample misses.
        pseudo_counts = _Z**2 / 2 * (unit_count * self.max_influence) ** 2
        sum_of_squares = unit_count * differences.var(ddof=1) + pseudo_counts
        half_width = special.stdtrit(unit_count - 1, 0.975) * math.sqrt(sum_of_squares) / unit_count
        return float(differences.mean()), float(half_width)

    def compute_interval(self, predicted_labels: np.ndarray) -> tuple[float, float]:
        """Return the 95% confidence interval of the score."""
        effective_fraction = self._compute_effective_fraction(predicted_labels)
        true_positives, support, predicted_counts = (
            counts * effective_fraction for counts in self._count_by_class(predicted_labels)
        )
        if self.metric == "accuracy":
            return compute_wilson_interval(true_positives.sum(), support.sum())
        return _sample_interval(self.metric, true_positives, support, predicted_counts)

    @property
    def max_influence(self) -> float:
        """The approximate maximum change in the score from one text."""
        counts = np.bincount(self.labels)
        support = counts[counts > 0]
        divisor = support.sum() if self.metric == "accuracy" else len(support) * support.min()
        return float(1 / divisor)

    def _count_by_class(self, predicted_labels: np.ndarray) -> list[np.ndarray]:
        """Return the true positives, the support and the predicted counts, each [classes]."""
        labels = self.labels
        class_count = 1 + max(labels.max(), int(predicted_labels.max()))
        return [
            np.bincount(values, minlength=class_count)
            for values in (labels[predicted_labels == labels], labels, predicted_labels)
        ]

    def _compute_effective_fraction(self, predicted_labels: np.ndarray) -> float:
        """Return the effective sample size divided by the text count (Korn and Graubard)."""
        if self.groups is None:
            return 1
        text_scores = self.compute_text_scores(predicted_labels)
        group_scores = self.compute_unit_scores(predicted_labels)
        text_count, group_count = len(text_scores), len(group_scores)
        if group_count < 2:
            return 1 / text_count
        fraction = group_count / text_count
        if clustered_variance := group_scores.var(ddof=1) / group_count:
            fraction = min(1, text_scores.var() / text_count / clustered_variance)
        return float(fraction * (_Z / special.stdtrit(group_count - 1, 0.975)) ** 2)


def _sample_interval(
    metric: Metric, true_positives: np.ndarray, support: np.ndarray, predicted_counts: np.ndarray
) -> tuple[float, float]:
    """Return a 95% interval from beta samples of each class's recall and false positive rate.

    As in the Clopper-Pearson interval, the lower bound adds a failure and the upper a success.
    These pseudo-counts are divided among the classes, whose errors partly cancel.
    """
    rng, has_support, epsilon = np.random.default_rng(0), support > 0, 1e-9
    false_positives = (predicted_counts - true_positives)[has_support]
    true_positives, support = true_positives[has_support], support[has_support]
    negatives = np.maximum(support.sum() - support, epsilon)
    shape, pseudo_count = (_SAMPLE_COUNT, len(support)), len(support) ** -0.5

    def sample_counts(counts: np.ndarray, totals: np.ndarray, a: float, b: float) -> np.ndarray:
        """Resample `counts` out of `totals`, with the prior Beta(`a`, `b`)."""
        rates = rng.beta(counts + a + epsilon, totals - counts + b + epsilon, shape)
        return np.asarray(totals * rates)

    def compute_bound(successes: float, failures: float, quantile: float) -> float:
        hits = sample_counts(true_positives, support, successes, failures)
        false_alarms = sample_counts(false_positives, negatives, failures, successes)
        scores = score_counts(metric, hits, np.broadcast_to(support, shape), hits + false_alarms)
        return float(np.quantile(scores, quantile))

    return compute_bound(0, pseudo_count, 0.025), compute_bound(pseudo_count, 0, 0.975)
