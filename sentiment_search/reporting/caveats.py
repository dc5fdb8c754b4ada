"""Sentences on the limitations of a study's results."""

from collections.abc import Iterator

import numpy as np

from sentiment_search.analysis import diagnostics
from sentiment_search.analysis.diagnostics import LEARNING_RATE
from sentiment_search.analysis.effects import ALPHA, estimate_effects
from sentiment_search.analysis.findings import Findings
from sentiment_search.analysis.metrics import is_imbalanced
from sentiment_search.analysis.ranking import rank_trials
from sentiment_search.reporting.formatting import (
    CELL_NAMES,
    format_comparison,
    format_count,
    format_level_label,
    format_list,
)
from sentiment_search.reporting.summary import format_significant_effect
from sentiment_search.study.trial import format_level


def format_caveats(findings: Findings) -> list[str]:
    """Return one or two sentences for each limitation that applies to `findings`."""
    caveats = [*_format_collapses(findings), *_format_epoch_budget(findings)]
    caveats += _format_learning_rate(findings)
    for vectors, coverage in diagnostics.find_low_coverage(findings.evidence).items():
        label = format_level_label("embedding_init", vectors)
        caveats.append(f"Only {coverage:.0%} of the training tokens have a vector in {label}.")
    caveats += _format_majority_score(findings)
    if version := findings.evidence.other_champion:
        caveats.append(
            f"In the registry, the alias champion is not on this study's winner, but on {version}."
        )
    if (count := len(findings.comparisons)) > 1:
        caveats.append(
            f"The 95% confidence applies to all {count} comparisons at once (Bonferroni's "
            f"correction), so each has a {1 - ALPHA / count:.1%} interval."
        )
    return caveats


def _format_collapses(findings: Findings) -> Iterator[str]:
    if not (names := findings.effects.collapsed_names):
        if diverged_count := int((findings.evidence.trials["status"] == "diverged").sum()):
            yield f"{format_count(diverged_count, 'trial')} diverged."
        return
    yield (
        f"{format_count(len(names), 'trial')} collapsed, by diverging or by scoring far below the "
        f"rest: {format_list(names, 3)}. These trials are included in the effects."
    )
    differing_rates = findings.effects.collapse_rates.query("differ")
    for factor, rows in differing_rates.groupby("factor", sort=False):
        rates = [
            f"{row.collapsed} of {row.replicates} with {format_level_label(str(factor), row.level)}"
            for row in rows.itertuples()
        ]
        yield f"Collapse rates differ by more than chance: {format_list(rates)}."
    table = estimate_effects(findings.evidence, include_collapsed=False).comparisons
    rows = table[findings.comparisons["verdict"] == "cannot tell"].query("verdict != 'cannot tell'")
    if effects := [format_significant_effect(row) for row in rows.itertuples()]:
        yield f"With the collapsed trials left out, {format_list(effects, 3, '; ')}."


def _format_epoch_budget(findings: Findings) -> Iterator[str]:
    if not findings.comparisons["still_improving"].any():
        return
    evidence = findings.evidence
    trials, improving = evidence.scored_trials, diagnostics.flag_still_improving(evidence)
    top = rank_trials(trials).index[: max(2, len(trials) // 4)]
    yield (
        f"{improving.sum():,} of {len(trials):,} trials were still improving at their last epoch, "
        f"including {improving[top].sum():,} of the best {len(top):,}. The findings apply to "
        f"training for at most {format_count(trials['epochs'].max(), 'epoch')}."
    )


def _format_learning_rate(findings: Findings) -> Iterator[str]:
    evidence, affected_rows = findings.evidence, findings.comparisons.query("not fair_rate")
    if affected_rows.empty:
        return
    if len(evidence.tune.get(LEARNING_RATE, [])) < 2:
        cells_by_rate = evidence.scored_trials.groupby(LEARNING_RATE)["cell"].unique()
        rates = []
        for rate, cells in cells_by_rate.items():
            suffix = f" ({', '.join(CELL_NAMES[cell] for cell in cells)})"
            rates.append(format_level(rate) + (suffix if len(cells_by_rate) > 1 else ""))
        yield (
            "This study does not tune the learning rate, so the findings apply to a rate of "
            f"{format_list(rates)}. A model that needs another rate may score lower here than it "
            "could."
        )
        return
    names = [format_comparison(row) for row in affected_rows.itertuples()]
    affects_all = len(affected_rows) == len(findings.comparisons)
    yield (
        "For some levels the best learning rate was the largest or the smallest tried. "
        f"A wider range may change {'any finding' if affects_all else format_list(names, 3, '; ')}."
    )


def _format_majority_score(findings: Findings) -> Iterator[str]:
    """Yield the majority class's score, if the data is imbalanced or the winner is no better."""
    evidence = findings.evidence
    if (winner := evidence.winner) is None:
        return
    constant_labels = np.full(len(winner.predicted_labels), evidence.majority_class)
    difference, half_width = winner.compare_with(constant_labels)
    score = winner.scorer.score_predictions(constant_labels)
    sentence = f"Always predicting the majority class scores {score:.1%}"
    if difference <= half_width:
        yield f"{sentence}, and the {winner.title} is not clearly better."
    elif is_imbalanced(evidence.class_proportions):
        yield f"{sentence}."
