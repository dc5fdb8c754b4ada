"""Expands a study into its planned trials, without reading data or the store."""

import itertools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from sentiment_search.design.balanced import create_balanced_design
from sentiment_search.design.memory_limits import validate_weight_count
from sentiment_search.design.space import SearchSpace
from sentiment_search.errors import UserError
from sentiment_search.study import limits
from sentiment_search.study.schema import CONFIGURATION_FACTOR, Level, Study
from sentiment_search.study.trial import Hyperparameters, Role, format_level, get_vectors_name

_FIRST_FINALIST_SEED = 1001


@dataclass(frozen=True, kw_only=True)
class PlannedTrial:
    """A trial's specification, without data digests. The field names are keys stored in MLflow."""

    choices: Mapping[str, Level]
    """The level of each factor and of each `[tune]` hyperparameter."""
    hyperparameters: Hyperparameters
    seed: int
    role: Role | None = None
    stop_after: int | None = None
    number: int | None = None
    """In an adaptive search, the index of this configuration in sampling order."""

    @property
    def max_epochs(self) -> int:
        """The number of epochs that the trial trains, unless it stops early."""
        return self.stop_after or self.hyperparameters.epochs

    @property
    def name(self) -> str:
        """The abbreviated `choices`, `role` and `seed`, such as `gru-bi-2L-v20k-glove-s1`."""
        parts = [_abbreviate_level(name, level) for name, level in self.choices.items()]
        parts = parts or [self.hyperparameters.cell]
        if self.role or self.stop_after:
            parts.append(self.role or f"{self.stop_after}ep")
        return "-".join([*parts, f"s{self.seed}"])

    def to_json(self) -> dict[str, Any]:
        """Return the fields and `name` as a JSON-serializable dict."""
        hyperparameters = self.hyperparameters.model_dump()
        return vars(self) | {"hyperparameters": hyperparameters, "name": self.name}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Rebuild a trial from `stored`, the result of `to_json`."""
        values = {field.name: stored[field.name] for field in fields(cls)}
        values["hyperparameters"] = Hyperparameters(**stored["hyperparameters"])
        return cls(**values)


def plan_trials(study: Study) -> list[PlannedTrial]:
    """Return the trials of `study`: configurations x `[tune]` combinations x seeds, in seed order.

    For an adaptive search, which samples its trials later, validate `study` and return no trials.
    """
    validate_weight_count(study)
    if study.search.is_adaptive:
        _validate_trial_count(study, SearchSpace(study).configuration_count * len(study.seeds))
        # `depth` can conflict with per-layer `units`. Raise that error before the search starts.
        bounds, levels = study.ranges.get("depth"), SearchSpace(study).levels
        depths = [bounds.min, bounds.max] if bounds else levels.get("depth", [])
        for depth, name in itertools.product(depths, levels.get(CONFIGURATION_FACTOR, [""])):
            study.resolve_hyperparameters({"depth": depth, CONFIGURATION_FACTOR: name})
        return []
    filename, factors = f"{study.name}.toml", study.factors
    level_counts = [len(levels) for levels in factors.values()]
    row_count = study.search.configurations or math.prod(level_counts)
    trials_per_row = math.prod(map(len, study.tune.values())) * len(study.seeds)
    _validate_trial_count(study, row_count * trials_per_row)
    if study.search.method == "balanced":
        rows = create_balanced_design(level_counts, row_count, location=f"{filename}, [search]")
    else:
        rows = list(itertools.product(*map(range, level_counts)))

    choices_by_model: dict[Hyperparameters, dict[str, Level]] = {}
    for row, tune_levels in itertools.product(rows, itertools.product(*study.tune.values())):
        choices = {name: factors[name][index] for name, index in zip(factors, row, strict=True)}
        choices |= zip(study.tune, tune_levels, strict=True)
        existing = choices_by_model.setdefault(study.resolve_hyperparameters(choices), choices)
        if existing is not choices:
            raise UserError(
                f'{filename}: configurations "{existing[CONFIGURATION_FACTOR]}" and '
                f'"{choices[CONFIGURATION_FACTOR]}" are the same model. Remove or change one.'
            )
    return [
        PlannedTrial(choices=choices, hyperparameters=hyperparameters, seed=seed)
        for seed in study.seeds
        for hyperparameters, choices in choices_by_model.items()
    ]


def _validate_trial_count(study: Study, trial_count: int) -> None:
    if trial_count > limits.MAX_TRIALS:
        raise UserError(
            f"{study.name}.toml plans {trial_count:,} trials, and the limit is "
            f"{limits.MAX_TRIALS:,}. Remove levels or seeds, or select fewer configurations with "
            'method = "balanced".'
        )


def generate_finalist_seeds(used_seeds: Collection[int], count: int) -> list[int]:
    """Return `count` seeds for retraining the finalists, none of them in `used_seeds`."""
    unused = (seed for seed in itertools.count(_FIRST_FINALIST_SEED) if seed not in used_seeds)
    return list(itertools.islice(unused, count))


def _abbreviate_level(name: str, level: Level) -> str:
    text = format_level(level)
    match name:
        case "cell" | "pooling" | "configuration":
            return text
        case "embedding_init":
            return get_vectors_name(text)
        case "bidirectional":
            return "bi" if level else "uni"
        case "embedding_trainable":
            return "trained" if level else "frozen"
        case "depth":
            return f"{text}L"
        case "vocab_size":
            return f"v{text[:-3]}k" if text.endswith("000") else f"v{text}"
    prefixes = {"embedding_dim": "e", "units": "u", "learning_rate": "lr"}
    prefixes |= {"adversarial": "adv", "weight_decay": "wd", "batch_size": "b"}
    prefixes |= {"embedding_dropout": "edrop", "embedding_rate": "erate", "dropout": "drop"}
    return prefixes.get(name, f"{name}=") + text
