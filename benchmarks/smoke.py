"""Smoke mode: tiny sizes and synthetic reviews, to check that each benchmark runs.

The mode is an environment variable, so subprocesses inherit it. `python -m benchmarks --smoke` sets
it before it imports a part, so a module's constants may call `choose`. In smoke mode
`benchmarks.imdb.prepare_dataset` returns the synthetic reviews, and
`benchmarks.studies.write_study` makes them a study's source.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock

from sentiment_search.environment import get_cache_directory

_REVIEWS_VARIABLE = "BENCHMARKS_SMOKE_REVIEWS"
_REVIEW_COUNT, _WORD_COUNT = 400, 200
_CLASS_KEYWORDS = {"negative": "dull", "positive": "superb"}


def enable() -> None:
    """Put this process and its future subprocesses in smoke mode: offline, on one core."""
    path = get_cache_directory() / f"smoke-reviews-{_REVIEW_COUNT}.csv"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            generate_reviews(_REVIEW_COUNT).to_csv(path, index=False)
    os.environ[_REVIEWS_VARIABLE] = str(path)
    os.environ.update(SENTIMENT_SEARCH_OFFLINE="1", LOKY_MAX_CPU_COUNT="1")


def is_enabled() -> bool:
    """Return whether this process is in smoke mode."""
    return _REVIEWS_VARIABLE in os.environ


def choose[T](full: T, smoke: T) -> T:
    """Return `smoke` in smoke mode, and `full` otherwise."""
    return smoke if is_enabled() else full


def get_reviews_path() -> Path:
    """Return the CSV file of synthetic reviews that replaces IMDb in smoke mode."""
    return Path(os.environ[_REVIEWS_VARIABLE])


def generate_reviews(row_count: int) -> pd.DataFrame:
    """Return `text` and `label`: 10 to 30 random words, one of which determines the label."""
    generator, rows = np.random.default_rng(0), []
    for label in np.resize(list(_CLASS_KEYWORDS), row_count):
        words = [f"w{n}" for n in generator.integers(_WORD_COUNT, size=generator.integers(10, 31))]
        words[generator.integers(len(words))] = _CLASS_KEYWORDS[label]
        rows.append((" ".join(words), label))
    return pd.DataFrame(rows, columns=["text", "label"])
