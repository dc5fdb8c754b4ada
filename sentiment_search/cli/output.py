"""Prints tables, notes and the results of commands."""

import re
import sys
import unicodedata
from collections.abc import Iterable
from typing import TYPE_CHECKING

import click
import pandas as pd

from sentiment_search.reporting.formatting import format_count, format_value, to_csv
from sentiment_search.study.schema import Study
from sentiment_search.study.trial import format_score

if TYPE_CHECKING:
    from sentiment_search.search.pipeline import SweepResult
    from sentiment_search.search.plan_status import PlanStatus
    from sentiment_search.serving.evaluation import Evaluation
    from sentiment_search.tracking.registry import Champion

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def format_duration(seconds: float) -> str:
    """Format an estimate of `seconds` coarsely, in s, min or h."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


def sanitize_text(text: str) -> str:
    """Replace the control characters in `text`, such as newlines and ANSI escapes, by spaces."""
    return _CONTROL_CHARACTERS.sub(" ", text)


def print_notes(notes: Iterable[str], *, err: bool = True) -> None:
    """Print each of `notes`, which may quote user data, on one line of stderr or of stdout."""
    for note in notes:
        click.echo(sanitize_text(note), err=err)


def print_csv(table: pd.DataFrame) -> None:
    """Print `table` as CSV in UTF-8, regardless of the locale."""
    sys.stdout.buffer.write(to_csv(table).encode())
    sys.stdout.buffer.flush()


def print_table(table: pd.DataFrame, *, header: bool = True) -> None:
    """Print `table` in aligned columns, one line per row, without wrapping or truncation."""
    columns = []
    for name, values in table.items():
        cells = [sanitize_text(format_value(name, value)) for value in (name, *values.tolist())]
        widths = list(map(_count_terminal_cells, cells))
        column_width = max(widths) + 2
        columns.append(
            [cell + " " * (column_width - width) for cell, width in zip(cells, widths, strict=True)]
        )
    lines = ["".join(row).rstrip() + "\n" for row in zip(*columns, strict=True)]
    click.echo("".join(lines if header else lines[1:]), nl=False)


def _count_terminal_cells(text: str) -> int:
    """Return the display width of `text`, in which a wide (CJK) character counts twice."""
    if text.isascii():
        return len(text)
    return len(text) + sum(unicodedata.east_asian_width(char) in ("W", "F") for char in text)


def print_plan(status: PlanStatus) -> None:
    """Print the planned trials, the remaining count and the time estimate."""
    if len(status.trials):
        print_table(status.trials.drop(columns="name"))
    summary = f"{format_count(status.total, 'trial')}, {status.left:,} left to train"
    if status.left and status.seconds_left is not None:
        summary += f": about {format_duration(status.seconds_left)} on {status.hardware}"
    elif status.left:
        summary += "; a sweep estimates the time after its first epoch"
    click.echo(f"{summary}.")
    if status.tuning_left:
        click.echo(
            f"Then {format_count(status.tuning_left, 'trial')} to tune the best architecture, and "
            "a refit of the best model."
        )


def print_results(results: pd.DataFrame) -> None:
    """Print the main columns of `results`, from `api.results` with `all_roles`."""
    scores = [name for name in results if name.startswith("val_") and name != "val_loss"]
    roles = results["role"].mask(results["champion"], results["role"] + ", champion")
    columns = ["trial", "name", "role", "status", *reversed(scores), "compute_seconds"]
    print_table(results.assign(role=roles)[columns])


def print_sweep_result(study: Study, result: SweepResult) -> None:
    """Print the trial counts of a sweep of `study`, its winner and any `champion` alias remark."""
    trials = format_count(result.trials, "trial")
    trained = f"{result.trained} trained in this sweep"
    if study.champion or study.search.finalists or study.search.refit:
        click.echo(f"{study.name}: {trials} to compare. Over all stages, {trained}.")
    else:
        click.echo(f"{study.name}: {trials}, {trained}.")
    if result.winner:
        print_champion(result.winner)
    if result.remark:
        click.echo(result.remark)


def print_champion(champion: Champion) -> None:
    """Print the scores and URI of a registered model version, even without the alias `champion`."""
    title = "Champion" if champion.uri.endswith("@champion") else "Winner"
    click.echo(
        f"{title}: {champion.name}, {format_score(champion.val_score, champion.metric)} on "
        f"validation and {champion.test_score:.2%} on {champion.tested_on}.\n"
        f"It is registered as {champion.uri} (version {champion.version})."
    )


def print_evaluation(scores: Evaluation) -> None:
    """Print the overall and per-class `scores`, and on stderr the notes on excluded rows."""
    print_notes(scores.left_out)
    click.echo(
        f"Accuracy: {scores.accuracy:.2%} on {scores.texts:,} texts "
        f"(95% interval {scores.low:.2%} to {scores.high:.2%}).\n"
        f"Balanced accuracy: {scores.balanced_accuracy:.2%}. Macro-F1: {scores.macro_f1:.2%}. "
        f"Majority class: {scores.classes['texts'].max() / scores.texts:.2%}.\n"
    )
    print_table(scores.classes)
