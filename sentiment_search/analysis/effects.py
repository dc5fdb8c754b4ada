"""Estimates main effects and two-factor interactions, with simultaneous confidence intervals."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg

from sentiment_search.analysis.evidence import Evidence
from sentiment_search.analysis.linear_model import (
    NOT_ESTIMABLE,
    Design,
    EffectsModel,
    Estimate,
    LevelPair,
    Term,
)
from sentiment_search.analysis.replicates import Replicates, build_replicates

ALPHA = 0.05
"""The family-wise error rate of a study's comparisons."""

NO_DIFFERENCE, INCONCLUSIVE = "no difference that matters", "too little evidence"
"""The two values of `finding` for the verdict "cannot tell"."""

_MAX_LEVELS_FOR_ALL_PAIRS = 4  # with more levels, each is compared only with the first level
_MAX_VARIANCE_INFLATION = 4
_MAX_ALIAS_CORRELATION = 0.5  # an interaction more correlated with another is not reported
_MIN_RESIDUAL_DOF = 12  # for the model with all two-factor interactions
_ESTIMATE_COLUMNS = ["effect", "low", "high", "verdict"]
_COLUMN_TYPES: dict[str, type] = {
    **dict.fromkeys(("effect", "low", "high", "min_half_width"), float),
    **dict.fromkeys(("main", "differ"), bool),
    **dict.fromkeys(("replicates", "collapsed"), int),
}


@dataclass(frozen=True, kw_only=True)
class Effects:
    """The effect estimates of a planned study. Scores are fractions."""

    comparisons: pd.DataFrame
    """Columns: `factor`, `level`, `baseline`, `effect`, `low`, `high`, `verdict`, `finding`,
    `min_half_width` (see `Estimate`) and `main` (whether `baseline` is the first level)."""
    interactions: pd.DataFrame
    """The change in the effect of `level` of `factor` at `other_level` of the factor `other`,
    as `effect`, `low`, `high` and `verdict`."""
    variance_shares: dict[str, float]
    """Each factor's share of the variance between configurations. The sum is at most 1."""
    collapsed_names: list[str]
    """The names of the replicates that diverged, or scored far below the median."""
    collapse_rates: pd.DataFrame
    """Per `factor` and `level`: the counts `replicates` and `collapsed`, and `differ` (whether
    the collapse rates of the factor's levels differ significantly)."""


def estimate_effects(evidence: Evidence, *, include_collapsed: bool = True) -> Effects:
    """Compare the levels of every factor of `evidence`. An adaptive search has no comparisons.

    Reported verdicts use `include_collapsed=True`: a failure to train is part of a level's effect.
    """
    if evidence.is_adaptive:
        evidence = dataclasses.replace(evidence, factors={}, trials=evidence.trials[:0])
    if evidence.cross_validation is not None:
        evidence = dataclasses.replace(evidence, validation=evidence.cross_validation)
    replicates = build_replicates(evidence)
    included_rows = slice(None) if include_collapsed else ~replicates.collapsed
    names, levels = list(evidence.factors), list(evidence.factors.values())
    level_counts = [len(factor_levels) for factor_levels in levels]
    main_terms: list[Term] = [(i,) for i, count in enumerate(level_counts) if count > 1]
    contrasts = [
        (term, pair) for term in main_terms for pair in _list_level_pairs(level_counts[term[0]])
    ]
    estimates = [NOT_ESTIMABLE] * len(contrasts)
    interaction_rows, variance_shares = [], {}

    if contrasts and len(level_indices := replicates.levels[included_rows]):
        unit_scores = replicates.unit_scores[included_rows]
        design = Design(level_indices, unit_scores, level_counts, evidence.scorer)
        additive_model = EffectsModel(design, main_terms)
        interaction_terms = [a + b for a, b in itertools.combinations(main_terms, 2)]
        if full_model := _fit_full_model(design, main_terms + interaction_terms):
            alternatives, interaction_models = {}, dict.fromkeys(interaction_terms, full_model)
        else:
            alternatives = {t: EffectsModel(design, [*main_terms, t]) for t in interaction_terms}
            interaction_models = _select_unaliased_models(alternatives, additive_model)
        model, alpha = full_model or additive_model, ALPHA / len(contrasts)
        estimates = [
            _estimate_main_effect(model, alternatives, term, pair, alpha)
            for term, pair in contrasts
        ]
        interaction_rows = _estimate_interactions(evidence, interaction_models)
        shares = _compute_variance_shares(additive_model, main_terms)
        variance_shares = {names[i]: share for (i,), share in shares.items()}

    rows = [
        [names[i], levels[i][a], levels[i][b], *_to_row(estimate), estimate.min_half_width, b == 0]
        for ((i,), (a, b)), estimate in zip(contrasts, estimates, strict=True)
    ]
    table = _build_table(
        rows, ["factor", "level", "baseline", *_ESTIMATE_COLUMNS, "min_half_width", "main"]
    )
    is_equivalent = (table["low"] > -evidence.margin) & (table["high"] < evidence.margin)
    table["finding"] = table["verdict"].mask(
        table["verdict"] == "cannot tell", np.where(is_equivalent, NO_DIFFERENCE, INCONCLUSIVE)
    )
    return Effects(
        comparisons=table,
        interactions=_build_table(
            interaction_rows, ["factor", "level", "other", "other_level", *_ESTIMATE_COLUMNS]
        ),
        variance_shares=variance_shares,
        collapsed_names=replicates.names[replicates.collapsed].tolist(),
        collapse_rates=_tabulate_collapse_rates(evidence, replicates),
    )


def _estimate_main_effect(
    model: EffectsModel,
    alternatives: dict[Term, EffectsModel],
    term: Term,
    pair: LevelPair,
    alpha: float,
) -> Estimate:
    """Estimate a contrast with `model`, and widen its interval for aliased interactions.

    `alternatives` maps each interaction that `model` omits to a model that includes it.
    """
    estimate = model.estimate_contrast(term, [pair], alpha)
    if (weights := model.compute_weights(term, [pair])) is None:
        return estimate
    low, high = estimate.low, estimate.high
    for interaction, alternative in alternatives.items():
        bias = np.abs(weights @ model.design.encode_term(interaction)).max()
        if bias > 1e-6:
            adjusted = alternative.estimate_contrast(term, [pair], alpha)
            low = -math.inf if adjusted is NOT_ESTIMABLE else min(low, adjusted.low)
            high = math.inf if adjusted is NOT_ESTIMABLE else max(high, adjusted.high)
    return dataclasses.replace(estimate, low=low, high=high)


def _estimate_interactions(
    evidence: Evidence, models: dict[Term, EffectsModel]
) -> list[list[object]]:
    """Return the rows of `Effects.interactions`, Bonferroni-corrected as a separate family."""
    names, levels = list(evidence.factors), list(evidence.factors.values())
    contrasts = [
        (term, pairs) for term in models for pairs in _iterate_contrasts(term, models[term].design)
    ]
    rows = []
    for (i, j), pairs in contrasts:
        estimate = models[i, j].estimate_contrast((i, j), pairs, ALPHA / len(contrasts))
        (a, _), (b, _) = pairs
        rows.append([names[i], levels[i][a], names[j], levels[j][b], *_to_row(estimate)])
    return rows


def _tabulate_collapse_rates(evidence: Evidence, replicates: Replicates) -> pd.DataFrame:
    """Return `Effects.collapse_rates`. Each level is tested against its factor's other levels."""
    rows: list[list[object]] = []
    test_count = sum(map(len, evidence.factors.values()))
    for (name, levels), indices in zip(evidence.factors.items(), replicates.levels.T, strict=True):
        counts = np.bincount(indices, minlength=len(levels)).tolist()
        collapsed_counts = np.bincount(
            indices[replicates.collapsed], minlength=len(levels)
        ).tolist()
        p_values = (
            _compute_fisher_p_value(collapsed_count, count, sum(collapsed_counts), sum(counts))
            for collapsed_count, count in zip(collapsed_counts, counts, strict=True)
        )
        differ = min(p_values) < ALPHA / test_count
        rows += [[name, *row, differ] for row in zip(levels, counts, collapsed_counts, strict=True)]
    return _build_table(rows, ["factor", "level", "replicates", "collapsed", "differ"])


def _compute_fisher_p_value(observed: int, draws: int, successes: int, population: int) -> float:
    """Return the hypergeometric probability of at least `observed` successes in `draws` draws."""
    outcome_counts = (
        math.comb(successes, k) * math.comb(population - successes, draws - k)
        for k in range(observed, min(successes, draws) + 1)
    )
    return sum(outcome_counts) / math.comb(population, draws)


def _build_table(rows: list[list[object]], columns: list[str]) -> pd.DataFrame:
    """Build a table whose level columns have dtype object: one may hold `True`, `2` and `0.5`."""
    table = pd.DataFrame(rows, columns=columns, dtype=object)
    return table.astype({name: _COLUMN_TYPES.get(name, object) for name in columns})


def _to_row(estimate: Estimate) -> list[object]:
    """Return the values of `_ESTIMATE_COLUMNS`."""
    verdict = "better" if estimate.low > 0 else "worse" if estimate.high < 0 else "cannot tell"
    return [estimate.value, estimate.low, estimate.high, verdict]


def _list_level_pairs(level_count: int) -> list[LevelPair]:
    baselines = range(level_count if level_count <= _MAX_LEVELS_FOR_ALL_PAIRS else 1)
    return [
        (level, baseline) for baseline in baselines for level in range(baseline + 1, level_count)
    ]


def _iterate_contrasts(term: Term, design: Design) -> Iterator[tuple[LevelPair, ...]]:
    """Yield the contrasts of `term`: one (level index, 0) pair per factor, in all combinations."""
    pairs_by_factor = ([(level, 0) for level in range(1, design.level_counts[i])] for i in term)
    return itertools.product(*pairs_by_factor)


def _is_well_estimated(model: EffectsModel, term: Term) -> bool:
    """Return whether every contrast of `term` is estimable, with a low variance inflation."""
    contrasts = _iterate_contrasts(term, model.design)
    return all(
        weights is not None
        and model.compute_variance_inflation(term, weights) < _MAX_VARIANCE_INFLATION
        for weights in (model.compute_weights(term, pairs) for pairs in contrasts)
    )


def _fit_full_model(design: Design, terms: list[Term]) -> EffectsModel | None:
    """Fit all `terms`. Return None if residual dof are too few or a term is poorly estimated."""
    column_count = 1 + sum(math.prod(design.level_counts[i] - 1 for i in term) for term in terms)
    if len(design.levels) - column_count < max(_MIN_RESIDUAL_DOF, column_count):
        return None
    model = EffectsModel(design, terms)
    return model if all(_is_well_estimated(model, term) for term in terms) else None


def _select_unaliased_models(
    models: dict[Term, EffectsModel], additive_model: EffectsModel
) -> dict[Term, EffectsModel]:
    """Return those `models` whose interaction is not aliased with any other term."""
    design, selected = additive_model.design, {}
    bases = {
        term: linalg.orth(additive_model.annihilator @ design.encode_term(term), 1e-6)
        for term in models
    }
    for term, model in models.items():
        products = (bases[term].T @ basis for other, basis in bases.items() if other != term)
        correlations = (np.linalg.norm(product, 2) for product in products if product.size)
        if (
            (model.residual_dof or design.seed_counts.max() > 1)
            and _is_well_estimated(model, term)
            and all(correlation <= _MAX_ALIAS_CORRELATION + 1e-9 for correlation in correlations)
        ):
            selected[term] = model
    return selected


def _compute_variance_shares(model: EffectsModel, terms: list[Term]) -> dict[Term, float]:
    """Return each term's partial sum of squares, divided by (all partial sums + residual sum)."""
    residual_sum = float(model.residuals @ model.residuals)
    partial_sums = {}
    for term in terms:
        reduced = EffectsModel(model.design, [other for other in terms if other != term])
        partial_sums[term] = max(0.0, float(reduced.residuals @ reduced.residuals) - residual_sum)
    total = residual_sum + sum(partial_sums.values())
    return {term: value / total for term, value in partial_sums.items()} if total > 1e-12 else {}
