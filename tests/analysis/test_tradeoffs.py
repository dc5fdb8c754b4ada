import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sentiment_search.analysis.evidence import Evidence, Traces
from sentiment_search.analysis.tradeoffs import find_pareto_front, tabulate_configurations


@given(st.sets(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1))
def test_pareto_front_contains_exactly_the_non_dominated_points(points):
    points = list(points)
    front = [points[i] for i in find_pareto_front(*np.array(points, float).T)]
    assert front == sorted(
        p for p in points if not any(q != p and q[0] <= p[0] and q[1] >= p[1] for q in points)
    )


def test_cheapest_configuration_is_close_to_best_and_on_same_hardware():
    rows = [
        ("best", 900, 9, "cpu"),
        ("close", 898, 5, "cpu"),
        ("worse", 850, 1, "cpu"),
        ("gpu", 899, 1, "gpu:0 A"),
    ]
    trials = pd.DataFrame(
        rows, columns=["name", "correct_count", "compute_seconds", "device"]
    ).assign(
        trial=lambda t: t["name"],
        run_id="",
        configuration_key=lambda t: t["name"],
        val_score=lambda t: t["correct_count"] / 1000,
        status="finished",
        cell="gru",
        hardware=lambda t: t["device"],
        **dict.fromkeys(("val_loss", "train_seconds", "parameters", "latency_ms"), 1),
    )
    unused_fields = dict.fromkeys(("candidates", "curve", "gradient_norms", "memory"))
    traces = {
        name: Traces(kept=1 * (np.arange(1000) < correct_count), **unused_fields)
        for name, correct_count, _, _ in rows
    }
    validation = pd.DataFrame({"example": range(1000), "class": 1})
    table = tabulate_configurations(
        Evidence(
            factors={},
            tune={},
            method="grid",
            planned_count=4,
            trials=trials,
            traces=traces,
            validation=validation,
        )
    )
    assert table.index[table["cheapest"]].tolist() == ["close"]
    assert table.loc["worse", "gap"] == pytest.approx(-0.05)
    assert np.isnan(table.loc["gpu", "compute_seconds"])
