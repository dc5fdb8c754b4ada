"""Tasks that fill the data cache in a helper process.

They are apart from `tasks`, whose imports `plan` and `fetch` do not need.
"""

from collections.abc import Collection
from dataclasses import dataclass

from sentiment_search.data.dataset import Dataset
from sentiment_search.data.sources.base import Source
from sentiment_search.data.unlabelled import UnlabelledDataset
from sentiment_search.data.vectors.aligned import AlignedVectors
from sentiment_search.execution.worker import TaskContext
from sentiment_search.study.schema import DataSection


@dataclass(frozen=True, kw_only=True)
class PrepareTextsTask:
    """Splits the texts of `source`, and tokenizes them with each of `tokenizers`."""

    source: Source
    data: DataSection
    tokenizers: Collection[str]

    def __call__(self, _: TaskContext) -> Dataset:
        """Return the cached dataset."""
        return Dataset.prepare_cache(self.source, self.data, self.tokenizers)


@dataclass(frozen=True)
class PrepareCacheTask:
    """Caches unlabelled texts or word vectors."""

    entry: UnlabelledDataset | AlignedVectors

    def __call__(self, _: TaskContext) -> None:
        """Build `entry`, unless it is cached."""
        self.entry.prepare_cache()
