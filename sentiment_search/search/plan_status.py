"""Compares a study file with the store: which trials are done, and how long the rest will take."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from sentiment_search.data.sources.imdb import OFFICIAL_NAME
from sentiment_search.design.cost import TimeEstimator
from sentiment_search.design.memory_limits import validate_memory
from sentiment_search.design.planning import PlannedTrial, plan_trials
from sentiment_search.design.space import SearchSpace
from sentiment_search.engines.devices import Device
from sentiment_search.errors import UserError
from sentiment_search.execution import capacity
from sentiment_search.execution.local_pool import LocalPool
from sentiment_search.search.inputs import Inputs, prepare_inputs, prepare_splits
from sentiment_search.search.retraining import get_identity
from sentiment_search.study.schema import CONFIGURATION_FACTOR, Study
from sentiment_search.tracking.lookups import NotSweptError
from sentiment_search.tracking.opening import open_for_reading
from sentiment_search.tracking.records import TrialRecord
from sentiment_search.tracking.study_record import StudyRecord, read_last_sweep

type _TrialResults = Sequence[tuple[PlannedTrial, TrialRecord | None]]


@dataclass(frozen=True, kw_only=True)
class PlanStatus:
    """The state of a study's trials before its next sweep."""

    trials: pd.DataFrame
    """Each trial's `name`, `status`, `seed` and varied levels. It is `waiting` until it has ended.

    An adaptive search lists only the trials that it has already selected.
    """
    total: int
    left: int
    tuning_left: int
    """The tuning trials still to train. After an edit of the study file, it is an upper bound."""
    seconds_left: float | None
    """For the `left` trials at the pace measured on `hardware`, on one GPU or all local cores."""
    hardware: str | None
    """The CPU or GPU model of the newest trial."""


def compute_plan_status(study: Study) -> PlanStatus:
    """Return the status of `study` on its present data. Nothing is downloaded.

    Data or vectors that are not on this machine are assumed to be those of the last sweep.
    """
    validate_memory(study, capacity.get_available_memory())
    space, planned_trials = SearchSpace(study), plan_trials(study)
    record, inputs = _read_sweep_on_present_data(study)
    total = len(planned_trials)
    if study.search.is_adaptive:
        total = space.configuration_count * len(study.seeds)
        planned_trials = _list_selected_trials(study, record)[:total]
    results = _find_results(planned_trials, record, inputs)
    left = total - _count_scored(results)

    tuning_left = study.champion.trials if study.champion else 0
    if record and not left and _has_same_tuning(study, record.study):
        tuning_results = _find_results(list(record.tuning["planned"]), record, inputs)
        tuning_left = max(0, tuning_left - _count_scored(tuning_results))
    ended_trials = record.ended_trials.values() if record else []
    hardware = next((trial.hardware for trial in ended_trials if trial.hardware), None)
    rows = [
        {"name": planned.name, "status": result.status if result else "waiting"}
        | {"seed": planned.seed, **planned.choices}
        for planned, result in results
    ]
    return PlanStatus(
        trials=pd.DataFrame(rows, columns=["name", "status", "seed", *space.names]),
        total=total,
        left=left,
        tuning_left=tuning_left,
        seconds_left=_estimate_remaining_seconds(study, results, total, hardware),
        hardware=hardware,
    )


def _read_sweep_on_present_data(study: Study) -> tuple[StudyRecord | None, Inputs | None]:
    """Return the last sweep on the study's present data, and its inputs if they are available."""
    with contextlib.suppress(NotSweptError), open_for_reading(study) as reader:
        record = read_last_sweep(reader, study.name)
        data_digest, inputs = _inspect_data(study, record.dataset.name == OFFICIAL_NAME)
        if data_digest is None:
            keys = type(study.data).model_fields.keys() - {"log_text", "allow_packaged_copy"}
            is_same = all(getattr(study.data, k) == getattr(record.study.data, k) for k in keys)
            return record if is_same else None, None
        if data_digest != record.dataset.digest:
            record = read_last_sweep(reader, study.name, data_digest)
        return record, inputs
    return None, None


def _inspect_data(study: Study, has_official_trials: bool) -> tuple[str | None, Inputs | None]:
    """Return the digest of the study's data, and all its inputs. Either is None if unavailable."""
    data_digest = inputs = None
    with (
        contextlib.closing(LocalPool(device="cpu")) as pool,
        contextlib.suppress(UserError, OSError),
    ):
        data_digest = prepare_splits(
            study, pool, has_official_trials=has_official_trials, offline=True, listener=_ignore
        ).digest
        inputs = prepare_inputs(
            study,
            pool,
            has_official_trials=has_official_trials,
            offline=True,
            listener=_ignore,
            cache_vectors=False,
        )
    return data_digest, inputs


def _ignore(_: object) -> None:
    """Discard an event. The next sweep sends the notices about the data."""


def _list_selected_trials(study: Study, record: StudyRecord | None) -> list[PlannedTrial]:
    """Return the trials of the last sweep that an adaptive search of `study` would repeat."""
    space = SearchSpace(study)
    return [
        planned
        for planned in (record.trials["planned"] if record else [])
        if planned.seed in study.seeds
        and space.find_point(planned.hyperparameters, planned.choices.get(CONFIGURATION_FACTOR))
        is not None
    ]


def _find_results(
    planned_trials: Sequence[PlannedTrial], record: StudyRecord | None, inputs: Inputs | None
) -> _TrialResults:
    """Pair each planned trial with its result: by key, or without `inputs` by its identity."""
    if record and inputs:
        ended = record.ended_trials
        return [(trial, ended.get(inputs.build_trial(trial).key)) for trial in planned_trials]
    ended_trials = record.get_trials(record.all_trials) if record else []
    by_identity = {get_identity(result.planned): result for result in ended_trials}
    return [(trial, by_identity.get(get_identity(trial))) for trial in planned_trials]


def _count_scored(results: _TrialResults) -> int:
    return sum(result.status != "failed" for _, result in results if result)


def _has_same_tuning(study: Study, swept: Study) -> bool:
    """Return whether `study` has the comparison, recipe and tuning space of the `swept` one."""
    ignored: dict[str, Any] = dict.fromkeys(("written", "question", "data"), True)
    ignored |= {"champion": {"trials"}, "search": {"baseline", "refit"}}
    return study.model_dump(exclude=ignored) == swept.model_dump(exclude=ignored)


def _estimate_remaining_seconds(
    study: Study, results: _TrialResults, total: int, hardware: str | None
) -> float | None:
    """Estimate the time for those of `total` trials that have no score among `results`."""
    estimator, is_on_gpu = TimeEstimator(), False
    planned_epochs = sum(planned.max_epochs for planned, _ in results)
    estimator.unplanned_epochs = (total - len(results)) * planned_epochs // max(len(results), 1)
    for planned, result in results:
        if not result or result.status == "failed":
            estimator.add_pending_epochs(planned.hyperparameters, planned.max_epochs)
        elif result.status == "finished" and result.hardware == hardware:
            metrics, model_count = result.metrics, 1 + study.data.fold_count
            is_on_gpu |= "gpu_seconds" in metrics
            seconds = metrics.get("gpu_seconds", metrics["train_seconds"] + metrics["val_seconds"])
            epoch_count = int(metrics["epochs_run"])
            estimator.record_duration(planned.hyperparameters, epoch_count, seconds * model_count)
    if is_on_gpu:
        return estimator.estimate_remaining_seconds(1)
    worker_count = capacity.get_default_concurrency(
        Device("cpu"), capacity.get_core_count(), capacity.get_available_memory()
    )
    left = total - _count_scored(results)
    return estimator.estimate_remaining_seconds(max(1, min(worker_count, left)))
