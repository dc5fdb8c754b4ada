"""One contract for `LocalPool` and `RayPool`, and the features that only one of them has."""

import contextlib
import os
import time
from pathlib import Path

import pandas as pd
import pytest

import sentiment_search as ss
from sentiment_search.data.cache import ensure_cache_entry
from sentiment_search.environment import get_cache_directory
from sentiment_search.events import Notice, TrialProgress
from sentiment_search.execution.local_pool import LocalPool
from sentiment_search.execution.pool import DeadlineExceededError
from sentiment_search.execution.ray_pool import RayPool, _read_modified_files
from sentiment_search.execution.worker import TaskSuccess
from sentiment_search.tracking.server import find_free_port
from tests import ray_cluster, support
from tests.fake_tasks import FakeHelperTask, FakeTask

pytestmark = [
    pytest.mark.xdist_group("pools"),
    pytest.mark.filterwarnings("ignore::ResourceWarning"),  # Ray leaves its log files open
]


@pytest.fixture(scope="module")
def cluster():
    with ray_cluster.start_two_node_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="class", params=["local", "ray"])
def pool(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SENTIMENT_SEARCH_STALL_SECONDS", "3")
        if request.param == "local":
            pool = LocalPool(device="cpu", max_workers=2)
        else:
            address = request.getfixturevalue("cluster").address
            pool = RayPool(address, cpus_per_task=1, gpus_per_task=None)
    with contextlib.closing(pool):
        yield pool


def collect_messages(pool, *behaviors, cache_entries=()):
    """Run a `FakeTask` for each of `behaviors`, and return each task's messages."""
    messages = [[] for _ in behaviors]
    for slot, behavior in enumerate(behaviors):
        (work_directory := Path(str(slot)).resolve()).mkdir(exist_ok=True)
        pool.submit(slot, FakeTask(behavior, work_directory, list(cache_entries)))
    for slot, message in pool.iter_messages():
        messages[slot].append(message)
    return messages


class TestContract:
    def test_task_reads_cache_sends_messages_and_keeps_work_directory(self, pool):
        entry = get_cache_directory() / "entry"
        ensure_cache_entry(entry, lambda directory: (directory / "content").write_text("cached"))
        assert pool.reserve_slots(9) == 2
        for _ in range(2):
            messages = collect_messages(pool, "a", "b", cache_entries=["entry"])
            assert messages == [[behavior, TaskSuccess(["cached"])] for behavior in "ab"]
        assert Path("1/attempts").read_text() == "xx"

    @pytest.mark.parametrize(
        ("behavior", "source", "cause"),
        [
            ("raise", "task", "ValueError: invalid value"),
            ("user_error", "user", "Invalid option."),
            ("disk_full", "user", "The disk is full"),
        ],
    )
    def test_exception_becomes_task_failure(self, pool, behavior, source, cause):
        [[_, failure]] = collect_messages(pool, behavior)
        assert (failure.source, failure.cause[: len(cause)]) == (source, cause)

    def test_crash_or_hang_becomes_worker_failure_and_keeps_files(self, pool):
        [_, crash], [_, hang] = collect_messages(pool, "crash", "hang")
        assert (crash.source, hang.source) == ("worker", "worker")
        assert "memory runs out" in crash.cause
        assert "no progress in 3 s" in hang.cause
        assert Path("0/attempts").read_text() == "x"

    def test_task_with_progress_outlasts_stall_timeout_and_stops_at_deadline(self, pool):
        pool.submit(0, FakeTask("run_forever", Path.cwd()))
        messages = pool.iter_messages()
        assert next(messages) == (0, "run_forever")
        pool.deadline = time.monotonic() + 4
        with pytest.raises(DeadlineExceededError):
            next(messages)
        assert list(pool.iter_messages()) == []


def test_named_tasks_are_awaited_separately_and_retried_once_after_a_crash(tmp_path):
    behaviors = ("run_forever", "raise", "succeed", "crash")
    for behavior in behaviors:
        (tmp_path / behavior).mkdir()
    with contextlib.closing(LocalPool(device="cpu", core_count=2)) as pool:
        assert pool.helper_count == 2
        pool.submit_tasks({name: FakeHelperTask(name, tmp_path / name) for name in behaviors})
        assert pool.wait_for_tasks(["succeed"]) == {"succeed": []}
        with pytest.raises(ss.UserError, match="exit code -9"):
            pool.wait_for_tasks(["crash"])
        with pytest.raises(RuntimeError, match="invalid value"):
            pool.wait_for_tasks(["raise"])
    assert [Path(name, "attempts").read_text() for name in behaviors[1:]] == ["x", "x", "xx"]


def test_missing_or_undersized_cluster_raises_user_error(cluster):
    with pytest.raises(ss.UserError, match="no Ray cluster at"):
        RayPool(f"127.0.0.1:{find_free_port()}", cpus_per_task=1, gpus_per_task=0)
    with pytest.raises(ss.UserError, match=r"No node .* has 1 CPUs and 1 GPUs"):
        ss.sweep(support.create_study('data.source = "imdb"'), ray=cluster.address, device="gpu")


def test_ray_sweep_that_loses_a_node_equals_local_sweep(cluster, swept, tmp_path, monkeypatch):
    study, expected = swept.study, ss.results(swept.study)
    monkeypatch.chdir(tmp_path)
    notices, (head_node, worker_node) = [], cluster.nodes

    def kill_worker_node(event):
        if isinstance(event, Notice):
            notices.append(event.text)
        elif (
            isinstance(event, TrialProgress)
            and event.epoch
            and list(worker_node.cache_directory.glob("data/*/words"))
        ):
            support.kill_process_tree(worker_node.process)

    assert ss.sweep(study, ray=cluster.address, listener=kill_worker_node).failed == 0
    columns = ["trial", "status", "val_accuracy", "val_loss", "epochs_run"]
    pd.testing.assert_frame_equal(ss.results(study)[columns], expected[columns], check_exact=True)
    assert any("The Ray task was lost" in text for text in notices)
    assert len(list(head_node.cache_directory.glob("data/*/words/vectors-*/matrix.npy"))) == 1


def test_file_that_is_completed_within_one_mtime_tick_is_relayed_again(tmp_path):
    (path := tmp_path / "weights").touch()
    signatures, mtime_ns = {}, path.stat().st_mtime_ns
    assert _read_modified_files(tmp_path, signatures) == {"weights": b""}
    path.write_bytes(b"complete")
    os.utime(path, ns=(mtime_ns, mtime_ns))
    assert _read_modified_files(tmp_path, signatures) == {"weights": b"complete"}
    assert _read_modified_files(tmp_path, signatures) == {}
