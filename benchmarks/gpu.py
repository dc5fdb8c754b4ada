"""The CUDA engine compared with PyTorch on cuDNN, and a whole study, against the targets.

It needs neither TensorFlow nor MLflow. In smoke mode it also runs in numba's simulator.
"""

import contextlib
import importlib.util
import multiprocessing
import os
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import sentiment_search as ss
from benchmarks import imdb, smoke
from benchmarks.command import measure_sweep
from benchmarks.implementations import TorchModel
from benchmarks.studies import write_study
from sentiment_search import environment
from sentiment_search.data.examples import Examples
from sentiment_search.design.planning import plan_trials
from sentiment_search.engines.devices import Device, initialize_device
from sentiment_search.engines.gpu_discovery import count_gpus
from sentiment_search.engines.interface import HostCallbacks, TrainingSteps
from sentiment_search.events import log_notices
from sentiment_search.execution.capacity import get_core_count
from sentiment_search.execution.local_pool import LocalPool
from sentiment_search.model.weights import initialize_weights
from sentiment_search.search.inputs import fetch_inputs
from sentiment_search.search.tasks import TrainTask
from sentiment_search.study.trial import Hyperparameters, Trial

_LARGE = {"vocab_size": 50_000}
_TINY = {"units": 2, "embedding_dim": 2, "max_length": 2, "batch_size": 2, "vocab_size": 9}
SHAPES = {
    name: Hyperparameters(**options)
    for name, options in smoke.choose(
        {
            "lstm32": {"units": 32},
            "rnn64": {"cell": "simple_rnn"},
            "lstm64": {},
            "gru64x2": {"cell": "gru", "depth": 2},
            "rnn32x3": {"cell": "simple_rnn", "units": 32, "depth": 3},
            "gru24, unidirectional": {"cell": "gru", "units": 24, "bidirectional": False},
            "lstm96, batches of 128": {"units": 96, "batch_size": 128},
            "gru128": {"cell": "gru", "units": 128, "embedding_dim": 256, **_LARGE},
            "lstm256x2": {"units": 256, "depth": 2, "embedding_dim": 300, **_LARGE},
        },
        {"lstm2": _TINY},
    ).items()
}
_SMOKE_STUDY = """
compare.cell = ["lstm"]
search.baseline = false
fixed = {units = 2, embedding_dim = 2, max_length = 1, epochs = 1, bidirectional = false}
"""
# Each trial repeats a round of _ROUND_BATCHES batches for at least _MIN_SECONDS.
_MIN_SECONDS, _ROUND_BATCHES = smoke.choose((1.5, 40), (0.01, 1))
_STREAM_COUNT, _PROCESS_COUNTS = smoke.choose((32, (1, 4, 8, 16)), (2, (1,)))
_SMALL_UNITS = 64  # the target for a fully loaded GPU applies up to this width
_CPU_TRIALS = Path(__file__).parents[1] / "docs/results/trials.csv"

type Round = Callable[[], object]
type Implementation = Callable[
    [Hyperparameters, Examples, list[np.ndarray]], contextlib.AbstractContextManager[Round]
]
_start_barrier: Any = None


def compare_with_cudnn() -> None:
    """Print the throughput of one trial and of a fully loaded GPU, and time the study `imdb`."""
    gpu_count, error_message = count_gpus(120)
    if not gpu_count and not environment.is_cuda_simulated():
        print(f"Nothing is measured: {error_message or 'there is no GPU'}.")
        return
    dataset = imdb.prepare_dataset()
    texts = {
        name: dataset.load_examples("train", hyperparameters)
        for name, hyperparameters in SHAPES.items()
    }
    print_throughput(texts, with_pytorch=not environment.is_cuda_simulated())
    with tempfile.TemporaryDirectory() as directory:
        print_study(Path(directory))


def print_throughput(texts: dict[str, Examples], *, with_pytorch: bool) -> None:
    """Print millions of tokens a second for each shape, given its training `texts`."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as process:  # its exit releases the GPU's memory
        gpu_name, rates = process.submit(_measure_engine, texts).result()
    pytorch_rates = pd.DataFrame(np.nan, list(SHAPES), [1])
    for count in (count for count in _PROCESS_COUNTS if with_pytorch and count <= get_core_count()):
        with ProcessPoolExecutor(count, spawn, _set_barrier, (spawn.Barrier(count),)) as processes:
            pytorch_rates[count] = [
                _measure_rate(processes, count, _prepare_pytorch_round, name, texts[name])
                for name in SHAPES
            ]
    single_ratios, full_load_ratios = (
        rates["alone"] / pytorch_rates[1],
        rates["full"] / pytorch_rates.max(axis=1),
    )
    print(f"{gpu_name}. Millions of tokens a second, without padding.\n")
    print("| Shape | Ours | PyTorch | Ratio | Ours, full | PyTorch's best | Processes | Ratio |")
    print("|---" + "|--:" * 7 + "|")
    for name, row in pytorch_rates.iterrows():
        print(
            f"| {name} | {rates['alone'][name]:.2f} | {row[1]:.2f} | {single_ratios[name]:.1f} | "
            f"{rates['full'][name]:.1f} | {row.max():.2f} | {row.fillna(0).idxmax()} | "
            f"{full_load_ratios[name]:.1f} |"
        )
    small_shapes = [
        name
        for name, hyperparameters in SHAPES.items()
        if max(hyperparameters.widths) <= _SMALL_UNITS
    ]
    for title, ratios, target in (
        ("One trial", single_ratios, 2),
        (f"A fully loaded GPU, up to {_SMALL_UNITS} units", full_load_ratios[small_shapes], 10),
    ):
        mean = statistics.geometric_mean(ratios)
        print(f"\n{title}: geometric mean {mean:.1f}, minimum {ratios.min():.1f}; target {target}.")


def print_study(work_directory: Path) -> None:
    """Print the duration and the mean validation accuracy of the study `imdb` on the GPU."""
    if importlib.util.find_spec("mlflow"):
        measurement = measure_sweep(_write_study(work_directory), "--device", "gpu")
        seconds, scores = measurement.recorded_seconds, measurement.trials["val_accuracy"]
        description = "from the command to the last recorded trial"
    else:
        tasks, start_time = create_study_tasks(work_directory), time.perf_counter()
        with contextlib.closing(LocalPool(device="gpu")) as pool:
            pool.open()
            results = pool.run_tasks(tasks).values()
        seconds, description = time.perf_counter() - start_time, "with no MLflow to record them"
        scores = pd.Series([result.metrics["val_accuracy"] for result in results])
    cpu_mean = pd.read_csv(_CPU_TRIALS)["val_accuracy"].mean()
    print(f"\nThe study's {len(scores)} trials took {seconds:.0f} s, {description}; target 60.")
    print(
        f"\nMean validation accuracy: {scores.mean():.2%}, and {cpu_mean:.2%} as published for "
        "the CPU; target within 0.2 points."
    )


def create_study_tasks(work_directory: Path) -> dict[str, TrainTask]:
    """Return the trials of the study `imdb` by key, each with a subdirectory to work in."""
    study, tasks = ss.load_study(_write_study(work_directory)), {}
    inputs = fetch_inputs(study, offline=environment.is_offline(), listener=log_notices)
    for planned in plan_trials(study):
        hyperparameters = planned.hyperparameters
        trial = Trial(hyperparameters=hyperparameters, seed=planned.seed, data_digest="")
        data = inputs.get_trial_data(hyperparameters)
        tasks[trial.key] = TrainTask(
            trial=trial, data=data, work_directory=work_directory / trial.key
        )
    return tasks


def _write_study(directory: Path) -> Path:
    text = ss.load_study("imdb").file.read_text(encoding="utf-8")
    return write_study(directory / "imdb.toml", text, _SMOKE_STUDY)


def _measure_engine(texts: dict[str, Examples]) -> tuple[str, pd.DataFrame]:
    """Return the GPU's name, and each shape's rate `alone` and with the GPU `full`."""
    os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = str(_STREAM_COUNT)
    device, rates = initialize_device(Device("cuda", 0), HostCallbacks()), pd.DataFrame()
    for name, hyperparameters in SHAPES.items():
        capacity = int(
            0.9
            * device.free_bytes
            / device.estimate_memory(hyperparameters, 2, [texts[name]]).gpu_bytes
        )
        for column, count in {"alone": 1, "full": max(1, min(_STREAM_COUNT, capacity))}.items():
            _set_barrier(threading.Barrier(count))
            with ThreadPoolExecutor(count) as threads:
                rate = _measure_rate(threads, count, _prepare_cuda_round, name, texts[name])
            rates.loc[name, column] = rate
    return device.gpu_name, rates


@contextlib.contextmanager
def _prepare_cuda_round(
    hyperparameters: Hyperparameters, texts: Examples, batches: list[np.ndarray]
) -> Iterator[Round]:
    weights = initialize_weights(
        hyperparameters, vocabulary_size=texts.vocabulary_size, class_count=2, seed=1
    )
    ones = np.ones(len(batches))
    steps = TrainingSteps(
        examples=texts,
        targets=np.eye(2, dtype=np.float32)[texts.labels],
        batches=batches,
        learning_rates=hyperparameters.learning_rate * ones,
        embedding_rates=ones,
        perturbation_norms=0 * ones,
        dropout_keys=np.arange(len(batches)),
    )
    with contextlib.closing(
        Device("cuda", 0).create_engine(hyperparameters, weights, HostCallbacks())
    ) as engine:
        yield lambda: engine.train_steps(steps)


@contextlib.contextmanager
def _prepare_pytorch_round(
    hyperparameters: Hyperparameters, texts: Examples, batches: list[np.ndarray]
) -> Iterator[Round]:
    """Yield a round of PyTorch training steps on `batches`, which are uploaded beforehand."""
    model = TorchModel(hyperparameters, device="cuda")
    uploaded = [
        model.to_tensors(texts.build_padded_batch(rows), texts.labels[rows]) for rows in batches
    ]

    def run_round() -> None:
        for batch in uploaded:
            model.train_batch(*batch)
        model.torch.cuda.synchronize()

    yield run_round
    model.torch.cuda.empty_cache()


def _set_barrier(barrier: Any) -> None:
    global _start_barrier
    _start_barrier = barrier


def _measure_rate(
    pool: Executor, count: int, implementation: Implementation, shape: str, texts: Examples
) -> float:
    """Return millions of tokens a second over `count` concurrent trials, or 0 if out of memory."""
    trials = [pool.submit(_time_trial, implementation, SHAPES[shape], texts) for _ in range(count)]
    start_times, end_times, token_counts = np.transpose([trial.result() for trial in trials])
    return float(np.nan_to_num(token_counts.sum() / (end_times.max() - start_times.min()) / 1e6))


def _time_trial(
    implementation: Implementation, hyperparameters: Hyperparameters, texts: Examples
) -> tuple[float, float, float]:
    """Return the start time, the end time and the token count of some rounds, after a warm-up."""
    epoch = texts.iterate_training_batches(hyperparameters.batch_size, "by_length", seed=0, epoch=1)
    batches = list(epoch)[:_ROUND_BATCHES]
    with contextlib.ExitStack() as stack:
        try:
            run_round = stack.enter_context(implementation(hyperparameters, texts, batches))
            run_round()
        except RuntimeError as error:
            if "out of memory" not in str(error):
                raise
            return np.nan, np.nan, np.nan
        finally:
            _start_barrier.wait()
        start_time, round_count = time.time(), 0
        while not round_count or time.time() < start_time + _MIN_SECONDS:
            run_round()
            round_count += 1
        token_count = int(texts.lengths[np.concatenate(batches)].sum())
        return start_time, time.time(), round_count * token_count
