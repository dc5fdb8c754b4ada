"""Parses CSV and TSV, after detecting the delimiter and the quoting."""

import contextlib
import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from sentiment_search.data.tables import header
from sentiment_search.data.tables.notes import ReadNotes
from sentiment_search.errors import UserError
from sentiment_search.study import limits

_DELIMITERS = "\t;|,"  # by ascending frequency in prose; ties go to the earlier delimiter
_NO_DELIMITER = "\x1f"
_SAMPLE_LINE_COUNT = 1000
_MIN_CONSISTENCY = 0.7  # the fraction of sampled rows that must have the same field count
_MERGED_LINES_NOTE = "Lines of {} that look like rows, but are inside a quoted text"
_UNESCAPED_QUOTE = re.compile(r'(?:^|\t)[^"\t]+"')


def parse_delimited(
    lines: Iterator[str],
    notes: ReadNotes,
    requested_names: Collection[str],
    reopen_lines: Callable[[], Iterable[str]] | None = None,
) -> Iterator[header.Row]:
    """Yield the rows of `lines`. TSV quoting is detected on `reopen_lines()`, else on a sample."""
    csv.field_size_limit(limits.MAX_TEXT_CHARACTERS)
    sample = list(itertools.islice(lines, _SAMPLE_LINE_COUNT))
    if sample and "\0" in sample[0]:  # UTF-16 without a byte-order mark is valid UTF-8
        raise UnicodeError
    dialect, column_count = _detect_dialect(sample, requested_names)
    delimiter = dialect["delimiter"]
    if delimiter == "\t" and _has_literal_quotes(
        reopen_lines() if reopen_lines else sample, column_count
    ):
        dialect["quoting"] = csv.QUOTE_NONE
    reader, start_line = csv.reader(itertools.chain(sample, lines), strict=True, **dialect), 1
    try:
        for cells in reader:
            if reader.line_num > start_line and _has_merged_rows(
                delimiter.join(cells), delimiter, column_count, sample[0]
            ):
                notes.record_rows(_MERGED_LINES_NOTE, range(start_line + 1, reader.line_num + 1))
            yield reader.line_num, cells
            start_line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            hint = " Or close its double quote." if reader.line_num > start_line else ""
            raise build_text_limit_error(notes, start_line, hint) from None
        raise UserError(
            f"{notes.source_name} has invalid quoting, from line {start_line}: {error}. A text "
            "that starts with a double quote must end with one, and have each inner one doubled. "
            "Single quotes are ordinary characters. In a TSV file, no text needs quotes."
        ) from None


def build_text_limit_error(notes: ReadNotes, location: object, hint: str = "") -> UserError:
    """Return the error for a text at `location` that exceeds the length limit, plus `hint`."""
    return UserError(
        f"{notes.source_name}, {notes.unit} {location}: the text exceeds the limit of "
        f"{limits.MAX_TEXT_CHARACTERS:,} characters. Shorten or remove it.{hint}"
    )


def _has_merged_rows(row_text: str, delimiter: str, column_count: int, first_line: str) -> bool:
    """Return whether each line of the multi-line `row_text` has the delimiters of a full row.

    A delimiter followed by a space is not counted, unless that pair also occurs in `first_line`.
    """
    if f"{delimiter} " not in first_line:
        row_text = row_text.replace(f"{delimiter} ", "")
    lines = filter(str.strip, row_text.splitlines())
    return all(line.count(delimiter) >= column_count - 1 for line in lines)


def _detect_dialect(lines: list[str], names: Collection[str]) -> tuple[dict[str, Any], int]:
    """Return the `csv.reader` options and the column count for the sample `lines`.

    Delimiters rank by whether they yield a header with known `names`, then by field count
    consistency.
    """
    candidates = []
    options = [("\t", csv.QUOTE_NONE), *itertools.product(_DELIMITERS, [csv.QUOTE_MINIMAL])]
    for delimiter, quoting in options:
        rows = _parse_sample(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True)
        [(column_count, row_count)] = Counter(map(len, rows)).most_common(1) or [(0, 0)]
        consistency = row_count / len(rows) if column_count > 1 else 0
        if (header_index := header.find_named_header(rows, names)) is not None:
            candidates.append((True, consistency, delimiter, len(rows[header_index])))
        elif consistency >= _MIN_CONSISTENCY or (consistency and row_count > 1 and len(rows) < 10):
            candidates.append((False, consistency, delimiter, column_count))
    best = max(candidates, key=lambda candidate: candidate[:2], default=(False, 0, "", 1))
    has_header, _, delimiter, column_count = best
    first_row = _parse_sample(lines[:1], delimiter=_NO_DELIMITER)
    starts_with_single_name = any(header.count_known_names(row, names) for row in first_row)
    if not delimiter or (starts_with_single_name and not has_header):
        return {"delimiter": _NO_DELIMITER}, 1
    is_padded = delimiter != "\t" and any(f'{delimiter} "' in line for line in lines)
    return {"delimiter": delimiter, "skipinitialspace": is_padded}, column_count


def _parse_sample(lines: list[str], **dialect: Any) -> list[list[str]]:
    rows: list[list[str]] = []
    with contextlib.suppress(csv.Error):  # `parse_delimited` reports the error and its line
        rows += itertools.islice(filter(any, csv.reader(lines, **dialect)), header.SAMPLE_ROW_COUNT)
    return rows


def _has_literal_quotes(lines: Iterable[str], column_count: int) -> bool:
    """Return whether the quotes in the TSV `lines` are literal, as opposed to CSV-style quoting."""
    row_lines: list[str] = []  # the lines that the reader has consumed for the current row

    def record_line(line: str) -> str:
        row_lines.append(line)
        return line

    def has_only_full_rows() -> bool:
        return {line.count("\t") for line in row_lines if line.strip()} == {column_count - 1}

    has_unescaped_quote = False
    try:
        for cells in csv.reader(map(record_line, lines), delimiter="\t", strict=True):
            if len(row_lines) > 1:  # either a quoted line break, or rows that a quote has merged
                return has_only_full_rows()
            if '"' not in (line := row_lines.pop()):
                continue
            tab_count = line.count("\t")
            if len(cells) == column_count:
                if tab_count >= column_count:  # a quoted tab
                    return False
                has_unescaped_quote = has_unescaped_quote or bool(_UNESCAPED_QUOTE.search(line))
            elif tab_count == column_count - 1:  # CSV-style quoting would hide a delimiter
                return True
    except csv.Error as error:
        # An unclosed quote exceeds the field limit too, but then its lines are full rows.
        return "field limit" not in str(error) or has_only_full_rows()
    return has_unescaped_quote
