"""The interface of a CUDA stream, real or simulated: allocations, copies and kernel launches."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from sentiment_search.engines.cuda.intrinsics import Kernel


@dataclass(frozen=True)
class Buffer:
    """A view of `count` elements of device memory."""

    allocation: Any  # a return value of `Stream.allocate`
    offset: int  # in bytes
    count: int
    dtype: np.dtype[Any]

    def __getitem__(self, indices: slice) -> Self:
        start, stop, _ = indices.indices(self.count)
        offset = self.offset + start * self.dtype.itemsize
        return dataclasses.replace(self, offset=offset, count=stop - start)


@dataclass(frozen=True)
class Launch:
    """A kernel with its grid dimensions and its arguments."""

    kernel: Kernel
    grid_dim: tuple[int, ...]
    arguments: tuple[Buffer | int | float, ...]


class Stream(Protocol):
    """One trial's ordered queue of GPU operations. Different streams run concurrently."""

    def allocate(self, byte_count: int) -> Any:
        """Return an allocation of `byte_count` bytes of device memory."""

    def free(self, allocation: Any) -> None:
        """Free an `allocation` that `allocate` returned."""

    def upload(self, buffer: Buffer, array: np.ndarray) -> None:
        """Copy a flat `array` to a `buffer` of the same size and dtype."""

    def download(self, buffer: Buffer) -> np.ndarray:
        """Synchronize the stream, and return a host copy of `buffer`."""

    def launch_graph(
        self, launches: Sequence[Launch], repeat_count: int, on_progress: Callable[[], object]
    ) -> None:
        """Run `launches` in order, `repeat_count` times, and call `on_progress` periodically."""

    def close(self) -> None:
        """Destroy the stream."""
