"""Deletes the models of low-ranked trials. Their scores and predictions remain."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

from sentiment_search.analysis.ranking import select_best_per_cell, select_top_configurations
from sentiment_search.study.schema import Study
from sentiment_search.study.trial import MODEL_DIRECTORY
from sentiment_search.tracking import layout
from sentiment_search.tracking.locking import open_for_writing
from sentiment_search.tracking.lookups import NotSweptError
from sentiment_search.tracking.reader import StoreReader
from sentiment_search.tracking.study_record import StudyRecord, read_last_sweep


@dataclass(frozen=True, kw_only=True)
class PruneResult:
    """The number and total size of the deleted models."""

    models: int
    bytes: int


def prune_models(reader: StoreReader | None, study: Study, keep: int) -> PruneResult:
    """Delete the models on the current dataset, except refits and retained configurations.

    Retained are the `keep` best configurations, each cell's best and the champion's.
    """
    if not (reader and reader.find_experiment(study.name)):  # locking would create both
        raise NotSweptError(study.name)
    with open_for_writing(study, reader):
        record, client = read_last_sweep(reader, study.name), reader.client
        retained_keys, model_sizes = _select_retained_configurations(record, keep), []
        for trial in record.ended_trials.values():
            if trial.configuration_key in retained_keys or trial.planned.role == "refit":
                continue
            repository = get_artifact_repository(trial.artifact_uri, client.tracking_uri)
            if files := repository.list_artifacts(MODEL_DIRECTORY):
                client.set_tag(trial.run_id, layout.PRUNED_TAG, "true")  # first, in case of a kill
                if isinstance(repository, LocalArtifactRepository):  # it decodes the path twice
                    shutil.rmtree(Path(repository.artifact_dir, MODEL_DIRECTORY))
                else:
                    repository.delete_artifacts(MODEL_DIRECTORY)
                model_sizes.append(sum(file.file_size or 0 for file in files))
    return PruneResult(models=len(model_sizes), bytes=sum(model_sizes))


def _select_retained_configurations(record: StudyRecord, keep: int) -> set[str | None]:
    tables = [
        select_top_configurations(record.trials, max(keep, 1)),
        select_top_configurations(record.candidates, max(keep, 1)),
        select_best_per_cell(record.trials),
    ]
    keys = set(pd.concat(tables)["configuration_key"])
    version = record.reader.find_champion_version(record.name)
    if version and version.run_id and (run := record.reader.find_run(version.run_id)):
        keys.add(run.tags.get("configuration_key"))
    return keys
