"""A trial's hyperparameters, key, artifact names and result."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import PureWindowsPath
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

RECIPE_VERSION = 1
"""Part of every trial key. Increment it when the same hyperparameters train a different model.

Different random draws from the same distributions do not need a new version.
"""

MODEL_DIRECTORY, TRACES_FILE = "model", "traces.npz"
"""Trial artifacts: the trained model, and the predicted classes after each epoch."""
CROSS_VALIDATION_FILE = "cross_validation.csv"
"""Artifact of a cross-validated trial: the examples for which `TRACES_FILE` has predictions."""
BASELINE_PREDICTIONS_FILE = "correct.npz"
"""Artifact of the linear baseline: its predicted classes."""

GRADIENT_NORM_EPSILON = 1e-12
"""Added to the norm in adversarial training, so that a zero gradient gives no perturbation."""

GATE_COUNTS = {"simple_rnn": 1, "lstm": 4, "gru": 3}
"""Maps a cell to its gate count: the number of kernel columns per unit."""

COMBINABLE_EMBEDDINGS = ("glove", "word2vec", "lsa")
BUILTIN_EMBEDDINGS = ("random", *COMBINABLE_EMBEDDINGS, "bert")
"""Any other `embedding_init` joins `COMBINABLE_EMBEDDINGS` with "+", or is a file's path."""

Metric = Literal["accuracy", "balanced_accuracy", "macro_f1"]
METRIC_NAMES: dict[Metric, str] = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "macro_f1": "macro-F1",
}
Status = Literal["finished", "diverged", "failed"]
Role = Literal["finalist", "tuning", "refit", "own_tuner"]
"""The purpose of a trial outside the comparison. Effect estimates exclude trials with a role."""
Width = Annotated[int, Field(ge=1, le=4096)]
Fraction = Annotated[float, Field(ge=0, lt=1)]

# The value that disables each hyperparameter, and at which `Hyperparameters.key` omits it.
# List every new hyperparameter here, so that the keys of stored trials do not change.
_NEUTRAL_VALUES = {
    "dense_units": 0,
    "dropout": 0.0,
    "embedding_dropout": 0.0,
    "clip_norm": 0.0,
    "embedding_scale": 1.0,
    "embedding_rate": 1.0,
    "word_dropout": 0.0,
    "weight_decay": 0.0,
    "schedule": "constant",
    "averaging": 0.0,
    "adversarial": 0.0,
    "self_training": 0,
    "embedding_normalised": False,
    "frozen_epochs": 0,
    "class_weight": "none",
    "metric": "accuracy",
}


def compute_digest(content: object) -> str:
    """Return a stable 16-digit hexadecimal hash of the JSON-serializable `content`."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


class StrictModel(BaseModel):
    """An immutable pydantic model that rejects unknown keys and does not coerce types."""

    model_config = ConfigDict(strict=True, frozen=True, extra="forbid", allow_inf_nan=False)


class Hyperparameters(StrictModel):
    """The parameters of a model and of its training. docs/study-file.md describes each."""

    cell: Literal["simple_rnn", "lstm", "gru"] = "lstm"
    bidirectional: bool = True
    depth: int = Field(default=1, ge=1, le=32)
    units: Width | tuple[Width, ...] = 64
    vocab_size: int = Field(default=20_000, ge=3, le=5_000_000)
    embedding_dim: Width = 50
    embedding_init: str = Field(default="random", min_length=1, max_length=1000)
    embedding_normalised: bool = False
    embedding_scale: float = Field(default=1.0, gt=0)
    embedding_trainable: bool = True
    embedding_rate: float = Field(default=1.0, gt=0)
    frozen_epochs: int = Field(default=0, ge=0, le=10_000)
    pooling: Literal["last", "max", "mean"] = "max"
    dense_units: int = Field(default=0, ge=0, le=4096)
    dropout: Fraction = 0.0
    embedding_dropout: Fraction = 0.0
    word_dropout: Fraction = 0.0
    adversarial: float = Field(default=0.0, ge=0)
    self_training: int = Field(default=0, ge=0, le=10_000)
    class_weight: Literal["none", "balanced"] = "none"
    learning_rate: float = Field(default=3e-3, gt=0)
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    weight_decay: float = Field(default=0.0, ge=0)
    averaging: float = Field(default=0.0, ge=0)
    clip_norm: float = Field(default=1.0, ge=0)
    batch_size: int = Field(default=32, ge=1, le=65_536)
    batching: Literal["by_length", "shuffled"] = "by_length"
    epochs: int = Field(default=4, ge=1, le=10_000)
    patience: int = Field(default=2, ge=0)
    max_length: int = Field(default=4096, ge=1, le=1_000_000)
    tokenizer: Literal["words", "keras"] = "words"
    metric: Metric = "accuracy"
    """The study's metric, which selects the best epoch."""

    @model_validator(mode="before")
    @classmethod
    def _infer_depth(cls, values: dict[str, Any]) -> dict[str, Any]:
        units = values.get("units")
        if not isinstance(units, list | tuple):
            return values
        if not units:
            raise ValueError("units needs at least one width")
        depth = values.get("depth", len(units))
        if depth != len(units):
            raise ValueError(f"units gives {len(units)} widths, but depth is {depth}")
        return values | {"units": tuple(units), "depth": depth}

    @field_validator("units")
    @classmethod
    def _normalize_units(cls, units: int | tuple[int, ...]) -> int | tuple[int, ...]:
        """Collapse equal per-layer `units` to one number, so that equal models have equal keys."""
        return units[0] if isinstance(units, tuple) and len(set(units)) == 1 else units

    @classmethod
    def create_untruncated(cls, tokenizer: str) -> Self:
        """Return hyperparameters for `tokenizer` that truncate neither texts nor the vocabulary."""
        return cls.model_construct(vocab_size=2**31, max_length=2**31, tokenizer=tokenizer)

    @property
    def objective(self) -> str:
        """The name of the validation metric that ranks trials, such as `val_accuracy`."""
        return f"val_{self.metric}"

    @property
    def supervised_epochs(self) -> int:
        """The number of epochs before self-training starts; at least 1."""
        return max(1, self.epochs - self.self_training)

    @property
    def widths(self) -> tuple[int, ...]:
        """The units of each recurrent layer, per direction."""
        return self.units if isinstance(self.units, tuple) else (self.units,) * self.depth

    @property
    def direction_count(self) -> int:
        """The number of directions in each recurrent layer."""
        return 2 if self.bidirectional else 1

    @property
    def key(self) -> str:
        """A content hash that identifies the configuration."""
        values = self.model_dump().items()
        active = {name: value for name, value in values if _NEUTRAL_VALUES.get(name) != value}
        return compute_digest(active)


@dataclass(frozen=True, kw_only=True)
class Trial:
    """A training job: a configuration, a seed and the digests of its input data."""

    hyperparameters: Hyperparameters
    seed: int
    data_digest: str
    vectors_digest: str | None = None
    unlabelled_digest: str | None = None
    withholds_words: bool = False
    """Whether the privacy filter removes words that would otherwise be in the vocabulary."""
    fold_count: int = 0
    """The number of cross-validation folds of the training set; 0 without cross-validation."""
    weights_digest: str | None = None
    """Identifies a model from a user's tuner, whose weights `hyperparameters` do not determine."""
    role: Role | None = None
    stop_after: int | None = None
    """Stop after this epoch. Schedules still span `epochs`, so training can be continued."""

    @property
    def key(self) -> str:
        """A content hash that identifies the trial, so that reordering a study retrains nothing."""
        inputs = [self.data_digest, self.vectors_digest]
        optional = [self.unlabelled_digest, self.withholds_words, self.role, self.stop_after]
        optional += [self.fold_count and f"{self.fold_count} folds", self.weights_digest]
        return compute_digest(
            [RECIPE_VERSION, self.hyperparameters.key, self.seed, *inputs, *filter(None, optional)]
        )

    @property
    def lineage_key(self) -> str:
        """The key shared by trials that differ only in `stop_after`."""
        return replace(self, stop_after=None).key

    @property
    def rng_seed(self) -> int:
        """The seed of the initial weights, the batch order and dropout.

        The seed depends on the configuration, because a shared batch order would correlate errors
        that the analysis treats as independent. It does not depend on `epochs`, `patience` or
        `metric`, so raising `epochs` keeps the random draws of the earlier epochs.
        """
        stopping_rule = {"epochs": 1, "patience": 1, "metric": "accuracy"}
        configuration = self.hyperparameters.model_copy(update=stopping_rule)
        return int(compute_digest([self.seed, configuration.key]), 16)


@dataclass(frozen=True, kw_only=True)
class Epoch:
    """The metrics of one epoch. A refit's validation scores are NaN."""

    number: int  # 1-based
    loss: float
    val_loss: float
    val_accuracy: float
    val_score: float  # the value of the study's metric
    gradient_norm: float  # the median over the epoch's steps, before clipping
    train_seconds: float
    val_seconds: float


@dataclass(frozen=True)
class TrainingResumed:
    """Reports that training resumed from a checkpoint with these completed `epochs`."""

    epochs: list[Epoch]


@dataclass(frozen=True, kw_only=True)
class TrialResult:
    """The outcome of a trial. The scores in `metrics` are from the epoch whose weights are kept."""

    status: Status
    metrics: dict[str, float]
    tags: dict[str, str]


def get_predictions_filename(split: str) -> str:
    """Return the name of the artifact with a trial's predictions on `split`."""
    return f"{split}_predictions.csv"


def get_baseline_kind(metric: Metric, *, refit: bool) -> str:
    """Return the identifier of the linear baseline for a study with this `metric` and `refit`."""
    return f"{metric}-refit" if refit else metric


def split_combined_embedding(level: str) -> list[str]:
    """Return the embeddings that an `embedding_init` `level` concatenates, or an empty list."""
    names = level.split("+")
    return names if len(names) > 1 and set(names).issubset(COMBINABLE_EMBEDDINGS) else []


def get_vectors_name(level: str) -> str:
    """Return an `embedding_init` `level` for display. An absolute path becomes its file name."""
    path = PureWindowsPath(level)  # accepts both kinds of slash
    return path.name if path.root or level.startswith("~") else level


def format_score(score: float, metric: Metric, digits: int = 2) -> str:
    """Format `score` as a percentage, followed by the name of `metric` unless it is accuracy."""
    return f"{score:.{digits}%}" + f" {METRIC_NAMES[metric]}" * (metric != "accuracy")


def format_level(value: object) -> str:
    """Format a hyperparameter `value` (Python or NumPy) as in TOML, but without quotes."""
    return value if isinstance(value, str) else json.dumps(value, default=lambda x: x.item())
