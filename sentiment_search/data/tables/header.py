"""Detects a table's header, which may follow title rows or be absent, and parses the body."""

import itertools
import re
import statistics
from collections.abc import Collection, Iterable, Iterator, Sequence

import pandas as pd

from sentiment_search.data.labels import normalize_label
from sentiment_search.data.tables.notes import ReadNotes
from sentiment_search.errors import UserError

TEXT_NAMES = ("text", "review", "review text", "sentence", "comment", "tweet", "body", "content")
LABEL_NAMES = ("label", "labels", "sentiment", "class", "polarity")
CHUNK_ROW_COUNT, SAMPLE_ROW_COUNT = 4096, 200

_MAX_TITLE_ROWS, _MAX_NAME_CHARACTERS = 20, 500
_NUMBER_OR_DATE = re.compile(r"[\d\s.,:/+-]*")
_SHORT_NAME = re.compile(r"(?![\d\s.,+-]+$)(\S{1,40} ){0,3}\S{1,40}(?<![.!。])")  # 1 to 4 words

Row = tuple[int, list[str]]
"""The number of the line on which a row ends, and its cells."""


def normalize_column_name(name: str) -> str:
    """Return a key that is equal for names that differ in case, spacing or underscores."""
    return normalize_label(name.replace("_", " "))


def build_positional_names(column_count: int) -> list[str]:
    """Return the column names of a table without a header: "1" to `column_count`."""
    return [str(index + 1) for index in range(column_count)]


def count_nonblank_cells(cells: Sequence[str]) -> int:
    """Count the `cells` that contain more than whitespace."""
    return len(list(filter(str.strip, cells)))


def count_known_names(cells: Iterable[str], requested_names: Collection[str]) -> int:
    """Count the requested and conventional column names among `cells`."""
    names = (*requested_names, *TEXT_NAMES, *LABEL_NAMES, "target")
    keys = {normalize_column_name(name) for name in names if not name.isdecimal()}
    return len(keys & {normalize_column_name(cell[:_MAX_NAME_CHARACTERS]) for cell in cells})


def find_named_header(rows: list[list[str]], requested_names: Collection[str]) -> int | None:
    """Return the index of the first multi-column row with known column names, or None."""
    for index, cells in enumerate(rows[:_MAX_TITLE_ROWS]):
        has_index_column = len(cells) > 1 and not cells[0]  # pandas leaves its index unnamed
        if count_nonblank_cells(cells) + has_index_column > 1:
            name_count = count_known_names(cells, requested_names)
            if name_count > 1 or (name_count and not _has_repeated_cell(cells, rows)):
                return index
    return None


def find_header(rows: list[list[str]], requested_names: Collection[str]) -> tuple[int, bool]:
    """Return the index in `rows` at which the table starts, and whether that row is a header."""
    if (index := find_named_header(rows, requested_names)) is not None:
        return index, True
    if (column_count := statistics.mode(map(count_nonblank_cells, rows))) == 1:
        if count_known_names(rows[0], requested_names):
            return 0, True
        # A title is indistinguishable from a text, so only an exact name may skip rows.
        names = {name for name in (*requested_names, "text") if not name.isdecimal()}
        matches = [bool(names & {*map(str.strip, row)}) for row in rows[:_MAX_TITLE_ROWS]]
        return (matches.index(True), True) if any(matches) else (0, False)
    index = next(
        i for i, row in enumerate(rows) if count_nonblank_cells(row[1:]) >= column_count - 1
    )
    if _is_header_like(rows[index], rows[index + 1 :], requested_names):
        return index, True
    return next(i for i, row in enumerate(rows) if count_nonblank_cells(row) > 1), False


def _is_header_like(cells: list[str], body: list[list[str]], names: Collection[str]) -> bool:
    """Return whether `cells` are the column names of `body`. `names` are requested columns."""
    nonblank = [cell.strip() for cell in cells if cell.strip()]
    if nonblank == [str(index) for index in range(len(nonblank))]:  # pandas's default column names
        return True
    columns = [
        (normalize_column_name(cell), values)
        for cell, *values in itertools.zip_longest(cells, *body, fillvalue="")
        if any(values) and not _NUMBER_OR_DATE.fullmatch(cell)
    ]
    if _has_repeated_cell(cells, body):
        # This is a data row, unless a column is named like a class, as in `message,spam`. Such a
        # header is recognized by a prose column whose first cell is a column name, not a text.
        prose_keys = [key for key, values in columns if "".join(values).count(" ") > len(values)]
        if any(name in nonblank for name in names if not name.isdecimal()):
            return any(" " not in key for key in prose_keys)
        is_positional = any(map(str.isdecimal, names))
        return not is_positional and any(key in (*TEXT_NAMES, "message") for key in prose_keys)
    has_numeric_body = any(all(map(_NUMBER_OR_DATE.fullmatch, values)) for _, values in columns)
    return has_numeric_body or all(map(_SHORT_NAME.fullmatch, nonblank))


def _has_repeated_cell(cells: list[str], rows: list[list[str]]) -> bool:
    """Return whether one of `cells` occurs again in its column of `rows`, as a label would."""
    keys = [normalize_label(cell[:_MAX_NAME_CHARACTERS]) for cell in cells]
    return any(
        key and key == normalize_label(value[:_MAX_NAME_CHARACTERS])
        for row in rows
        if row != cells and count_nonblank_cells(row) > 1
        for key, value in zip(keys, row, strict=False)
    )


def parse_table(
    rows: Iterable[Row],
    notes: ReadNotes,
    requested_names: Collection[str],
    *,
    keep_all_rows: bool = False,
) -> Iterator[pd.DataFrame]:
    """Detect the header in `rows`, and return the body in chunks.

    With `keep_all_rows`, blank rows are kept, and only a row with a known name is a header.
    """
    rows, lookahead = itertools.tee(rows)
    nonblank_rows = (row for row in lookahead if count_nonblank_cells(row[1]))
    sample, source_name = dict(itertools.islice(nonblank_rows, SAMPLE_ROW_COUNT)), notes.source_name
    if not sample:
        raise UserError(f"{source_name} is empty.")
    sample_lines, sample_rows = list(sample), list(sample.values())
    start_index, has_header = find_header(sample_rows, requested_names)
    start_line = sample_lines[start_index]
    name_count = count_known_names(sample_rows[start_index], requested_names)
    is_known_header = has_header and name_count
    is_positional = any(map(str.isdecimal, requested_names))
    if has_header and not is_known_header and keep_all_rows and not is_positional:
        raise UserError(
            f"Line {start_line} of {source_name} may be a header or a text. Select the text column "
            "with --text: by its name, or by its number if there is no header."
        )
    if (
        is_known_header
        and name_count == 1
        and _has_repeated_cell(sample_rows[start_index], sample_rows)
    ):
        notes.assumptions.append(
            f"In {source_name}, line {start_line} is assumed to be the header, although one of its "
            "cells repeats like a label. If it is a text, select the columns by number."
        )
    if not is_known_header and (has_header or name_count or not (keep_all_rows or is_positional)):
        kind = "the header" if has_header and not keep_all_rows else "a text, not a header"
        notes.assumptions.append(f"In {source_name}, line {start_line} is assumed to be {kind}.")
    if keep_all_rows and not is_known_header:
        start_index, has_header, start_line = 0, False, 0
    notes.record_rows("Excluded from {} for preceding the table", sample_lines[:start_index])
    header = sample_rows[start_index] if has_header else None
    column_count = len(header) if header else statistics.mode(map(len, sample_rows[start_index:]))

    def iterate_body() -> Iterator[Row]:
        for line_number, cells in rows:
            is_kept = count_nonblank_cells(cells) or (
                keep_all_rows and (cells or column_count == 1)
            )
            if line_number < start_line + has_header or not is_kept:
                continue
            if count_nonblank_cells(cells[column_count:]):
                raise UserError(
                    f"{source_name}, line {line_number}: {len(cells)} fields in a table of "
                    f"{column_count} columns. "
                    "Put double quotes around a text that contains the delimiter."
                )
            if cells == header and column_count > 1:  # as in concatenated files
                notes.record_rows("Excluded from {} for repeating the header", [line_number])
            else:
                yield line_number, cells[:column_count] + [""] * (column_count - len(cells))

    names = [cell.strip() for cell in header] if header else build_positional_names(column_count)
    return chunk_rows(iterate_body(), names)


def chunk_rows(rows: Iterable[Row], columns: list[str]) -> Iterator[pd.DataFrame]:
    """Yield `rows` as tables of strings, indexed by line number. No rows give one empty table."""
    batches = itertools.batched(rows, CHUNK_ROW_COUNT, strict=False)
    for batch in itertools.chain([next(batches, ())], batches):
        line_numbers, cells = [row[0] for row in batch], [row[1] for row in batch]
        yield pd.DataFrame(cells, line_numbers, columns, dtype=object)
