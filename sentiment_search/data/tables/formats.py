"""Reads a file of any supported format, or a DataFrame, as chunks of strings."""

import contextlib
import functools
import io
import itertools
import json
import re
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sentiment_search.data import files
from sentiment_search.data.labels import is_categorical
from sentiment_search.data.tables import header
from sentiment_search.data.tables.delimited import parse_delimited
from sentiment_search.data.tables.notes import ReadNotes
from sentiment_search.errors import UserError

_FASTTEXT_LABEL = re.compile(r"(?<![^\s,])__label__([^\s,]+)\s*,?")
_FASTTEXT_COLUMN_LABEL = re.compile(r"(?<![^\s,])__label__((?:(?! +__label__)[^\t,])+)\s*,?")
_FASTTEXT_LINE_START = re.compile(r"__label__([^\s,;|]*(?P<delimiter>[,;|]))?")
_FASTTEXT_SAMPLE_LINE_COUNT = 10_000
_JSON_SUFFIXES, _PARQUET_SUFFIXES = (".jsonl", ".ndjson", ".json"), (".parquet", ".pq")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", *_JSON_SUFFIXES, *_PARQUET_SUFFIXES, *_WORKBOOK_SUFFIXES)
_JSON_HINT = (
    "Each line, or each item of a top-level array, must be an object such as "
    '{"text": "Lovely.", "label": "good"}. In pandas, orient="records" writes that.'
)


def create_notes(source: Path | pd.DataFrame) -> ReadNotes:
    """Return empty notes for `source`."""
    return ReadNotes(source.name) if isinstance(source, Path) else ReadNotes("The DataFrame", "row")


def read_chunks(
    source: Path | pd.DataFrame,
    notes: ReadNotes,
    requested_names: Collection[str] = (),
    encoding: str = "utf-8",
    *,
    keep_all_rows: bool = False,
) -> Generator[pd.DataFrame]:
    """Yield `source` as tables of strings, indexed by line number, with "" for a missing value.

    `requested_names` help to detect the header. For `keep_all_rows`, see `header.parse_table`.
    """
    if isinstance(source, pd.DataFrame):
        yield from _format_rows(source.itertuples(index=False, name=None), source.columns)
        return
    suffix, name = files.get_format_suffix(source), source.name
    if suffix in (".zip", ".tar", ".tgz"):
        raise UserError(f"{name} is an archive. Extract it, and use the table or directory inside.")
    parse_table = functools.partial(header.parse_table, keep_all_rows=keep_all_rows)
    if suffix in _PARQUET_SUFFIXES + _WORKBOOK_SUFFIXES:
        from sentiment_search.data.tables import binary_formats

        if suffix in _PARQUET_SUFFIXES:
            with binary_formats.open_parquet(source) as (values, columns):
                yield from _format_rows(values, columns)
        else:
            rows = _select_sheet(binary_formats.read_sheets(source), requested_names, notes)
            yield from parse_table(rows, notes, requested_names)
        return
    newline = "\n" if suffix in _JSON_SUFFIXES else ""
    open_lines = functools.partial(_read_lines, source, encoding, newline)
    with files.translate_decode_errors(name, encoding), contextlib.closing(open_lines()) as lines:
        if suffix in _JSON_SUFFIXES:
            yield from _read_json(open_lines, name, requested_names)
        elif is_fasttext(source, encoding):
            yield from header.chunk_rows(_parse_fasttext(lines), ["text", "label"])
        else:
            rows = parse_delimited(lines, notes, requested_names, open_lines)
            yield from parse_table(rows, notes, requested_names)


def is_fasttext(path: Path, encoding: str) -> bool:
    """Return whether `path` is a regular file in fastText's format, possibly after title rows.

    Return False for a table with a header, even if its first column has fastText labels.
    """
    with contextlib.closing(_read_lines(path, encoding, "")) as lines:
        sample_size = header.SAMPLE_ROW_COUNT if path.is_file() else 0
        sample = list(itertools.islice(filter(str.strip, lines), sample_size))
    for index, line in enumerate(sample):
        if match := _FASTTEXT_LINE_START.match(line):
            cells_above = sample[index - 1].split(match["delimiter"] or "\t")
            is_mostly_labelled = 2 * sum("__label__" in row for row in sample) >= len(sample)
            return not index or (
                is_mostly_labelled and header.count_nonblank_cells(cells_above) < 2
            )
    return False


def _parse_fasttext(lines: Iterator[str]) -> Iterator[header.Row]:
    """Yield the text and the label of each of `lines`. Several labels become a JSON array.

    A label ends at whitespace, but may contain spaces if the file has a tab-delimited label column.
    """
    sample = list(itertools.islice(lines, _FASTTEXT_SAMPLE_LINE_COUNT))
    prefixes = [line.partition("\t")[0] for line in sample if "\t" in line]
    has_label_column = 2 * len(prefixes) >= len(sample) and is_categorical(prefixes)
    for line_number, line in enumerate(itertools.chain(sample, lines), start=1):
        pattern = _FASTTEXT_COLUMN_LABEL if has_label_column and "\t" in line else _FASTTEXT_LABEL
        labels = pattern.findall(line)
        label_cell = _format_cell(labels) if len(labels) > 1 else "".join(labels)
        yield line_number, [pattern.sub("", line).strip(), label_cell]


def _read_lines(path: Path, encoding: str, newline: str) -> Generator[str]:
    codec = files.resolve_codec(encoding)
    with (
        files.open_decompressed(path) as stream,
        io.TextIOWrapper(stream, codec, newline=newline) as lines,
    ):
        yield from lines


def _format_cell(value: Any) -> str:
    """Return `value` as it would appear in a CSV file. Booleans and containers become JSON."""
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, str):
        return value if value.isascii() else files.replace_surrogates(value)
    if isinstance(value, list | dict | bool | np.bool_ | np.ndarray):
        native = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
        return _format_cell(json.dumps(native, ensure_ascii=False, default=str))
    if pd.isna(value) is True:
        return ""
    return str(value).removesuffix(".0") if isinstance(value, float | np.floating) else str(value)


def _format_rows(rows: Iterable[Iterable[Any]], columns: Iterable[Any]) -> Iterator[pd.DataFrame]:
    formatted = (list(map(_format_cell, row)) for row in rows)
    return header.chunk_rows(enumerate(formatted, start=1), [str(name).strip() for name in columns])


def _read_json(
    open_lines: Callable[[], Iterator[str]], file_name: str, requested_names: Collection[str]
) -> Iterator[pd.DataFrame]:
    """Return chunks of a JSON file, with a column for each key that any record has."""
    fields, record_count = dict[str, Any](), 0
    for _, record in _parse_json_records(open_lines(), file_name):
        fields |= record
        record_count += 1
    nested = [key for key, value in fields.items() if isinstance(value, dict | list)]
    known_count = header.count_known_names(fields.keys() - nested, requested_names)
    if record_count == 1 and nested and not known_count:
        raise UserError(
            f'{file_name} is one object with the nested field "{nested[0][:40]}", '
            f"not a list of records. {_JSON_HINT}"
        )
    records = _parse_json_records(open_lines(), file_name)
    rows = ((line, [_format_cell(record.get(key)) for key in fields]) for line, record in records)
    return header.chunk_rows(rows, [_format_cell(key).strip() for key in fields])


def _parse_json_records(
    lines: Iterator[str], file_name: str
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the numbered objects of JSON Lines, or of a file that is one array of objects."""
    for line_number, line in enumerate(lines, start=1):
        if not (line := line.strip()):
            continue
        is_document = line_number == 1 and (line.startswith("[") or line.endswith(("{", "[")))
        try:
            parsed = json.loads("".join([line, *lines]) if is_document else line)
            records = parsed if is_document and isinstance(parsed, list) else [parsed]
            cause = "" if all(isinstance(record, dict) for record in records) else "not an object"
        except UnicodeError:
            raise
        except (ValueError, RecursionError) as error:
            cause = str(error).partition(": line")[0]
        if cause:
            raise UserError(f"{file_name}, line {line_number}: {cause}. {_JSON_HINT}")
        yield from enumerate(records, start=line_number)


def _select_sheet(
    sheets: dict[str, list[list[Any]]], names: Collection[str], notes: ReadNotes
) -> Iterator[header.Row]:
    """Return the rows of the only non-empty sheet, or the only one with known column `names`."""
    tables = {
        title: [list(map(_format_cell, row)) for row in rows]
        for title, rows in sheets.items()
        if rows
    }
    titles_with_header = [
        key for key in tables if header.find_named_header(tables[key], names) is not None
    ]
    if len(titles := titles_with_header or list(tables)) > 1:
        raise UserError(
            f"{notes.source_name} has tables on several sheets: {', '.join(titles)}. "
            "Save one of them as a separate file."
        )
    if len(tables) > 1:
        notes.assumptions.append(
            f'In {notes.source_name}, sheet "{titles[0]}" is assumed to be the table.'
        )
    return enumerate(tables[titles[0]] if titles else [], start=1)
