"""Reads Parquet files and workbooks. It is imported on demand, to keep start-up fast."""

import contextlib
import itertools
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import python_calamine as calamine
from pyarrow import parquet

from sentiment_search.data import files
from sentiment_search.data.tables.header import CHUNK_ROW_COUNT
from sentiment_search.errors import UserError


@contextlib.contextmanager
def open_parquet(path: Path) -> Iterator[tuple[Iterator[tuple[Any, ...]], list[str]]]:
    """Yield an iterator over the rows of `path`, and its column names."""
    with path.open("rb") as stream:
        try:
            file = parquet.ParquetFile(stream)
            batches = (
                zip(*(column.to_pylist() for column in batch.columns), strict=True)
                for batch in file.iter_batches(CHUNK_ROW_COUNT)
            )
            yield itertools.chain.from_iterable(batches), file.schema_arrow.names
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise UserError(f"{path.name} cannot be read as Parquet: {error}") from None


def read_sheets(path: Path) -> dict[str, list[list[Any]]]:
    """Return the rows of each visible sheet of the workbook `path`, by title."""
    with path.open("rb") as stream:
        try:
            members = zipfile.ZipFile(stream).filelist if zipfile.is_zipfile(stream) else []
            files.validate_source_size(path.name, sum(member.file_size for member in members))
            stream.seek(0)
            workbook, sheets = calamine.CalamineWorkbook.from_filelike(stream), {}
            for metadata in workbook.sheets_metadata:
                if metadata.visible == calamine.SheetVisibleEnum.Visible:
                    sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
                    sheets[metadata.name] = sheet.to_python(skip_empty_area=False)
        except (calamine.CalamineError, zipfile.BadZipFile) as error:
            raise UserError(f"{path.name} cannot be read as a workbook: {error}.") from None
    return sheets
