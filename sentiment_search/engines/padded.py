"""The base class of the engines that process one right-padded batch at a time."""

import abc
import math
from dataclasses import dataclass

import numpy as np

from sentiment_search.data.examples import Examples
from sentiment_search.engines.dropout_rng import apply_word_dropout
from sentiment_search.engines.interface import HostCallbacks, StepMetrics, TrainingSteps
from sentiment_search.study.trial import Hyperparameters


@dataclass(frozen=True, kw_only=True)
class TrainingStep:
    """The inputs of one optimizer step; `TrainingSteps` describes the fields."""

    ids: np.ndarray  # [texts, steps]
    targets: np.ndarray  # [texts, classes]
    learning_rate: float
    embedding_rate: float
    perturbation_norm: float
    dropout_key: int


class PaddedEngine(abc.ABC):
    """Loops over batches. A subclass implements `train_on_batch` and `predict_on_batch`."""

    inference_batch_size = 64

    def __init__(self, hyperparameters: Hyperparameters, host: HostCallbacks) -> None:
        self._hyperparameters, self._host = hyperparameters, host

    @abc.abstractmethod
    def train_on_batch(self, step: TrainingStep) -> tuple[float, float]:
        """Apply one optimizer step. Return the mean loss and the gradient norm."""

    @abc.abstractmethod
    def predict_on_batch(self, ids: np.ndarray) -> np.ndarray:
        """Return the logits [texts, logits] of right-padded `ids` [texts, steps]."""

    def train_steps(self, steps: TrainingSteps) -> StepMetrics:
        """Apply `steps` in order, and stop after the first non-finite loss or gradient norm."""
        step_metrics = []
        for index, rows in enumerate(steps.batches):
            ids, key = steps.examples.build_padded_batch(rows), int(steps.dropout_keys[index])
            step = TrainingStep(
                ids=apply_word_dropout(ids, key, self._hyperparameters.word_dropout),
                targets=steps.targets[rows],
                learning_rate=float(steps.learning_rates[index]),
                embedding_rate=float(steps.embedding_rates[index]),
                perturbation_norm=float(steps.perturbation_norms[index]),
                dropout_key=key,
            )
            step_metrics.append(self.train_on_batch(step))
            self._host.on_progress()
            if not math.isfinite(sum(step_metrics[-1])):
                break
        losses, gradient_norms = np.transpose(step_metrics)
        return StepMetrics(losses=losses, gradient_norms=gradient_norms)

    def compute_logits(self, examples: Examples) -> np.ndarray:
        """Return the logits [texts, logits] of `examples`, without dropout."""
        batches = list(examples.iterate_scoring_batches(self.inference_batch_size))
        batch_logits = []
        for rows in batches:
            batch_logits.append(self.predict_on_batch(examples.build_padded_batch(rows)))
            self._host.on_progress()
        return np.concatenate(batch_logits)[np.argsort(np.concatenate(batches))]

    def close(self) -> None:  # noqa: B027
        """Do nothing: the garbage collector frees the memory."""
