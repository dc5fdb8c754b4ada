"""Reads artifacts: in place if they are on the local disk, and otherwise through MLflow."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit
from urllib.request import url2pathname

from sentiment_search.tracking.store_uri import get_tracking_uri


@contextlib.contextmanager
def open_artifact(artifact_uri: str, name: str = "") -> Iterator[Path]:
    """Yield a read-only local path of the file or directory `name` under `artifact_uri`."""
    if (directory := _get_local_directory(artifact_uri)) and (directory / name).exists():
        yield directory / name
        return
    from mlflow.artifacts import download_artifacts

    with tempfile.TemporaryDirectory() as destination:
        uri = f"{artifact_uri}/{name}" if name else artifact_uri
        yield Path(download_artifacts(uri, dst_path=destination, tracking_uri=get_tracking_uri()))


def has_artifact(artifact_uri: str, name: str) -> bool:
    """Return whether a file `name` exists directly under `artifact_uri`."""
    if directory := _get_local_directory(artifact_uri):
        return (directory / name).exists()
    from mlflow.artifacts import list_artifacts

    files = list_artifacts(artifact_uri, tracking_uri=get_tracking_uri())
    return any(PurePosixPath(file.path).name == name for file in files)


def _get_local_directory(uri: str) -> Path | None:
    return Path(url2pathname(urlsplit(uri).path)) if uri.startswith("file:///") else None
