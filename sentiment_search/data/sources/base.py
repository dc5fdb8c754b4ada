"""The interfaces of labelled and unlabelled sources."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import pandas as pd

from sentiment_search.data.tables.rows import TableReader, concatenate_chunks


@dataclass(frozen=True)
class SourceTexts:
    """A source's tables, with the string columns `text`, `label` and optionally `group`."""

    train: pd.DataFrame
    test: pd.DataFrame | None = None
    notes: list[str] = field(default_factory=list)
    """Messages about the reader's assumptions and the excluded rows."""
    header: list[str] = field(default_factory=list)
    column_indices: dict[str, int] = field(default_factory=dict)
    """The index in `header` for each role, if `train` was read from a table."""

    @classmethod
    def from_readers(cls, readers: list[TableReader]) -> SourceTexts:
        """Concatenate the rows of `readers` as the training set. The header is `readers[0]`'s."""
        first_reader = readers[0]
        rows = concatenate_chunks(itertools.chain.from_iterable(readers), first_reader.notes)
        notes = [message for reader in readers for message in reader.notes.messages]
        return cls(rows, None, notes, first_reader.header, first_reader.column_indices)

    def attach_test_set(self, other: SourceTexts) -> SourceTexts:
        """Return a copy whose test set is `other.train`."""
        return replace(self, test=other.train, notes=self.notes + other.notes)


class Source(Protocol):
    """Labelled texts on disk."""

    @property
    def name(self) -> str:
        """The dataset's name in MLflow and in the report."""

    def compute_fingerprint(self) -> object:
        """Return a cheap, JSON-serializable cache key that changes whenever the texts change."""

    def prepare_files(self) -> None:
        """Download or convert the files that `read_texts` needs."""

    def read_texts(self) -> SourceTexts:
        """Return the training set, and the test set if there is one."""


class UnlabelledSource(Protocol):
    """Unlabelled texts on disk."""

    @property
    def name(self) -> str:
        """The source's name in messages."""

    @property
    def digest(self) -> str:
        """A cache key, unique within one dataset, that changes whenever the texts change."""

    def read_texts(self) -> SourceTexts:
        """Return the texts as the column `text` of `train`."""


def stat_files(paths: Iterable[Path]) -> list[tuple[str, int, int]]:
    """Return the path, size and modification time of each of `paths`, for a cache key."""
    return [(str(path), (stat := path.stat()).st_size, stat.st_mtime_ns) for path in sorted(paths)]
