"""`LocalPool` on a GPU: numba's simulator for a working one, and a mock driver for a faulty one."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

import sentiment_search as ss
from sentiment_search.execution.local_pool import LocalPool
from sentiment_search.execution.worker import TaskFailure, TaskSuccess
from sentiment_search.tracking.client import create_client
from tests import support
from tests.fake_tasks import FakeGpuTask

pytest.importorskip("numba_cuda_mlir")
pytestmark = pytest.mark.xdist_group("gpu_scheduling")

SIMULATOR_NOTICE = "Device: gpu:0 numba's simulator. Engine: CUDA kernels."


@pytest.fixture(scope="class")
def pool():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NUMBA_ENABLE_CUDASIM", "1")
        with contextlib.closing(LocalPool(device="gpu")) as pool:
            assert pool.open().text == SIMULATOR_NOTICE
            yield pool


@pytest.fixture
def warnings(pool, monkeypatch):
    """Yield the texts of the pool's notices, and undo the effects of failures on its GPU."""
    texts, group = [], pool._scheduler.tiers[0][0]
    monkeypatch.setattr(pool, "_listener", lambda notice: texts.append(notice.text))
    yield texts
    group.reduced_max_jobs, group.solo_failure_count = None, 0


def run_tasks(pool, *tasks):
    """Return each task's `GpuTaskReport`, or its `TaskFailure`."""
    for slot, task in enumerate(tasks):
        pool.submit(slot, task)
    results = [None] * len(tasks)
    for slot, message in pool.iter_messages():
        if isinstance(message, TaskSuccess | TaskFailure):
            results[slot] = getattr(message, "value", message)
    return results


class TestSimulatedGpu:
    @pytest.mark.parametrize("task_count", [4, 1])
    def test_tasks_share_one_process_and_divide_gpu_time(self, pool, task_count):
        assert pool.reserve_slots(100) == 32
        for report in run_tasks(pool, *[FakeGpuTask()] * task_count):
            assert (report.engine, report.max_concurrency) == ("cuda", task_count)
            assert report.gpu_time_fraction == pytest.approx(1 / task_count, abs=0.1)

    def test_free_gpu_memory_limits_concurrency(self, pool):
        task = FakeGpuTask(gpu_bytes=int(0.37 * psutil.virtual_memory().available))
        assert max(report.max_concurrency for report in run_tasks(pool, *[task] * 4)) == 2

    def test_exception_fails_one_task_and_unsupported_task_uses_next_engine(self, pool, warnings):
        tasks = map(FakeGpuTask, ("raise", "unsupported", "succeed"))
        failure, unsupported, healthy = run_tasks(pool, *tasks)
        assert (failure.source, unsupported.engine, healthy.engine) == ("task", "cpu", "cuda")
        assert warnings == []

    def test_engine_error_falls_back_without_retry(self, pool, warnings):
        faulty, healthy = run_tasks(pool, FakeGpuTask("engine_error"), FakeGpuTask())
        assert (faulty.engine, healthy.engine) == ("cpu", "cuda")
        assert warnings == [
            "A trial falls back from the CUDA kernels on gpu:0 numba's simulator to the next "
            "engine: parity check failed."
        ]

    def test_out_of_memory_halves_concurrency(self, pool, warnings):
        reports = run_tasks(pool, *[FakeGpuTask("oom_above_two")] * 4)
        assert {(report.engine, report.max_concurrency) for report in reports} == {("cuda", 2)}
        assert warnings == [
            "Retrying the CUDA kernels on gpu:0 numba's simulator, 2 at a time: out of memory."
        ]

    def test_task_that_hangs_alone_falls_back(self, pool, warnings, monkeypatch):
        run_tasks(pool, FakeGpuTask())  # the short timeout must not apply to a worker's start-up
        monkeypatch.setattr(pool, "_stall_timeout", 2)
        [report] = run_tasks(pool, FakeGpuTask("hang"))
        assert report.engine == "cpu"
        assert "to the next engine: The worker hung" in warnings[0]

    def test_crashing_task_is_isolated_falls_back_and_restores_concurrency(self, pool, warnings):
        healthy, crashing = run_tasks(pool, FakeGpuTask("slow"), FakeGpuTask("crash"))
        assert (healthy.engine, crashing.engine) == ("cuda", "cpu")
        retry, fallback = warnings
        assert "1 at a time" in retry
        assert "to the next engine: The worker process ended" in fallback
        assert pool.reserve_slots(100) == 32

    def test_consecutive_solo_failures_disable_engine(self, pool, warnings, monkeypatch):
        monkeypatch.setattr(pool._scheduler, "tiers", pool._scheduler.tiers)  # restored afterwards
        reports = run_tasks(pool, *[FakeGpuTask("crash")] * 4)
        assert [report.engine for report in reports] == ["cpu"] * 4
        assert sum("falls back" in text for text in warnings) == 2
        assert warnings[-1].startswith("Cannot use the CUDA kernels on gpu:0")
        assert warnings[-1].endswith("Its trials move to another GPU or the next engine.")


@pytest.fixture
def mock_driver(tmp_path, monkeypatch):
    """Build `driver.c` as libcuda.so.1, on the library path of new processes."""
    if not (compiler := shutil.which("cc")):
        pytest.skip("there is no C compiler")
    source, flags = Path(__file__).with_name("driver.c"), ["-shared", "-fPIC"]
    subprocess.run(
        [compiler, *flags, "-Wl,-soname,libcuda.so.1", "-o", "libcuda.so.1", source, "-ldl"],
        check=True,
    )
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))


@pytest.fixture
def without_tensorflow(tmp_path, monkeypatch):
    """Make importing TensorFlow or Keras fail in new processes."""
    for name in ("tensorflow", "keras", "keras_tuner"):
        Path(f"{name}.py").write_text(f"raise ModuleNotFoundError(name='{name}')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


@pytest.mark.usefixtures("mock_driver", "without_tensorflow")
def test_failed_parity_check_is_reported_first_and_sweep_uses_cpu():
    support.create_dataset()
    support.create_study('data.source = "reviews.csv"\nfixed.epochs = 1\nsearch.baseline = false')
    result = support.run_cli("sweep", "study")
    assert result.returncode == 0, result.stderr
    assert result.stderr.startswith(
        "Device: cpu. Engine: CPU kernels. Cannot use the CUDA kernels on gpu:0: parity check of "
        "logits: relative error 1 exceeds tolerance 0.001. Cannot use the Keras layers on gpu:0: "
    )


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("cuInit 803", r"driver failed \(CUDA error 803\)"),
        ("cuInit 100", "sees no GPU"),
        ("cuMemAllocAsync 2", "cuMemAllocAsync failed with CUDA_ERROR_OUT_OF_MEMORY"),
        ("cuDevicePrimaryCtxRetain crash", "ended with exit code -9"),
        ("cuStreamCreate hang", "no progress in 3 s"),
    ],
)
def test_device_gpu_raises_cause_of_driver_fault(mock_driver, monkeypatch, fault, cause):
    monkeypatch.setenv("DRIVER_FAULT", fault)
    monkeypatch.setenv("SENTIMENT_SEARCH_STALL_SECONDS", "3" if "hang" in fault else "")
    with pytest.raises(ss.UserError, match=f"--device gpu: .*{cause}"):
        ss.sweep(support.create_study('data.source = "imdb"'), device="gpu")
    assert not Path("mlruns").exists()


def test_gpu_without_memory_pools_completes_parity_check(mock_driver, monkeypatch):
    monkeypatch.setenv("DRIVER_WITHOUT_POOLS", "1")
    with pytest.raises(ss.UserError, match="parity check of logits"):  # the mock runs no kernel
        ss.sweep(support.create_study('data.source = "imdb"'), device="gpu")


def test_simulated_sweep_matches_cpu_sweep_without_tensorflow(without_tensorflow, monkeypatch):
    support.create_dataset(support.generate_reviews(30))
    study = support.create_study(
        'data.source = "reviews.csv"\ncompare.cell = ["simple_rnn", "lstm"]\n'
        "search.baseline = false\n[fixed]\nunits = 2\nembedding_dim = 2\nmax_length = 3\n"
        "epochs = 2\nbidirectional = false\ndropout = 0.2"
    )
    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "1")
    result = support.run_cli("sweep", "study", "--device", "gpu")
    assert result.returncode == 0, result.stderr
    assert result.stderr.startswith(f"{SIMULATOR_NOTICE}\n")
    assert "Registering a model needs TensorFlow" in result.stdout
    gpu_results = ss.results(study)
    for row in gpu_results.itertuples():
        run = create_client().get_run(row.run_id).data
        assert (run.tags["training_path"], run.tags["device"][:5]) == ("cuda", "gpu:0")
        assert 0 < run.metrics["gpu_seconds"] <= row.train_seconds + run.metrics["val_seconds"] + 1

    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///other.db")
    assert support.run_cli("sweep", "study").stderr.startswith("Device: cpu.")
    expected = pytest.approx(gpu_results["val_loss"].tolist(), 1e-4)
    assert ss.results(study)["val_loss"].tolist() == expected
