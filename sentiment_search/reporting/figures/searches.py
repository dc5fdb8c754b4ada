"""Figures of an adaptive search."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from sentiment_search.reporting.figures import style
from sentiment_search.reporting.formatting import format_hyperparameter_label
from sentiment_search.study.trial import METRIC_NAMES, Metric, format_level, get_vectors_name

_MAX_LABELLED_VALUES = 4  # with more values, only the smallest and the largest get a label


def plot_optimization_history(trials: pd.DataFrame, metric: Metric) -> Figure:
    """Plot the `val_score` of `trials` in search order, with its running maximum."""
    figure, axes = style.create_figure()
    numbers = np.arange(1, len(trials) + 1)
    scores = style.scatter_scores(axes, trials, numbers, metric)
    lines = axes.step(numbers, scores.cummax(), "black", where="post", lw=1, label="best so far")
    style.format_integer_axis(axes.xaxis, "trial")
    style.add_legend(figure, trials["cell"], lines)
    return figure


def plot_parallel_coordinates(
    trials: pd.DataFrame, metric: Metric, hyperparameters: list[str]
) -> Figure:
    """Plot a line per trial through the ranks of its `hyperparameters`. Darker lines are better."""
    trials, columns = trials.sort_values("val_score"), [*hyperparameters, "val_score"]
    figure, axes = style.create_figure(height=0.3 + 0.5 * len(columns))
    add_text, coordinates = partial(axes.text, size=8, bbox=style.TEXT_BACKGROUND), []
    for y, column in enumerate(columns):
        ranks, values = pd.factorize(trials[column], sort=True)
        positions = np.linspace(0, 1, len(values)) if len(values) > 1 else np.array([0.5])
        coordinates.append(positions[ranks])
        is_score = column == "val_score"
        title = METRIC_NAMES[metric] if is_score else format_hyperparameter_label(column)
        axes.axhline(y, color="#999999", lw=0.8, zorder=1)
        add_text(0.5, y - 0.1, title, ha="center", weight="bold")
        for i in range(len(values)) if len(values) <= _MAX_LABELLED_VALUES else (0, -1):
            label = f"{values[i]:.1%}" if is_score else format_level(values[i])
            label = style.truncate_label(get_vectors_name(label), 12)
            alignment = {0: "left", 1: "right"}.get(positions[i], "center")
            add_text(positions[i], y + 0.1, label, ha=alignment, va="top")
    colors = colormaps["Blues"](0.2 + 0.8 * np.linspace(0, 1, len(trials)) ** 2)
    for x, color in zip(np.transpose(coordinates), colors, strict=True):
        axes.plot(x, range(len(columns)), color=color, lw=1, zorder=2)
    axes.set(xlim=(-0.02, 1.02), ylim=(len(columns) - 0.6, -0.4))
    axes.set_axis_off()
    return figure
