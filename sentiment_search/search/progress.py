"""Counts the ended trials of a stage, and estimates its remaining time."""

from collections import Counter
from collections.abc import Mapping

from sentiment_search.design.cost import TimeEstimator
from sentiment_search.design.planning import PlannedTrial
from sentiment_search.events import Standing
from sentiment_search.study.trial import Epoch, Hyperparameters


class StageProgress:
    """The progress of a stage of `trial_count` trials.

    `unplanned_epochs` counts the epochs of trials that an oracle has yet to select. With
    cross-validation, a trial trains `fold_count` further models, whose epochs it does not report.
    """

    def __init__(self, trial_count: int, *, unplanned_epochs: int = 0, fold_count: int = 0) -> None:
        self.trial_count, self.scored_count, self.failed_count = trial_count, 0, 0
        self._models_per_trial = 1 + fold_count
        self._best: tuple[str, float] | None = None
        self._estimator = TimeEstimator()
        self._estimator.unplanned_epochs = unplanned_epochs
        # By hyperparameters and seed, so that a Hyperband promotion continues its trial's counts.
        self._planned_epochs = Counter[tuple[Hyperparameters, int]]()
        self._completed_epochs = Counter[tuple[Hyperparameters, int]]()

    def add_trial(self, planned: PlannedTrial) -> None:
        """Add the epochs of `planned` to the remaining work, unless they are already in it."""
        key = planned.hyperparameters, planned.seed
        added_epochs = planned.max_epochs - self._planned_epochs[key]
        self._planned_epochs[key] = planned.max_epochs
        self._estimator.unplanned_epochs -= added_epochs
        self._estimator.add_pending_epochs(planned.hyperparameters, added_epochs)

    def record_epoch(self, planned: PlannedTrial, epoch: Epoch) -> None:
        """Update the time estimate with the duration of `epoch`."""
        seconds = self._models_per_trial * (epoch.train_seconds + epoch.val_seconds)
        self._estimator.record_duration(planned.hyperparameters, 1, seconds)
        self._set_completed_epochs(planned, epoch.number)

    def record_result(self, planned: PlannedTrial, metrics: Mapping[str, float]) -> None:
        """Count `planned` as ended. `metrics` is empty if it failed."""
        self._set_completed_epochs(
            planned, self._planned_epochs[planned.hyperparameters, planned.seed]
        )
        if (score := metrics.get(planned.hyperparameters.objective)) is None:
            self.failed_count += 1
            return
        self.scored_count += 1
        if not self._best or score > self._best[1]:
            self._best = planned.name, score

    def get_standing(self, worker_count: int) -> Standing:
        """Return the counts, the best score, and the remaining time on `worker_count` workers."""
        return Standing(
            trials=self.trial_count,
            done=self.scored_count + self.failed_count,
            best=self._best,
            seconds_left=self._estimator.estimate_remaining_seconds(worker_count),
        )

    def _set_completed_epochs(self, planned: PlannedTrial, epoch_count: int) -> None:
        key = planned.hyperparameters, planned.seed
        newly_completed = epoch_count - self._completed_epochs[key]
        self._estimator.add_pending_epochs(planned.hyperparameters, -newly_completed)
        self._completed_epochs[key] = epoch_count
