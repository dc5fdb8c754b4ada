"""Figures of the factors: forest plots of effects and interactions, and scores by level."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from sentiment_search.analysis.effects import NO_DIFFERENCE
from sentiment_search.analysis.findings import Findings
from sentiment_search.reporting.figures import style
from sentiment_search.reporting.formatting import (
    format_comparison,
    format_hyperparameter_label,
    format_level_label,
    format_level_pair,
)
from sentiment_search.study.schema import Level
from sentiment_search.study.trial import METRIC_NAMES, Metric, format_level, get_vectors_name

_FINDING_COLORS = {"better": "#0072B2", "worse": "#D55E00", NO_DIFFERENCE: "#222222"}
_INCONCLUSIVE_COLOR = "#767676"
_MAX_INTERACTIONS = 5


def plot_effects(findings: Findings) -> Figure | None:
    """Plot each comparison's effect and interval, over a band for the equivalence margin."""
    table, evidence = findings.comparisons.dropna(subset="effect"), findings.evidence
    if table.empty:
        return None
    table = table.assign(
        label=[style.truncate_label(format_comparison(row), 44) for row in table.itertuples()],
        annotation=table["finding"].replace(NO_DIFFERENCE, "too small to matter"),
    )
    figure = _plot_forest(table, f"effect on {METRIC_NAMES[evidence.metric]}, in points")
    figure.axes[0].axvspan(-100 * evidence.margin, 100 * evidence.margin, color="#eef1f4", zorder=0)
    return figure


def plot_interactions(findings: Findings) -> Figure | None:
    """Plot the interactions that are largest relative to their confidence intervals."""
    table, evidence = findings.effects.interactions, findings.evidence
    if table.empty:
        return None
    relative_size = table["effect"].abs() / (table["high"] - table["low"] + 1e-12)
    table = table.loc[relative_size.sort_values(ascending=False).index[:_MAX_INTERACTIONS]]
    labels = [
        f"{format_level_pair(str(row.factor), row.level, evidence.factors[str(row.factor)][0])},\n"
        f"with {format_level_label(str(row.other), row.other_level)}"
        for row in table.itertuples()
    ]
    annotations = {"better": "grows", "worse": "shrinks", "cannot tell": "no clear change"}
    table = table.assign(
        label=labels, finding=table["verdict"], annotation=table["verdict"].map(annotations)
    )
    metric_name = METRIC_NAMES[evidence.metric]
    return _plot_forest(table, f"change in the effect on {metric_name}, in points")


def _plot_forest(table: pd.DataFrame, xlabel: str) -> Figure:
    """Plot each row's `effect`, from `low` to `high`, colored by `finding`.

    A row's `label` and `annotation` are drawn above its interval, so intervals get the full width.
    """
    line_count = 1 + table["label"].iloc[0].count("\n")
    figure, axes = style.create_figure(height=0.55 + (0.22 + 0.15 * line_count) * len(table))
    values = 100 * table[["effect", "low", "high"]].to_numpy().ravel()
    values = np.append(values[np.isfinite(values)], 0)
    padding = max(0.1, 0.06 * np.ptp(values))
    xlim = (values.min() - padding, values.max() + padding)
    add_label = partial(style.add_label, axes, y_offset=6, size=8.5, bbox=style.TEXT_BACKGROUND)
    for y, row in enumerate(table.to_dict("records")):
        color = _FINDING_COLORS.get(row["finding"], _INCONCLUSIVE_COLOR)
        interval = np.clip([100 * row["low"], 100 * row["high"]], *xlim)
        axes.plot(interval, [y, y], color=color, ls="-" if np.isfinite(row["high"]) else ":")
        face_color = color if row["finding"] in _FINDING_COLORS else "white"
        axes.plot(100 * row["effect"], y, "o", color=color, ms=5, mfc=face_color)
        add_label(row["label"], (0, y))
        add_label(row["annotation"], (1, y), color=color, ha="right")
    axes.axvline(0, color="black", lw=0.8, zorder=1)
    axes.set(xlim=xlim, ylim=(len(table) - 0.7, -0.8), xlabel=xlabel, yticks=[])
    axes.spines["left"].set_visible(False)
    axes.grid(False)
    return figure


def _format_tick_label(name: str, level: Level) -> str:
    if name == "cell":
        return format_level_label(name, level)
    return get_vectors_name(str(level)) if name == "embedding_init" else format_level(level)


def plot_level_scores(
    trials: pd.DataFrame, metric: Metric, name: str, levels: list[Level]
) -> Figure:
    """Plot the `val_score` of `trials` at the `levels` of the column `name`, with medians."""
    figure, axes = style.create_figure()
    # Golden-ratio jitter is deterministic, and separates the markers of consecutive trials.
    jitter = (np.arange(len(trials)) * 0.618 % 1 - 0.5) * 0.5
    positions = np.array([levels.index(level) for level in trials[name]])
    scores = style.scatter_scores(axes, trials, positions + jitter, metric)
    medians = scores.groupby(positions).median()
    axes.hlines(medians, medians.index - 0.35, medians.index + 0.35, "black", lw=1.2, zorder=3)
    labels = [style.truncate_label(_format_tick_label(name, level), 28) for level in levels]
    style.set_xtick_labels(axes, labels, max_horizontal_length=30)
    axes.set(xlabel=format_hyperparameter_label(name), xlim=(-0.6, len(levels) - 0.4))
    axes.grid(False, axis="x")
    style.add_legend(figure, trials["cell"])
    return figure


def plot_value_scores(trials: pd.DataFrame, metric: Metric, name: str, *, log: bool) -> Figure:
    """Plot the `val_score` of `trials` against the column `name`, on a linear or `log` axis."""
    figure, axes = style.create_figure()
    style.scatter_scores(axes, trials, trials[name].to_numpy(float), metric)
    axes.set(xlabel=format_hyperparameter_label(name), xscale="log" if log else "linear")
    if log:
        style.format_log_axis(axes.xaxis)
    style.add_legend(figure, trials["cell"])
    return figure
