"""Reads the input of `predict` in chunks, from arguments, a file or stdin."""

import contextlib
import io
import queue
import sys
import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import pandas as pd

from sentiment_search.data import files
from sentiment_search.data.tables.columns import ColumnSpec
from sentiment_search.data.tables.delimited import parse_delimited
from sentiment_search.data.tables.formats import is_fasttext, read_chunks
from sentiment_search.data.tables.header import CHUNK_ROW_COUNT, parse_table
from sentiment_search.data.tables.notes import ReadNotes
from sentiment_search.data.tables.rows import extract_texts


def read_input_chunks(
    inline_texts: Sequence[str],
    file: Path | None,
    columns: ColumnSpec,
    encoding: str,
    notes: ReadNotes,
) -> Generator[tuple[pd.DataFrame, pd.Series]]:
    """Yield chunks of rows, each with its text column, from `inline_texts`, `file` or stdin."""
    if inline_texts:
        texts = pd.Series([text.encode(errors="replace").decode() for text in inline_texts])
        yield pd.DataFrame({"text": texts}), texts
        return
    text_index = None
    with (
        files.translate_decode_errors(notes.source_name, encoding),
        contextlib.closing(_read_rows(file, columns, encoding, notes)) as chunks,
    ):
        for rows in chunks:
            if text_index is None:
                text_index = columns.resolve_indices(rows, notes, ["text"])["text"]
            yield rows, extract_texts(rows, text_index, notes)


def _read_rows(
    file: Path | None, columns: ColumnSpec, encoding: str, notes: ReadNotes
) -> Generator[pd.DataFrame]:
    """Yield chunks of rows. Without `columns.text`, stdin and `.txt` have one text per line."""
    if file and (
        columns.text or files.get_format_suffix(file) != ".txt" or is_fasttext(file, encoding)
    ):
        yield from read_chunks(file, notes, columns.names, encoding, keep_all_rows=True)
        return
    with files.open_decompressed(file) if file else contextlib.nullcontext(_open_stdin()) as stream:
        codec = files.resolve_codec(encoding)
        lines = io.TextIOWrapper(stream, codec, newline="" if columns.text else "\n")
        if columns.text:
            records = parse_delimited(lines, notes, [columns.text])
            yield from parse_table(records, notes, [columns.text], keep_all_rows=True)
        else:
            yield from _read_available_lines(lines)


def _open_stdin() -> BinaryIO:
    """Rebuffer stdin: Python aborts at exit if a thread is blocked reading `sys.stdin.buffer`."""
    return io.BufferedReader(getattr(sys.stdin.buffer, "raw", sys.stdin.buffer))  # type: ignore[type-var]


def _read_available_lines(lines: Iterable[str]) -> Iterator[pd.DataFrame]:
    """Yield the `lines` received so far: the producer may await a prediction after each line."""
    pending: queue.Queue[str | Exception | None] = queue.Queue(CHUNK_ROW_COUNT)  # None marks EOF

    def enqueue_lines() -> None:
        try:
            for line in lines:
                pending.put(line.removesuffix("\n").removesuffix("\r"))
            pending.put(None)
        except Exception as error:  # re-raised in the consuming thread
            pending.put(error)

    threading.Thread(target=enqueue_lines, daemon=True).start()
    while True:
        items = [pending.get(), *(pending.get() for _ in range(pending.qsize()))]
        if isinstance(items[-1], Exception):
            raise items[-1]
        yield pd.DataFrame({"text": [text for text in items if text is not None]}, dtype=object)
        if items[-1] is None:
            return
