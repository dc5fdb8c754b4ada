"""Kills sweeps at random moments, and checks that they end like uninterrupted ones."""

import collections
import contextlib
import functools
import itertools
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
from mlflow.entities import Run

import sentiment_search as ss
from benchmarks import smoke
from benchmarks.command import COMMAND, time_command
from benchmarks.studies import SMOKE_MODEL, write_study
from sentiment_search.tracking.client import create_client, search_runs
from sentiment_search.tracking.study_record import read_study

_SHARED_KEYS = """
data = { source = "imdb", allow_packaged_copy = true, limit = 300 }
fixed = { epochs = 3, embedding_dim = 8, vocab_size = 2000, dropout = 0.1 }
"""
_SEARCH_KEYS = """
compare = {{ cell = ["lstm", "gru"], units = [4, 8], pooling = ["max", "mean"] }}
search = {{ method = "{method}", {budget} finalists = 2, finalist_seeds = 1, refit = true }}
"""
# With fewer than six trials, the tuning stage samples at random and so is deterministic.
_CHAMPION_KEYS = """
compare.cell = ["lstm", "gru"]
champion = { trials = 4, recipe.units = 8, tune.learning_rate = { min = 0.002, max = 0.02 } }
"""
_STUDIES = {
    method: _SEARCH_KEYS.format(method=method, budget="configurations = 8," * (method != "grid"))
    for method in ("balanced", "hyperband", "bayesian", "random", "grid")
} | {"champion": _CHAMPION_KEYS}
_STUDY_NAMES = smoke.choose(tuple(_STUDIES), ("grid",))
_KILL_COUNT = smoke.choose(30, 1)
_LAST_TRAINING_STAGE = "Refit:"
_SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)


@dataclass(frozen=True, kw_only=True)
class _Kill:
    """A signal, sent `delay_seconds` after `max_seconds` or `max_line_count` lines of output."""

    signal_number: signal.Signals
    max_seconds: float
    max_line_count: int
    first_line_prefix: str
    """Lines are counted from the first that starts with this."""
    delay_seconds: float
    registration_delay_seconds: float
    """Replaces `delay_seconds` once the refit has started, since little is printed after that."""
    worker_count: int


def soak_sweeps() -> None:
    """Sweep one study after another to completion, and kill several sweeps of each on the way."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    rng, kills, study_count = random.Random(0), collections.Counter[str](), 0
    for name in itertools.cycle(_STUDY_NAMES):
        if kills.total() == _KILL_COUNT:
            break
        seconds, expected = _measure_uninterrupted_sweep(name)
        with _enter_project(name):
            finished_run_ids: set[str] = set()
            for _ in range(_KILL_COUNT // len(_STUDY_NAMES)):
                kill = _Kill(
                    signal_number=rng.choice(_SIGNALS),
                    max_seconds=rng.uniform(0, 1.5 * seconds),
                    max_line_count=rng.randint(1, smoke.choose(10, 3)),
                    first_line_prefix="Tuning:" if name == "champion" else "",
                    delay_seconds=rng.uniform(0, 0.05),
                    registration_delay_seconds=rng.uniform(0, 0.3 * seconds),
                    worker_count=rng.choice([1, 1, 2]),
                )
                if kills.total() == _KILL_COUNT or not _sweep_until_killed(kill):
                    break
                kills[kill.signal_number.name] += 1
                finished_run_ids |= {run.info.run_id for run in _list_finished_trial_runs()}
            _sweep_to_completion()
            _check_store(finished_run_ids, version_count=2 if name == "champion" else 1)
            # A Bayesian search depends on the order in which its trials end.
            assert name == "bayesian" or _read_outcome() == expected, "the results differ"
        study_count += 1
        print(f"{name}: correct after {kills.total()} kills; {len(finished_run_ids)} trials kept.")
    print(f"{kills.total()} kills ({dict(kills)}) in {study_count} studies, and no fault.")


@functools.cache
def _measure_uninterrupted_sweep(name: str) -> tuple[float, object]:
    """Return the duration in seconds and the outcome of a sweep of `_STUDIES[name]`."""
    with _enter_project(name):
        start_time = time.monotonic()
        _sweep_to_completion()
        return time.monotonic() - start_time, _read_outcome()


@contextlib.contextmanager
def _enter_project(name: str) -> Iterator[None]:
    """Change to a temporary directory that has `_STUDIES[name]` as `soak.toml`."""
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        smoke_text = SMOKE_MODEL + "compare.pooling = ['max', 'mean']"
        write_study(Path("soak.toml"), _SHARED_KEYS + _STUDIES[name], smoke_text)
        yield


def _sweep_to_completion() -> None:
    time_command(*COMMAND, "sweep", "soak", "--workers=1", cwd=".")


def _sweep_until_killed(kill: _Kill) -> bool:
    """Return whether `kill` stopped the sweep. Otherwise it must succeed. No worker may remain."""
    command = [sys.executable, *COMMAND, "sweep", "soak", f"--workers={kill.worker_count}"]
    trigger, lines = threading.Event(), []
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as sweep:

        def read_output() -> None:
            line_count = 0
            for line in sweep.stdout:
                lines.append(line.decode())
                if line_count or lines[-1].startswith(kill.first_line_prefix):
                    line_count += 1
                if line_count == kill.max_line_count or _LAST_TRAINING_STAGE in lines[-1]:
                    trigger.set()
            trigger.set()

        (reader := threading.Thread(target=read_output)).start()
        trigger.wait(kill.max_seconds)
        is_registering = _LAST_TRAINING_STAGE in "".join(lines)
        time.sleep(kill.registration_delay_seconds if is_registering else kill.delay_seconds)
        if is_stopped := sweep.poll() is None:
            workers = sweep.children(recursive=True)
            sweep.send_signal(kill.signal_number)
            is_stopped = sweep.wait(timeout=60) != 0
            _, remaining = psutil.wait_procs(workers, timeout=5)
            statuses = {worker.status() for worker in remaining}
            assert statuses <= {psutil.STATUS_ZOMBIE}, "a worker is still running"
        reader.join()
        assert is_stopped or sweep.wait() == 0, "".join(lines)
    return is_stopped


def _list_runs() -> list[Run]:
    if not Path("mlruns/mlflow.db").exists():
        return []  # create_client would create the store, which is the next sweep's task
    experiment = (client := create_client()).get_experiment_by_name("soak")
    return list(search_runs(client, experiment.experiment_id, "")) if experiment else []


def _list_finished_trial_runs() -> list[Run]:
    return [
        run for run in _list_runs() if run.info.status == "FINISHED" and "trial" in run.data.tags
    ]


def _check_store(earlier_run_ids: set[str], version_count: int) -> None:
    """Assert that the store still has `earlier_run_ids`, and nothing open or duplicated."""
    assert all(run.info.status != "RUNNING" for run in _list_runs()), "a run is still open"
    keys = [run.data.tags["trial"] for run in _list_finished_trial_runs()]
    assert len(set(keys)) == len(keys), "a trial has two finished runs"
    run_ids = {trial.run_id for trial in read_study("soak").ended_trials.values()}
    assert earlier_run_ids <= run_ids, "a finished trial is lost"
    versions = create_client().search_model_versions()
    assert len(versions) == version_count, f"{len(versions)} versions, not {version_count}"


def _read_outcome() -> object:
    """Return the scores of all stages, and the champion's tags."""
    results = ss.results(ss.load_study("soak.toml"), all_roles=True)
    scores = results[["trial", "val_accuracy", "val_loss"]].to_numpy().tolist()
    return scores, create_client().get_model_version_by_alias("soak", "champion").tags
