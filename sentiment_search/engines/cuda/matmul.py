"""A dense layer's three matmuls. `weights` is [input_dim + 1, output_dim], with the bias last.

`row_count` points to the batch's number of tokens or texts. A block computes one output tile at a
time, and each of its threads an 8 x 4 register tile.
"""

import numpy as np

from sentiment_search.engines.cuda.intrinsics import (
    ALIGNMENT,
    ZERO,
    Array,
    FloatPointer,
    Int64Pointer,
    Kernel,
    cuda,
    inlined,
)
from sentiment_search.engines.cuda.launch_config import TILE_K, TILE_SIZE

_THREAD_M, _THREAD_N = _REGISTER_TILE = (8, 4)
_THREADS_PER_ROW = TILE_SIZE // _THREAD_N
_BLOCK_SIZE = TILE_SIZE // _THREAD_M * _THREADS_PER_ROW
_LOADS_PER_THREAD = TILE_SIZE * TILE_K // _BLOCK_SIZE
_SHARED_TILE = (TILE_K, TILE_SIZE + 4)  # the padding reduces bank conflicts


@inlined
def _get_thread_id() -> int:
    return int(cuda.threadIdx.x & (_BLOCK_SIZE - 1))  # lets the compiler bound the index


@inlined
def _load_tile(
    tile: Array, matrix: FloatPointer, start: int, stride: int, k: int, n: int, transposed: bool
) -> None:
    """Copy [k, n] from `matrix[start:]`, or [n, k] if `transposed`, to the zero-padded `tile`."""
    for load in range(_LOADS_PER_THREAD):
        index = _get_thread_id() + load * _BLOCK_SIZE
        p = index % TILE_K if transposed else index // TILE_SIZE
        q = index // TILE_K if transposed else index % TILE_SIZE
        source = start + (q * stride + p if transposed else p * stride + q)
        tile[p, q] = matrix[source] if p < k and q < n else ZERO


@inlined
def _zero_tile(sums: Array) -> None:
    for i in range(_THREAD_M):
        for j in range(_THREAD_N):
            sums[i, j] = ZERO


@inlined
def _multiply_tiles(sums: Array, a_tile: Array, b_tile: Array) -> None:
    """Add this thread's register tile of `a_tile.T @ b_tile` to `sums`."""
    row = _get_thread_id() // _THREADS_PER_ROW * _THREAD_M
    column = _get_thread_id() % _THREADS_PER_ROW * _THREAD_N
    for p in range(TILE_K):
        for i in range(_THREAD_M):
            for j in range(_THREAD_N):
                sums[i, j] += a_tile[p, row + i] * b_tile[p, column + j]


@inlined
def _store_tile(sums: Array, matrix: FloatPointer, start: int, stride: int, m: int, n: int) -> None:
    """Write this thread's `sums` to the [m, n] submatrix at `matrix[start]`."""
    row = _get_thread_id() // _THREADS_PER_ROW * _THREAD_M
    column = _get_thread_id() % _THREADS_PER_ROW * _THREAD_N
    for i in range(_THREAD_M):
        for j in range(_THREAD_N):
            if row + i < m and column + j < n:
                matrix[start + (row + i) * stride + column + j] = sums[i, j]


def _build_matmul_kernel(name: str, *, backward: bool) -> Kernel:
    def matmul(
        row_count: Int64Pointer,
        k: int,
        n: int,
        a: FloatPointer,
        weights: FloatPointer,
        c: FloatPointer,
    ) -> None:
        a_tile = cuda.shared.array(_SHARED_TILE, np.float32, alignment=ALIGNMENT)
        b_tile = cuda.shared.array(_SHARED_TILE, np.float32, alignment=ALIGNMENT)
        sums, n0 = cuda.local.array(_REGISTER_TILE, np.float32), cuda.blockIdx.y * TILE_SIZE
        for m0 in range(cuda.blockIdx.x * TILE_SIZE, row_count[0], cuda.gridDim.x * TILE_SIZE):
            _zero_tile(sums)
            for k0 in range(0, k, TILE_K):
                _load_tile(a_tile, a, m0 * k + k0, k, k - k0, row_count[0] - m0, True)
                start = n0 * k + k0 if backward else k0 * n + n0
                _load_tile(b_tile, weights, start, k if backward else n, k - k0, n - n0, backward)
                cuda.syncthreads()
                _multiply_tiles(sums, a_tile, b_tile)
                cuda.syncthreads()
            if not backward:
                for j in range(_THREAD_N):
                    column = n0 + _get_thread_id() % _THREADS_PER_ROW * _THREAD_N + j
                    bias = weights[k * n + min(column, n - 1)]
                    for i in range(_THREAD_M):
                        sums[i, j] += bias
            _store_tile(sums, c, m0 * n + n0, n, row_count[0] - m0, n - n0)

    return Kernel(name, matmul, (_BLOCK_SIZE, 1))


def _dense_backward_weights(
    row_count: Int64Pointer,
    m: int,
    n: int,
    has_bias: int,
    a: FloatPointer,
    b: FloatPointer,
    c: FloatPointer,
    partial_sum_stride: int,
) -> None:
    a_tile = cuda.shared.array(_SHARED_TILE, np.float32, alignment=ALIGNMENT)
    b_tile = cuda.shared.array(_SHARED_TILE, np.float32, alignment=ALIGNMENT)
    sums = cuda.local.array(_REGISTER_TILE, np.float32)
    bias_sums = cuda.local.array(_THREAD_N, np.float32)
    z, z_count, n_tiles = cuda.blockIdx.z, cuda.gridDim.z, (n + TILE_SIZE - 1) // TILE_SIZE
    m0, n0 = cuda.blockIdx.y // n_tiles * TILE_SIZE, cuda.blockIdx.y % n_tiles * TILE_SIZE
    block_rows = (row_count[0] + cuda.gridDim.x * TILE_K - 1) // (cuda.gridDim.x * TILE_K) * TILE_K
    end = min(row_count[0], (cuda.blockIdx.x + 1) * block_rows)
    column = _get_thread_id() * _THREAD_N
    reduces_bias = has_bias > 0 and m0 == 0 and column < TILE_SIZE
    _zero_tile(sums)
    for j in range(_THREAD_N):
        bias_sums[j] = ZERO
    for k0 in range(cuda.blockIdx.x * block_rows, end, TILE_K):
        _load_tile(a_tile, a, (k0 * z_count + z) * m + m0, z_count * m, end - k0, m - m0, False)
        _load_tile(b_tile, b, (k0 * z_count + z) * n + n0, z_count * n, end - k0, n - n0, False)
        cuda.syncthreads()
        _multiply_tiles(sums, a_tile, b_tile)
        if reduces_bias:
            for p in range(TILE_K):
                for j in range(_THREAD_N):
                    bias_sums[j] += b_tile[p, column + j]
        cuda.syncthreads()
    start = cuda.blockIdx.x * partial_sum_stride + z * (m + has_bias) * n + n0
    _store_tile(sums, c, start + m0 * n, n, m - m0, n - n0)
    for j in range(_THREAD_N):
        if reduces_bias and n0 + column + j < n:
            c[start + m * n + column + j] = bias_sums[j]


dense_forward = _build_matmul_kernel("dense_forward", backward=False)
"""c [rows, n] = a [rows, k] @ weights + bias."""
dense_backward_data = _build_matmul_kernel("dense_backward_data", backward=True)
"""c [rows, n] = a [rows, k] @ weights.T."""
dense_backward_weights = Kernel("dense_backward_weights", _dense_backward_weights, (_BLOCK_SIZE, 1))
"""c[z] [m + has_bias, n] = a[:, z].T @ b[:, z], where z is `blockIdx.z`.

Split-K: each `blockIdx.x` reduces a range of the rows, and writes that partial sum at offset
`blockIdx.x` * `partial_sum_stride` in c.
"""
