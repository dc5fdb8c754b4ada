"""Memory for the kernels: aligned, and reused from step to step to avoid page faults."""

import math

import numpy as np

from sentiment_search.engines.cpu.simd import LANES

_GROWTH_FACTOR = 1.25


def pad_width(width: int) -> int:
    """Round `width` up to a multiple of `LANES`."""
    return -(-width // LANES) * LANES


def allocate_aligned_zeros(*shape: int) -> np.ndarray:
    """Allocate cache-line-aligned float32 zeros of `shape`, followed by `LANES` spare floats."""
    size = math.prod(shape)
    memory = np.zeros(size + 2 * LANES, np.float32)
    offset = -memory.ctypes.data // 4 % LANES
    return memory[offset : offset + size].reshape(shape)


class Workspace:
    """One thread's scratch matrices. The same `name` and `width` give the same memory."""

    def __init__(self, vocabulary_size: int) -> None:
        self.word_index_table = np.full(vocabulary_size, -1, np.int32)
        self._matrices: dict[tuple[object, int], np.ndarray] = {}

    def get_matrix(self, name: object, row_count: int, width: int) -> np.ndarray:
        """Return an uninitialized [row_count, width] matrix."""
        return self._get_buffer(name, row_count, width)[:row_count, :width]

    def get_zeroed_matrix(self, name: object, row_count: int, width: int) -> np.ndarray:
        """Return a [row_count, width] matrix of zeros."""
        rows = self._get_buffer(name, row_count, width)[:row_count]
        rows.view(np.uint8).fill(0)  # NumPy fills contiguous bytes with a fast memset
        return rows[:, :width]

    def _get_buffer(self, name: object, row_count: int, width: int) -> np.ndarray:
        matrix = self._matrices.get((name, width))
        if matrix is None or len(matrix) < row_count:
            # Long rows that start a power of two apart would compete for the same cache sets.
            stride = width + LANES if width % 128 == 0 else width
            matrix = allocate_aligned_zeros(int(row_count * _GROWTH_FACTOR), stride)
            self._matrices[name, width] = matrix
        return matrix
