"""The interface of a worker pool: numbered slots that run tasks and send messages."""

import abc
import math
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

from sentiment_search.engines.devices import Device, MemoryEstimate
from sentiment_search.errors import UserError
from sentiment_search.events import Notice
from sentiment_search.execution.worker import Task, TaskOutcome

DeviceChoice = Literal["auto", "cpu", "gpu"]

_POLL_SECONDS = 0.25
_FINALIZATION_SECONDS, _TESTED_MODEL_COUNT = 15, 3
_SECONDS_PER_UNIT = {"h": 3600, "m": 60, "s": 1}


def parse_time_budget(budget: str | float | None) -> float:
    """Return `budget` in seconds: a duration such as "1h30m", a number, or None for infinity."""
    seconds = math.inf if budget is None else budget
    if isinstance(seconds, str):
        pattern = r"(\d+(?:\.\d+)?) ?([hms]) ?"
        terms = re.findall(pattern, seconds) if re.fullmatch(f"({pattern})+", seconds) else []
        seconds = sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in terms)
    if not seconds > 0:
        raise UserError(
            f'The time budget must be a duration such as 90s, 30m or 1h30m, not "{budget}".'
        )
    return seconds


@dataclass(frozen=True)
class TimeBudget:
    """A sweep's time limit: `seconds` from `start_time`, on the monotonic clock."""

    seconds: float = math.inf
    start_time: float = field(default_factory=time.monotonic)

    @property
    def deadline(self) -> float:
        """The monotonic time at which the budget expires."""
        return self.start_time + self.seconds

    def get_training_deadline(self, test_seconds: float) -> float:
        """Return `deadline` minus the time reserved to test and register the best models.

        `test_seconds` is the time to test one model. At most half of the budget is reserved.
        """
        reserved_seconds = _FINALIZATION_SECONDS + _TESTED_MODEL_COUNT * test_seconds
        return self.deadline - min(self.seconds / 2, reserved_seconds)


class DeadlineExceededError(Exception):
    """A pool's `deadline` has passed, and its tasks have been cancelled."""


@runtime_checkable
class EngineTask(Protocol):
    """A task that needs an engine. Other tasks run in helper processes, without an engine."""

    def estimate_memory(self, device: Device) -> MemoryEstimate | None:
        """Return the task's memory use on `device`, or None if `device` cannot run it."""


@dataclass(frozen=True)
class TaskRequeued:
    """The message that the pool restarts a task after a GPU failure. The task has not failed."""


class Pool(abc.ABC):
    """Runs tasks. Each task ends with a `TaskOutcome`, even if its worker dies."""

    def __init__(self) -> None:
        self.deadline = math.inf
        """The monotonic time from which polling raises `DeadlineExceededError`."""
        self._busy_slots: set[int] = set()

    @abc.abstractmethod
    def open(self) -> Notice:
        """Initialize the pool, and return a notice that names its devices and its engine."""

    @abc.abstractmethod
    def reserve_slots(self, task_count: int) -> int:
        """Return the number of worker slots, at most `task_count`."""

    def submit(self, slot: int, task: Task) -> None:
        """Start or queue `task` in an idle `slot`."""
        self._busy_slots.add(slot)
        self._start_task(slot, task)

    def iter_messages(self) -> Iterator[tuple[int, Any]]:
        """Yield (slot, message) until no slot is busy. A task's last message is its outcome."""
        while self._busy_slots:
            yield from self._poll_messages()

    def cancel_tasks(self) -> None:
        """Stop all tasks. They send no further messages."""
        while self._busy_slots:
            self._stop_task(self._busy_slots.pop())

    @abc.abstractmethod
    def close(self) -> None:
        """Cancel all tasks, and stop all workers."""

    def _poll_messages(self) -> Iterator[tuple[int, Any]]:
        """Yield the messages of one polling interval, and free the slots of completed tasks."""
        if time.monotonic() >= self.deadline:
            self.cancel_tasks()
            raise DeadlineExceededError
        for slot, message in self._receive_messages(_POLL_SECONDS):
            if isinstance(message, TaskOutcome):
                self._busy_slots.remove(slot)
            yield slot, message

    @abc.abstractmethod
    def _start_task(self, slot: int, task: Task) -> None: ...

    @abc.abstractmethod
    def _stop_task(self, slot: int) -> None: ...

    @abc.abstractmethod
    def _receive_messages(self, timeout_seconds: float) -> Iterator[tuple[int, Any]]:
        """Yield the (slot, message) pairs that arrive within about `timeout_seconds`."""
