"""Reduces trials to replicates: one tuned, cross-fitted result per configuration and seed."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from sentiment_search.analysis.evidence import Evidence
from sentiment_search.analysis.metrics import Scorer

_FOLD_COUNT = 5
_COLLAPSE_FRACTION = 1 / 5  # of the distance from the median score to the majority class's score


@dataclass(frozen=True, kw_only=True)
class Replicates:
    """One result per configuration and seed. All replicates are scored on the same texts."""

    levels: np.ndarray  # [replicates, factors]: level indices
    unit_scores: np.ndarray  # [replicates, texts or groups]: see `Scorer.compute_unit_scores`
    collapsed: np.ndarray  # [replicates]: whether all its trials diverged, or it is a low outlier
    names: np.ndarray  # [replicates]: the name of its best trial


def cross_fit_predictions(candidates: np.ndarray, scorer: Scorer) -> np.ndarray:
    """Return labels [texts]. Each fold uses the `candidates` row that is best on the other folds.

    `candidates` [candidates, texts] are predicted labels. Cross-fitting avoids selection bias.
    """
    text_indices = np.arange(candidates.shape[1])
    folds = (text_indices if scorer.groups is None else scorer.groups) % _FOLD_COUNT
    text_scores = np.array([scorer.compute_text_scores(labels) for labels in candidates])
    fold_sums = text_scores @ (folds[:, None] == np.arange(_FOLD_COUNT)).astype(np.float32)
    best_by_fold = (fold_sums.sum(axis=1, keepdims=True) - fold_sums).argmax(axis=0)
    return np.asarray(candidates[best_by_fold[folds], text_indices])


def build_replicates(evidence: Evidence) -> Replicates:
    """Select the `[tune]` values and the epoch for each configuration and seed, by cross-fitting.

    A replicate is omitted until all its `[tune]` combinations have a score.
    """
    rows_by_replicate = defaultdict(list)
    columns = [*evidence.factors, "seed", "trial", "name", "status", "val_score"]
    for row in evidence.scored_trials[columns].to_dict("records"):
        indices = tuple(levels.index(row[name]) for name, levels in evidence.factors.items())
        rows_by_replicate[indices, row["seed"]].append(row)
    combination_count = math.prod(map(len, evidence.tune.values()))
    complete = {
        key: rows for key, rows in rows_by_replicate.items() if len(rows) == combination_count
    }

    def compute_unit_scores(rows: list[Any]) -> np.ndarray:
        candidates = np.concatenate([evidence.traces[row["trial"]].candidates for row in rows])
        labels = cross_fit_predictions(candidates[:, evidence.unique_text_indices], evidence.scorer)
        return evidence.scorer.compute_unit_scores(labels)

    level_indices = np.array([indices for indices, _ in complete], int)
    unit_scores = np.array([compute_unit_scores(rows) for rows in complete.values()], np.float32)
    diverged = [all(row["status"] == "diverged" for row in rows) for rows in complete.values()]
    best_rows = [max(rows, key=lambda row: row["val_score"]) for rows in complete.values()]
    majority_score = evidence.scorer.score_constant(evidence.majority_class)
    return Replicates(
        levels=level_indices.reshape(len(complete), len(evidence.factors)),
        unit_scores=unit_scores,
        collapsed=_flag_outliers(unit_scores, majority_score) | np.array(diverged, bool),
        names=np.array([row["name"] for row in best_rows]),
    )


def _flag_outliers(unit_scores: np.ndarray, majority_score: float) -> np.ndarray:
    """Return a mask of the rows of `unit_scores` whose mean is far below the median mean."""
    if not len(unit_scores):
        return np.zeros(0, bool)
    scores = unit_scores.mean(axis=1)
    median = float(np.median(scores))
    standard_error = max(0.5, np.median(unit_scores.std(axis=1))) / math.sqrt(unit_scores.shape[1])
    max_drop = max(_COLLAPSE_FRACTION * (median - majority_score), 4 * standard_error)
    return np.asarray(median - scores > max_drop)
