"""Gathers, scatter-adds, zeroes and prefetches the rows of a matrix."""

import numpy as np

from sentiment_search.engines.cpu.compiler import inlined, kernel
from sentiment_search.engines.cpu.simd import (
    LANES,
    Pointer,
    accumulate_vector,
    get_pointer,
    get_row_stride,
    load,
    prefetch,
    store,
)

_PREFETCH_DISTANCE = 8  # rows


@inlined
def get_prefetch_row(indices: np.ndarray, position: int) -> int:
    """Return the row to prefetch while `indices[position]` is processed."""
    next_position = position + _PREFETCH_DISTANCE
    return int(indices[next_position if next_position < indices.shape[0] else position])


@inlined
def get_row_span(matrix: np.ndarray, first_row: int, row_count: int) -> tuple[Pointer, int]:
    """Return the address and float count of `row_count` rows from `first_row`, unchecked."""
    return get_pointer(matrix, first_row, 0), row_count * get_row_stride(matrix)


@inlined
def prefetch_rows(matrix: np.ndarray, first_row: int, row_count: int) -> None:
    """Prefetch `row_count` rows from `first_row`, which may be out of bounds."""
    for j in range(0, matrix.shape[1], LANES):
        for row in range(first_row, first_row + row_count):
            prefetch(get_pointer(matrix, row, j), 0)


@inlined
def zero_rows(matrix: np.ndarray) -> None:
    """Fill `matrix` with zeros."""
    for row in range(matrix.shape[0]):
        for j in range(0, matrix.shape[1], LANES):
            store(get_pointer(matrix, row, j), 0, 0.0)


@inlined
def scatter_add_range(
    source: np.ndarray, indices: np.ndarray, first_row: int, row_count: int, target: np.ndarray
) -> None:
    """Add `source[i]` to `target[indices[first_row + i]]` for each `i` below `row_count`."""
    for i in range(row_count):
        target_row = get_pointer(target, indices[first_row + i], 0)
        prefetch_pointer = get_pointer(target, get_prefetch_row(indices, first_row + i), 0)
        for j in range(0, target.shape[1], LANES):
            prefetch(prefetch_pointer, j)
            accumulate_vector(target_row, j, load(get_pointer(source, i, 0), j))


@kernel("void(f4[:, :], i4[::1], f4[:, :])")
def scatter_add_rows(source: np.ndarray, indices: np.ndarray, target: np.ndarray) -> None:
    """target[indices] += source, summing over repeated indices."""
    scatter_add_range(source, indices, 0, indices.shape[0], target)


@kernel("void(f4[:, :], i4[::1], f4[:, :])")
def gather_rows(source: np.ndarray, indices: np.ndarray, target: np.ndarray) -> None:
    """target = source[indices]."""
    for i in range(indices.shape[0]):
        source_row = get_pointer(source, indices[i], 0)
        prefetch_pointer = get_pointer(source, get_prefetch_row(indices, i), 0)
        for j in range(0, source.shape[1], LANES):
            prefetch(prefetch_pointer, j)
            store(get_pointer(target, i, 0), j, load(source_row, j))
