"""The inputs of one trial."""

from dataclasses import dataclass

from sentiment_search.data.dataset import Dataset
from sentiment_search.data.unlabelled import UnlabelledDataset
from sentiment_search.data.vectors.aligned import AlignedVectors


@dataclass(frozen=True, kw_only=True)
class TrialData:
    """Small, picklable references to the cache entries that a worker reads."""

    dataset: Dataset
    vectors: AlignedVectors | None = None
    unlabelled: UnlabelledDataset | None = None
