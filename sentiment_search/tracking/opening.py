"""Opens the store for reading. A SQLite store is opened without importing MLflow."""

import contextlib
import sqlite3
from collections.abc import Iterator
from typing import TYPE_CHECKING

from sentiment_search.study.schema import Study
from sentiment_search.tracking import sqlite
from sentiment_search.tracking.migrations import read_format_version
from sentiment_search.tracking.ownership import validate_owner
from sentiment_search.tracking.reader import StoreReader
from sentiment_search.tracking.sqlite_reader import SqliteReader
from sentiment_search.tracking.store_errors import translate_store_errors
from sentiment_search.tracking.store_uri import get_database_path, is_store_missing

if TYPE_CHECKING:
    from mlflow import MlflowClient


@contextlib.contextmanager
def open_for_reading(study: Study) -> Iterator[StoreReader | None]:
    """Yield a reader for `study`, or None if there is no store. Store errors become `UserError`."""
    with translate_store_errors():
        if reader := open_reader(study.name):
            validate_owner(reader, study)
        yield reader


def open_reader(study_name: str, client: MlflowClient | None = None) -> StoreReader | None:
    """Return a reader, or None without a store. Raise if `study_name` has a newer format."""
    if (reader := _create_reader(client)) and (experiment := reader.find_experiment(study_name)):
        read_format_version(experiment, study_name)
    return reader


def _create_reader(client: MlflowClient | None) -> StoreReader | None:
    if is_store_missing():
        return None
    if path := get_database_path(client.tracking_uri if client else None):
        # If tables are missing or damaged, MLflow creates them or reports the cause.
        with contextlib.suppress(sqlite3.Error):
            if not (opened_path := path if client else sqlite.open_database(path)):
                return None
            reader = SqliteReader(opened_path, client)
            if not reader.has_workspaces():
                return reader
    from sentiment_search.tracking.api_reader import ApiReader

    return ApiReader(client) if client else ApiReader()
