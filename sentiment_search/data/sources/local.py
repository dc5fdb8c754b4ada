"""Sources on the local file system: tables and directories."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from sentiment_search.data import files
from sentiment_search.data.cache import compute_file_sha256
from sentiment_search.data.sources import directories
from sentiment_search.data.sources.base import SourceTexts, stat_files
from sentiment_search.data.tables.columns import ColumnSpec
from sentiment_search.data.tables.formats import create_notes, read_chunks
from sentiment_search.data.tables.notes import ReadNotes
from sentiment_search.data.tables.rows import TableReader, clean_rows, concatenate_chunks
from sentiment_search.errors import UserError
from sentiment_search.study.trial import compute_digest

# Part of the cache keys. Increment it when a reader's output changes, to invalidate the cached
# datasets. Trial keys depend on the texts, and not on this version.
_READER_VERSION = 2


@dataclass(frozen=True, kw_only=True)
class _LocalFiles:
    path: Path
    columns: ColumnSpec
    encoding: str

    @property
    def name(self) -> str:
        """The source's name in messages, in MLflow and in the report."""
        return self.path.name


@dataclass(frozen=True, kw_only=True)
class LocalSource(_LocalFiles):
    """The file or directory `path`, with an optional test set at `test_path`."""

    test_path: Path | None

    def compute_fingerprint(self) -> object:
        """Return the reader's options, and the fingerprint of each path."""
        options = [self.columns.text, self.columns.label, self.columns.group, self.encoding]
        paths = filter(None, (self.path, self.test_path))
        return [_READER_VERSION, *options, *map(_compute_path_fingerprint, paths)]

    def prepare_files(self) -> None:
        """Do nothing: the files are read in place."""

    def read_texts(self) -> SourceTexts:
        """Return the training set and any test set. `test_path` overrides a test subdirectory."""
        train_paths, test_paths = directories.find_split_directories(self.path)
        test_paths = [self.test_path] if self.test_path else test_paths
        has_table = any(map(directories.list_tables, train_paths + test_paths))
        texts = self._read_split(train_paths, has_table)
        if test_paths:
            return texts.attach_test_set(self._read_split(test_paths, has_table))
        return texts

    def _read_split(self, paths: list[Path], source_has_table: bool) -> SourceTexts:
        """Read `paths` as tables if all are files or hold shards, else as class directories."""
        name, tables = paths[0].name, list(map(directories.list_tables, paths))
        if all(tables):
            table_paths = list(itertools.chain.from_iterable(tables))
            files.validate_source_size(name, sum(path.stat().st_size for path in table_paths))
            return SourceTexts.from_readers(list(map(self._create_reader, table_paths)))
        labels, notes = directories.list_labelled_files(paths), ReadNotes(name, "file")
        if self.columns.group or (self.columns.names and not source_has_table):
            raise UserError(
                f"{paths[0]} is a directory, and has no columns. Remove text, label and group."
            )
        rows = concatenate_chunks(directories.read_files(labels, notes, self.encoding), notes)
        return SourceTexts(rows, notes=notes.messages)

    def _create_reader(self, path: Path) -> TableReader:
        reader = TableReader(path, self.columns, self.columns.roles, self.encoding)
        if path not in (self.path, self.test_path):  # a shard's name is unique only in its split
            reader.notes.source_name = f"{path.parent.name}/{path.name}"
        return reader


@dataclass(frozen=True, kw_only=True)
class LocalUnlabelledSource(_LocalFiles):
    """A table, a `.txt` file with one text per line, or a directory. Labels are ignored."""

    @property
    def digest(self) -> str:
        """A hash of the reader's options and the path's fingerprint."""
        fingerprint = _compute_path_fingerprint(self.path)
        return compute_digest([_READER_VERSION, self.columns.names, self.encoding, fingerprint])

    def read_texts(self) -> SourceTexts:
        """Return the texts as the column `text` of `train`."""
        if self.path.is_dir():
            notes = ReadNotes(self.name, "file")
            labels_by_file = dict.fromkeys(directories.list_files(self.path), "none")
            chunks = directories.read_files(labels_by_file, notes, self.encoding)
        elif files.get_format_suffix(self.path) == ".txt":
            with (
                files.translate_decode_errors(self.name, self.encoding),
                files.open_decompressed(self.path) as stream,
            ):
                lines = stream.read().decode(files.resolve_codec(self.encoding)).split("\n")
            notes, rows = ReadNotes(self.name), pd.DataFrame({"text": [*filter(str.strip, lines)]})
            chunks = iter([clean_rows(rows, notes)])
        else:
            reader = TableReader(self.path, self.columns, ["text"], self.encoding)
            return SourceTexts.from_readers([reader])
        return SourceTexts(concatenate_chunks(chunks, notes)[["text"]], notes=notes.messages)


def save_frame(frame: pd.DataFrame, path: Path) -> None:
    """Write `frame` to `path` as Parquet, with every cell converted to a string."""
    table = pd.concat(read_chunks(frame, create_notes(frame)))
    if table.columns.has_duplicates:
        duplicate = table.columns[table.columns.duplicated()][0]
        raise UserError(f'The DataFrame has more than one column "{duplicate}". Rename one.')
    table.to_parquet(path, index=False)


def _compute_path_fingerprint(path: Path) -> object:
    """Return a hash of a directory's file metadata, or a file's format and content hash."""
    if path.is_dir():
        return compute_digest(stat_files(directories.list_files(path)))
    files.validate_source_size(path.name, path.stat().st_size)
    return [files.get_format_suffix(path), compute_file_sha256(path)]
