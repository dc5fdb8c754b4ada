"""Selects a fraction of a factorial grid in which the main effects remain separable.

A row is a configuration, and a factor's levels occur in equally many rows. The agreement of two
rows is the sum of the level counts of the factors on which they match. A tabu search swaps levels
between rows to minimize two sums over all pairs of rows (minimum moment aberration): the squared
agreements, which balance pairs of levels, and the cubed agreements, which balance triples.

The first factor, usually the cell, is the likeliest to interact with the others. So the squared
agreements are summed again within each of its levels. That sum is minimal when each level's rows
form an orthogonal array: then no first-factor interaction is confounded with another main effect.

The search uses only integers, so the design is the same on every machine.
"""

import itertools
import math
from collections.abc import Collection, Sequence

import numpy as np

from sentiment_search.errors import UserError

Row = tuple[int, ...]
"""A configuration, as a level index for each factor."""

_BLOCK_ROWS = 24  # rows optimized together; a larger design reuses a smaller one's full blocks
_SWAP_BUDGET = 14_400  # divided by the row count so far, it gives the number of swaps for a block
_MAX_VARIANCE_INFLATION = 4  # relative to an orthogonal design; 4 doubles a confidence interval
_FORBIDDEN_COST = 2**62


def create_balanced_design(
    level_counts: Sequence[int], row_count: int, *, location: str = ""
) -> list[Row]:
    """Select `row_count` distinct rows for factors with `level_counts`. `location` prefixes errors.

    The result extends any smaller design whose `row_count` is a multiple of `_BLOCK_ROWS`.
    """
    if row_count > (grid_size := math.prod(level_counts)):
        raise UserError(
            f"{location}: configurations = {row_count}, but the levels have only {grid_size} "
            'combinations. Lower it, or use method = "grid".'
        )
    rows = _build_design(level_counts, row_count)
    effect_count = sum(count - 1 for count in level_counts)
    while not has_separable_effects(rows, level_counts):
        rows = _build_design(level_counts, max(len(rows), effect_count) + 1)
    if len(rows) > row_count:
        raise UserError(
            f"{location}: {row_count} configurations are too few to separate the effects of these "
            f"levels. Set configurations to at least {len(rows)}, or compare fewer levels."
        )
    return rows


def has_separable_effects(rows: Sequence[Row], level_counts: Sequence[int]) -> bool:
    """Return whether each main effect's variance inflation is below `_MAX_VARIANCE_INFLATION`."""
    levels = np.array(rows).reshape(len(rows), len(level_counts))
    contrasts = [(i, level) for i, count in enumerate(level_counts) for level in range(1, count)]
    indicators = [levels[:, i] == level for i, level in contrasts]
    design_matrix = np.column_stack([np.ones(len(rows)), *indicators])
    if np.linalg.matrix_rank(design_matrix) < design_matrix.shape[1]:
        return False
    variances = np.diag(np.linalg.inv(design_matrix.T @ design_matrix))[1:]
    orthogonal_variances = np.array([2 * level_counts[i] / len(rows) for i, _ in contrasts])
    return bool((variances < _MAX_VARIANCE_INFLATION * orthogonal_variances - 1e-9).all())


def _build_design(level_counts: Sequence[int], row_count: int) -> list[Row]:
    """Return `row_count` rows: fill each block with the least used levels, then optimize it."""
    rng = np.random.RandomState(0)  # unlike Generator, it draws the same in all NumPy versions
    rows: dict[Row, None] = {}  # an ordered set
    frequencies = [np.zeros(count, np.int64) for count in level_counts]
    while remaining_count := row_count - len(rows):
        block = np.empty((min(_BLOCK_ROWS, remaining_count), len(level_counts)), np.int64)
        for column, counts in zip(block.T, map(np.copy, frequencies), strict=True):
            for index in range(len(column)):
                column[index] = np.lexsort((rng.permutation(len(counts)), counts))[0]
                counts[column[index]] += 1
        for candidate in _optimize_block(block, list(rows), level_counts, rng):
            rows[row := _find_nearest_unused_row(candidate, rows, level_counts)] = None
            for counts, level in zip(frequencies, row, strict=True):
                counts[level] += 1
    return list(rows)


def _compute_penalties(level_counts: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the match weight of each factor, and the penalty of each match code.

    The match code of two rows is the sum of the weights of the factors on which they match. The
    first factor outweighs all the others together, so the code shows if the first factor matches.
    """
    first_weight = sum(level_counts[1:]) + 1
    matches_first, other_agreement = np.divmod(np.arange(2 * first_weight), first_weight)
    agreement = other_agreement + matches_first * level_counts[0]
    squares = agreement**2 + matches_first * other_agreement**2
    penalties = 8 * sum(level_counts) * squares + agreement**3
    penalties[-1] *= 100 * len(level_counts)  # all factors match: a duplicate row
    return np.array([first_weight, *level_counts[1:]]), penalties


def _optimize_block(
    block: np.ndarray,
    fixed_rows: list[Row],
    level_counts: Sequence[int],
    rng: np.random.RandomState,
) -> list[Row]:
    """Permute each column of `block` [rows, factors] by tabu search, given earlier `fixed_rows`."""
    rows = np.array([*fixed_rows, *block], np.int64)
    start = len(fixed_rows)  # the index in `rows` of the first row of `block`
    weights, penalties = _compute_penalties(level_counts)
    factor_weights = weights[:, None, None]
    best_rows, cost, best_cost = rows.copy(), 0, 0  # costs are relative to the initial block
    tabu_until = np.zeros((len(level_counts), len(block), len(block)), np.int64)
    is_same_row = np.eye(len(block), len(rows), start, bool)
    for step in range(max(_BLOCK_ROWS, _SWAP_BUDGET // len(rows))):
        # matches[f, i, k]: whether block row i matches row k on factor f.
        matches = rows.T[:, start:, None] == rows.T[:, None]
        other_codes = np.tensordot(weights, matches, 1) - factor_weights * matches
        # match_costs[f, i, k]: the penalty added if rows i and k match on factor f.
        match_costs = penalties[other_codes + factor_weights] - penalties[other_codes]
        match_costs = np.where(is_same_row, 0, match_costs)
        # level_costs[f, i, j]: the cost of row i's matches on factor f, if it had row j's level.
        level_costs = match_costs.astype(float) @ matches.swapaxes(1, 2).astype(float)
        level_costs = level_costs.astype(np.int64)
        current_costs = np.diagonal(level_costs, axis1=1, axis2=2)[..., None]
        # deltas[f, i, j]: the change in cost if rows i and j swap their levels of factor f.
        deltas = level_costs - current_costs - match_costs[..., start:]
        deltas = deltas + deltas.swapaxes(1, 2)
        is_allowed = ~matches[..., start:] & ((tabu_until <= step) | (cost + deltas < best_cost))
        if not is_allowed.any():
            break
        best_index = np.where(is_allowed, deltas, _FORBIDDEN_COST).argmin()
        factor, i, j = np.unravel_index(best_index, deltas.shape)
        rows[[start + i, start + j], factor] = rows[[start + j, start + i], factor]
        for row in (i, j):
            expiry_step = step + 2 + rng.randint(len(level_counts) + 1)
            tabu_until[factor, row] = tabu_until[factor, :, row] = expiry_step
        if (cost := cost + deltas[factor, i, j]) < best_cost:
            best_rows, best_cost = rows.copy(), cost
    return list(map(tuple, best_rows[start:].tolist()))


def _find_nearest_unused_row(
    row: Row, used_rows: Collection[Row], level_counts: Sequence[int]
) -> Row:
    """Return the row outside `used_rows` that differs from `row` in the fewest factors.

    When the design is nearly the full grid, every balanced block may contain a duplicate row.
    """
    for distance in range(len(row) + 1):
        for factors in itertools.combinations(range(len(row)), distance):
            options = [range(level_counts[i]) if i in factors else [x] for i, x in enumerate(row)]
            for candidate in itertools.product(*options):
                if candidate not in used_rows:
                    return candidate
    raise AssertionError(f"All {len(used_rows)} rows of the grid are used.")
