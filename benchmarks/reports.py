"""The report's time on a store of 2,016 synthetic trials."""

import contextlib
import tempfile
from pathlib import Path

import numpy as np

import sentiment_search as ss
from benchmarks.command import COMMAND, time_command
from benchmarks.imdb import prepare_dataset
from benchmarks.studies import write_study
from sentiment_search.analysis.evidence import Traces
from sentiment_search.design.planning import plan_trials
from sentiment_search.study.schema import Study
from sentiment_search.study.trial import TRACES_FILE, Trial, TrialResult, get_predictions_filename
from sentiment_search.tracking.client import create_client
from sentiment_search.tracking.recording import record_sweep

_STUDY = """
seeds = [1, 2, 3, 4, 5, 6, 7]
data.source = "imdb"
tune.learning_rate = [1e-3, 3e-3, 1e-2]
[compare]
cell = ["simple_rnn", "lstm", "gru"]
bidirectional = [false, true]
depth = [1, 2]
vocab_size = [1_000, 20_000]
embedding_dim = [32, 50]
pooling = ["last", "max"]
"""
_SMOKE_STUDY = """
seeds = [1, 2]
tune = {}
compare.cell = ["lstm", "gru"]
"""
RESOURCE_METRICS = (
    *("val_loss", "train_seconds", "val_seconds", "cpu_seconds", "latency_ms", "peak_memory_mb"),
    *("tokens_per_second", "parameters", "recurrent_parameters", "embedding_parameters"),
    "compute_seconds",
)


def measure_large_report() -> None:
    """Store trials with random results on IMDb's validation texts, and time the report."""
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        write_study(Path("large.toml"), _STUDY, _SMOKE_STUDY)
        trial_count = store_random_trials(ss.load_study("large.toml"))
        seconds, _ = time_command(*COMMAND, "report", "large", cwd=directory)
        print(f"The report of {trial_count:,} trials: {seconds:.1f} s.")


def store_random_trials(study: Study) -> int:
    """Record the trials of `study` with random results, and return their count."""
    data, planned, generator = prepare_dataset(), plan_trials(study), np.random.default_rng(0)
    trials = [
        Trial(hyperparameters=p.hyperparameters, seed=p.seed, data_digest=data.digest)
        for p in planned
    ]
    texts = data.read_split("validation", ["example", "label"]).rename(columns={"label": "class"})
    artifact_directory = Path("files")
    artifact_directory.mkdir()
    token_counts = generator.integers(10, 1000, len(texts))
    texts.assign(tokens=token_counts).to_csv(
        artifact_directory / get_predictions_filename("validation")
    )
    by_key = {trial.key: entry for trial, entry in zip(trials, planned, strict=True)}
    with record_sweep(create_client(), study, by_key, data) as recorder:
        for entry, trial in zip(planned, trials, strict=True):
            correct = generator.random((4, len(texts))) < 0.88
            predicted_labels = np.where(correct, texts["class"], 1 - texts["class"]).astype(
                np.int16
            )
            traces = Traces(
                kept=predicted_labels[-1],
                candidates=predicted_labels,
                curve=correct.mean(axis=1),
                gradient_norms=generator.lognormal(size=100),
                memory=generator.uniform(0.9, 1) ** np.arange(200),
            )
            np.savez_compressed(artifact_directory / TRACES_FILE, **vars(traces))
            metrics = {name: float(generator.integers(1, 1000)) for name in RESOURCE_METRICS}
            metrics |= {"val_accuracy": correct[-1].mean(), "epochs_run": 4, "best_epoch": 4}
            tags = {"device": "cpu", "training_path": "fast", "hardware": "cpu"}
            result = TrialResult(status="finished", metrics=metrics, tags=tags)
            recorder.end_trial(recorder.start_trial(entry, trial), result, artifact_directory)
    return len(trials)
