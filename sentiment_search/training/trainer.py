"""The engine-independent training loop: epochs, schedules, validation and early stopping."""

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from sentiment_search.data.examples import Examples
from sentiment_search.engines.interface import Engine, TrainingSteps
from sentiment_search.study.trial import Epoch, Hyperparameters
from sentiment_search.training import scoring
from sentiment_search.training.training_set import TrainingSet

_AVERAGING_UPDATES_PER_EPOCH = 16
# A model that starts with the full adversarial perturbation learns to ignore its input.
_PERTURBATION_RAMP_EPOCHS = 1.5


@dataclass(frozen=True, kw_only=True)
class EpochSnapshot:
    """An epoch's metrics, with the weights that were validated and their predictions."""

    epoch: Epoch
    weights: list[np.ndarray]
    """The weights' moving average if `averaging` is nonzero, otherwise the engine's weights."""
    probabilities: np.ndarray  # [validation texts, classes]


@dataclass(kw_only=True)
class TrainingState:
    """Everything needed to resume training, apart from the engine's weights and optimizer state."""

    epochs: list[Epoch] = field(default_factory=list)
    predicted_labels: list[np.ndarray] = field(default_factory=list)
    """One array of class indices [validation texts] per epoch."""
    gradient_norms: list[float] = field(default_factory=list)
    """One gradient norm per optimizer step, before clipping."""
    best: EpochSnapshot | None = None
    last: EpochSnapshot | None = None
    diverged: bool = False
    pseudo_labels: np.ndarray | None = None
    """Soft targets [unlabelled texts, classes], or None until self-training starts."""
    token_count: int = 0
    """The number of tokens trained on, summed over epochs."""
    resource_seconds: dict[str, float] = field(default_factory=dict)
    """Maps each clock name of `Trainer.read_clocks` to its seconds, summed over epochs."""

    @property
    def selected(self) -> EpochSnapshot | None:
        """The epoch that the trial is scored by: the best, or the last finite one if `diverged`."""
        return self.last if self.diverged else self.best


@dataclass(kw_only=True)
class Trainer:
    """Trains one model. Batch order and dropout depend only on `seed` and the epoch number."""

    engine: Engine
    hyperparameters: Hyperparameters
    training_set: TrainingSet
    validation: Examples
    seed: int
    read_clocks: Callable[[], Mapping[str, float]] = dict
    """Returns cumulative seconds by resource, such as `cpu_seconds`."""
    learning_rate_factor: float = 1.0
    """Multiplies the learning rate. A user's Keras callbacks may change it between epochs."""
    state: TrainingState = field(default_factory=TrainingState)

    def is_finished(self, stop_epoch: int | None = None) -> bool:
        """Return whether early stopping applies, or `stop_epoch` (default: `epochs`) is reached."""
        hyperparameters, best = self.hyperparameters, self.state.best
        epoch_count = len(self.state.epochs)
        # Self-training can end a plateau, so supervised epochs do not count towards `patience`.
        first_epoch = hyperparameters.supervised_epochs if hyperparameters.self_training else 0
        epochs_since_best = epoch_count - max(best.epoch.number, first_epoch) if best else 0
        stops_early = 0 < hyperparameters.patience <= epochs_since_best
        return stops_early or epoch_count >= (stop_epoch or hyperparameters.epochs)

    def adopt_weights(self, weights: list[np.ndarray]) -> None:
        """Validate externally trained `weights`, and record them as the result of an epoch."""
        self.state.gradient_norms.append(0)
        self._validate_epoch(weights, loss=0, start_time=time.perf_counter(), first_step=0)

    def run_epochs(self, stop_epoch: int | None = None) -> Iterator[Epoch]:
        """Yield each epoch's metrics, until `is_finished(stop_epoch)` or until divergence."""
        state, seconds = self.state, self.state.resource_seconds
        while not self.is_finished(stop_epoch):
            start_clocks, start_time = self.read_clocks(), time.perf_counter()
            first_step = len(state.gradient_norms)
            if len(state.epochs) == self.hyperparameters.supervised_epochs and state.last:
                with self._use_weights(state.last.weights):
                    state.pseudo_labels = self.training_set.compute_pseudo_labels(self.engine)
            loss, weights = self._train_epoch(len(state.epochs) + 1)
            self._validate_epoch(weights, loss, start_time, first_step)
            for name, end_time in self.read_clocks().items():
                seconds[name] = seconds.get(name, 0) + (end_time - start_clocks[name])
            if state.diverged:
                return
            yield state.epochs[-1]

    def _validate_epoch(
        self, weights: list[np.ndarray], loss: float, start_time: float, first_step: int
    ) -> None:
        """Score `weights` on the validation split, and record the epoch or set `state.diverged`.

        `first_step` is the index of the epoch's first entry in `state.gradient_norms`.
        """
        state, validation_start_time = self.state, time.perf_counter()
        with self._use_weights(weights):
            probabilities = scoring.predict_probabilities(self.engine, self.validation)
        if not all(
            np.isfinite(values).all() for values in [np.array(loss), probabilities, *weights]
        ):
            state.diverged = True
            return
        metrics = scoring.compute_validation_metrics(probabilities, self.validation.labels)
        if self.training_set.refit:
            metrics = dict.fromkeys(metrics, math.nan)
        epoch = Epoch(
            number=len(state.epochs) + 1,
            loss=loss,
            val_loss=metrics["val_loss"],
            val_accuracy=metrics["val_accuracy"],
            val_score=metrics[self.hyperparameters.objective],
            gradient_norm=float(np.median(state.gradient_norms[first_step:])),
            train_seconds=validation_start_time - start_time,
            val_seconds=time.perf_counter() - validation_start_time,
        )
        state.epochs.append(epoch)
        state.predicted_labels.append(scoring.to_predicted_labels(probabilities))
        state.last = EpochSnapshot(epoch=epoch, weights=weights, probabilities=probabilities)
        # Without early stopping, the latest epoch is always the one selected.
        uses_early_stopping = self.hyperparameters.patience and not self.training_set.refit
        best = state.best.epoch if state.best and uses_early_stopping else None
        if best is None or (epoch.val_score, -epoch.val_loss) > (best.val_score, -best.val_loss):
            state.best = state.last

    def _plan_steps(self, epoch: int) -> TrainingSteps:
        """Return the batches, learning rates and dropout keys of all steps in `epoch` (from 1)."""
        hyperparameters = self.hyperparameters
        examples, targets = self.training_set.get_epoch_data(self.state.pseudo_labels)
        batching = hyperparameters.batch_size, hyperparameters.batching
        batches = list(examples.iterate_training_batches(*batching, seed=self.seed, epoch=epoch))
        elapsed_epochs = epoch - 1 + np.arange(len(batches)) / len(batches)
        learning_rates = compute_learning_rates(hyperparameters, elapsed_epochs)
        is_unfrozen = epoch > hyperparameters.frozen_epochs
        # The perturbation is zero during self-training, where it would only add noise to targets.
        is_supervised = elapsed_epochs < hyperparameters.supervised_epochs
        ramp = np.minimum(1, elapsed_epochs / _PERTURBATION_RAMP_EPOCHS)
        generator = np.random.default_rng([self.seed, epoch, 1])
        return TrainingSteps(
            examples=examples,
            targets=targets,
            batches=batches,
            learning_rates=learning_rates * self.learning_rate_factor,
            embedding_rates=np.full(len(batches), hyperparameters.embedding_rate * is_unfrozen),
            perturbation_norms=hyperparameters.adversarial * ramp * is_supervised,
            dropout_keys=generator.integers(2**32, size=len(batches)),
        )

    def _train_epoch(self, epoch_number: int) -> tuple[float, list[np.ndarray]]:
        """Train for one epoch. Return the mean loss (NaN if diverged) and the weights to validate.

        The steps run in chunks, and each chunk updates the weights' exponential moving average.
        """
        state, averaging_epochs = self.state, self.hyperparameters.averaging
        steps = self._plan_steps(epoch_number)
        step_count, loss_sum = len(steps.batches), 0.0
        weight_average = state.last.weights if state.last else []
        chunk_count = min(_AVERAGING_UPDATES_PER_EPOCH, step_count) if averaging_epochs else 1
        offsets = [math.ceil(index * step_count / chunk_count) for index in range(chunk_count + 1)]
        for start, end in itertools.pairwise(offsets):
            chunk = steps[start:end]
            metrics = self.engine.train_steps(chunk)
            state.gradient_norms += metrics.gradient_norms.tolist()
            if not np.isfinite([metrics.losses, metrics.gradient_norms]).all():
                return math.nan, self.engine.get_weights()
            loss_sum += float(metrics.losses @ np.fromiter(map(len, chunk.batches), int))
            # The window is at most a third of the elapsed epochs, so the initial weights decay.
            window_epochs = min(averaging_epochs, (epoch_number - 1 + end / step_count) / 3)
            weights, window_chunks = self.engine.get_weights(), window_epochs * chunk_count
            if weight_average and window_chunks > 1:
                pairs = zip(weight_average, weights, strict=True)
                weight_average = [
                    old + (new - old) / np.float32(window_chunks) for old, new in pairs
                ]
            else:
                weight_average = weights
        state.token_count += int(steps.examples.lengths.sum())
        return loss_sum / len(steps.targets), weight_average

    @contextlib.contextmanager
    def _use_weights(self, weights: list[np.ndarray]) -> Iterator[None]:
        """Load the averaged `weights` into the engine for the duration of the `with` block."""
        if not self.hyperparameters.averaging:  # the engine already holds `weights`
            yield
            return
        training_weights = self.engine.get_weights()
        self.engine.set_weights(weights)
        yield
        self.engine.set_weights(training_weights)


def compute_learning_rates(
    hyperparameters: Hyperparameters, elapsed_epochs: np.ndarray
) -> np.ndarray:
    """Return the learning rate at each of the fractional `elapsed_epochs`.

    A schedule decays to zero over the supervised epochs, and restarts for self-training.
    """
    supervised_epochs = hyperparameters.supervised_epochs
    self_training_epochs = max(1, hyperparameters.epochs - supervised_epochs)
    phase_progress = np.where(
        elapsed_epochs < supervised_epochs,
        elapsed_epochs / supervised_epochs,
        (elapsed_epochs - supervised_epochs) / self_training_epochs,
    )
    factors = {
        "constant": np.ones_like(phase_progress),
        "linear": 1 - phase_progress,
        "cosine": (1 + np.cos(np.pi * phase_progress)) / 2,
    }
    return np.asarray(hyperparameters.learning_rate * factors[hyperparameters.schedule])
