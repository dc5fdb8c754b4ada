"""The aliases after real sweeps. Each test has its own copy of a project with a champion."""

import contextlib
import shutil
import subprocess
from pathlib import Path

import pytest

import sentiment_search as ss
from sentiment_search.data.deduplication import compute_fingerprints
from sentiment_search.execution.pool import DeadlineExceededError
from sentiment_search.tracking import layout
from sentiment_search.tracking.client import create_client
from sentiment_search.tracking.registry import Registry
from tests import support

pytestmark = pytest.mark.xdist_group("aliases")

ACCOUNT_NUMBERS = [f"{4000_0000_0000_0000 + 7919 * index}" for index in range(10)]
RARE_WORDS = [*ACCOUNT_NUMBERS, "unique"]
ROWS = [
    (f"{text} {RARE_WORDS[index]}" if index < len(RARE_WORDS) else text, label)
    for index, (text, label) in enumerate(support.generate_reviews(400))
]
GOOD_RATE, POOR_RATE = 0.03, 1e-5


def run_sweep(data_keys="", learning_rate=GOOD_RATE, seeds=(1,), **options):
    study = support.create_study(f"""
        seeds = {list(seeds)}
        search.baseline = false
        fixed = {{ units = 8, epochs = 4, learning_rate = {learning_rate}, bidirectional = false }}
        [data]
        source = "reviews.csv"
        {data_keys}
    """)
    return ss.sweep(study, **options)


def get_aliases():
    aliases = create_client().get_registered_model("study").aliases
    return {alias: int(version) for alias, version in aliases.items()}


@pytest.fixture(scope="module")
def original_project(tmp_path_factory, _shared_pool):
    """A directory with a poor model as version 1 and a good one as version 2, and both results."""
    with contextlib.chdir(directory := tmp_path_factory.mktemp("project")):
        support.write_reviews("reviews.csv", ROWS)
        return directory, run_sweep(learning_rate=POOR_RATE), run_sweep()


@pytest.fixture(autouse=True)
def study(original_project, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original_project[0], tmp_path / "project"))
    return ss.load_study("study")


def test_first_winner_is_champion_until_a_better_one_replaces_it(original_project):
    _, first, second = original_project
    assert first.champion.version == 1
    assert (second.champion, second.remark, get_aliases()) == (second.winner, "", {"champion": 2})
    assert "Nothing new was registered" in run_sweep().remark


def test_evaluate_excludes_training_texts(study):
    model, train = ss.load_best(study), ss.load_texts(study, "train")
    scores = ss.evaluate(model, "reviews.csv")
    assert (scores.trained_on, scores.texts) == (len(train), len(ROWS) - len(train))
    with pytest.raises(ss.UserError, match="trained on"):
        ss.evaluate(model, train.assign(text=train["text"].str.upper() + "!"))


def test_word_of_a_single_text_is_neither_stored_nor_exported(study):
    export_directory = ss.export(study, "exported")
    paths = [*Path("mlruns").rglob("*"), *export_directory.rglob("*")]
    content = b"".join(path.read_bytes() for path in paths if path.is_file())
    assert b"superb" in content
    assert [number for number in ACCOUNT_NUMBERS if number.encode() in content] == []
    assert "unique" not in ss.load_model(export_directory).vocabulary
    assert not list(export_directory.rglob(layout.FINGERPRINTS_FILE))


def test_worse_winner_is_challenger_and_subject_of_the_report(study):
    result = run_sweep(learning_rate=POOR_RATE)
    assert get_aliases() == {"champion": 2, "challenger": 1}
    assert result.remark.endswith(f"sentiment-search promote study.toml {result.winner.trial}")
    assert "not on this study's winner, but on version 2" in ss.summary(study)[-1]
    page = ss.write_report(study).read_text("utf-8")
    assert f"<strong>{result.winner.test_accuracy:.2%}</strong>" in page
    assert "models:/study@challenger" in page


def test_sweep_with_limit_keeps_the_champion():
    assert "only a sample" in run_sweep("limit = 200").remark
    assert get_aliases() == {"champion": 2, "challenger": 3}


def test_models_of_different_data_are_compared_on_texts_unseen_by_the_champion():
    support.write_reviews("reviews.csv", ROWS + support.generate_reviews(100, seed=5))
    result = run_sweep("validation = 0.4", POOR_RATE)
    study = ss.load_study("study")
    seen = set(ss.load_best(study).training_fingerprints)
    texts = ss.load_texts(study, "validation")["text"]
    unseen_count = sum(fingerprint not in seen for fingerprint in compute_fingerprints(texts))
    assert 30 < unseen_count < len(texts)
    assert f"on the same {unseen_count} validation texts" in result.remark
    assert get_aliases()["champion"] == 2


def test_models_with_different_classes_are_not_compared():
    support.write_reviews("reviews.csv", [(text, label[:2]) for text, label in ROWS])
    assert "cannot be compared, since its classes" in run_sweep().remark


def test_better_winner_replaces_the_champion_only_once_its_sweep_is_complete():
    swapped_labels = {"good": "bad", "bad": "good", "mixed": "mixed"}
    rows = [(text, swapped_labels[label]) for text, label in support.generate_reviews(seed=8)]
    support.write_reviews("reviews.csv", rows)

    def time_out_after_first_trial(event):
        if getattr(event, "result", None):
            raise DeadlineExceededError

    assert "is unfinished" in run_sweep(seeds=[1, 2], listener=time_out_after_first_trial).remark
    assert get_aliases() == {"champion": 2, "challenger": 3}
    result = run_sweep(seeds=[1, 2])
    assert get_aliases() == {"champion": result.winner.version}


def test_rollback_in_mlflow_is_kept_and_reading_it_writes_nothing():
    client = create_client()
    client.set_registered_model_alias("study", "champion", "1")
    tags = client.get_registered_model("study").tags
    assert Registry(client, "study").find_alias_holder().sweep_choice is None
    assert client.get_registered_model("study").tags == tags

    assert "chosen with promote or in MLflow" in run_sweep().remark
    assert get_aliases() == {"champion": 1, "challenger": 2}
    client.set_registered_model_alias("study", "champion", "2")
    assert "chosen with promote or in MLflow" in run_sweep(learning_rate=POOR_RATE).remark


def test_user_registered_champion_is_kept_until_its_alias_is_deleted(study):
    client = create_client()
    Path("custom").mkdir()
    version = client.create_model_version("study", Path("custom").resolve().as_uri()).version
    client.set_registered_model_alias("study", "champion", version)
    assert (run_sweep().champion, get_aliases()["champion"]) == (None, int(version))
    assert f"but on version {version}." in ss.summary(study)[-1]
    assert ss.prune(study).models == 1  # the poor one, which the study file no longer has
    with pytest.raises(ss.UserError, match="not a model from a sweep"):
        ss.load_best(study)

    client.delete_registered_model_alias("study", "champion")
    assert run_sweep().champion.version == 2


def test_second_study_file_with_the_same_name_is_rejected_until_the_first_is_gone():
    Path("copy").mkdir()
    for name in ("study.toml", "reviews.csv"):
        shutil.copy(name, "copy")
    copy = ss.load_study("copy/study.toml")
    for function in (ss.sweep, ss.load_best, ss.results, ss.plan, ss.write_report):
        with pytest.raises(ss.UserError, match=r"belongs to .*study.toml.* Rename this file"):
            function(copy)
    Path("study.toml").unlink()
    assert ss.sweep(copy).trained == 0


def test_command_in_the_error_restores_a_deleted_experiment(study):
    client = create_client()
    client.delete_experiment(client.get_experiment_by_name("study").experiment_id)
    with pytest.raises(ss.UserError, match="was deleted") as error:
        ss.sweep(study)
    subprocess.run(str(error.value).split("`")[1], shell=True, check=True, cwd="/")
    assert client.get_experiment_by_name("study").lifecycle_stage == "active"
