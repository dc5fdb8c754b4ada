"""Prediction through each interface, compared with plain Keras on the same architecture."""

import contextlib
import statistics
import sys
import tempfile
from pathlib import Path
from unittest import mock

import mlflow

import sentiment_search as ss
from benchmarks import implementations, smoke
from benchmarks.command import COMMAND, time_call, time_command
from benchmarks.imdb import prepare_dataset
from benchmarks.studies import write_study
from sentiment_search.study.trial import Hyperparameters

_STUDY = """
data = { source = "imdb", allow_packaged_copy = true, limit = 2000 }
search.baseline = false
[fixed]
vocab_size = 1000
embedding_dim = 64
pooling = "last"
dense_units = 64
dropout = 0.5
tokenizer = "keras"
epochs = 1
"""
_LATENCY_SAMPLE_COUNT = smoke.choose(100, 5)


def compare_with_plain_keras() -> None:
    """Classify IMDb's test reviews from a file, from a list and one at a time."""
    table = prepare_dataset().read_split("test", ["text"])
    texts = table["text"].tolist()
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        table.to_csv("texts.csv", index=False)
        write_study(Path("recipe.toml"), _STUDY)
        ss.sweep(study := ss.load_study("recipe.toml"))
        plain_model = implementations.build_plain_keras_model(
            Hyperparameters(**study.fixed), texts[:2000]
        )
        plain_model.save("plain.keras")
        script = Path(__file__).with_name("plain_predict.py")
        plain_command_seconds, output = time_command(
            script, "plain.keras", "texts.csv", "out.csv", cwd=directory
        )
        command_seconds, _ = time_command(
            *COMMAND, "predict", "recipe", "--file", "texts.csv", cwd=directory
        )
        model = ss.load_best(study)
        plain_call_seconds, call_seconds = float(output), time_call(model.predict, texts)
        pyfunc = mlflow.pyfunc.load_model(str(ss.export(study, "exported")))
        print(f"| {len(texts):,} reviews | Plain Keras | Ours | Ratio |\n|---|--:|--:|--:|")
        for name, plain_seconds, our_seconds in (
            ("The call", plain_call_seconds, call_seconds),
            ("The whole command", plain_command_seconds, command_seconds),
        ):
            ratio = plain_seconds / our_seconds
            print(f"| {name} | {plain_seconds:.1f} s | {our_seconds:.1f} s | {ratio:.1f} |")
        with mock.patch.dict(sys.modules, sentiment_search=None):
            standalone_pyfunc = mlflow.pyfunc.load_model("exported")
        for name, loaded in (
            ("MLflow's pyfunc", pyfunc),
            ("The same without this package", standalone_pyfunc),
        ):
            seconds = time_call(loaded.predict, texts)
            print(f"| {name} | | {seconds:.1f} s | {plain_call_seconds / seconds:.1f} |")
        for name, predict in (("load_best", model.predict), ("MLflow's pyfunc", pyfunc.predict)):
            latencies_ms = sorted(
                1000 * time_call(predict, [text]) for text in texts[:_LATENCY_SAMPLE_COUNT]
            )
            print(
                f"One review, warm, {name}: median {statistics.median(latencies_ms):.1f} ms, "
                f"and {latencies_ms[int(0.95 * len(latencies_ms))]:.1f} ms at the 95th percentile."
            )
