"""Writes the output of `predict`: a terminal table, CSV, JSON Lines, Parquet or xlsx.

Each chunk has the columns `label`, then `p_<class>` for each class, then those of the input.
Each writer imports its own library, so that the default, CSV, starts fastest.
"""

import contextlib
import itertools
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from sentiment_search.cli.output import print_table
from sentiment_search.errors import UserError
from sentiment_search.reporting.formatting import count_formulas, to_csv

_RUNNER_UP_COUNT = 2

Chunks = Iterator[pd.DataFrame]


def validate_output_path(output_path: Path, input_path: Path | None) -> None:
    """Raise if `output_path` has an unknown suffix, is `input_path`, or has no parent directory."""
    if output_path.suffix.lower() not in _WRITERS:
        raise UserError(f"--out {output_path}: its name must end in one of {', '.join(_WRITERS)}.")
    if input_path and output_path.exists() and output_path.samefile(input_path):
        raise UserError(f"--out {output_path} is the input. Name another file.")
    output_path.resolve().parent.stat()


def write_predictions(chunks: Chunks, class_count: int, output_path: Path | None) -> int:
    """Write `chunks` to stdout, or atomically to `output_path`.

    Return the number of CSV values that were escaped against formula injection.
    """
    if output_path is None and sys.stdout.isatty():
        _print_predictions(chunks, class_count)
        return 0
    if output_path is None:
        return _write_csv(chunks, sys.stdout.buffer)
    with _open_atomically(output_path) as file:
        return _WRITERS[output_path.suffix.lower()](chunks, file) or 0


@contextlib.contextmanager
def _open_atomically(path: Path) -> Iterator[IO[bytes]]:
    """Yield a file that replaces `path` on success. Symbolic links and permissions are kept."""
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        with path.open("wb") as file:
            yield file
        return
    target = path.resolve()
    temporary_path = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        with temporary_path.open("wb") as file:
            if target.exists():
                shutil.copymode(target, temporary_path)  # before any private text is written
            yield file
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def _print_predictions(chunks: Chunks, class_count: int) -> None:
    """Print `chunks` with `confidence` and `runners_up` instead of the `p_<class>` columns."""
    for index, chunk in enumerate(chunks):
        probabilities = chunk.iloc[:, 1 : 1 + class_count].to_numpy()
        classes = [name.removeprefix("p_") for name in chunk.columns[1 : 1 + class_count]]
        rankings = np.argsort(-probabilities)[:, 1 : 1 + _RUNNER_UP_COUNT]
        summary = chunk.iloc[:, [0]].assign(confidence=probabilities.max(axis=1))
        summary["runners_up"] = [
            ", ".join(f"{classes[i]} {row[i]:.1%}" for i in ranking)
            for row, ranking in zip(probabilities, rankings, strict=True)
        ]
        input_columns = chunk.iloc[:, 1 + class_count :]
        print_table(pd.concat([summary, input_columns], axis=1), header=index == 0)


def _write_csv(chunks: Chunks, file: IO[bytes]) -> int:
    escaped_count = 0
    for index, chunk in enumerate(chunks):
        file.write(to_csv(chunk, header=index == 0).encode())
        file.flush()
        escaped_count += count_formulas(chunk)
    return escaped_count


def _write_json_lines(chunks: Chunks, file: IO[bytes]) -> None:
    for chunk in map(_deduplicate_column_names, chunks):
        lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in chunk.to_dict("records"))
        file.write("".join(lines).encode())


def _write_parquet(chunks: Chunks, file: IO[bytes]) -> None:
    import pyarrow.parquet

    chunks = map(_deduplicate_column_names, chunks)
    first_chunk = next(chunks)
    types = {
        name: "float64" if first_chunk[name].dtype == "float64" else "string"
        for name in first_chunk
    }
    with pyarrow.parquet.ParquetWriter(file, schema := pyarrow.schema(types)) as writer:
        for chunk in itertools.chain([first_chunk], chunks):
            writer.write(pyarrow.table(chunk.to_dict("list"), schema=schema))


def _write_xlsx(chunks: Chunks, file: IO[bytes]) -> None:
    import xlsxwriter

    first_chunk = next(chunks)
    rows = (
        row for c in itertools.chain([first_chunk], chunks) for row in c.to_numpy(object).tolist()
    )
    with xlsxwriter.Workbook(file, {"constant_memory": True}) as workbook:
        sheet = workbook.add_worksheet()
        for row_index, row in enumerate(itertools.chain([first_chunk.columns], rows)):
            for column_index, value in enumerate(row):
                write_cell = sheet.write_string if isinstance(value, str) else sheet.write_number
                if write_cell(row_index, column_index, value) != 0:
                    raise UserError(
                        f"Row {row_index + 1:,} exceeds the limits of xlsx: 1,048,576 rows, and "
                        "32,767 characters in a cell. Write Parquet or JSON Lines."
                    )


def _deduplicate_column_names(chunk: pd.DataFrame) -> pd.DataFrame:
    """Append underscores to repeated column names, which JSON and Parquet do not allow."""
    names: list[str] = []
    for name in chunk.columns:
        while name in names:
            name += "_"
        names.append(name)
    return chunk.set_axis(names, axis=1)


_WRITERS: dict[str, Callable[[Chunks, IO[bytes]], int | None]] = {
    ".csv": _write_csv,
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
    ".xlsx": _write_xlsx,
}
