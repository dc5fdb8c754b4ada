"""Toy data, subprocess helpers and a loopback file server that several test modules use."""

import contextlib
import csv
import http.server
import random
import socket
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
from click.testing import CliRunner

import sentiment_search as ss
from sentiment_search.cli import main

ROOT = Path(__file__).parents[1]
BROWSERS = ("chromium", "chromium-browser", "google-chrome")
CLASS_KEYWORDS = {
    "bad": ["awful", "dull"],
    "good": ["superb", "moving"],
    "mixed": ["uneven", "passable"],
}
NEUTRAL_WORDS = ["the", "film", "was", "and", "plot", "actor", "very", "it", "a", "scene"]
WORDS = NEUTRAL_WORDS + [word for words in CLASS_KEYWORDS.values() for word in words]

TOY_STUDY = """
question = "Which cell reads <b>toy</b> reviews?"
seeds = [1, 2]
data = { source = "reviews.csv", glove = "vectors.txt" }
[compare]
cell = ["simple_rnn", "lstm", "gru"]
embedding_init = ["random", "glove"]
[fixed]
units = 8
embedding_dim = 8
learning_rate = 0.02
dropout = 0.1
epochs = 3
"""


@dataclass(frozen=True)
class SweptProject:
    directory: Path
    stdout: str
    stderr: str

    @property
    def study(self):
        return ss.load_study(self.directory / "toy.toml")


def generate_reviews(row_count=300, seed=0):
    """Return `(text, label)` rows of three classes. One keyword determines each label."""
    generator, rows = random.Random(seed), []
    for index in range(row_count):
        label = list(CLASS_KEYWORDS)[index % 3]
        words = generator.choices(NEUTRAL_WORDS, k=generator.randint(3, 25))
        words.insert(generator.randrange(len(words)), generator.choice(CLASS_KEYWORDS[label]))
        rows.append((" ".join(words), label))
    return rows


def write_reviews(path, rows=None):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *(rows or generate_reviews())])


def write_vectors(path, words, dimension):
    generator = random.Random(dimension)
    vectors = {
        word: [round(generator.gauss(0, 0.5), 4) for _ in range(dimension)] for word in words
    }
    lines = [f"{word} {' '.join(map(str, vector))}\n" for word, vector in vectors.items()]
    Path(path).write_text("".join(lines), encoding="utf-8")
    return vectors


def create_study(text, name="study"):
    Path(f"{name}.toml").write_text(text, encoding="utf-8")
    return ss.load_study(f"{name}.toml")


def create_dataset(rows=None, rule="words"):
    from sentiment_search.data.dataset import Dataset
    from sentiment_search.data.sources.locate import locate_source

    write_reviews("reviews.csv", rows)
    loaded_study = create_study('data.source = "reviews.csv"')
    source = locate_source(loaded_study, has_official_trials=False, offline=True, listener=print)
    return Dataset.prepare_cache(source, loaded_study.data, [rule])


def create_trainer(settings, *, rows=None, role=None):
    """Return a trainer on toy reviews, with unlabelled ones if `settings` has self-training."""
    from sentiment_search.data.trial_data import TrialData
    from sentiment_search.engines.devices import Device
    from sentiment_search.engines.interface import HostCallbacks
    from sentiment_search.study.trial import Trial
    from sentiment_search.training.trial_runner import create_initial_weights, create_trainer

    data = create_dataset(rows)
    texts = TrialData(
        dataset=data, unlabelled=create_unlabelled_texts(data) if settings.self_training else None
    )
    trial = Trial(hyperparameters=settings, seed=1, data_digest=data.digest, role=role)
    engine = Device("cpu").create_engine(
        trial.hyperparameters, create_initial_weights(trial, texts)[0], HostCallbacks()
    )
    return create_trainer(trial, texts, engine, HostCallbacks())


def create_unlabelled_texts(dataset, rows=None):
    from sentiment_search.data.sources.locate import locate_unlabelled_source
    from sentiment_search.data.unlabelled import UnlabelledDataset

    write_reviews("more.csv", rows or generate_reviews(200, seed=7))
    source = locate_unlabelled_source(
        create_study('data = { source = "x", unlabelled = "more.csv" }'), None
    )
    texts = UnlabelledDataset(dataset=dataset, tokenizer_name="words", source=source, limit=None)
    texts.prepare_cache()
    return texts


def run_python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, **options)


def invoke_cli(*arguments, **options):
    """Run the CLI in this process, and return click's `Result`."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)


def run_cli(*arguments, **options):
    return run_python("-m", "sentiment_search", *arguments, **options)


def is_port_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def start_process(command, **options):
    """Start `command`, yield its process, and kill the process tree on exit."""
    redirection = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen(list(map(str, command)), **redirection | options) as process:
        try:
            yield process
        finally:
            kill_process_tree(process)


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_process_tree(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for descendant in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                descendant.kill()


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"condition is false after {timeout_seconds} s"
        time.sleep(0.05)


@contextlib.contextmanager
def serve_files():
    """Serve `files` on loopback, and record `requests` and `sent_byte_count`.

    A file given as a string is a redirect to that URL. Range requests are honoured if `resumes`
    is set, up to `max_range_bytes` each. The connection drops after `cut` bytes of a body.
    """

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.do_GET()

        def do_GET(self):
            server.requests.append(self.path)
            if (body := server.files.get(self.path)) is None:
                self.send_error(404)
                return
            status, headers = server.status, {}
            if isinstance(body, str):
                status, headers, body = 302, {"Location": body}, b""
            elif server.resumes and (requested := self.headers.get("Range")):
                first, last = requested.removeprefix("bytes=").split("-")
                size, start = len(body), int(first)
                body = body[start : int(last or size) + 1][: server.max_range_bytes]
                status = 206 if body else 416
                headers = {"Content-Range": f"bytes {start}-{start + len(body) - 1}/{size}"}
            self.send_response(status)
            for header in (headers | {"Content-Length": len(body)} | server.headers(body)).items():
                self.send_header(*header)
            self.end_headers()
            if self.command == "GET":
                server.sent_byte_count += len(body := body[: server.cut or None])
                with contextlib.suppress(ConnectionError):  # a client may stop reading
                    self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.cut = {}, [], 0
        server.status, server.resumes = 200, False
        server.max_range_bytes, server.sent_byte_count = None, 0
        server.headers = lambda _: {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
