"""Directory layouts: a subdirectory per class with a file per text, or a split's table shards."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from sentiment_search.data import files
from sentiment_search.data.tables.columns import SUPPORTED_FORMATS_HINT
from sentiment_search.data.tables.formats import TABLE_SUFFIXES
from sentiment_search.data.tables.header import CHUNK_ROW_COUNT
from sentiment_search.data.tables.notes import ReadNotes
from sentiment_search.data.tables.rows import clean_rows
from sentiment_search.errors import UserError

_TRAIN_DIRECTORY_NAMES = ("train", "training", "val", "valid", "validation", "dev")
_TEST_DIRECTORY_NAMES = ("test", "testing")
_UNLABELLED_DIRECTORY_NAME = "unsup"  # as in aclImdb
_SYSTEM_FILE_NAMES = ("thumbs.db", "desktop.ini", "__macosx")


def find_split_directories(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the training and the test subdirectories, or `[directory], []` if it has no splits.

    A validation subdirectory is returned among the training subdirectories.
    """
    children = _list_subdirectories(directory) if directory.is_dir() else []
    train = [path for path in children if path.name.lower() in _TRAIN_DIRECTORY_NAMES]
    test = [path for path in children if path.name.lower() in _TEST_DIRECTORY_NAMES]
    if train and all(_list_subdirectories(path) or list_tables(path) for path in train):
        return train, test
    return [directory], []


def list_tables(path: Path) -> list[Path]:
    """Return `[path]` for a file, the table shards of a split's directory, and otherwise `[]`."""
    if not path.is_dir():
        return [path]
    is_split = path.name.lower() in _TRAIN_DIRECTORY_NAMES + _TEST_DIRECTORY_NAMES
    if not is_split or _list_subdirectories(path):
        return []
    return list(filter(_is_table, list_files(path)))


def list_labelled_files(roots: list[Path]) -> dict[Path, str]:
    """Map each file in the class directories under `roots` to its class's name."""
    labels_by_file: dict[Path, str] = {}
    for root in roots:
        children = _list_subdirectories(root)
        class_directories = [path for path in children if path.name != _UNLABELLED_DIRECTORY_NAME]
        if not class_directories:
            contents = ", ".join(path.name for path in list_files(root)[:5]) or "nothing"
            raise UserError(
                f"{root} has no class directories: it contains {contents}. {SUPPORTED_FORMATS_HINT}"
            )
        labels_by_file |= {
            path: parent.name for parent in class_directories for path in list_files(parent)
        }
    return labels_by_file


def find_unlabelled_directory(directory: Path) -> Path | None:
    """Return the subdirectory of unlabelled texts in the training split of `directory`, if any."""
    train, _ = find_split_directories(directory)
    return next(filter(Path.is_dir, (root / _UNLABELLED_DIRECTORY_NAME for root in train)), None)


def list_files(directory: Path) -> list[Path]:
    """List the files under `directory` recursively, without hidden and system files."""
    paths = []
    for parent, directory_names, file_names in os.walk(directory):
        directory_names[:] = filter(_is_visible, directory_names)
        paths += [Path(parent, name) for name in file_names if _is_visible(name)]
    return sorted(paths, key=str)


def read_files(
    labels_by_file: dict[Path, str], notes: ReadNotes, encoding: str
) -> Iterator[pd.DataFrame]:
    """Return chunks of `text` and `label`. `labels_by_file` maps each path to its label."""
    if table_path := next(filter(_is_table, labels_by_file), None):
        raise UserError(
            f"{table_path} is a table, but each file in {notes.source_name} must be one text. "
            "Use a single table, or shards of a labelled one in directories named train and test."
        )
    codec = files.resolve_codec(encoding)
    files.validate_source_size(
        notes.source_name, sum(path.stat().st_size for path in labels_by_file)
    )

    def read_text(path: Path) -> str:
        with files.translate_decode_errors(str(path), encoding):
            return path.read_bytes().decode(codec)

    def read_chunk(paths: tuple[Path, ...]) -> pd.DataFrame:
        rows = [(read_text(path), files.replace_surrogates(labels_by_file[path])) for path in paths]
        index = [files.replace_surrogates(f"{path.parent.name}/{path.name}") for path in paths]
        return clean_rows(pd.DataFrame(rows, index, ["text", "label"], dtype=object), notes)

    return map(read_chunk, itertools.batched(labels_by_file, CHUNK_ROW_COUNT, strict=False))


def _is_table(path: Path) -> bool:
    return files.get_format_suffix(path) in TABLE_SUFFIXES


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _SYSTEM_FILE_NAMES


def _list_subdirectories(directory: Path) -> list[Path]:
    return sorted(path for path in directory.iterdir() if _is_visible(path.name) and path.is_dir())
