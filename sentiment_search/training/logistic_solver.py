"""L2-regularized logistic regression by dual coordinate descent (Yu, Huang and Lin, 2011).

On sparse text features this solver needs far fewer passes than scikit-learn's primal solvers.
Importing this module compiles the kernel, or loads it from the cache.
"""

import math
from typing import Any

import numpy as np

from sentiment_search.engines.cpu.compiler import kernel

_TOLERANCE = 0.01  # on the dual gradient, in logits
_MAX_EPOCHS, _MAX_NEWTON_STEPS = 100, 30
_INITIAL_LOG_ODDS = -10.0


def minimize_logistic_loss(
    features: Any, is_positive: np.ndarray, costs: np.ndarray
) -> tuple[np.ndarray, float]:
    """Minimize (|weights|^2 + bias^2) / 2 + sum(costs * log loss), and return weights and bias.

    `features` is a float64 CSR array. The result is deterministic.
    """
    row_count, column_count = features.shape
    weights, signs = np.zeros(column_count + 1), np.where(is_positive, 1.0, -1.0)
    duals, log_odds = np.zeros(row_count), np.full(row_count, _INITIAL_LOG_ODDS)
    row_offsets = features.indptr.astype(np.int64)
    # Unsigned indices let Numba omit its check for negative indices.
    columns = features.indices.astype(np.int32, copy=False).view(np.uint32)
    generator = np.random.default_rng(0)
    for _ in range(_MAX_EPOCHS):
        row_order = generator.permutation(row_count)
        arrays = row_offsets, columns, features.data, signs, costs, duals, log_odds, weights
        if _run_dual_epoch(row_order, *arrays) < _TOLERANCE:
            break
    return weights[:-1], float(weights[-1])


@kernel("f8(i8[::1], i8[::1], u4[::1], f8[::1], f8[::1], f8[::1], f8[::1], f8[::1], f8[::1])")
def _run_dual_epoch(
    row_order: np.ndarray,
    row_offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    signs: np.ndarray,
    costs: np.ndarray,
    duals: np.ndarray,
    log_odds: np.ndarray,
    weights: np.ndarray,
) -> float:
    """Optimize each row's dual variable in turn, and return the largest gradient encountered.

    `row_offsets`, `columns` and `values` form the CSR features. `duals` holds
    `costs * sigmoid(log_odds)`. `weights[-1]` is the bias.
    """
    max_gradient = 0.0
    for row in row_order:
        entries = range(np.uint64(row_offsets[row]), np.uint64(row_offsets[row + 1]))
        score, squared_norm = weights[-1], 1.0
        for entry in entries:
            score += weights[columns[entry]] * values[entry]
            squared_norm += values[entry] * values[entry]
        margin, cost, root = signs[row] * score, costs[row], log_odds[row]
        gradient = abs(margin + root)
        max_gradient = max(max_gradient, gradient)
        if gradient < 0.1 * _TOLERANCE:
            continue
        # The gradient is convex for negative log-odds and concave for positive, so Newton's method
        # converges if each iterate has the sign of the root, `root_sign`.
        root_sign = -1.0 if margin + squared_norm * (cost / 2 - duals[row]) > 0 else 1.0
        for _ in range(_MAX_NEWTON_STEPS):
            root = root_sign * max(root_sign * root, 0.0)
            sigmoid = 1 / (1 + math.exp(-root))
            residual = root + margin + squared_norm * (cost * sigmoid - duals[row])
            if abs(residual) < 0.1 * _TOLERANCE:
                break
            root -= residual / (1 + squared_norm * cost * sigmoid * (1 - sigmoid))
        step = signs[row] * (cost * sigmoid - duals[row])
        duals[row], log_odds[row] = cost * sigmoid, root
        for entry in entries:
            weights[columns[entry]] += step * values[entry]
        weights[-1] += step
    return max_gradient
