"""keras-tuner's oracles, set up to sample a study's search space and to persist no state."""

import itertools
import math
import tempfile
import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import keras_tuner
import numpy as np
import sklearn
from keras_tuner import oracles

from sentiment_search.design.space import SearchSpace, is_integer_hyperparameter
from sentiment_search.study.schema import Level
from sentiment_search.study.trial import compute_digest

OBJECTIVE = "val_score"
IS_PADDING = "is_padding"
"""A key of an oracle trial's values: the trial only fills a Hyperband bracket, past the budget."""
IS_EXHAUSTED = "is_exhausted"
"""Another such key: its whole bracket is padding, so the oracle has no real trial at present."""

type History = Mapping[int, Mapping[str, Level]]
"""The points that earlier sweeps selected, by their number in the order of selection."""

_NOISE_VARIANCE = 0.1  # the fraction of the scores' variance that is attributed to seeds
_MIN_INITIAL_POINTS = 5
_MAX_SAMPLES_PER_POINT = 100


def declare_space(space: SearchSpace, target: keras_tuner.HyperParameters) -> dict[str, Level]:
    """Declare the hyperparameters of `space` on `target`, and return their current values."""
    for name, levels in space.levels.items():
        if len(levels) == 1:
            target.Fixed(name, levels[0])
        elif isinstance(levels[0], bool):
            target.Boolean(name, default=levels[0])  # a Choice would return 0 and 1
        else:
            has_floats = any(isinstance(level, float) for level in levels)
            target.Choice(name, [float(level) for level in levels] if has_floats else levels)
    for name, bounds in space.study.ranges.items():
        declare_range = target.Int if is_integer_hyperparameter(name) else target.Float
        declare_range(name, bounds.min, bounds.max, sampling="log" if bounds.log else "linear")
    return space.normalize_point(target.values)


class _ReplayingOracle(keras_tuner.Oracle):
    """Replays `history` before it proposes new points, and selects no point twice."""

    def __init__(self, space: SearchSpace, history: History, **options: Any) -> None:
        self.space, self.history, study = space, history, space.study
        hyperparameters = keras_tuner.HyperParameters()
        declare_space(space, hyperparameters)
        # Hashed, because keras-tuner takes 0 as unseeded, and adjacent seeds share their samples.
        study_seed = study.seeds[0] if study.search.seed is None else study.search.seed
        seed = 1 + int(compute_digest(study_seed), 16) % 2**30
        objective = keras_tuner.Objective(OBJECTIVE, "max")
        super().__init__(objective=objective, hyperparameters=hyperparameters, seed=seed, **options)
        self.verbose, self.rng = 0, np.random.default_rng(seed)
        self.point_numbers: dict[str, int] = {}  # by the point's digest
        # An oracle writes a file for each trial, in a directory that only a Tuner can assign.
        directory = tempfile.TemporaryDirectory()
        weakref.finalize(self, directory.cleanup)
        keras_tuner.Tuner(self, lambda _: None, directory=directory.name)

    def save(self) -> None:
        """Write nothing: the state is rebuilt from the MLflow store."""

    def get_point_number(self, values: Mapping[str, Any]) -> int:
        """Return how many points were selected before the one with these `values`."""
        return self.point_numbers[compute_digest(self.space.normalize_point(values))]

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        """Return the next point's values, or the status STOPPED if there is none."""
        point = self.select_point(lambda: self.propose_values(trial_id))
        return {"status": "STOPPED" if point is None else "RUNNING", "values": point}

    def propose_values(self, trial_id: str) -> Mapping[str, Any] | None:
        """Return the values that the keras-tuner base class would try next."""
        values: Mapping[str, Any] | None = super().populate_space(trial_id)["values"]
        return values

    def select_point(
        self, propose_values: Callable[[], Mapping[str, Any] | None]
    ) -> dict[str, Level] | None:
        """Return the first new point from `history`, `propose_values` or random sampling."""
        number, max_count = len(self.point_numbers), self.space.configuration_count
        if number == max_count:
            return None
        samplers = itertools.chain(
            [lambda: self.history.get(number), propose_values],
            itertools.repeat(self.sample_values, _MAX_SAMPLES_PER_POINT * max_count),
        )
        for sampler in samplers:
            if (values := sampler()) is None:
                continue
            point = self.space.normalize_point(values)
            if (point_digest := compute_digest(point)) not in self.point_numbers:
                self.point_numbers[point_digest] = number
                return point
        return None

    def sample_values(self) -> dict[str, Any]:
        """Sample each hyperparameter independently."""
        return {hp.name: hp.prob_to_value(self.rng.random()) for hp in self.get_space().space}


class RandomOracle(_ReplayingOracle, oracles.RandomSearchOracle):
    """Random search."""

    def __init__(self, space: SearchSpace, history: History) -> None:
        super().__init__(space, history, max_trials=None)


class BayesianOracle(_ReplayingOracle, oracles.BayesianOptimizationOracle):
    """Maximizes the upper confidence bound of a Gaussian process on the ranks of the scores."""

    ongoing_trials: dict[str, Any]

    def __init__(self, space: SearchSpace, history: History) -> None:
        varied_levels = [levels for levels in space.levels.values() if len(levels) > 1]
        dimension_count = len(space.study.ranges) + len(varied_levels)
        super().__init__(
            space,
            history,
            max_trials=None,
            num_initial_points=max(_MIN_INITIAL_POINTS, dimension_count + 1),
            alpha=_NOISE_VARIANCE,
        )
        self.gpr.n_restarts_optimizer = 2  # it has one length scale to fit, and workers are waiting

    def propose_values(self, trial_id: str) -> Mapping[str, Any] | None:
        """Propose values with each score replaced by its rank, or None while there are too few.

        Ranks keep one outlier from dominating the fit. A running trial gets the median rank.
        """
        ongoing_trials, trials = self.ongoing_trials, list(self.trials.values())
        saved_states = [(trial.status, trial.score) for trial in trials]
        scores = np.sort([trial.score for trial in trials if trial.score is not None])
        if len(scores) < self.num_initial_points:
            return None
        self.ongoing_trials = {}
        for trial in trials:
            rank = len(scores) / 2 if trial.score is None else np.searchsorted(scores, trial.score)
            trial.status, trial.score = "COMPLETED", float(rank)
        try:
            with warnings.catch_warnings(), sklearn.config_context(assume_finite=True):
                warnings.simplefilter("ignore")  # scikit-learn warns of a length scale at its bound
                return super().propose_values(trial_id)
        finally:
            self.ongoing_trials = ongoing_trials
            for trial, state in zip(trials, saved_states, strict=True):
                trial.status, trial.score = state


class HyperbandOracle(_ReplayingOracle, oracles.HyperbandOracle):
    """Cycles through the brackets until the budget is used, and pads the last so that it ends."""

    def __init__(self, space: SearchSpace, history: History) -> None:
        super().__init__(
            space,
            history,
            max_epochs=max(variant.epochs for variant in space.iterate_input_variants()),
            factor=space.study.search.factor,
            hyperband_iterations=math.inf,
        )
        # A dummy dimension: in a small space keras-tuner would run out of distinct samples, and
        # leave a bracket half empty.
        self.hyperparameters.Float("draw", 0, 1)
        self.open_bracket: int | None = None
        """The bracket of the last real point, until the oracle moves on to another bracket."""

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        """Return the values of a promotion, of a new point, or of padding."""
        response: dict[str, Any] = oracles.HyperbandOracle.populate_space(self, trial_id)
        if "tuner/trial_id" not in (values := response["values"]):
            point, bracket = self.select_point(lambda: values), values["tuner/bracket"]
            if point is not None:
                self.open_bracket = bracket or None  # bracket 0 has no promotions, so no padding
            elif bracket != self.open_bracket:
                self.open_bracket = None
            values |= (point or {}) | {IS_PADDING: point is None}
            values[IS_EXHAUSTED] = point is None and self.open_bracket is None
        return response


ORACLES: dict[str, Any] = {
    "random": RandomOracle,
    "bayesian": BayesianOracle,
    "hyperband": HyperbandOracle,
}
