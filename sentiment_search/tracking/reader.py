"""The read interface of the store, and the records that it returns.

It has two implementations, because importing MLflow takes seconds and SQLite can be read without.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from mlflow import MlflowClient


@dataclass(frozen=True, kw_only=True)
class ExperimentRecord:
    """The MLflow experiment of a study."""

    id: str
    tags: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """An MLflow run. `metrics` has the last value of each metric, except NaN values."""

    id: str
    status: str
    artifact_uri: str
    tags: Mapping[str, str]
    metrics: Mapping[str, float]


@dataclass(frozen=True, kw_only=True)
class ModelVersionRecord:
    """A version of a registered model. `run_id` may be None if the user registered it."""

    number: int
    run_id: str | None
    artifact_uri: str
    tags: Mapping[str, str]


class StoreReader(Protocol):
    """Reads experiments, runs and the champion from a store."""

    @property
    def client(self) -> MlflowClient:
        """MLflow's client, for writes and for all other queries."""

    def find_experiment(self, study_name: str) -> ExperimentRecord | None:
        """Return the experiment named `study_name`, even if it is deleted."""

    def find_run(self, run_id: str) -> RunRecord | None:
        """Return the run with `run_id`, unless it is deleted."""

    def list_runs(
        self, experiment_id: str, tags: Mapping[str, str], *, include_deleted: bool = False
    ) -> Iterable[RunRecord]:
        """Return the runs of `experiment_id` that have all of `tags`, newest first."""

    def find_champion_version(self, study_name: str) -> ModelVersionRecord | None:
        """Return the version of the model `study_name` that has the alias `champion`."""
