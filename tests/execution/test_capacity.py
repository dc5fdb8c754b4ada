import os

import pytest

from sentiment_search.execution import capacity
from sentiment_search.execution.scheduler import Scheduler
from tests import support


@pytest.mark.parametrize(
    ("core_count", "memory_gib", "gpu_count", "use_keras", "expected"),
    [
        (8, 64, 0, False, [[8]]),
        (8, 5, 0, False, [[4]]),
        (8, 5, 0, True, [[2]]),
        (8, 1, 0, False, [[1]]),
        (64, 256, 2, False, [[32, 32], [4, 4], [64]]),
        (2, 64, 2, True, [[1, 1], [2]]),
    ],
)
def test_default_concurrency_depends_on_cores_memory_and_gpus(
    core_count, memory_gib, gpu_count, use_keras, expected
):
    scheduler = Scheduler(
        gpu_count=gpu_count,
        use_keras=use_keras,
        core_count=core_count,
        memory_bytes=memory_gib * 2**30,
    )
    assert [[group.max_jobs for group in tier] for tier in scheduler.tiers] == expected


@pytest.mark.parametrize(
    ("cgroup_entry", "limit_file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/memory.limit_in_bytes")],
)
def test_available_memory_respects_cgroup_limit(tmp_path, cgroup_entry, limit_file):
    (tmp_path / "cgroup").write_text(f"3:cpu:/\n{cgroup_entry}\n")
    for name, limit in (("job/step/memory.max", "max"), (limit_file, "12345")):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{limit}\n")
    assert capacity.get_available_memory(tmp_path, tmp_path / "cgroup") == 12345


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no CPU affinity")
def test_core_count_respects_cpu_affinity():
    script = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
        "from sentiment_search.execution.capacity import get_core_count; print(get_core_count())"
    )
    assert support.run_python("-c", script).stdout == "1\n"


def test_all_cores_are_distributed_among_running_trials():
    actual = [capacity.distribute_cores(4, trial_count) for trial_count in (1, 3, 5)]
    assert actual == [[4], [2, 1, 1], [1] * 5]
