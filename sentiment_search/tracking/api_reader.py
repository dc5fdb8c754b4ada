"""Reads any store through MLflow's client."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from sentiment_search.tracking import layout
from sentiment_search.tracking.client import create_client, search_runs
from sentiment_search.tracking.reader import ExperimentRecord, ModelVersionRecord, RunRecord


@dataclass(frozen=True)
class ApiReader:
    """Implements `StoreReader` for every MLflow back end."""

    client: MlflowClient = field(default_factory=create_client)

    def find_experiment(self, study_name: str) -> ExperimentRecord | None:
        """See `StoreReader`."""
        if not (experiment := self.client.get_experiment_by_name(study_name)):
            return None
        return ExperimentRecord(id=experiment.experiment_id, tags=experiment.tags)

    def find_run(self, run_id: str) -> RunRecord | None:
        """See `StoreReader`."""
        try:
            run = self.client.get_run(run_id)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise
        return _to_record(run) if run.info.lifecycle_stage == "active" else None

    def list_runs(
        self, experiment_id: str, tags: Mapping[str, str], *, include_deleted: bool = False
    ) -> Iterable[RunRecord]:
        """See `StoreReader`."""
        condition = " and ".join(f"tags.{name} = '{value}'" for name, value in tags.items())
        runs = search_runs(self.client, experiment_id, condition, include_deleted=include_deleted)
        return map(_to_record, runs)

    def find_champion_version(self, study_name: str) -> ModelVersionRecord | None:
        """See `StoreReader`."""
        try:
            version = self.client.get_model_version_by_alias(study_name, layout.CHAMPION_ALIAS)
        except MlflowException as error:
            if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
                return None
            raise
        return to_version_record(self.client, version)


def to_version_record(client: MlflowClient, version: ModelVersion) -> ModelVersionRecord:
    """Convert MLflow's `version`, and look up the URI of its artifacts."""
    return ModelVersionRecord(
        number=int(version.version),
        run_id=version.run_id or None,
        artifact_uri=client.get_model_version_download_uri(version.name, str(version.version)),
        tags=version.tags,
    )


def _to_record(run: Run) -> RunRecord:
    return RunRecord(
        id=run.info.run_id,
        status=run.info.status,
        artifact_uri=run.info.artifact_uri,
        tags=run.data.tags,
        metrics={name: value for name, value in run.data.metrics.items() if not math.isnan(value)},
    )
