"""The ask/tell interface through which the coordinator gets trials, and its form for a plan."""

from collections import deque
from collections.abc import Iterable, Mapping
from typing import Protocol

from sentiment_search.design.planning import PlannedTrial


class TrialSource(Protocol):
    """Selects the next trials to train."""

    def ask(self) -> list[PlannedTrial]:
        """Return the next trials, or none if the search has ended or is waiting for scores."""

    def tell(self, planned: PlannedTrial, metrics: Mapping[str, float]) -> None:
        """Report the `metrics` of a trial that `ask` returned. They are empty if it failed."""


class PlannedSearch:
    """A `TrialSource` that returns `planned_trials` in order, and so needs no oracle."""

    def __init__(self, planned_trials: Iterable[PlannedTrial]) -> None:
        self._queue = deque(planned_trials)

    def ask(self) -> list[PlannedTrial]:
        """Return the next trial, or none at the end of the plan."""
        return [self._queue.popleft()] if self._queue else []

    def tell(self, planned: PlannedTrial, metrics: Mapping[str, float]) -> None:
        """Ignore `metrics`: a plan does not depend on scores."""
