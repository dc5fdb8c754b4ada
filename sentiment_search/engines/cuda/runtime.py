"""This process's CUDA devices, and the parity checks of their kernels."""

import functools
import threading
from collections.abc import Sequence

import numpy as np

from sentiment_search.engines.cuda.engine import CudaEngine
from sentiment_search.engines.cuda.launch_config import SIMULATED, TILE_SIZE, select_block_config
from sentiment_search.engines.interface import HostCallbacks
from sentiment_search.engines.parity import check_parity
from sentiment_search.study.trial import Hyperparameters

if SIMULATED:
    from sentiment_search.engines.cuda.simulator import SimulatedDevice as CudaDevice
else:
    from sentiment_search.engines.cuda.driver import CudaDevice  # type: ignore[assignment]

_TOLERANCE = 1e-3
_check_lock, _checked_layers = threading.Lock(), set[tuple[str, int]]()

get_device = functools.cache(CudaDevice)


def create_engine(
    gpu_index: int,
    hyperparameters: Hyperparameters,
    weights: Sequence[np.ndarray],
    host: HostCallbacks,
) -> CudaEngine:
    """Return an engine with `weights` on a new stream of the GPU `gpu_index`."""
    return CudaEngine(hyperparameters, weights, host, get_device(gpu_index).create_stream())


def check_kernels(gpu_index: int, cell: str, units: int, host: HostCallbacks) -> None:
    """Run the parity check of the kernels for `cell` and `units`, once in each process."""
    # Sizes that are one off the block and tile dimensions exercise the kernels' bounds checks.
    units, size = select_block_config(cell, units).max_units - 1, TILE_SIZE + 1
    if (cell, units) not in _checked_layers:
        with _check_lock:
            if (cell, units) not in _checked_layers:
                host.on_progress()
                factory = functools.partial(create_engine, gpu_index)
                check_parity(factory, host, cell, units, size=size, tolerance=_TOLERANCE)
                _checked_layers.add((cell, units))
