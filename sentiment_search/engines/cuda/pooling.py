"""Pools `outputs` [tokens, output_dim] over time into `pooled` [texts, output_dim].

`mode` is an index into `POOLING_MODES`. Columns >= `units` belong to the reverse direction.
"""

from typing import Any

import numpy as np

from sentiment_search.engines.cuda.intrinsics import (
    ONE,
    TWO,
    ZERO,
    FloatPointer,
    Int64Pointer,
    cuda,
    inlined,
    kernel,
)
from sentiment_search.engines.cuda.launch_config import BLOCK_DIM_X, BLOCK_DIM_Y

POOLING_MODES = ("last", "max", "mean")
_LAST, _MAX, _MEAN = range(3)
_BLOCK_SHAPE = (BLOCK_DIM_Y, BLOCK_DIM_X)


@inlined
def _get_token_weight(mode: int, t: int, length: int, reverse: bool) -> Any:
    """Return token `t`'s weight in mean or last pooling. If `reverse`, the last token is 0."""
    last = ONE if t == (0 if reverse else length - 1) else ZERO
    return ONE / np.float32(length) if mode == _MEAN else last


@kernel
def pool_forward(
    offsets: Int64Pointer,
    mode: int,
    units: int,
    output_dim: int,
    outputs: FloatPointer,
    pooled: FloatPointer,
    pool_counts: FloatPointer,
) -> None:
    """Write `pooled`, and in `pool_counts` the number of tokens that attain each maximum."""
    values = cuda.shared.array(_BLOCK_SHAPE, np.float32)
    counts = cuda.shared.array(_BLOCK_SHAPE, np.float32)
    text, y, x = cuda.blockIdx.x, cuda.threadIdx.y, cuda.threadIdx.x
    offset, j = offsets[text], cuda.blockIdx.y * BLOCK_DIM_X + x
    length = offsets[text + 1] - offset if j < output_dim else 0
    value, count = -TWO if mode == _MAX else ZERO, ZERO  # outputs are in [-1, 1]
    for t in range(y, length, BLOCK_DIM_Y):
        output = outputs[(offset + t) * output_dim + j]
        if mode != _MAX:
            value += output * _get_token_weight(mode, t, length, j >= units)
        elif output >= value:
            value, count = output, count + ONE if output == value else ONE
    values[y, x], counts[y, x] = value, count
    cuda.syncthreads()
    if y == 0 and length > 0:
        for row in range(1, BLOCK_DIM_Y):
            if mode != _MAX:
                value += values[row, x]
            elif values[row, x] >= value:
                count = counts[row, x] + (count if values[row, x] == value else ZERO)
                value = values[row, x]
        pooled[text * output_dim + j], pool_counts[text * output_dim + j] = value, count


@kernel
def pool_backward(
    offsets: Int64Pointer,
    mode: int,
    units: int,
    output_dim: int,
    outputs: FloatPointer,
    pooled: FloatPointer,
    pool_counts: FloatPointer,
    d_pooled: FloatPointer,
    d_outputs: FloatPointer,
) -> None:
    """Write `d_outputs`. Tied maxima divide `d_pooled` equally, as in TensorFlow."""
    text, first_t = cuda.blockIdx.x, cuda.blockIdx.y * BLOCK_DIM_Y + cuda.threadIdx.y
    offset, length = offsets[text], offsets[text + 1] - offsets[text]
    for t in range(first_t, length, cuda.gridDim.y * BLOCK_DIM_Y):
        for j in range(cuda.threadIdx.x, output_dim, BLOCK_DIM_X):
            source, target = text * output_dim + j, (offset + t) * output_dim + j
            if mode == _MAX:
                weight = ONE / pool_counts[source] if outputs[target] == pooled[source] else ZERO
            else:
                weight = _get_token_weight(mode, t, length, j >= units)
            d_outputs[target] = d_pooled[source] * weight
