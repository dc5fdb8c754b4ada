"""Renders the report as one self-contained HTML file."""

import base64
import re

import jinja2
import pandas as pd

from sentiment_search.analysis.classification import compute_calibration_error
from sentiment_search.analysis.evidence import TestedModel
from sentiment_search.analysis.findings import Findings
from sentiment_search.analysis.ranking import rank_trials
from sentiment_search.data.writing_systems import HTML_LINE_BREAK
from sentiment_search.reporting import formatting
from sentiment_search.reporting.advice import format_diagnostics, format_next_steps
from sentiment_search.reporting.caveats import format_caveats
from sentiment_search.reporting.summary import format_summary
from sentiment_search.study.trial import METRIC_NAMES, Hyperparameters, format_level
from sentiment_search.tracking.study_record import StudyRecord

_COST_COLUMNS = ("parameters", "compute_seconds", "epochs_run")
_MAX_EXCERPT_LENGTH = 400  # characters
_HEADINGS = {"name": "trial", "epochs_run": "epochs"}


def render_page(
    record: StudyRecord,
    findings: Findings,
    tables: dict[str, pd.DataFrame],
    images: dict[str, bytes],
    port: int,
) -> str:
    """Render page.html with `tables` and the SVG `images`. Links use the MLflow UI's `port`."""
    evidence, trials = findings.evidence, findings.evidence.scored_trials
    cost_unit = formatting.get_cost_unit(trials["hardware"].iloc[0])
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "calibration_error": compute_calibration_error,
        "drop_constant_columns": _drop_constant_columns,
        "format_comparison": formatting.format_comparison,
        "format_count": formatting.format_count,
        "format_excerpt": _format_excerpt,
        "format_heading": lambda column: _format_heading(column, cost_unit),
        "format_level": format_level,
        "format_points": formatting.format_points,
        "format_run_url": lambda run_id: record.format_run_url(run_id, port),
        "format_value": lambda value, column: formatting.format_value(column, value),
        "notable_hyperparameters": _select_notable_hyperparameters,
    }
    score_column, varied_names = f"val_{evidence.metric}", evidence.varied_hyperparameters
    tuning_table = None
    if len(tuning := evidence.tuning):
        tuning_table = _build_leaderboard(tuning, score_column, evidence.search_hyperparameters)
    levels = {
        name: evidence.trials[name].map(format_level).unique()
        for name in record.hyperparameter_columns
        if name not in varied_names
    }
    engines = trials["training_path"].map({"fast": "cpu", "cuda": "cuda"}).fillna("keras")
    return environment.get_template("page.html").render(
        format_interval=formatting.format_interval,
        format_level_label=formatting.format_level_label,
        record=record,
        evidence=evidence,
        metric=METRIC_NAMES[evidence.metric],
        cost_unit=cost_unit,
        summary=format_summary(findings),
        caveats=format_caveats(findings),
        recommended_levels=findings.recommended_levels,
        images={name: base64.b64encode(svg).decode() for name, svg in images.items()},
        tables=tables,
        fixed_levels={name: values[0] for name, values in levels.items() if len(values) == 1},
        diagnostics=format_diagnostics(findings),
        next_steps=format_next_steps(findings),
        leaderboard=_build_leaderboard(evidence.trials, score_column, varied_names),
        tuning_table=tuning_table,
        hardware=sorted(set("the " + engines + " engine on " + trials["device"])),
    )


def _build_leaderboard(
    trials: pd.DataFrame, score_column: str, hyperparameters: list[str]
) -> pd.DataFrame:
    table = rank_trials(trials).set_index("run_id")
    columns = ["val_accuracy", "val_loss", *_COST_COLUMNS, "status", *hyperparameters, "seed"]
    optional_columns = [name for name in dict.fromkeys(columns) if name != score_column]
    return table[["name", score_column]].join(_drop_constant_columns(table[optional_columns]))


def _drop_constant_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the columns that are empty or, if `table` has several rows, equal in all of them."""
    formatted = formatting.format_table(table)
    return table.loc[:, (formatted != "").any() & (formatted.nunique() >= min(2, len(table)))]


def _format_heading(column: str, cost_unit: str) -> str:
    if column == "compute_seconds":
        return cost_unit
    column = column.replace("held_out", "test").replace("val_", "validation_")
    label = re.sub(r"\bsd$", "standard deviation", formatting.format_hyperparameter_label(column))
    return _HEADINGS.get(column, label.replace("macro f1", "macro-F1"))


def _select_notable_hyperparameters(model: TestedModel) -> dict[str, object]:
    """Return `cell`, `bidirectional`, `units` and every non-default hyperparameter of `model`."""
    defaults = Hyperparameters().model_dump() | dict.fromkeys(("cell", "bidirectional", "units"))
    return {name: value for name, value in model.hyperparameters if value != defaults[name]}


def _format_excerpt(text: str) -> str:
    """Remove the HTML line breaks from `text`, and truncate it, at a word boundary if possible."""
    text = re.sub(HTML_LINE_BREAK, " ", text)
    if len(text) <= _MAX_EXCERPT_LENGTH:
        return text
    prefix = text[: _MAX_EXCERPT_LENGTH + 1].rpartition(" ")[0]
    return (prefix if len(prefix) > _MAX_EXCERPT_LENGTH / 2 else text[:_MAX_EXCERPT_LENGTH]) + " …"
