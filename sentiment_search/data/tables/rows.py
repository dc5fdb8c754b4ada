"""Extracts the texts and labels from a table, and records the incomplete rows."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pandas as pd

from sentiment_search.data import files
from sentiment_search.data.labels import find_missing_labels
from sentiment_search.data.tables.columns import ColumnSpec
from sentiment_search.data.tables.delimited import build_text_limit_error
from sentiment_search.data.tables.formats import create_notes, read_chunks
from sentiment_search.data.tables.notes import ReadNotes
from sentiment_search.errors import UserError
from sentiment_search.study import limits


def clean_rows(rows: pd.DataFrame, notes: ReadNotes) -> pd.DataFrame:
    """Strip the cells of `rows`. Drop rows without `text` or `label`, noting them in `notes`."""
    texts = [text.strip().replace("\r\n", "\n") for text in rows["text"]]
    if len(longest := max(texts, key=len, default="")) > limits.MAX_TEXT_CHARACTERS:
        raise build_text_limit_error(notes, rows.index[texts.index(longest)])
    others = {role: list(map(str.strip, rows[role])) for role in rows.columns.drop("text")}
    rows = pd.DataFrame({"text": texts, **others}, rows.index, dtype="str")
    for role in rows.columns.intersection(["text", "label"]):
        missing = find_missing_labels(rows[role]) if role == "label" else rows[role] == ""
        notes.record_rows(f"Excluded from {{}} because the {role} is missing", rows.index[missing])
        rows = rows[~missing]
    return rows


def concatenate_chunks(chunks: Iterable[pd.DataFrame], notes: ReadNotes) -> pd.DataFrame:
    """Concatenate cleaned `chunks`. Raise `UserError` if they are empty or over the size limit."""
    tables, character_count = [], 0
    for chunk in chunks:
        character_count += int(chunk["text"].str.len().sum())
        files.validate_source_size(notes.source_name, character_count)
        tables.append(chunk)
    if not character_count:
        raise build_no_rows_error(notes)
    return pd.concat(tables, ignore_index=True)


def build_no_rows_error(notes: ReadNotes) -> UserError:
    """Return the error for a source without a complete row, with `notes` as the explanation."""
    return UserError(" ".join([f"{notes.source_name} has no usable rows.", *notes.messages]))


def extract_texts(table: pd.DataFrame, text_index: int, notes: ReadNotes) -> pd.Series:
    """Return column `text_index`. If it holds JSON arrays of tokens, join each with spaces.

    A value in an unnamed next column is probably an overflowed text: its line is added to `notes`.
    """
    if re.fullmatch(r"|Unnamed: \d+", [*table.columns, "none"][text_index + 1]):
        lines = table.index[table.iloc[:, text_index + 1].str.strip() != ""]
        notes.record_rows("Truncated texts of {}, which overflow into unnamed columns", lines)
    texts = table.iloc[:, text_index]
    if all(text.startswith("[") for text in texts if text):
        with contextlib.suppress(ValueError, TypeError, RecursionError):  # not arrays of strings
            joined = [text and " ".join(json.loads(text)) for text in texts]
            return pd.Series(map(files.replace_surrogates, joined), texts.index, dtype=object)
    return texts


class TableReader:
    """An iterable over cleaned chunks of `source`, with one column for each of `roles`."""

    def __init__(
        self, source: Path | pd.DataFrame, columns: ColumnSpec, roles: Sequence[str], encoding: str
    ) -> None:
        self._source, self._columns, self._roles = source, columns, roles
        self._encoding, self.notes = encoding, create_notes(source)
        self.header: list[str] = []
        self.column_indices: dict[str, int] = {}
        """The index in `header` for each role. Reading the first chunk sets this and `header`."""

    def __iter__(self) -> Iterator[pd.DataFrame]:
        for chunk in read_chunks(self._source, self.notes, self._columns.names, self._encoding):
            if not self.column_indices:
                if chunk.empty:
                    raise build_no_rows_error(self.notes)
                self.header = list(chunk.columns)
                self.column_indices = self._columns.resolve_indices(chunk, self.notes, self._roles)
            cells = {role: chunk.iloc[:, index] for role, index in self.column_indices.items()}
            cells["text"] = extract_texts(chunk, self.column_indices["text"], self.notes)
            yield clean_rows(pd.DataFrame(cells), self.notes)
