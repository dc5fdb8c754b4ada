"""Runs MLflow's web application in this process. `mlflow server` would import MLflow twice more."""

import logging
import socket
from collections.abc import Callable

import uvicorn
from mlflow import MlflowClient
from mlflow.server.fastapi_app import app
from mlflow.server.handlers import initialize_backend_stores

from sentiment_search.tracking import layout
from sentiment_search.tracking.client import create_client


def run_app(server_socket: socket.socket, on_ready: Callable[[str], None]) -> None:
    """Serve on `server_socket` until Ctrl-C. `on_ready` receives the URL of the start page."""
    # The UI first requests a presigned URL for each artifact, which a local store cannot provide.
    logger = logging.getLogger("mlflow.server.handlers")
    logger.addFilter(lambda record: "Presigned download" not in record.getMessage())
    client = create_client()
    initialize_backend_stores(client.tracking_uri, client.tracking_uri, "mlruns")
    host, port = server_socket.getsockname()
    on_ready(f"http://{host}:{port}/{_find_start_page(client)}")
    config = uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1)
    uvicorn.Server(config).run([server_socket])


def _find_start_page(client: MlflowClient) -> str:
    """Return the URL fragment of the trials of the study that was swept last, or an empty one."""
    experiment_ids = [
        experiment.experiment_id
        for experiment in client.search_experiments()
        if layout.CURRENT_RUN_TAG in experiment.tags
    ]
    if not (experiment_ids and (runs := client.search_runs(experiment_ids, max_results=1))):
        return ""
    return layout.format_trials_url_fragment(runs[0].info.experiment_id)
