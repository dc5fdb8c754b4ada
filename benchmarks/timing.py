"""Times an implementation's training steps with every core busy."""

import multiprocessing
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any
from unittest import mock

from benchmarks import smoke
from benchmarks.implementations import Batch, Step
from sentiment_search.environment import suppress_native_stderr
from sentiment_search.study.trial import Hyperparameters

_MIN_SECONDS = smoke.choose(2.5, 0.01)
_SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"), "1"
)
# malloc keeps freed memory, so the peers take no page faults for large temporaries.
_MALLOC_ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}
_start_barrier: Any = None


class PinnedProcessPool(ProcessPoolExecutor):
    """Processes that all train the same model at once; several are each pinned to a core."""

    def __init__(self, process_count: int, *, peer: bool, library_threads: bool = False) -> None:
        context = multiprocessing.get_context("spawn")
        super().__init__(process_count, context, _set_barrier, (context.Barrier(process_count),))
        self._process_count = process_count
        environment = ({} if library_threads else _SINGLE_THREAD_ENVIRONMENT) | (
            _MALLOC_ENVIRONMENT if peer else {}
        )
        with mock.patch.dict(os.environ, environment):
            list(self.map(_pin_to_cores, range(process_count), [process_count] * process_count))

    def measure_rounds_per_second(
        self, build: Callable[..., Step], settings: Hyperparameters, batches: Sequence[Batch]
    ) -> float:
        """Return the passes over `batches` per second, summed over processes, after a warm-up."""
        futures = [
            self.submit(_time_rounds, build, settings, batches) for _ in range(self._process_count)
        ]
        return sum(future.result() for future in futures)


def _set_barrier(barrier: Any) -> None:
    global _start_barrier
    _start_barrier = barrier


def _pin_to_cores(index: int, process_count: int) -> None:
    if process_count > 1 and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[index]])
    _start_barrier.wait()


def _time_rounds(
    build: Callable[..., Step], settings: Hyperparameters, batches: Sequence[Batch]
) -> float:
    with suppress_native_stderr():
        step = build(settings, batches[0])
        for batch in batches:
            step(*batch)
    _start_barrier.wait()
    start_time, round_count = time.perf_counter(), 0
    while time.perf_counter() - start_time < _MIN_SECONDS:
        for batch in batches:
            step(*batch)
        round_count += 1
    return round_count / (time.perf_counter() - start_time)
