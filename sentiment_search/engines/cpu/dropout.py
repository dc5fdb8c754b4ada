"""In-place dropout. The backward pass recomputes the same random mask, so none is stored."""

import numpy as np

from sentiment_search.engines import dropout_rng
from sentiment_search.engines.cpu.compiler import inlined, kernel
from sentiment_search.engines.cpu.simd import get_pointer

_draw_integer = inlined(dropout_rng.draw_integer)


def apply_dropout(
    rows: np.ndarray, rate: float, key: int, row_ids: np.ndarray, position: int
) -> None:
    """Apply dropout to `rows` in place. `row_ids` has the word id or text index of each row."""
    if rate:
        threshold, scale = dropout_rng.compute_threshold(rate), 1 / (1 - rate)
        _apply_dropout(rows, threshold, scale, key, row_ids.astype(np.int64), position)


@kernel("void(f4[:, :], i4, f4, i8, i8[::1], i8)")
def _apply_dropout(
    rows: np.ndarray, threshold: int, scale: float, key: int, row_ids: np.ndarray, position: int
) -> None:
    for i in range(len(rows)):
        row, row_id = get_pointer(rows, i, 0), row_ids[i]
        for column in range(rows.shape[1]):
            is_kept = np.int32(_draw_integer(key, row_id, position, column)) >= threshold
            row[column] *= scale if is_kept else np.float32(0)
