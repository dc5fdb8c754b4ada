"""Estimates the remaining time of a sweep from the durations of completed epochs."""

from sentiment_search.study.layer_shapes import compute_layer_shapes
from sentiment_search.study.trial import Hyperparameters

_TOKEN_OVERHEAD, _GATE_OVERHEAD = 1500, 16  # non-matmul work, as equivalent multiplications
_DISTINCT_WORD_FRACTION = 0.25  # distinct words per token in a typical batch
_SELF_TRAINING_COST_FACTOR = 3.5  # self-training epoch's texts per labelled text, on IMDb
_ADVERSARIAL_COST_FACTOR = 1.7  # adds a forward and backward pass without weight gradients


def estimate_epoch_cost(hyperparameters: Hyperparameters) -> float:
    """Estimate the multiplications per labelled token in an average epoch."""
    is_adversarial = bool(hyperparameters.adversarial)
    # Without adversarial training, the first layer's input product is per distinct word.
    cost, rows_per_token = float(_TOKEN_OVERHEAD), 1 if is_adversarial else _DISTINCT_WORD_FRACTION
    for layer in compute_layer_shapes(hyperparameters).recurrent:
        cost_per_gate = layer.input_dim * rows_per_token + layer.units + _GATE_OVERHEAD
        cost += layer.direction_count * layer.gate_dim * cost_per_gate
        rows_per_token = 1
    supervised_fraction = hyperparameters.supervised_epochs / hyperparameters.epochs
    supervised_cost = supervised_fraction * (_ADVERSARIAL_COST_FACTOR if is_adversarial else 1)
    return cost * (supervised_cost + (1 - supervised_fraction) * _SELF_TRAINING_COST_FACTOR)


class TimeEstimator:
    """Estimates the pending epochs' duration from measured epochs, assuming no early stopping."""

    def __init__(self) -> None:
        self.unplanned_epochs = 0
        """The total epochs of the configurations that an adaptive search has not sampled yet."""
        self._pending_cost = 0.0
        self._measured_cost = self._measured_seconds = self._measured_epochs = 0.0

    def record_duration(
        self, hyperparameters: Hyperparameters, epochs: int, seconds: float
    ) -> None:
        """Record that one worker took `seconds` for `epochs` epochs with `hyperparameters`."""
        self._measured_cost += estimate_epoch_cost(hyperparameters) * epochs
        self._measured_epochs += epochs
        self._measured_seconds += seconds

    def add_pending_epochs(self, hyperparameters: Hyperparameters, epochs: int) -> None:
        """Add `epochs` to the pending work. A negative value removes completed epochs."""
        self._pending_cost += estimate_epoch_cost(hyperparameters) * epochs

    def estimate_remaining_seconds(self, worker_count: int) -> float | None:
        """Return the remaining seconds on `worker_count` workers, or None before a measurement."""
        if not self._measured_cost:
            return None
        pending_ratio = max(self._pending_cost, 0) / self._measured_cost
        unplanned_ratio = max(self.unplanned_epochs, 0) / self._measured_epochs
        return (pending_ratio + unplanned_ratio) * self._measured_seconds / worker_count
