"""Estimates that the claims need besides a study's effects: forgetting, controls and costs."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

from sentiment_search.analysis.effects import estimate_effects
from sentiment_search.analysis.evidence import GAP_LENGTHS, Evidence
from sentiment_search.design.memory_limits import count_weights
from sentiment_search.study.schema import CONFIGURATION_FACTOR

GAP_LENGTH = 200
"""The number of neutral tokens at which forgetting is measured: about one review's length."""

_GRADIENT_THRESHOLD = 0.01  # relative to the last token's gradient


def tabulate_gap_accuracy(evidence: Evidence, gap_length: int = GAP_LENGTH) -> pd.DataFrame:
    """Return the `cell` and the excerpt accuracies of each trial that has a `gap_accuracy`.

    The columns `none`, `after` and `before` name the position of `gap_length` neutral tokens.
    """
    trials, index = evidence.scored_trials, GAP_LENGTHS.index(gap_length)
    rows = [
        (cell, accuracy[0, 0], *accuracy[:, index])
        for key, cell in zip(trials["trial"], trials["cell"], strict=True)
        if (accuracy := evidence.traces[key].gap_accuracy).size
    ]
    return pd.DataFrame(rows, columns=["cell", "none", "after", "before"])


def compute_welch_interval(sample: pd.Series, reference: pd.Series) -> tuple[float, float, float]:
    """Return (mean of `sample` minus mean of `reference`, low, high): Welch's 95% interval."""
    low, high = stats.ttest_ind(sample, reference, equal_var=False).confidence_interval()
    return sample.mean() - reference.mean(), low, high


def compare_named_configurations(evidence: Evidence, names: list[str]) -> pd.DataFrame:
    """Return `Effects.comparisons`, estimated from only the configurations in `names`."""
    trials = evidence.trials[evidence.trials[CONFIGURATION_FACTOR].isin(names)]
    subset = replace(evidence, trials=trials, factors={CONFIGURATION_FACTOR: [*names]})
    return estimate_effects(subset).comparisons


def compute_gradient_range(evidence: Evidence, cell: str) -> float:
    """Return the median distance, in tokens, at which the gradient of `cell` falls below 1%.

    For a trial whose gradient never falls below 1%, the distance is the length of its trace.
    """
    keys = evidence.scored_trials["trial"][evidence.scored_trials["cell"] == cell]
    distances = [
        np.flatnonzero(curve < _GRADIENT_THRESHOLD).min(initial=len(curve))
        for key in keys
        if len(curve := evidence.traces[key].memory)
    ]
    return float(np.median(distances))


def compute_weight_ratios(evidence: Evidence, *, include_embedding: bool) -> list[float]:
    """Return the GRU-to-LSTM weight count ratio, without biases, for each trial's architecture."""
    ratios = []
    for hyperparameters in (planned.hyperparameters for planned in evidence.trials["planned"]):
        vocabulary_size = hyperparameters.vocab_size if include_embedding else 0
        gru_count, lstm_count = (
            count_weights(hyperparameters.model_copy(update={"cell": cell}), vocabulary_size)
            for cell in ("gru", "lstm")
        )
        ratios.append(gru_count / lstm_count)
    return ratios


def estimate_cost_ratio(
    evidence: Evidence, costs: pd.Series, cell: str, reference_cell: str
) -> tuple[float, ...]:
    """Return (ratio, low, high): the `costs` of `cell` over `reference_cell`, with 95% bounds.

    Least squares on the configurations' log mean costs controls for the other factors.
    """
    trials = evidence.scored_trials[evidence.scored_trials["cell"].isin([cell, reference_cell])]
    mean_costs = costs[trials.index].groupby([trials[name] for name in evidence.factors]).mean()
    levels = mean_costs.index.to_frame(index=False).astype(str)
    is_cell = levels.pop("cell") == cell
    # `bidirectional` and `depth` interact: a second direction also doubles an upper layer's input.
    interacting = levels.columns.intersection(["bidirectional", "depth"])
    combined = levels[interacting].agg(" ".join, axis=1)
    levels = levels.drop(columns=interacting).assign(combined=combined)
    dummies = [pd.get_dummies(levels[name], drop_first=True) for name in levels]
    design_matrix = np.column_stack([is_cell, np.ones(len(levels)), *dummies]).astype(float)
    pseudoinverse, log_costs = np.linalg.pinv(design_matrix), np.log(mean_costs.to_numpy(float))
    residuals, weights = log_costs - design_matrix @ pseudoinverse @ log_costs, pseudoinverse[0]
    dof = len(design_matrix) - np.linalg.matrix_rank(design_matrix)
    standard_error = math.sqrt(residuals @ residuals / dof * (weights @ weights))
    log_ratio, half_width = weights @ log_costs, stats.t.ppf(0.975, dof) * standard_error
    return tuple(math.exp(log_ratio + sign * half_width) for sign in (0, -1, 1))
