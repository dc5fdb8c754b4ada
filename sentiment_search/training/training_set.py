"""A trial's training examples and targets, including the pseudo-labelled ones of self-training."""

from functools import cached_property

import numpy as np
from scipy import special

from sentiment_search.data.examples import Examples
from sentiment_search.data.trial_data import TrialData
from sentiment_search.engines.interface import Engine, HostCallbacks
from sentiment_search.study.trial import Hyperparameters, Trial
from sentiment_search.training.scoring import compute_log_probabilities, predict_probabilities

# Weights of the network's and linear model's logits. Their sum exceeds 1 to sharpen pseudo-labels.
_NETWORK_WEIGHT, _LINEAR_WEIGHT = 0.75, 0.57


class TrainingSet:
    """Training examples with targets [texts, classes]: each class's weight in a text's loss."""

    def __init__(
        self, trial: Trial, data: TrialData, host: HostCallbacks, excluded_mask: np.ndarray | None
    ) -> None:
        """Load the training split, except the texts in `excluded_mask` (the held-out fold).

        The validation split is appended if `excluded_mask` is given or `trial` is a refit.
        """
        self._data, self._host, self._excluded_mask = data, host, excluded_mask
        self._hyperparameters, self.refit = trial.hyperparameters, trial.role == "refit"
        self._is_balanced = trial.hyperparameters.class_weight == "balanced"
        self._labelled = self._load_labelled_examples(trial.hyperparameters)
        counts = np.bincount(self._labelled.labels, minlength=len(data.dataset.classes)).clip(1)
        class_weights = counts.mean() / counts if self._is_balanced else np.ones(len(counts))
        self._targets = np.diag(class_weights.astype(np.float32))[self._labelled.labels]

    def get_epoch_data(self, pseudo_labels: np.ndarray | None) -> tuple[Examples, np.ndarray]:
        """Return the examples and targets. With `pseudo_labels`, append the unlabelled texts."""
        if pseudo_labels is None or not self._data.unlabelled:
            return self._labelled, self._targets
        return self._all_examples, np.concatenate([self._targets, pseudo_labels])

    def compute_pseudo_labels(self, engine: Engine) -> np.ndarray:
        """Return soft targets [unlabelled texts, classes] from `engine` and a linear model.

        A network learns little from its own predictions; the linear model makes different errors.
        """
        # Imported lazily: the module loads scikit-learn and compiles a solver.
        from sentiment_search.training.naive_bayes import NaiveBayesLogistic

        unlabelled = self._data.unlabelled
        assert unlabelled
        untruncated = Hyperparameters.create_untruncated(self._hyperparameters.tokenizer)
        linear_model = NaiveBayesLogistic(
            self._load_labelled_examples(untruncated),
            self._targets.shape[1],
            max_ngram=3,
            normalized=True,
            balanced=self._is_balanced,
            on_progress=self._host.on_progress,
        )
        examples = unlabelled.load_examples(self._hyperparameters)
        network_logits = compute_log_probabilities(predict_probabilities(engine, examples))
        examples = unlabelled.load_examples(untruncated)
        linear_logits = linear_model.compute_logits(examples, self._host.on_progress)
        logits = _NETWORK_WEIGHT * network_logits
        logits += _LINEAR_WEIGHT * linear_logits
        return np.asarray(special.softmax(logits, axis=1), np.float32)

    @cached_property
    def _all_examples(self) -> Examples:
        assert self._data.unlabelled
        unlabelled = self._data.unlabelled.load_examples(self._hyperparameters)
        return self._labelled.concatenate_rows(unlabelled)

    def _load_labelled_examples(self, hyperparameters: Hyperparameters) -> Examples:
        examples = self._data.dataset.load_examples("train", hyperparameters)
        if self.refit or self._excluded_mask is not None:
            validation = self._data.dataset.load_examples("validation", hyperparameters)
            examples = examples.concatenate_rows(validation)
        if self._excluded_mask is not None:
            examples = examples.drop_rows(np.flatnonzero(self._excluded_mask))
        return examples
