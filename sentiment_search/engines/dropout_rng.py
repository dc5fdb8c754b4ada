"""A counter-based random number generator, so that all engines compute the same dropout masks.

`draw_integer` uses only operators. It runs on NumPy's and TensorFlow's 64-bit integers, and is
compiled into the CPU and CUDA kernels.
"""

from typing import Any

import numpy as np

from sentiment_search.data.examples import UNKNOWN_ID

DRAW_RANGE = 2**24
BROADCAST_INDEX = -1
"""Passed as `column` in word dropout (a draw per token), and as `position` in pooled dropout."""
EMBEDDING_POSITION = -2
"""Passed as `position` in embedding dropout, where `row_id` is the word id.

A word's occurrences in a batch share a mask, so the first layer needs one input product per word.
"""


def draw_integer(key: Any, row_id: Any, position: Any, column: Any) -> Any:
    """Hash a step's `key` and a value's coordinates to a uniform integer below `DRAW_RANGE`.

    `row_id` is a text's index in its batch, or a word id; `position` is a time step.
    """
    x = (key + row_id * 0x632BE5AB + position * 0x2545F491 + column * 0x1E3779B9) & 0xFFFFFFFF
    x = ((x ^ (x // 2**16)) * 0x7FEB352D) & 0xFFFFFFFF
    x = ((x ^ (x // 2**15)) * 0x346CA68B) & 0xFFFFFFFF
    return (x ^ (x // 2**16)) // 2**8


def compute_threshold(rate: float) -> int:
    """Return the threshold for dropout `rate`: a value is dropped if its draw is below it."""
    return round(rate * DRAW_RANGE)


def apply_word_dropout(ids: np.ndarray, key: int, rate: float) -> np.ndarray:
    """Replace each token of `ids` [texts, steps] by `UNKNOWN_ID` with probability `rate`."""
    if not rate:
        return ids
    text_indices, positions = np.ogrid[: len(ids), : ids.shape[1]]
    dropped = draw_integer(key, text_indices, positions, BROADCAST_INDEX) < compute_threshold(rate)
    return np.where(dropped & (ids > 0), np.int32(UNKNOWN_ID), ids)
