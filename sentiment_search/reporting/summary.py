"""The sentences that open the report: the recommendation, the effects and the test score."""

from collections.abc import Sequence
from typing import Any

from sentiment_search.analysis.effects import INCONCLUSIVE, NO_DIFFERENCE
from sentiment_search.analysis.findings import Findings
from sentiment_search.analysis.ranking import compute_trend
from sentiment_search.reporting.formatting import (
    format_comparison,
    format_hyperparameter_label,
    format_interval,
    format_level_label,
    format_level_pair,
    format_list,
    format_points,
)
from sentiment_search.study.trial import METRIC_NAMES

_MAX_WORD_COUNT, _MAX_LIST_LENGTH = 120, 8
_MIN_IMPORTANCE = 0.2


def format_summary(findings: Findings) -> list[str]:
    """Return the `format_verdicts` sentences, then the winner's comparison with the baseline."""
    return format_verdicts(findings, _format_baseline_comparison(findings))


def format_verdicts(findings: Findings, closing_sentences: Sequence[str] = ()) -> list[str]:
    """Return sentences on the recommended levels and the effects, then `closing_sentences`.

    Lists of comparisons are shortened until the sentences total under `_MAX_WORD_COUNT` words.
    """
    evidence, opening = findings.evidence, []
    scored_count, planned_count = len(evidence.scored_trials), evidence.planned_count
    if scored_count < planned_count:
        opening.append(f"So far {scored_count:,} of {planned_count:,} trials have a score.")
    opening += _format_recommendation(findings)
    if evidence.is_adaptive:
        return [*opening, *_format_associations(findings), *closing_sentences]
    for max_count in range(_MAX_LIST_LENGTH, 0, -1):
        sentences = [*opening, *_format_effects(findings, max_count), *closing_sentences]
        if len(" ".join(sentences).split()) < _MAX_WORD_COUNT:
            break
    return sentences


def format_significant_effect(row: Any) -> str:
    """Format a comparison `row` with the better level first: `GRU beats LSTM by 1.2 (0.4 to 2)`."""
    levels, bounds = (row.level, row.baseline), (row.low, row.high)
    if row.effect < 0:
        levels, bounds = (row.baseline, row.level), (-row.high, -row.low)
    verb = "beat" if format_level_label(row.factor, levels[0]).endswith("s") else "beats"
    comparison = format_level_pair(row.factor, *levels, verb)
    return f"{comparison} by {format_points(abs(row.effect))} ({format_interval(*bounds)})"


def _format_recommendation(findings: Findings) -> list[str]:
    if not (findings.evidence.trials["status"] == "finished").any():
        return ["No trial has finished, so there is nothing to recommend."]
    labels = ", ".join(format_level_label(*item) for item in findings.recommended_levels.items())
    if not labels:
        return []
    if findings.evidence.is_adaptive:
        return [f"Use the best model found: {labels}."]
    has_ties = (findings.comparisons["verdict"] == "cannot tell").any()
    return [f"Use: {labels}." + (" Ties go to the cheaper option." if has_ties else "")]


def _format_associations(findings: Findings) -> list[str]:
    importances, clauses = findings.importances, []
    for name in sorted(importances, key=importances.__getitem__, reverse=True):
        if importances[name] < _MIN_IMPORTANCE:
            break
        sign, best_level = compute_trend(findings.evidence.scored_trials, name)
        if not sign:
            clauses.append(format_level_label(name, best_level))
        elif name.endswith("s"):
            clauses.append(f"{'more' if sign > 0 else 'fewer'} {name}")
        else:
            label = format_hyperparameter_label(name)
            clauses.append(f"a {'larger' if sign > 0 else 'smaller'} {label}")
    sentences = [f"Higher scores came with {format_list(clauses)}."] if clauses else []
    return [*sentences, "A search is not a balanced comparison, so it cannot estimate effects."]


def _format_effects(findings: Findings, max_count: int) -> list[str]:
    table, evidence, sentences = findings.comparisons, findings.evidence, []
    if table.empty:
        return ["This study compares nothing. To measure effects, list levels under [compare]."]
    rows = table[table["verdict"] != "cannot tell"].sort_values("effect", key=abs, ascending=False)
    if effects := [format_significant_effect(row) for row in rows.itertuples()]:
        unit = f"points of validation {METRIC_NAMES[evidence.metric]} (95% confidence interval)"
        sentences.append(f"Clear differences, in {unit}: {format_list(effects, max_count, '; ')}.")
    margin = f"{100 * evidence.margin:g} point{'' if evidence.margin == 0.01 else 's'}"
    for finding, suffix in ((NO_DIFFERENCE, f" (under {margin})"), (INCONCLUSIVE, "")):
        rows = table[table["finding"] == finding]
        if names := [format_comparison(row) for row in rows.itertuples()]:
            heading = finding.capitalize() + suffix
            sentences.append(f"{heading}: {format_list(names, max_count, '; ')}.")
    return sentences


def _format_baseline_comparison(findings: Findings) -> list[str]:
    winner, baseline = findings.evidence.winner, findings.evidence.baseline
    if winner is None or baseline is None:
        return []
    difference, half_width = winner.compare_with(baseline.test)  # validation has selection bias
    if (magnitude := abs(difference)) > half_width:
        better_model = winner.title if difference > 0 else "linear baseline"
        interval = format_interval(magnitude - half_width, magnitude + half_width)
        verdict = f"the {better_model} wins by {format_points(magnitude)} points ({interval})"
    elif magnitude + half_width < findings.evidence.margin:
        verdict = NO_DIFFERENCE
    else:
        verdict = f"{INCONCLUSIVE} to rank them"
    subject, recommended = winner.title, findings.recommended_levels.items()
    if any(getattr(winner.hyperparameters, name, level) != level for name, level in recommended):
        subject += ", which has other hyperparameters,"
    return [
        f"On the test set the {subject} scores {winner.score:.1%} and a linear baseline "
        f"{winner.scorer.score_predictions(baseline.test):.1%}: {verdict}."
    ]
