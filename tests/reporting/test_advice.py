"""Tests the advice for inconclusive comparisons, on simulated studies."""

import numpy as np
import pytest

from benchmarks.simulation import Scenario, simulate_study
from sentiment_search.analysis.findings import Findings
from sentiment_search.reporting.advice import format_next_steps


@pytest.mark.parametrize(
    ("seed_count", "seed_stddev", "expected"),
    [(40, 0.002, "More trials would help little"), (2, 0.05, "so add seeds")],
)
def test_advice_names_dominant_source_of_variance(seed_count, seed_stddev, expected):
    scenario = Scenario(
        level_counts=(2, 2),
        configuration_count=4,
        text_count=300,
        seed_count=seed_count,
        seed_stddev=seed_stddev,
        first_cell_stddev=seed_stddev,
        interaction_stddev=0,
    )
    findings = Findings(simulate_study(scenario, 0, np.random.default_rng(0)))
    _, advice = format_next_steps(findings)[0]
    assert expected in advice
    assert "Add texts" in advice
