"""The resources that the stages of a sweep share, and how they are acquired."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from sentiment_search.data.sources.imdb import OFFICIAL_NAME
from sentiment_search.design.memory_limits import validate_memory
from sentiment_search.design.planning import PlannedTrial, plan_trials
from sentiment_search.errors import UserError
from sentiment_search.events import Event, Listener, Notice
from sentiment_search.execution import capacity
from sentiment_search.execution.local_pool import LocalPool
from sentiment_search.execution.pool import DeadlineExceededError, Pool, TimeBudget
from sentiment_search.search.inputs import Inputs, prepare_inputs
from sentiment_search.search.options import SweepOptions
from sentiment_search.search.retraining import explain_new_data
from sentiment_search.study.schema import Study
from sentiment_search.tracking.client import has_finished_trials
from sentiment_search.tracking.locking import open_for_writing
from sentiment_search.tracking.reader import StoreReader
from sentiment_search.tracking.recording import Recorder, record_sweep
from sentiment_search.tracking.registry import Registry
from sentiment_search.tracking.study_record import StudyRecord, read_last_sweep


@dataclass(kw_only=True)
class SweepContext:
    """The arguments of every stage. Stages pass results to one another only through the store."""

    study: Study
    options: SweepOptions
    inputs: Inputs
    plan: dict[str, PlannedTrial]
    """The trials of the comparison, by key. It is empty for an adaptive search."""
    record: StudyRecord
    """A snapshot of the store. Whatever writes to a trial's run calls `reload_record`."""
    recorder: Recorder
    local_pool: LocalPool
    training_pool: Pool
    """`local_pool`, unless the trials run on Ray."""
    work_directory: Path
    """Holds checkpoints and temporary artifacts, until a sweep completes."""
    budget: TimeBudget
    listener: Listener
    trained_lineages: set[str] = field(default_factory=set)
    """The `lineage_key` of each trial that this process has trained. Used only in messages."""

    @property
    def registry(self) -> Registry:
        """The study's registered model."""
        return Registry(self.record.client, self.study.name)

    def reload_record(self, run_ids: Iterable[str] | None = None) -> None:
        """Update `record` from the store: the runs with these `run_ids`, or by default all."""
        if run_ids is None:
            self.record = read_last_sweep(self.record.reader, self.study.name)
        else:
            self.record = self.record.reload_runs(run_ids)


@contextlib.contextmanager
def open_sweep(
    study: Study,
    options: SweepOptions,
    local_pool: LocalPool,
    budget: TimeBudget,
    listener: Listener,
) -> Iterator[SweepContext]:
    """Lock `study` in the store, prepare its inputs, and record its plan in its MLflow run."""
    planned_trials = plan_trials(study)
    local_pool.deadline = budget.deadline
    with contextlib.ExitStack() as stack:
        try:
            training_pool = _create_training_pool(options, local_pool, stack)
            listener = _defer_notice(training_pool.open(), listener)
            reader, work_directory = stack.enter_context(open_for_writing(study))
            inputs = _prepare_inputs(study, options, reader, local_pool, listener)
        except DeadlineExceededError:
            raise UserError(
                f"The time budget of {budget.seconds:g} s ran out before the data was ready. "
                "Raise it."
            ) from None
        if not options.ray:
            validate_memory(
                study, capacity.get_available_memory(), *inputs.compute_max_vocabulary_and_length()
            )
        if notice := explain_new_data(reader, study.name, inputs.dataset.digest):
            listener(notice)
        plan, search_digest = (
            inputs.index_by_key(planned_trials),
            inputs.compute_search_digest(study),
        )
        recorder = stack.enter_context(
            record_sweep(reader.client, study, plan, inputs.dataset, search_digest)
        )
        stack.callback(training_pool.cancel_tasks)  # before the runs are closed, which may be slow
        yield SweepContext(
            study=study,
            options=options,
            inputs=inputs,
            plan=plan,
            record=read_last_sweep(reader, study.name),
            recorder=recorder,
            local_pool=local_pool,
            training_pool=training_pool,
            work_directory=work_directory,
            budget=budget,
            listener=listener,
        )


@contextlib.contextmanager
def reopen_last_sweep(
    study: Study, options: SweepOptions, reader: StoreReader, pool: LocalPool, listener: Listener
) -> Iterator[SweepContext]:
    """Like `open_sweep`, but keep the last sweep's plan. Raise `UserError` if the data differs."""
    with open_for_writing(study, reader) as (reader, work_directory):
        record = read_last_sweep(reader, study.name)
        inputs = _prepare_inputs(study, options, reader, pool, listener)
        if inputs.dataset.digest != record.dataset.digest:
            raise UserError(f"The data of {study.name} has changed since its sweep. Sweep first.")
        with record_sweep(reader.client, study, None, inputs.dataset) as recorder:
            yield SweepContext(
                study=study,
                options=options,
                inputs=inputs,
                plan={},
                record=record,
                recorder=recorder,
                local_pool=pool,
                training_pool=pool,
                work_directory=work_directory,
                budget=TimeBudget(),
                listener=listener,
            )


def _prepare_inputs(
    study: Study, options: SweepOptions, reader: StoreReader, pool: LocalPool, listener: Listener
) -> Inputs:
    return prepare_inputs(
        study,
        pool,
        has_official_trials=has_finished_trials(reader.client, study.name, OFFICIAL_NAME),
        offline=options.offline,
        listener=listener,
    )


def _defer_notice(notice: Notice, listener: Listener) -> Listener:
    """Wrap `listener` to send `notice` before the first event, so an early error is shown alone."""
    deferred = [notice]

    def send_event(event: Event) -> None:
        if deferred:
            listener(deferred.pop())
        listener(event)

    return send_event


def _create_training_pool(
    options: SweepOptions, local_pool: LocalPool, stack: contextlib.ExitStack
) -> Pool:
    """Return `local_pool`, or with `options.ray` a pool on that cluster, which `stack` closes."""
    if not options.ray:
        return local_pool
    try:
        from sentiment_search.execution.ray_pool import RayPool
    except ModuleNotFoundError:
        raise UserError('--ray needs the ray extra on every node: pip install ".[ray]".') from None
    pool = RayPool(
        options.ray,
        cpus_per_task=options.ray_cpus,
        gpus_per_task=options.ray_gpus or {"auto": None, "cpu": 0, "gpu": 1}[options.device],
        device=options.device,
        use_keras=options.stock,
        max_workers=options.workers,
    )
    return stack.enter_context(contextlib.closing(pool))
