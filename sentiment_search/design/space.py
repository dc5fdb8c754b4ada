"""The search space of a study: the hyperparameters of `[compare]` and `[tune]`."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sentiment_search.study.schema import CONFIGURATION_FACTOR, Level, Study
from sentiment_search.study.trial import Hyperparameters, compute_digest

_DEFAULT_CONFIGURATION_COUNT = 20
_SIGNIFICANT_DIGITS = 3  # sampled floats are rounded to this precision, for readability
_INPUT_HYPERPARAMETERS = (
    *(
        CONFIGURATION_FACTOR,
        "cell",
    ),  # these can select overrides of `[fixed]` that change the inputs
    *("tokenizer", "embedding_init", "embedding_dim", "self_training"),
)


def is_integer_hyperparameter(name: str) -> bool:
    """Return whether the hyperparameter `name` takes integers."""
    return type(Hyperparameters.model_fields[name].default) is int


@dataclass(frozen=True)
class SearchSpace:
    """The varied hyperparameters of `study`. A point maps each of their names to a value."""

    study: Study

    @property
    def levels(self) -> dict[str, list[Level]]:
        """The levels of each discrete dimension. The other dimensions are in `study.ranges`."""
        return self.study.factors | self.study.tune

    @property
    def names(self) -> list[str]:
        """The names of all dimensions."""
        return [*self.levels, *self.study.ranges]

    @property
    def configuration_count(self) -> int:
        """The number of points that an adaptive search samples; at most the size of the space."""
        size: float = math.prod(map(len, self.levels.values()))
        for name, bounds in self.study.ranges.items():
            size *= bounds.max - bounds.min + 1 if is_integer_hyperparameter(name) else math.inf
        return int(min(self.study.search.configurations or _DEFAULT_CONFIGURATION_COUNT, size))

    @property
    def digest(self) -> str:
        """`<method>-<hash>`, hashing every study key that affects which trials are sampled."""
        search = self.study.search
        content = self.study.model_dump(exclude={"name", "written", "question", "margin", "data"})
        content["search"] = [self.configuration_count, search.seed, search.factor]
        return f"{search.method}-{compute_digest(content)}"

    def normalize_point(self, values: Mapping[str, Any]) -> dict[str, Level]:
        """Convert `values` from keras-tuner to a point, rounded and clipped to the ranges."""
        # The lookup restores a level's type: keras-tuner returns booleans as 0 and 1.
        point = {name: levels[levels.index(values[name])] for name, levels in self.levels.items()}
        for name, bounds in self.study.ranges.items():
            if is_integer_hyperparameter(name):
                point[name] = min(max(int(values[name]), bounds.min), bounds.max)
            else:
                rounded = float(f"{values[name]:.{_SIGNIFICANT_DIGITS}g}")
                point[name] = float(min(max(rounded, bounds.min), bounds.max))
        return point

    def find_nearest_point(self, values: Mapping[str, Any]) -> dict[str, Level]:
        """Return the point nearest to `values`. An unknown level becomes the first level."""
        unlisted = {
            name: levels[0] for name, levels in self.levels.items() if values[name] not in levels
        }
        return self.normalize_point({**values, **unlisted})

    def find_point(
        self, hyperparameters: Hyperparameters, configuration_name: Level | None
    ) -> dict[str, Level] | None:
        """Return the point that resolves to `hyperparameters`, or None if there is none.

        `configuration_name` names the point's `[[configuration]]` table, if the study has any.
        """
        values = hyperparameters.model_dump() | {CONFIGURATION_FACTOR: configuration_name}
        if any(values[name] not in levels for name, levels in self.levels.items()):
            return None
        if any(isinstance(values[name], tuple) for name in self.study.ranges):
            return None
        point = self.normalize_point(values)
        return point if self.study.resolve_hyperparameters(point) == hyperparameters else None

    def iterate_input_variants(self) -> Iterator[Hyperparameters]:
        """Yield hyperparameters for each combination of `_INPUT_HYPERPARAMETERS` in the study."""
        dimensions = {
            name: levels for name, levels in self.levels.items() if name in _INPUT_HYPERPARAMETERS
        }
        for name, bounds in self.study.ranges.items():
            if name in _INPUT_HYPERPARAMETERS:  # only the integer ones can have a range
                dimensions[name] = list(range(int(bounds.min), int(bounds.max) + 1))
        for values in itertools.product(*dimensions.values()):
            choices = dict(zip(dimensions, values, strict=True))
            yield self.study.resolve_hyperparameters(choices)
            if self.study.champion:
                tuning_study = self.study.create_tuning_study(choices)
                yield from SearchSpace(tuning_study).iterate_input_variants()
