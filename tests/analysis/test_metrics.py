import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from sentiment_search.analysis.metrics import Scorer, compute_wilson_interval

REFERENCES = {
    "accuracy": metrics.accuracy_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "macro_f1": lambda *pair: metrics.f1_score(*pair, average="macro"),
}


def generate_predictions(rng, text_count, group_size=1):
    """Return labels (80, 15 and 5%), predictions and groups. A group shares its error rate."""
    labels = np.digitize(np.arange(text_count) % 20, [16, 19])
    groups = np.arange(text_count) // group_size
    is_random = rng.random(text_count) < rng.choice([0.02, 0.5], text_count)[groups]
    return labels, np.where(is_random, rng.integers(3, size=text_count), labels), groups


@pytest.mark.parametrize(("correct_count", "text_count"), [(0, 5), (9, 10), (22_000, 25_000)])
def test_wilson_interval_matches_scipy(correct_count, text_count):
    expected = stats.binomtest(correct_count, text_count).proportion_ci(method="wilson")
    assert compute_wilson_interval(correct_count, text_count) == pytest.approx(
        tuple(expected), abs=1e-4
    )


@pytest.mark.parametrize("metric", REFERENCES)
def test_unit_scores_match_score_and_bootstrap_standard_error(metric):
    rng = np.random.default_rng(0)
    labels, predicted_labels, _ = generate_predictions(rng, 2000)
    unit_scores = Scorer(metric, labels).compute_unit_scores(predicted_labels)
    assert unit_scores.mean() == pytest.approx(
        REFERENCES[metric](labels, predicted_labels), abs=1e-5
    )
    resampled = rng.integers(2000, size=(600, 2000))
    scores = [
        Scorer(metric, labels[rows]).score_predictions(predicted_labels[rows]) for rows in resampled
    ]
    assert unit_scores.std() / 2000**0.5 == pytest.approx(np.std(scores), rel=0.1)


@pytest.mark.parametrize("metric", REFERENCES)
@pytest.mark.parametrize(("text_count", "group_size"), [(20, 1), (400, 40)])
def test_intervals_cover_true_score_with_few_texts_or_groups(metric, text_count, group_size):
    rng = np.random.default_rng(0)
    true_score, covered = REFERENCES[metric](*generate_predictions(rng, 100_000)[:2]), []
    for _ in range(60):
        labels, predicted_labels, groups = generate_predictions(rng, text_count, group_size)
        low, high = Scorer(metric, labels, groups if group_size > 1 else None).compute_interval(
            predicted_labels
        )
        covered.append(low <= true_score <= high)
    assert np.mean(covered) >= 0.9


def test_difference_is_significant_only_with_enough_disagreements():
    scorer, perfect = Scorer("accuracy", np.zeros(20, int)), np.zeros((1, 20), int)
    for error_count, expected in ((4, False), (8, True)):
        reference = 1 * (np.arange(20) < error_count)[None]
        difference, half_width = scorer.compare_predictions(perfect, reference)
        assert (difference > half_width) == expected
