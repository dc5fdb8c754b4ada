"""Serves the MLflow UI for the store on a loopback port."""

import os
import socket
import warnings
from collections.abc import Callable

from sentiment_search.errors import UserError
from sentiment_search.tracking.store_uri import get_tracking_uri

_HOST = "127.0.0.1"  # the server has no authentication, so it listens on no other address
SERVER_ENVIRONMENT = {
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}


def serve_ui(port: int, on_ready: Callable[[str], None]) -> None:
    """Serve the UI on `port` until Ctrl-C. `on_ready` receives its URL."""
    if get_tracking_uri().startswith(("http:", "https:")):
        raise UserError("MLFLOW_TRACKING_URI names a server. Open that address in a browser.")
    with _bind_socket(port) as server_socket:
        os.environ.update(SERVER_ENVIRONMENT)  # MLflow reads it on import
        with warnings.catch_warnings(action="ignore"):  # Starlette's deprecations, within MLflow
            from sentiment_search.tracking.server_app import run_app
        run_app(server_socket, on_ready)


def find_free_port() -> int:
    """Return a loopback port that is currently unused."""
    with _bind_socket(0) as probe:
        return int(probe.getsockname()[1])


def _bind_socket(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOST, port))
    except OSError:
        raise UserError(
            f"Port {port} is in use, or reserved. Choose another, with PORT= or --port."
        ) from None
