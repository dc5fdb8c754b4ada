"""The figure of validation score against training time."""

from matplotlib.figure import Figure

from sentiment_search.analysis.findings import Findings
from sentiment_search.analysis.tradeoffs import find_pareto_front
from sentiment_search.reporting.figures import style
from sentiment_search.reporting.formatting import get_cost_unit


def plot_pareto_front(findings: Findings) -> Figure | None:
    """Plot each configuration's score against its training time, with the Pareto front."""
    evidence, table = findings.evidence, findings.configurations.dropna(subset="compute_seconds")
    if not table["best"].any():
        return None
    figure, axes = style.create_figure(height=3.1)
    seconds = table["compute_seconds"].to_numpy(float)
    scores = style.scatter_scores(axes, table, seconds, evidence.metric).to_numpy(float)
    front = find_pareto_front(seconds, scores)
    lines = axes.step(
        seconds[front], scores[front], "#999999", where="post", lw=1, zorder=1, label="Pareto front"
    )
    if evidence.baseline:
        score = evidence.score_predictions(evidence.baseline.validation)
        lines.append(axes.axhline(score, color="#555555", ls="--", lw=1, label="linear baseline"))
    axes.set(xscale="log", xlabel=f"training time, {get_cost_unit(table['hardware'].iloc[0])}")
    axes.margins(x=0.08, y=0.12)
    style.format_log_axis(axes.xaxis)
    style.add_legend(figure, table["cell"], lines)
    return figure
