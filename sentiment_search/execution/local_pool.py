"""A pool of worker processes on this machine.

If a GPU worker fails, its jobs are retried at half the concurrency. A job that fails while running
alone falls back to the next engine, and `_MAX_SOLO_FAILURES` such failures in a row disable the
engine on that GPU. Each of these actions emits a warning.
"""

import itertools
import math
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from multiprocessing import connection
from pathlib import Path
from typing import Any

from sentiment_search.engines.devices import ENGINE_LABELS
from sentiment_search.engines.gpu_discovery import count_gpus
from sentiment_search.environment import get_stall_timeout, is_cuda_simulated
from sentiment_search.errors import UserError
from sentiment_search.events import Listener, Notice, log_notices
from sentiment_search.execution import capacity
from sentiment_search.execution.pool import DeviceChoice, Pool, TaskRequeued
from sentiment_search.execution.process import Job, WorkerProcess
from sentiment_search.execution.scheduler import Scheduler, WorkerGroup
from sentiment_search.execution.worker import Task, TaskFailure, TaskOutcome, TaskSuccess

_PRESTARTED_CPU_WORKERS = 2
_MAX_SOLO_FAILURES = 3  # stops a broken GPU from repeating the concurrency reduction for every job
_DRIVER_TIMEOUT_SECONDS = 120  # without progress, while the CUDA driver initializes a GPU


class LocalPool(Pool):
    """Starts worker processes on demand, and replaces those that die or hang."""

    def __init__(
        self,
        *,
        device: DeviceChoice,
        use_keras: bool = False,
        max_workers: int | None = None,
        core_count: int | None = None,
        listener: Listener = log_notices,
    ) -> None:
        """If `max_workers` is None, the cores, the memory and the GPUs limit the concurrency."""
        super().__init__()
        self._requires_gpu, self._max_workers = device == "gpu", max_workers
        self._listener, self._stall_timeout = listener, get_stall_timeout()
        self._core_count = core_count or capacity.get_core_count()
        gpu_count, reason = _discover_gpus(device, self._stall_timeout)
        self._startup_warnings: list[str] | None = [f"No GPU is used: {reason}."] if reason else []
        """The warnings for `open` to return. None once the pool is open."""
        self._scheduler = Scheduler(
            gpu_count=gpu_count,
            use_keras=use_keras,
            core_count=self._core_count,
            memory_bytes=capacity.get_available_memory(),
            max_workers=max_workers,
        )
        self._log_directory = tempfile.TemporaryDirectory(prefix="sentiment-search-")
        self._ids = itertools.count()  # numbers the workers' log files and the named tasks' slots
        self._queued_jobs: list[Job] = []
        self._pending_messages: list[tuple[int, Any]] = []
        self._named_tasks: dict[str, tuple[int, Task]] = {}  # maps a name to (slot, task)
        self._outcomes: dict[int, TaskOutcome] = {}  # maps a named task's slot to its outcome

    @property
    def helper_count(self) -> int:
        """The number of tasks without an engine that can run concurrently."""
        return self._scheduler.helper_group.max_jobs

    def prestart_workers(self) -> None:
        """Start the preferred devices' first workers, so that they load their engines early."""
        for group in self._scheduler.get_preferred_groups():
            self._scale_up(group, _PRESTARTED_CPU_WORKERS if group.device.gpu_index is None else 1)

    def open(self) -> Notice:
        """Wait for the GPUs to initialize. Return the devices, the engine and any warnings."""
        get_groups = self._scheduler.get_preferred_groups  # the groups change if a GPU fails
        while any(g.device.gpu_index is not None and not g.is_ready for g in get_groups()):
            self.prestart_workers()
            self._collect_outcomes()
        warnings, self._startup_warnings = self._startup_warnings or [], None
        devices = [group.device for group in get_groups()]
        names = ", ".join(device.name for device in devices)
        summary = f"Device: {names}. Engine: {ENGINE_LABELS[devices[0].engine]}."
        return Notice(" ".join([summary, *warnings]), urgent=bool(warnings))

    def reserve_slots(self, task_count: int) -> int:
        """Return the number of worker slots, at most `task_count`, and start their processes."""
        groups = self._scheduler.get_preferred_groups()
        slot_count = min(task_count, self._max_workers or sum(g.concurrency for g in groups))
        for group in groups:
            if self._max_workers:
                group.max_jobs = math.ceil(self._max_workers / len(groups))
            worker_count = 1 if group.is_multithreaded else math.ceil(slot_count / len(groups))
            self._scale_up(group, worker_count)
        return slot_count

    def run_task(self, task: Task) -> Any:
        """Run `task`, and return its value."""
        return self.run_tasks({"": task})[""]

    def run_tasks(self, tasks: Mapping[str, Task]) -> dict[str, Any]:
        """Run `tasks` concurrently, and return their values by name."""
        self.submit_tasks(tasks)
        return self.wait_for_tasks(tasks)

    def submit_tasks(self, tasks: Mapping[str, Task]) -> None:
        """Start `tasks` in order. Call `wait_for_tasks` on them before any `iter_messages`."""
        for name, task in tasks.items():
            self._named_tasks[name] = next(self._ids), task
            self.submit(*self._named_tasks[name])

    def has_task(self, name: str) -> bool:
        """Return whether task `name` has been submitted but not yet passed to `wait_for_tasks`."""
        return name in self._named_tasks

    def wait_for_tasks(self, names: Iterable[str]) -> dict[str, Any]:
        """Return the values of the submitted tasks `names`, or raise the first one's failure.

        Other tasks keep running. A task whose worker dies or hangs is retried once.
        """
        return {name: self._wait_for_value(*self._named_tasks.pop(name)) for name in names}

    def close(self) -> None:
        """Cancel all tasks, and kill all workers."""
        self.cancel_tasks()
        for group, worker in self._list_workers():
            self._kill_worker(group, worker)
        self._log_directory.cleanup()

    def cancel_tasks(self) -> None:
        """Stop all tasks, and discard the outcomes that `wait_for_tasks` has not returned."""
        super().cancel_tasks()
        self._named_tasks.clear()
        self._outcomes.clear()

    def _wait_for_value(self, slot: int, task: Task, *, can_retry: bool = True) -> Any:
        while slot not in self._outcomes:
            self._collect_outcomes()
        outcome = self._outcomes.pop(slot)
        if isinstance(outcome, TaskSuccess):
            return outcome.value
        if outcome.source == "worker" and can_retry:
            self.submit(slot, task)
            return self._wait_for_value(slot, task, can_retry=False)
        if outcome.source == "task":
            raise RuntimeError(f"{outcome.cause}\n{outcome.details}")
        raise UserError(outcome.cause)

    def _collect_outcomes(self) -> None:
        """Poll once. Store outcomes in `_outcomes`, and forward notices to the listener."""
        for slot, message in self._poll_messages():
            if isinstance(message, TaskOutcome):
                self._outcomes[slot] = message
            elif isinstance(message, Notice):
                self._listener(message)

    def _list_workers(self) -> list[tuple[WorkerGroup, WorkerProcess]]:
        return [(group, worker) for group in self._scheduler.groups for worker in group.workers]

    def _scale_up(self, group: WorkerGroup, worker_count: int) -> None:
        """Start workers until `group` has min(`worker_count`, `group.concurrency`) of them."""
        while len(group.workers) < min(worker_count, group.concurrency):
            self._start_worker(group)

    def _start_worker(self, group: WorkerGroup) -> WorkerProcess:
        log_path = Path(self._log_directory.name, f"worker-{next(self._ids)}.log")
        group.workers.append(WorkerProcess(group.device, group.is_helper, log_path))
        return group.workers[-1]

    def _kill_worker(self, group: WorkerGroup, worker: WorkerProcess) -> None:
        group.workers.remove(worker)
        worker.kill()

    def _start_task(self, slot: int, task: Task) -> None:
        self._queued_jobs.append(Job(slot=slot, task=task))
        self._dispatch_jobs()

    def _stop_task(self, slot: int) -> None:
        self._queued_jobs = [job for job in self._queued_jobs if job.slot != slot]
        for group, worker in self._list_workers():
            if slot in worker.jobs:
                self._kill_worker(group, worker)

    def _dispatch_jobs(self) -> None:
        """Start the queued jobs that the scheduler admits, and update the workers' allocations."""
        for job in list(self._queued_jobs):
            if group := self._scheduler.select_group(job):
                self._queued_jobs.remove(job)
                (group.find_available_worker() or self._start_worker(group)).assign_job(job)
        busy = [(group, worker) for group, worker in self._list_workers() if worker.jobs]
        cpu_workers = [worker for group, worker in busy if group.device.gpu_index is None]
        core_counts = capacity.distribute_cores(self._core_count, len(cpu_workers))
        for worker, core_count in zip(cpu_workers, core_counts, strict=True):
            worker.set_allocation(core_count=core_count)
        for group, worker in busy:
            if worker not in cpu_workers:
                job_count = sum(len(g.jobs) for g in self._scheduler.get_colocated_groups(group))
                worker.set_allocation(gpu_task_count=job_count)

    def _receive_messages(self, timeout_seconds: float) -> Iterator[tuple[int, Any]]:
        workers, start_time = self._list_workers(), time.monotonic()
        connection.wait([worker.connection for _, worker in workers], timeout_seconds)
        # Capped, so that a suspension of this process does not count as the workers' idle time.
        elapsed_seconds = min(time.monotonic() - start_time, timeout_seconds)
        for group, worker in workers:
            if worker in group.workers:  # handling a failure may have killed this worker
                self._handle_messages(group, worker)
            if worker in group.workers:
                self._detect_hang(group, worker, elapsed_seconds)
        self._dispatch_jobs()
        messages, self._pending_messages = self._pending_messages, []
        return iter(messages)

    def _handle_messages(self, group: WorkerGroup, worker: WorkerProcess) -> None:
        for slot, message in worker.iter_messages():
            if isinstance(message, TaskFailure) and (slot is None or message.source == "device"):
                self._handle_worker_failure(group, worker, message)
                return
            if slot is None:  # the worker has initialized its device
                worker.is_ready, group.device = True, message.value
            elif isinstance(message, TaskFailure) and message.source == "engine":
                # Compilation and parity errors are deterministic, so a retry cannot succeed.
                self._fall_back(group, worker.jobs[slot], message.cause)
                self._requeue_jobs([worker.jobs.pop(slot)])
            else:
                self._pending_messages.append((slot, message))
                if isinstance(message, TaskOutcome):
                    del worker.jobs[slot]
                    group.solo_failure_count = 0

    def _detect_hang(self, group: WorkerGroup, worker: WorkerProcess, seconds: float) -> None:
        """Add `seconds` to the idle times, and fail `worker` if any of them exceeds the timeout."""
        timeout = self._stall_timeout
        if group.is_multithreaded and not worker.is_ready:
            timeout = min(timeout, _DRIVER_TIMEOUT_SECONDS)
        monitored = [*worker.jobs.values()] if worker.is_ready else [worker]
        for item in monitored:
            item.idle_seconds += seconds
        if any(item.idle_seconds > timeout for item in monitored):
            failure = worker.create_failure(f"The worker hung: no progress in {timeout:g} s.")
            self._handle_worker_failure(group, worker, failure)

    def _handle_worker_failure(
        self, group: WorkerGroup, worker: WorkerProcess, failure: TaskFailure
    ) -> None:
        """Kill `worker`. On the CPU its jobs end with `failure`; on a GPU they are requeued."""
        jobs, job_count = list(worker.jobs.values()), len(group.jobs)
        self._kill_worker(group, worker)
        if group.device.gpu_index is None:
            self._pending_messages += [(job.slot, failure) for job in jobs]
            return
        cause = failure.cause.rstrip(".")
        if jobs and job_count == 1:
            group.solo_failure_count += 1
        failed_to_start = not worker.is_ready and not group.is_ready
        if failed_to_start or group.solo_failure_count >= _MAX_SOLO_FAILURES:
            if self._requires_gpu and self._startup_warnings is not None:
                raise UserError(f"--device gpu: cannot use {group.label}: {cause}.")
            self._scheduler.disable_group(group)
            result = " Its trials move to another GPU or the next engine." if jobs else ""
            self._report_warning(f"Cannot use {group.label}: {cause}.{result}")
        elif jobs and job_count > 1:
            group.reduced_max_jobs = job_count // 2
            self._report_warning(f"Retrying {group.label}, {group.concurrency} at a time: {cause}.")
        elif jobs:
            group.reduced_max_jobs = None  # the job failed alone, so concurrency was not the cause
            self._fall_back(group, jobs[0], cause)
        self._requeue_jobs(jobs)
        for other_group, other_worker in self._list_workers():  # idle workers hold GPU memory
            if other_group.device.gpu_index == group.device.gpu_index and not other_worker.jobs:
                self._kill_worker(other_group, other_worker)

    def _fall_back(self, group: WorkerGroup, job: Job, cause: str) -> None:
        job.advance_tier()
        self._report_warning(f"A trial falls back from {group.label} to the next engine: {cause}.")

    def _requeue_jobs(self, jobs: list[Job]) -> None:
        self._queued_jobs[:0] = jobs
        self._pending_messages += [(job.slot, TaskRequeued()) for job in jobs]

    def _report_warning(self, text: str) -> None:
        if self._startup_warnings is None:
            self._listener(Notice(text))
        else:
            self._startup_warnings.append(text)


def _discover_gpus(device: DeviceChoice, stall_timeout: float) -> tuple[int, str]:
    """Return the number of GPUs to use for `device`, and the reason if GPU discovery failed."""
    if device == "cpu" or is_cuda_simulated():  # the simulator is too slow for "auto" to select
        return int(device == "gpu"), ""
    gpu_count, reason = count_gpus(min(stall_timeout, _DRIVER_TIMEOUT_SECONDS))
    if device == "gpu" and not gpu_count:
        raise UserError(
            f"--device gpu: {reason or 'the sweep sees no GPU'}. Check nvidia-smi and "
            "CUDA_VISIBLE_DEVICES, or use --device cpu."
        )
    return gpu_count, reason
