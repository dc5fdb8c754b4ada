"""A worker process's main loop: it runs tasks, and streams their messages to the coordinator.

Both directions send (slot, message) pairs. The slot is None for a message about the worker itself.
"""

import contextlib
import functools
import os
import queue
import signal
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal

import psutil

from sentiment_search.engines.devices import Device, initialize_device
from sentiment_search.engines.interface import HostCallbacks
from sentiment_search.environment import configure_process
from sentiment_search.errors import DeviceError, EngineError, UserError, detect_disk_full

HEARTBEAT = "heartbeat"
"""The message that a task, or the worker's initialization, is making progress."""

_POLL_SECONDS, _HEARTBEAT_SECONDS = 0.1, 0.5

Task = Callable[["TaskContext"], Any]


@dataclass(frozen=True)
class TaskSuccess:
    """The outcome of a task that returned `value`."""

    value: Any


@dataclass(frozen=True, kw_only=True)
class TaskFailure:
    """The outcome of a task that failed, with a one-line `cause` and a traceback or log."""

    cause: str
    details: str = ""
    source: Literal["task", "worker", "user", "device", "engine"] = "task"
    """The origin: an exception in the "task", a dead or hung "worker", or a `UserError` ("user").
    After a `DeviceError` ("device") or an `EngineError` ("engine"), the pool requeues the task."""


TaskOutcome = TaskSuccess | TaskFailure


@dataclass(frozen=True)
class ResourceAllocation:
    """A worker's current thread limit, and the number of tasks that share its GPU."""

    core_count: int = 1
    gpu_task_count: int = 1


class GpuClock:
    """Measures one task's GPU time: wall time divided by the number of tasks on the GPU."""

    def __init__(self) -> None:
        self.allocation = ResourceAllocation()
        self._state = 1, time.monotonic(), 0.0  # one tuple, so that updates are atomic

    def set_allocation(self, allocation: ResourceAllocation) -> None:
        """Store `allocation`, and divide the wall time from now on by its `gpu_task_count`."""
        self.allocation = allocation
        self._state = allocation.gpu_task_count, time.monotonic(), self.read_seconds()

    def read_seconds(self) -> float:
        """Return the GPU time since the clock was created."""
        task_count, start_time, prior_seconds = self._state
        return prior_seconds + (time.monotonic() - start_time) / task_count


class TaskContext:
    """A task's interface to its worker: the device, the clocks and the message channel."""

    def __init__(
        self, device: Device, send_message: Callable[[object], None], clock: GpuClock
    ) -> None:
        self.device, self.send_message, self._gpu_clock = device, send_message, clock
        self.host = HostCallbacks(
            get_thread_count=lambda: clock.allocation.core_count, on_progress=self._record_progress
        )
        self.peak_memory_bytes: int = psutil.Process().memory_info().rss
        """The process's maximum resident set size since the task started."""
        self._progress_count = self._reported_count = 0

    def read_clocks(self) -> dict[str, float]:
        """Return `cpu_seconds`, and on a GPU `gpu_seconds`, each from an arbitrary origin."""
        cpu_clock = time.thread_time if self.device.engine == "cuda" else time.process_time
        clocks = {"cpu_seconds": cpu_clock()}
        if self.device.gpu_index is not None:
            clocks["gpu_seconds"] = self._gpu_clock.read_seconds()
        return clocks

    def send_heartbeat(self) -> None:
        """Send `HEARTBEAT` if the task has made new progress, or has never reported any."""
        if not self._progress_count or self._progress_count != self._reported_count:
            self._reported_count = self._progress_count
            self.send_message(HEARTBEAT)

    def _record_progress(self) -> None:
        self._progress_count += 1


def run_worker(
    connection: Connection, device: Device, is_helper: bool, log_path: Path, parent_pid: int
) -> None:
    """Run the tasks from `connection` until `parent_pid` exits. All output goes to `log_path`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the coordinator handles Ctrl-C
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()
    with log_path.open("ab") as log_file:
        for descriptor in (1, 2):
            os.dup2(log_file.fileno(), descriptor)
    configure_process()
    _Worker(connection).serve_tasks(device, is_helper)


class _Worker:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._send_lock = connection, threading.Lock()
        self._gpu_clock = GpuClock()
        self._task_queue: queue.SimpleQueue[tuple[int, Task]] = queue.SimpleQueue()
        self._contexts: dict[int, TaskContext] = {}  # maps a running task's slot to its context

    def serve_tasks(self, device: Device, is_helper: bool) -> None:
        """Initialize `device` unless `is_helper`, send the outcome, and then run tasks forever."""
        threading.Thread(target=self._receive_messages, daemon=True).start()
        outcome = _capture_outcome(lambda: device if is_helper else self._initialize_device(device))
        self._send_message(None, outcome)
        if isinstance(outcome, TaskFailure):
            return
        threading.Thread(target=self._send_heartbeats, daemon=True).start()
        while True:
            run_task = functools.partial(self._run_task, outcome.value, *self._task_queue.get())
            # A GPU time-slices processes, but runs the streams of one process concurrently.
            if device.engine == "cuda":
                threading.Thread(target=run_task, daemon=True).start()
            else:
                run_task()

    def _initialize_device(self, device: Device) -> Device:
        # Preloaded while the coordinator imports MLflow. Helper processes skip this import.
        import sentiment_search.training.trial_runner  # noqa: F401

        host = HostCallbacks(on_progress=lambda: self._send_message(None, HEARTBEAT))
        return initialize_device(device, host)

    def _run_task(self, device: Device, slot: int, task: Task) -> None:
        context = TaskContext(device, functools.partial(self._send_message, slot), self._gpu_clock)
        self._contexts[slot] = context
        outcome = _capture_outcome(lambda: task(context))
        del self._contexts[slot]
        self._send_message(slot, outcome)

    def _send_message(self, slot: int | None, message: object) -> None:
        with self._send_lock:
            self._connection.send((slot, message))

    def _send_heartbeats(self) -> None:
        while True:
            time.sleep(_HEARTBEAT_SECONDS)
            for context in list(self._contexts.values()):
                context.send_heartbeat()

    def _receive_messages(self) -> None:
        """Receive tasks and allocations, and sample the memory use. Exit when the pipe closes."""
        process = psutil.Process()
        try:
            while True:
                resident_bytes = process.memory_info().rss
                for context in list(self._contexts.values()):
                    context.peak_memory_bytes = max(context.peak_memory_bytes, resident_bytes)
                if self._connection.poll(_POLL_SECONDS):
                    slot, message = self._connection.recv()
                    if slot is None:
                        self._gpu_clock.set_allocation(message)
                    else:
                        self._task_queue.put((slot, message))
        except EOFError, OSError:
            pass  # the coordinator has exited
        except Exception:
            traceback.print_exc()
        os._exit(1)


def _capture_outcome(function: Callable[[], Any]) -> TaskOutcome:
    """Call `function`, and return its value or its exception as a picklable outcome."""
    try:
        return TaskSuccess(function())
    except DeviceError as error:
        return TaskFailure(cause=str(error), source="device")
    except EngineError as error:
        return TaskFailure(cause=str(error), source="engine")
    except ModuleNotFoundError as error:
        return TaskFailure(cause=f"This needs {error.name}, which is not installed.", source="user")
    except Exception as error:
        if user_error := error if isinstance(error, UserError) else detect_disk_full(error):
            return TaskFailure(cause=str(user_error), source="user")
        return TaskFailure(cause=f"{type(error).__name__}: {error}", details=traceback.format_exc())


def _exit_with_parent(parent_pid: int) -> None:
    """Exit when process `parent_pid` exits, even by SIGKILL during this worker's startup."""
    with contextlib.suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_pid)
        while parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_POLL_SECONDS)
    os._exit(1)
