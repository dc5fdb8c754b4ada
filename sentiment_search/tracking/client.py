"""Creates MLflow's client for the store, with retries and deferred interrupts."""

import contextlib
import functools
import signal
import sqlite3
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

import requests
import tenacity
from mlflow import MlflowClient
from mlflow.entities import Run, ViewType
from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_MAX_RETRIES
from mlflow.exceptions import MlflowException
from mlflow.store.tracking import DEFAULT_LOCAL_FILE_AND_ARTIFACT_PATH
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from mlflow.tracking._tracking_service.utils import _artifact_repos_cache
from sqlalchemy.exc import SQLAlchemyError

from sentiment_search.errors import UserError, detect_disk_full
from sentiment_search.tracking import sqlite
from sentiment_search.tracking.store_errors import translate_access_error
from sentiment_search.tracking.store_uri import (
    build_sqlite_uri,
    get_database_path,
    get_tracking_uri,
    redact_credentials,
)

_RECONNECT_TIMEOUT_SECONDS = 200
_CONNECTION_ERRORS = (requests.ConnectionError, requests.exceptions.ChunkedEncodingError)


@contextlib.contextmanager
def _defer_interrupts() -> Iterator[None]:
    """Defer SIGINT and SIGTERM: an interrupted write would leave SQLite locked during clean-up."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    handlers = {
        number: handler
        for number in (signal.SIGINT, signal.SIGTERM)
        if is_main_thread and callable(handler := signal.getsignal(number))
    }
    pending_signals: list[int] = []
    for number in handlers:
        signal.signal(number, lambda received, _: pending_signals.append(received))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if pending_signals:
            signal.raise_signal(pending_signals[0])


def _is_connection_error(error: BaseException) -> bool:
    causes = (error, error.__cause__, error.__context__)
    return isinstance(error, MlflowException | requests.RequestException) and any(
        isinstance(cause, _CONNECTION_ERRORS) for cause in causes
    )


class RetryingClient:
    """Wraps `client` so that SQLite calls are not interrupted and server calls are retried.

    MLflow does not retry a write whose connection breaks. A duplicate write is harmless: a second
    run is closed as abandoned, and a metric or an artifact overwrites itself.
    """

    def __init__(self, client: MlflowClient) -> None:
        self._client = client
        self._guard = _defer_interrupts if get_database_path() else contextlib.nullcontext
        self._fatal_error: BaseException | None = None
        self._retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_connection_error),
            stop=tenacity.stop_after_delay(_RECONNECT_TIMEOUT_SECONDS),
            wait=tenacity.wait_fixed(1),
        )

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._client, name)
        return functools.partial(self._call_method, attribute) if callable(attribute) else attribute

    def _call_method(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if not self._fatal_error:
            try:
                with self._guard():
                    return self._retrying(method, *arguments, **options)
            except tenacity.RetryError as error:
                self._fatal_error = error.last_attempt.exception()
        # After one timeout every call fails immediately, or each clean-up call would time out too.
        raise cast(BaseException, self._fatal_error)


def create_client(opened_path: Path | None = None) -> MlflowClient:
    """Connect to the store, and create it if it is missing.

    `opened_path` is the result of `sqlite.open_database`, if the caller has already called that.
    """
    path, uri = get_database_path(), get_tracking_uri()
    with contextlib.ExitStack() as stack:
        if not MLFLOW_HTTP_REQUEST_MAX_RETRIES.is_set():  # or a wrong URI takes minutes to fail
            MLFLOW_HTTP_REQUEST_MAX_RETRIES.set(1)
            stack.callback(MLFLOW_HTTP_REQUEST_MAX_RETRIES.unset)
        try:
            if path and not opened_path:
                opened_path = sqlite.open_database(path, _create_tables)
            if opened_path and opened_path != path:
                uri = build_sqlite_uri(opened_path)
            client = MlflowClient(uri, registry_uri=uri)
            client.search_experiments(max_results=1)
        except (MlflowException, SQLAlchemyError, sqlite3.Error, ImportError) as error:
            cause = f"{path}: {error}" if path else redact_credentials(uri)
            if isinstance(error, ImportError):
                cause += f", which needs the package {error.name}"
            raise (
                detect_disk_full(error)
                or translate_access_error(error)
                or UserError(
                    f"Cannot open the MLflow store {cause}. MLFLOW_TRACKING_URI must be unset, or "
                    "name a running server or a database such as sqlite:///mlruns/mlflow.db."
                )
            ) from None
    # MLflow caches artifact directories by run id, and a copy of the store has the same ids.
    _artifact_repos_cache.clear()
    return cast(MlflowClient, RetryingClient(client))


def _create_tables(path: Path) -> None:
    SqlAlchemyStore(build_sqlite_uri(path), DEFAULT_LOCAL_FILE_AND_ARTIFACT_PATH).engine.dispose()


def has_finished_trials(client: MlflowClient, study_name: str, dataset_name: str) -> bool:
    """Return whether any trial of `study_name` has finished on the dataset `dataset_name`."""
    experiment = client.get_experiment_by_name(study_name)
    condition = f"tags.dataset = '{dataset_name}' and tags.status = 'finished'"
    return bool(
        experiment and client.search_runs([experiment.experiment_id], condition, max_results=1)
    )


def search_runs(
    client: MlflowClient, experiment_id: str, condition: str, *, include_deleted: bool = False
) -> Iterator[Run]:
    """Yield the runs that match the MLflow filter `condition`, newest first, from all pages."""
    page_token, view_type = None, ViewType.ALL if include_deleted else ViewType.ACTIVE_ONLY
    while True:
        page = client.search_runs([experiment_id], condition, view_type, page_token=page_token)
        yield from page
        if not (page_token := page.token):
            return
