"""The engine interface. The trainer precomputes all steps, and an engine executes them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from sentiment_search.data.examples import Examples

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-7
"""Keras's defaults for Adam."""


@dataclass(frozen=True, kw_only=True)
class TrainingSteps:
    """The inputs of consecutive optimizer steps."""

    examples: Examples
    targets: np.ndarray  # [texts, classes]: the weight of each class in each text's loss
    batches: list[np.ndarray]  # [steps][batch size]: row indices into `examples`
    learning_rates: np.ndarray  # [steps]
    embedding_rates: np.ndarray  # [steps]: the embedding's multiplier of `learning_rates`
    perturbation_norms: np.ndarray  # [steps]: the L2 norm of a text's adversarial perturbation
    dropout_keys: np.ndarray  # [steps]: the `key` argument of `dropout_rng.draw_integer`

    def __getitem__(self, step_slice: slice) -> Self:
        names = vars(self).keys() - {"examples", "targets"}  # the fields with an entry per step
        return replace(self, **{name: getattr(self, name)[step_slice] for name in names})


@dataclass(frozen=True, kw_only=True)
class StepMetrics:
    """The metrics of each step. The arrays may end after the first non-finite step."""

    losses: np.ndarray  # [steps]: the mean over the batch
    gradient_norms: np.ndarray  # [steps]: the global norm, before clipping


@dataclass(frozen=True, kw_only=True)
class AdamState:
    """Adam's first and second moment estimates, in the order and shapes of the weights."""

    first_moments: list[np.ndarray]
    second_moments: list[np.ndarray]
    step_count: int


@dataclass(frozen=True, kw_only=True)
class HostCallbacks:
    """Callbacks from an engine to the process that runs it."""

    get_thread_count: Callable[[], int] = lambda: 1
    """Returns the number of threads that the engine may currently use."""
    on_progress: Callable[[], object] = lambda: None
    """Called after one or more steps: a heartbeat that distinguishes slow training from a hang."""


class Engine(Protocol):
    """Trains and evaluates one model. Weights are in the Keras model's order and shapes."""

    def train_steps(self, steps: TrainingSteps) -> StepMetrics:
        """Apply `steps` in order, and return their metrics."""

    def compute_logits(self, examples: Examples) -> np.ndarray:
        """Return the logits [texts, logits] of `examples`, without dropout."""

    def get_weights(self) -> list[np.ndarray]:
        """Return a copy of the weights."""

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        """Replace the weights with a copy of `weights`."""

    def close(self) -> None:
        """Release the engine's device resources."""


class ResumableEngine(Engine, Protocol):
    """An engine whose optimizer state can be saved to a checkpoint and restored."""

    def get_optimizer_state(self) -> AdamState:
        """Return a copy of Adam's state."""

    def set_optimizer_state(self, state: AdamState) -> None:
        """Replace Adam's state with a copy of `state`."""


def compute_bias_correction(step_number: int | np.ndarray) -> np.ndarray:
    """Return Adam's learning rate multiplier for `step_number`, which starts at 1."""
    return np.asarray(np.sqrt(1 - BETA_2**step_number) / (1 - BETA_1**step_number))
