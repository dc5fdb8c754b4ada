"""The input of the analysis: a study's trials, their predictions and its tested models."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from sentiment_search.analysis import classification
from sentiment_search.analysis.metrics import Scorer
from sentiment_search.analysis.ranking import rank_trials
from sentiment_search.study.schema import ADAPTIVE_METHODS, Level, Range
from sentiment_search.study.trial import Hyperparameters, Metric

GAP_LENGTHS = (0, 25, 50, 100, 200, 400, 800)
"""The numbers of neutral tokens at which `Traces.gap_accuracy` is measured."""

NAIVE_BAYES_FEATURES = "words and word pairs, weighted as in naive Bayes"


@dataclass(frozen=True, kw_only=True)
class Traces:
    """A trial's array-valued measurements. The field names are the keys of its stored .npz file."""

    kept: np.ndarray
    """[validation texts]: the labels predicted at the selected epoch."""
    candidates: np.ndarray
    """[epochs, texts]: the labels predicted at each epoch that could have been selected.

    The texts are the validation texts and, with cross-validation, then the training texts.
    """
    curve: np.ndarray
    """[epochs]: the validation score."""
    gradient_norms: np.ndarray
    """[windows]: the maximum gradient norm, before clipping, in equal windows of training steps."""
    memory: np.ndarray
    """[distance from the last token]: the final state's gradient norm, relative to distance 0."""
    gap_accuracy: np.ndarray = field(default_factory=lambda: np.empty((2, 0)))
    """[2, GAP_LENGTHS]: accuracy on excerpts with neutral tokens appended (0) or prepended (1)."""


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """The linear baseline's results."""

    validation: np.ndarray  # [validation texts]: predicted labels
    test: np.ndarray  # [test texts]: predicted labels
    features: str
    """A description of the baseline's input features, for the report."""


@dataclass(frozen=True, kw_only=True)
class TestedModel:
    """The study's winner, with its predictions on the test set."""

    name: str
    hyperparameters: Hyperparameters
    uri: str | None
    """The model's URI in the model registry, or None if the model is not registered."""
    scorer: Scorer
    probabilities: np.ndarray  # [test texts, classes]
    mistakes: pd.DataFrame
    """The misclassified texts: `example`, `label`, `predicted`, `confidence`, optional `text`."""

    @property
    def is_champion(self) -> bool:
        """Whether the model has the registry alias `champion`."""
        return bool(self.uri and self.uri.endswith("@champion"))

    @property
    def title(self) -> str:
        """The report's noun for the model: "champion" or "winner"."""
        return "champion" if self.is_champion else "winner"

    @property
    def predicted_labels(self) -> np.ndarray:
        """[test texts]: the predicted class indices."""
        return np.asarray(self.probabilities.argmax(axis=1))

    @cached_property
    def confusion_matrix(self) -> np.ndarray:
        """The text counts [true class, predicted class]."""
        return classification.compute_confusion_matrix(self.scorer.labels, self.probabilities)

    @cached_property
    def calibration_curve(self) -> pd.DataFrame:
        """The `confidence`, `accuracy` and number of `texts` per confidence bin."""
        return classification.compute_calibration_curve(self.scorer.labels, self.probabilities)

    @property
    def score(self) -> float:
        """The study's metric on the test set."""
        return self.scorer.score_predictions(self.predicted_labels)

    def compare_with(self, reference_labels: np.ndarray) -> tuple[float, float]:
        """Return `score` minus the score of `reference_labels`, and its 95% half-width."""
        return self.scorer.compare_predictions(self.predicted_labels[None], reference_labels[None])


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """A study's results on one dataset."""

    factors: dict[str, list[Level]]
    """Maps the name of each compared hyperparameter to its levels."""
    tune: dict[str, list[Level]]
    """Maps the name of each hyperparameter that is tuned within a configuration to its values."""
    method: str
    planned_count: int
    trials: pd.DataFrame
    """A row per trial that has ended, with one column per hyperparameter and these:

    identity: `trial` (key), `name`, `seed`, `configuration_key`, `planned` (a `PlannedTrial`);
    outcome: `status` (finished, diverged or failed), `error`, `epochs_run`, `truncated_texts`;
    scores: `val_score`, `val_loss`, `test_score`, `token_coverage`, `word_coverage`;
    costs: `compute_seconds`, `latency_ms`, `hardware`, `parameters`, `recurrent_parameters`,
    `embedding_parameters`.
    """
    traces: dict[str, Traces]
    """Maps the key of each trial in `scored_trials` to its traces."""
    validation: pd.DataFrame
    """A row per validation text: `example` (content ID), `class`, `tokens`, optional `group`."""
    cross_validation: pd.DataFrame | None = None
    """Like `validation`, for the validation and training texts, if the study cross-validates."""
    metric: Metric = "accuracy"
    margin: float = 0.01
    """The equivalence margin: the smallest score difference that matters, as a fraction."""
    ranges: dict[str, Range] = field(default_factory=dict)
    """Maps the name of each hyperparameter that is sampled from a range to that range."""
    finalists: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The top configurations' trials on new seeds, with the same columns as `trials`."""
    tuning: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The trials of the champion's hyperparameter search, with the same columns as `trials`."""
    baseline: Baseline | None = None
    winner: TestedModel | None = None
    other_champion: str | None = None
    """A description of the model version with the alias `champion`, if that is not `winner`."""
    classes: list[str] = field(default_factory=list)
    exclusion_messages: list[str] = field(default_factory=list)
    """Messages about the source rows that are in no split."""

    @property
    def scored_trials(self) -> pd.DataFrame:
        """The `trials` that finished or diverged."""
        return self.trials[self.trials["status"] != "failed"]

    @property
    def best_tuned_trials(self) -> pd.DataFrame:
        """For each configuration and seed, the trial with the best `tune` values on validation."""
        return rank_trials(self.scored_trials).drop_duplicates([*self.factors, "seed"])

    @property
    def is_adaptive(self) -> bool:
        """Whether the search chose its trials from earlier scores, which biases effects."""
        return self.method in ADAPTIVE_METHODS

    @property
    def varied_hyperparameters(self) -> list[str]:
        """The names in `factors`, `tune` and `ranges`."""
        return [*self.factors, *self.tune, *self.ranges]

    @property
    def search_trials(self) -> pd.DataFrame:
        """The scored rows of `trials` if `is_adaptive`, otherwise the scored rows of `tuning`."""
        trials = self.trials if self.is_adaptive else self.tuning
        return trials if trials.empty else trials[trials["status"] != "failed"]

    @property
    def search_hyperparameters(self) -> list[str]:
        """The searched hyperparameters that take several values in `search_trials`."""
        if (trials := self.search_trials).empty:
            return []
        return [name for name in trials["planned"].iloc[0].choices if trials[name].nunique() > 1]

    @cached_property
    def unique_text_indices(self) -> np.ndarray:
        """The first row index of each distinct `validation` text. Duplicates are correlated."""
        return np.flatnonzero(~self.validation["example"].duplicated())

    @cached_property
    def scorer(self) -> Scorer:
        """The scorer for the validation texts at `unique_text_indices`."""
        return Scorer.from_table(self.metric, self.validation.iloc[self.unique_text_indices])

    @property
    def class_proportions(self) -> np.ndarray:
        """[classes]: each class's fraction of the validation texts, a stratified sample."""
        return np.asarray(np.bincount(self.validation["class"]) / len(self.validation))

    @property
    def majority_class(self) -> int:
        """The index of the most frequent class."""
        return int(self.class_proportions.argmax())

    def score_predictions(self, predicted_labels: np.ndarray) -> float:
        """Score `predicted_labels` on all validation texts, duplicates included, as in training."""
        return Scorer.from_table(self.metric, self.validation).score_predictions(predicted_labels)
