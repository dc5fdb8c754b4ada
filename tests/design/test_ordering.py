import pandas as pd

from sentiment_search.design.ordering import order_by_balance, order_tail_by_cost
from sentiment_search.design.planning import plan_trials
from tests import support


def test_levels_are_balanced_in_every_prefix_of_the_order():
    study = support.create_study(
        'seeds = [2, 1]\ndata.source = "imdb"\ntune.learning_rate = [0.1, 0.2]\n[compare]\n'
        'cell = ["simple_rnn", "lstm", "gru"]\ndepth = [1, 2, 3]\nbidirectional = [false, true]\n'
        "units = [8, 16]\n"
    )
    ordered = order_by_balance(study, plan_trials(study))
    assert sorted(trial.name for trial in ordered) == sorted(
        trial.name for trial in plan_trials(study)
    )
    assert [trial.seed for trial in ordered] == [2] * 72 + [1] * 72
    table = pd.DataFrame([trial.choices for trial in ordered])
    assert table["learning_rate"].tolist() == [0.1, 0.2] * 72
    for name in study.compare:
        counts = pd.get_dummies(table[name][::2]).cumsum()
        assert (counts.max(axis=1) - counts.min(axis=1)).max() <= 2


def test_tail_is_sorted_by_descending_cost_for_multiple_workers():
    planned = plan_trials(
        support.create_study(f'data.source = "imdb"\ncompare.depth = {list(range(1, 13))}')
    )
    assert order_tail_by_cost(planned, worker_count=1) == planned
    depths = [trial.hyperparameters.depth for trial in order_tail_by_cost(planned, worker_count=2)]
    assert depths == [*range(1, 10), 12, 11, 10]
