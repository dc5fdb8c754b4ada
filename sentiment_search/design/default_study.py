"""Sizes the study that `init` writes, so that its sweep takes about ten minutes on two cores."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sentiment_search.design.cost import estimate_epoch_cost
from sentiment_search.study.trial import Hyperparameters

_COMPARISON_SECONDS, _TUNING_SECONDS = 500, 550  # budgets in core-seconds, on an AMD Zen 3
_SECONDS_PER_MULTIPLICATION, _SECONDS_PER_STEP = 7.5e-11, 1.1e-3
_TOKENS_PER_WORD = 1.2  # punctuation marks are tokens too
_SMALL_TEXT_COUNT, _LARGE_TEXT_COUNT = 2000, 100_000
_MIN_VALIDATION_COUNT = 5000  # texts needed to detect one percentage point of accuracy
_MIN_WORD2VEC_WORDS, _MAX_WORD2VEC_WORDS = 200_000, 5_000_000  # a larger corpus trains too slowly
_MIN_FROZEN_LSA_WORDS = 2_000_000  # from this corpus size on, LSA vectors need no fine-tuning
_MANY_CLASSES_THRESHOLD = 10
_MAX_EPOCHS = 30
_MIN_TUNING_TRIALS, _MAX_TUNING_TRIALS = 2, 16

_Section = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class DatasetStats:
    """The properties of a dataset that determine its default study."""

    lengths: np.ndarray
    """The word count of each training text."""
    validation_count: int
    class_count: int
    vocabulary_size: int
    is_english: bool
    has_unlabelled: bool

    @property
    def max_length(self) -> int:
        """A token limit, a multiple of 100, that covers 99% of the texts; capped at 4,096."""
        return min(4096, 100 * math.ceil(1.3 * np.quantile(self.lengths, 0.99) / 100 + 1))

    @property
    def word_count(self) -> int:
        """The number of words in one epoch, after truncation."""
        return int(self.lengths.clip(max=self.max_length).sum())

    @property
    def is_small(self) -> bool:
        """Whether there are fewer than `_SMALL_TEXT_COUNT` training texts."""
        return len(self.lengths) < _SMALL_TEXT_COUNT

    @property
    def batch_size(self) -> int:
        """The texts per batch: fewer for a small dataset, to give it more steps per epoch."""
        return 16 if self.is_small else 32 if len(self.lengths) < _LARGE_TEXT_COUNT else 64

    def compute_epochs(self, step_count: int, min_epochs: int) -> int:
        """Return the epoch count for `step_count` steps, clipped to [min_epochs, _MAX_EPOCHS]."""
        epochs = math.ceil(step_count * self.batch_size / len(self.lengths))
        return min(max(epochs, min_epochs), _MAX_EPOCHS)

    def estimate_trial_seconds(self, values: _Section) -> float:
        """Estimate the core-seconds of a trial with the hyperparameter `values`."""
        hyperparameters = Hyperparameters(**values)
        multiplications = _TOKENS_PER_WORD * self.word_count * estimate_epoch_cost(hyperparameters)
        step_seconds = len(self.lengths) / self.batch_size * _SECONDS_PER_STEP
        epoch_seconds = multiplications * _SECONDS_PER_MULTIPLICATION + step_seconds
        return hyperparameters.epochs * epoch_seconds


def design_comparison(stats: DatasetStats) -> tuple[_Section, _Section, list[int], bool]:
    """Return the study keys `compare`, `fixed`, `seeds` and `cross_validation`.

    The comparison starts with three cells on two seeds, and adds factors, cross-validation and
    a seed while the estimated time is within `_COMPARISON_SECONDS`.
    """
    epochs = stats.compute_epochs(1200 + 10 * stats.class_count, min_epochs=3)
    fixed: _Section = {"units": 32, "epochs": epochs, "patience": max(2, epochs // 4)}
    fixed |= {"batch_size": stats.batch_size, "max_length": stats.max_length}
    if stats.is_small:
        fixed["embedding_dropout"] = 0.2
    total_seconds = 3 * 2 * stats.estimate_trial_seconds(fixed | {"cell": "gru"})

    def reserve_time(cost_factor: float) -> bool:
        """Multiply `total_seconds` by `cost_factor` if the budget allows; return whether it did."""
        nonlocal total_seconds
        if is_within_budget := total_seconds * cost_factor <= _COMPARISON_SECONDS:
            total_seconds *= cost_factor
        return is_within_budget

    compare: _Section = {"cell": ["simple_rnn", "lstm", "gru"]}
    suits_word2vec = _MIN_WORD2VEC_WORDS <= stats.word_count <= _MAX_WORD2VEC_WORDS
    if (stats.is_english or suits_word2vec or stats.has_unlabelled) and reserve_time(2):
        compare["embedding_init"] = ["random", "glove" if stats.is_english else "word2vec"]
    cross_validation = stats.validation_count < _MIN_VALIDATION_COUNT and reserve_time(5)
    if reserve_time(1.7):  # under 2, because the added unidirectional models are cheaper
        compare["bidirectional"] = [False, True]
    if stats.vocabulary_size > 10_000 and reserve_time(2):
        compare["vocab_size"] = [2000, 20_000]
    seeds = [1, 2, 3] if stats.is_small and reserve_time(1.5) else [1, 2]
    return compare, fixed, seeds, cross_validation


def design_tuning(stats: DatasetStats) -> tuple[int, _Section, _Section]:
    """Return `trials`, `recipe` and `tune` of `[champion]`. docs/search.md justifies the values."""
    has_many_classes = stats.class_count > _MANY_CLASSES_THRESHOLD
    recipe: _Section = {"bidirectional": True, "units": 128 if has_many_classes else 64}
    recipe |= {"vocab_size": 30_000, "learning_rate": 0.006, "schedule": "linear", "patience": 0}
    recipe |= {"embedding_dropout": 0.2, "dropout": 0.5 if has_many_classes else 0.3}
    tune: _Section = {"units": [64, 96, 128]}
    tune["learning_rate"] = {"min": 0.003, "max": 0.01, "log": True}
    tune["embedding_dropout"] = {"min": 0.1, "max": 0.4}
    if stats.word_count >= _MIN_FROZEN_LSA_WORDS and not has_many_classes:
        recipe["embedding_init"] = "lsa+glove" if stats.is_english else "lsa"
        recipe |= {"embedding_dim": 112, "embedding_normalised": True, "embedding_trainable": False}
        recipe["epochs"] = stats.compute_epochs(3500, min_epochs=2)
    else:
        if stats.is_english:
            recipe |= {"embedding_init": "glove", "embedding_normalised": True}
        else:
            recipe |= {"embedding_init": "random", "embedding_scale": 4}
        recipe["embedding_rate"] = 1.0 if has_many_classes or not stats.is_english else 0.2
        recipe |= {"adversarial": 0.25, "word_dropout": 0.1}
        recipe["epochs"] = stats.compute_epochs(1800 + 40 * stats.class_count, min_epochs=2)
        tune["embedding_rate"] = {"min": 0.1, "max": 1.5, "log": True}
        tune["adversarial"] = {"min": 0.1, "max": 0.4}
    typical_trial = recipe | {"cell": "lstm", "units": 112 if has_many_classes else 96}
    # The refit costs about 1.5 trials. An even trial count keeps both of two cores busy.
    trial_pairs = (_TUNING_SECONDS / stats.estimate_trial_seconds(typical_trial) - 1.5) // 2
    return int(np.clip(2 * trial_pairs, _MIN_TUNING_TRIALS, _MAX_TUNING_TRIALS)), recipe, tune
