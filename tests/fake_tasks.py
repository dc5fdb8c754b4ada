"""Tasks for the pools' tests. Workers must import them, so they are not in a test module."""

import os
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path

from sentiment_search import UserError
from sentiment_search.engines.devices import MemoryEstimate
from sentiment_search.environment import get_cache_directory
from sentiment_search.errors import DeviceError, EngineError

_TICK_SECONDS = 0.05
_running_gpu_tasks = []


def _inject_fault(behavior):
    match behavior:
        case "raise":
            raise ValueError("invalid value")
        case "user_error":
            raise UserError("Invalid option.")
        case "engine_error":
            raise EngineError("parity check failed")
        case "disk_full":
            Path("/dev/full").write_text("x")
        case "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        case "hang":
            time.sleep(600)


@dataclass(frozen=True)
class FakeHelperTask:
    """Appends an x to the file `attempts`, sends its `behavior`, and then fails as that specifies.

    If it succeeds, it returns the file `content` of each of its `cache_entries`.
    """

    behavior: str
    work_directory: Path
    cache_entries: list[str] = field(default_factory=list)

    @property
    def cache_directories(self):
        return [get_cache_directory() / name for name in self.cache_entries]

    def __call__(self, context):
        with (self.work_directory / "attempts").open("a") as file:
            file.write("x")
        context.host.on_progress()
        context.send_message(self.behavior)
        _inject_fault(self.behavior)
        while self.behavior == "run_forever":
            context.host.on_progress()
            time.sleep(_TICK_SECONDS)
        return [(directory / "content").read_text() for directory in self.cache_directories]


class FakeTask(FakeHelperTask):
    """An `EngineTask`, so it runs in a training worker."""

    def estimate_memory(self, _):
        return MemoryEstimate(0, 0)


@dataclass(frozen=True)
class GpuTaskReport:
    engine: str
    max_concurrency: int
    gpu_time_fraction: float  # its `gpu_seconds` divided by its wall time


@dataclass(frozen=True)
class FakeGpuTask:
    """Runs for a second, and on the `cuda` engine then fails as its `behavior` specifies.

    The `keras` engine never supports it.
    """

    behavior: str = "succeed"
    gpu_bytes: int = 0

    def estimate_memory(self, device):
        if device.engine == "keras" or (device.engine == "cuda" and self.behavior == "unsupported"):
            return None
        return MemoryEstimate(self.gpu_bytes, 0)

    def __call__(self, context):
        behavior = self.behavior if context.device.engine == "cuda" else "succeed"
        start_time, start_gpu_time = time.monotonic(), context.read_clocks().get("gpu_seconds", 0)
        max_concurrency = 0
        _running_gpu_tasks.append(self)
        for _ in range(30 if behavior == "slow" else 20):
            context.host.on_progress()
            time.sleep(_TICK_SECONDS)
            max_concurrency = max(max_concurrency, len(_running_gpu_tasks))
            if behavior == "oom_above_two" and max_concurrency > 2:
                raise DeviceError("out of memory")
        _running_gpu_tasks.pop()
        _inject_fault(behavior)
        gpu_seconds = context.read_clocks().get("gpu_seconds", 0) - start_gpu_time
        fraction = gpu_seconds / (time.monotonic() - start_time)
        return GpuTaskReport(context.device.engine, max_concurrency, fraction)
