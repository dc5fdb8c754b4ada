"""Upgrades what earlier releases stored. All other modules handle only the current format.

The format version is a tag of a study's experiment, so studies that share a store are upgraded
independently. Format 1 was written by release 0.3.0 and, with more tags, by its successor.

An upgrade only adds tags and metrics, and sets the version last, so it can be repeated after a
kill. Runs are also upgraded in memory whenever they are read. That covers a read-only store, and
a run that is restored after the upgrade, since MLflow rejects writes to a deleted run.
"""

import contextlib
import hashlib
import sqlite3
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from sentiment_search.errors import UserError
from sentiment_search.tracking import layout
from sentiment_search.tracking.reader import ExperimentRecord, RunRecord, StoreReader
from sentiment_search.tracking.store_uri import get_database_path

if TYPE_CHECKING:
    from mlflow import MlflowClient

_FORMAT_1_BASELINE_FEATURES = "words and word pairs, weighted as in naive Bayes"


def read_format_version(experiment: ExperimentRecord, study_name: str) -> int:
    """Return the format version of `experiment`. Raise `UserError` if it is a newer one."""
    version = experiment.tags.get(layout.FORMAT_TAG, "1")
    if not version.isdecimal() or int(version) > layout.FORMAT_VERSION:
        raise UserError(
            f"The study {study_name} was stored by a newer release: its format version is "
            f"{version}, and this release reads up to {layout.FORMAT_VERSION}. Upgrade "
            "sentiment-search, or set MLFLOW_TRACKING_URI to another store."
        )
    return int(version)


def upgrade_study(reader: StoreReader, experiment: ExperimentRecord, study_name: str) -> None:
    """Back up `study_name` and upgrade it in the store. The caller holds the study's lock."""
    client, runs = reader.client, list(reader.list_runs(experiment.id, {}))
    backup_tag = f"{layout.BACKUP_TAG}.1"
    if backup_tag not in experiment.tags:  # or a repeated upgrade would overwrite the backup
        location = _write_backup(client, study_name, runs)
        client.set_experiment_tag(experiment.id, backup_tag, location)
    for run in runs:
        upgraded = upgrade_run(run)
        for name in upgraded.metrics.keys() - run.metrics.keys():
            client.log_metric(run.id, name, upgraded.metrics[name], synchronous=True)
        for name in upgraded.tags.keys() - run.tags.keys():
            client.set_tag(run.id, name, upgraded.tags[name], synchronous=True)
    _upgrade_registered_model(client, study_name)
    client.set_experiment_tag(experiment.id, layout.FORMAT_TAG, str(layout.FORMAT_VERSION))


def _write_backup(client: MlflowClient, study_name: str, runs: list[RunRecord]) -> str:
    """Copy a SQLite database, or store a server's records as an artifact. Return the location."""
    if path := get_database_path():
        backup_path = path.parent / "backups" / f"{path.stem}-{study_name}-format-1.db"
        backup_path.parent.mkdir(exist_ok=True)
        backup_path.unlink(missing_ok=True)  # the partial copy of a killed upgrade
        with (
            contextlib.closing(sqlite3.connect(path)) as database,
            contextlib.closing(sqlite3.connect(backup_path)) as backup,
        ):
            database.backup(backup)
        return backup_path.relative_to(path.parent).as_posix()
    if not (parent := next((run for run in runs if run.tags.get("role") == "study"), None)):
        return "none"
    name_filter = f"name = '{study_name}'"
    records = {
        "runs": [asdict(run) for run in runs],
        "registered_model": [
            {"tags": model.tags, "aliases": model.aliases}
            for model in client.search_registered_models(name_filter)
        ],
        "model_versions": {v.version: v.tags for v in client.search_model_versions(name_filter)},
    }
    client.log_dict(parent.id, records, artifact_path := "backups/format-1.json")
    return f"runs:/{parent.id}/{artifact_path}"


def upgrade_run(run: RunRecord) -> RunRecord:
    """Return `run` with the tags and metrics that release 0.3.0 did not record."""
    if run.tags.get("role") == "baseline" and layout.BASELINE_KIND_TAG not in run.tags:
        metrics = "balanced_accuracy macro_f1" if "class_weight" in run.tags else "accuracy"
        added_tags = {
            layout.BASELINE_FALLBACK_TAG: metrics,
            layout.BASELINE_FEATURES_TAG: _FORMAT_1_BASELINE_FEATURES,
        }
        return replace(run, tags={**added_tags, **run.tags})
    if "trial" in run.tags and "compute_seconds" not in run.metrics:
        clock = "cpu_seconds" if run.tags.get("device") == "cpu" else "train_seconds"
        if (seconds := run.metrics.get("gpu_seconds", run.metrics.get(clock))) is not None:
            return replace(run, metrics={**run.metrics, "compute_seconds": seconds})
    return run


def is_format_1_search(search_digest: str) -> bool:
    """Return whether `search_digest` is only `METHOD-HASH`, which does not identify a recipe."""
    return search_digest.count("-") == 1


def _upgrade_registered_model(client: MlflowClient, study_name: str) -> None:
    """Add the tags that release 0.3.0 did not set on the registered model and its versions."""
    name_filter = f"name = '{study_name}'"
    versions = client.search_model_versions(name_filter)
    for version in versions:
        if {"trial", "metric"} <= (tags := version.tags).keys():
            # It set these together with the alias, so a killed sweep's version lacks them.
            score_tag = f"val_{tags['metric']}"
            defaults = {"original": tags["trial"], f"mean_{score_tag}": tags[score_tag]}
            for name in defaults.keys() - tags.keys():
                client.set_model_version_tag(study_name, version.version, name, defaults[name])
    # It gave the alias to each new version, with a `promoted_over` that only `promote` filled.
    aliased = [version for version in versions if "promoted_over" in version.tags]
    newest = max(aliased, key=lambda version: int(version.version), default=None)
    swept_version = str(newest.version) if newest and not newest.tags["promoted_over"] else ""
    for model in client.search_registered_models(name_filter):
        if layout.CHOSEN_BY_SWEEP_TAG not in model.tags:
            is_champion = str(model.aliases.get(layout.CHAMPION_ALIAS)) == swept_version
            value = swept_version if is_champion else ""
            client.set_registered_model_tag(study_name, layout.CHOSEN_BY_SWEEP_TAG, value)


def resolve_creation_marker(path: Path) -> None:
    """Remove the marker file with which format 1 flagged the database `path` during its creation.

    A database without any study is then incomplete, and is renamed. Any other is left unchanged.
    """
    marker_path = Path(f"{path}.creating")
    if not marker_path.exists():
        return
    if path.exists():
        with contextlib.closing(sqlite3.connect(path)) as database:
            has_study = (
                database.execute("PRAGMA table_info(experiments)").fetchall()
                and database.execute("SELECT 1 FROM experiments WHERE experiment_id > 0").fetchall()
            )
        if not has_study:
            path.replace(f"{path}.incomplete")
    marker_path.unlink()


def upgrade_report_manifest(path: Path) -> None:
    """Add checksums to the report manifest at `path`, if release 0.3.0 listed only file names."""
    if path.is_file() and "\t" not in (content := path.read_text("utf-8")):
        files = [path.with_name(Path(name).name) for name in content.splitlines() if name]
        lines = [
            f"{file.name}\t{hashlib.sha256(file.read_bytes()).hexdigest()}\n"
            for file in files
            if file.is_file()
        ]
        path.write_text("".join(lines), "utf-8")
