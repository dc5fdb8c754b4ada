"""A subprocess for the `cuda` engine: on the GPU, or in numba's simulator if there is none."""

import contextlib
import functools
import os
import resource
from unittest import mock

import loky

from sentiment_search.engines.gpu_discovery import count_gpus

_SIMULATOR_ADDRESS_SPACE_BYTES = 16 * 2**30  # each simulated thread has a stack


@functools.cache
def has_gpu():
    with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES=os.environ["TESTS_GPUS"]):
        return count_gpus(60)[0] > 0


def _limit_address_space():
    resource.setrlimit(resource.RLIMIT_AS, (_SIMULATOR_ADDRESS_SPACE_BYTES,) * 2)


@contextlib.contextmanager
def start_gpu_process():
    """Yield `call(function, *arguments)`, which returns the result of that call in the process."""
    options = {"env": {"NUMBA_ENABLE_CUDASIM": "1"}, "initializer": _limit_address_space}
    if has_gpu():
        options = {"env": {"CUDA_VISIBLE_DEVICES": os.environ["TESTS_GPUS"]}}
    executor = loky.ProcessPoolExecutor(1, **options)
    try:
        yield lambda *call: executor.submit(*call).result(timeout=300)
    finally:
        executor.shutdown(kill_workers=True)
