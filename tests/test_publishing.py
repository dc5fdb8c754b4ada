"""Tests the claims on simulated studies, and the published tables against the study files."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import sentiment_search as ss
from benchmarks.simulation import Scenario, simulate_study
from publishing import estimates, markdown
from publishing.__main__ import CSV_NAMES, OUTPUT_DIRECTORY, read_finished_study
from publishing.claims import Claim, Measurement, measure_effects
from sentiment_search.analysis.evidence import GAP_LENGTHS
from sentiment_search.design.planning import plan_trials


@pytest.fixture
def evidence():
    scenario = Scenario(
        level_counts=(3, 2), configuration_count=6, seed_count=3, interaction_stddev=0
    )
    return simulate_study(scenario, 0, np.random.default_rng(0))


def test_gap_accuracy_is_selected_at_default_gap_length(evidence):
    trials = evidence.trials[:1].assign(cell="gru")
    after, before = 0.9 - np.array(GAP_LENGTHS) / 1000, 0.9 - np.array(GAP_LENGTHS) / 4000
    traces = {
        "0": dataclasses.replace(evidence.traces["0"], gap_accuracy=np.array([after, before]))
    }
    table = estimates.tabulate_gap_accuracy(
        dataclasses.replace(evidence, trials=trials, traces=traces)
    )
    assert table[["none", "after", "before"]].to_numpy().tolist() == [
        pytest.approx([0.9, 0.7, 0.85])
    ]


def test_cost_ratio_controls_for_other_factors(evidence):
    levels = [("lstm", 1), ("lstm", 2), ("lstm", 3), ("gru", 1), ("gru", 2), ("simple_rnn", 3)]
    trials = pd.DataFrame(levels, columns=["cell", "depth"]).assign(status="finished")
    costs = trials["depth"] * trials["cell"].map({"lstm": 4, "gru": 3, "simple_rnn": 1})
    study = dataclasses.replace(evidence, trials=trials, factors={"cell": [], "depth": []})
    assert estimates.estimate_cost_ratio(study, costs, "gru", "lstm") == pytest.approx(
        (0.75, 0.75, 0.75)
    )
    ratio, low, high = estimates.estimate_cost_ratio(
        study, costs * [1.1, 1, 1, 1, 1, 1], "gru", "lstm"
    )
    assert low < ratio < 0.75 < high


@pytest.mark.parametrize(
    ("intervals", "threshold", "verdict"),
    [
        ([(0.01, 0.02), (0.001, 0.01)], 0, "holds"),
        ([(0.01, 0.02), (-0.001, 0.01)], 0, "holds in part"),
        ([(-0.001, 0.011)], 0, "too little evidence"),
        ([(-0.001, 0.009)], 0, "no difference that matters"),
        ([(-0.02, -0.001), (-0.001, 0.01)], 0, "fails"),
        ([(-0.005, -0.001)], -0.01, "holds"),
        ([(-0.015, 0.01)], -0.01, "too little evidence"),
    ],
)
def test_verdict_depends_on_primary_intervals_only(intervals, threshold, verdict):
    rows = pd.DataFrame(intervals, columns=["low", "high"])
    rows = rows.assign(effect=rows.mean(axis=1), factor="depth", level=2, baseline=1)
    assert (
        Claim(
            "", measure_effects(rows, threshold=threshold), [Measurement("", "", "fails")]
        ).verdict
        == verdict
    )


def test_replace_sections_changes_only_marked_sections():
    page = "Before.\n<!-- measured: a -->\nold\n<!-- end -->\n"
    page += "Between.\n<!-- measured: b -->\n<!-- end -->"
    result = markdown.replace_sections(page, sections := {"a": r"\1", "b": "two"})
    assert result == page.replace("old", "\\1\n").replace("b -->\n", "b -->\ntwo\n\n")
    assert markdown.replace_sections(result, sections) == result


def test_unfinished_study_is_rejected():
    with pytest.raises(ss.UserError, match="make sweep STUDY=textbook"):
        read_finished_study("textbook")


@pytest.mark.parametrize("name", CSV_NAMES)
def test_published_trials_match_shipped_study(name):
    published = pd.read_csv(OUTPUT_DIRECTORY / CSV_NAMES[name]).set_index("name")
    planned = {trial.name: trial.hyperparameters for trial in plan_trials(ss.load_study(name))}
    assert sorted(published.index) == sorted(planned)
    for column in ("epochs", "learning_rate", "pooling", "batch_size", "embedding_dim"):
        assert published[column].to_dict() == {n: getattr(h, column) for n, h in planned.items()}
