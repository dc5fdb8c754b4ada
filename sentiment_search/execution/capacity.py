"""The host's cores and memory, and the number of concurrent tasks that they allow."""

from collections.abc import Iterator
from pathlib import Path

import loky
import psutil

from sentiment_search.engines.devices import Device

_WORKER_BYTES = {"cpu": 2**30, "keras": 2 * 2**30}
_HELPER_BYTES = 2**30
_STREAMS_PER_GPU, _PROCESSES_PER_GPU = 32, 4  # one small model leaves a GPU mostly idle


def get_core_count() -> int:
    """Return the number of cores that this process's CPU affinity and cgroup quota allow."""
    return int(loky.cpu_count())


def get_available_memory(
    cgroup_root: Path = Path("/sys/fs/cgroup"),
    process_cgroup_path: Path = Path("/proc/self/cgroup"),
) -> int:
    """Return the available host memory in bytes, at most this process's cgroup limit."""
    limits = _read_memory_limits(cgroup_root, process_cgroup_path)
    return min([int(psutil.virtual_memory().available), *limits])


def get_default_concurrency(device: Device, core_count: int, memory_bytes: int) -> int:
    """Return how many tasks `device` runs at once with `core_count` and host `memory_bytes`."""
    if device.engine == "cuda":
        return _STREAMS_PER_GPU
    max_count = core_count if device.gpu_index is None else min(core_count, _PROCESSES_PER_GPU)
    return max(1, min(max_count, (memory_bytes - _HELPER_BYTES) // _WORKER_BYTES[device.engine]))


def distribute_cores(core_count: int, trial_count: int) -> list[int]:
    """Divide `core_count` evenly, and return each of `trial_count` trials' threads (at least 1)."""
    return [
        max(1, core_count // trial_count + (index < core_count % trial_count))
        for index in range(trial_count)
    ]


def _read_memory_limits(cgroup_root: Path, process_cgroup_path: Path) -> Iterator[int]:
    """Yield the limits in bytes of this process's cgroup (v1 or v2) and of its ancestors."""
    lines = process_cgroup_path.read_text().splitlines() if process_cgroup_path.is_file() else []
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        filename = "memory.limit_in_bytes" if controllers else "memory.max"
        group_directory = Path(group.lstrip("/"))
        for directory in (group_directory, *group_directory.parents):
            path = cgroup_root / controllers / directory / filename
            if path.is_file() and (limit := path.read_text().strip()).isdigit():
                yield int(limit)
