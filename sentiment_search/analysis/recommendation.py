"""Recommends a level of each factor from the estimated effects."""

import pandas as pd

from sentiment_search.analysis.evidence import Evidence
from sentiment_search.analysis.ranking import select_candidates, select_top_configurations
from sentiment_search.design.cost import estimate_epoch_cost
from sentiment_search.design.memory_limits import count_weights
from sentiment_search.study.schema import CONFIGURATION_FACTOR, Level


def recommend_levels(evidence: Evidence, comparisons: pd.DataFrame) -> dict[str, Level]:
    """Return each factor's best level, or a cheaper level within `evidence.margin` / 2 of it.

    `comparisons` is `Effects.comparisons`. A hyperparameter without estimates, such as a tuned
    one, takes its value from the best trial.
    """
    best = select_top_configurations(select_candidates(evidence.trials, evidence.finalists), 1)
    if best.empty:
        return {}
    choices = dict(best["planned"].iloc[0].choices)
    for factor, rows in comparisons.groupby("factor", sort=False):
        if rows["effect"].notna().all():
            choices[factor] = _select_level(evidence, str(factor), rows)
    return choices


def _select_level(evidence: Evidence, factor: str, comparisons: pd.DataFrame) -> Level:
    levels = evidence.factors[factor]
    effects = dict(zip(levels, [0, *comparisons["effect"][comparisons["main"]]], strict=True))
    dominated = {*comparisons["baseline"][comparisons["verdict"] == "better"]}
    dominated |= {*comparisons["level"][comparisons["verdict"] == "worse"]}
    best_level = max(levels, key=effects.__getitem__)
    # An interval that includes 0 and lies within ±margin has its center within ±margin / 2.
    close = [
        level for level in levels if effects[best_level] - effects[level] < evidence.margin / 2
    ]
    candidates = [level for level in close if level == best_level or level not in dominated]
    return min(
        candidates, key=lambda level: (_estimate_cost(evidence, factor, level), -effects[level])
    )


def _estimate_cost(evidence: Evidence, factor: str, level: Level) -> tuple[float, int]:
    """Return the training cost and weight count of the first trial, with `factor` at `level`."""
    trials = evidence.scored_trials
    base_trial, overrides = trials["planned"].iloc[0], {factor: level}
    if factor == CONFIGURATION_FACTOR:
        overrides = {name: value for name, value in base_trial.choices.items() if name != factor}
        base_trial = trials["planned"][trials[factor] == level].iloc[0]
    hyperparameters = base_trial.hyperparameters.model_copy(update=overrides)
    training_cost = hyperparameters.epochs * estimate_epoch_cost(hyperparameters)
    return training_cost, count_weights(hyperparameters, hyperparameters.vocab_size)
