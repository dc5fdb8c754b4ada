"""Types, decorators and device functions that work both in the compiler and in the simulator.

A kernel's annotations are its signature: pointers, `int` for int64 and `float` for float32.
Constants are `np.float32`, since a Python float would promote an expression to float64.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, get_args

import numpy as np

from sentiment_search.engines.cuda.launch_config import (
    BLOCK_DIM_X,
    BLOCK_DIM_Y,
    BLOCK_SIZE,
    SIMULATED,
)

if SIMULATED:
    from numba.cuda.simulator.kernel import _get_kernel_context

    class _KernelContextProxy:
        """Forwards to the running kernel's `cuda`. numba's own swap of that global has a race."""

        def __getattr__(self, name: str) -> Any:
            return getattr(_get_kernel_context(), name)

    cuda: Any = _KernelContextProxy()
    exp: Any = np.exp  # math.exp raises on overflow, where a GPU returns infinity
    divide: Any = np.divide

    def _as_array(pointer: Any, _: int) -> Any:
        return pointer
else:
    import numba_cuda_mlir.cuda

    cuda = numba_cuda_mlir.cuda
    # The compiler ignores `fastmath` for targets before sm_100, so use the fast variants directly.
    exp, divide = cuda.libdevice.fast_expf, cuda.libdevice.fast_fdividef
    _as_array = cuda.carray

FloatPointer = Annotated[Any, np.float32]
Int64Pointer = Annotated[Any, np.int64]
Int32Pointer = Annotated[Any, np.int32]
Array = Any
"""An array in a block's shared memory, or in a thread's registers."""

_SCALAR_DTYPES: dict[type, type[np.generic]] = {int: np.int64, float: np.float32}
ZERO, ONE, TWO = np.float32(0), np.float32(1), np.float32(2)
ALIGNMENT = None if SIMULATED else 16  # bytes, for vectorized loads from shared memory


@dataclass(frozen=True)
class Kernel:
    """A kernel's Python `function`, with its entry point's `name` and its block dimensions."""

    name: str
    function: Callable[..., None]
    block_dim: tuple[int, int]

    @cached_property
    def parameters(self) -> list[tuple[type[np.generic], bool]]:
        """Each parameter's scalar type, and whether it is a pointer, from its annotation."""
        return [
            (_SCALAR_DTYPES[hint], False) if hint in _SCALAR_DTYPES else (get_args(hint)[1], True)
            for name, hint in inspect.get_annotations(self.function).items()
            if name != "return"
        ]


def kernel(function: Callable[..., None]) -> Kernel:
    """Declare `function` a kernel with the default block dimensions."""
    return Kernel(function.__name__, function, (BLOCK_DIM_X, BLOCK_DIM_Y))


def inlined(function: Callable[..., Any]) -> Any:
    """Declare `function` a device function that is always inlined."""
    return function if SIMULATED else cuda.jit(device=True, inline="always")(function)


@inlined
def atomic_add(pointer: Int64Pointer, index: int, value: int) -> None:
    """Add `value` to `pointer[index]`."""
    cuda.atomic.add(_as_array(pointer, index + 1), index, value)


@inlined
def get_thread_id() -> int:
    """Return this thread's linear index in a block of the default dimensions."""
    return int(cuda.threadIdx.y * BLOCK_DIM_X + cuda.threadIdx.x)


_LEVEL_COUNT = BLOCK_SIZE.bit_length()


@inlined
def block_reduce_sum(shared: Array, value: Any) -> Any:
    """Return the sum of `value` over a block's `BLOCK_SIZE` threads. `shared` is scratch space."""
    thread_id = get_thread_id()
    shared[thread_id] = value
    cuda.syncthreads()
    for level in range(1, _LEVEL_COUNT):
        stride = BLOCK_SIZE >> level
        if thread_id < stride:
            shared[thread_id] += shared[thread_id + stride]
        cuda.syncthreads()
    return shared[0]
