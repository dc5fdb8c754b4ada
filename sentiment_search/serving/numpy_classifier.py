"""A classifier that loads without TensorFlow or numba."""

from collections.abc import Iterable
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sentiment_search.data.tokenizer import TextEncoder
from sentiment_search.model.classifier import Classifier
from sentiment_search.model.forward import compute_logits
from sentiment_search.model.weights_file import read_weights
from sentiment_search.study.trial import Hyperparameters

if TYPE_CHECKING:
    import keras


class NumpyClassifier(Classifier):
    """Predicts one text at a time in NumPy. Changes to `model` do not affect `predict`."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory, TextEncoder)

    def _load_model(self, directory: Path) -> None:
        self._hyperparameters = Hyperparameters(**self.hyperparameters)
        self._weights = read_weights(directory, self._hyperparameters)

    @cached_property
    def model(self) -> keras.Model:
        """The Keras model. It is built on first access, since Keras takes seconds to import."""
        from sentiment_search.model.keras_model import build_model

        return build_model(self._hyperparameters, self._weights)

    def _compute_logits(self, batches: list[np.ndarray]) -> Iterable[np.ndarray]:
        compute_text_logits = partial(compute_logits, self._hyperparameters, self._weights)
        for texts in batches:
            yield np.array([compute_text_logits(ids[ids > 0]) for ids in self.encoder(texts)])
