import pytest

import sentiment_search as ss
from sentiment_search import UserError
from sentiment_search.design.cost import TimeEstimator
from sentiment_search.design.planning import plan_trials
from sentiment_search.study.trial import Hyperparameters
from tests import support

IMDB = 'data.source = "imdb"\n'


def test_plan_is_the_product_of_configurations_tune_levels_and_seeds():
    study = support.create_study(
        IMDB + "seeds = [1, 2]\ncompare = { cell = ['lstm', 'gru'], depth = [1, 2, 3] }\n"
        "tune.learning_rate = [1e-3, 1e-2]\nfixed.units = 5"
    )
    trials = plan_trials(study)
    assert len({trial.name for trial in trials}) == len(trials) == 24
    assert trials[-1].name == "gru-3L-lr0.01-s2"
    assert trials[-1].hyperparameters == Hyperparameters(
        cell="gru", depth=3, learning_rate=0.01, units=5
    )


def test_named_configurations_override_fixed_and_may_give_a_width_per_layer():
    study = support.create_study(
        IMDB + "fixed.units = 5\n[[configuration]]\nname = 'one'\n"
        "[[configuration]]\nname = 'two'\nunits = [8, 4]"
    )
    assert [(t.name, t.hyperparameters.widths) for t in plan_trials(study)] == [
        ("one-s1", (5,)),
        ("two-s1", (8, 4)),
    ]


def test_duplicate_named_configurations_are_rejected():
    study = support.create_study(
        IMDB + "[[configuration]]\nname = 'a'\n[[configuration]]\nname = 'b'"
    )
    with pytest.raises(UserError, match='"a" and "b" are the same model'):
        plan_trials(study)


def test_oversized_grid_is_rejected_before_enumeration():
    levels = list(range(3, 1003))
    study = support.create_study(
        IMDB + f"compare = {{ units = {levels}, epochs = {levels}, vocab_size = {levels} }}"
    )
    with pytest.raises(UserError, match="1,000,000,000 trials"):
        plan_trials(study)


def test_quick_study_varies_six_factors_on_the_full_dataset():
    study = ss.load_study("quick")
    trials = [trial.hyperparameters for trial in plan_trials(study)]
    factors = ["cell", "bidirectional", "depth", "vocab_size", "embedding_dim", "embedding_init"]
    assert [len({getattr(t, factor) for t in trials}) for factor in factors] == [3, 2, 2, 2, 2, 2]
    assert len(trials) >= 24
    assert max(trial.embedding_dim for trial in trials) <= 50
    assert study.data.limit is None


def test_time_estimate_scales_with_measured_speed_and_pending_cost():
    small, large = Hyperparameters(units=16, epochs=2), Hyperparameters(units=128, epochs=2)
    estimators = [TimeEstimator(), TimeEstimator()]
    for estimator, hyperparameters in zip(estimators, (small, large), strict=True):
        estimator.add_pending_epochs(hyperparameters, 3 * hyperparameters.epochs)
    assert estimators[0].estimate_remaining_seconds(1) is None
    for estimator in estimators:
        estimator.record_duration(small, epochs=1, seconds=10)
    assert estimators[0].estimate_remaining_seconds(worker_count=2) == pytest.approx(30)
    assert estimators[1].estimate_remaining_seconds(worker_count=2) > 150


def test_fixed_hyperparameter_accepts_a_value_per_cell():
    text = 'data.source = "imdb"\ncompare.cell = ["simple_rnn", "gru"]\n'
    text += "fixed.learning_rate = { simple_rnn = 0.001, lstm = 0.002, gru = 0.003 }"
    assert [p.hyperparameters.learning_rate for p in plan_trials(support.create_study(text))] == [
        0.001,
        0.003,
    ]
    with pytest.raises(UserError, match="one for each of simple_rnn, lstm, gru"):
        support.create_study(text.replace("lstm = 0.002,", ""))
    with pytest.raises(UserError, match="learning_rate should be greater than 0"):
        support.create_study(text.replace("0.002", "0"))
