"""The host's CPU time for each trial on the CUDA engine. It needs no GPU.

All trials of a GPU share one interpreter, so this time limits a sweep however fast the kernels are.
"""

import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.gpu import create_study_tasks
from sentiment_search.engines.cuda.engine import CudaEngine
from sentiment_search.engines.cuda.stream import Buffer, Launch
from sentiment_search.engines.devices import Device
from sentiment_search.engines.interface import HostCallbacks, ResumableEngine
from sentiment_search.execution.worker import GpuClock, TaskContext
from sentiment_search.study.trial import Hyperparameters

_RANDOM_VALUES = np.random.default_rng(0).normal(0, 0.1, 2**21).astype(np.float32)


class NullStream:
    """Runs no kernel, and downloads random numbers."""

    def allocate(self, byte_count: int) -> int:
        """Return a null address."""
        return 0

    def free(self, allocation: int) -> None:
        """Do nothing."""

    def upload(self, buffer: Buffer, array: np.ndarray) -> None:
        """Do nothing."""

    def download(self, buffer: Buffer) -> np.ndarray:
        """Return a new array of `buffer.count` random numbers."""
        return _RANDOM_VALUES[: buffer.count].copy()

    def launch_graph(
        self, launches: Sequence[Launch], repeat_count: int, on_progress: Callable[[], object]
    ) -> None:
        """Do nothing."""

    def close(self) -> None:
        """Do nothing."""


class NullDevice(Device):
    """Creates the `cuda` engine on a `NullStream`."""

    def create_engine(
        self, hyperparameters: Hyperparameters, weights: Sequence[np.ndarray], host: HostCallbacks
    ) -> ResumableEngine:
        """Return an engine with `weights`, without a parity check."""
        return CudaEngine(hyperparameters, weights, host, NullStream())


def measure_host_time() -> None:
    """Print the core-seconds for each trial of the study `imdb`, as a worker runs it."""
    context = TaskContext(NullDevice("cuda", 0), lambda _: None, GpuClock())
    seconds = []
    with tempfile.TemporaryDirectory() as directory, threadpool_limits(1):
        tasks = list(create_study_tasks(Path(directory)).values())
        for task in [tasks[0], *tasks]:  # the first call loads the CPU kernels
            start_time = time.process_time()
            task(context)
            seconds.append(time.process_time() - start_time)
            (task.work_directory / "checkpoint").unlink(missing_ok=True)
    print(
        f"With a stream that does nothing, the host spends {np.mean(seconds[1:]):.3f} core-seconds "
        f"on each of {len(tasks)} trials (at most {max(seconds[1:]):.3f})."
    )
