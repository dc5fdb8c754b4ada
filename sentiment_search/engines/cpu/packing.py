"""Packs texts by time step, like PyTorch's `PackedSequence`, so that no padding is computed."""

from dataclasses import dataclass

import numpy as np

from sentiment_search.engines.cpu.compiler import kernel
from sentiment_search.engines.cpu.linear import BLOCK_ROWS


@dataclass(frozen=True, kw_only=True)
class PackedSequences:
    """Texts, longest first. Step t has a row per text longer than t, from `step_offsets[t]`."""

    lengths: np.ndarray  # [texts]
    step_offsets: np.ndarray  # [steps + 1]
    block_steps: np.ndarray  # [blocks + 1]: the first step of each block of up to `BLOCK_ROWS` rows
    word_ids: np.ndarray  # [distinct words]: the ids that occur
    word_indices: np.ndarray  # [tokens]: each row's index in `word_ids`
    block_offsets: np.ndarray  # [tokens]: each row's index in its block

    def compute_text_indices(self) -> np.ndarray:
        """Return the index of each row's text."""
        first_rows = self.step_offsets[:-1].repeat(np.diff(self.step_offsets))
        return np.asarray(np.arange(len(first_rows)) - first_rows)


def scan_batch(ids: np.ndarray, vocabulary_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the text lengths and the sorted distinct ids of right-padded `ids` [texts, steps]."""
    lengths, present = np.empty(len(ids), np.int32), np.zeros(vocabulary_size, bool)
    if not _scan_ids(ids, lengths, present):
        raise ValueError(
            f"Every row of ids needs a nonzero id, and every id must be in [0, {vocabulary_size})."
        )
    return lengths, present.nonzero()[0].astype(np.int32)


def pack_sequences(
    ids: np.ndarray, lengths: np.ndarray, word_index_table: np.ndarray
) -> PackedSequences:
    """Pack right-padded `ids` [texts, steps] of at most `BLOCK_ROWS` texts, longest first.

    `word_index_table` [vocabulary] is int32 scratch, filled with -1 on entry and on return.
    """
    step_offsets, block_steps = np.empty((2, lengths[0] + 1), np.int32)
    word_ids, word_indices, block_offsets = np.empty((3, sum(lengths.tolist())), np.int32)
    outputs = step_offsets, block_steps, word_ids, word_indices, block_offsets
    word_count, block_count = _pack_ids(ids, lengths, word_index_table, *outputs)
    return PackedSequences(
        lengths=lengths,
        step_offsets=step_offsets,
        block_steps=block_steps[: block_count + 1],
        word_ids=word_ids[:word_count],
        word_indices=word_indices,
        block_offsets=block_offsets,
    )


@kernel("b1(i4[:, ::1], i4[::1], b1[::1])")
def _scan_ids(ids: np.ndarray, lengths: np.ndarray, present: np.ndarray) -> bool:
    """Fill `lengths` and mark the ids in `present`. Return whether the batch is valid."""
    for i in range(ids.shape[0]):
        length = 0
        for t in range(ids.shape[1]):
            word_id = ids[i, t]
            if not 0 <= word_id < present.shape[0]:
                return False
            present[word_id] = True
            length += word_id != 0
        if length == 0:
            return False
        lengths[i] = length
    return True


@kernel("UniTuple(i8, 2)(i4[:, :], i4[::1], i4[::1], i4[::1], i4[::1], i4[::1], i4[::1], i4[::1])")
def _pack_ids(
    ids: np.ndarray,
    lengths: np.ndarray,
    word_index_table: np.ndarray,
    step_offsets: np.ndarray,
    block_steps: np.ndarray,
    word_ids: np.ndarray,
    word_indices: np.ndarray,
    block_offsets: np.ndarray,
) -> tuple[int, int]:
    """Fill the arrays of `PackedSequences`. Return the distinct word count and the block count."""
    text_count, row, word_count, block_count, offset = lengths.shape[0], 0, 0, 0, BLOCK_ROWS
    for t in range(lengths[0]):
        while lengths[text_count - 1] <= t:
            text_count -= 1
        step_offsets[t] = row
        if offset + text_count > BLOCK_ROWS:
            block_steps[block_count], offset = t, 0
            block_count += 1
        for i in range(text_count):
            # Branchless, since whether a word is new is unpredictable.
            word_id = ids[i, t]
            index = word_index_table[word_id]
            new_mask = index >> 31  # -1 (all bits set) for a new word, else 0
            index += new_mask & (word_count + 1)
            word_index_table[word_id], word_ids[word_count] = index, word_id
            word_indices[row], block_offsets[row] = index, offset
            word_count, row, offset = word_count - new_mask, row + 1, offset + 1
    step_offsets[lengths[0]], block_steps[block_count] = row, lengths[0]
    for index in range(word_count):
        word_index_table[word_ids[index]] = -1
    return word_count, block_count
