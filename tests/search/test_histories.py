"""A property: whatever edits, kills and prunes precede it, a sweep ends like a first sweep."""

import contextlib
import functools
import itertools
import random

import pandas as pd
import pytest

import sentiment_search as ss
from sentiment_search.tracking.client import create_client
from tests import support
from tests.search.kills import sweep_until_killed

STUDY = """
data.source = "reviews.csv"
search.baseline = false
compare.cell = {cells}
fixed = {{ units = 4, embedding_dim = 4, epochs = 1, learning_rate = 0.05, dropout = {dropout} }}
[champion]
trials = 2
recipe = {{ learning_rate = {learning_rate}, epochs = 4 }}
tune.learning_rate = {{ min = 0.001, max = 5.0 }}
"""
# The tuning range is so wide that its random trial loses, and the recipe's trial wins.
VARIANTS = [
    {"cells": ["gru"], "dropout": 0.0, "learning_rate": 0.03},
    {"cells": ["gru"], "dropout": 0.0, "learning_rate": 0.05},
    {"cells": ["simple_rnn", "lstm"], "dropout": 0.95, "learning_rate": 0.001},  # a poor one
]
# This seed's history kills the first sweep during tuning, then sweeps the poor variant, and then
# alternates between the other two with prunes.
SEED, ROUND_COUNT = 7918, 5
KILL_POINTS = (
    *("create_run", "log_artifacts", "set_terminated", "set_tag"),
    *("create_model_version", "set_registered_model_tag", "set_registered_model_alias"),
)
COMPARED_COLUMNS = ["role", "name", "status", "val_accuracy", "val_loss"]


def write_study(variant_index, name="study"):
    return support.create_study(STUDY.format(**VARIANTS[variant_index]), name)


def read_results(study):
    """Return the trials of the comparison and the tuning, by key."""
    results = ss.results(study, all_roles=True).query("role in ['trial', 'tuning']")
    return results.set_index("trial")[COMPARED_COLUMNS].sort_index()


def read_aliases():
    """Return the tags of each alias's version, from MLflow alone."""
    client = create_client()
    return {
        alias: client.get_model_version("study", version).tags
        for model in client.search_registered_models("name = 'study'")
        for alias, version in client.get_registered_model(model.name).aliases.items()
    }


def predict_aliases(holder, winner):
    """Return each alias's trial by the documented rule, given the tags of the `holder`."""
    # Every final winner is a refit here, so any other holder is provisional.
    if not holder or holder["role"] != "refit" or holder["trial"] == winner.trial:
        return {"champion": winner.trial}
    if winner.val_score > float(holder["val_accuracy"]):
        return {"champion": winner.trial}
    return {"champion": holder["trial"], "challenger": winner.trial}


def kill_sweep(study, rng):
    method, call_counter = rng.choice(KILL_POINTS), itertools.count()
    call_index = rng.randrange(4 if "model" not in method else 2)
    sweep_until_killed(study, lambda name, _: name == method and next(call_counter) == call_index)


@pytest.mark.usefixtures("_shared_pool")
def test_sweep_after_any_history_equals_a_first_sweep():
    support.write_reviews("reviews.csv")

    @functools.cache
    def run_first_sweep(variant_index):
        study = write_study(variant_index, f"first-{variant_index}")
        return ss.sweep(study).winner, read_results(study)

    rng = random.Random(SEED)
    for round_index in range(ROUND_COUNT):
        for _ in range(rng.randint(1, 2)):
            variant_index = rng.randrange(len(VARIANTS))
            study = write_study(variant_index)
            if round_index == 0 or rng.random() < 0.5:
                kill_sweep(study, rng)
            if rng.random() < 0.5:
                with contextlib.suppress(ss.UserError):  # there is no sweep yet
                    ss.prune(study, keep=1)

        expected_winner, expected_results = run_first_sweep(variant_index)
        expected_aliases = predict_aliases(read_aliases().get("champion"), expected_winner)
        assert ss.sweep(study).winner.trial == expected_winner.trial
        pd.testing.assert_frame_equal(read_results(study), expected_results, check_exact=True)
        assert {alias: tags["trial"] for alias, tags in read_aliases().items()} == expected_aliases
        assert (ss.plan(study).left, ss.plan(study).tuning_left) == (0, 0)
