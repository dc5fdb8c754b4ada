"""Formats the generated Markdown sections, and inserts them between a page's markers."""

import re
from collections.abc import Iterable, Mapping

import pandas as pd

from publishing.claims import Claim, Measurement
from publishing.estimates import GAP_LENGTH, compute_gradient_range, tabulate_gap_accuracy
from sentiment_search.analysis.findings import Findings
from sentiment_search.analysis.ranking import tabulate_best_per_cell
from sentiment_search.reporting.advice import format_diagnostics
from sentiment_search.reporting.formatting import CELL_NAMES, format_interval, format_points

_SECTION = re.compile(r"(<!-- measured: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def replace_sections(page: str, sections: Mapping[str, str]) -> str:
    """Put `sections[NAME]` between each `<!-- measured: NAME -->` and `<!-- end -->` of `page`."""
    return _SECTION.sub(lambda match: f"{match[1]}{sections[match[2]]}\n\n{match[3]}", page)


def _format_table(header: str, rows: Iterable[Iterable[object]]) -> str:
    lines = [header, re.sub("[^|]+", "---", header)]
    return "\n".join([*lines, *(f"| {' | '.join(map(str, row))} |" for row in rows)])


def _format_title(measurement: Measurement) -> str:
    return measurement.description[0].upper() + measurement.description[1:]


def format_verdicts(claims: Iterable[Claim]) -> str:
    """Return a table of `claims`, with their verdicts and primary measurements."""
    rows = (
        [
            claim.statement,
            f"**{claim.verdict}**",
            "<br>".join(f"{_format_title(m)}: {m.estimate}" for m in claim.primary),
        ]
        for claim in claims
    )
    header = "| Claim often taught | Verdict | Evidence (95% confidence interval) |"
    return _format_table(header, rows)


def format_claim(claim: Claim) -> str:
    """Return the verdict on `claim`, and a table of its measurements, the primary ones in bold."""
    rows = [[_format_title(m), m.estimate, f"**{m.verdict}**"] for m in claim.primary]
    rows += [[_format_title(m), m.estimate, m.verdict] for m in claim.secondary]
    table = _format_table("| Measurement | Estimate | The claim |", rows)
    return f"**Verdict: {claim.verdict}.**\n\n{table}"


def format_champion(findings: Findings) -> str:
    """Return sentences on the test scores of the champion and the linear baseline."""
    winner, baseline = findings.evidence.winner, findings.evidence.baseline
    assert winner
    assert baseline
    low, high = winner.scorer.compute_interval(winner.predicted_labels)
    difference, half_width = winner.compare_with(baseline.test)
    return (
        f"The best model of `imdb`, `{winner.name}`, scores **{winner.score:.1%}** on the test "
        f"set ({low:.1%} to {high:.1%}).\nThe linear baseline scores "
        f"{winner.scorer.score_predictions(baseline.test):.1%}: a difference of "
        f"{format_points(difference, sign=True)} points "
        f"({format_interval(difference - half_width, difference + half_width)})."
    )


def format_best_per_cell(findings: Findings) -> str:
    """Return a table of each cell's best configuration."""
    rows = (
        [f"`{r.model}`", f"{r.val_score:.1%}", f"{r.test_score:.1%}", f"{r.recurrent_parameters:,}"]
        for r in tabulate_best_per_cell(findings.evidence.trials).itertuples()
    )
    return _format_table("| Each cell's best | Validation | Test | Recurrent parameters |", rows)


def format_learning_rates(findings: Findings) -> str:
    """Return a table of each cell's mean validation accuracy by learning rate, the best in bold."""
    means = findings.evidence.scored_trials.pivot_table("val_score", "learning_rate", "cell")
    rows = (
        [name, *(f"**{x:.1%}**" if x == means[cell].max() else f"{x:.1%}" for x in means[cell])]
        for cell, name in CELL_NAMES.items()
    )
    return _format_table(f"| Learning rate | {' | '.join(map(str, means.index))} |", rows)


def format_gap_accuracy(findings: Findings) -> str:
    """Return a table of each cell's mean accuracy with neutral tokens after or before excerpts."""
    means = tabulate_gap_accuracy(findings.evidence).groupby("cell").mean()
    rows = ([name, *(f"{x:.1%}" for x in means.loc[cell])] for cell, name in CELL_NAMES.items())
    header = f"| {GAP_LENGTH} neutral tokens | None | After the excerpt | Before it |"
    return _format_table(header, rows)


def format_gradient_ranges(imdb: Findings, forgetting: Findings) -> str:
    """Return a table of each cell's `compute_gradient_range` in the two studies."""
    studies = (forgetting.evidence, imdb.evidence)
    rows = (
        [name, *(f"{compute_gradient_range(evidence, cell):.0f}" for evidence in studies)]
        for cell, name in CELL_NAMES.items()
    )
    header = "| Gradient range, in tokens | Reading the last state | With max pooling |"
    return _format_table(header, rows)


def format_textbook_scores(trials: pd.DataFrame) -> str:
    """Return a table of each named configuration in `trials`, with a score per seed."""
    rows = (
        [
            f"`{name}`",
            ", ".join(f"{score:.1%}" for score in seeds["val_accuracy"]),
            ", ".join(f"{score:.1%}" for score in seeds["test_accuracy"]),
            f"{seeds['parameters'].iloc[0]:,}",
            f"{seeds['cpu_seconds'].mean():.0f}",
        ]
        for name, seeds in trials.groupby("configuration", sort=False)
    )
    return _format_table("| Model | Validation | Test | Parameters | Core-seconds |", rows)


def format_training_costs(studies: Mapping[str, Findings]) -> str:
    """Return a table of the trial count, seed count and CPU time of each of `studies`."""
    rows = []
    for name, findings in studies.items():
        trials = findings.evidence.trials
        link = f"[`{name}`](../experiments/{name}.toml)"
        progress = f"{(trials['status'] == 'finished').sum()} of {findings.evidence.planned_count}"
        core_hours = f"{trials['cpu_seconds'].sum() / 3600:.1f}"
        rows.append([link, progress, trials["seed"].nunique(), core_hours])
    return _format_table("| Study | Trials finished | Seeds | Core-hours of training |", rows)


def format_study_diagnostics(studies: Mapping[str, Findings]) -> str:
    """Return a list of the diagnostic messages in the reports of `studies`."""
    return "\n".join(
        f"- `{name}`. {message}"
        for name, findings in studies.items()
        for message in format_diagnostics(findings)
    )
