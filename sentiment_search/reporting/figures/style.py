"""The size, fonts, colors, axes and legend that the figures share."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from sentiment_search.reporting.formatting import CELL_NAMES
from sentiment_search.study.trial import METRIC_NAMES, Metric

# The Okabe-Ito palette is colorblind-safe, and the markers identify the cell type in grayscale.
COLORS = {"simple_rnn": "#E69F00", "lstm": "#0072B2", "gru": "#009E73"}
MARKERS = {"simple_rnn": "^", "lstm": "o", "gru": "s"}
TEXT_BACKGROUND = {"fc": "white", "ec": "none", "pad": 0.5, "alpha": 0.8}

_WIDTH_INCHES = 3.8  # one column of a paper; on a phone the text is still 11 pixels high
_MAX_VECTOR_MARKERS = 200  # with more points, markers are small and rasterized

# Linux, Windows and macOS fonts for class names in scripts that DejaVu lacks.
_FALLBACK_FONTS = (
    *("Noto Sans CJK JP", "Noto Sans Thai", "Noto Sans Devanagari", "WenQuanYi Zen Hei"),
    *("Microsoft YaHei", "Malgun Gothic", "Leelawadee UI", "Nirmala UI", "Arial Unicode MS"),
)

_RC_PARAMS: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#ebebeb",
    "legend.frameon": False,
    "legend.columnspacing": 1,
    "legend.handletextpad": 0.3,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,
    "svg.hashsalt": "sentiment_search",
    "text.parse_math": False,  # a "$" in a label is literal
}


@contextlib.contextmanager
def use_style() -> Iterator[None]:
    """Apply the report's rcParams. Figures must be both created and saved in this context."""
    installed = set(font_manager.get_font_names())
    fonts = ["DejaVu Sans", *(font for font in _FALLBACK_FONTS if font in installed)]
    with matplotlib.rc_context(_RC_PARAMS | {"font.family": fonts}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing from font")
        yield


def create_figure(height: float = 2.8) -> tuple[Figure, Axes]:
    """Create a figure of `height` inches with one subplot, which stays legible on a phone."""
    figure = Figure(figsize=(_WIDTH_INCHES, height), layout="constrained")
    return figure, figure.subplots()


def group_by_cell(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """Group the rows of `table` by the column `cell`, in the order of `CELL_NAMES`."""
    return [(cell, rows) for cell in CELL_NAMES if len(rows := table[table["cell"] == cell])]


def scatter_scores(axes: Axes, table: pd.DataFrame, x: np.ndarray, metric: Metric) -> pd.Series:
    """Plot the `val_score` of `table` against `x`, colored by `cell`. Return the plotted scores."""
    scores = _clip_outliers(axes, table["val_score"])
    is_dense = len(table) > _MAX_VECTOR_MARKERS
    options: dict[str, Any] = {"ls": "", "mew": 0, "rasterized": is_dense}
    options |= {"ms": 2, "alpha": 0.4} if is_dense else {"ms": 4.5, "alpha": 0.85}
    for cell, rows in group_by_cell(table.assign(x=x, y=scores)):
        axes.plot(rows["x"], rows["y"], color=COLORS[cell], marker=MARKERS[cell], **options)
    format_percent_axis(axes.yaxis, f"validation {METRIC_NAMES[metric]}")
    return scores


def _clip_outliers(axes: Axes, scores: pd.Series) -> pd.Series:
    """Clip low outliers, which would compress the other `scores`, to an annotated dotted line."""
    first_quartile, third_quartile = scores.quantile([0.25, 0.75])
    inliers = scores[scores >= first_quartile - max(0.1, 4 * (third_quartile - first_quartile))]
    if len(inliers) == len(scores):
        return scores
    lower_limit = float(inliers.min() - 0.15 * max(np.ptp(inliers), 0.01))
    axes.axhline(lower_limit, color="#999999", ls=":", lw=1, zorder=1)
    text = f"off the scale, down to {scores.min():.0%}"
    add_label(axes, text, (1, lower_limit), -4, ha="right", va="top", color="#666666", size=8)
    axes.set_ymargin(0.12)
    return scores.clip(lower=lower_limit)


def add_label(axes: Axes, text: str, xy: tuple[int, float], y_offset: int, **options: Any) -> None:
    """Put `text` `y_offset` points above `xy`, whose x is a fraction of the width of `axes`."""
    axes.annotate(text, xy, (0, y_offset), axes.get_yaxis_transform(), "offset points", **options)


def add_legend(figure: Figure, cells: Iterable[str], lines: Iterable[Line2D] = ()) -> None:
    """Add a legend of `cells` and `lines` above the axes, where it covers no data."""
    present_cells = set(cells)
    markers = [
        Line2D([], [], color=COLORS[cell], marker=MARKERS[cell], ls="", label=label)
        for cell, label in CELL_NAMES.items()
        if cell in present_cells
    ]
    figure.legend(handles=[*markers, *lines], loc="outside upper center", ncols=3)


def set_xtick_labels(axes: Axes, labels: list[str], max_horizontal_length: int) -> None:
    """Put `labels` at 0, 1, ..., rotated if they total over `max_horizontal_length` characters."""
    is_long = sum(map(len, labels)) > max_horizontal_length
    options: dict[str, Any] = {"rotation": 30, "ha": "right"} if is_long else {}
    axes.set_xticks(range(len(labels)), labels, **options)


def format_integer_axis(axis: Axis, label: str) -> None:
    """Put the ticks of `axis` at integers, and set its `label`."""
    axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axis.set_label_text(label)


def format_percent_axis(axis: Axis, label: str) -> None:
    """Show the fractions on `axis` as percentages, and set its `label`."""
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda fraction, _: f"{100 * fraction:.5g}%"))
    axis.set_label_text(label)


def format_log_axis(axis: Axis) -> None:
    """Give the logarithmic `axis` a few ticks with compact labels, such as `0.01` and `20k`."""
    low, high = axis.get_view_interval()
    subs = (1, 2, 5) if high / low < 50 else (1,)
    axis.set_major_locator(MaxNLocator(3) if high / low < 3 else LogLocator(subs=subs, numticks=7))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(_format_log_tick))


def _format_log_tick(value: float, _: object) -> str:
    if not 0.001 <= value < 1e9:
        return f"{value:.0e}".replace("e-0", "e-").replace("e+", "e")
    for scale, suffix in ((1e6, "M"), (1e3, "k")):
        if value >= scale:
            return f"{value / scale:g}{suffix}"
    return f"{value:g}"


def truncate_label(label: str, max_length: int) -> str:
    """Truncate `label` to `max_length` characters, with an ellipsis."""
    return label if len(label) <= max_length else label[: max_length - 1] + "…"
