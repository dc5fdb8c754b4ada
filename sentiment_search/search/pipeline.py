"""A sweep as a sequence of stages.

Each stage reads its state from the store and does only the work that has no result there, so a
resumed sweep ends like an uninterrupted one.
"""

import contextlib
import shutil
from dataclasses import dataclass

from sentiment_search.events import Listener, Notice
from sentiment_search.execution.local_pool import LocalPool
from sentiment_search.execution.pool import DeadlineExceededError
from sentiment_search.search import stages
from sentiment_search.search.baseline_stage import run_baseline
from sentiment_search.search.context import SweepContext, reopen_last_sweep
from sentiment_search.search.options import SweepOptions
from sentiment_search.search.registration import (
    Registration,
    register_provisional_champion,
    register_user_choice,
    register_winner,
)
from sentiment_search.study.schema import Study
from sentiment_search.tracking.opening import open_for_reading
from sentiment_search.tracking.registry import Champion
from sentiment_search.tracking.study_record import read_last_sweep


@dataclass(frozen=True, kw_only=True)
class SweepResult:
    """The state of a study after a sweep."""

    trials: int
    """The number of trials in the comparison, which `scored` and `diverged` also count."""
    trained: int
    """The number of trials of any stage that this sweep trained, including failed ones."""
    scored: int
    failed: int
    """The number of failed trials in the comparison, the finalists and the tuning."""
    out_of_time: bool
    diverged: int
    winner: Champion | None
    """The best model of the present study file, if it was registered."""
    champion: Champion | None
    """The version with the alias `champion`, unless the user registered it in MLflow."""
    remark: str
    """Why nothing was registered, or why `winner` is not `champion`."""


def run_sweep(context: SweepContext) -> SweepResult:
    """Run all stages. If the time budget runs out, register the best model so far."""
    registration, out_of_time = None, False
    try:
        stages.run_comparison(context)
        stages.run_finalists(context)
        if context.study.champion and context.record.winner:
            levels = stages.recommend_levels(context)
            register_provisional_champion(context)
            stages.run_tuning(context, levels)
        stages.retrain_pruned_trials(context)
        stages.run_refit(context)
        registration = register_winner(context, is_training_done=True)
        shutil.rmtree(context.work_directory, ignore_errors=True)
        run_baseline(context)
    except DeadlineExceededError:
        out_of_time = True
        context.training_pool.cancel_tasks()
        context.listener(Notice("The time is up. Sweep again to go on."))
        registration = registration or _register_after_timeout(context)
    return _build_result(context, registration, out_of_time=out_of_time)


def run_promotion(
    study: Study, trial: str, options: SweepOptions, pool: LocalPool, listener: Listener
) -> Champion:
    """Register `trial`, a key or a name from the last sweep, as the user's choice of champion."""
    with open_for_reading(study) as reader:
        record = read_last_sweep(reader, study.name)
        key = record.get_trial_with_model(trial).key  # raises before any slow work
        with reopen_last_sweep(study, options, record.reader, pool, listener) as context:
            return register_user_choice(context, context.record.get_trial_with_model(key))


def _register_after_timeout(context: SweepContext) -> Registration:
    context.reload_record()  # the interrupted stage has not done so
    with contextlib.suppress(DeadlineExceededError):
        return register_winner(context, is_training_done=False)
    return Registration(None, "Nothing was registered, for lack of time.")


def _build_result(
    context: SweepContext, registration: Registration, *, out_of_time: bool
) -> SweepResult:
    record = context.record
    statuses = record.trials["status"]
    return SweepResult(
        trials=record.trial_count,
        trained=len(context.trained_lineages),
        scored=int((statuses != "failed").sum()),
        failed=int((record.all_trials["status"] == "failed").sum()),
        out_of_time=out_of_time,
        diverged=int((statuses == "diverged").sum()),
        winner=registration.winner,
        champion=context.registry.get_champion(),
        remark=registration.message,
    )
