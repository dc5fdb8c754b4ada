"""Checks the verdicts on simulated studies whose true effects are known."""

import dataclasses
import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from benchmarks import smoke
from benchmarks.command import create_executor
from sentiment_search.analysis.diagnostics import LEARNING_RATE, estimate_trial_multiplier
from sentiment_search.analysis.effects import INCONCLUSIVE, estimate_effects
from sentiment_search.analysis.evidence import Evidence, Traces
from sentiment_search.analysis.findings import Findings
from sentiment_search.analysis.metrics import score_counts
from sentiment_search.design.balanced import create_balanced_design
from sentiment_search.study.trial import Metric

_EMPTY_ARRAY = np.empty(0)
_BASE_ACCURACY, _STUDY_COUNT = 0.88, smoke.choose(200, 1)


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """A simulated study's parameters. The first factor is the cell."""

    level_counts: tuple[int, ...] = (3, 2, 2, 2, 2, 2)
    configuration_count: int = 24
    seed_count: int = 1
    tuned_value_count: int = 1
    text_count: int = 5000
    seed_stddev: float = 0.003
    first_cell_stddev: float = 0.003
    interaction_stddev: float = 0.002
    skew: float = 0.0
    """The scale of zero-mean exponential noise that lowers some seeds of the first cell."""
    fixed_interaction: tuple[int, int, float] | None = None
    """The indices of two factors, and the size of their interaction. Neither has a main effect."""
    collapsed_configuration_count: int = 0
    """How many configurations with the second factor's second level always score 50%."""
    collapse_rate: float = 0.0
    """The probability that a trial with that level scores 50%."""
    rate_gains: tuple[float, ...] = ()
    """What each tuned learning rate adds for the first cell. The others do best in the middle."""
    missing_share: float = 0.0
    """The share of trials that are absent at random."""
    finished_share: float = 1.0
    """The share of the plan that has been run."""
    outlier_status: str = ""
    """The status of one trial of the first cell that scores 50%."""
    metric: Metric = "accuracy"
    minority_share: float = 0.5
    """The share of the second class."""
    group_size: int = 0
    """The size of the groups whose texts share their affinity to each level, or 0 for no groups."""


SCENARIOS = {
    "24 of 96 configurations, one seed": Scenario(),
    "Two seeds": Scenario(seed_count=2),
    "One cell five times as erratic": Scenario(first_cell_stddev=0.015),
    "Strong interactions": Scenario(interaction_stddev=0.01),
    "A fifth of trials missing, one cell erratic": Scenario(
        seed_count=2, missing_share=0.2, first_cell_stddev=0.015
    ),
    "Half of the sweep": Scenario(finished_share=0.5),
    "One trial stuck at 50%": Scenario(outlier_status="finished"),
    "One trial diverged": Scenario(outlier_status="diverged"),
    "Four tuned values": Scenario(tuned_value_count=4),
    "300 validation texts": Scenario(text_count=300),
    "3 x 2 grid, three seeds, one cell erratic": Scenario(
        level_counts=(3, 2), configuration_count=6, seed_count=3, first_cell_stddev=0.015
    ),
    "3 x 2 grid, three seeds, four tuned values, 300 texts": Scenario(
        level_counts=(3, 2),
        configuration_count=6,
        seed_count=3,
        tuned_value_count=4,
        text_count=300,
    ),
    "Whole grid of 96, one seed": Scenario(configuration_count=96),
    "30 validation texts": Scenario(text_count=30),
    "Macro-F1, 200 texts, a tenth of one class": Scenario(
        text_count=200, metric="macro_f1", minority_share=0.1
    ),
    "Balanced accuracy, likewise": Scenario(
        text_count=200, metric="balanced_accuracy", minority_share=0.1
    ),
    "1,000 texts in 20 groups": Scenario(text_count=1000, group_size=50),
    **{
        f"{pair} interact by {size} points": Scenario(fixed_interaction=(*factors, size / 100))
        for pair, factors in {"The cell and a factor": (0, 2), "Two other factors": (3, 5)}.items()
        for size in (2, 5, 10)
    },
    "12 of 24 configurations, two factors interact by 10 points": Scenario(
        level_counts=(3, 2, 2, 2),
        configuration_count=12,
        seed_count=2,
        fixed_interaction=(2, 3, 0.1),
    ),
    "Whole grid, a level collapses in 3 of its 48 configurations": Scenario(
        configuration_count=96, collapsed_configuration_count=3
    ),
    "3 x 2 grid, six seeds, one trial in six of a level collapses": Scenario(
        level_counts=(3, 2), configuration_count=6, seed_count=6, collapse_rate=1 / 6
    ),
    "3 x 2 grid, two seeds, one cell ten times as erratic": Scenario(
        level_counts=(3, 2), configuration_count=6, seed_count=2, first_cell_stddev=0.03
    ),
    "3 x 2 grid, three seeds, one cell's seeds skewed": Scenario(
        level_counts=(3, 2), configuration_count=6, seed_count=3, skew=0.02
    ),
    "24 configurations, one cell's seeds skewed": Scenario(skew=0.02),
}


@functools.cache
def _build_design(sizes: tuple[int, ...], count: int) -> list[tuple[int, ...]]:
    grid = list(itertools.product(*map(range, sizes)))
    return grid if count == len(grid) else create_balanced_design(sizes, count)


def _draw_interactions(scenario: Scenario, generator: np.random.Generator) -> np.ndarray:
    """Return accuracy offsets on the grid that leave every main effect unchanged."""
    sizes = scenario.level_counts
    pair = generator.choice(len(sizes), 2, replace=False)
    grid = generator.normal(size=[size if i in pair else 1 for i, size in enumerate(sizes)])
    grid = scenario.interaction_stddev * (grid + generator.normal(size=sizes))
    if scenario.fixed_interaction:
        first, second, size = scenario.fixed_interaction
        level_indices = np.indices(sizes)
        grid += size * (level_indices[first] == 0) * (level_indices[second] == 0)
    for factor in range(len(sizes)):
        grid -= grid.mean(axis=tuple(set(range(len(sizes))) - {factor}), keepdims=True)
    return grid


def simulate_study(scenario: Scenario, effect: float, generator: np.random.Generator) -> Evidence:
    """Return a study in which the second factor's second level adds `effect` to the accuracy."""
    return _simulate_with_true_scores(scenario, effect, generator)[0]


def _simulate_with_true_scores(
    scenario: Scenario, effect: float, generator: np.random.Generator
) -> tuple[Evidence, np.ndarray]:
    """Return a study, and each configuration's expected accuracy.

    A model gets a text right if a standard normal falls below its accuracy's quantile. That normal
    is mostly the text's difficulty; the rest is the text's affinity to each level, and noise.
    """
    sizes, text_count = scenario.level_counts, scenario.text_count
    expected = _BASE_ACCURACY + _draw_interactions(scenario, generator)
    expected[:, 1] += effect
    collapses = np.zeros(sizes)
    collapses[:, 1] = scenario.collapse_rate
    for index in generator.permutation(np.argwhere(np.indices(sizes)[1] == 1))[
        : scenario.collapsed_configuration_count
    ]:
        collapses[tuple(index)] = 1
    design = _build_design(sizes, scenario.configuration_count)
    plan = list(
        itertools.product(range(scenario.seed_count), design, range(scenario.tuned_value_count))
    )
    plan = plan[: round(scenario.finished_share * len(plan))]
    plan = [trial for trial in plan if generator.random() >= scenario.missing_share]
    difficulty = generator.standard_normal(text_count, np.float32)
    groups = np.arange(text_count) // (scenario.group_size or 1)
    level_affinities = [
        generator.standard_normal((size, text_count), np.float32)[:, groups] for size in sizes
    ]
    labels = (np.arange(text_count) % round(1 / scenario.minority_share) == 1).astype(int)
    validation = pd.DataFrame({"example": range(text_count), "class": labels})
    outlier_index = generator.choice([i for i, (_, levels, _) in enumerate(plan) if levels[0] == 0])

    rows, traces = [], {}
    for trial_index, (seed, levels, rate) in enumerate(plan):
        standard_deviation = scenario.seed_stddev if levels[0] else scenario.first_cell_stddev
        accuracy, status = expected[levels] + generator.normal(0, standard_deviation), "finished"
        accuracy += (levels[0] == 0) * scenario.skew * (1 - generator.exponential())
        if scenario.rate_gains:
            accuracy += -0.01 * abs(rate - 1) if levels[0] else scenario.rate_gains[rate]
        if generator.random() < collapses[levels]:
            accuracy = 0.5
        if scenario.outlier_status and trial_index == outlier_index:
            accuracy, status = 0.5, scenario.outlier_status
        affinity = sum(table[level] for table, level in zip(level_affinities, levels, strict=True))
        noise = generator.standard_normal(text_count, np.float32)
        normal = 0.8**0.5 * difficulty + (0.1 / len(sizes)) ** 0.5 * affinity + 0.1**0.5 * noise
        correct = normal < special.ndtri(min(accuracy, 0.999))
        predicted_labels = np.where(correct, labels, 1 - labels)
        traces[str(trial_index)] = Traces(
            kept=predicted_labels,
            candidates=predicted_labels[None],
            curve=np.array([correct.mean()]),
            gradient_norms=_EMPTY_ARRAY,
            memory=_EMPTY_ARRAY,
        )
        rows.append(
            [*levels, rate, seed, str(trial_index), str(trial_index), status, correct.mean()]
        )
    factors = {f"factor{i}": list(range(size)) for i, size in enumerate(sizes)}
    columns = [*factors, LEARNING_RATE, "seed", "trial", "name", "status", "val_score"]
    evidence = Evidence(
        factors=factors,
        tune={LEARNING_RATE: list(range(scenario.tuned_value_count))},
        method="balanced",
        planned_count=len(plan),
        trials=pd.DataFrame(rows, columns=columns).assign(epochs=1, val_loss=0),
        traces=traces,
        validation=validation.assign(group=groups) if scenario.group_size else validation,
        metric=scenario.metric,
    )
    return evidence, expected - collapses * (expected - 0.5)


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """The error rates and power of the verdicts over many simulated studies."""

    false_verdict_rate: float
    """Without an effect: the share of studies with a verdict that contradicts the true value."""
    coverage: float
    """With an effect: the share of studies in which every interval contains its true value."""
    power: float
    """The share of those in which the effect was called better."""
    detectable_effect: float
    """The effect that would be found in 80% of studies."""


def _compute_score(scenario: Scenario, recall: float) -> float:
    """Return the metric of `scenario` for a model that has `recall` for both classes."""
    class_shares = np.array([1 - scenario.minority_share, scenario.minority_share])
    predicted_shares = class_shares * recall + class_shares[::-1] * (1 - recall)
    return float(
        score_counts(scenario.metric, class_shares * recall, class_shares, predicted_shares)
    )


def assess_scenario(scenario: Scenario, study_count: int, effect: float = 0.02) -> Assessment:
    """Simulate `study_count` studies with no effect, and as many with `effect`."""
    generator = np.random.default_rng(0)

    def simulate_comparisons(size: float) -> pd.DataFrame:
        evidence, grid = _simulate_with_true_scores(scenario, size, generator)
        table = estimate_effects(evidence).comparisons
        truths = [
            _compute_score(scenario, grid.take(row.level, axis).mean())
            - _compute_score(scenario, grid.take(row.baseline, axis).mean())
            for row in table.itertuples()
            for axis in [list(evidence.factors).index(row.factor)]
        ]
        return table.assign(truth=np.round(truths, 9))

    false_verdict_query = "(low > 0 and truth <= 0) or (high < 0 and truth >= 0)"
    has_false_verdict = [
        len(simulate_comparisons(0).query(false_verdict_query)) > 0 for _ in range(study_count)
    ]
    tables = [simulate_comparisons(effect) for _ in range(study_count)]
    covered = [table.query("low > truth or high < truth").empty for table in tables]
    lows, truth = np.transpose(
        [t.query("factor == 'factor1'")[["low", "truth"]].iloc[0] for t in tables]
    )
    return Assessment(
        false_verdict_rate=float(np.mean(has_false_verdict)),
        coverage=float(np.mean(covered)),
        power=float(np.mean(np.array(lows) > 0)),
        detectable_effect=float(np.quantile(truth - np.nan_to_num(lows, nan=-1, neginf=-1), 0.8)),
    )


def measure_sign_flip_rate(study_count: int) -> float:
    """Return the share of studies that prefer a level which gains a point but often collapses."""
    generator, scenario = (
        np.random.default_rng(0),
        Scenario(configuration_count=96, collapsed_configuration_count=3),
    )
    tables = (
        estimate_effects(simulate_study(scenario, 0.01, generator)).comparisons
        for _ in range(study_count)
    )
    return float(np.mean([t.query("factor == 'factor1'")["low"].iloc[0] > 0 for t in tables]))


def measure_qualified_rate(rate_gains: tuple[float, ...], study_count: int) -> float:
    """Return the share of studies whose verdict on the first cell has `fair_rate` false."""
    generator = np.random.default_rng(0)
    scenario = Scenario(
        level_counts=(3, 2, 2),
        configuration_count=12,
        seed_count=2,
        tuned_value_count=3,
        rate_gains=rate_gains,
    )
    tables = (
        Findings(simulate_study(scenario, 0, generator)).comparisons for _ in range(study_count)
    )
    return float(np.mean([not table["fair_rate"].iloc[0] for table in tables]))


def count_settled_with_advice(study_count: int) -> tuple[int, int]:
    """Add the seeds that a report advises, and return the settled and total comparison counts."""
    generator, settled = np.random.default_rng(0), []
    scenario = Scenario(
        level_counts=(3, 2),
        configuration_count=6,
        seed_count=3,
        seed_stddev=0.007,
        first_cell_stddev=0.007,
    )
    for effect in generator.uniform(0, 0.015, study_count):
        row = estimate_effects(simulate_study(scenario, effect, generator)).comparisons.iloc[-1]
        seed_multiplier = estimate_trial_multiplier(
            row.effect, (row.high - row.low) / 2, row.min_half_width, 0.01
        )
        if row.finding == INCONCLUSIVE and seed_multiplier <= 10:
            larger = dataclasses.replace(
                scenario, seed_count=3 * max(2, math.ceil(seed_multiplier))
            )
            repeated_row = estimate_effects(
                simulate_study(larger, effect, generator)
            ).comparisons.iloc[-1]
            settled.append(repeated_row.finding != INCONCLUSIVE)
    return sum(settled), len(settled)


def measure_verdicts() -> None:
    """Print the assessment of every scenario."""
    print(
        "| Study | False verdicts | Coverage | Effect detected with 80% power |\n|---|--:|--:|--:|"
    )
    with create_executor() as executor:
        sign_flip_rate = executor.submit(measure_sign_flip_rate, _STUDY_COUNT)
        at_edge = executor.submit(measure_qualified_rate, (-0.03, -0.015, 0), _STUDY_COUNT)
        inside = executor.submit(measure_qualified_rate, (-0.01, 0, -0.01), _STUDY_COUNT)
        advice = executor.submit(count_settled_with_advice, _STUDY_COUNT)
        assessments = executor.map(
            functools.partial(assess_scenario, study_count=_STUDY_COUNT), SCENARIOS.values()
        )
        for name, assessment in zip(SCENARIOS, assessments, strict=True):
            size = (
                f"{100 * assessment.detectable_effect:.1f} points"
                if assessment.detectable_effect < 0.5
                else "none"
            )
            print(
                f"| {name} | {assessment.false_verdict_rate:.1%} | "
                f"{assessment.coverage:.1%} | {size} |"
            )
    print(
        "\nA level that gains a point but collapses is called better in "
        f"{sign_flip_rate.result():.1%}.\n"
        f"A verdict is qualified in {at_edge.result():.1%} where a cell's best "
        f"rate is at the edge, and in {inside.result():.1%} where it is not.\n"
        "The advised seeds settle {} of {} comparisons.".format(*advice.result())
    )
