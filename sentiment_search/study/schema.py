"""The schema of a study file. docs/study-file.md describes each key."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from sentiment_search.errors import UserError
from sentiment_search.study.trial import Hyperparameters, Metric, StrictModel
from sentiment_search.study.validation_errors import format_validation_error

CONFIGURATION_FACTOR = "configuration"
"""The factor whose levels are the names of the `[[configuration]]` tables."""

ADAPTIVE_METHODS = ("random", "bayesian", "hyperband")
"""The search methods that sample configurations during the sweep, through a keras-tuner oracle."""

BACKSLASH_HINT = "In a path, write / for each backslash, or put the path in single quotes."

_MAX_RANGE_LEVELS = 1000

Level = bool | int | float | str
Levels = Annotated[list[Any], Field(min_length=1)]
Column = Annotated[str | None, BeforeValidator(lambda x: str(x) if type(x) is int else x or None)]
"""A column's name, or its 1-based index as a string."""


class DataSection(StrictModel):
    """`[data]`: the sources of the texts and word vectors, and the split."""

    source: str = Field(min_length=1)
    text: Column = None
    label: Column = None
    group: Column = None
    encoding: str = "utf-8"
    test: str | None = None
    unlabelled: str | None = None
    validation: float = Field(default=0.2, gt=0, lt=1)
    cross_validation: bool = False
    limit: int | None = Field(default=None, ge=10)
    glove: str | None = None
    bert: str = Field(default="google-bert/bert-base-uncased", min_length=1)
    allow_packaged_copy: bool = False
    log_text: bool | None = None

    @property
    def logs_text(self) -> bool:
        """Whether MLflow and the report may quote texts. The default is true only for IMDb."""
        return self.source == "imdb" if self.log_text is None else self.log_text

    @property
    def fold_count(self) -> int:
        """The number of validation-sized folds of the training set; 0 without cross-validation."""
        return max(2, round(1 / self.validation) - 1) if self.cross_validation else 0

    @model_validator(mode="after")
    def _validate_source_keys(self) -> Self:
        columns = (self.text or "text", self.label or "label", self.group, self.test)
        if self.source == "imdb" and columns != ("text", "label", None, None):
            raise ValueError('text, label, group and test describe a file. Remove them for "imdb"')
        if self.source.startswith("tfds:") and self.test:
            raise ValueError("a tfds: source defines its own splits. Remove test")
        return self


class SearchSection(StrictModel):
    """`[search]`: how configurations are selected from the combinations of compared levels."""

    method: Literal["grid", "balanced", "random", "bayesian", "hyperband"] = "grid"
    configurations: int | None = Field(default=None, ge=1, le=1000)
    finalists: int = Field(default=0, ge=0, le=100)
    finalist_seeds: int = Field(default=2, ge=1, le=100)
    refit: bool = False
    baseline: bool = True
    seed: int | None = Field(default=None, ge=0)
    factor: int = Field(default=3, ge=2)

    @property
    def is_adaptive(self) -> bool:
        """Whether `method` samples configurations during the sweep instead of planning them."""
        return self.method in ADAPTIVE_METHODS

    @model_validator(mode="after")
    def _validate_method_keys(self) -> Self:
        if self.method == "balanced" and self.configurations is None:
            raise ValueError('method "balanced" needs a number, such as configurations = 24')
        if self.method == "grid" and self.configurations is not None:
            raise ValueError(
                'a grid runs every configuration. To run some, set method = "balanced"'
            )
        if self.seed is not None and not self.is_adaptive:
            raise ValueError(f'method "{self.method}" draws nothing at random. Remove seed')
        if "factor" in self.model_fields_set and self.method != "hyperband":
            raise ValueError('factor is for method = "hyperband". Remove it')
        return self


class Range(StrictModel):
    """The closed interval from `min` to `max`, sampled uniformly or, with `log`, log-uniformly."""

    min: int | float
    max: int | float
    log: bool = False
    step: int | float | None = Field(default=None, gt=0)
    """The difference between consecutive `levels`, or with `log` their ratio."""

    @property
    def levels(self) -> list[Level]:
        """The values of a range that has a `step`. The last one may be below `max`."""
        assert self.step
        start, step, indices = self.min, self.step, range(self._step_count + 1)
        values = (start * step**i if self.log else start + step * i for i in indices)
        return [
            x if isinstance(x, int) else float(f"{x:.12g}") for x in values
        ]  # rounds float error

    @property
    def _step_count(self) -> int:
        assert self.step
        if self.log:
            count = math.log(self.max / self.min, self.step)
        else:
            count = (self.max - self.min) / self.step
        return int(min(count, 1e9) + 1e-9)  # `count` may be infinite, or just below an integer

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.min >= self.max:
            raise ValueError(f"min must be below max, but min = {self.min} and max = {self.max}")
        if self.log and self.min <= 0:
            raise ValueError(f"with log = true, min must be above 0, not {self.min}")
        if self.log and self.step and self.step <= 1:
            raise ValueError(
                f"with log = true, step is a ratio and must be above 1, not {self.step}"
            )
        if self.step and self._step_count >= _MAX_RANGE_LEVELS:
            raise ValueError(
                f"step = {self.step} gives over {_MAX_RANGE_LEVELS:,} levels. Raise or remove it"
            )
        return self


class ChampionSection(StrictModel):
    """`[champion]`: hyperparameter tuning of the architecture that wins the comparison."""

    trials: int = Field(default=8, ge=1, le=1000)
    recipe: dict[str, Any] = {}
    """The first tuning trial's hyperparameters, where they differ from the comparison's."""
    tune: dict[str, Levels] = {}


class StudyFile(StrictModel):
    """The keys and sections of a study file."""

    question: str = ""
    seeds: list[Annotated[int, Field(ge=0, lt=2**31)]] = Field(default=[1], min_length=1)
    metric: Metric = "accuracy"
    margin: float = Field(default=1.0, gt=0, lt=100)
    """The smallest relevant difference in `metric`, in percentage points."""
    data: DataSection
    compare: dict[str, Levels] = {}
    tune: dict[str, Levels] = {}
    fixed: dict[str, Any] = {}
    configuration: list[dict[str, Any]] = []
    search: SearchSection = SearchSection()
    champion: ChampionSection | None = None


class Study(StudyFile):
    """A validated study file. `name` also names its MLflow experiment and its registered model."""

    name: str
    written: str = ""
    """The study file's TOML source text."""
    ranges: dict[str, Range] = {}
    """The hyperparameters of `[compare]` and `[tune]` that have a range instead of levels."""
    champion_ranges: dict[str, Range] = {}
    """The hyperparameters of `[champion.tune]` that have a range instead of levels."""
    directory: Path = Field(exclude=True)
    """The study file's directory, against which its relative paths are resolved."""
    file: Path = Field(default=Path(), exclude=True)

    @property
    def factors(self) -> dict[str, list[Level]]:
        """The levels of each compared factor. Effects are measured against the first level."""
        names = [table["name"] for table in self.configuration]
        return ({CONFIGURATION_FACTOR: names} if names else {}) | self.compare

    def create_tuning_study(self, choices: Mapping[str, Level]) -> Self:
        """Return `[champion]` as a Bayesian study. `choices` are the comparison's best levels."""
        assert self.champion
        tuned_names = {*self.champion.tune, *self.champion_ranges}
        recipe = self.resolve_recipe(choices)
        fixed = {name: value for name, value in recipe.items() if name not in tuned_names}
        # Declared as single-level factors, so that they appear in the trial names.
        compare = {name: [fixed[name]] for name in ("cell", "bidirectional") if name in fixed}
        update = {
            "seeds": self.seeds[:1],
            "configuration": [],
            "compare": compare,
            "tune": self.champion.tune,
            "ranges": self.champion_ranges,
            "fixed": fixed,
            "search": SearchSection(method="bayesian", configurations=self.champion.trials),
            "champion": None,
        }
        return self.model_copy(update=update)

    def resolve_recipe(self, choices: Mapping[str, Level]) -> dict[str, Any]:
        """Return the hyperparameter values for `choices`, overridden by `[champion.recipe]`."""
        assert self.champion
        values = self.resolve_hyperparameters(choices).model_dump(exclude={"metric"})
        overridden_names = {*self.champion.recipe, *self.champion.tune, *self.champion_ranges}
        if isinstance(values["units"], tuple) and overridden_names & {"units", "depth"}:
            values["units"] = values["units"][0]  # per-layer widths would fix the depth
        return values | self.champion.recipe

    def resolve_hyperparameters(self, choices: Mapping[str, Level]) -> Hyperparameters:
        """Return the hyperparameters for `choices`, a level per factor and `[tune]` key."""
        name = choices.get(CONFIGURATION_FACTOR)
        table = next((table for table in self.configuration if table["name"] == name), {})
        values = self.fixed | table | dict(choices) | {"metric": self.metric}
        location = f'configuration "{values.pop("name")}"' if table else "its hyperparameters"
        values.pop(CONFIGURATION_FACTOR, None)
        cell = values.get("cell", Hyperparameters.model_fields["cell"].default)
        values = resolve_cell_values(values, cell)
        return validate_hyperparameters(values, f"{self.name}.toml, {location}")

    def resolve_path(self, raw_path: str) -> Path:
        """Return the absolute path of `raw_path`, which may have `~` and either kind of slash."""
        if re.search(r"[\x00-\x1f]", raw_path):
            raise UserError(
                f"{self.name}.toml: the path {raw_path!r} has a control character. {BACKSLASH_HINT}"
            )
        path = os.path.expanduser(raw_path.replace("\\", "/"))  # noqa: PTH111  (Path's can raise)
        return (self.directory / path).resolve()


def resolve_cell_values(values: Mapping[str, Any], cell: str) -> dict[str, Any]:
    """Return `values` with each per-cell table of `[fixed]` replaced by its entry for `cell`."""
    return {
        name: value[cell] if isinstance(value, dict) else value for name, value in values.items()
    }


def validate_hyperparameters(values: dict[str, Any], location: str) -> Hyperparameters:
    """Return `values` as `Hyperparameters`, or raise a `UserError` prefixed with `location`."""
    try:
        return Hyperparameters.model_validate(values)
    except ValidationError as error:
        message = format_validation_error(error.errors()[0], Hyperparameters.model_fields)
        raise UserError(f"{location}: {message}") from None
