"""Detects where the epoch budget, a value range or vector coverage limits a study's results."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from sentiment_search.analysis.evidence import Evidence
from sentiment_search.study.schema import Level

LEARNING_RATE = "learning_rate"

_MIN_IMPROVEMENT = 0.002  # the last epoch's score minus the best earlier score
_MIN_IMPROVING_FRACTION = 0.25  # of a level's trials
_EDGE_WIN_FRACTION = 2 / 3  # an extreme value must be best in more than this fraction of replicates
_MIN_TOKEN_COVERAGE = 0.9


@dataclass(frozen=True)
class RangeEdge:
    """A numeric hyperparameter whose best value is the largest or the smallest that was tried."""

    hyperparameter: str
    value: Level
    is_upper_bound: bool
    levels: tuple[tuple[str, Level], ...] = ()
    """For a tuned hyperparameter, each (factor, level) at which `value` is the best."""


def flag_still_improving(evidence: Evidence) -> pd.Series:
    """Return a mask of the scored trials that ran all `epochs` and scored best in the last one."""
    trials, flags = evidence.scored_trials, []
    for key, max_epochs in zip(trials["trial"], trials["epochs"], strict=True):
        curve = evidence.traces[key].curve
        flags.append(
            len(curve) == max_epochs and curve[-1] - curve[:-1].max(initial=0) >= _MIN_IMPROVEMENT
        )
    return pd.Series(flags, trials.index, bool) & (trials["status"] == "finished")


def add_caveat_columns(comparisons: pd.DataFrame, evidence: Evidence) -> pd.DataFrame:
    """Add `epochs`, `still_improving` and `fair_rate` to rows of `factor`, `level` and `baseline`.

    `fair_rate` is true if the learning rate is the factor, or is tuned and has no `RangeEdge` at
    `level` or `baseline`.
    """
    trials, improving = evidence.scored_trials, flag_still_improving(evidence)
    is_rate_tuned = len(evidence.tune.get(LEARNING_RATE, [])) > 1
    levels_at_edge = {
        factor_level
        for edge in find_tuned_edges(evidence)
        if edge.hyperparameter == LEARNING_RATE
        for factor_level in edge.levels
    }
    max_epochs, still_improving, fair_rate = [], [], []
    for factor, *levels in comparisons[["factor", "level", "baseline"]].itertuples(index=False):
        masks = [trials[factor] == level for level in levels]
        max_epochs.append(trials["epochs"][masks[0] | masks[1]].max())
        still_improving.append(
            any(improving[mask].mean() >= _MIN_IMPROVING_FRACTION for mask in masks)
        )
        is_at_edge = any((factor, level) in levels_at_edge for level in levels)
        fair_rate.append(factor == LEARNING_RATE or (is_rate_tuned and not is_at_edge))
    return comparisons.assign(
        epochs=pd.array(max_epochs, "Int64"),
        still_improving=pd.array(still_improving, bool),
        fair_rate=pd.array(fair_rate, bool),
    )


def find_tuned_edges(evidence: Evidence) -> list[RangeEdge]:
    """Return the extreme `tune` values that are best in most replicates, overall or at a level."""
    if evidence.is_adaptive or not evidence.tune:  # an adaptive search samples values unevenly
        return []
    best_trials, edges = evidence.best_tuned_trials, []
    for name, value, neighbor in _iterate_extremes(evidence.tune):
        is_best_value = best_trials[name] == value
        levels = tuple(
            (factor, level)
            for factor, factor_levels in evidence.factors.items()
            for level in factor_levels
            if is_best_value[best_trials[factor] == level].mean() > _EDGE_WIN_FRACTION
        )
        if levels or is_best_value.mean() > _EDGE_WIN_FRACTION:
            edges.append(RangeEdge(name, value, value > neighbor, levels))
    return edges


def find_compared_edges(evidence: Evidence, comparisons: pd.DataFrame) -> list[RangeEdge]:
    """Return the extreme factor levels that are significantly better than the adjacent level.

    `comparisons` needs the columns `factor`, `level`, `baseline` and `verdict`.
    """
    edges = []
    for name, value, neighbor in _iterate_extremes(evidence.factors):
        rows = comparisons[comparisons["factor"] == name]
        verdicts = set(zip(rows["level"], rows["baseline"], rows["verdict"], strict=True))
        if {(value, neighbor, "better"), (neighbor, value, "worse")} & verdicts:
            edges.append(RangeEdge(name, value, is_upper_bound=value > neighbor))
    return edges


def _iterate_extremes(levels_by_name: dict[str, list[Level]]) -> Iterator[tuple[str, Any, Any]]:
    """Yield (name, value, adjacent value) for the minimum and maximum of each numeric entry."""
    for name, levels in levels_by_name.items():
        if len(levels) > 1 and not isinstance(levels[0], bool | str):
            sorted_levels = sorted(levels)
            yield name, sorted_levels[0], sorted_levels[1]
            yield name, sorted_levels[-1], sorted_levels[-2]


def compute_vector_coverage(evidence: Evidence) -> pd.DataFrame:
    """Return the minimum `token_coverage` and `word_coverage` per `embedding_init` (`vectors`)."""
    trials = evidence.scored_trials.dropna(subset="token_coverage")
    coverage = trials.groupby("embedding_init")[["token_coverage", "word_coverage"]].min()
    return coverage.rename_axis("vectors").reset_index()


def find_low_coverage(evidence: Evidence) -> pd.Series:
    """Return the token coverages below `_MIN_TOKEN_COVERAGE`, indexed by `embedding_init`."""
    coverage = compute_vector_coverage(evidence).set_index("vectors")["token_coverage"]
    return coverage[coverage < _MIN_TOKEN_COVERAGE]


def estimate_trial_multiplier(
    effect: float, half_width: float, min_half_width: float, margin: float
) -> float:
    """Return the multiple of the trial count that would make a comparison conclusive, or infinity.

    With `half_width` under `margin` / 2, any estimate is significant or within the margin.
    If |`effect`| exceeds `margin`, the target is |`effect`| / 2, since the estimate may halve.
    """
    target_half_width = max(margin, abs(effect)) / 2
    if target_half_width > min_half_width:
        return (half_width**2 - min_half_width**2) / (target_half_width**2 - min_half_width**2)
    return math.inf
