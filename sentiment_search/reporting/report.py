"""Writes the report directory: the HTML page, the figures and the tables."""

import re
import tempfile
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from sentiment_search.analysis.classification import compute_class_metrics, find_confused_pairs
from sentiment_search.analysis.diagnostics import LEARNING_RATE, compute_vector_coverage
from sentiment_search.analysis.findings import PUBLIC_COLUMNS, Findings
from sentiment_search.analysis.ranking import tabulate_best_per_cell, tabulate_finalists
from sentiment_search.reporting.figures import champion, comparisons, costs, searches, training
from sentiment_search.reporting.figures.comparisons import plot_level_scores, plot_value_scores
from sentiment_search.reporting.figures.saving import SaveFigures, open_figure_saver
from sentiment_search.reporting.figures.style import use_style
from sentiment_search.reporting.formatting import to_csv, to_latex
from sentiment_search.reporting.manifest import replace_report
from sentiment_search.reporting.page import render_page
from sentiment_search.study.trial import get_vectors_name
from sentiment_search.tracking.evidence import read_evidence
from sentiment_search.tracking.study_record import StudyRecord

_LATEX_TABLES = ("effects", "interactions", "cells", "classes")
_MIN_SEARCH_TRIALS = 5  # a smaller search gets a table, but no figures


def write_report(
    record: StudyRecord, output_directory: Path, *, include_texts: bool = False, port: int = 5000
) -> Path:
    """Write the report to `output_directory` and the study's MLflow run. Return index.html's path.

    `include_texts` shows any stored misclassified texts. Links use the MLflow UI's `port`.
    """
    # `output_directory` may hold the user's own files, which must not be logged to the store.
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        with open_figure_saver() as save_figures:
            findings = Findings(read_evidence(record, include_texts=include_texts))
            write_report_files(record, findings, directory, save_figures, port)
        replace_report(directory, output_directory)
        record.log_report(directory)
    return output_directory / "index.html"


def write_report_files(
    record: StudyRecord, findings: Findings, directory: Path, save_figures: SaveFigures, port: int
) -> None:
    """Write the tables, the figures and index.html into the empty `directory`."""
    tables = _build_tables(record, findings)
    for name, table in tables.items():
        (directory / f"{name}.csv").write_bytes(to_csv(table).encode())
        if name in _LATEX_TABLES and len(table):
            (directory / f"{name}.tex").write_text(to_latex(table), encoding="utf-8")
    with use_style():
        figures = _plot_figures(findings)
    save_figures({directory / name: figure for name, figure in figures.items() if figure})
    images = {path.stem: path.read_bytes() for path in directory.glob("*.svg")}
    page = render_page(record, findings, tables, images, port)
    (directory / "index.html").write_text(page, encoding="utf-8")


def _build_tables(record: StudyRecord, findings: Findings) -> dict[str, pd.DataFrame]:
    evidence = findings.evidence
    cells = tabulate_best_per_cell(evidence.trials)
    if record.dataset.held_out:
        cells = cells.rename(columns=lambda name: name.replace("test_", "held_out_"))
    tables = {
        "trials": record.build_results(),
        "effects": findings.main_effects,
        "comparisons": findings.comparisons[PUBLIC_COLUMNS],
        "interactions": findings.effects.interactions,
        "shares": pd.DataFrame(list(findings.importances.items()), columns=["factor", "share"]),
        "models": findings.configurations,
        "cells": cells,
    }
    if len(evidence.finalists):
        tables["finalists"] = tabulate_finalists(evidence.trials, evidence.finalists)
    if len(evidence.tuning):
        tables["tuning"] = record.build_results(evidence.tuning)
    if findings.effects.collapsed_names:
        tables["collapses"] = findings.effects.collapse_rates
    if winner := evidence.winner:
        tables["confused_pairs"] = find_confused_pairs(winner.confusion_matrix, evidence.classes)
        tables["classes"] = compute_class_metrics(winner.confusion_matrix, evidence.classes)
        tables["mistakes"] = winner.mistakes
    if len(coverage := compute_vector_coverage(evidence)):
        tables["vectors"] = coverage.assign(vectors=coverage["vectors"].map(get_vectors_name))
    return {
        name: table.rename(columns=lambda column: re.sub("(?<=_)score$", evidence.metric, column))
        for name, table in tables.items()
    }


def _plot_figures(findings: Findings) -> dict[str, Figure | None]:
    evidence, metric = findings.evidence, findings.evidence.metric
    figures = {
        "effects": comparisons.plot_effects(findings),
        "interactions": comparisons.plot_interactions(findings),
        "learning_curves": training.plot_learning_curves(evidence),
        "gradient_norms": training.plot_gradient_norms(evidence),
        "memory": training.plot_gradient_decay(evidence),
        "forgetting": training.plot_gap_accuracy(evidence),
        "pareto": costs.plot_pareto_front(findings),
    }
    trials = evidence.scored_trials
    for name, levels in (evidence.factors | evidence.tune).items():
        figures[f"factor_{name}"] = plot_level_scores(trials, metric, name, levels)
    for name, value_range in evidence.ranges.items():
        figures[f"factor_{name}"] = plot_value_scores(trials, metric, name, log=value_range.log)
    trials, names = evidence.search_trials, evidence.search_hyperparameters
    if len(trials) >= _MIN_SEARCH_TRIALS:
        figures["best_so_far"] = searches.plot_optimization_history(trials, metric)
        figures["parallel_coordinates"] = searches.plot_parallel_coordinates(trials, metric, names)
        for name in [] if evidence.is_adaptive else names:
            levels = sorted(set(trials[name]))
            figures[f"tuning_{name}"] = (
                plot_value_scores(trials, metric, name, log=name == LEARNING_RATE)
                if isinstance(levels[0], float)
                else plot_level_scores(trials, metric, name, levels)
            )
    if winner := evidence.winner:
        figures["confusion"] = champion.plot_confusion_matrix(
            winner.confusion_matrix, evidence.classes
        )
        figures["calibration"] = champion.plot_calibration_curve(winner.calibration_curve)
    return figures
