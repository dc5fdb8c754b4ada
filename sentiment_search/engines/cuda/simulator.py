"""A device that runs kernels in numba's CUDA simulator, for `NUMBA_ENABLE_CUDASIM=1`."""

import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import psutil
from numba import cuda
from numba.cuda.simulator.kernel import BlockManager, BlockThread
from numba.cuda.simulator.kernelapi import FakeCUDAShared

from sentiment_search.engines.cuda.stream import Buffer, Launch

_LAUNCH_LOCK = threading.Lock()  # the simulator keeps the running kernel in a global
_BARRIER_TIMEOUT_SECONDS = 60  # expires if only some threads of a block reach a `syncthreads`


class _CheckedPointer:
    """Bounds-checks access to `array`, and stops the simulator from copying it at each launch."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    def __getitem__(self, index: int) -> Any:
        return self._array[index if index >= 0 else len(self._array)]

    def __setitem__(self, index: int, value: Any) -> None:
        self._array[index if index >= 0 else len(self._array)] = value


def _get_shared_array(shared: Any, shape: Any, dtype: Any, alignment: None = None) -> Any:
    """Replace `FakeCUDAShared.array`, in which a race can give two threads different arrays."""
    line = sys._getframe(1).f_lineno
    return shared._allocations.setdefault(line, np.full(shape, np.nan, dtype))


def _run_block(manager: Any, block_index: tuple[int, ...], *arguments: Any) -> None:
    """Replace `BlockManager.run`, which implements `syncthreads` by slow busy-waiting."""
    thread_indices = list(np.ndindex(*manager._block_dim))
    barrier = threading.Barrier(len(thread_indices), timeout=_BARRIER_TIMEOUT_SECONDS)
    errors = []

    def run_thread() -> None:
        try:
            manager._f(*arguments)
        except Exception as error:
            errors.append(error)
            barrier.abort()

    threads = [BlockThread(run_thread, manager, block_index, i, False) for i in thread_indices]
    for thread in threads:
        thread.syncthreads = barrier.wait
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]


def _to_array(buffer: Buffer) -> np.ndarray:
    return np.frombuffer(buffer.allocation, buffer.dtype, buffer.count, buffer.offset)


def _convert_argument(value: Buffer | int | float) -> Any:
    if isinstance(value, Buffer):
        return _CheckedPointer(_to_array(value))
    return np.float32(value) if isinstance(value, float) else int(value)


class SimulatedDevice:
    """Implements both `CudaDevice`'s interface and `Stream`, in host memory."""

    name = "numba's simulator"

    def __init__(self, gpu_index: int) -> None:
        FakeCUDAShared.array, BlockManager.run = _get_shared_array, _run_block
        warnings.filterwarnings("ignore", category=RuntimeWarning, module=__package__)  # overflows

    def get_free_bytes(self) -> int:
        """Return the host's available memory in bytes."""
        return int(psutil.virtual_memory().available)

    def create_stream(self) -> Self:
        """Return this object, whose operations are synchronous."""
        return self

    def allocate(self, byte_count: int) -> np.ndarray:
        """Return `byte_count` bytes that read as NaN, which exposes uninitialized reads."""
        return np.full(byte_count, 0xFF, np.uint8)

    def free(self, allocation: np.ndarray) -> None:
        """Do nothing: `allocation` is garbage-collected."""

    def upload(self, buffer: Buffer, array: np.ndarray) -> None:
        """Copy `array` to `buffer`."""
        _to_array(buffer)[:] = array

    def download(self, buffer: Buffer) -> np.ndarray:
        """Return a copy of `buffer`."""
        return _to_array(buffer).copy()

    def launch_graph(
        self, launches: Sequence[Launch], repeat_count: int, on_progress: Callable[[], object]
    ) -> None:
        """Run `launches` in order, `repeat_count` times, and call `on_progress` after each."""
        for launch in list(launches) * repeat_count:
            with _LAUNCH_LOCK:
                kernel = cuda.jit(launch.kernel.function)[launch.grid_dim, launch.kernel.block_dim]
                kernel(*map(_convert_argument, launch.arguments))
            on_progress()

    def close(self) -> None:
        """Do nothing: there is no stream to destroy."""
