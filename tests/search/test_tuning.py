"""Studies with `[champion]`: the provisional champion, the tuning stage and recipe edits."""

from unittest.mock import Mock

import pandas as pd
import pytest
from click.testing import CliRunner
from mlflow import MlflowClient

import sentiment_search as ss
from sentiment_search.cli import main
from sentiment_search.events import Notice
from sentiment_search.tracking.client import create_client
from sentiment_search.tracking.evidence import read_evidence
from sentiment_search.tracking.registry import Registry
from sentiment_search.tracking.study_record import read_study
from tests import support
from tests.search.kills import sweep_until_killed

pytestmark = [pytest.mark.xdist_group("tuning"), pytest.mark.usefixtures("_shared_pool")]

STUDY = """
seeds = [1, 2]
data = { source = "reviews.csv", cross_validation = true }
compare.cell = ["simple_rnn", "gru"]
fixed = { units = 2, embedding_dim = 4, epochs = 1, learning_rate = 1e-4 }
[champion]
trials = 5
recipe = { units = 8, epochs = 4, learning_rate = 0.03 }
tune = { units = [8, 12], learning_rate = { min = 0.02, max = 0.05 } }
"""


@pytest.fixture(autouse=True)
def _write_reviews():
    support.write_reviews("reviews.csv")


def create_small_study(recipe="units = 8", data_keys=""):
    """One poor trial to compare, and one tuning trial, which has the recipe."""
    return support.create_study(f"""
        data = {{ source = "reviews.csv" {data_keys} }}
        search.baseline = false
        fixed = {{ units = 8, embedding_dim = 4, epochs = 2, learning_rate = 1e-4 }}
        [champion]
        trials = 1
        recipe = {{ learning_rate = 0.03, {recipe} }}
        tune = {{ units = [8, 12] }}
    """)


def get_tuning_trials(study):
    return ss.results(study, all_roles=True).query("role == 'tuning'")


def test_verdicts_and_provisional_champion_precede_tuning_and_refit():
    study, messages = support.create_study(STUDY), []

    def interrupt_at_tuning(event):
        if isinstance(event, Notice):
            messages.append(event.text)
            if event.text.startswith("Tuning: "):
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ss.sweep(study, listener=interrupt_at_tuning)
    assert any("The comparison has ended.\nUse: " in message for message in messages)
    assert ss.load_best(study).hyperparameters["units"] == 2
    assert (ss.plan(study).left, ss.plan(study).tuning_left) == (0, 5)
    effects = ss.effects(study)

    result = ss.sweep(study)
    assert (result.trials, result.trained, ss.plan(study).tuning_left) == (4, 5 + 1, 0)
    champion, record = result.champion, read_study("study")
    evidence, first = read_evidence(record), record.tuning.iloc[0]
    assert (first["units"], first["learning_rate"], first["epochs"]) == (8, 0.03, 4)
    assert set(record.tuning["role"]) == {"tuning"}
    assert set(record.tuning["cell"]) == {"simple_rnn" if effects["effect"][0] < 0.005 else "gru"}
    assert champion.original in set(record.tuning["trial"]) - {champion.trial}
    assert (champion.version, champion.test_score > 0.9) == (2, True)
    pd.testing.assert_frame_equal(ss.effects(study), effects)
    assert len(ss.results(study)) == 4
    lines = CliRunner().invoke(main, ["results", "study"]).stdout.splitlines()
    assert (len(lines), "refit, champion" in lines[1]) == (1 + 4 + 5 + 1, True)

    sizes = record.dataset.sizes
    assert len(evidence.cross_validation) == sizes["train"] + sizes["validation"]
    assert {traces.candidates.shape[1] for traces in evidence.traces.values()} == {270}
    assert (ss.write_report(study).parent / "parallel_coordinates.png").is_file()
    assert ss.sweep(study).champion == champion
    assert read_study("study").ended_trials.keys() == record.ended_trials.keys()


def test_final_winner_replaces_provisional_champion_after_kills():
    # With a limit, no winner replaces a champion that is not provisional.
    study = create_small_study(data_keys=", limit = 200")
    for should_kill in (
        lambda method, arguments: method == "create_run" and "-tuning-" in str(arguments),
        lambda method, arguments: method == "create_run" and "-refit-" in str(arguments),
        lambda method, _: method == "create_model_version",
        lambda method, _: method == "set_registered_model_alias",
    ):
        assert sweep_until_killed(study, should_kill)
        version = create_client().get_model_version_by_alias("study", "champion")
        assert (int(version.version), version.tags["provisional"]) == (1, "true")

    result = ss.sweep(study)
    assert (result.champion, result.champion.version, result.remark) == (result.winner, 2, "")
    assert "provisional" not in create_client().get_model_version("study", "2").tags


def test_edit_of_a_tuned_recipe_value_trains_a_trial_with_that_value():
    ss.sweep(create_small_study("units = 8"))
    study = create_small_study("units = 12")
    assert ss.plan(study).tuning_left == 1
    ss.sweep(study)
    assert get_tuning_trials(study)["units"].tolist() == [12]


def test_complete_tuning_of_format_1_is_not_started_again():
    ss.sweep(study := create_small_study())
    record, expected = read_study("study"), get_tuning_trials(study)
    plan = record.reader.find_run(record.run_id).tags["plan"]
    record.client.set_tag(record.run_id, "champion_search", f"{plan} bayesian-0a")
    record.client.set_tag(expected["run_id"].item(), "search", "bayesian-0a")
    assert not sweep_until_killed(study, lambda _, arguments: "champion_search" in arguments)
    pd.testing.assert_frame_equal(get_tuning_trials(study), expected)


def test_interrupted_promote_leaves_the_champion_as_the_sweeps_choice(monkeypatch):
    champion = ss.sweep(study := create_small_study()).champion
    monkeypatch.setattr(
        MlflowClient, "set_registered_model_alias", Mock(side_effect=KeyboardInterrupt)
    )
    with pytest.raises(KeyboardInterrupt):
        ss.promote(study, champion.trial)
    assert Registry(create_client(), "study").find_alias_holder().sweep_choice == champion


def test_names_and_pruned_winner_follow_a_restored_recipe():
    first = ss.sweep(create_small_study("dropout = 0.1")).winner
    [name] = get_tuning_trials(ss.load_study("study"))["name"]
    second = ss.sweep(study := create_small_study("dropout = 0.2")).winner
    assert get_tuning_trials(study)["name"].tolist() == [name]
    assert ss.promote(study, name).trial == second.original
    assert ss.prune(study, keep=1).models == 1

    result = ss.sweep(study := create_small_study("dropout = 0.1"))
    assert (result.trained, result.winner.trial) == (1, first.trial)
    assert ss.promote(study, name).trial == first.original
    assert get_tuning_trials(study)["trial"].tolist() == [first.original]
    assert ss.promote(study, first.name).trial == first.trial


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        (("units = 8, epochs", "units = 9, epochs"), "units = 9, which is outside its values"),
        (("trials = 5", "trails = 5"), 'Did you mean "trials"'),
        (("[8, 12]", "[8, 0]"), r"\[champion.tune\]: units should be"),
        (
            (", cross_validation = true }", '}\nsearch.method = "random"'),
            "follows a grid or a balanced design",
        ),
    ],
)
def test_invalid_champion_section_is_rejected(replacement, message):
    with pytest.raises(ss.UserError, match=message):
        support.create_study(STUDY.replace(*replacement))
