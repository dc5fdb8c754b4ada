"""Translates the store's exceptions into `UserError` messages without credentials."""

import contextlib
from collections.abc import Iterator

from sentiment_search.errors import UserError, detect_disk_full
from sentiment_search.tracking.store_uri import (
    get_database_path,
    get_tracking_uri,
    redact_credentials,
)

# Exceptions are matched by package name, because importing these packages takes seconds.
_STORE_PACKAGES = {"mlflow", "requests", "sqlalchemy", "sqlite3"}


@contextlib.contextmanager
def translate_store_errors() -> Iterator[None]:
    """Raise `UserError` for an exception from MLflow, its database or its HTTP client."""
    try:
        yield
    except Exception as error:
        if type(error).__module__.partition(".")[0] not in _STORE_PACKAGES:
            raise
        cause = redact_credentials(str(error)).strip().partition("\n")[0][:300]
        raise (
            detect_disk_full(error, path.parent if (path := get_database_path()) else None)
            or translate_access_error(error)
            or UserError(
                f"The MLflow store failed: {cause} Finished trials are kept: run the command again "
                "once the store is available."
            )
        ) from None


def translate_access_error(error: Exception) -> UserError | None:
    """Return a `UserError` if `error` is a server's HTTP status 401 or 403."""
    # MLflow reports the status either as a code or only in the message.
    status = error.get_http_status_code() if hasattr(error, "get_http_status_code") else None
    server = f"The MLflow server {redact_credentials(get_tracking_uri())}"
    if status == 401 or "error code 401" in str(error):
        return UserError(
            f"{server} requires authentication (401). Set or correct MLFLOW_TRACKING_USERNAME and "
            "MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN."
        )
    if status == 403 or "error code 403" in str(error):
        return UserError(
            f"{server} denies access (403). Either this user lacks permission, or the server must "
            "be started with this host name among its --allowed-hosts."
        )
    return None
