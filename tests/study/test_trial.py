import dataclasses

import pytest

from sentiment_search.study.trial import Hyperparameters, Trial

TRIAL = Trial(hyperparameters=Hyperparameters(), seed=1, data_digest="data")


def test_trial_key_is_stable_across_releases():
    assert TRIAL.key == "77215a24924b749b"


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 2},
        {"data_digest": "other"},
        {"vectors_digest": "vectors"},
        {"hyperparameters": Hyperparameters(dropout=0.1)},
        {"hyperparameters": Hyperparameters(clip_norm=0)},
    ],
)
def test_trial_key_depends_on_inputs_that_affect_the_result(change):
    assert dataclasses.replace(TRIAL, **change).key != TRIAL.key


def test_rng_seed_depends_on_configuration_and_seed_but_not_on_epochs():
    def get_rng_seed(**values):
        return dataclasses.replace(TRIAL, hyperparameters=Hyperparameters(**values)).rng_seed

    assert get_rng_seed(cell="gru") != get_rng_seed(epochs=9) == TRIAL.rng_seed
    assert dataclasses.replace(TRIAL, seed=2).rng_seed != TRIAL.rng_seed


def test_equivalent_hyperparameters_have_equal_keys():
    assert Hyperparameters(units=[8, 8]).key == Hyperparameters(units=8, depth=2).key
    assert Hyperparameters(clip_norm=2).key == Hyperparameters(clip_norm=2.0).key
