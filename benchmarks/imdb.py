"""The data that the benchmarks share: IMDb, or its packaged copy where that is all there is."""

import functools
from pathlib import Path

import pandas as pd

from benchmarks import smoke
from sentiment_search import environment
from sentiment_search.data.dataset import Dataset
from sentiment_search.data.sources.locate import locate_source
from sentiment_search.events import log_notices
from sentiment_search.study.schema import DataSection, Study


@functools.cache
def prepare_dataset() -> Dataset:
    """Return IMDb, or in smoke mode the synthetic reviews, tokenized by both rules."""
    data = DataSection(source="imdb", allow_packaged_copy=True)
    if smoke.is_enabled():
        data = DataSection(source=str(smoke.get_reviews_path()))
    study = Study(name="bench", directory=Path(), data=data)
    source = locate_source(
        study, has_official_trials=False, offline=environment.is_offline(), listener=log_notices
    )
    with environment.suppress_native_stderr():
        return Dataset.prepare_cache(source, study.data, ["words", "keras"])


def repeat_reviews(reviews: pd.DataFrame, repeat_count: int) -> pd.DataFrame:
    """Return `reviews` repeated `repeat_count` times, each text prefixed by its repeat index."""
    return pd.concat(reviews.assign(text=f"{n} " + reviews["text"]) for n in range(repeat_count))
