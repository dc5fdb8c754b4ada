"""Keeps the tests off the network and out of the user's caches and store."""

import contextlib
import json
import os
import secrets
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from tests import support

# Set before anything imports the kernels, which are compiled once for the whole run.
_IS_XDIST_WORKER = "PYTEST_XDIST_WORKER" in os.environ
_HOME = (
    os.environ["TESTS_HOME"] if _IS_XDIST_WORKER else tempfile.mkdtemp(prefix="sentiment-tests-")
)
# Only the engines' tests use a GPU, in a separate process.
os.environ.setdefault("TESTS_GPUS", os.environ.get("CUDA_VISIBLE_DEVICES", "0"))
os.environ.update(
    TESTS_HOME=_HOME,
    SENTIMENT_SEARCH_CACHE=f"{_HOME}/cache",
    SENTIMENT_SEARCH_OFFLINE="1",
    TFDS_DATA_DIR=f"{_HOME}/tfds",
    HF_HOME=f"{_HOME}/hub",
    CUDA_VISIBLE_DEVICES="",
    OMP_NUM_THREADS="1",  # the test processes already take the cores
    OPENBLAS_NUM_THREADS="1",
    RAY_AUTH_TOKEN=secrets.token_hex(32),
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on any system, this keeps Ray on loopback
)
for name in ("MLFLOW_TRACKING_URI", "NUMBA_ENABLE_CUDASIM"):
    os.environ.pop(name, None)

# A shell starts background jobs with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("quick")


def pytest_unconfigure():
    if not _IS_XDIST_WORKER:
        shutil.rmtree(_HOME)


@pytest.fixture(autouse=True)
def _change_to_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def _swept_project(tmp_path_factory):
    """Sweep the toy study once for all test processes, and return this process's copy."""
    from sentiment_search.tracking.client import create_client

    shared_directory, output_file = Path(_HOME, "swept"), Path(_HOME, "output.json")
    with FileLock(f"{shared_directory}.lock"):
        if not output_file.exists():
            shared_directory.mkdir()
            support.write_reviews(shared_directory / "reviews.csv")
            support.write_vectors(shared_directory / "vectors.txt", support.WORDS, 12)
            (shared_directory / "toy.toml").write_text(support.TOY_STUDY)
            # The sweep must ignore the user's Keras configuration.
            (keras_home := Path(_HOME, "keras")).mkdir()
            (keras_home / "keras.json").write_text('{"backend": "jax", "floatx": "float16"}')
            environment = os.environ | {"KERAS_HOME": str(keras_home), "KERAS_BACKEND": "jax"}
            process = support.run_cli("sweep", "toy.toml", cwd=shared_directory, env=environment)
            assert process.returncode == 0, process.stderr
            output_file.write_text(json.dumps({"stdout": process.stdout, "stderr": process.stderr}))
    directory = shutil.copytree(
        shared_directory, tmp_path_factory.mktemp("swept"), dirs_exist_ok=True
    )
    with contextlib.chdir(directory):
        create_client()  # rewrites the moved store's artifact locations
    return support.SweptProject(directory=directory, **json.loads(output_file.read_text()))


@pytest.fixture
def swept(_swept_project, monkeypatch):
    """The toy study, swept by the command line. Tests run in its directory, read-only."""
    monkeypatch.chdir(_swept_project.directory)
    return _swept_project


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    executable = next(filter(None, map(shutil.which, support.BROWSERS)), None)
    if not executable:
        pytest.skip("there is no Chromium on PATH")
    # Pages may reach this machine only.
    flags = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=executable, args=flags)
        yield chromium
        chromium.close()


@pytest.fixture
def server():
    with support.serve_files() as file_server:
        yield file_server
