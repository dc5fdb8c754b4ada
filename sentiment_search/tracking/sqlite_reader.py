"""Reads a SQLite store directly from MLflow's tables, without importing MLflow."""

import itertools
import json
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sentiment_search.tracking import layout, sqlite
from sentiment_search.tracking.reader import ExperimentRecord, ModelVersionRecord, RunRecord

if TYPE_CHECKING:
    from mlflow import MlflowClient

_IS_ACTIVE = "lifecycle_stage = 'active'"
_HAS_TAG = "run_uuid IN (SELECT run_uuid FROM tags WHERE key = ? AND value = ?)"


class SqliteReader:
    """Implements `StoreReader` for the database at `path`, which `open_database` has returned."""

    def __init__(self, path: Path, client: MlflowClient | None) -> None:
        self._path, self._client = path, client

    @cached_property
    def client(self) -> MlflowClient:
        """MLflow's client, created on first use."""
        from sentiment_search.tracking.client import create_client

        return self._client or create_client(self._path)

    def has_workspaces(self) -> bool:
        """Return whether the store uses workspaces, where only MLflow can resolve a name."""
        return bool(self._select("1 FROM experiments WHERE workspace != 'default'"))

    def find_experiment(self, study_name: str) -> ExperimentRecord | None:
        """See `StoreReader`."""
        query = """
            experiment_id, (
                SELECT json_group_object(key, value) FROM experiment_tags
                WHERE experiment_id = experiments.experiment_id
            )
            FROM experiments WHERE name = ?
        """
        for experiment_id, tags in self._select(query, study_name):
            return ExperimentRecord(id=str(experiment_id), tags=json.loads(tags))
        return None

    def find_run(self, run_id: str) -> RunRecord | None:
        """See `StoreReader`."""
        return next(iter(self._select_runs([_IS_ACTIVE, "run_uuid = ?"], run_id)), None)

    def list_runs(
        self, experiment_id: str, tags: Mapping[str, str], *, include_deleted: bool = False
    ) -> list[RunRecord]:
        """See `StoreReader`."""
        conditions = ["experiment_id = ?"] + [_HAS_TAG] * len(tags)
        if not include_deleted:
            conditions.append(_IS_ACTIVE)
        return self._select_runs(conditions, experiment_id, *itertools.chain(*tags.items()))

    def find_champion_version(self, study_name: str) -> ModelVersionRecord | None:
        """See `StoreReader`."""
        query = """
            version, run_id, coalesce(nullif(storage_location, ''), source), (
                SELECT json_group_object(key, value) FROM model_version_tags AS tag
                WHERE tag.name = model_versions.name AND tag.version = model_versions.version
            )
            FROM registered_model_aliases JOIN model_versions USING (workspace, name, version)
            WHERE name = ? AND alias = ?
        """
        for number, run_id, uri, tags in self._select(query, study_name, layout.CHAMPION_ALIAS):
            return ModelVersionRecord(
                number=number, run_id=run_id or None, artifact_uri=uri, tags=json.loads(tags)
            )
        return None

    def _select_runs(self, conditions: list[str], *parameters: str) -> list[RunRecord]:
        where = f"WHERE {' AND '.join(conditions)}"
        query = f"""
            run_uuid, status, artifact_uri,
                (SELECT json_group_object(key, value) FROM tags WHERE run_uuid = runs.run_uuid)
            FROM runs {where} ORDER BY start_time DESC, run_uuid
        """
        # Runs are read before metrics, so that a run that is read as ended has all its metrics.
        # Metrics are read as rows, because SQLite's JSON functions round floating-point values.
        rows, metrics = self._select(query, *parameters), defaultdict[str, dict[str, float]](dict)
        query = f"run_uuid, key, value FROM runs JOIN latest_metrics USING (run_uuid) {where}"
        for run_id, name, value in self._select(f"{query} AND NOT is_nan", *parameters):
            metrics[run_id][name] = value
        return [
            RunRecord(
                id=run_id,
                status=status,
                artifact_uri=uri,
                tags=json.loads(tags),
                metrics=metrics[run_id],
            )
            for run_id, status, uri, tags in rows
        ]

    def _select(self, query: str, *parameters: str) -> list[Any]:
        with sqlite.open_connection(self._path) as connection:
            return connection.execute(f"SELECT {query}", parameters).fetchall()
