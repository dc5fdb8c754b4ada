"""Hyperparameter importances for an adaptive search, whose trials are a biased sample."""

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor
from sklearn.inspection import permutation_importance

_MIN_TRIAL_COUNT = 8


def compute_importances(trials: pd.DataFrame, hyperparameters: list[str]) -> dict[str, float]:
    """Return permutation importances, normalized to sum to 1, from a random forest.

    The forest predicts the rank of `val_score` from the `hyperparameters` columns of `trials`.
    """
    if len(trials) < _MIN_TRIAL_COUNT or not hyperparameters:
        return {}
    features = trials[hyperparameters].rank(method="dense").to_numpy()
    ranks = trials["val_score"].rank()  # ranks are robust to a collapsed trial
    forest = RandomForestRegressor(50, min_samples_leaf=2, random_state=0).fit(features, ranks)
    result = permutation_importance(forest, features, ranks, random_state=0)
    importances = np.maximum(result.importances_mean, 0)
    if not importances.any():
        return {}
    return dict(zip(hyperparameters, (importances / importances.sum()).tolist(), strict=True))
