"""Stratified splits by content hash, which are independent of the row order."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from sentiment_search.data import labels
from sentiment_search.data.deduplication import compute_fingerprints
from sentiment_search.data.sources.base import SourceTexts
from sentiment_search.errors import UserError

_TEST_FRACTION = 0.1  # held out if the source has no test set


@dataclass(frozen=True)
class SplitResult:
    """The tables `train`, `validation` and `test`, with `example` and `fingerprint` columns."""

    splits: dict[str, pd.DataFrame]
    classes: list[str]
    notes: list[str]
    """The source's notes, followed by counts of the excluded training texts."""


def split_texts(
    texts: SourceTexts,
    *,
    validation_fraction: float,
    limit: int | None,
    keep_published_splits: bool = False,
) -> SplitResult:
    """Split `texts`, stratified by class. Neither duplicates nor groups span several splits.

    `limit` subsamples the training and test sets. Training texts that duplicate a test text are
    excluded, unless `keep_published_splits` is set. With that flag, texts are duplicates only if
    they differ in nothing but case and spacing.
    """
    class_names, notes = labels.choose_class_names(texts.train["label"]), list(texts.notes)
    if len(classes := sorted(class_names.values())) < 2:
        raise UserError(f'Every text has the label "{classes[0]}". Add another class.')

    def prepare_rows(rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows.assign(label=labels.canonicalize_labels(rows["label"], class_names))
        return assign_identifiers(rows, keep_published_splits)

    def drop_overlap(
        rows: pd.DataFrame, held_out: pd.DataFrame, column: str, reason: str
    ) -> pd.DataFrame:
        overlaps = pd.Index(rows[column]).isin(held_out[column])
        if overlaps.all():
            raise UserError(f"Every training text would be excluded {reason}. Change the split.")
        if overlaps.any():
            notes.append(f"Training texts excluded {reason}: {overlaps.sum():,}.")
        return rows[~overlaps]

    train = prepare_rows(texts.train)
    is_grouped = "group" in train
    if texts.test is None:
        test, train = _split_stratified(train, _TEST_FRACTION)
    else:
        test = prepare_rows(texts.test)
        if unknown_labels := sorted(set(test["label"].unique()) - set(classes)):
            raise UserError(
                f'The test file has the label "{unknown_labels[0]}", which the training file '
                "lacks. Use the same labels in both."
            )
        if not keep_published_splits:
            train = drop_overlap(train, test, "fingerprint", "for being in the test file")
        if is_grouped:
            train = drop_overlap(train, test, "group", "for sharing a group with the test file")
    if limit:
        train, test = (
            _split_stratified(rows, min(1, limit / len(rows)))[0] if len(rows) else rows
            for rows in (train, test)
        )
    validation, train = _split_stratified(train, validation_fraction)
    if is_grouped and len(train):
        reason = "for having a duplicate in a validation or test group"
        train = drop_overlap(train, pd.concat([validation, test]), "fingerprint", reason)
    covered_classes = set(validation["label"].unique()) & set(train["label"].unique())
    if rare_classes := sorted(set(classes) - covered_classes):
        labels.reject_continuous_labels(classes)
        raise UserError(
            f'The class "{rare_classes[0][:80]}" has too few distinct '
            f"{'groups' if is_grouped else 'texts'} for the training, validation and test splits. "
            "Add texts of that class, or remove it"
            + (", or increase limit." if limit else ".")
            + (f" In all, {len(rare_classes):,} classes are too small." if rare_classes[1:] else "")
        )
    splits = {
        "train": attach_texts(train, texts.train),
        "validation": attach_texts(validation, texts.train),
        "test": attach_texts(test, texts.train if texts.test is None else texts.test),
    }
    return SplitResult(splits, classes, notes)


def _hash_texts(texts: Iterable[str]) -> list[str]:
    """Return a hex hash of each of `texts` that ignores case and spacing."""
    normalized = (" ".join(text.casefold().split()).encode() for text in texts)
    return [hashlib.sha256(text).hexdigest()[:16] for text in normalized]


def assign_identifiers(rows: pd.DataFrame, keep_published_splits: bool = False) -> pd.DataFrame:
    """Replace `text` by the hashes `example` and `fingerprint`, and `group` by its hash.

    Duplicates share an `example`. Sorting by the hashes shuffles the rows deterministically. The
    result's index is the position in `rows`, so that only `attach_texts` has to copy the texts.
    """
    rows = rows.reset_index(drop=True)
    hashed = rows.drop(columns="text").assign(
        example=_hash_texts(rows["text"]), fingerprint=compute_fingerprints(rows["text"])
    )
    if not keep_published_splits:
        ordered = hashed.sort_values("example")
        hashed["example"] = ordered.groupby("fingerprint")["example"].transform("first")
    if "group" in rows:  # a text with an empty group forms its own group
        group_hashes = pd.Series(_hash_texts(map(labels.normalize_label, rows["group"])))
        hashed["group"] = group_hashes.where(rows["group"] != "", hashed["example"])
    duplicates = rows["text"][hashed["example"].duplicated(keep=False)]  # sort tie-breaker
    sort_keys = [*["group"] * ("group" in rows), "example", "label", "text"]
    return hashed.assign(text=duplicates).sort_values(sort_keys).drop(columns="text")


def attach_texts(identified_rows: pd.DataFrame, source_rows: pd.DataFrame) -> pd.DataFrame:
    """Add `text` from `source_rows` to a subset of `assign_identifiers(source_rows)`."""
    texts = source_rows["text"].iloc[identified_rows.index].array
    return identified_rows.assign(text=texts).reset_index(drop=True)


def _split_stratified(rows: pd.DataFrame, fraction: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the first `fraction` of each class in `rows`, and the remainder.

    A unit (a group, or else a text with its duplicates) is never divided. The first result has at
    least one unit of each class.
    """
    if "group" in rows:
        unit_column = "group"
        # A group counts towards its rarest class. Groups above the class quota are sorted last.
        rarity_order = rows["label"].map(rows["label"].value_counts()).argsort(kind="stable")
        rarest_first = rows[[unit_column, "label"]].iloc[rarity_order]
        units = rarest_first.groupby(unit_column)["label"].agg(label="first", size="size")
        quotas = fraction * units.groupby("label")["size"].transform("sum")
        units = units.iloc[(units["size"] / quotas).clip(lower=1).argsort(kind="stable")]
    else:
        unit_column = "example"  # duplicates with different labels count towards the first label
        units = rows.groupby(unit_column, sort=False)["label"].agg(label="first", size="size")
    sizes_by_class = units.groupby("label")["size"]
    offsets = sizes_by_class.cumsum() - units["size"]
    quotas = fraction * sizes_by_class.transform("sum")
    is_selected = (offsets == 0) | (offsets + units["size"] / 2 <= quotas)
    mask = rows[unit_column].map(is_selected).astype(bool)
    return rows[mask], rows[~mask]
