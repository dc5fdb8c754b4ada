"""The embedding's kernels. `blockIdx.x` is a text's index. `vectors` is [tokens, embedding_dim]."""

import math

import numpy as np

from sentiment_search.data.examples import UNKNOWN_ID
from sentiment_search.engines import dropout_rng
from sentiment_search.engines.cuda.intrinsics import (
    ZERO,
    FloatPointer,
    Int32Pointer,
    Int64Pointer,
    atomic_add,
    block_reduce_sum,
    cuda,
    get_thread_id,
    inlined,
    kernel,
)
from sentiment_search.engines.cuda.launch_config import BLOCK_DIM_X, BLOCK_DIM_Y, BLOCK_SIZE
from sentiment_search.engines.cuda.step_table import (
    DROPOUT_KEY,
    PERTURBATION_NORM,
    SCALARS_PER_STEP,
    STEP_INDEX,
    TEXT_COUNT,
)
from sentiment_search.engines.dropout_rng import BROADCAST_INDEX, EMBEDDING_POSITION
from sentiment_search.study.trial import GRADIENT_NORM_EPSILON

_EPSILON, _FIXED_POINT_RANGE = np.float32(GRADIENT_NORM_EPSILON), np.float32(2**61)
draw_integer = inlined(dropout_rng.draw_integer)


@kernel
def embed_tokens(
    step_row: Int64Pointer,
    offsets: Int64Pointer,
    starts: Int64Pointer,
    tokens: Int32Pointer,
    embedding: FloatPointer,
    vocabulary_size: int,
    embedding_dim: int,
    word_threshold: int,
    dropout_threshold: int,
    dropout_scale: float,
    ids: Int32Pointer,
    vectors: FloatPointer,
) -> None:
    """Gather the batch's `ids` and `vectors`, applying word dropout and embedding dropout."""
    text, key = cuda.blockIdx.x, step_row[DROPOUT_KEY]
    offset, first_t = offsets[text], cuda.blockIdx.y * BLOCK_DIM_Y + cuda.threadIdx.y
    for t in range(first_t, offsets[text + 1] - offset, cuda.gridDim.y * BLOCK_DIM_Y):
        word = tokens[starts[text] + t]
        if word >= vocabulary_size or draw_integer(key, text, t, BROADCAST_INDEX) < word_threshold:
            word = UNKNOWN_ID
        ids[offset + t] = word
        for j in range(cuda.threadIdx.x, embedding_dim, BLOCK_DIM_X):
            draw = draw_integer(key, word, EMBEDDING_POSITION, j)
            factor = dropout_scale if draw >= dropout_threshold else ZERO
            vectors[(offset + t) * embedding_dim + j] = embedding[word * embedding_dim + j] * factor


@kernel
def compute_text_norms(
    offsets: Int64Pointer, embedding_dim: int, d_vectors: FloatPointer, text_norms: FloatPointer
) -> None:
    """Write the L2 norm of each text's rows of `d_vectors` to `text_norms` [texts]."""
    shared, text, total = cuda.shared.array(BLOCK_SIZE, np.float32), cuda.blockIdx.x, ZERO
    start = offsets[text] * embedding_dim + get_thread_id()
    for i in range(start, offsets[text + 1] * embedding_dim, BLOCK_SIZE):
        total += d_vectors[i] * d_vectors[i]
    total = block_reduce_sum(shared, total)
    if get_thread_id() == 0:
        text_norms[text] = math.sqrt(total)


@kernel
def perturb_vectors(
    step_row: Int64Pointer,
    offsets: Int64Pointer,
    scalar_table: FloatPointer,
    embedding_dim: int,
    d_vectors: FloatPointer,
    text_norms: FloatPointer,
    vectors: FloatPointer,
) -> None:
    """Add each text's `d_vectors`, scaled to the step's perturbation norm, to its `vectors`."""
    text = cuda.blockIdx.x
    norm = scalar_table[step_row[STEP_INDEX] * SCALARS_PER_STEP + PERTURBATION_NORM]
    factor = norm / (text_norms[text] + _EPSILON)
    start = offsets[text] * embedding_dim + cuda.blockIdx.y * BLOCK_SIZE + get_thread_id()
    for i in range(start, offsets[text + 1] * embedding_dim, cuda.gridDim.y * BLOCK_SIZE):
        vectors[i] += d_vectors[i] * factor


@kernel
def scatter_gradient(
    step_row: Int64Pointer,
    offsets: Int64Pointer,
    ids: Int32Pointer,
    embedding_dim: int,
    dropout_threshold: int,
    dropout_scale: float,
    d_vectors: FloatPointer,
    text_norms: FloatPointer,
    fixed_point_sums: Int64Pointer,
    fixed_point_scale: FloatPointer,
) -> None:
    """Scatter-add `d_vectors` into `fixed_point_sums` [vocabulary_size, embedding_dim], by `ids`.

    Atomic float additions are not deterministic, so the sums are int64 multiples of
    `fixed_point_scale[0]`, which this kernel sets as small as possible without overflow: each text
    adds at most its gradient norm * sqrt(its token count) to a sum.
    """
    shared, sum_bound = cuda.shared.array(BLOCK_SIZE, np.float32), ZERO
    for i in range(get_thread_id(), step_row[TEXT_COUNT], BLOCK_SIZE):
        sum_bound += text_norms[i] * math.sqrt(np.float32(offsets[i + 1] - offsets[i]))
    sum_bound = block_reduce_sum(shared, sum_bound) + _EPSILON
    text, key = cuda.blockIdx.x, step_row[DROPOUT_KEY]
    to_fixed_point = _FIXED_POINT_RANGE / sum_bound
    offset, first_t = offsets[text], cuda.blockIdx.y * BLOCK_DIM_Y + cuda.threadIdx.y
    if text + first_t + cuda.threadIdx.x == 0:
        fixed_point_scale[0] = sum_bound * dropout_scale / _FIXED_POINT_RANGE
    for t in range(first_t, offsets[text + 1] - offset, cuda.gridDim.y * BLOCK_DIM_Y):
        word = ids[offset + t]
        for j in range(cuda.threadIdx.x, embedding_dim, BLOCK_DIM_X):
            value = d_vectors[(offset + t) * embedding_dim + j] * to_fixed_point
            draw = draw_integer(key, word, EMBEDDING_POSITION, j)
            if draw >= dropout_threshold and not math.isnan(value):
                atomic_add(fixed_point_sums, word * embedding_dim + j, np.int64(value))
