"""Tokenized texts as one trial reads them, and their batches."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

RESERVED_TOKENS = ("[PAD]", "[UNK]")
UNKNOWN_ID = 1
_PER_TEXT_FIELDS = ("starts", "lengths", "labels", "full_lengths")
# Texts are sorted by length within pools of this many batches. That minimizes padding, while
# batches still differ between epochs.
_POOL_BATCHES = 50


@dataclass(frozen=True, kw_only=True)
class Examples:
    """Texts as token ids. An id is the word's frequency rank in the training split."""

    tokens: np.ndarray  # [total tokens]: all texts, concatenated
    starts: np.ndarray  # [texts]: offsets into `tokens`
    lengths: np.ndarray  # [texts]: at least 1, at most the trial's `max_length`
    labels: np.ndarray  # [texts]: class indices
    vocabulary_size: int  # ids >= `vocabulary_size` are read as `UNKNOWN_ID`
    full_lengths: np.ndarray  # [texts]: before truncation to `max_length`

    def concatenate_rows(self, other: Examples) -> Examples:
        """Return these texts followed by those of `other`."""
        shifted = dataclasses.replace(other, starts=other.starts + len(self.tokens))
        arrays = {
            name: np.concatenate([getattr(self, name), getattr(shifted, name)])
            for name in ("tokens", *_PER_TEXT_FIELDS)
        }
        return Examples(**arrays, vocabulary_size=self.vocabulary_size)

    def select_rows(self, rows: np.ndarray) -> Examples:
        """Return the texts at the indices `rows`. `tokens` is shared, not copied."""
        arrays = {name: getattr(self, name)[rows] for name in _PER_TEXT_FIELDS}
        return dataclasses.replace(self, **arrays)

    def drop_rows(self, rows: np.ndarray) -> Examples:
        """Return all texts except those at the indices `rows`, with contiguous `tokens`."""
        is_kept = np.ones(len(self.labels), bool)
        is_kept[rows] = False
        remaining = self.select_rows(np.flatnonzero(is_kept))
        return dataclasses.replace(
            remaining,
            tokens=self.tokens[is_kept.repeat(self.full_lengths)],
            starts=np.cumsum(remaining.full_lengths) - remaining.full_lengths,
        )

    def build_padded_batch(self, rows: np.ndarray) -> np.ndarray:
        """Return the right-padded ids [rows, steps] of the texts at the indices `rows`."""
        lengths = self.lengths[rows].tolist()
        ids = np.zeros((len(rows), max(lengths)), np.int32)
        for row, start, length in zip(ids, self.starts[rows].tolist(), lengths, strict=True):
            row[:length] = self.tokens[start : start + length]
        ids[ids >= self.vocabulary_size] = UNKNOWN_ID
        return ids

    def iterate_training_batches(
        self, batch_size: int, batching: str, *, seed: int, epoch: int
    ) -> Iterator[np.ndarray]:
        """Yield the row indices of each batch. The shuffle depends only on `seed` and `epoch`."""
        generator = np.random.default_rng([seed, epoch])
        order = generator.permutation(len(self.labels))
        if batching == "by_length":
            for start in range(0, len(order), batch_size * _POOL_BATCHES):
                pool = order[start : start + batch_size * _POOL_BATCHES]
                pool[:] = pool[_argsort_stable(self.lengths[pool])]
        for start in generator.permutation(np.arange(0, len(order), batch_size)).tolist():
            yield order[start : start + batch_size]

    def iterate_scoring_batches(self, batch_size: int) -> Iterator[np.ndarray]:
        """Yield the row indices of each batch, by descending text length."""
        order = _argsort_stable(-self.lengths)
        for start in range(0, len(order), batch_size):
            yield order[start : start + batch_size]


def _argsort_stable(keys: np.ndarray) -> np.ndarray:
    """Return a stable argsort of integer `keys`. Packing in the index allows a SIMD sort."""
    return np.sort(keys.astype(np.int64) * len(keys) + np.arange(len(keys))) % len(keys)
