"""Tests commonly taught claims about recurrent models against the studies' confidence intervals."""

from dataclasses import dataclass

import pandas as pd

from publishing import estimates
from publishing.estimates import GAP_LENGTH, compute_welch_interval
from sentiment_search.analysis.effects import INCONCLUSIVE, NO_DIFFERENCE
from sentiment_search.analysis.findings import Findings
from sentiment_search.reporting.formatting import (
    CELL_NAMES,
    format_comparison,
    format_interval,
    format_points,
)
from sentiment_search.study.schema import CONFIGURATION_FACTOR

_HOLDS, _FAILS, _HOLDS_IN_PART = "holds", "fails", "holds in part"
_EQUIVALENCE_MARGIN = 0.01


@dataclass(frozen=True)
class Measurement:
    """A formatted estimate with its confidence interval, and the resulting verdict on a claim."""

    description: str
    estimate: str
    verdict: str


@dataclass(frozen=True)
class Claim:
    """A `statement` with its measurements. Only the `primary` measurements affect `verdict`."""

    statement: str
    primary: list[Measurement]
    secondary: list[Measurement]

    @property
    def verdict(self) -> str:
        """The combined verdict: "holds" only if every `primary` measurement has that verdict."""
        verdicts = {measurement.verdict for measurement in self.primary}
        if _HOLDS in verdicts:
            return _HOLDS if len(verdicts) == 1 else _HOLDS_IN_PART
        return next(v for v in (_FAILS, INCONCLUSIVE, NO_DIFFERENCE) if v in verdicts)


def _decide_verdict(low: float, high: float, threshold: float = 0) -> str:
    """Return the verdict on "the value exceeds `threshold`", from its interval [`low`, `high`]."""
    return _HOLDS if low > threshold else _FAILS if high < threshold else INCONCLUSIVE


def _create_measurement(
    description: str, effect: float, low: float, high: float, threshold: float = 0
) -> Measurement:
    verdict = _decide_verdict(low, high, threshold)
    if verdict == INCONCLUSIVE and max(-low, high) < _EQUIVALENCE_MARGIN:
        verdict = NO_DIFFERENCE
    estimate = f"{format_points(effect, sign=True)} ({format_interval(low, high)})"
    return Measurement(description, estimate, verdict)


def measure_effects(
    comparisons: pd.DataFrame, suffix: str = "", threshold: float = 0
) -> list[Measurement]:
    """Test if each effect in `comparisons` exceeds `threshold`. Append `suffix` to descriptions."""
    measurements = []
    for row in comparisons.to_dict("records"):
        name = format_comparison(pd.Series(row))
        if row["factor"] == CONFIGURATION_FACTOR:
            name = f"`{row['level']}` vs `{row['baseline']}`"
        measurements.append(
            _create_measurement(name + suffix, row["effect"], row["low"], row["high"], threshold)
        )
    return measurements


def _compare_textbook_models(trials: pd.DataFrame, model: str, baseline: str) -> Measurement:
    scores = trials.set_index(CONFIGURATION_FACTOR)["test_accuracy"]
    return _create_measurement(
        f"textbook models `{model}` vs `{baseline}`, on the test set",
        *compute_welch_interval(scores[[model]], scores[[baseline]]),
    )


def _measure_forgetting(
    findings: Findings, gap_length: int, reference: str = "before"
) -> list[Measurement]:
    """Compare SimpleRNN with LSTM and GRU on the accuracy lost to `gap_length` appended tokens.

    `reference` is the column of `tabulate_gap_accuracy` from which the loss is measured.
    """
    table = estimates.tabulate_gap_accuracy(findings.evidence, gap_length).set_index("cell")
    accuracy_drops = table[reference] - table["after"]
    suffix = "" if reference == "before" else ", without the control"
    return [
        _create_measurement(
            f"accuracy lost when {gap_length} neutral words follow the text{suffix}, "
            f"SimpleRNN's loss minus {CELL_NAMES[cell]}'s",
            *compute_welch_interval(accuracy_drops[["simple_rnn"]], accuracy_drops[[cell]]),
        )
        for cell in ("lstm", "gru")
    ]


def _measure_weight_ratio(findings: Findings, *, include_embedding: bool) -> Measurement:
    ratios = estimates.compute_weight_ratios(findings.evidence, include_embedding=include_embedding)
    low, high = min(ratios), max(ratios)
    bounds = dict.fromkeys(f"{bound:.1%}".replace(".0%", "%") for bound in (low, high))
    return Measurement(
        "weights with the embedding" if include_embedding else "recurrent weights",
        f"{' to '.join(bounds)} of LSTM's",
        _decide_verdict(1 - high, 1 - low),
    )


def _measure_time_ratio(findings: Findings) -> Measurement:
    trials = findings.evidence.scored_trials
    seconds = trials["compute_seconds"] / trials["epochs_run"]
    ratio, low, high = estimates.estimate_cost_ratio(findings.evidence, seconds, "gru", "lstm")
    estimate = f"{ratio:.0%} of LSTM's ({low:.0%} to {high:.0%})"
    return Measurement("time for an epoch", estimate, _decide_verdict(1 - high, 1 - low))


def evaluate_claims(
    imdb: Findings,
    imdb_test: Findings,
    last_state: Findings,
    forgetting: Findings,
    controls: Findings,
    textbook: pd.DataFrame,
) -> dict[str, Claim]:
    """Map Markdown section names to claims. `imdb_test` is `imdb` rescored on the test set."""

    def create_claim(
        statement: str, query: str, *secondary: Measurement, threshold: float = 0
    ) -> Claim:
        test_rows = imdb_test.effects.comparisons.query(query)
        return Claim(
            statement,
            measure_effects(imdb.comparisons.query(query), threshold=threshold),
            [*measure_effects(test_rows, ", on the test set", threshold), *secondary],
        )

    def measure_last_state(query: str, threshold: float = 0) -> list[Measurement]:
        rows = last_state.comparisons.query(query)
        return measure_effects(rows, ", reading only the last state", threshold)

    def measure_controls(*names: str) -> list[Measurement]:
        return measure_effects(estimates.compare_named_configurations(controls.evidence, [*names]))

    gru_claim = create_claim(
        "GRU matches LSTM, with fewer parameters and in less time",
        "baseline == 'lstm'",
        _measure_weight_ratio(imdb, include_embedding=True),
        *measure_last_state("baseline == 'lstm'", threshold=-_EQUIVALENCE_MARGIN),
        threshold=-_EQUIVALENCE_MARGIN,
    )
    gru_claim.primary.append(_measure_weight_ratio(imdb, include_embedding=False))
    gru_claim.primary.append(_measure_time_ratio(imdb))
    return {
        "gates": create_claim(
            "LSTM and GRU beat SimpleRNN",
            "baseline == 'simple_rnn'",
            *measure_last_state("baseline == 'simple_rnn'"),
        ),
        "memory": Claim(
            "SimpleRNN forgets more",
            _measure_forgetting(forgetting, GAP_LENGTH),
            _measure_forgetting(forgetting, GAP_LENGTH, reference="none")
            + _measure_forgetting(forgetting, 2 * GAP_LENGTH),
        ),
        "gru": gru_claim,
        "direction": create_claim(
            "Bidirectional layers help",
            "factor == 'bidirectional'",
            *measure_controls("unidirectional-wide", "random"),
            *measure_controls("unidirectional", "unidirectional-wide"),
            *measure_last_state("factor == 'bidirectional'"),
        ),
        "depth": create_claim(
            "More layers help",
            "factor == 'depth' and main",
            _compare_textbook_models(textbook, "stacked", "usual"),
            _compare_textbook_models(textbook, "deep", "small"),
        ),
        "vocabulary": create_claim("A larger vocabulary helps", "factor == 'vocab_size'"),
        "dimension": create_claim(
            "A larger embedding dimension helps", "factor == 'embedding_dim'"
        ),
        "glove": create_claim(
            "GloVe helps",
            "factor == 'embedding_init'",
            *measure_controls("random-large", "glove"),
            *measure_controls("random", "glove-small"),
            *measure_controls("random", "glove"),
            _compare_textbook_models(textbook, "glove-frozen", "usual"),
            _compare_textbook_models(textbook, "glove-trained", "usual"),
        ),
    }
