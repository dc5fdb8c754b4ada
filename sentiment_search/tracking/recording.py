"""Writes a sweep to MLflow: a parent run per study and dataset, and a child run per trial."""

import contextlib
import functools
import importlib.metadata
import json
import math
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from mlflow import MlflowClient, entities
from mlflow.exceptions import MlflowException

from sentiment_search.data.dataset import Dataset
from sentiment_search.design.planning import PlannedTrial
from sentiment_search.design.space import SearchSpace
from sentiment_search.errors import UserError
from sentiment_search.study.schema import CONFIGURATION_FACTOR, Study
from sentiment_search.study.trial import Epoch, Trial, TrialResult, compute_digest, format_level
from sentiment_search.tracking import layout, sqlite
from sentiment_search.tracking.artifacts import has_artifact
from sentiment_search.tracking.client import search_runs
from sentiment_search.tracking.descriptions import format_study_description
from sentiment_search.tracking.ownership import record_owner
from sentiment_search.tracking.records import DatasetRecord, TrialRecord
from sentiment_search.tracking.store_uri import get_database_path, get_tracking_uri

_BASELINE_RUN_NAME = "linear baseline"
_LIBRARIES = ("sentiment_search", "tensorflow", "keras", "keras_tuner", "mlflow", "numpy", "numba")


@dataclass(frozen=True, kw_only=True)
class Recorder:
    """Writes the trials of one study on one dataset, under the parent run `run_id`."""

    client: MlflowClient
    experiment_id: str
    run_id: str
    dataset: Dataset

    def start_trial(
        self, planned: PlannedTrial, trial: Trial, search_digest: str | None = None
    ) -> str:
        """Create the run of `trial`, in the adaptive search `search_digest`, and return its id."""
        optional_tags = {
            "vectors_digest": trial.vectors_digest,
            "unlabelled_digest": trial.unlabelled_digest,
            "withholds_words": "true" if trial.withholds_words else None,
            "role": trial.role,
        }
        tags = {
            layout.PARENT_RUN_TAG: self.run_id,
            "trial": trial.key,
            "configuration_key": trial.hyperparameters.key,
            **{name: value for name, value in optional_tags.items() if value},
            **_build_plan_tags(planned, search_digest),
        }
        run_id = _start_run(self.client, self.experiment_id, planned.name, self.dataset, tags)
        values = trial.hyperparameters.model_dump() | {"seed": trial.seed}
        if CONFIGURATION_FACTOR in planned.choices:
            values[CONFIGURATION_FACTOR] = planned.choices[CONFIGURATION_FACTOR]
        params = [entities.Param(name, format_level(value)) for name, value in values.items()]
        self.client.log_batch(run_id, params=params, synchronous=True)
        return run_id

    def assign_to_search(
        self, trial: TrialRecord, planned: PlannedTrial, search_digest: str | None
    ) -> bool:
        """Tag an ended `trial` as a search's draw `planned`. Return whether a tag changed."""
        changed_tags = _build_plan_tags(planned, search_digest).items() - trial.tags.items()
        if tags := [entities.RunTag(*tag) for tag in changed_tags]:
            self.client.log_batch(trial.run_id, tags=tags, synchronous=True)
        return bool(tags)

    def log_epochs(self, run_id: str, epochs: Iterable[Epoch], objective: str) -> None:
        """Log the per-epoch metrics of `epochs`. `objective` is the name of their `val_score`."""
        metrics = []
        for epoch in epochs:
            values = {name: getattr(epoch, field) for name, field in layout.EPOCH_METRICS.items()}
            values[f"epoch_{objective}"] = epoch.val_score
            metrics += _build_metrics(values, step=epoch.number)
        metrics = [metric for metric in metrics if not math.isnan(metric.value)]
        self.client.log_batch(run_id, metrics, synchronous=True)

    def end_trial(self, run_id: str, result: TrialResult, directory: Path) -> None:
        """Store `result` and the files in `directory`. A trial counts once its run is closed."""
        self.client.log_artifacts(run_id, str(directory))
        tags = [entities.RunTag(*tag) for tag in (result.tags | {"status": result.status}).items()]
        self.client.log_batch(run_id, _build_metrics(result.metrics), tags=tags, synchronous=True)
        self.client.set_terminated(run_id, "FAILED" if result.status == "failed" else "FINISHED")

    def log_test_scores(
        self, run_id: str, metrics: Mapping[str, float], predictions_path: Path
    ) -> None:
        """Add the test `metrics` and the file `predictions_path` to a trial's run."""
        self.client.log_artifact(run_id, str(predictions_path))
        self._log_metrics(run_id, metrics)

    def start_tuning(self, search_digest: str) -> None:
        """Store `search_digest` as the current plan's tuning stage."""
        plan = self.client.get_run(self.run_id).data.tags[layout.PLAN_TAG]
        self.client.set_tag(self.run_id, layout.CHAMPION_SEARCH_TAG, f"{plan} {search_digest}")

    def log_baseline(
        self, scores: Mapping[str, float], features: str, directory: Path, kind: str
    ) -> None:
        """Store the linear baseline, with the artifacts in `directory`, as a run with a role."""
        tags = {layout.PARENT_RUN_TAG: self.run_id, "role": "baseline"}
        tags |= {layout.BASELINE_KIND_TAG: kind, layout.BASELINE_FEATURES_TAG: features}
        run_id = _start_run(self.client, self.experiment_id, _BASELINE_RUN_NAME, self.dataset, tags)
        self.client.log_artifacts(run_id, str(directory))
        self._log_metrics(run_id, scores)
        self.client.set_terminated(run_id)

    def log_champion_scores(self, metric: str, val_score: float, test_score: float) -> None:
        """Log the scores of a champion that was trained on this dataset to the parent run."""
        scores = {
            f"champion_val_{metric}": val_score,
            f"champion_{self.dataset.test_prefix}_{metric}": test_score,
        }
        self._log_metrics(self.run_id, scores)

    def log_misclassifications(self, table: pd.DataFrame) -> None:
        """Store the `table` of the winner's misclassifications with the parent run."""
        content = table.to_json(orient="records")
        self.client.log_text(self.run_id, content, layout.MISCLASSIFICATIONS_FILE)

    def _log_metrics(self, run_id: str, values: Mapping[str, float]) -> None:
        self.client.log_batch(run_id, _build_metrics(values), synchronous=True)

    def discard_trial(self, run_id: str) -> None:
        """Close the run of an attempt that has no result, as `KILLED`."""
        self.client.set_terminated(run_id, "KILLED")

    def close_abandoned_runs(self) -> None:
        """Close all running runs of the study but the parent run. No trial may be in progress."""
        for run in list(search_runs(self.client, self.experiment_id, "status = 'RUNNING'")):
            if "data_digest" in run.data.tags and run.info.run_id != self.run_id:
                self.discard_trial(run.info.run_id)


def _build_plan_tags(planned: PlannedTrial, search_digest: str | None) -> dict[str, str]:
    tags = {layout.PLANNED_TAG: json.dumps(planned.to_json())}
    return tags | ({layout.SEARCH_TAG: search_digest} if search_digest else {})


def _build_metrics(values: Mapping[str, float], step: int = 0) -> list[entities.Metric]:
    timestamp = int(time.time() * 1000)
    return [entities.Metric(name, float(value), timestamp, step) for name, value in values.items()]


@contextlib.contextmanager
def record_sweep(
    client: MlflowClient,
    study: Study,
    plan: Mapping[str, PlannedTrial] | None,
    dataset: Dataset,
    search_digest: str | None = None,
) -> Iterator[Recorder]:
    """Open the parent run of `study` on `dataset`, and yield its recorder.

    `plan` maps trial keys to planned trials and replaces the stored plan. None keeps that plan.
    `search_digest` identifies the study's adaptive search, if it has one.
    """
    experiment_id = open_experiment(client, study.name)
    condition = f"tags.role = 'study' and tags.data_digest = '{dataset.digest}'"
    if parent := next(search_runs(client, experiment_id, condition), None):
        run_id = parent.info.run_id
        client.update_run(run_id, "RUNNING")
    else:
        run_name = f"{study.name} on {dataset.name}"
        run_id = _start_run(client, experiment_id, run_name, dataset, {"role": "study"})
    recorder = Recorder(client=client, experiment_id=experiment_id, run_id=run_id, dataset=dataset)
    record_owner(client, experiment_id, study)
    recorder.close_abandoned_runs()
    _log_fingerprints(recorder)
    if plan is not None:
        _log_plan(recorder, study, plan, search_digest)
    status = "FAILED"
    try:
        yield recorder
        status = "FINISHED"
    except KeyboardInterrupt:
        status = "KILLED"
        raise
    finally:
        recorder.close_abandoned_runs()
        client.set_terminated(run_id, status)


def _log_fingerprints(recorder: Recorder) -> None:
    client, dataset = recorder.client, recorder.dataset
    if has_artifact(client.get_run(recorder.run_id).info.artifact_uri, layout.FINGERPRINTS_FILE):
        return
    fingerprints = {
        split: dataset.read_split(split, ["fingerprint"])["fingerprint"]
        for split in ("train", "validation")
    }
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, layout.FINGERPRINTS_FILE)
        np.savez(path, allow_pickle=False, **fingerprints)
        client.log_artifact(recorder.run_id, str(path))


def _log_plan(
    recorder: Recorder, study: Study, plan: Mapping[str, PlannedTrial], search_digest: str | None
) -> None:
    client, experiment_id, run_id = recorder.client, recorder.experiment_id, recorder.run_id
    dataset = recorder.dataset
    dataset_record = DatasetRecord(
        name=dataset.name,
        digest=dataset.digest,
        classes=dataset.classes,
        sizes=dataset.sizes,
        held_out=dataset.held_out,
        tested_on=dataset.tested_on,
        notes=dataset.notes,
        test_metric=f"{dataset.test_prefix}_{study.metric}",
    )
    entries = [
        {"trial": key, "configuration_key": planned.hyperparameters.key, **planned.to_json()}
        for key, planned in plan.items()
    ]
    trial_count = len(entries)
    if search_digest:
        trial_count = SearchSpace(study).configuration_count * len(study.seeds)
    study_json = study.model_dump() | {"factors": study.factors}
    plan_text = json.dumps(
        {
            "dataset": asdict(dataset_record),
            "search": search_digest,
            "count": trial_count,
            "trials": entries,
        }
    )
    directory = f"plans/{compute_digest([study_json, plan_text])}"
    if client.get_run(run_id).data.tags.get(layout.PLAN_TAG) != directory:
        client.log_dict(run_id, study_json, f"{directory}/{layout.STUDY_FILE}")
        client.log_text(run_id, plan_text, f"{directory}/{layout.PLAN_FILE}")
        client.set_tag(run_id, layout.PLAN_TAG, directory)
    description = format_study_description(study.name, study.question, experiment_id, run_id)
    client.set_tag(run_id, "mlflow.note.content", description)
    client.set_experiment_tag(experiment_id, layout.CURRENT_RUN_TAG, run_id)
    view_tag = f"mlflow.sharedViewState.{layout.SAVED_VIEW_KEY}"
    client.set_experiment_tag(experiment_id, view_tag, _build_saved_view(study, dataset))


def open_experiment(client: MlflowClient, study_name: str) -> str:
    """Return the id of the experiment `study_name`, which is created if it does not exist."""
    if experiment := client.get_experiment_by_name(study_name):
        if experiment.lifecycle_stage != "active":
            command = f"{shlex.quote(sys.executable)} -m mlflow experiments restore"
            if not os.environ.get("MLFLOW_TRACKING_URI"):
                command = f"MLFLOW_TRACKING_URI={shlex.quote(get_tracking_uri())} {command}"
            raise UserError(
                f"The MLflow experiment {study_name} was deleted, and its name is still reserved. "
                f"Rename the study, or run `{command} -x {experiment.experiment_id}`."
            )
        return str(experiment.experiment_id)
    path = get_database_path()
    location = (path.parent / sqlite.ARTIFACTS_DIRECTORY / study_name).as_uri() if path else None
    tags = {
        layout.FORMAT_TAG: str(layout.FORMAT_VERSION),
        "mlflow.experimentKind": "custom_model_development",  # the UI opens on the run table
    }
    try:
        return client.create_experiment(study_name, location, tags)
    except MlflowException:
        if not client.get_experiment_by_name(study_name):
            raise
        return open_experiment(client, study_name)  # another host created it concurrently


def _build_saved_view(study: Study, dataset: Dataset) -> str:
    """Return the UI view, as JSON, that lists the runs on `dataset` and their factors by score."""
    metrics = (f"val_{study.metric}", "parameters", "compute_seconds")
    columns = [f"metrics.`{name}`" for name in metrics]
    columns += [f"params.`{name}`" for name in SearchSpace(study).names]
    condition = f"tags.data_digest = '{dataset.digest}' and run_name != '{_BASELINE_RUN_NAME}'"
    state = {
        "searchFilter": condition,
        "orderByKey": columns[0],
        "orderByAsc": False,
        "selectedColumns": columns,
    }
    # The UI's menu lists only views that have a name and a creation time.
    view = {"name": "Trials, best first", "createdAt": int(time.time() * 1000)}
    return json.dumps(view | {"state": json.dumps(state)})


def _start_run(
    client: MlflowClient, experiment_id: str, name: str, dataset: Dataset, tags: dict[str, str]
) -> str:
    tags = tags | {"dataset": dataset.name, "data_digest": dataset.digest} | _get_provenance_tags()
    run_id: str = client.create_run(experiment_id, tags=tags, run_name=name).info.run_id
    source, profile = json.dumps({"uri": dataset.name}), json.dumps(dataset.sizes)
    entity = entities.Dataset(dataset.name, dataset.digest, "local", source, profile=profile)
    client.log_inputs(run_id, [entities.DatasetInput(entity)])
    return run_id


@functools.cache
def _get_provenance_tags() -> dict[str, str]:
    tags = {"version.python": platform.python_version(), "mlflow.source.name": "sentiment-search"}
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):  # some are optional
            tags[f"version.{name}"] = importlib.metadata.version(name)
    if git := shutil.which("git"):
        command = [git, "-C", str(Path(__file__).parent), "rev-parse", "HEAD"]
        process = subprocess.run(command, capture_output=True, text=True, check=False)
        if process.returncode == 0:
            tags["mlflow.source.git.commit"] = process.stdout.strip()
    return tags
