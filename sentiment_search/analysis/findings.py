"""The results of a study's analysis, computed lazily."""

from functools import cached_property

import pandas as pd

from sentiment_search.analysis.diagnostics import add_caveat_columns
from sentiment_search.analysis.effects import Effects, estimate_effects
from sentiment_search.analysis.evidence import Evidence
from sentiment_search.analysis.recommendation import recommend_levels
from sentiment_search.analysis.tradeoffs import tabulate_configurations
from sentiment_search.study.schema import Level

PUBLIC_COLUMNS = [
    *("factor", "level", "baseline", "effect", "low", "high", "verdict"),
    *("epochs", "still_improving", "finding", "fair_rate"),
]
"""The columns of effects.csv and comparisons.csv."""


class Findings:
    """The effects, recommended levels and costs, computed lazily from `evidence`."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence

    @cached_property
    def effects(self) -> Effects:
        """The effect estimates. They are empty for an adaptive search."""
        return estimate_effects(self.evidence)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """`effects.comparisons`, with the columns of `add_caveat_columns`."""
        return add_caveat_columns(self.effects.comparisons, self.evidence)

    @property
    def main_effects(self) -> pd.DataFrame:
        """The `PUBLIC_COLUMNS` of the comparisons with each factor's first level."""
        return self.comparisons.loc[self.comparisons["main"], PUBLIC_COLUMNS].reset_index(drop=True)

    @cached_property
    def recommended_levels(self) -> dict[str, Level]:
        """The recommended level of each varied hyperparameter. Empty until a trial has finished."""
        return recommend_levels(self.evidence, self.effects.comparisons)

    @cached_property
    def importances(self) -> dict[str, float]:
        """Each factor's variance share or, for an adaptive search, its permutation importance."""
        evidence = self.evidence
        if not evidence.is_adaptive:
            return self.effects.variance_shares
        from sentiment_search.analysis.importance import compute_importances  # loads scikit-learn

        return compute_importances(evidence.scored_trials, evidence.varied_hyperparameters)

    @cached_property
    def configurations(self) -> pd.DataFrame:
        """The score and costs of each configuration: see `tabulate_configurations`."""
        return tabulate_configurations(self.evidence)
