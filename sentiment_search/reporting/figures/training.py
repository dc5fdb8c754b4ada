"""Figures of each cell's `Traces`: the median over its trials, and the interquartile range."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sentiment_search.analysis.evidence import GAP_LENGTHS, Evidence, Traces
from sentiment_search.reporting.figures import style
from sentiment_search.study.trial import METRIC_NAMES

_MIN_NORM, _MAX_NORM = 1e-12, 1e12
_RESAMPLED_POINTS = 50


def _plot_medians(
    axes: Axes,
    evidence: Evidence,
    get_curve: Callable[[Traces], np.ndarray],
    get_x: Callable[[int], np.ndarray] = np.arange,
    *,
    is_control: bool = False,
) -> list[str]:
    """Plot each cell's median of `get_curve` against `get_x(length)`. Return the plotted cells.

    Shorter curves are padded with their last value. `is_control` plots a dashed median only.
    """
    cells = []
    for cell, rows in style.group_by_cell(evidence.scored_trials):
        curves = [curve for key in rows["trial"] if len(curve := get_curve(evidence.traces[key]))]
        if not curves:
            continue
        length, color = max(map(len, curves)), style.COLORS[cell]
        padded = [np.pad(curve, (0, length - len(curve)), "edge") for curve in curves]
        x, (low, median, high) = get_x(length), np.quantile(padded, [0.25, 0.5, 0.75], axis=0)
        if is_control:
            axes.plot(x, median, color=color, ls="--", lw=1)
        else:
            marker = style.MARKERS[cell]
            axes.plot(x, median, color=color, marker=marker, markevery=max(1, length // 8))
            axes.fill_between(x, low, high, color=color, alpha=0.15, lw=0)
        cells.append(cell)
    return cells


def _clip_norms(norms: np.ndarray) -> np.ndarray:
    """Clip `norms` to a range that a logarithmic axis can show. NaN becomes `_MAX_NORM`."""
    return np.asarray(np.nan_to_num(norms, nan=_MAX_NORM).clip(_MIN_NORM, _MAX_NORM))


def plot_learning_curves(evidence: Evidence) -> Figure | None:
    """Plot the validation score by epoch."""
    figure, axes = style.create_figure()
    cells = _plot_medians(axes, evidence, lambda traces: traces.curve, lambda n: 1 + np.arange(n))
    if not cells:
        return None
    style.format_integer_axis(axes.xaxis, "epoch")
    style.format_percent_axis(axes.yaxis, f"validation {METRIC_NAMES[evidence.metric]}")
    style.add_legend(figure, cells)
    return figure


def plot_gradient_norms(evidence: Evidence) -> Figure:
    """Plot the maximum gradient norm against the training progress."""

    def resample_norms(traces: Traces) -> np.ndarray:
        norms = _clip_norms(traces.gradient_norms)
        indices = np.linspace(0, len(norms) - 1, _RESAMPLED_POINTS).round().astype(int)
        return np.asarray(norms[indices])

    figure, axes = style.create_figure()
    cells = _plot_medians(axes, evidence, resample_norms, lambda n: np.linspace(0, 1, n))
    style.add_legend(figure, cells)
    axes.set(yscale="log", ylabel="gradient norm before clipping")
    style.format_percent_axis(axes.xaxis, "training progress")
    style.format_log_axis(axes.yaxis)
    return figure


def plot_gradient_decay(evidence: Evidence) -> Figure | None:
    """Plot the relative gradient norm against the distance from the last token."""
    figure, axes = style.create_figure()
    if not (cells := _plot_medians(axes, evidence, lambda traces: _clip_norms(traces.memory))):
        return None
    axes.set(yscale="log", xlabel="tokens before the last", ylabel="relative gradient norm")
    style.format_log_axis(axes.yaxis)
    style.add_legend(figure, cells)
    return figure


def plot_gap_accuracy(evidence: Evidence) -> Figure | None:
    """Plot accuracy by the number of neutral tokens after an excerpt, and before it (control)."""
    figure, axes = style.create_figure(height=3.1)
    if not (cells := _plot_medians(axes, evidence, lambda traces: traces.gap_accuracy[0])):
        return None
    _plot_medians(axes, evidence, lambda traces: traces.gap_accuracy[1], is_control=True)
    axes.set_xticks(range(len(GAP_LENGTHS)), map(str, GAP_LENGTHS))
    axes.set_xlabel("neutral tokens added")
    style.format_percent_axis(axes.yaxis, "accuracy on the excerpts")
    lines = [
        Line2D([], [], color="black", ls=line_style, label=label)
        for label, line_style in (("after the excerpt", "-"), ("before it", "--"))
    ]
    style.add_legend(figure, cells, lines)
    return figure
