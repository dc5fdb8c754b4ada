"""The event loop that submits trials to the workers, and writes their results to MLflow."""

import shutil
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from sentiment_search.design.planning import PlannedTrial
from sentiment_search.errors import UserError, detect_disk_full
from sentiment_search.events import Notice, TrialProgress
from sentiment_search.execution.pool import TaskRequeued
from sentiment_search.execution.worker import TaskFailure, TaskSuccess
from sentiment_search.search.context import SweepContext
from sentiment_search.search.progress import StageProgress
from sentiment_search.search.retraining import RetrainingExplainer
from sentiment_search.search.tasks import TrainTask
from sentiment_search.search.trial_source import TrialSource
from sentiment_search.study.trial import Epoch, TrainingResumed, TrialResult

_MAX_ATTEMPTS = 2  # consecutive ones, with no new epoch between them
_MAX_INITIAL_FAILURES = 3  # failed trials, before any has a score, at which the sweep stops
_MAX_ERROR_TAG_LENGTH = 500


@dataclass(kw_only=True)
class _ActiveTrial:
    planned: PlannedTrial
    task: TrainTask
    run_id: str = ""
    failure_count: int = 0
    max_epoch: int = 0
    """The highest epoch number that any attempt has completed."""
    has_logged_epochs: bool = False
    """Whether the run `run_id` has any epoch."""


@dataclass(kw_only=True)
class Coordinator:
    """Trains the trials of `source` on `worker_count` slots, reusing those that have a score."""

    context: SweepContext
    source: TrialSource
    progress: StageProgress
    worker_count: int
    search_digest: str | None = None
    """The adaptive search to which the trials' runs are assigned."""
    inherited_metrics: Mapping[str, float] | None = None
    """For a refit, the validation metrics of the trial that it repeats."""

    def __post_init__(self) -> None:
        self._pool, self._recorder = self.context.training_pool, self.context.recorder
        self._scored_trials = self.context.record.scored_trials
        self._explainer = RetrainingExplainer(self._scored_trials.values(), self.context.listener)
        self._active_trials: dict[int, _ActiveTrial] = {}  # by slot
        self._idle_slots = list(reversed(range(self.worker_count)))
        self._queue: deque[PlannedTrial] = deque()
        self._changed_run_ids: list[str] = []

    def run_trials(self) -> None:
        """Block until every trial has ended, and then reload `context.record`."""
        self._pool.deadline = self.context.budget.get_training_deadline(0)
        for trial in self._fill_slots():
            self._start_run(trial)
        for slot, message in self._pool.iter_messages():
            trial = self._active_trials[slot]
            match message:
                case Epoch():
                    self._handle_epoch(trial, message)
                case TrainingResumed():
                    self._handle_resumption(trial, message.epochs)
                case TaskRequeued():
                    if trial.has_logged_epochs:
                        self._replace_run(trial)
                case Notice():
                    self.context.listener(message)
                case TaskSuccess():
                    self._end_trial(slot, message.value)
                case TaskFailure():
                    self._handle_failure(slot, message)
        self.context.reload_record(self._changed_run_ids)

    def _fill_slots(self) -> list[_ActiveTrial]:
        """Submit trials while a slot is idle, and return them. The caller starts their runs."""
        submitted, inputs = [], self.context.inputs
        while self._idle_slots:
            if not self._queue:
                self._queue.extend(self.source.ask())
            if not self._queue:
                break
            planned = self._queue.popleft()
            trial = inputs.build_trial(planned)
            self.progress.add_trial(planned)
            if stored := self._scored_trials.get(trial.key):
                if self._recorder.assign_to_search(stored, planned, self.search_digest):
                    self._changed_run_ids.append(stored.run_id)
                self._report_metrics(planned, stored.metrics)
                continue
            self._explainer.explain_trial(trial)
            task = TrainTask(
                trial=trial,
                data=inputs.get_trial_data(planned.hyperparameters),
                work_directory=self.context.work_directory / trial.lineage_key,
                inherited_metrics=self.inherited_metrics,
            )
            submitted.append(_ActiveTrial(planned=planned, task=task))
            self._submit_trial(self._idle_slots.pop(), submitted[-1])
        return submitted

    def _submit_trial(self, slot: int, trial: _ActiveTrial) -> None:
        shutil.rmtree(trial.task.artifact_directory, ignore_errors=True)
        trial.task.artifact_directory.mkdir(parents=True)
        self._active_trials[slot] = trial
        self._pool.submit(slot, trial.task)

    def _start_run(self, trial: _ActiveTrial) -> None:
        trial.run_id = self._recorder.start_trial(
            trial.planned, trial.task.trial, self.search_digest
        )
        trial.has_logged_epochs = False
        self._send_progress(trial)

    def _replace_run(self, trial: _ActiveTrial) -> None:
        """Give a new attempt a new run, since it logs the checkpoint's epochs again."""
        self._recorder.discard_trial(trial.run_id)
        self._start_run(trial)

    def _log_epochs(self, trial: _ActiveTrial, epochs: list[Epoch]) -> None:
        self._recorder.log_epochs(trial.run_id, epochs, trial.planned.hyperparameters.objective)
        trial.has_logged_epochs = True

    def _report_metrics(self, planned: PlannedTrial, metrics: Mapping[str, float]) -> None:
        self.source.tell(planned, metrics)
        self.progress.record_result(planned, metrics)

    def _handle_resumption(self, trial: _ActiveTrial, epochs: list[Epoch]) -> None:
        self._log_epochs(trial, epochs)
        trial.max_epoch = max(trial.max_epoch, len(epochs))
        message = f"{trial.planned.name} resumes after epoch {len(epochs)}."
        self.context.listener(Notice(message, urgent=False))

    def _handle_epoch(self, trial: _ActiveTrial, epoch: Epoch) -> None:
        if epoch.number > trial.max_epoch:
            trial.max_epoch, trial.failure_count = epoch.number, 0
        sizes = self.context.inputs.dataset.sizes
        test_seconds = epoch.val_seconds * sizes["test"] / sizes["validation"]
        deadline = self.context.budget.get_training_deadline(test_seconds)
        self._pool.deadline = min(self._pool.deadline, deadline)
        self.progress.record_epoch(trial.planned, epoch)
        self._log_epochs(trial, [epoch])
        self._send_progress(trial, epoch=epoch)

    def _handle_failure(self, slot: int, failure: TaskFailure) -> None:
        """Retry the trial in `slot`, or end it as failed. Raise if a retry cannot help."""
        trial = self._active_trials[slot]
        if failure.source == "user":
            raise UserError(failure.cause)
        # A library may report a full disk as any error, or crash.
        if disk_full_error := detect_disk_full(None, trial.task.work_directory):
            raise disk_full_error
        trial.failure_count += 1
        if trial.failure_count < _MAX_ATTEMPTS:
            message = f"{trial.planned.name} is restarted after this error: {failure.cause}"
            self.context.listener(Notice(message))
            self._submit_trial(slot, trial)
            self._replace_run(trial)
            return
        (trial.task.artifact_directory / "error.txt").write_text(failure.details, encoding="utf-8")
        tags = {"error": failure.cause[:_MAX_ERROR_TAG_LENGTH]}
        self._end_trial(slot, TrialResult(status="failed", metrics={}, tags=tags))
        max_failures = min(_MAX_INITIAL_FAILURES, self.progress.trial_count)
        all_failed = not self.progress.scored_count and self.progress.failed_count >= max_failures
        if all_failed and not trial.planned.role:
            raise UserError(
                f"Every trial so far has failed, the last with: {failure.cause} "
                "Its run in `sentiment-search ui` has the details, in error.txt."
            )

    def _end_trial(self, slot: int, result: TrialResult) -> None:
        """Refill `slot`, and then record `result`, so that the worker does not wait for MLflow."""
        trial = self._active_trials.pop(slot)
        self._report_metrics(trial.planned, result.metrics)
        self._idle_slots.append(slot)
        # The artifacts are moved, because a Hyperband promotion reuses the trial's directory.
        artifact_directory = self.context.work_directory / "ended"
        shutil.rmtree(artifact_directory, ignore_errors=True)
        trial.task.artifact_directory.rename(artifact_directory)
        submitted = self._fill_slots()

        self._recorder.end_trial(trial.run_id, result, artifact_directory)
        self._changed_run_ids.append(trial.run_id)
        self.context.trained_lineages.add(trial.task.trial.lineage_key)
        if result.status == "failed" or not trial.planned.stop_after:  # it cannot be promoted
            shutil.rmtree(trial.task.work_directory)
        self._send_progress(trial, result=result)
        for next_trial in submitted:
            self._start_run(next_trial)

    def _send_progress(
        self, trial: _ActiveTrial, epoch: Epoch | None = None, result: TrialResult | None = None
    ) -> None:
        event = TrialProgress(
            name=trial.planned.name,
            epochs=trial.planned.max_epochs,
            metric=trial.planned.hyperparameters.metric,
            standing=self.progress.get_standing(self.worker_count),
            epoch=epoch,
            result=result,
        )
        self.context.listener(event)
