"""Saves figures in parallel, since saving takes most of a report's time."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import loky
from matplotlib.figure import Figure

from sentiment_search.environment import can_start_subprocesses, configure_process
from sentiment_search.reporting.figures.style import use_style

_MAX_WORKERS = 3

type SaveFigures = Callable[[Mapping[Path, Figure]], None]


@contextlib.contextmanager
def open_figure_saver() -> Iterator[SaveFigures]:
    """Yield a parallel `save_figures`. Its workers import matplotlib while the caller plots."""
    worker_count = min(loky.cpu_count() - 1, _MAX_WORKERS) if can_start_subprocesses() else 0
    if not worker_count:
        yield save_figures
        return
    with loky.ProcessPoolExecutor(worker_count, initializer=_initialize_worker) as executor:
        executor.submit(int)  # the first task starts the workers
        yield functools.partial(_save_in_parallel, executor, worker_count + 1)


def _initialize_worker() -> None:
    """Configure a worker process. Unpickling this function imports matplotlib in the worker."""
    configure_process()


def _save_in_parallel(
    executor: loky.ProcessPoolExecutor, shard_count: int, figures: Mapping[Path, Figure]
) -> None:
    shards = [dict(list(figures.items())[start::shard_count]) for start in range(shard_count)]
    results = executor.map(save_figures, shards[1:])
    save_figures(shards[0])
    list(results)  # waits for the workers, and raises their errors


def save_figures(figures: Mapping[Path, Figure]) -> None:
    """Save `figures`, keyed by path without suffix, as PNG, SVG and PDF, with one layout pass."""
    with use_style():
        for stem, figure in figures.items():
            figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
            figure.set_layout_engine(None)
            figure.savefig(f"{stem}.png", pil_kwargs={"compress_level": 2})
            figure.savefig(f"{stem}.svg", metadata={"Date": None})
            figure.savefig(f"{stem}.pdf")
