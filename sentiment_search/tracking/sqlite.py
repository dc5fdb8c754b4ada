"""Creates a SQLite store atomically, and updates its artifact URIs after it has been moved."""

import atexit
import contextlib
import functools
import glob
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import unquote

from filelock import FileLock

from sentiment_search.tracking import layout, migrations
from sentiment_search.tracking.store_uri import is_store_read_only

ARTIFACTS_DIRECTORY = "artifacts"
"""The directory beside the database that has one subdirectory per study."""

# MLflow stores absolute URIs in these columns, and has no API that updates them.
_ARTIFACT_URI_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
_BUSY_TIMEOUT_SECONDS = 60


@contextlib.contextmanager
def open_connection(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a connection to the database at `path`. Commit unless an exception is raised."""
    connection = sqlite3.connect(path, timeout=_BUSY_TIMEOUT_SECONDS)
    with contextlib.closing(connection), connection:
        yield connection


def open_database(path: Path, create_tables: Callable[[Path], None] | None = None) -> Path | None:
    """Prepare the database at `path`, and return the file to connect to: a copy if it is read-only.

    A missing database is created with `create_tables`. Without that argument the result is None.
    """
    if is_store_read_only():  # MLflow writes on connection, and a moved store needs new URIs
        copy_path = _copy_database(path, path.stat().st_mtime_ns)
        _relocate_artifacts(copy_path, path.parent)
        return copy_path
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        migrations.resolve_creation_marker(path)
        if not path.exists():
            if not create_tables:
                return None
            _create_database(path, create_tables)
        _relocate_artifacts(path, path.parent)
    return path


def _create_database(path: Path, create_tables: Callable[[Path], None]) -> None:
    """Create the database in a temporary directory and rename it, so `path` is never incomplete."""
    prefix = f".{path.name}.incomplete-"
    for stale_directory in path.parent.glob(f"{glob.escape(prefix)}*"):  # of a killed process
        shutil.rmtree(stale_directory, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=path.parent) as directory:
        temporary_path = Path(directory, path.name)
        create_tables(temporary_path)
        temporary_path.rename(path)


@functools.cache
def _copy_database(path: Path, _mtime_ns: int) -> Path:
    """Copy `path` to a temporary directory. `_mtime_ns` only invalidates the cached copy."""
    directory = tempfile.mkdtemp(prefix="sentiment-search-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(shutil.copyfile(path, Path(directory, path.name)))


def _relocate_artifacts(path: Path, store_directory: Path) -> None:
    """Point each study in the database `path` at its artifacts in `store_directory`, if present."""
    with open_connection(path) as connection:
        if not connection.execute("PRAGMA table_info(experiment_tags)").fetchall():
            return  # an empty file, in which MLflow creates its tables
        locations = connection.execute(
            "SELECT artifact_location FROM experiments JOIN experiment_tags USING (experiment_id) "
            "WHERE key = ?",
            [layout.CURRENT_RUN_TAG],
        )
        for (old_uri,) in locations.fetchall():
            parent_uri, _, study_name = old_uri.rpartition("/")
            directory = store_directory / ARTIFACTS_DIRECTORY / unquote(study_name)
            is_moved = old_uri != directory.as_uri() and directory.is_dir()
            if is_moved and parent_uri.endswith(f"/{ARTIFACTS_DIRECTORY}"):
                for table, column in _ARTIFACT_URI_COLUMNS:
                    connection.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                        {"old": old_uri, "new": directory.as_uri()},
                    )
