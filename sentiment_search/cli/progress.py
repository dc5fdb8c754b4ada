"""Shows a sweep's events on stderr: as a live display on a terminal, otherwise as plain lines."""

import contextlib
import math
import sys
from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from sentiment_search.cli.output import format_duration
from sentiment_search.events import Downloading, Event, Listener, Notice, Standing, TrialProgress
from sentiment_search.study.trial import format_score

_MAX_DISPLAYED_TRIALS = 12


@contextlib.contextmanager
def show_progress() -> Iterator[Listener]:
    """Yield an event listener that writes to stderr."""
    if not sys.stderr.isatty():
        yield _LineListener()
        return
    listener = _LiveListener()
    with Live(listener, console=listener.console, transient=True, redirect_stdout=False):
        yield listener


class _LineListener:
    """Prints a line for each notice, epoch and result, and for each step of a download."""

    def __init__(self) -> None:
        self._download_steps: dict[str, int] = {}

    def __call__(self, event: Event) -> None:
        match event:
            case Notice():
                line = event.text
            case Downloading():
                # A step is 10% of the total, or 100 MB if the total is unknown.
                step = 10 * event.done // event.total if event.total else event.done // 10**8
                if self._download_steps.get(event.name) == step:
                    return
                self._download_steps[event.name], line = step, _format_download(event)
            case TrialProgress(result=None, epoch=None):
                return
            case TrialProgress(result=None):
                line = f"  {event.name}: {_format_epoch(event)}"
            case TrialProgress():
                line = f"{_format_result(event)}. {_format_standing(event.standing)}"
        print(line, file=sys.stderr, flush=True)


class _LiveListener:
    """Prints notices and results, and renders progress bars below them for `rich.live.Live`."""

    def __init__(self) -> None:
        self.console = Console(stderr=True)
        self._running: dict[str, TrialProgress] = {}
        self._standing: Standing | None = None
        self._download: Downloading | None = None

    def __call__(self, event: Event) -> None:
        self._download = event if isinstance(event, Downloading) else None
        if isinstance(event, Notice):
            self.console.print(Text(event.text, "yellow" if event.urgent else ""))
        elif isinstance(event, TrialProgress):
            self._standing, self._running[event.name] = event.standing, event
            if event.result:
                del self._running[event.name]
                style = "dim" if event.result.status == "finished" else "red"
                self.console.print(Text(_format_result(event), style))

    def __rich__(self) -> RenderableType:
        rows, download, standing = Table.grid(padding=(0, 2)), self._download, self._standing
        if download:
            bar = ProgressBar(download.total or None, download.done, width=20)
            rows.add_row(Text(_format_download(download)), bar)
        for trial in list(self._running.values())[:_MAX_DISPLAYED_TRIALS]:
            bar = ProgressBar(trial.epochs, trial.epoch.number if trial.epoch else 0, width=10)
            rows.add_row(Text(trial.name), bar, _format_epoch(trial))
        if not standing:
            return rows if download else Text("Preparing...", "dim")
        sweep_bar = ProgressBar(standing.trials, standing.done, width=60)
        return Group("", rows, "", sweep_bar, "", Text(_format_standing(standing), "bold"))


def _format_download(event: Downloading) -> str:
    total = f" of {event.total / 1e6:.0f}" if event.total else ""
    return f"Downloading {event.name}: {event.done / 1e6:.0f}{total} MB"


def _format_epoch(event: TrialProgress) -> str:
    if not event.epoch or math.isnan(event.epoch.val_score):
        return f"epoch {event.epoch.number if event.epoch else 0}/{event.epochs}"
    return f"epoch {event.epoch.number}/{event.epochs}, {event.epoch.val_score:.2%}"


def _format_result(event: TrialProgress) -> str:
    assert event.result
    counter = f"[{event.standing.done}/{event.standing.trials}]"
    prefix = f"{counter} {event.name} {event.result.status}"
    if event.result.status == "failed":
        return f"{prefix}: {event.result.tags['error'].splitlines()[0].rstrip('.')}"
    score = event.result.metrics[f"val_{event.metric}"]
    return f"{prefix}: {format_score(score, event.metric)} on validation"


def _format_standing(standing: Standing) -> str:
    parts = [f"{standing.trials - standing.done} to go"]
    if standing.seconds_left:
        parts.append(f"about {format_duration(standing.seconds_left)}")
    if standing.best:
        parts.append(f"best so far {standing.best[1]:.2%} ({standing.best[0]})")
    return ", ".join(parts) + "."
