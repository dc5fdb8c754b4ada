import pandas as pd

from sentiment_search.analysis.ranking import select_top_configurations


def select_best(*rows):
    """Return the winner's (row index, mean score) in a list, which is empty if there is none."""
    trials = pd.DataFrame(rows, columns=["configuration_key", "status", "val_score"])
    best = select_top_configurations(trials.assign(trial=trials.index, val_loss=0.3), 1)
    return list(best["mean_val_score"].items())


def test_configurations_are_ranked_by_mean_over_seeds():
    best = select_best(
        ("unstable", "finished", 0.95),
        ("unstable", "finished", 0.80),
        ("stable", "finished", 0.89),
        ("stable", "finished", 0.91),
    )
    assert best == [(3, 0.9)]


def test_diverged_trial_lowers_mean_and_is_never_selected():
    best = select_best(("a", "finished", 0.9), ("a", "diverged", 0.5), ("b", "finished", 0.8))
    assert best == [(2, 0.8)]
    assert select_best(("a", "diverged", 0.9), ("b", "failed", None)) == []
