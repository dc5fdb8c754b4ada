"""Orders planned trials, so that an interrupted sweep has run each level about equally often."""

import itertools
from collections.abc import Sequence

import numpy as np

from sentiment_search.design.cost import estimate_epoch_cost
from sentiment_search.design.planning import PlannedTrial
from sentiment_search.study.schema import Study

_WINDOW_SIZE = 256  # rows that each greedy step compares, which bounds the time for a large plan
_SINGLE_LEVEL_WEIGHT = 1000  # balancing single levels takes priority over balancing pairs
_TAIL_TRIALS_PER_WORKER = 6  # final trials that are sorted by cost, per worker after the first


def order_by_balance(study: Study, plan: Sequence[PlannedTrial]) -> list[PlannedTrial]:
    """Sort `plan` by seed, then in `_order_rows` order. A row's `[tune]` trials stay adjacent."""
    factors = study.factors

    def get_row(trial: PlannedTrial) -> tuple[int, ...]:
        return tuple(levels.index(trial.choices[name]) for name, levels in factors.items())

    rows = list(dict.fromkeys(map(get_row, plan)))
    if len(rows) < 2:
        return list(plan)
    row_ranks = {rows[index]: rank for rank, index in enumerate(_order_rows(np.array(rows)))}
    seed_ranks = {seed: rank for rank, seed in enumerate(study.seeds)}
    return sorted(plan, key=lambda trial: (seed_ranks[trial.seed], row_ranks[get_row(trial)]))


def order_tail_by_cost(plan: Sequence[PlannedTrial], worker_count: int) -> list[PlannedTrial]:
    """Sort the last trials of `plan` by descending cost, so that the workers finish together."""
    tail_start = len(plan) - min(_TAIL_TRIALS_PER_WORKER * (worker_count - 1), len(plan) // 4)
    tail = sorted(
        plan[tail_start:],
        key=lambda trial: -trial.max_epochs * estimate_epoch_cost(trial.hyperparameters),
    )
    return [*plan[:tail_start], *tail]


def _order_rows(rows: np.ndarray) -> list[int]:
    """Return indices that order `rows` [rows, factors] so that each prefix has balanced levels.

    Greedy: the next row is the one whose levels, and then pairs of levels, have occurred least.
    """
    level_count, factor_count = int(rows.max()) + 1, rows.shape[1]
    pairs = list(itertools.combinations_with_replacement(range(factor_count), 2))
    codes = np.stack([rows[:, i] * level_count + rows[:, j] for i, j in pairs], axis=1)
    codes += np.arange(len(pairs)) * level_count**2  # distinct across pairs of factors
    # count_indices[r, p]: the index in `counts` of row r's two levels on factor pair p.
    count_indices = np.unique(codes, return_inverse=True)[1].reshape(codes.shape)
    counts = np.zeros(count_indices.max() + 1, np.int64)
    weights = np.array([_SINGLE_LEVEL_WEIGHT if i == j else 1 for i, j in pairs])
    remaining, order = np.random.default_rng(0).permutation(len(rows)).tolist(), []
    while remaining:
        window = remaining[-_WINDOW_SIZE:]
        best_index = int((counts[count_indices[window]] @ weights).argmin())
        order.append(remaining.pop(best_index - len(window)))
        counts[count_indices[order[-1]]] += 1
    return order
