"""Parity checks: trains a small model on two engines, and compares the results."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sentiment_search.data.examples import Examples
from sentiment_search.engines.cpu.engine import CpuEngine
from sentiment_search.engines.interface import HostCallbacks, ResumableEngine, TrainingSteps
from sentiment_search.errors import EngineError
from sentiment_search.model.weights import initialize_weights
from sentiment_search.study.trial import Hyperparameters

EngineFactory = Callable[[Hyperparameters, Sequence[np.ndarray], HostCallbacks], ResumableEngine]
ParityResults = dict[str, list[np.ndarray]]

_VOCABULARY_SIZE = 20
_UPDATE_TOLERANCE_FACTOR = 30  # Adam amplifies the rounding error of a gradient near zero


@dataclass(frozen=True, kw_only=True)
class ParityCase:
    """A small model's initial `weights`, and the training `steps` to run from them."""

    hyperparameters: Hyperparameters
    weights: list[np.ndarray]
    steps: TrainingSteps

    def compute_results(self, create_engine: EngineFactory, host: HostCallbacks) -> ParityResults:
        """Run inference and then `steps` on a new engine, and return the arrays to compare."""
        with contextlib.closing(create_engine(self.hyperparameters, self.weights, host)) as engine:
            logits = engine.compute_logits(self.steps.examples)
            metrics = engine.train_steps(self.steps)
            weight_pairs = zip(engine.get_weights(), self.weights, strict=True)
            return {
                "logits": [logits],
                "losses": [metrics.losses],
                "gradient norms": [metrics.gradient_norms],
                # Adam's first moments are the gradients' moving average.
                "gradients": engine.get_optimizer_state().first_moments,
                "weight updates": [new - old for new, old in weight_pairs],
            }


def create_parity_case(
    hyperparameters: Hyperparameters,
    lengths: Sequence[int],
    *,
    class_count: int = 2,
    step_count: int = 2,
) -> ParityCase:
    """Generate random texts of `lengths`, and noisy weights so that no bias is zero."""
    generator, text_lengths = np.random.default_rng(0), np.array(lengths)
    examples = Examples(
        tokens=generator.zipf(1.3, text_lengths.sum())
        .clip(max=_VOCABULARY_SIZE + 1)
        .astype(np.int32),
        starts=text_lengths.cumsum() - text_lengths,
        lengths=text_lengths,
        labels=generator.integers(0, class_count, len(text_lengths)),
        vocabulary_size=_VOCABULARY_SIZE,
        full_lengths=text_lengths,
    )
    weights = initialize_weights(
        hyperparameters, vocabulary_size=_VOCABULARY_SIZE, class_count=class_count, seed=0
    )
    weights[0] *= 20
    for array in weights:
        array += generator.normal(0, 0.1 / np.sqrt(len(array)), array.shape)
    decay = np.linspace(1, 0.5, step_count)
    steps = TrainingSteps(
        examples=examples,
        targets=0.1 + np.eye(class_count, dtype=np.float32)[examples.labels],
        batches=[
            generator.permutation(len(text_lengths))[step % 2 :] for step in range(step_count)
        ],
        learning_rates=hyperparameters.learning_rate * decay,
        embedding_rates=hyperparameters.embedding_rate * decay,
        perturbation_norms=hyperparameters.adversarial * decay,
        dropout_keys=generator.integers(2**32, size=step_count),
    )
    return ParityCase(hyperparameters=hyperparameters, weights=weights, steps=steps)


def assert_results_close(actual: ParityResults, expected: ParityResults, tolerance: float) -> None:
    """Raise `EngineError` if any array's relative error, in the L2 norm, exceeds `tolerance`."""
    for name, references in expected.items():
        limit = tolerance * (_UPDATE_TOLERANCE_FACTOR if name == "weight updates" else 1)
        for array, reference in zip(actual[name], references, strict=True):
            with np.errstate(all="ignore"):
                norm, same_shape = np.linalg.norm(reference), array.shape == reference.shape
                error = np.linalg.norm(array - reference) if same_shape else np.inf
                if not error <= limit * norm:  # also true for NaN
                    raise EngineError(
                        f"parity check of {name}: relative error {error / norm:.3g} exceeds "
                        f"tolerance {limit:g}"
                    )


def check_parity(
    create_engine: EngineFactory,
    host: HostCallbacks,
    cell: str,
    units: int,
    *,
    size: int,
    tolerance: float,
) -> None:
    """Raise `EngineError` if `create_engine` and `CpuEngine` differ on a `cell` with `units`.

    `size` is the embedding dimension, the dense layer's units and the maximum text length.
    """
    hyperparameters = Hyperparameters.model_validate(
        {"cell": cell, "units": units, "embedding_dim": size, "dense_units": size}
        | {"pooling": "mean"}  # with max pooling, rounding could change the argmax
        | dict.fromkeys(("dropout", "embedding_dropout", "word_dropout", "weight_decay"), 0.1)
    )
    case = create_parity_case(hyperparameters, [1 + 7 * i % size for i in range(2 + size // 4)])
    actual = case.compute_results(create_engine, host)
    assert_results_close(actual, case.compute_results(CpuEngine, host), tolerance)
