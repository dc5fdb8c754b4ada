"""What each stage trains and records, and what `plan` expects of a sweep."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import sentiment_search as ss
from sentiment_search.data.dataset import Dataset
from sentiment_search.tracking.client import create_client
from sentiment_search.tracking.study_record import read_study
from tests import support

pytestmark = [pytest.mark.xdist_group("stages"), pytest.mark.usefixtures("_shared_pool")]

SMALL_STUDY = """
data.source = "reviews.csv"
fixed = { units = 8, learning_rate = 0.02, epochs = 2 }
"""
HYPERBAND = """
data.source = "reviews.csv"
compare.units = { min = 3, max = 9 }
tune.learning_rate = { min = 0.002, max = 0.02, log = true }
fixed = { epochs = 3, embedding_dim = 8, schedule = "linear", dropout = 0.1 }
search = { method = "hyperband", configurations = 3, finalists = 2, refit = true }
"""


def test_sweep_trains_only_missing_trials():
    support.write_reviews("reviews.csv")
    study = support.create_study(SMALL_STUDY)
    first = ss.sweep(study)
    repeated = ss.sweep(study)
    assert (first.trained, repeated.trained, repeated.champion) == (1, 0, first.champion)

    study = support.create_study("seeds = [2, 1]\n" + SMALL_STUDY)
    assert ss.plan(study).trials["status"].tolist() == ["waiting", "finished"]
    assert ss.plan(study).seconds_left > 0
    second = ss.sweep(study)
    assert (second.trials, second.trained) == (2, 1)
    assert second.winner.trial == ss.results(study)["trial"][0]


def test_report_includes_texts_only_with_log_text_and_keeps_edited_files():
    # The labels are unrelated to the texts, so many predictions are wrong.
    rows = [(text, "ab"[n % 2]) for n, (text, _) in enumerate(support.generate_reviews())]
    support.write_reviews("reviews.csv", rows)

    def contains_texts(directory):
        paths = [*Path(directory).rglob("mistakes.*"), *Path(directory).rglob("index.html")]
        content = "".join(path.read_text("utf-8") for path in paths)
        return any(text in content for text, _ in rows)

    ss.sweep(logging_study := support.create_study("data.log_text = true\n" + SMALL_STUDY))
    ss.write_report(logging_study, "out")
    assert contains_texts("out")
    ss.write_report(private_study := support.create_study(SMALL_STUDY), "out")
    assert not contains_texts("out")
    assert not contains_texts("mlruns")

    Path("out/trials.csv").write_text("edited")
    with pytest.raises(
        ss.UserError, match=r"no report wrote, or that were edited since: trials\.csv"
    ):
        ss.write_report(private_study, "out")
    assert Path("out/trials.csv").read_text() == "edited"


def test_hyperband_is_followed_by_finalists_and_refit_and_promote_overrides_the_winner():
    support.write_reviews("reviews.csv")
    study, client = support.create_study(HYPERBAND, "v1.0"), create_client()
    champion = ss.sweep(study).champion
    results, record = ss.results(study), read_study("v1.0")
    assert sorted(results["epochs_run"]) == [1, 1, 3]
    promoted = client.get_run(results.query("epochs_run == 3")["run_id"].item())
    assert promoted.data.metrics["initial_epoch"] == 1
    assert len(client.get_metric_history(promoted.info.run_id, "epoch_loss")) == 3

    finalists, refit = record.finalists, record.follow_up_trials.query("role == 'refit'").iloc[0]
    assert set(finalists["learning_rate"]) == set(results["learning_rate"][:2])
    assert finalists["seed"].value_counts().to_dict() == {1001: 2, 1002: 2}
    means = finalists.groupby("configuration_key")["val_accuracy"].mean()
    assert means[champion.configuration_key] == means.max() == champion.mean_val_score
    original = finalists.set_index(["configuration_key", "seed"]).loc[
        champion.configuration_key, refit["seed"]
    ]
    assert (champion.run_id, refit["epochs_run"]) == (refit["run_id"], original["best_epoch"])
    inherited_columns = ["val_accuracy", "val_loss", "temperature"]
    assert refit[inherited_columns].tolist() == original[inherited_columns].tolist()
    assert client.get_metric_history(refit["run_id"], "epoch_val_accuracy") == []
    model_card = client.get_model_version("v1.0", "1").description
    for expected in (
        "270 labelled texts",
        "`units = ",
        f"{champion.test_accuracy:.2%}",
        "## Limits",
    ):
        assert expected in model_card
    page = ss.write_report(study).read_text("utf-8")
    assert "called finalists" in page
    assert "Scores by learning_rate" in page

    worst_key = results["trial"].iloc[-1]
    user_choice = ss.promote(study, worst_key)
    assert (user_choice.trial, user_choice.version) == (worst_key, 2)
    result = ss.sweep(study)
    assert (result.trained, result.champion, ss.plan(study).left) == (0, user_choice, 0)
    assert result.winner.uri == "models:/v1.0@challenger"
    assert "chosen with promote" in result.remark
    assert ss.promote(study, champion.name).version == 1


def test_prune_keeps_all_scores_and_a_pruned_winner_is_retrained(swept, tmp_path, monkeypatch):
    original_paths = sorted(swept.directory.rglob("*"))
    monkeypatch.chdir(shutil.copytree(swept.directory, tmp_path / "a%20copy 100%?"))
    study = ss.load_study("toy.toml")
    results = ss.results(study)
    assert ss.prune(study, keep=1).models == 6
    assert len(list(tmp_path.rglob("mlflow.db"))) == 1
    assert sorted(swept.directory.rglob("*")) == original_paths  # only the copy has changed
    assert len(list(tmp_path.rglob("artifacts/model/model.weights.h5"))) == 6
    pd.testing.assert_frame_equal(ss.results(study), results)
    pruned = read_study("toy").trials.dropna(subset="pruned").iloc[0]
    with pytest.raises(ss.UserError, match="was pruned"):
        ss.load_trial(study, pruned["trial"])

    one_cell_study = support.TOY_STUDY.replace('"simple_rnn", "lstm", "gru"', f'"{pruned["cell"]}"')
    study = support.create_study(
        one_cell_study.replace('"random", "glove"', f'"{pruned["embedding_init"]}"'), "toy"
    )
    assert ss.sweep(study).trained == 2
    retrained = ss.results(study).set_index("trial").loc[pruned["trial"]]
    assert retrained["val_loss"] == pruned["val_loss"]
    assert ss.load_trial(study, pruned["trial"]).classes == ["bad", "good", "mixed"]


def test_plan_and_sweep_agree_after_each_change_of_inputs(monkeypatch):
    support.write_reviews("reviews.csv")
    support.write_vectors("vectors.txt", support.WORDS, 4)
    study = support.create_study("""
        data = { source = "reviews.csv", glove = "vectors.txt" }
        search.baseline = false
        compare.embedding_init = ["random", "glove"]
        fixed = { units = 2, embedding_dim = 4, epochs = 1 }
    """)

    def assert_sweep_trains(expected_count, expected_reason=None):
        events = []
        assert ss.plan(study).left == expected_count
        assert ss.sweep(study, listener=events.append).trained == expected_count
        messages = [getattr(event, "text", "") for event in events]
        explanations = [text for text in messages if "are trained" in text]
        assert [expected_reason in text for text in explanations] == [True] * bool(expected_reason)

    assert_sweep_trains(2)
    support.write_reviews("reviews.csv", support.generate_reviews(seed=3))
    assert_sweep_trains(2, "texts, labels or split differ")
    support.write_reviews("reviews.csv")
    assert_sweep_trains(0)
    support.write_vectors("vectors.txt", support.WORDS[::-1], 4)
    assert_sweep_trains(1, "word vectors differ")
    # As after an upgrade from a release that withheld no words.
    monkeypatch.setattr(Dataset, "has_withheld_words", lambda *_: True)
    assert_sweep_trains(2, "an earlier release kept possibly private words")

    Path("reviews.csv").unlink()
    assert ss.plan(study).left == 0  # without its data, that of the last sweep is assumed


def test_adaptive_search_lists_the_trials_of_its_present_vectors():
    support.write_reviews("reviews.csv")
    study = support.create_study("""
        data = { source = "reviews.csv", glove = "vectors.txt" }
        search = { method = "random", configurations = 1, baseline = false }
        compare.units = [2, 3]
        fixed = { embedding_init = "glove", embedding_dim = 4, epochs = 1 }
    """)
    keys = []
    for words in (support.WORDS, support.WORDS[::-1], support.WORDS):
        support.write_vectors("vectors.txt", words, 4)
        ss.sweep(study)
        keys.append(ss.results(study)["trial"].item())
    assert keys[0] == keys[2] != keys[1]
