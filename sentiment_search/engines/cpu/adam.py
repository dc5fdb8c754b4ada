"""Keras's Adam, at a cost proportional to the words in a batch instead of the vocabulary size.

Adam updates a row even if its gradient is zero. Those steps are deferred until the row is next
read, and then applied in closed form. With moments m and v and decay rates b1 and b2, the total
update of k deferred steps is

    sum over j <= k of  rate_j * b1^j * m / (b2^(j/2) * sqrt(v) + epsilon).

b1^j vanishes while b2^(j/2) is near 1, so b2^(j/2) is replaced by its weighted harmonic mean. That
is exact where either sqrt(v) or epsilon dominates, and has a relative error below 1e-5 otherwise.
"""

import math

import numpy as np

from sentiment_search.engines.cpu.compiler import inlined, kernel
from sentiment_search.engines.cpu.rows import get_prefetch_row
from sentiment_search.engines.cpu.simd import (
    LANES,
    flush_to_zero,
    get_pointer,
    load,
    prefetch,
    splat,
    sqrt,
    store,
    sum_lanes,
)
from sentiment_search.engines.cpu.workspace import allocate_aligned_zeros
from sentiment_search.engines.interface import BETA_1, BETA_2, EPSILON, compute_bias_correction

_DECAY_STEPS = 200  # deferred steps after which the first moment is below float32's precision
_DECAYS = np.array([BETA_1, BETA_1 / math.sqrt(BETA_2)]) ** np.arange(_DECAY_STEPS, 0, -1)[:, None]
_NORM_BLOCK_ROWS = 16
_LOG_BETA_1, _LOG_BETA_2 = math.log(BETA_1), math.log(BETA_2)


class LazyAdam:
    """Adam's state for one matrix [rows, width], with sparse row updates."""

    def __init__(self, weights: np.ndarray) -> None:
        self.first_moments = allocate_aligned_zeros(*weights.shape)
        self.second_moments = allocate_aligned_zeros(*weights.shape)
        self._row_steps = np.zeros(len(weights), np.int64)  # each row's last applied step
        self._state = weights, self.first_moments, self.second_moments, self._row_steps
        self.all_rows = np.arange(len(weights), dtype=np.int32)
        # [last step, 2]: sums over later steps of rate_j * b1^j and rate_j * b1^j / b2^(j/2).
        self._rate_sums = np.zeros((1, 2))
        self.step_count = 0

    def apply_deferred_steps(self, rows: np.ndarray) -> None:
        """Apply the deferred steps of `rows`. Call this before reading or updating those rows."""
        _apply_deferred_steps(*self._state, rows, self.step_count, self._rate_sums)

    def apply_gradient(
        self, rows: np.ndarray, gradient: np.ndarray, scale: float, learning_rate: float
    ) -> None:
        """Apply `gradient * scale` to the distinct `rows`, and defer the step for other rows."""
        if self.step_count == len(self._rate_sums):
            self._rate_sums = np.concatenate([self._rate_sums, np.zeros_like(self._rate_sums)])
        self.step_count += 1
        learning_rate *= float(compute_bias_correction(self.step_count))
        decays = _DECAYS[-self.step_count :]
        self._rate_sums[self.step_count - len(decays) : self.step_count] += learning_rate * decays
        _apply_step(*self._state, rows, self.step_count, gradient, scale, learning_rate)

    def set_step_count(self, step_count: int) -> None:
        """Set the step counter to `step_count`, with no deferred steps."""
        self.step_count, self._rate_sums = step_count, np.zeros((step_count + 1, 2))
        self._row_steps.fill(step_count)


@kernel("f8(f4[:, :])")
def compute_squared_norm(gradient: np.ndarray) -> float:
    """Return the squared Frobenius norm of `gradient`. Blocks of rows are summed in float64."""
    total = 0.0
    for first_row in range(0, gradient.shape[0], _NORM_BLOCK_ROWS):
        block_sum = splat(0.0)
        for row in range(first_row, min(first_row + _NORM_BLOCK_ROWS, gradient.shape[0])):
            for j in range(0, gradient.shape[1], LANES):
                value = load(get_pointer(gradient, row, 0), j)
                block_sum = block_sum + value * value
        total += sum_lanes(block_sum)
    return total


@inlined
def _prefetch_state(
    weights: np.ndarray,
    first_moments: np.ndarray,
    second_moments: np.ndarray,
    row: int,
    column: int,
) -> None:
    prefetch(get_pointer(weights, row, 0), column)
    prefetch(get_pointer(first_moments, row, 0), column)
    prefetch(get_pointer(second_moments, row, 0), column)


@kernel("void(f4[:, ::1], f4[:, ::1], f4[:, ::1], i8[::1], i4[::1], i8, f4[:, :], f4, f4)")
def _apply_step(
    weights: np.ndarray,
    first_moments: np.ndarray,
    second_moments: np.ndarray,
    row_steps: np.ndarray,
    rows: np.ndarray,
    step: int,
    gradient: np.ndarray,
    scale: float,
    learning_rate: float,
) -> None:
    for i in range(rows.shape[0]):
        row, prefetch_row = rows[i], get_prefetch_row(rows, i)
        row_steps[row] = step
        w = get_pointer(weights, row, 0)
        m = get_pointer(first_moments, row, 0)
        v = get_pointer(second_moments, row, 0)
        for j in range(0, weights.shape[1], LANES):
            _prefetch_state(weights, first_moments, second_moments, prefetch_row, j)
            g = load(get_pointer(gradient, i, 0), j) * scale
            new_m = flush_to_zero(load(m, j) + (g - load(m, j)) * (1 - BETA_1))
            new_v = load(v, j) + (g * g - load(v, j)) * (1 - BETA_2)
            store(m, j, new_m)
            store(v, j, new_v)
            store(w, j, load(w, j) - new_m * learning_rate / (sqrt(new_v) + EPSILON))


@kernel("void(f4[:, ::1], f4[:, ::1], f4[:, ::1], i8[::1], i4[::1], i8, f8[:, ::1])")
def _apply_deferred_steps(
    weights: np.ndarray,
    first_moments: np.ndarray,
    second_moments: np.ndarray,
    row_steps: np.ndarray,
    rows: np.ndarray,
    step: int,
    rate_sums: np.ndarray,
) -> None:
    for i in range(rows.shape[0]):
        row, prefetch_row = rows[i], get_prefetch_row(rows, i)
        for j in range(0, weights.shape[1], LANES):
            _prefetch_state(weights, first_moments, second_moments, prefetch_row, j)
        last_step = row_steps[row]
        if last_step == step:
            continue
        row_steps[row], deferred_count = step, step - last_step
        rate_sum = rate_sums[last_step, 0]  # 0 while the embedding is frozen
        sqrt_v_decay = rate_sum / rate_sums[last_step, 1] if rate_sum else 1.0
        m_decay = math.exp(deferred_count * _LOG_BETA_1)
        v_decay = math.exp(deferred_count * _LOG_BETA_2)
        w = get_pointer(weights, row, 0)
        m = get_pointer(first_moments, row, 0)
        v = get_pointer(second_moments, row, 0)
        for j in range(0, weights.shape[1], LANES):
            denominator = sqrt(load(v, j)) * sqrt_v_decay + EPSILON
            store(w, j, load(w, j) - load(m, j) * rate_sum / denominator)
            store(m, j, flush_to_zero(load(m, j) * m_decay))
            store(v, j, load(v, j) * v_decay)
