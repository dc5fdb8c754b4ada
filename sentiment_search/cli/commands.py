"""Declares the commands. Results go to stdout; progress and notices go to stderr.

Each command imports its implementation when it runs, so that `--help` loads no heavy library.
"""

import contextlib
import io
import signal
import sys
import threading
from pathlib import Path
from typing import Any

import click

from sentiment_search import api
from sentiment_search.environment import configure_process, hide_gpus
from sentiment_search.errors import UserError, detect_disk_full

_MAX_SUMMARIZED_TRIALS = 1000  # the summary reads one artifact per trial
_CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"], "show_default": True}

_study_argument = click.argument("study_name", metavar="STUDY")
_offline_option = click.option("--offline", is_flag=True, help="Download nothing.")
_model_option = click.option(
    "--model", type=Path, metavar="DIR", help="Exported model, instead of STUDY."
)
_encoding_option = click.option(
    "--encoding", metavar="NAME", default="utf-8", help="Encoding of the input."
)
_text_option = click.option(
    "--text", metavar="COLUMN", help="The text column.  [default: the study's]"
)
_port_option = click.option(
    "--port", type=click.IntRange(1, 65535), default=5000, help="Port of the MLflow UI."
)


class _CommandGroup(click.Group):
    """Configures the process, and prints expected errors as one message without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        configure_process()
        if isinstance(sys.stdout, io.TextIOWrapper):  # a legacy code page lacks most characters
            sys.stdout.reconfigure(errors="replace")
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as for Ctrl-C
        try:
            return super().invoke(ctx)
        except UserError as error:
            raise click.ClickException(str(error)) from None
        except OSError as error:
            if disk_full_error := detect_disk_full(error):
                raise click.ClickException(str(disk_full_error)) from None
            if not error.filename:
                raise
            raise click.ClickException(f"{error.filename}: {error.strerror}.") from None


@click.group(cls=_CommandGroup, context_settings=_CONTEXT_SETTINGS)
@click.version_option(package_name="sentiment_search")
def main() -> None:
    """Compare recurrent text classifiers, and register the best one in MLflow.

    STUDY is the path of a study file, or the name of a shipped one, such as quick.
    """


@main.command()
@click.argument("name")
@click.option(
    "--data",
    metavar="FILE",
    help="Labelled texts: CSV, TSV, JSON Lines, Parquet, xlsx, a directory per class, tfds:NAME.",
)
@click.option("--text", metavar="COLUMN", help="The text column, if it is not detected.")
@click.option("--label", metavar="COLUMN", help="The label column, if it is not detected.")
@click.option("--group", metavar="COLUMN", help="Keep each value, such as an author, in one split.")
@click.option("--test", metavar="FILE", help="A test set.  [default: a tenth of the data]")
@click.option("--unlabelled", metavar="FILE", help="Texts without labels, for word2vec.")
@click.option("--encoding", metavar="NAME", help="Text encoding of the files.  [default: utf-8]")
def init(name: str, data: str | None, **options: str | None) -> None:
    """Write NAME.toml: a study sized to your data or, without --data, a copy of quick."""
    from sentiment_search.cli.scaffold import run_init

    run_init(Path(name), data, options)


@main.command()
@_study_argument
def plan(study_name: str) -> None:
    """Show the trials, their status and the remaining time."""
    from sentiment_search.cli.output import print_plan

    print_plan(api.plan(api.load_study(study_name)))


@main.command()
@_study_argument
@_offline_option
def fetch(study_name: str, offline: bool) -> None:
    """Download and cache a study's inputs, for an offline node."""
    from sentiment_search.cli.progress import show_progress

    study = api.load_study(study_name)
    with show_progress() as listener:
        directories = api.fetch(study, offline=offline, listener=listener)
    click.echo(f"Ready. A node with no network needs: {', '.join(map(str, directories))}")


@main.command()
@_study_argument
@click.option("--workers", type=int, help="Concurrent trials.  [default: from cores and memory]")
@click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "gpu"]),
    default="auto",
    help="auto uses the GPUs if there are any; gpu fails if there are none.",
)
@click.option("--stock", is_flag=True, help="Train with the Keras engine (slower).")
@click.option(
    "--time-budget", metavar="TIME", help="Stop within this time, such as 90s, 30m or 1h30m."
)
@click.option("--ray", metavar="ADDRESS", help="Train on this Ray cluster.")
@click.option("--ray-cpus", type=int, default=1, help="CPUs per trial on Ray.")
@click.option("--ray-gpus", type=float, help="GPUs per trial on Ray.  [default: 1, if any]")
@_offline_option
def sweep(study_name: str, **options: Any) -> None:
    """Train the trials that have no result, and register the champion."""
    from sentiment_search.cli import output, progress

    study = api.load_study(study_name)
    try:
        with progress.show_progress() as listener:
            result = api.sweep(study, **options, listener=listener)
    except KeyboardInterrupt:
        click.echo("Stopped. Finished trials are kept: sweep again to go on.", err=True)
        sys.exit(128 + signal.SIGINT)
    output.print_sweep_result(study, result)
    if result.scored > _MAX_SUMMARIZED_TRIALS:
        click.echo(f"\nFor the summary, run `sentiment-search report {study_name}`.")
    elif result.scored:
        click.echo("\n" + "\n".join(api.summary(study)))
    if result.failed:
        raise UserError(f"{result.failed} of the trials failed. Sweep again to retry them.")
    if result.diverged == result.scored and not result.out_of_time:
        raise UserError("Every trial diverged, so there is no winner. Lower learning_rate.")


@main.command()
@_study_argument
@click.option("--csv", "as_csv", is_flag=True, help="Write every column, as CSV.")
def results(study_name: str, as_csv: bool) -> None:
    """Show one row per trial, best first."""
    from sentiment_search.cli.output import print_csv, print_results

    study = api.load_study(study_name)
    if as_csv:
        print_csv(api.results(study))
    else:
        print_results(api.results(study, all_roles=True))


@main.command()
@_study_argument
@click.option("--out", type=Path, metavar="DIR", help="Output directory.  [default: reports/STUDY]")
@_port_option
def report(study_name: str, out: Path | None, port: int) -> None:
    """Write the report, which links to the MLflow UI, and print its path."""
    click.echo(api.write_report(api.load_study(study_name), out, port=port))


@main.command()
@_port_option
def ui(port: int) -> None:
    """Serve the MLflow UI on 127.0.0.1, until Ctrl-C."""
    from sentiment_search.tracking.server import serve_ui

    def open_url(url: str) -> None:
        click.echo(f"The MLflow UI runs until you press Ctrl-C, at\n{url}")
        if sys.stdout.isatty():  # in a thread, because a text-mode browser would block the server
            threading.Thread(target=click.launch, args=[url], daemon=True).start()

    with contextlib.suppress(KeyboardInterrupt):
        serve_ui(port, open_url)


@main.command()
@click.argument("arguments", nargs=-1, metavar="STUDY [TEXT]...")
@click.option("--file", type=Path, help="A table, or a .txt file with a text on each line.")
@click.option(
    "--out", type=Path, metavar="FILE", help="Write to a .csv, .jsonl, .parquet or .xlsx file."
)
@_text_option
@_encoding_option
@_model_option
def predict(**options: Any) -> None:
    """Classify texts with the champion. Writes CSV when not on a terminal.

    Without TEXT or --file it reads the standard input: a text on each line, or with --text, CSV.
    """
    from sentiment_search.cli.prediction import run_predict

    run_predict(**options)


@main.command()
@click.argument("study_name", required=False, metavar="STUDY")
@click.option(
    "--file", type=Path, required=True, help="Labelled texts: a table, or a directory per class."
)
@_text_option
@click.option("--label", metavar="COLUMN", help="The label column.  [default: the study's]")
@_encoding_option
@_model_option
def evaluate(study_name: str | None, file: Path, model: Path | None, **options: Any) -> None:
    """Score the champion on labelled texts."""
    from sentiment_search.cli import output, prediction

    study = prediction.load_optional_study(study_name, model)
    file.stat()  # report a missing file before the model is loaded
    classifier = prediction.load_classifier(study, model)
    output.print_evaluation(api.evaluate(classifier, file, study=study, **options))


@main.command()
@_study_argument
@click.argument("trial")
def promote(study_name: str, trial: str) -> None:
    """Make a trial's model the champion. TRIAL is its key or its name, from `results`."""
    from sentiment_search.cli import output, progress

    study = api.load_study(study_name)
    with progress.show_progress() as listener:
        champion = api.promote(study, trial, listener=listener)
    output.print_champion(champion)


@main.command()
@_study_argument
@click.option("--out", type=Path, metavar="DIR", required=True, help="A new or empty directory.")
def export(study_name: str, out: Path) -> None:
    """Write the champion as an MLflow model, a .keras file and a SavedModel."""
    hide_gpus()
    click.echo(api.export(api.load_study(study_name), out))


@main.command()
@_study_argument
@click.option("--keep", type=click.IntRange(1), default=3, help="Top configurations to keep.")
def prune(study_name: str, keep: int) -> None:
    """Delete the models of lower-ranked trials. Their scores and the report are unchanged."""
    result = api.prune(api.load_study(study_name), keep)
    click.echo(f"Deleted {result.models:,} models, {result.bytes / 1e6:,.1f} MB.")
