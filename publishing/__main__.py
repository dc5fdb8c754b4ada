"""Rewrites `docs/results`, and the generated sections of `docs/results.md` and the README."""

import sys
from pathlib import Path

import pandas as pd

import sentiment_search as ss
from publishing import markdown
from publishing.claims import evaluate_claims
from publishing.holdout import rescore_on_test_set
from publishing.screenshot import capture_mlflow_table, capture_report_summary
from sentiment_search.analysis.findings import Findings
from sentiment_search.reporting.figures import comparisons, costs, style, training
from sentiment_search.reporting.formatting import to_csv
from sentiment_search.tracking.evidence import read_evidence
from sentiment_search.tracking.study_record import StudyRecord, read_study

ROOT = Path(__file__).parents[1]
OUTPUT_DIRECTORY = ROOT / "docs/results"
CSV_NAMES = {"imdb": "trials.csv"} | {
    name: f"{name}.csv" for name in ("rates", "controls", "last-state", "forgetting", "textbook")
}
"""Maps the name of each published study to the file name of its trial table."""


def read_finished_study(name: str) -> StudyRecord:
    """Read the study `name`. Raises `UserError` if any of its trials has no score."""
    if pending_count := ss.plan(ss.load_study(name)).left:
        raise ss.UserError(
            f"{name} has {pending_count} trials left. Run `make sweep STUDY={name}` first."
        )
    return read_study(name)


def _build_trial_table(record: StudyRecord) -> pd.DataFrame:
    extra_columns = record.trials[["trial", "recurrent_parameters", "cpu_seconds", "test_accuracy"]]
    return record.build_results().merge(extra_columns, on="trial")


def _build_tested_trial_table(record: StudyRecord) -> pd.DataFrame:
    """Return the trial table in plan order, with all `test_accuracy` values, for reporting only."""
    study, table = ss.load_study(record.name), _build_trial_table(record)
    test_texts = ss.load_texts(study, "test")
    for index, key in table["trial"][table["test_accuracy"].isna()].items():
        evaluation = ss.evaluate(ss.load_trial(study, key), test_texts)
        table.loc[index, "test_accuracy"] = evaluation.accuracy
    return record.trials[["trial"]].merge(table, on="trial")


def _save_figures(imdb: Findings, forgetting: Findings) -> None:
    with style.use_style():
        figures = {
            "effects": comparisons.plot_effects(imdb),
            "pareto": costs.plot_pareto_front(imdb),
            "learning_curves": training.plot_learning_curves(imdb.evidence),
            "memory": training.plot_gradient_decay(forgetting.evidence),
            "forgetting": training.plot_gap_accuracy(forgetting.evidence),
        }
        for name, figure in figures.items():
            assert figure
            figure.savefig(OUTPUT_DIRECTORY / f"{name}.png", dpi=130)


def main() -> None:
    """Read the studies from the store, and write their tables, figures and Markdown sections."""
    records = {name: read_finished_study(name) for name in CSV_NAMES}
    tables = {name: _build_trial_table(record) for name, record in records.items()}
    textbook = tables["textbook"] = _build_tested_trial_table(records["textbook"])
    for name, table in tables.items():
        (OUTPUT_DIRECTORY / CSV_NAMES[name]).write_bytes(to_csv(table).encode())

    studies = {name: Findings(read_evidence(record)) for name, record in records.items()}
    imdb, rates, controls, last_state, forgetting, _ = studies.values()
    imdb_test = Findings(rescore_on_test_set(records["imdb"], imdb.evidence))
    claims = evaluate_claims(imdb, imdb_test, last_state, forgetting, controls, textbook)
    sections = {name: markdown.format_claim(claim) for name, claim in claims.items()} | {
        "verdicts": markdown.format_verdicts(claims.values()),
        "champion": markdown.format_champion(imdb),
        "cells": markdown.format_best_per_cell(imdb),
        "rates": markdown.format_learning_rates(rates),
        "gaps": markdown.format_gap_accuracy(forgetting),
        "gradients": markdown.format_gradient_ranges(imdb, forgetting),
        "textbook": markdown.format_textbook_scores(textbook),
        "costs": markdown.format_training_costs(studies),
        "diagnostics": markdown.format_study_diagnostics(studies),
    }
    (OUTPUT_DIRECTORY / "effects.csv").write_bytes(to_csv(imdb.main_effects).encode())
    _save_figures(imdb, forgetting)
    for page in (ROOT / "README.md", ROOT / "docs/results.md"):
        page.write_text(markdown.replace_sections(page.read_text("utf-8"), sections), "utf-8")
    capture_mlflow_table(records["imdb"], OUTPUT_DIRECTORY / "mlflow.png")
    if not ss.plan(quick := ss.load_study("quick")).left:
        capture_report_summary(ss.write_report(quick), OUTPUT_DIRECTORY / "answer.png")
    print(ROOT / "docs/results.md")


if __name__ == "__main__":
    try:
        main()
    except ss.UserError as error:
        sys.exit(f"Error: {error}")
