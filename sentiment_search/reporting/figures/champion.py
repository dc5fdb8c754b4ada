"""Figures of the winner's predictions on the test set."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from sentiment_search.analysis.metrics import compute_wilson_interval
from sentiment_search.reporting.figures import style

_MAX_CLASSES = 7  # with more classes, the page shows a table of the most confused pairs


def plot_confusion_matrix(counts: np.ndarray, classes: list[str]) -> Figure | None:
    """Plot `counts` [true class, predicted class], colored by the row-normalized value."""
    if len(classes) > _MAX_CLASSES:
        return None
    figure, axes = style.create_figure(height=2.8 + 0.08 * len(classes))
    normalized = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(normalized, cmap="Blues", vmin=0, vmax=1)
    labels = [style.truncate_label(name, 14) for name in classes]
    style.set_xtick_labels(axes, labels, max_horizontal_length=24)
    axes.set_yticks(range(len(labels)), labels)
    for (row, column), count in np.ndenumerate(counts):
        color = "white" if normalized[row, column] > 0.6 else "black"
        axes.text(column, row, f"{count:,}", ha="center", va="center", color=color)
    axes.set(xlabel="predicted", ylabel="true")
    axes.grid(False)
    return figure


def plot_calibration_curve(curve: pd.DataFrame) -> Figure:
    """Plot the `accuracy` of `curve` against its `confidence`, with 95% Wilson intervals."""
    figure, axes = style.create_figure()
    bins = zip(curve["accuracy"], curve["texts"], strict=True)
    low, high = np.transpose(
        [compute_wilson_interval(round(accuracy * count), count) for accuracy, count in bins]
    )
    diagonal = [min(0.5, curve["confidence"].min()), 1]
    axes.plot(diagonal, diagonal, color="#999999", ls="--", lw=1, label="perfectly calibrated")
    axes.vlines(curve["confidence"], low, high, color="#0072B2", lw=1)
    axes.plot(curve["confidence"], curve["accuracy"], "o-", color="#0072B2", label="model")
    figure.legend(loc="outside upper center", ncols=2)
    style.format_percent_axis(axes.xaxis, "confidence")
    style.format_percent_axis(axes.yaxis, "accuracy")
    return figure
