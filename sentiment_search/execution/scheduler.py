"""Decides where on this machine a job runs, and when there are enough resources to start it.

A *worker group* is the workers of one engine on one device. A *tier* is the groups of one engine on
all GPUs, or on the CPU. A job runs in the first tier that supports it and where it has not failed.
"""

import itertools
from dataclasses import dataclass, field

from sentiment_search.engines.devices import ENGINE_LABELS, Device
from sentiment_search.execution.capacity import get_default_concurrency
from sentiment_search.execution.pool import EngineTask
from sentiment_search.execution.process import Job, WorkerProcess

_MAX_HELPERS = 2
_GPU_MEMORY_FRACTION = 0.9  # the fraction of a GPU's free memory that jobs may use


@dataclass(eq=False)
class WorkerGroup:
    """The worker processes of one `device`."""

    device: Device
    max_jobs: int
    is_helper: bool = False
    """Whether its workers load no engine: they prepare data and export models."""
    reduced_max_jobs: int | None = None
    """Overrides `max_jobs` after a GPU failure."""
    solo_failure_count: int = 0
    """The number of jobs that have failed while running alone since a job last completed."""
    workers: list[WorkerProcess] = field(default_factory=list)

    @property
    def is_multithreaded(self) -> bool:
        """Whether one process runs all its jobs, each in a thread with a CUDA stream."""
        return self.device.engine == "cuda"

    @property
    def concurrency(self) -> int:
        """The current limit on concurrent jobs."""
        return self.reduced_max_jobs or self.max_jobs

    @property
    def jobs(self) -> list[Job]:
        """The jobs that are assigned to its workers."""
        return [job for worker in self.workers for job in worker.jobs.values()]

    @property
    def is_ready(self) -> bool:
        """Whether any of its workers has initialized the device."""
        return any(worker.is_ready for worker in self.workers)

    @property
    def label(self) -> str:
        """The engine and the device, for messages."""
        return f"the {ENGINE_LABELS[self.device.engine]} on {self.device.name}"

    def find_available_worker(self) -> WorkerProcess | None:
        """Return a worker that can start another job, or None."""
        return next((w for w in self.workers if self.is_multithreaded or not w.jobs), None)


class Scheduler:
    """Holds all worker groups. The last of its `tiers` is the CPU, which supports every job."""

    def __init__(
        self,
        *,
        gpu_count: int,
        use_keras: bool,
        core_count: int,
        memory_bytes: int,
        max_workers: int | None = None,
    ) -> None:
        device_tiers = [
            [Device("cuda", index) for index in range(0 if use_keras else gpu_count)],
            [Device("keras", index) for index in range(gpu_count)],
            [Device("keras" if use_keras else "cpu")],
        ]
        self.tiers, self._memory_bytes = list[list[WorkerGroup]](), memory_bytes
        for devices in filter(None, device_tiers):
            cores_and_memory = core_count // len(devices), memory_bytes // len(devices)
            default = get_default_concurrency(devices[0], *cores_and_memory)
            max_jobs = min(default, max_workers or default)
            self.tiers.append([WorkerGroup(device, max_jobs) for device in devices])
        helper_count = min(_MAX_HELPERS, self.tiers[-1][0].max_jobs)
        self.helper_group = WorkerGroup(Device("cpu"), helper_count, is_helper=True)
        self.groups = [self.helper_group, *itertools.chain(*self.tiers)]

    def get_preferred_groups(self) -> list[WorkerGroup]:
        """Return the groups of the first non-empty tier."""
        return next(filter(None, self.tiers))

    def disable_group(self, group: WorkerGroup) -> None:
        """Remove `group` from its tier, so that it gets no further jobs."""
        self.tiers = [[other for other in tier if other is not group] for tier in self.tiers]

    def select_group(self, job: Job) -> WorkerGroup | None:
        """Return the least loaded group that can start `job` now, or None if it must wait."""
        groups = [group for group in self._resolve_tier(job) if self._can_admit(group, job)]
        return min(groups, key=lambda group: len(group.jobs), default=None)

    def get_colocated_groups(self, group: WorkerGroup) -> list[WorkerGroup]:
        """Return the groups of all engines on `group`'s GPU, including `group`."""
        return [other for other in self.groups if other.device.gpu_index == group.device.gpu_index]

    def _resolve_tier(self, job: Job) -> list[WorkerGroup]:
        """Advance `job` to the first tier that supports it, and return that tier's groups."""
        if not isinstance(job.task, EngineTask):
            return [self.helper_group]
        while True:
            if groups := self.tiers[job.tier]:
                job.memory = job.memory or job.task.estimate_memory(groups[0].device)
                if job.memory:
                    return groups
            job.advance_tier()

    def _can_admit(self, group: WorkerGroup, job: Job) -> bool:
        """Return whether `job` is within `group`'s concurrency limit and the memory limits.

        Memory use is only estimated, so a memory limit does not apply to a job that runs alone.
        """
        if len(group.jobs) >= group.concurrency:
            return False
        if not job.memory:
            return True
        host_bytes = [j.memory.host_bytes for g in self.groups for j in g.jobs if j.memory]
        if host_bytes and job.memory.host_bytes + sum(host_bytes) > self._memory_bytes:
            return False
        gpu_groups = self.get_colocated_groups(group)  # on the CPU, `free_bytes` is infinite
        gpu_bytes = [j.memory.gpu_bytes for g in gpu_groups for j in g.jobs if j.memory]
        max_gpu_bytes = _GPU_MEMORY_FRACTION * min(g.device.free_bytes for g in gpu_groups)
        return not gpu_bytes or job.memory.gpu_bytes + sum(gpu_bytes) <= max_gpu_bytes
