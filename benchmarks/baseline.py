"""The linear baseline's cost as classes and rows grow together."""

import importlib
import resource
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

import sentiment_search as ss
from benchmarks import smoke
from sentiment_search.data.dataset import Dataset
from sentiment_search.events import log_notices
from sentiment_search.search.inputs import fetch_inputs
from sentiment_search.training.baseline import LinearBaseline

_CLASS_COUNTS, _ROWS_PER_CLASS = smoke.choose((100, 500, 1000), (5,)), 20
_WORD_COUNT, _TOPIC_WORD_COUNT, _TOPIC_SHARE = 20_000, 10, 0.2


def measure_many_classes() -> None:
    """Print the baseline's cost and accuracy on synthetic texts, in a new process for each size."""
    print("| Classes | Rows | Core-seconds | Peak memory | Validation accuracy |")
    print("|--:" * 5 + "|")
    with (
        tempfile.TemporaryDirectory() as directory,
        # A spawned process would inherit this one's peak memory.
        ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1) as executor,
    ):
        (study_path := Path(directory, "classes.toml")).write_text('data.source = "texts.csv"')
        for class_count in _CLASS_COUNTS:
            (rows := generate_texts(class_count)).to_csv(Path(directory, "texts.csv"), index=False)
            dataset = fetch_inputs(
                ss.load_study(study_path), offline=True, listener=log_notices
            ).dataset
            seconds, peak_bytes, accuracy = executor.submit(_train_baseline, dataset).result()
            print(
                f"| {class_count:,} | {len(rows):,} | {seconds:.1f} | {peak_bytes / 1e6:,.0f} MB | "
                f"{accuracy:.1%} |"
            )


def generate_texts(class_count: int) -> pd.DataFrame:
    """Return texts of `class_count` classes: 8 to 20 words, from a class topic or by Zipf's law."""
    generator = np.random.default_rng(0)
    letters = list("abcdefghijklmnopqrstuvwxyz")
    lengths = generator.integers(3, 9, _WORD_COUNT)
    words = np.array(["".join(generator.choice(letters, length)) for length in lengths])
    frequencies = 1 / np.arange(1, _WORD_COUNT + 1)
    topics = generator.integers(_WORD_COUNT // 4, size=(class_count, _TOPIC_WORD_COUNT))
    labels = np.arange(class_count * _ROWS_PER_CLASS) % class_count
    shape = len(labels), 20
    word_ids = np.where(
        generator.random(shape) < _TOPIC_SHARE,
        topics[labels[:, None], generator.integers(_TOPIC_WORD_COUNT, size=shape)],
        generator.choice(_WORD_COUNT, shape, p=frequencies / frequencies.sum()),
    )
    texts = [" ".join(words[row[: generator.integers(8, 21)]]) for row in word_ids]
    return pd.DataFrame({"text": texts, "label": [f"class{label}" for label in labels]})


def _train_baseline(dataset: Dataset) -> tuple[float, int, float]:
    """Return the CPU seconds, the process's peak memory in bytes, and the validation accuracy."""
    baseline = LinearBaseline(dataset, "words", "accuracy", refit=False)
    shutil.rmtree(baseline.directory, ignore_errors=True)  # the result of an earlier run
    importlib.import_module("sentiment_search.training.logistic_solver")  # compile it, untimed
    start_time = time.process_time()
    baseline.prepare_cache()
    seconds = time.process_time() - start_time
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_bytes = peak if sys.platform == "darwin" else 1024 * peak
    return seconds, peak_bytes, baseline.load_results()[0]["val_accuracy"]
