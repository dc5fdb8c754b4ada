"""Compares scores with costs (training time, size and latency)."""

import math

import numpy as np
import pandas as pd

from sentiment_search.analysis.evidence import Evidence
from sentiment_search.analysis.ranking import (
    rank_trials,
    select_candidates,
    select_top_configurations,
    strip_seed_suffix,
)


def tabulate_configurations(evidence: Evidence) -> pd.DataFrame:
    """Return the rows of models.csv: means over seeds, indexed by `configuration_key`.

    `gap` is the score minus the `best` row's score, and `margin` is the gap's 95% half-width.
    `cheapest` marks the fastest configuration to train that is not significantly worse than `best`.
    Times come only from trials on the best configuration's `hardware`.
    """
    trials = evidence.scored_trials
    groups = trials.groupby("configuration_key", sort=False)
    means = groups[["val_score", "compute_seconds", "parameters", "latency_ms"]].mean()
    table = groups[["name", "cell", "hardware"]].first().join(means)
    table["name"] = strip_seed_suffix(table["name"])
    table = table.assign(gap=math.nan, margin=math.nan, best=False, cheapest=False)
    best_trial = select_top_configurations(select_candidates(trials, evidence.finalists), 1)
    if best_trial.empty:
        return table

    best_key = best_trial["configuration_key"].iloc[0]
    table["hardware"] = hardware = rank_trials(groups.get_group(best_key))["hardware"].iloc[0]
    same_hardware_groups = trials[trials["hardware"] == hardware].groupby("configuration_key")
    time_columns = ["compute_seconds", "latency_ms"]
    table[time_columns] = same_hardware_groups[time_columns].mean().reindex(table.index)
    text_indices = evidence.unique_text_indices
    predictions = {
        key: np.array([evidence.traces[trial].kept[text_indices] for trial in rows["trial"]])
        for key, rows in groups
    }
    table[["gap", "margin"]] = [
        evidence.scorer.compare_predictions(predictions[key], predictions[best_key])
        for key in table.index
    ]
    table["best"] = table.index == best_key
    all_finished = groups["status"].agg(lambda statuses: (statuses == "finished").all())
    eligible = (all_finished & (table["gap"] + table["margin"] >= 0)) | table["best"]
    table["cheapest"] = table.index == table["compute_seconds"][eligible].idxmin()
    return table


def find_pareto_front(costs: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the indices of the non-dominated points, in ascending order of `costs`."""
    order = np.lexsort((-scores, costs))
    previous_best = np.maximum.accumulate(np.concatenate([[-np.inf], scores[order]]))[:-1]
    return np.asarray(order[scores[order] > previous_best])
