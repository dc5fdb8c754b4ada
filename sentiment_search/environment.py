"""Reads this package's environment variables, and configures the process and its libraries."""

import atexit
import contextlib
import gc
import logging
import multiprocessing
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from sentiment_search.errors import UserError

# The libraries read these variables on import. A value that the user has set takes precedence.
_LIBRARY_DEFAULTS = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "KERAS_BACKEND": "tensorflow",  # overrides ~/.keras/keras.json
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_UV_AUTO_DETECT": "false",  # otherwise the project's files are copied into each model
    "RAY_USAGE_STATS_ENABLED": "0",
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",  # several workers share a GPU
}
KERAS_OPTIONAL_MODULES = ("matplotlib", "scipy.signal", "sklearn")
"""Modules that Keras imports if installed. Hiding them saves 25% of Keras's import time."""


def configure_libraries() -> None:
    """Disable the libraries' telemetry and verbose logging. Call it before they are imported."""
    for name, value in _LIBRARY_DEFAULTS.items():
        os.environ.setdefault(name, value)


def configure_process() -> None:
    """Configure a CLI or worker process. This changes global state, so `api` must not call it."""
    # The user's keras.json may set another backend or float type.
    os.environ.update(KERAS_BACKEND="tensorflow", KERAS_HOME=str(get_cache_directory() / "keras"))
    # Otherwise pydantic reads the entry points of every installed distribution.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    gc.set_threshold(200_000)  # garbage collection takes 25% of TensorFlow's import time
    atexit.register(gc.freeze)  # garbage collection also dominates interpreter shutdown
    logging.getLogger("mlflow.store.db.utils").disabled = True  # duplicates raised exceptions


def hide_gpus() -> None:
    """Prevent TensorFlow from allocating GPU memory. Call it before TensorFlow initializes."""
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"


def can_start_subprocesses() -> bool:
    """Return whether this process can have children. A daemon, such as a pool worker, cannot."""
    return not multiprocessing.current_process().daemon


@contextlib.contextmanager
def suppress_native_stderr() -> Iterator[None]:
    """Discard writes to file descriptor 2, since no setting silences TensorFlow's start-up log."""
    saved_stderr = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as null_file:
            os.dup2(null_file.fileno(), 2)
            yield
    finally:
        os.dup2(saved_stderr, 2)
        os.close(saved_stderr)


@contextlib.contextmanager
def hide_modules(*modules: str) -> Iterator[None]:
    """Make importing `modules` raise `ImportError` in this context, unless already imported."""
    unloaded = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(unloaded))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in unloaded:
            del sys.modules[name]


def get_cache_directory() -> Path:
    """Return the directory for downloads, tokenized data and compiled kernels."""
    override = os.environ.get("SENTIMENT_SEARCH_CACHE")
    return Path(override or platformdirs.user_cache_dir("sentiment_search")).expanduser().resolve()


def get_tfds_directory() -> Path:
    """Return the data directory of TensorFlow Datasets."""
    return Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser().resolve()


def get_stall_timeout() -> float:
    """Return the seconds without progress after which a worker is considered hung."""
    value = os.environ.get("SENTIMENT_SEARCH_STALL_SECONDS") or "600"
    if not value.isdecimal() or int(value) < 2:
        raise UserError(
            f'SENTIMENT_SEARCH_STALL_SECONDS must be an integer of at least 2, not "{value}".'
        )
    return int(value)


def is_cuda_simulated() -> bool:
    """Return whether `NUMBA_ENABLE_CUDASIM` enables numba's CUDA simulator."""
    return os.environ.get("NUMBA_ENABLE_CUDASIM", "0") not in ("", "0")


def is_offline() -> bool:
    """Return whether `SENTIMENT_SEARCH_OFFLINE` disables downloads."""
    return os.environ.get("SENTIMENT_SEARCH_OFFLINE", "").lower() not in ("", "0", "false", "no")
