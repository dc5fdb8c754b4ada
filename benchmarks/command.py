"""Times commands and sweeps as a user runs them, each sweep in a new store."""

import contextlib
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import loky
import pandas as pd

from benchmarks import in_process, smoke
from sentiment_search.environment import get_cache_directory

COMMAND = ("-m", "sentiment_search")


@dataclass(frozen=True, kw_only=True)
class SweepMeasurement:
    """A sweep's durations and stdout, and its trials' metrics and parameters by start time."""

    seconds: float
    recorded_seconds: float
    """From the start of the command to the end time of the last recorded trial."""
    report_seconds: float
    output: str
    trials: pd.DataFrame


def time_command(*arguments: object, cwd: str) -> tuple[float, str]:
    """Run Python with `arguments`, in smoke mode in this process. Return seconds and stdout."""
    environment = dict(os.environ)
    environment.pop("MLFLOW_TRACKING_URI", None)
    start_time = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    if smoke.is_enabled():
        output = in_process.run_python(command[1:], cwd, environment)
        return time.perf_counter() - start_time, output
    process = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(process.stderr)
    return time.perf_counter() - start_time, process.stdout


def time_call(function: Callable[..., object], *arguments: object) -> float:
    """Call `function` with `arguments` in this process, and return the elapsed seconds."""
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


def measure_sweep(study: Path, *options: str, report: bool = False) -> SweepMeasurement:
    """Time `sweep` of the file `study` with `options` in a new store, and optionally `report`."""
    from mlflow import MlflowClient

    with tempfile.TemporaryDirectory() as directory:
        start_time = time.time()
        seconds, output = time_command(*COMMAND, "sweep", study, *options, cwd=directory)
        report_seconds = (
            time_command(*COMMAND, "report", study, cwd=directory)[0] if report else math.nan
        )
        client = MlflowClient(f"sqlite:///{directory}/mlruns/mlflow.db")
        experiment_id = client.get_experiment_by_name(study.stem).experiment_id
        runs = client.search_runs(
            [experiment_id], "tags.status = 'finished'", order_by=["start_time"]
        )
        rows = [run.data.params | run.data.metrics for run in runs]
    return SweepMeasurement(
        seconds=seconds,
        recorded_seconds=max(run.info.end_time for run in runs) / 1000 - start_time,
        report_seconds=report_seconds,
        output=output,
        trials=pd.DataFrame(rows),
    )


@contextlib.contextmanager
def use_empty_cache() -> Iterator[Path]:
    """Give this process and its subprocesses an empty cache directory, and yield it.

    In smoke mode it shares the compiled kernels of the current cache.
    """
    with tempfile.TemporaryDirectory() as directory:
        if smoke.is_enabled():
            (kernels := get_cache_directory() / "kernels").mkdir(parents=True, exist_ok=True)
            Path(directory, "kernels").symlink_to(kernels)
        with mock.patch.dict(os.environ, SENTIMENT_SEARCH_CACHE=directory):
            yield Path(directory)


def create_executor() -> Executor:
    """Return a single-threaded process for each core, or in smoke mode one thread of this one."""
    if smoke.is_enabled():
        return ThreadPoolExecutor(1)
    return loky.ProcessPoolExecutor(env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"})
