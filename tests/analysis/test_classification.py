import numpy as np
import pytest
from sklearn import metrics

from sentiment_search.analysis import classification

RNG = np.random.default_rng(0)
PROBABILITIES = RNG.dirichlet([0.5] * 3, 20_000)
LABELS = (RNG.random((20_000, 1)) > PROBABILITIES.cumsum(axis=1)).sum(axis=1)


def test_class_metrics_match_scikit_learn():
    table = classification.compute_class_metrics(
        classification.compute_confusion_matrix(LABELS, PROBABILITIES), list("abc")
    )
    precision, recall, _, support = metrics.precision_recall_fscore_support(
        LABELS, PROBABILITIES.argmax(axis=1), average=None
    )
    np.testing.assert_allclose(
        table[["precision", "recall", "texts"]].T, [precision, recall, support]
    )


def test_calibration_curve_detects_overconfidence():
    def compute_max_error(probabilities):
        curve = classification.compute_calibration_curve(
            LABELS, probabilities / probabilities.sum(1, keepdims=True)
        )
        return (curve["confidence"] - curve["accuracy"]).abs().max()

    assert compute_max_error(PROBABILITIES) < 0.05 < 0.2 < compute_max_error(PROBABILITIES**3)


def test_misclassified_indices_are_sorted_by_confidence():
    probabilities = np.array([[0.99, 0.01], [0.6, 0.4], [0.1, 0.9], [0.7, 0.3]])
    indices = classification.find_misclassified_indices(np.array([0, 1, 0, 1]), probabilities)
    assert indices.tolist() == [2, 3, 1]


def test_calibration_error_weights_bins_by_text_count():
    probabilities = np.array([[0.9, 0.1]] * 3 + [[0.4, 0.6]])
    curve = classification.compute_calibration_curve(np.zeros(4, int), probabilities)
    assert classification.compute_calibration_error(curve) == pytest.approx((3 * 0.1 + 0.6) / 4)
