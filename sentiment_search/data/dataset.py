"""A study's cached dataset: split once, and tokenized once per tokenizer rule."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Self

import loky
import numpy as np
import pandas as pd
import pyarrow as pa

from sentiment_search.data.cache import ensure_cache_entry, is_cache_complete
from sentiment_search.data.examples import RESERVED_TOKENS, UNKNOWN_ID, Examples
from sentiment_search.data.sources.base import Source
from sentiment_search.data.sources.imdb import PACKAGED_NAME, OfficialImdb, PackagedImdb
from sentiment_search.data.splits import split_texts
from sentiment_search.data.tokenizer import tokenize_texts
from sentiment_search.data.writing_systems import is_unspaced
from sentiment_search.environment import get_cache_directory
from sentiment_search.study.schema import DataSection
from sentiment_search.study.trial import Hyperparameters, compute_digest

_CACHE_FORMAT = 4  # part of the cache key: incrementing it invalidates every cached dataset
SPLIT_NAMES = ("train", "validation", "test")
_LONG_NUMBER = re.compile(r"\d{5}")
_CHUNK_CHARACTERS, _MAX_THREADS = 3_000_000, 4

TokenChunks = list[tuple[list[str], np.ndarray, np.ndarray]]
"""The results of `tokenizer.tokenize_texts` for consecutive slices of the texts."""


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """A small, picklable and hashable reference to a cached dataset."""

    cache_name: str
    name: str
    test_name: str
    """The name of the test file, or `name` if there is none."""
    digest: str
    """A hash of every text with its label and its split."""
    classes: list[str] = field(hash=False)
    sizes: dict[str, int] = field(hash=False)
    """The text count of each split."""
    held_out: bool
    """Whether the source has no test set, so the test split was taken from its training texts."""
    unspaced: bool
    """Whether the texts use a script without spaces, whose characters are then tokens."""
    grouped: bool
    notes: list[str] = field(hash=False)
    """Messages about the reader's assumptions and the excluded rows."""

    @classmethod
    def find_cached(cls, source: Source, config: DataSection) -> Self | None:
        """Return the dataset for `source` and `config`, or None if it is not cached."""
        directory = _get_dataset_directory(source, config)
        if not is_cache_complete(directory):
            return None
        return cls(
            cache_name=directory.name,
            name=source.name,
            test_name=PureWindowsPath(config.test).name if config.test else source.name,
            **json.loads((directory / "about.json").read_bytes()),
        )

    @classmethod
    def prepare_cache(
        cls, source: Source, config: DataSection, tokenizer_names: Iterable[str]
    ) -> Self:
        """Split `source` and tokenize it with each of `tokenizer_names`, unless cached."""
        source.prepare_files()
        directory = _get_dataset_directory(source, config)
        ensure_cache_entry(directory, partial(_write_splits, source, config))
        pa.default_memory_pool().release_unused()
        dataset = cls.find_cached(source, config)
        assert dataset is not None
        for tokenizer_name in tokenizer_names:
            ensure_cache_entry(
                directory / tokenizer_name, partial(dataset._write_tokens, tokenizer_name)
            )
        return dataset

    @property
    def directory(self) -> Path:
        """The cache directory on this machine. Each cluster node has its own copy."""
        return get_cache_directory() / "data" / self.cache_name

    @property
    def test_prefix(self) -> str:
        """The prefix of test metric names: `held_out` for IMDb's packaged copy, else `test`."""
        return "held_out" if self.name == PACKAGED_NAME else "test"

    @property
    def tested_on(self) -> str:
        """A description of the test set, for messages."""
        if self.held_out:
            return f"{self.sizes['test']:,} test texts set aside from {self.name}"
        return f"the {self.sizes['test']:,} test texts of {self.test_name}"

    def has_tokens(self, tokenizer_name: str) -> bool:
        """Return whether the tokens for `tokenizer_name` are cached."""
        return is_cache_complete(self.directory / tokenizer_name)

    def read_split(self, split_name: str, columns: list[str]) -> pd.DataFrame:
        """Read `columns` of a split: `example`, `fingerprint`, `text`, `label` or `group`.

        `label` is an index into `classes`. `group` exists only if the dataset is `grouped`.
        """
        return pd.read_parquet(self.directory / f"{split_name}.parquet", columns=columns)

    def read_vocabulary(self, tokenizer_name: str) -> list[str]:
        """Return the reserved tokens, then all training words by descending frequency.

        Words that are withheld for privacy come last: see `_write_vocabulary`.
        """
        return list(json.loads((self.directory / tokenizer_name / "vocabulary.json").read_bytes()))

    def read_word_counts(self, tokenizer_name: str) -> np.ndarray:
        """Return the frequency in the training split of each vocabulary entry."""
        return np.asarray(np.load(self.directory / tokenizer_name / "counts.npy"))

    def get_vocabulary_size(self, hyperparameters: Hyperparameters) -> int:
        """Return the embedding's row count: `vocab_size`, at most the non-withheld word count."""
        metadata = self._read_vocabulary_metadata(hyperparameters.tokenizer)
        return min(hyperparameters.vocab_size, metadata["words"])

    def has_withheld_words(self, hyperparameters: Hyperparameters) -> bool:
        """Return whether any of the `vocab_size` most frequent words is withheld for privacy."""
        rank = self._read_vocabulary_metadata(hyperparameters.tokenizer)["first_withheld"]
        return rank is not None and rank < hyperparameters.vocab_size

    def _read_vocabulary_metadata(self, tokenizer_name: str) -> dict[str, int]:
        return dict(json.loads((self.directory / tokenizer_name / "storable.json").read_bytes()))

    def load_examples(self, split_name: str, hyperparameters: Hyperparameters) -> Examples:
        """Load a split with the tokenizer, `max_length` and `vocab_size` of `hyperparameters`."""
        directory = self.directory / hyperparameters.tokenizer
        vocabulary_size = self.get_vocabulary_size(hyperparameters)
        return read_examples(directory, split_name, hyperparameters, vocabulary_size)

    def tokenize_texts(self, texts: pd.Series, tokenizer_name: str) -> TokenChunks:
        """Tokenize `texts` in chunks of about `_CHUNK_CHARACTERS`, which bounds peak memory."""
        chunk_indices = (texts.str.len() + 1).cumsum() // _CHUNK_CHARACTERS
        ends = np.append(np.flatnonzero(np.diff(chunk_indices)) + 1, len(texts))

        def tokenize_chunk(start: int, end: int) -> tuple[list[str], np.ndarray, np.ndarray]:
            return tokenize_texts(texts.iloc[start:end].tolist(), tokenizer_name, self.unspaced)

        with ThreadPoolExecutor(min(_MAX_THREADS, loky.cpu_count())) as executor:
            return list(executor.map(tokenize_chunk, [0, *ends[:-1]], ends))

    def _write_tokens(self, tokenizer_name: str, directory: Path) -> None:
        word_ids: dict[str, int] = {}
        for split_name in SPLIT_NAMES:
            table = self.read_split(split_name, ["text", "label", "fingerprint"])
            chunks = self.tokenize_texts(table["text"], tokenizer_name)
            if split_name == "train":
                is_distinct = ~table["fingerprint"].duplicated().to_numpy()
                word_ids = _write_vocabulary(chunks, is_distinct, directory)
            write_examples(directory, split_name, chunks, word_ids, table["label"])


def write_examples(
    directory: Path,
    split_name: str,
    chunks: TokenChunks,
    word_ids: dict[str, int],
    labels: pd.Series,
) -> None:
    """Save `chunks` as concatenated `word_ids`, with each text's length and label."""
    tokens = np.concatenate(
        [
            np.array([word_ids.get(word, UNKNOWN_ID) for word in words], np.int32)[indices]
            for words, indices, _ in chunks
        ]
    )
    lengths = np.concatenate([lengths for _, _, lengths in chunks])
    # cuDNN rejects a row that is all padding, so an empty text gets one unknown token.
    tokens = np.insert(tokens, np.cumsum(lengths)[lengths == 0], UNKNOWN_ID)
    np.save(directory / f"{split_name}-tokens.npy", tokens)
    np.save(directory / f"{split_name}-texts.npy", [np.maximum(lengths, 1), labels])


def read_examples(
    directory: Path, split_name: str, hyperparameters: Hyperparameters, vocabulary_size: int
) -> Examples:
    """Load what `write_examples` saved. The tokens are memory-mapped, so workers share them."""
    lengths, labels = np.load(directory / f"{split_name}-texts.npy")
    return Examples(
        tokens=np.asarray(np.load(directory / f"{split_name}-tokens.npy", mmap_mode="r")),
        starts=np.cumsum(lengths) - lengths,
        lengths=np.minimum(lengths, hyperparameters.max_length),
        labels=labels,
        vocabulary_size=vocabulary_size,
        full_lengths=lengths,
    )


def _get_dataset_directory(source: Source, config: DataSection) -> Path:
    key = [_CACHE_FORMAT, source.compute_fingerprint(), config.validation, config.limit]
    return get_cache_directory() / "data" / compute_digest(key)


def _write_splits(source: Source, config: DataSection, directory: Path) -> None:
    """Write one Parquet file per split, and the `Dataset` fields to about.json."""
    texts = source.read_texts()
    held_out = texts.test is None
    result = split_texts(
        texts,
        validation_fraction=config.validation,
        limit=config.limit,
        keep_published_splits=isinstance(source, OfficialImdb | PackagedImdb),
    )
    del texts  # `result` holds a copy of every text
    hasher, unspaced = hashlib.sha256(), is_unspaced(result.splits["train"]["text"])
    hasher.update(b"unspaced" * unspaced)
    class_indices = {label: index for index, label in enumerate(result.classes)}
    for split_name, rows in result.splits.items():
        for text, label in zip(rows["text"], rows["label"], strict=True):
            hasher.update(f"{split_name} {len(label)} {len(text)} {label}{text}".encode())
        if "group" in rows:  # store group indices, since a group name's hash can be brute-forced
            rows = rows.assign(group=pd.factorize(rows["group"])[0])
            hasher.update(rows["group"].to_numpy("<i8").tobytes())
        rows.assign(label=rows["label"].map(class_indices)).to_parquet(
            directory / f"{split_name}.parquet", index=False, row_group_size=10_000
        )
    metadata = {
        "digest": hasher.hexdigest()[:16],
        "classes": result.classes,
        "sizes": {split_name: len(rows) for split_name, rows in result.splits.items()},
        "held_out": held_out,
        "unspaced": unspaced,
        "grouped": config.group is not None,
        "notes": result.notes,
    }
    (directory / "about.json").write_text(json.dumps(metadata))


def _write_vocabulary(
    chunks: TokenChunks, is_distinct: np.ndarray, directory: Path
) -> dict[str, int]:
    """Save the words by frequency, and return their ids. `is_distinct` masks out duplicate texts.

    A word that occurs in one text only, or a long number, may be a name or an account number.
    Such words are sorted last, and withheld from models so that the MLflow store never has them.
    """
    token_counts, text_counts, text_offset = Counter[str](), Counter[str](), 0
    for words, word_indices, lengths in chunks:
        token_counts.update(dict(zip(words, np.bincount(word_indices).tolist(), strict=True)))
        text_indices = np.repeat(np.arange(len(lengths)), lengths)
        # Each (text, word) pair is encoded as one integer.
        pairs = pd.unique(
            (text_indices * len(words) + word_indices)[is_distinct[text_offset + text_indices]]
        )
        texts_per_word = np.bincount(pairs % max(1, len(words)), minlength=len(words))
        text_counts.update(dict(zip(words, texts_per_word.tolist(), strict=True)))
        text_offset += len(lengths)
    ranked_words = [
        *RESERVED_TOKENS,
        *sorted(token_counts, key=lambda word: (-token_counts[word], word)),
    ]
    withheld = {word for word in token_counts if text_counts[word] < 2 or _LONG_NUMBER.search(word)}
    vocabulary = sorted(ranked_words, key=withheld.__contains__)
    first_withheld = next(
        (rank for rank, word in enumerate(ranked_words) if word in withheld), None
    )
    metadata = {"words": len(ranked_words) - len(withheld), "first_withheld": first_withheld}
    (directory / "storable.json").write_text(json.dumps(metadata))
    (directory / "vocabulary.json").write_text(json.dumps(vocabulary))
    np.save(directory / "counts.npy", [token_counts[word] for word in vocabulary])
    return {word: index for index, word in enumerate(vocabulary)}
