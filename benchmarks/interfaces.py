"""Every command and every call, on a small and a large set of texts, from empty caches."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import psutil
import requests

import sentiment_search as ss
from benchmarks import implementations, smoke
from benchmarks.command import COMMAND, time_call, time_command, use_empty_cache
from benchmarks.imdb import prepare_dataset, repeat_reviews
from benchmarks.studies import SMOKE_MODEL, write_study
from sentiment_search.study.trial import Hyperparameters
from sentiment_search.tracking.server import SERVER_ENVIRONMENT, find_free_port

_SIZES = smoke.choose({"small": 2000, "large": 250_000}, {"small": 200})
_STUDY = """
seeds = [1, 2]
data.source = "texts.csv"
compare.cell = ["simple_rnn", "lstm", "gru"]
fixed = { units = 32, epochs = 1 }
"""
_TEXT = "A wonderful film."
_STORE = "sqlite:///mlruns/mlflow.db"
_UI = (*COMMAND, "ui")
_MLFLOW_UI = ("-m", "mlflow", "server", "--workers", "1", "--backend-store-uri", _STORE)
_SEARCH = f"""import mlflow; mlflow.set_tracking_uri("{_STORE}")
print(mlflow.search_runs(experiment_names=["custom"]).to_csv())"""

Step = tuple[str, list[str] | None, Callable[[], object] | None]
"""A row's title, the command's arguments, and the call that does the same."""


def _generate_steps() -> Iterator[Step]:
    study = ss.load_study("custom")

    def load_model() -> object:
        return ss.load_best(study)

    def read_texts() -> pd.Series:
        return pd.read_csv("texts.csv", keep_default_na=False)["text"]

    file_option = ["--file", "texts.csv"]
    yield "`--help`", ["--help"], None
    yield "`load_study`", None, lambda: ss.load_study("custom")
    yield "`init`", ["init", "new", "--data", "texts.csv"], lambda: ss.init("new", "texts.csv")
    yield "`plan`, before a sweep", ["plan", "custom"], lambda: ss.plan(study)
    for cache_state in ("cold", "warm"):
        yield f"`fetch`, {cache_state}", ["fetch", "custom"], lambda: ss.fetch(study)
    yield "`load_texts`", None, lambda: ss.load_texts(study)
    for title in ("six trials of one epoch", "with nothing to do"):
        yield f"`sweep`, {title}", ["sweep", "custom"], lambda: ss.sweep(study)
    yield "`plan`", ["plan", "custom"], lambda: ss.plan(study)
    yield "`results`", ["results", "custom"], lambda: ss.results(study)
    yield "`effects`", None, lambda: ss.effects(study)
    yield "`summary`", None, lambda: ss.summary(study)
    yield "`report`", ["report", "custom"], lambda: ss.write_report(study)
    yield "`load_trial`", None, lambda: ss.load_trial(study, "lstm-s1")
    yield "`predict`, one text", ["predict", "custom", _TEXT], lambda: load_model().predict([_TEXT])
    yield (
        "`predict`, all",
        ["predict", "custom", *file_option],
        lambda: load_model().predict(read_texts()),
    )
    yield (
        "`evaluate`",
        ["evaluate", "custom", *file_option],
        lambda: ss.evaluate(load_model(), "texts.csv"),
    )
    yield "`export`", ["export", "custom", "--out", "out"], lambda: ss.export(study, "out")
    yield (
        "`predict --model`, one text",
        ["predict", "--model", "out", _TEXT],
        lambda: ss.load_model("out").predict([_TEXT]),
    )
    trial_name = "simple_rnn-s1"
    yield "`promote`", ["promote", "custom", trial_name], lambda: ss.promote(study, trial_name)
    yield "`prune`", ["prune", "custom"], lambda: ss.prune(study)


def measure_commands() -> None:
    """Time each step as a command, and in another project as a call in this process."""
    reviews = prepare_dataset().read_split("test", ["text", "label"])
    text_tenths = [
        [" ".join(part) for part in np.array_split(t.split(), 10)] for t in reviews["text"]
    ]
    passages = reviews.assign(text=text_tenths).explode("text")
    plain_model = implementations.build_plain_keras_model(
        Hyperparameters(vocab_size=1000, units=32, dense_units=32), reviews["text"][:2000].tolist()
    )
    seconds: dict[str, dict[str, float]] = {}
    for size, text_count in _SIZES.items():
        texts = passages.sample(min(text_count, len(passages)), random_state=0)
        with _create_project(texts):
            command_seconds = seconds[f"Command, {size}"] = {
                title: time_command(*COMMAND, *arguments, cwd=".")[0]
                for title, arguments, _ in _generate_steps()
                if arguments
            }
            command_seconds["`ui`, to the first response"] = _time_server_startup(_UI)
            if size == "small":
                plain_model.save("plain.keras")
                seconds_by_peer = _time_peers()
            if text_count == max(_SIZES.values()):
                large_table = repeat_reviews(reviews, 10)
                large_table.to_csv("many.csv", index=False)
                large_predict_seconds = time_command(
                    *COMMAND, "predict", "custom", "--file", "many.csv", cwd="."
                )[0]
        with _create_project(texts):
            seconds[f"Call, {size}"] = {
                t: time_call(call) for t, _, call in _generate_steps() if call
            }
            titles = [title for title, _, _ in _generate_steps()] + ["`ui`, to the first response"]
    table = pd.DataFrame(seconds).loc[titles].sort_index(axis=1, ascending=False)
    print(f"| Seconds | {' | '.join(table)} |\n|---{'|--:' * len(seconds)}|")
    for title, row in table.iterrows():
        print(f"| {title} | {' | '.join(f'{x:.1f}'.replace('nan', '') for x in row)} |")
    print(
        f"\n`predict` takes {large_predict_seconds:.0f} s for {len(large_table):,} whole reviews.\n"
    )
    print("| Small | Peer | Ours | Ratio |\n|---|--:|--:|--:|")
    for title, peer_seconds in seconds_by_peer.items():
        our_seconds = seconds["Command, small"][title]
        ratio = peer_seconds / our_seconds
        print(f"| {title} | {peer_seconds:.1f} s | {our_seconds:.1f} s | {ratio:.1f} |")


def _time_peers() -> dict[str, float]:
    Path("one.csv").write_text(f"text\n{_TEXT}\n")
    script = Path(__file__).with_name("plain_predict.py")
    return {
        "`results`": time_command("-c", _SEARCH, cwd=".")[0],
        "`predict`, one text": time_command(script, "plain.keras", "one.csv", "out.csv", cwd=".")[
            0
        ],
        "`ui`, to the first response": _time_server_startup(_MLFLOW_UI),
    }


@contextlib.contextmanager
def _create_project(texts: pd.DataFrame) -> Iterator[None]:
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.chdir(directory),
        use_empty_cache(),
        mock.patch.dict(os.environ, SERVER_ENVIRONMENT),
    ):
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        texts.to_csv("texts.csv", index=False)
        write_study(Path("custom.toml"), _STUDY, f"{SMOKE_MODEL}seeds = [1]")
        yield


def _time_server_startup(arguments: tuple[str, ...]) -> float:
    port, start_time = find_free_port(), time.perf_counter()
    url = f"http://127.0.0.1:{port}/api/2.0/mlflow/registered-models/search"
    command = [sys.executable, *arguments, "--port", str(port)]
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(requests.ConnectionError):
                    requests.get(url).raise_for_status()
                    return time.perf_counter() - start_time
                time.sleep(0.05)
            raise RuntimeError(f"{command} exited with status {server.returncode}.")
        finally:
            for process in [*server.children(recursive=True), server]:
                process.kill()
