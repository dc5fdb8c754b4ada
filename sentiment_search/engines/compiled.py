"""Trains a Keras model with the optimizer and loss that the user passed to `compile`."""

from collections.abc import Sequence

import keras
import numpy as np

from sentiment_search.engines.interface import HostCallbacks
from sentiment_search.engines.padded import PaddedEngine, TrainingStep
from sentiment_search.study.trial import Hyperparameters

UNSUPPORTED_HYPERPARAMETERS = (
    *("schedule", "weight_decay", "embedding_rate", "frozen_epochs"),
    *("adversarial", "self_training"),
)
"""The hyperparameters that `CompiledEngine` does not implement."""


class CompiledEngine(PaddedEngine):
    """Calls `model.train_on_batch`. The model's optimizer sets the learning rate.

    It is not a `ResumableEngine`: keras-tuner writes the checkpoints of a user-compiled model.
    """

    def __init__(
        self, hyperparameters: Hyperparameters, model: keras.Model, host: HostCallbacks
    ) -> None:
        super().__init__(hyperparameters, host)
        self._model = model

    def train_on_batch(self, step: TrainingStep) -> tuple[float, float]:
        """Apply one optimizer step. Return the loss, and 0 in place of the gradient norm."""
        self._model.reset_metrics()
        labels, sample_weight = step.targets.argmax(axis=1)[:, None], step.targets.sum(axis=1)
        logs = self._model.train_on_batch(step.ids, labels, sample_weight, return_dict=True)
        return float(logs["loss"]), 0.0

    def predict_on_batch(self, ids: np.ndarray) -> np.ndarray:
        """Return the logits [texts, logits] of right-padded `ids` [texts, steps]."""
        return np.asarray(self._model.predict_on_batch(ids))

    def get_weights(self) -> list[np.ndarray]:
        """Return a copy of the weights."""
        return list(self._model.get_weights())

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        """Replace the weights with a copy of `weights`."""
        self._model.set_weights(weights)
