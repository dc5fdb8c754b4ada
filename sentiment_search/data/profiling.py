"""Summary statistics of a labelled source, from which `init` writes a study."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from sentiment_search.data.sources.base import Source
from sentiment_search.data.splits import split_texts
from sentiment_search.data.writing_systems import HTML_LINE_BREAK, UNSPACED_CHARACTER, is_unspaced

_SAMPLE_TEXT_COUNT, _SAMPLE_MAX_CHARACTERS = 5000, 20_000  # bound the cost of counting words
_ENGLISH_STOP_WORDS = ("the", "and", "of", "to", "it", "is", "this", "that", "with", "for", "you")
_MIN_STOP_WORD_FRACTION = 0.05  # English prose has 0.15 to 0.2
_WORD = re.compile(r"\w+")


@dataclass(frozen=True, kw_only=True)
class DataProfile:
    """The columns, classes, sizes and language of a source."""

    name: str
    header: list[str]
    columns: dict[str, str]
    """The column name or number for each role. Empty for class directories."""
    class_counts: dict[str, int]
    """The text count of each class, in descending order, without a separately given test set."""
    split_sizes: dict[str, int]
    lengths: np.ndarray
    """The word count of each training text. In a script without spaces, a character is a word."""
    vocabulary_size: int
    """The number of distinct words in a sample of the training texts."""
    is_english: bool
    is_unspaced: bool
    notes: list[str]


def profile_source(source: Source, validation_fraction: float) -> DataProfile:
    """Read and split `source`, which raises the same data errors as a sweep, and summarize it."""
    source.prepare_files()
    texts = source.read_texts()
    result = split_texts(texts, validation_fraction=validation_fraction, limit=None)
    train = result.splits["train"]["text"]
    unspaced, strings = is_unspaced(train), pa.array(train)
    if unspaced:
        strings = compute.replace_substring_regex(strings, UNSPACED_CHARACTER, r" \0 ")
    word_counts = Counter[str]()
    for text in strings[:_SAMPLE_TEXT_COUNT].to_pylist():
        prefix = re.sub(HTML_LINE_BREAK, " ", text[:_SAMPLE_MAX_CHARACTERS])
        word_counts.update(_WORD.findall(prefix.lower()))
    stop_word_count = sum(word_counts[word] for word in _ENGLISH_STOP_WORDS)
    split_names = ["train", "validation", "test"] if texts.test is None else ["train", "validation"]
    class_counts = pd.concat(result.splits[name]["label"] for name in split_names).value_counts()
    return DataProfile(
        name=source.name,
        header=texts.header,
        columns={
            role: _get_column_reference(texts.header, index)
            for role, index in texts.column_indices.items()
        },
        class_counts={str(name): count for name, count in class_counts.items()},
        split_sizes={name: len(rows) for name, rows in result.splits.items()},
        lengths=compute.count_substring_regex(strings, r"\S+").to_numpy(),
        vocabulary_size=len(word_counts),
        is_english=stop_word_count > _MIN_STOP_WORD_FRACTION * word_counts.total(),
        is_unspaced=unspaced,
        notes=result.notes,
    )


def _get_column_reference(header: list[str], index: int) -> str:
    """Return the name of column `index` if it is unique in `header`, else its 1-based number."""
    name = header[index]
    return name if name and header.count(name) == 1 else str(index + 1)
