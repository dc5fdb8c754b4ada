"""The public Python API.

Each function imports its implementation when it is called, so that `import sentiment_search` is
fast and a call loads only the libraries that it needs.
"""

from __future__ import annotations  # lets `inspect.signature` work despite `TYPE_CHECKING`

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from sentiment_search.environment import is_offline
from sentiment_search.events import Listener, Notice, log_notices

if TYPE_CHECKING:
    import pandas as pd

    from sentiment_search.analysis.findings import Findings
    from sentiment_search.model.classifier import Classifier
    from sentiment_search.search.pipeline import SweepResult
    from sentiment_search.search.plan_status import PlanStatus
    from sentiment_search.serving.evaluation import Evaluation
    from sentiment_search.study.schema import Study
    from sentiment_search.tracking.pruning import PruneResult
    from sentiment_search.tracking.reader import StoreReader
    from sentiment_search.tracking.registry import Champion
    from sentiment_search.tracking.study_record import StudyRecord


def load_study(study: str | Path) -> Study:
    """Read and validate a study file. `study` is its path, or a name such as `"quick"`."""
    from sentiment_search.study.file import load_study

    return load_study(study)


def init(name: str | Path, data: str | Path | pd.DataFrame | None = None, **keys: str) -> Study:
    """Write `<name>.toml`, a study sized to `data`, and load it.

    `keys` set options of `[data]`, such as `text`. A DataFrame is saved as `<name>.parquet`.
    """
    from sentiment_search.scaffold import create_study

    study, _, profile = create_study(Path(name), data, keys)
    for note in profile.notes if profile else []:
        log_notices(Notice(note))
    return study


def plan(study: Study) -> PlanStatus:
    """Return the trials of `study`, their status and the remaining time. Downloads nothing."""
    from sentiment_search.search.plan_status import compute_plan_status

    return compute_plan_status(study)


def fetch(study: Study, *, offline: bool = False, listener: Listener | None = None) -> list[Path]:
    """Download and cache the inputs of `study`, and return the directories that hold them."""
    from sentiment_search.search.inputs import fetch_inputs, list_cache_directories

    inputs = fetch_inputs(study, offline=offline or is_offline(), listener=listener or log_notices)
    return list_cache_directories(study, inputs)


def load_texts(
    study: Study, part: Literal["train", "validation", "test"] = "train"
) -> pd.DataFrame:
    """Return the split `part` of the study's data, with the columns `text` and `label`."""
    from sentiment_search.search.inputs import read_texts

    return read_texts(study, part, offline=is_offline(), listener=log_notices)


def sweep(
    study: Study,
    data: pd.DataFrame | None = None,
    *,
    workers: int | None = None,
    device: Literal["auto", "cpu", "gpu"] = "auto",
    stock: bool = False,
    offline: bool = False,
    time_budget: str | float | None = None,
    ray: str | None = None,
    ray_cpus: int = 1,
    ray_gpus: float | None = None,
    listener: Listener | None = None,
) -> SweepResult:
    """Train the trials of `study` that have no result, and register the champion.

    `data` replaces the study's source. `workers` is the number of concurrent trials.
    `stock` selects the Keras engine. `time_budget` is in seconds, or a string such as `"1h30m"`.
    `ray` is the address of a Ray cluster, and `ray_cpus` and `ray_gpus` are per trial.
    `listener` receives the events of `sentiment_search.events`; without one, notices go to the
    logger `sentiment_search`.
    """
    from sentiment_search.execution.pool import parse_time_budget
    from sentiment_search.search.options import SweepOptions
    from sentiment_search.search.sweep import sweep_study

    options = SweepOptions(
        workers=workers,
        device=device,
        stock=stock,
        offline=offline or is_offline(),
        time_budget_seconds=parse_time_budget(time_budget),
        ray=ray,
        ray_cpus=ray_cpus,
        ray_gpus=ray_gpus,
    )
    return sweep_study(_replace_source(study, data), options, listener or log_notices)


def results(study: Study, *, all_roles: bool = False) -> pd.DataFrame:
    """Return a row for each trial with a result in the last sweep of `study`, best first.

    `all_roles` adds the finalists, the tuning trials and the refit, with the columns `role` and
    `champion`, and puts the champion first.
    """
    with _open_last_sweep(study) as record:
        return record.build_all_results() if all_roles else record.build_results()


def effects(study: Study) -> pd.DataFrame:
    """Return each level's effect against its factor's first level, with interval and verdict."""
    return _compute_findings(study).main_effects


def summary(study: Study) -> list[str]:
    """Return the sentences that begin the report of `study`, followed by their caveats."""
    from sentiment_search.reporting.caveats import format_caveats
    from sentiment_search.reporting.summary import format_summary

    findings = _compute_findings(study)
    return format_summary(findings) + format_caveats(findings)


def write_report(study: Study, out: str | Path | None = None, *, port: int = 5000) -> Path:
    """Write the report into `out`, by default `reports/<study>`, and return the page's path.

    The page's links point to the MLflow UI on `port`, unless the store is a tracking server.
    """
    from sentiment_search.reporting.report import write_report

    with _open_last_sweep(study) as record:
        directory = Path(out or Path("reports", study.name))
        return write_report(record, directory, include_texts=study.data.logs_text, port=port)


def promote(
    study: Study, trial: str, data: pd.DataFrame | None = None, *, listener: Listener | None = None
) -> Champion:
    """Register the model of `trial`, a key or a name from `results`, as the champion.

    `data` is the DataFrame that was passed to `sweep`, if any.
    """
    from sentiment_search.search.sweep import promote_trial

    study = _replace_source(study, data)
    return promote_trial(study, trial, offline=is_offline(), listener=listener or log_notices)


def prune(study: Study, keep: int = 3) -> PruneResult:
    """Delete trial models, except for the `keep` best configurations, cell winners and champion."""
    from sentiment_search.tracking.pruning import prune_models

    with _open_store(study) as reader:
        return prune_models(reader, study, keep)


def load_best(study: Study, *, use_kernels: bool = True) -> Classifier:
    """Load the champion of `study` from the registry.

    With `use_kernels=False` it predicts in NumPy: faster to load, but slower for each text.
    """
    from sentiment_search.serving.loading import load_champion

    with _open_store(study) as reader:
        return load_champion(reader, study.name, use_kernels=use_kernels)


def load_trial(study: Study, key: str) -> Classifier:
    """Load the model of a trial. `key` is the trial's key or name, as listed by `results`."""
    from sentiment_search.serving.loading import load_trial

    with _open_last_sweep(study) as record:
        return load_trial(record, key)


def load_model(folder: str | Path, *, use_kernels: bool = True) -> Classifier:
    """Load the model that `export` wrote to `folder`. For `use_kernels`, see `load_best`."""
    from sentiment_search.serving.loading import load_exported_model

    return load_exported_model(Path(folder), use_kernels=use_kernels)


def evaluate(
    model: Classifier,
    file: str | Path | pd.DataFrame,
    *,
    text: str | None = None,
    label: str | None = None,
    encoding: str = "utf-8",
    study: Study | None = None,
) -> Evaluation:
    """Score `model` on `file`: a table, a DataFrame, or a directory with a subdirectory per class.

    If `model` was loaded from the MLflow store, its training texts are excluded from `file`.
    `text` and `label` name the columns. By default, the columns of `study` are tried first.
    """
    from sentiment_search.data.tables.columns import ColumnSpec
    from sentiment_search.serving.evaluation import evaluate_classifier

    default_names = {"text": study.data.text, "label": study.data.label} if study else {}
    columns = ColumnSpec(text=text, label=label, default_names=default_names)
    source = Path(file) if isinstance(file, str | os.PathLike) else file
    return evaluate_classifier(model, source, columns, encoding)


def export(study: Study, out: str | Path) -> Path:
    """Write the champion to the directory `out`, as an MLflow, a Keras and a TensorFlow model."""
    from sentiment_search.serving.champion_export import export_champion

    with _open_store(study) as reader:
        export_champion(reader, study.name, Path(out))
    return Path(out)


def _open_store(study: Study) -> contextlib.AbstractContextManager[StoreReader | None]:
    from sentiment_search.tracking.opening import open_for_reading

    return open_for_reading(study)


@contextlib.contextmanager
def _open_last_sweep(study: Study) -> Iterator[StudyRecord]:
    from sentiment_search.tracking.study_record import read_last_sweep

    with _open_store(study) as reader:
        yield read_last_sweep(reader, study.name)


def _compute_findings(study: Study) -> Findings:
    from sentiment_search.analysis.findings import Findings
    from sentiment_search.tracking.evidence import read_evidence

    with _open_last_sweep(study) as record:
        return Findings(read_evidence(record))


def _replace_source(study: Study, data: pd.DataFrame | None) -> Study:
    if data is None:  # skip the slow import below, so that a sweep starts its workers sooner
        return study
    from sentiment_search.data.sources.locate import replace_source_with_frame

    return replace_source_with_frame(study, data)
