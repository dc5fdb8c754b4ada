"""The optimizer's kernels: gradient reduction, clipping by global norm, and Adam's update.

Of the `trainable_count` weights, the first `non_embedding_count` belong to the recurrent and dense
layers, and their gradient is in `gradient`. The rest belong to the embedding, and their gradient is
`fixed_point_sums` * `fixed_point_scale[0]`. `step_row` is the current step's row of `step_table`.
"""

import math

import numpy as np

from sentiment_search.engines.cuda.intrinsics import (
    ONE,
    ZERO,
    FloatPointer,
    Int64Pointer,
    block_reduce_sum,
    cuda,
    get_thread_id,
    kernel,
)
from sentiment_search.engines.cuda.launch_config import BLOCK_SIZE
from sentiment_search.engines.cuda.step_table import (
    EMBEDDING_RATE,
    LEARNING_RATE,
    SCALARS_PER_STEP,
    STEP_INDEX,
    WEIGHT_DECAY,
)
from sentiment_search.engines.interface import BETA_1, BETA_2, EPSILON

_ONE_MINUS_BETA_1, _ONE_MINUS_BETA_2 = np.float32(1 - BETA_1), np.float32(1 - BETA_2)
_EPSILON = np.float32(EPSILON)


@kernel
def load_next_step(step_table: Int64Pointer, row_size: int, step_row: Int64Pointer) -> None:
    """Overwrite the `row_size` elements of `step_row` with the next row of `step_table`."""
    row_start = (step_row[STEP_INDEX] + 1) * row_size
    cuda.syncthreads()
    for i in range(get_thread_id(), row_size, BLOCK_SIZE):
        step_row[i] = step_table[row_start + i]


@kernel
def reduce_gradient(
    trainable_count: int,
    non_embedding_count: int,
    partial_sum_count: int,
    gradient: FloatPointer,
    fixed_point_sums: Int64Pointer,
    fixed_point_scale: FloatPointer,
    square_sums: FloatPointer,
) -> None:
    """Sum the rows of `gradient`, of shape (partial_sum_count, non_embedding_count), into row 0.

    Each block also writes the sum of squares of its gradient elements to `square_sums[blockIdx.x]`.
    """
    shared, total = cuda.shared.array(BLOCK_SIZE, np.float32), ZERO
    start = cuda.blockIdx.x * BLOCK_SIZE + get_thread_id()
    for i in range(start, trainable_count, cuda.gridDim.x * BLOCK_SIZE):
        if i < non_embedding_count:
            value = ZERO
            for row in range(partial_sum_count):
                value += gradient[row * non_embedding_count + i]
            gradient[i] = value
        else:
            value = np.float32(fixed_point_sums[i - non_embedding_count]) * fixed_point_scale[0]
        total += value * value
    total = block_reduce_sum(shared, total)
    if get_thread_id() == 0:
        square_sums[cuda.blockIdx.x] = total


@kernel
def apply_gradient(
    step_row: Int64Pointer,
    scalar_table: FloatPointer,
    clip_norm: float,
    trainable_count: int,
    non_embedding_count: int,
    gradient: FloatPointer,
    fixed_point_sums: Int64Pointer,
    fixed_point_scale: FloatPointer,
    square_sums: FloatPointer,
    weights: FloatPointer,
    first_moments: FloatPointer,
    second_moments: FloatPointer,
    gradient_norms: FloatPointer,
) -> None:
    """Clip the gradient to `clip_norm`, update `weights` by Adam, and zero `fixed_point_sums`.

    The learning rates in `scalar_table` already include Adam's bias correction.
    """
    shared, total = cuda.shared.array(BLOCK_SIZE, np.float32), ZERO
    for block in range(get_thread_id(), cuda.gridDim.x, BLOCK_SIZE):
        total += square_sums[block]
    norm = np.float32(math.sqrt(block_reduce_sum(shared, total)))
    row_offset = step_row[STEP_INDEX] * SCALARS_PER_STEP
    if cuda.blockIdx.x + get_thread_id() == 0:
        gradient_norms[step_row[STEP_INDEX]] = norm
    clip_factor = clip_norm / norm if ZERO < clip_norm < norm else ONE
    start = cuda.blockIdx.x * BLOCK_SIZE + get_thread_id()
    for i in range(start, trainable_count, cuda.gridDim.x * BLOCK_SIZE):
        if i < non_embedding_count:
            g, rate = gradient[i], scalar_table[row_offset + LEARNING_RATE]
            decay = scalar_table[row_offset + WEIGHT_DECAY]
        else:
            fixed_point = fixed_point_sums[i - non_embedding_count]
            g = np.float32(fixed_point) * fixed_point_scale[0]
            rate, decay = scalar_table[row_offset + EMBEDDING_RATE], ZERO
            if fixed_point:
                fixed_point_sums[i - non_embedding_count] = 0
        g *= clip_factor
        m = first_moments[i] + (g - first_moments[i]) * _ONE_MINUS_BETA_1
        v = second_moments[i] + (g * g - second_moments[i]) * _ONE_MINUS_BETA_2
        weights[i] -= weights[i] * decay + m * rate / (math.sqrt(v) + _EPSILON)
        first_moments[i], second_moments[i] = m, v
