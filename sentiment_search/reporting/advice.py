"""The report's diagnostic messages, and its advice for inconclusive comparisons."""

import math
from typing import Any

from sentiment_search.analysis import diagnostics
from sentiment_search.analysis.effects import INCONCLUSIVE
from sentiment_search.analysis.evidence import Evidence
from sentiment_search.analysis.findings import Findings
from sentiment_search.analysis.metrics import is_imbalanced
from sentiment_search.reporting.formatting import (
    format_comparison,
    format_count,
    format_level_label,
    format_list,
    format_points,
)
from sentiment_search.study.trial import format_level

_MAX_TRIAL_MULTIPLIER = 10  # the report does not advise a larger multiple of the trial count


def format_diagnostics(findings: Findings) -> list[str]:
    """Return a message for each problem with the study's trials, value ranges or data."""
    evidence, trials, messages = findings.evidence, findings.evidence.trials, []
    if count := evidence.planned_count - len(trials):
        messages.append(
            f"Missing: {format_count(count, 'trial')}. Sweep again, or let the sweep finish."
        )
    for error, names in trials[trials["status"] == "failed"].groupby("error")["name"]:
        messages.append(f"Failed, and so without a score: {format_list(list(names))}. {error}")
    if diverged := list(trials["name"][trials["status"] == "diverged"]):
        messages.append(
            f"Diverged: {format_list(diverged)}. Each is scored by its epochs before it diverged "
            "or, if there were none, as always predicting the majority class. Lower "
            "learning_rate, or set clip_norm."
        )
    scored_names = evidence.scored_trials["name"]
    if improving_names := list(scored_names[diagnostics.flag_still_improving(evidence)]):
        messages.append(
            f"Still improving at the last epoch: {len(improving_names):,} of "
            f"{format_count(len(scored_names), 'trial')} ({format_list(improving_names, 3)}). "
            "Raise epochs."
        )
    edges = diagnostics.find_tuned_edges(evidence)
    edges += diagnostics.find_compared_edges(evidence, findings.comparisons)
    messages += [_format_range_edge(edge, evidence) for edge in edges]
    if count := trials["truncated_texts"].fillna(0).max():
        messages.append(f"Truncated by max_length: up to {format_count(count, 'text')} in a trial.")
    for vectors, coverage in diagnostics.find_low_coverage(evidence).items():
        messages.append(
            f"Low coverage: {format_level_label('embedding_init', vectors)} has a vector for "
            f"{coverage:.0%} of the training tokens. Try vectors for the texts' "
            'language, or "word2vec".'
        )
    proportions = evidence.class_proportions
    if evidence.metric == "accuracy" and is_imbalanced(proportions):
        messages.append(
            f"Imbalanced: the largest class has {proportions.max():.0%} of the texts and the "
            f"smallest {proportions.min():.0%}, so a model can ignore that class and still be "
            'accurate. Try metric = "macro_f1" and class_weight = "balanced".'
        )
    return messages + evidence.exclusion_messages


def _format_range_edge(edge: diagnostics.RangeEdge, evidence: Evidence) -> str:
    extreme, direction = ("largest", "larger") if edge.is_upper_bound else ("smallest", "smaller")
    labels = [format_level_label(*factor_level) for factor_level in edge.levels]
    is_subset = 0 < len(labels) < sum(map(len, evidence.factors.values()))
    scope = f" for {format_list(labels)}" if is_subset else ""
    return (
        f"At the edge of its range: the best {edge.hyperparameter}{scope}, "
        f"{format_level(edge.value)}, is the {extreme} that was tried. Add a {direction} one."
    )


def format_next_steps(findings: Findings) -> list[tuple[str, str]]:
    """Return (comparison name, advice) for each inconclusive comparison."""
    rows = findings.comparisons[findings.comparisons["finding"] == INCONCLUSIVE].itertuples()
    return [(format_comparison(row), _format_next_step(row, findings.evidence)) for row in rows]


def _format_next_step(row: Any, evidence: Evidence) -> str:
    if len(evidence.scored_trials) < evidence.planned_count:
        return "Finish the sweep first."
    if (min_half_width := row.min_half_width) == math.inf:
        return "Add texts: there are too few to measure it."
    if not math.isfinite(row.high):
        return "Add seeds or configurations: there are too few trials for a confidence interval."
    half_width = (row.high - row.low) / 2
    multiplier = diagnostics.estimate_trial_multiplier(
        row.effect, half_width, min_half_width, evidence.margin
    )
    if multiplier > _MAX_TRIAL_MULTIPLIER:
        return _format_variance_sources(half_width, min_half_width, evidence)
    multiplier = max(2, math.ceil(multiplier))
    expected = math.sqrt(min_half_width**2 + (half_width**2 - min_half_width**2) / multiplier)
    return (
        f"With {_format_larger_design(evidence, multiplier)}, its interval should narrow from "
        f"±{format_points(half_width)} points to about ±{format_points(expected)}."
    )


def _format_variance_sources(half_width: float, min_half_width: float, evidence: Evidence) -> str:
    """Advise on a comparison that `_MAX_TRIAL_MULTIPLIER` times the trials would not resolve."""
    if min_half_width < evidence.margin / 3:
        return f"Scores vary so much that this needs over {_MAX_TRIAL_MULTIPLIER} times the trials."
    text_limit = (
        "the size of the validation set alone leaves it uncertain by "
        f"±{format_points(min_half_width)} points. Add texts"
    )
    if evidence.cross_validation is None:
        text_limit += ", or set cross_validation = true under [data]"
    if min_half_width**2 >= half_width**2 / 2:  # text sampling is most of the variance
        return f"More trials would help little: {text_limit}."
    return (
        f"Most of its ±{format_points(half_width)} points come from variation between trials, so "
        f"add seeds or configurations. Even then, {text_limit}."
    )


def _format_larger_design(evidence: Evidence, multiplier: int) -> str:
    """Describe a study with `multiplier` times the trials: more configurations, then more seeds."""
    grid_size = math.prod(map(len, evidence.factors.values()))
    current_count = len(evidence.trials[list(evidence.factors)].drop_duplicates())
    seed_count, changes = evidence.trials["seed"].nunique(), []
    new_count = min(grid_size, multiplier * current_count)
    if new_count > current_count:
        is_full_grid = new_count == grid_size
        changes.append("the whole grid" if is_full_grid else f"configurations = {new_count}")
    new_seed_count = math.ceil(seed_count * multiplier * current_count / new_count)
    if new_seed_count > seed_count:
        changes.append(format_count(new_seed_count, "seed"))
    return format_list(changes)
