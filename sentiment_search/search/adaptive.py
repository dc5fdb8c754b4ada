"""Adapts a keras-tuner oracle to `TrialSource`: one point of the oracle is one trial per seed."""

import itertools
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from keras_tuner.engine.trial import Trial as OracleTrial

from sentiment_search.design.planning import PlannedTrial
from sentiment_search.design.space import SearchSpace
from sentiment_search.search.oracles import IS_EXHAUSTED, IS_PADDING, OBJECTIVE, ORACLES
from sentiment_search.study.schema import CONFIGURATION_FACTOR, Study
from sentiment_search.study.trial import Role

_FAILED_SCORE, _PADDING_SCORE = -1.0, -2.0  # below any real score
_LOSS_WEIGHT = 1e-9  # breaks ties, which would otherwise go to the trial that ended first


@dataclass(kw_only=True)
class _PendingPoint:
    oracle_trial: OracleTrial
    pending_seed_count: int
    scores: list[float] = field(default_factory=list)


class AdaptiveSearch:
    """Selects trials by `study.search.method`. A point's score is the mean over its seeds.

    It first repeats those of `earlier_plans` that are still in the search space; of two with the
    same `number`, the first counts. A `recipe` is point 0, and gives all trials the role `tuning`.
    """

    def __init__(
        self,
        study: Study,
        earlier_plans: Iterable[PlannedTrial] = (),
        recipe: Mapping[str, Any] | None = None,
    ) -> None:
        self._study, self._space = study, SearchSpace(study)
        self._role: Role | None = "tuning" if recipe else None
        history: dict[int, Any] = {0: self._space.find_nearest_point(recipe)} if recipe else {}
        for planned in earlier_plans:
            configuration_name = planned.choices.get(CONFIGURATION_FACTOR)
            point = self._space.find_point(planned.hyperparameters, configuration_name)
            if point is not None and planned.number is not None:
                history.setdefault(planned.number, point)
        self._oracle = ORACLES[study.search.method](self._space, history)
        self._tuner_ids = map(str, itertools.count())  # the oracle allows one open trial per id
        self._pending_points: dict[int, _PendingPoint] = {}  # by the id() of each planned trial

    def ask(self) -> list[PlannedTrial]:
        """Return the next trials, or none if the search has ended or is waiting for scores."""
        while (
            oracle_trial := self._oracle.create_trial(next(self._tuner_ids))
        ).status == "RUNNING":
            values = oracle_trial.hyperparameters.values
            if trials := self._plan_trials(values):
                point = _PendingPoint(oracle_trial=oracle_trial, pending_seed_count=len(trials))
                self._pending_points |= {id(planned): point for planned in trials}
                return trials
            self._end_oracle_trial(oracle_trial, _PADDING_SCORE)
            if values.get(IS_EXHAUSTED) and not self._find_promoted_trial(values):
                break
        return []

    def tell(self, planned: PlannedTrial, metrics: Mapping[str, float]) -> None:
        """Report the `metrics` of a trial that `ask` returned. They are empty if it failed."""
        point = self._pending_points.pop(id(planned))
        point.pending_seed_count -= 1
        if (score := metrics.get(planned.hyperparameters.objective)) is not None:
            point.scores.append(score - _LOSS_WEIGHT * metrics["val_loss"])
        if not point.pending_seed_count:
            mean_score = statistics.fmean(point.scores or [_FAILED_SCORE])
            self._end_oracle_trial(point.oracle_trial, mean_score)

    def _end_oracle_trial(self, oracle_trial: OracleTrial, score: float) -> None:
        # A failed trial also ends as COMPLETED, or its Hyperband bracket would never finish.
        self._oracle.update_trial(oracle_trial.trial_id, {OBJECTIVE: score})
        oracle_trial.status = "COMPLETED"
        self._oracle.end_trial(oracle_trial)

    def _find_promoted_trial(self, values: Mapping[str, Any]) -> OracleTrial | None:
        """Return the trial of the previous Hyperband round that `values` continues, if any."""
        return self._oracle.trials.get(values.get("tuner/trial_id"))

    def _plan_trials(self, values: Mapping[str, Any]) -> list[PlannedTrial]:
        """Return one trial per seed, or none if `values` is padding or promotes a failed trial."""
        promoted = self._find_promoted_trial(values)
        if values.get(IS_PADDING) or (promoted and promoted.score <= _FAILED_SCORE):
            return []
        choices = self._space.normalize_point(values)
        hyperparameters = self._study.resolve_hyperparameters(choices)
        epoch_count = values.get("tuner/epochs", hyperparameters.epochs)
        return [
            PlannedTrial(
                choices=choices,
                hyperparameters=hyperparameters,
                seed=seed,
                role=self._role,
                stop_after=epoch_count if epoch_count < hyperparameters.epochs else None,
                number=self._oracle.get_point_number(values),
            )
            for seed in self._study.seeds
        ]


def count_trials_and_epochs(study: Study) -> tuple[int, int]:
    """Count the trials and total epochs of an adaptive `study`, by a dry run with zero scores."""
    if study.search.method == "bayesian":  # a random search has the same counts, and is faster
        search_section = study.search.model_copy(update={"method": "random"})
        study = study.model_copy(update={"search": search_section})
    search, trial_count, epoch_counts = AdaptiveSearch(study), 0, {}
    while trials := search.ask():
        for planned in trials:
            trial_count += 1
            epoch_counts[planned.number, planned.seed] = planned.max_epochs
            search.tell(planned, {planned.hyperparameters.objective: 0, "val_loss": 0})
    return trial_count, sum(epoch_counts.values())
