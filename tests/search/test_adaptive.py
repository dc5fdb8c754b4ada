"""The oracles, on synthetic scores."""

import collections
import math
from pathlib import Path

import numpy as np
import pytest

from sentiment_search.design.planning import plan_trials
from sentiment_search.search.adaptive import AdaptiveSearch, count_trials_and_epochs
from sentiment_search.search.trial_source import PlannedSearch
from tests import support

METHODS = ("random", "bayesian", "hyperband")
SMALL_SPACE = (
    "compare = { units = [4, 8], bidirectional = [false, true], depth = { min = 1, max = 2 } }"
)
LARGE_SPACE = (
    "compare.units = { min = 4, max = 64, log = true }\ntune.dropout = { min = 0, max = 0.9 }"
)


def create_study(method, space, configuration_count, extra_keys=""):
    search = f'search = {{ method = "{method}", configurations = {configuration_count} }}'
    return support.create_study(
        f'data.source = "imdb"\nfixed.epochs = 9\n{space}\n{search}\n{extra_keys}'
    )


def compute_score(planned):
    hyperparameters = planned.hyperparameters
    return (
        0.9
        - (hyperparameters.dropout - 0.6) ** 2
        - 0.02 * math.log(hyperparameters.units / 20) ** 2
    )


def simulate_search(search, worker_count=1, get_score=compute_score, max_trials=math.inf):
    """Return the trials in start order. Of those running, the newest ends first."""
    started, running = [], []
    while len(started) < max_trials:
        while len(running) < worker_count and (trials := search.ask()):
            started += trials
            running += trials
        if not running:
            break
        planned = running.pop()
        accuracy = get_score(planned)
        loss = planned.number or 0
        search.tell(
            planned, {} if accuracy is None else {"val_accuracy": accuracy, "val_loss": loss}
        )
    return started


def list_names(trials):
    return sorted(planned.name for planned in trials)


def test_planned_search_keeps_its_order_despite_failures_and_writes_no_file():
    planned = plan_trials(
        support.create_study('seeds = [0, 1]\ndata.source = "imdb"\ncompare.depth = [1, 2, 3]')
    )
    assert (
        simulate_search(PlannedSearch(planned), worker_count=4, get_score=lambda _: None) == planned
    )
    assert [path.name for path in Path().iterdir()] == ["study.toml"]


@pytest.mark.parametrize("method", METHODS)
def test_small_space_is_exhausted_without_duplicates_and_reaches_max_epochs(method):
    trials = simulate_search(
        AdaptiveSearch(study := create_study(method, SMALL_SPACE, 50)), worker_count=3
    )
    assert len(set(list_names(trials))) == len(trials) == count_trials_and_epochs(study)[0]
    assert len({planned.hyperparameters for planned in trials}) == 8
    assert max(planned.max_epochs for planned in trials) == 9
    assert {type(planned.choices["bidirectional"]) for planned in trials} == {bool}


def test_ranges_are_sampled_as_declared_and_seed_zero_is_deterministic():
    study = create_study("random", LARGE_SPACE, 300, "seeds = [0]")
    trials = simulate_search(AdaptiveSearch(study))
    assert trials == simulate_search(AdaptiveSearch(study))
    units, dropout = (
        np.array([trial.choices[name] for trial in trials]) for name in ("units", "dropout")
    )
    assert (units.dtype.kind, units.min(), units.max()) == ("i", 4, 64)
    assert np.median(units) == pytest.approx(16, abs=3)
    assert np.median(dropout) == pytest.approx(0.45, abs=0.07)
    next_seed_trials = simulate_search(
        AdaptiveSearch(create_study("random", LARGE_SPACE, 300, "seeds = [1]"))
    )
    assert (
        len(
            {trial.hyperparameters for trial in trials}
            & {trial.hyperparameters for trial in next_seed_trials}
        )
        < 10
    )


def test_bayesian_search_converges_despite_an_outlier_and_concurrent_trials():
    def get_score(planned):
        return 0.01 if planned.number == 1 else compute_score(planned)

    trials = simulate_search(
        AdaptiveSearch(create_study("bayesian", LARGE_SPACE, 12)),
        worker_count=2,
        get_score=get_score,
    )
    assert len({planned.hyperparameters for planned in trials}) == 12
    assert np.median([compute_score(trial) for trial in trials[6:]]) > np.median(
        [compute_score(trial) for trial in trials[:6]]
    )
    assert max(map(compute_score, trials)) > 0.89


def test_hyperband_promotes_the_best_and_a_failure_does_not_end_its_bracket():
    study = create_study("hyperband", LARGE_SPACE, 9, "seeds = [1, 2]")
    first = simulate_search(AdaptiveSearch(study))
    best_number = max(first, key=compute_score).number
    assert collections.Counter(trial.max_epochs for trial in first) == {1: 18, 3: 6, 9: 2}
    assert [trial.number for trial in first if trial.max_epochs == 9] == [best_number] * 2
    assert list_names(simulate_search(AdaptiveSearch(study), worker_count=5)) == list_names(first)

    trials = simulate_search(
        AdaptiveSearch(study),
        get_score=lambda trial: None if trial.number == best_number else compute_score(trial),
    )
    assert collections.Counter(trial.max_epochs for trial in trials) == {1: 18, 3: 6, 9: 2}
    assert {trial.max_epochs for trial in trials if trial.number == best_number} == {1}


@pytest.mark.parametrize("method", METHODS)
def test_resumed_and_extended_search_repeats_its_earlier_points(method):
    stopped = simulate_search(
        AdaptiveSearch(create_study(method, LARGE_SPACE, 8)), worker_count=2, max_trials=7
    )
    resumed = simulate_search(AdaptiveSearch(create_study(method, LARGE_SPACE, 9), stopped[::-1]))
    assert set(list_names(stopped)) <= set(list_names(resumed))
    assert len({planned.hyperparameters for planned in resumed}) == 9


def test_edited_space_keeps_the_earlier_points_that_it_contains():
    before = simulate_search(AdaptiveSearch(create_study("random", LARGE_SPACE, 20)))
    after = simulate_search(
        AdaptiveSearch(create_study("random", LARGE_SPACE.replace("0.9", "0.5"), 20), before)
    )
    assert [trial for trial in after if trial in before] == [
        trial for trial in before if trial.choices["dropout"] <= 0.5
    ]
    assert len(after) == 20
    assert max(planned.choices["dropout"] for planned in after) <= 0.5


def test_step_seed_and_factor_determine_the_trials():
    space = "compare.units = { min = 4, max = 70, step = 2, log = true }\n"
    space += "tune.dropout = { min = 0.1, max = 0.5, step = 0.2 }"

    def sample_trials(method, configuration_count, options=""):
        return simulate_search(
            AdaptiveSearch(create_study(method, space, f"{configuration_count}{options}"))
        )

    assert {tuple(planned.choices.values()) for planned in sample_trials("random", 99)} == {
        (units, dropout) for units in (4, 8, 16, 32, 64) for dropout in (0.1, 0.3, 0.5)
    }
    assert (
        sample_trials("random", 5)
        == sample_trials("random", 5, ", seed = 1")
        != sample_trials("random", 5, ", seed = 2")
    )
    assert {planned.max_epochs for planned in sample_trials("hyperband", 15, ", factor = 2")} == {
        2,
        3,
        5,
        9,
    }
