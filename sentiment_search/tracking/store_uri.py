"""Resolves the URI of the MLflow store without importing MLflow, which takes seconds."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

_SQLITE_PREFIX = "sqlite:///"


def get_tracking_uri() -> str:
    """Return `MLFLOW_TRACKING_URI`, or the URI of `mlruns/mlflow.db` in the working directory."""
    default_path = Path("mlruns/mlflow.db")
    return os.environ.get("MLFLOW_TRACKING_URI") or build_sqlite_uri(Path.cwd() / default_path)


def build_sqlite_uri(path: Path) -> str:
    """Return the URI of `path`. SQLAlchemy percent-decodes it and ends it at a question mark."""
    return _SQLITE_PREFIX + str(path).replace("%", "%25").replace("?", "%3F")


def get_database_path(uri: str | None = None) -> Path | None:
    """Return the SQLite file of `uri` (default: the tracking URI), or None for other back ends."""
    uri = uri or get_tracking_uri()
    path = unquote(uri.removeprefix(_SQLITE_PREFIX).partition("?")[0])
    return Path(path).resolve() if uri.startswith(_SQLITE_PREFIX) else None


def is_store_read_only() -> bool:
    """Return whether the store is a SQLite file that this user cannot write."""
    path = get_database_path()
    if not (path and path.exists()):
        return False
    return not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK))


def is_store_missing() -> bool:
    """Return whether the store is a SQLite file that does not exist yet."""
    path = get_database_path()
    return bool(path and not path.exists())


def redact_credentials(text: str) -> str:
    """Remove the user information of every URI, and the store's password, from `text`."""
    password = urlsplit(get_tracking_uri()).password
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    return text.replace(password, "***").replace(unquote(password), "***") if password else text
