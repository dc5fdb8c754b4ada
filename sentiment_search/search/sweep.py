"""The entry points `sweep_study` and `promote_trial`.

They start the worker processes before they import the rest of the sweep, so that the workers load
their engine while this process loads MLflow.
"""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from sentiment_search.design.memory_limits import validate_memory
from sentiment_search.events import Listener
from sentiment_search.execution import capacity
from sentiment_search.execution.local_pool import LocalPool
from sentiment_search.execution.pool import TimeBudget
from sentiment_search.search.options import SweepOptions
from sentiment_search.study.schema import Study

if TYPE_CHECKING:
    from sentiment_search.search.pipeline import SweepResult
    from sentiment_search.tracking.registry import Champion


def sweep_study(study: Study, options: SweepOptions, listener: Listener) -> SweepResult:
    """Train the trials that the store lacks, register the winner, and train the baseline."""
    if not options.ray:
        validate_memory(study, capacity.get_available_memory())
    budget = TimeBudget(options.time_budget_seconds)
    with _start_local_pool(options, listener) as pool:
        from sentiment_search.search.context import open_sweep
        from sentiment_search.search.pipeline import run_sweep

        with open_sweep(study, options, pool, budget, listener) as context:
            return run_sweep(context)


def promote_trial(study: Study, trial: str, *, offline: bool, listener: Listener) -> Champion:
    """Make `trial`, a key or a name from the last sweep of `study`, the champion."""
    options = SweepOptions(device="cpu", offline=offline)
    with _start_local_pool(options, listener) as pool:
        from sentiment_search.search.pipeline import run_promotion

        return run_promotion(study, trial, options, pool, listener)


@contextlib.contextmanager
def _start_local_pool(options: SweepOptions, listener: Listener) -> Iterator[LocalPool]:
    pool = LocalPool(
        device="cpu" if options.ray else options.device,
        use_keras=options.stock,
        max_workers=None if options.ray else options.workers,
        listener=listener,
    )
    with contextlib.closing(pool):
        pool.prestart_workers()
        yield pool
