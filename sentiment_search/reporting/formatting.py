"""Formats values for display, and tables as CSV and LaTeX."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from sentiment_search.study.trial import BUILTIN_EMBEDDINGS, format_level, get_vectors_name

CELL_NAMES = {"simple_rnn": "SimpleRNN", "lstm": "LSTM", "gru": "GRU"}

_VECTOR_NAMES = {"glove": "GloVe", "bert": "BERT", "lsa": "LSA"}
_HYPERPARAMETER_LABELS = {
    "vocab_size": "vocabulary size",
    "embedding_dim": "embedding dimension",
    "embedding_init": "initial embeddings",
}
_FORMULA_PREFIX = re.compile(r"\s*[=+\-@]|[\t\r]", re.ASCII)
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_COLUMN_FORMATS = {
    **dict.fromkeys(("precision", "recall", "confidence", "test_sd", "held_out_sd"), ".2%"),
    **dict.fromkeys(("token_coverage", "word_coverage"), ".1%"),
    **dict.fromkeys(("parameters", "recurrent_parameters", "embedding_parameters"), ",.0f"),
    **dict.fromkeys(("texts", "mistakes", "tokens_per_second"), ",.0f"),
    **dict.fromkeys(("train_seconds", "compute_seconds"), ".1f"),
    "latency_ms": ".2f",
    "val_loss": ".3f",
}


def format_level_label(factor: str, level: Any) -> str:
    """Return a self-contained label for `level` of `factor`, such as `2 layers`."""
    match factor:
        case "cell":
            return CELL_NAMES[level]
        case "configuration":
            return str(level)
        case "bidirectional":
            return "bidirectional" if level else "unidirectional"
        case "depth" | "units":
            return format_count(level, "layer" if factor == "depth" else "unit")
        case "vocab_size" | "embedding_dim":
            return f"{format_hyperparameter_label(factor)} {level:,}"
        case "embedding_init" if level in BUILTIN_EMBEDDINGS:
            return f"{_VECTOR_NAMES.get(level, level)} embeddings"
        case "embedding_init":
            return get_vectors_name(level)
    return f"{factor} = {format_level(level)}"


def format_hyperparameter_label(name: str) -> str:
    """Return the label for the hyperparameter `name`, such as `vocabulary size`."""
    return _HYPERPARAMETER_LABELS.get(name, name.replace("_", " "))


def format_level_pair(factor: str, level: Any, baseline: Any, separator: str = "vs") -> str:
    """Join the labels of `level` and `baseline` without repeats: `vocabulary size 200 vs 100`."""
    left, right = format_level_label(factor, level), format_level_label(factor, baseline)
    if right.endswith(" embeddings") and separator == "vs":
        left = left.removesuffix(" embeddings")
    if factor in ("vocab_size", "embedding_dim") or " = " in right:
        right = right.rpartition(" ")[2]
    return f"{left} {separator} {right}"


def format_comparison(row: Any) -> str:
    """Return a label such as `GRU vs LSTM` from `row.factor`, `row.level` and `row.baseline`."""
    return format_level_pair(row.factor, row.level, row.baseline)


def get_cost_unit(hardware: str) -> str:
    """Return the unit of `compute_seconds` on `hardware`."""
    return "core-seconds" if hardware.startswith("cpu") else "GPU-seconds"


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun` in the singular or plural: `1 layer`, `20,000 words`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(items: Sequence[str], max_count: int = 6, separator: str = ", ") -> str:
    """Join `items` as `a, b and c`. Abbreviate 2 or more items after `max_count` as `N more`."""
    if len(items) > max_count + 1:
        items = [*items[:max_count], f"{len(items) - max_count} more"]
    *leading, last = items
    return f"{separator.join(leading)}{separator.strip(', ')} and {last}" if leading else last


def format_points(fraction: float, *, sign: bool = False) -> str:
    """Format `fraction` in percentage points. With `sign`, a positive value gets a plus."""
    return f"{round(100 * fraction, 1):{'+' if sign else ''}z.1f}"


def format_interval(low: float, high: float) -> str:
    """Format the confidence interval from `low` to `high` in percentage points."""
    return f"{format_points(low)} to {format_points(high)}" if math.isfinite(high) else "unbounded"


def format_value(column: Any, value: Any) -> str:
    """Format `value` in the format of the named `column`. Return "" for a missing value."""
    if isinstance(value, str):
        return value
    if not isinstance(value, list | tuple) and pd.isna(value):
        return ""
    if column.endswith(("accuracy", "macro_f1", "_score")) or column.startswith("p_"):
        return f"{value:.2%}"
    if column in ("effect", "low", "high"):
        return f"{100 * value:+.2f}" if math.isfinite(value) else "unbounded"
    spec = _COLUMN_FORMATS.get(column)
    return format(value, spec) if spec else format_level(value)


def format_table(table: pd.DataFrame) -> pd.DataFrame:
    """Apply `format_value` to every value of `table`."""
    return _map_values(table, format_value)


def _map_values(table: pd.DataFrame, function: Callable[[Any, Any], Any]) -> pd.DataFrame:
    """Apply `function(column name, value)` elementwise. Column names need not be unique."""
    columns = [[function(name, x) for x in column.tolist()] for name, column in table.items()]
    return pd.DataFrame(dict(enumerate(columns)), dtype=object).set_axis(table.columns, axis=1)


def to_csv(table: pd.DataFrame, *, header: bool = True) -> str:
    """Return `table` as CSV. Text that a spreadsheet would evaluate gets a leading apostrophe."""
    escaped = _map_values(table, lambda _, x: _escape_formula(x)).rename(columns=_escape_formula)
    return str(escaped.to_csv(index=False, header=header, lineterminator="\r\n"))


def count_formulas(table: pd.DataFrame) -> int:
    """Return the number of values in `table` that `to_csv` escapes."""
    return sum(map(_is_formula, table.select_dtypes(exclude="number").to_numpy().ravel()))


def _escape_formula(value: Any) -> Any:
    return f"'{value}" if _is_formula(value) else value


def _is_formula(value: Any) -> bool:
    return bool(
        isinstance(value, str) and _FORMULA_PREFIX.match(value) and not _NUMBER.fullmatch(value)
    )


def to_latex(table: pd.DataFrame) -> str:
    """Return `table` as a booktabs `tabular`. Effects are in percentage points."""
    alignment = "".join("r" if pd.api.types.is_numeric_dtype(t) else "l" for t in table.dtypes)
    # The braces keep a row that starts with "[" or "*" from being read as an option of "\\".
    styler = format_table(table).style.format("{{{}}}", escape="latex").hide(axis="index")
    styler = styler.format_index(lambda name: name.replace("_", " "), axis="columns")
    return str(styler.to_latex(hrules=True, column_format=alignment))
