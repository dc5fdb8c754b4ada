"""Tests the effect estimates on simulated studies with known effects."""

import dataclasses

import numpy as np
import pytest
from scipy import stats

from benchmarks.simulation import (
    SCENARIOS,
    Scenario,
    assess_scenario,
    count_settled_with_advice,
    measure_qualified_rate,
    measure_sign_flip_rate,
    simulate_study,
)
from sentiment_search.analysis.effects import estimate_effects
from sentiment_search.analysis.importance import compute_importances
from sentiment_search.analysis.metrics import Scorer
from sentiment_search.analysis.replicates import cross_fit_predictions

GRID = Scenario(level_counts=(3, 2, 2), configuration_count=12, seed_count=3, interaction_stddev=0)


def create_evidence(scenario, effect=0.0):
    return simulate_study(scenario, effect, np.random.default_rng(0))


def inject_errors(evidence, query, fraction):
    """Misclassify a random `fraction` of the texts in the trials that match `query`."""
    rng, traces = np.random.default_rng(1), dict(evidence.traces)
    for key in evidence.trials.query(query)["trial"]:
        labels = evidence.scorer.labels
        predicted = np.where(rng.random(len(labels)) < fraction, 1 - labels, traces[key].kept)
        traces[key] = dataclasses.replace(traces[key], kept=predicted, candidates=predicted[None])
    return dataclasses.replace(evidence, traces=traces)


def get_verdicts(evidence):
    return estimate_effects(evidence).comparisons.query("main")["verdict"].tolist()


@pytest.mark.parametrize(
    "name", [name for name, s in SCENARIOS.items() if s.configuration_count < 96]
)
def test_intervals_have_nominal_coverage_and_false_verdict_rate(name):
    scenario = SCENARIOS[name]
    assessment = assess_scenario(
        dataclasses.replace(scenario, text_count=min(1500, scenario.text_count)), study_count=40
    )
    assert assessment.false_verdict_rate <= 0.1  # 5%, plus the sampling error of 40 studies
    assert assessment.coverage >= 0.9


def test_effect_is_detected_with_one_seed():
    assert assess_scenario(Scenario(), study_count=25, effect=0.02).power >= 0.8


def test_level_with_frequent_collapses_is_never_called_better():
    assert measure_sign_flip_rate(study_count=5) == 0


def test_fair_rate_is_false_only_if_best_learning_rate_is_at_range_edge():
    assert measure_qualified_rate((-0.03, -0.015, 0), study_count=10) == 1
    assert measure_qualified_rate((-0.01, 0, -0.01), study_count=10) == 0


def test_advised_seed_count_makes_comparison_conclusive():
    conclusive_count, advised_count = count_settled_with_advice(study_count=40)
    assert conclusive_count >= 0.9 * advised_count > 5


def test_margin_separates_equivalent_from_inconclusive():
    def get_findings(text_count, margin=0.01):
        evidence = dataclasses.replace(
            create_evidence(dataclasses.replace(GRID, text_count=text_count)), margin=margin
        )
        table = estimate_effects(evidence).comparisons
        return set(table["verdict"] + ": " + table["finding"])

    assert (
        get_findings(20_000)
        == get_findings(300, 0.1)
        == {"cannot tell: no difference that matters"}
    )
    assert get_findings(300) == {"cannot tell: too little evidence"}


def test_full_grid_gives_difference_of_means_and_welch_interval():
    evidence = create_evidence(
        Scenario(
            level_counts=(2, 2),
            configuration_count=4,
            seed_count=8,
            seed_stddev=0.03,
            first_cell_stddev=0.03,
        )
    )
    row = estimate_effects(evidence).comparisons.iloc[1]
    groups = evidence.trials.groupby(["factor1", "factor0"])["val_score"]
    assert row["effect"] == pytest.approx(groups.mean()[1].mean() - groups.mean()[0].mean())
    variances = groups.var() / 8 / 4
    welch_half_width = (
        stats.t.isf(0.05 / 4, variances.sum() ** 2 / (variances**2 / 7).sum())
        * variances.sum() ** 0.5
    )
    assert row["high"] - row["effect"] == pytest.approx(welch_half_width, rel=0.06)


def test_text_sampling_error_dominates_with_many_seeds():
    row = estimate_effects(
        create_evidence(dataclasses.replace(GRID, seed_count=40, text_count=300))
    ).comparisons.iloc[0]
    assert row["min_half_width"] > 0.9 * (row["high"] - row["effect"]) > 0.01


def test_levels_are_weighted_equally_with_unequal_seed_counts():
    evidence = inject_errors(create_evidence(GRID), "factor2 == 1", 0.1)
    unbalanced = evidence.trials.query("seed == 0 or factor1 == factor2")
    assert get_verdicts(dataclasses.replace(evidence, trials=unbalanced))[2:] == [
        "cannot tell",
        "worse",
    ]


@pytest.mark.parametrize("text_count", [1, 3])
def test_too_few_texts_give_unbounded_interval(text_count):
    table = estimate_effects(
        create_evidence(dataclasses.replace(GRID, text_count=text_count), effect=0.1)
    ).comparisons
    assert set(table["high"]) == set(table["min_half_width"]) == {np.inf}


def test_cross_fitting_removes_selection_bias():
    candidates = np.random.default_rng(0).random((50, 200, 200)) < 0.7
    scorer = Scorer("accuracy", np.ones(200, int))
    assert np.mean([rows.mean(axis=1).max() for rows in candidates]) > 0.77
    assert np.mean(
        [cross_fit_predictions(1 * rows, scorer).mean() for rows in candidates]
    ) == pytest.approx(0.7, abs=0.015)


def test_replicate_uses_best_tuned_value_and_requires_all_combinations():
    evidence = create_evidence(dataclasses.replace(GRID, tuned_value_count=2))
    evidence.trials["is_suboptimal"] = (evidence.trials.index % 2 == 0) & (
        evidence.trials["factor1"] == 1
    )
    evidence = inject_errors(evidence, "is_suboptimal", 0.1)
    incomplete = evidence.trials.query("is_suboptimal or factor1 == 0 or seed == 0")
    for trials in (evidence.trials, incomplete):
        table = estimate_effects(dataclasses.replace(evidence, trials=trials)).comparisons
        assert abs(table.set_index("factor")["effect"]["factor1"]) < 0.01  # 0.044 if averaged


def test_collapses_count_in_effects_and_only_repeated_ones_are_significant():
    evidence = inject_errors(create_evidence(Scenario(), effect=0.02), "trial == '0'", 0.43)
    effects, without_collapses = (
        estimate_effects(evidence),
        estimate_effects(evidence, include_collapsed=False),
    )
    assert (effects.collapsed_names, effects.collapse_rates["differ"].any()) == (["0"], False)
    assert set(effects.comparisons["finding"]) == {"too little evidence"}
    assert without_collapses.comparisons.query("verdict == 'better'")["factor"].tolist() == [
        "factor1"
    ]

    evidence = inject_errors(create_evidence(GRID), "factor0 == 2", 0.43)
    rates = estimate_effects(evidence).collapse_rates.query("differ")
    assert rates[["factor", "collapsed"]].to_numpy().tolist() == [
        ["factor0", n] for n in (0, 0, 12)
    ]
    assert get_verdicts(evidence) == ["cannot tell", "worse", "cannot tell", "cannot tell"]


def test_effect_aliased_with_interaction_has_unbounded_interval():
    evidence = create_evidence(
        Scenario(
            level_counts=(2, 2, 2),
            configuration_count=8,
            seed_count=4,
            fixed_interaction=(0, 1, 0.1),
        )
    )
    half_fraction = evidence.trials.query("(factor0 + factor1 + factor2) % 2 == 0")
    table = estimate_effects(dataclasses.replace(evidence, trials=half_fraction)).comparisons
    assert abs(table["effect"].iloc[2]) > 0.04
    assert set(table["high"]) == {np.inf}


def test_too_few_trials_give_no_verdict():
    evidence = create_evidence(GRID, effect=0.1)
    for count in range(1, 4):
        truncated = dataclasses.replace(evidence, trials=evidence.trials[:count])
        assert set(get_verdicts(truncated)) == {"cannot tell"}
    assert (
        estimate_effects(truncated).comparisons["effect"].isna().tolist()
        == [True] * 3 + [False] * 2
    )


def test_interaction_is_detected_and_excluded_from_variance_shares():
    effects = estimate_effects(inject_errors(create_evidence(GRID), "factor1 != factor2", 0.05))
    significant = effects.interactions.query("verdict != 'cannot tell'")
    assert significant[["factor", "other", "verdict"]].to_numpy().tolist() == [
        ["factor1", "factor2", "better"]
    ]
    assert significant["effect"].iloc[0] == pytest.approx(2 * 0.05 * 0.88, abs=0.01)
    assert sum(effects.variance_shares.values()) < 0.1
    assert estimate_effects(create_evidence(GRID, effect=0.05)).variance_shares["factor1"] > 0.9


def test_aliased_interactions_are_omitted():
    evidence = create_evidence(
        Scenario(level_counts=(2, 2, 2, 2), configuration_count=16, seed_count=2)
    )
    half_fraction = evidence.trials.query("(factor0 + factor1 + factor2 + factor3) % 2 == 0")
    assert len(estimate_effects(evidence).interactions) == 6
    assert estimate_effects(dataclasses.replace(evidence, trials=half_fraction)).interactions.empty


def test_adaptive_search_has_importances_and_no_effects():
    evidence = dataclasses.replace(create_evidence(GRID, effect=0.05), method="bayesian")
    assert estimate_effects(evidence).comparisons.empty
    assert compute_importances(evidence.trials, list(evidence.factors))["factor1"] > 0.7
