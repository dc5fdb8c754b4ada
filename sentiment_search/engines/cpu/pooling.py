"""Pools a layer's outputs over time, one step at a time, while its outputs are in the CPU cache.

`pool_counts` [texts, padded units] has the number of tokens that share each pooled value's
gradient: all tokens for `MEAN`, and those that tie for the maximum for `MAX`, as in TensorFlow.
"""

import numpy as np

from sentiment_search.engines.cpu.compiler import inlined
from sentiment_search.engines.cpu.simd import (
    LANES,
    accumulate_vector,
    get_pointer,
    load,
    select_equal,
    select_less,
    store,
)

NONE, LAST, MEAN, MAX = range(4)
POOLINGS = {"last": LAST, "mean": MEAN, "max": MAX}


@inlined
def update_pooling(
    pooling: int, text_count: int, h: np.ndarray, pooled: np.ndarray, pool_counts: np.ndarray
) -> None:
    """Update `pooled` and `pool_counts` with the hidden states `h`. For `LAST`, `pooled` is `h`."""
    if pooling < MEAN:
        return
    for j in range(0, h.shape[1], LANES):
        for i in range(text_count):
            value = load(get_pointer(h, i, j), 0)
            pooled_pointer = get_pointer(pooled, i, j)
            count = get_pointer(pool_counts, i, j)
            if pooling == MEAN:
                accumulate_vector(pooled_pointer, 0, value)
                accumulate_vector(count, 0, 1.0)
            else:
                maximum, tie_count = load(pooled_pointer, 0), load(count, 0)
                tie_count = select_equal(maximum, value, tie_count + 1.0, tie_count)
                store(count, 0, select_less(maximum, value, 1.0, tie_count))
                new_maximum = select_less(maximum, value, value, maximum)
                store(
                    pooled_pointer, 0, select_equal(value, value, new_maximum, value)
                )  # propagates NaN


@inlined
def add_output_gradients(
    pooling: int,
    first_row: int,
    text_count: int,
    outputs: np.ndarray,
    pooled: np.ndarray,
    d_outputs: np.ndarray,
    dh: np.ndarray,
) -> None:
    """Add to `dh` the gradient of a time step's outputs, which start at `first_row`.

    `d_outputs` has a row per token for `NONE`; otherwise a row per text, divided by `pool_counts`.
    """
    if pooling == LAST:
        return
    for j in range(0, dh.shape[1], LANES):
        for i in range(text_count):
            gradient = load(get_pointer(d_outputs, first_row + i if pooling == NONE else i, j), 0)
            if pooling == MAX:
                value = load(get_pointer(outputs, first_row + i, j), 0)
                maximum = load(get_pointer(pooled, i, j), 0)
                gradient = select_equal(value, maximum, gradient, 0.0)
            accumulate_vector(get_pointer(dh, i, j), 0, gradient)
