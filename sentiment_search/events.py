"""The progress events that a sweep sends to its listener. The CLI's listener prints them."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `api` imports this module, and must not load pydantic
    from sentiment_search.study.trial import Epoch, Metric, TrialResult


@dataclass(frozen=True)
class Notice:
    """A one-line message for the user."""

    text: str
    urgent: bool = True
    """True for a warning, and false for a status message."""


@dataclass(frozen=True, kw_only=True)
class Downloading:
    """The download `name` has received `done` of `total` bytes. `total` is 0 if unknown."""

    name: str
    done: int
    total: int


@dataclass(frozen=True, kw_only=True)
class Standing:
    """A sweep's progress: `trials` is the total count, and `done` the scored or failed count."""

    trials: int
    done: int
    best: tuple[str, float] | None
    """The best trial's name and validation score."""
    seconds_left: float | None


@dataclass(frozen=True, kw_only=True)
class TrialProgress:
    """A trial of at most `epochs` epochs has started, completed an `epoch`, or has a `result`."""

    name: str
    epochs: int
    standing: Standing
    metric: Metric = "accuracy"
    epoch: Epoch | None = None
    result: TrialResult | None = None


Event = Notice | Downloading | TrialProgress
Listener = Callable[[Event], None]


def log_notices(event: Event) -> None:
    """Log `event` if it is a `Notice`. This is the default listener."""
    if isinstance(event, Notice):
        level = logging.WARNING if event.urgent else logging.INFO
        logging.getLogger(__package__).log(level, event.text)
