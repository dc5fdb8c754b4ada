"""Normalizes and validates labels, so that different spellings map to one class."""

import re
import unicodedata
from collections.abc import Collection
from decimal import Decimal

import pandas as pd

from sentiment_search.errors import UserError
from sentiment_search.study import limits

NESTED_FIELDS_HINT = "Nested fields are not read: flatten them, as pandas.json_normalize does"
_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]{0,20})(\.[0-9]{1,20}|,[0-9]{1,2})?(e[+-]?[0-9]{1,2})?")
_MISSING_VALUE = re.compile(r"|nan|<na>|#n/a|#[a-z/0]+[!?]")  # pandas and spreadsheet markers
_MISSING_NUMBER_MARKERS = ("na", "n/a", "null", "none")
_JSON_STRING_LIST = re.compile(r'\[".*", ".*"\]')
_MAX_LABEL_CHARACTERS = 100
_MAX_RATING_LEVELS = 11  # 0 to 5 stars, in half steps


def normalize_label(label: str) -> str:
    """Return a key that is equal for labels that differ in case or spacing, or as `1` and `1.0`."""
    key = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    if not _NUMBER.fullmatch(key):
        return key
    number = Decimal(key.replace(",", "."))
    # A non-integer keeps its trailing zeros: 1.1 and 1.10 may be different codes.
    return f"{number.normalize() if number == number.to_integral_value() else number:f}"


def is_categorical(values: list[str]) -> bool:
    """Return whether `values` are short, and occur at least twice each on average."""
    has_repeats = 0 < 2 * len(set(map(normalize_label, values))) <= len(values)
    return has_repeats and max(map(len, values)) <= _MAX_LABEL_CHARACTERS


def find_missing_labels(labels: pd.Series) -> pd.Series:
    """Return a mask of the missing `labels`. `NA` is missing only among numeric labels."""
    keys = {label: normalize_label(label) for label in labels.unique()}
    missing = set(filter(_MISSING_VALUE.fullmatch, keys.values()))
    numbers = set(filter(_NUMBER.fullmatch, keys.values()))
    words = set(keys.values()) - missing - numbers
    if numbers and words.issubset(_MISSING_NUMBER_MARKERS):
        missing |= words
    return labels.isin([label for label, key in keys.items() if key in missing])


def choose_class_names(labels: pd.Series) -> dict[str, str]:
    """Map each normalized label to its most frequent spelling, or for a number its shortest."""
    counts = {str(label): count for label, count in labels.value_counts().items()}
    if all(label.startswith('{"') for label in counts):
        raise UserError(
            f"The labels are JSON objects, such as {min(counts)[:80]}. {NESTED_FIELDS_HINT}."
        )
    _reject_multi_labels(list(counts))

    def rank_spelling(label: str) -> tuple[int, int, int, str]:
        number_length = len(label) if _NUMBER.fullmatch(normalize_label(label)) else 0
        return number_length, -counts[label], len(label), label.swapcase()

    class_names: dict[str, str] = {}
    for label in sorted(counts, key=rank_spelling):
        class_names.setdefault(normalize_label(label), label)
    if len(class_names) > limits.MAX_CLASSES:
        reject_continuous_labels(class_names)
        raise UserError(
            f"The labels have {len(class_names):,} distinct values, and the limit is "
            f"{limits.MAX_CLASSES:,} classes. Check that label names the right column."
        )
    return class_names


def reject_continuous_labels(labels: Collection[str]) -> None:
    """Raise `UserError` if the distinct `labels` are many numbers, some of them non-integers.

    Call it only to explain a failure: such labels are valid classes if each has enough texts.
    """
    keys = list(map(normalize_label, labels))
    is_numeric = pd.to_numeric(pd.Series(keys), errors="coerce").notna().all()
    if len(keys) > _MAX_RATING_LEVELS and is_numeric and any("." in key for key in keys):
        raise UserError(
            f"The labels seem to be continuous scores: they have {len(keys):,} distinct values. "
            "A model predicts classes, so bin the scores, or set label to another column."
        )


def _reject_multi_labels(labels: list[str]) -> None:
    """Raise `UserError` if a label is a list of labels. A decimal comma ("3,5") is allowed."""
    parts_by_label = {label: re.split(r"\s*[,;|]\s*", label.strip("[]()")) for label in labels}
    single_labels = {parts[0] for parts in parts_by_label.values() if len(parts) == 1}
    multi_labels = [
        label
        for label, parts in parts_by_label.items()
        if parts[1:] and single_labels.issuperset(parts)
    ]
    multi_labels += filter(_JSON_STRING_LIST.fullmatch, labels)
    if multi_labels := [label for label in multi_labels if not re.fullmatch(r"\d+,[05]", label)]:
        raise UserError(
            f"Some texts seem to have several labels, such as {multi_labels[0][:80]!r}. "
            "A model predicts one class per text: keep one label each, or rename it if it is a "
            "single class."
        )


def canonicalize_labels(labels: pd.Series, class_names: dict[str, str]) -> pd.Series:
    """Replace each of `labels` by its entry in `class_names`. An unknown label is unchanged."""
    return labels.map(
        {label: class_names.get(normalize_label(label), label) for label in labels.unique()}
    )
