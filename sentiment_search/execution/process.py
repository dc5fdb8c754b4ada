"""The coordinator's handle of a worker process, and the jobs that are assigned to it."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from loky.backend import get_context

from sentiment_search.engines.devices import Device, MemoryEstimate
from sentiment_search.execution import worker

# Each worker has its own cores, so multithreaded libraries would oversubscribe the host.
_BASE_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
_GPU_ENVIRONMENT = _BASE_ENVIRONMENT | {"CUDA_DEVICE_MAX_CONNECTIONS": "32"}  # a queue per stream
_CPU_ENVIRONMENT = _BASE_ENVIRONMENT | {"CUDA_VISIBLE_DEVICES": "-1"}
_STARTUP_GRACE_SECONDS = 600  # to import libraries, and to compile the kernels on first use


@dataclass(kw_only=True, eq=False)
class Job:
    """The scheduling state of a task, from its submission to its outcome."""

    slot: int
    task: worker.Task
    tier: int = 0
    """The index in `Scheduler.tiers` of the engine that runs the task."""
    memory: MemoryEstimate | None = None
    """The task's estimated memory use on the engine of `tier`."""
    idle_seconds: float = 0
    """The time since the task's last message or heartbeat."""

    def advance_tier(self) -> None:
        """Fall back to the next engine."""
        self.tier, self.memory = self.tier + 1, None


class WorkerProcess:
    """Starts a worker for `device`. If `is_helper`, the worker loads no engine."""

    def __init__(self, device: Device, is_helper: bool, log_path: Path) -> None:
        self.jobs: dict[int, Job] = {}  # keyed by slot
        self.is_ready = False
        """Whether the worker has initialized its device."""
        self.idle_seconds = -float(_STARTUP_GRACE_SECONDS)
        """The time since the last startup heartbeat. It starts negative, as a grace period."""
        self._log_path, self._allocation = log_path, worker.ResourceAllocation()
        # loky does not import the user's script again, so the script needs no main guard.
        context = get_context("loky")
        self.connection, child_connection = context.Pipe()
        self._process = context.Process(
            target=worker.run_worker,
            args=(child_connection, device, is_helper, log_path, os.getpid()),
            env=_CPU_ENVIRONMENT if device.gpu_index is None else _GPU_ENVIRONMENT,
            daemon=True,
        )
        self._process.start()
        child_connection.close()

    def assign_job(self, job: Job) -> None:
        """Send `job` to the worker, which starts the job once its device is initialized."""
        self.jobs[job.slot], job.idle_seconds = job, 0
        self._send_message(job.slot, job.task)

    def set_allocation(self, *, core_count: int = 1, gpu_task_count: int = 1) -> None:
        """Send the worker its `ResourceAllocation`, if that has changed."""
        allocation = worker.ResourceAllocation(core_count, gpu_task_count)
        if allocation != self._allocation:
            self._allocation = allocation
            self._send_message(None, allocation)

    def iter_messages(self) -> Iterator[tuple[int | None, Any]]:
        """Yield (slot, message) pairs except heartbeats, and a `TaskFailure` if the worker died."""
        try:
            while self.connection.poll():
                slot, message = self.connection.recv()
                self.jobs.get(slot, self).idle_seconds = 0  # the worker's if slot is None
                if message != worker.HEARTBEAT:
                    yield slot, message
        except EOFError, OSError:
            self._process.join(5)  # sets `exitcode`
            exit_code = self._process.exitcode
            hint = ", as when memory runs out: try fewer --workers" if exit_code == -9 else ""
            cause = f"The worker process ended with exit code {exit_code}{hint}."
            yield None, self.create_failure(cause)

    def create_failure(self, cause: str) -> worker.TaskFailure:
        """Return a worker failure with `cause`, and the end of the worker's log as its details."""
        log = self._log_path.read_text(errors="replace") if self._log_path.exists() else ""
        return worker.TaskFailure(cause=cause, details=log[-4000:], source="worker")

    def kill(self) -> None:
        """Kill the process, and close its connection."""
        with contextlib.suppress(psutil.NoSuchProcess):
            psutil.Process(self._process.pid).kill()
        self._process.join(5)  # a process that is blocked in a GPU driver may never exit
        self.connection.close()

    def _send_message(self, slot: int | None, message: object) -> None:
        with contextlib.suppress(OSError):  # `iter_messages` reports a dead worker
            self.connection.send((slot, message))
