"""`init`, and a study of a user's data from end to end."""

import csv
import random
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

import sentiment_search as ss
from sentiment_search.tracking.study_record import read_study
from tests import support
from tests.support import invoke_cli


def generate_chinese_reviews(row_count, seed=0):
    """Imbalanced reviews of 40 products. One character gives the class, with 8% label noise."""
    generator, rows = random.Random(seed), []
    for index in range(row_count):
        label = "差评" if index % 7 == 0 else "好评"
        keyword = "烂" if (label == "差评") != (generator.random() < 0.08) else "棒"
        text = generator.choices("这部电影的演员很是我看了", k=12)
        text.insert(generator.randrange(12), keyword)
        rows.append((f"product-{index % 40}", "".join(text), label))
    return pd.DataFrame(rows, columns=["产品", "内容", "评价"])


def test_init_prints_the_data_profile_and_writes_a_valid_study():
    Path("in").mkdir()
    rows = [("Review", "Sentiment"), *support.generate_reviews(), ("", "good")]
    with Path("in/reviews.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows(rows)
    stdout = invoke_cli("init", "studies/mine", "--data", "in/reviews.csv").stdout
    for expected in (
        "300 texts in 3 classes",
        'text = "Review"',
        "33.3%",
        "longest 26",
        "line 302",
    ):
        assert expected in stdout
    study = ss.load_study("studies/mine.toml")
    assert (study.data.source, study.metric) == ("../in/reviews.csv", "accuracy")
    assert study.compare["embedding_init"] == ["random", "glove"]
    assert f": {ss.plan(study).total} trials" in stdout
    assert "exists" in invoke_cli("init", "studies/mine").stderr
    assert ss.init("plain").data.source == "imdb"


def test_init_does_not_count_the_test_file_as_training_data():
    support.write_reviews("train.csv")
    support.write_reviews("test.csv", [(f"superb {index}", "good") for index in range(200)])
    stdout = invoke_cli("init", "mine", "--data", "train.csv", "--test", "test.csv").stdout
    assert "train.csv: 300 texts in 3 classes, besides the test set." in stdout
    assert "200 to test" in stdout
    assert ss.load_study("mine").metric == "accuracy"  # only the test file is imbalanced


def test_init_escapes_column_names_and_its_examples_are_valid_when_uncommented():
    column = 'a "b" \\ \x7f\x1b é'
    frame = pd.DataFrame(support.generate_reviews(), columns=[column, "label"])
    study = ss.init("mine", frame, text=column)
    assert study.data.text == column
    edited = support.create_study(re.sub(r"(?m)^# (?=depth|log_text|learning)", "", study.written))
    assert (edited.compare["depth"], edited.data.log_text) == ([1, 2], True)
    assert list(edited.tune) == ["learning_rate"]


def test_init_plans_fewer_trials_and_epochs_for_more_data():
    def count_trials_and_epochs(count):
        texts = [f"{n} {'the film was long ' * 150}" for n in range(count)]
        study = ss.init(f"s{count}", pd.DataFrame({"text": texts, "label": np.arange(count) % 2}))
        return ss.plan(study).total, study.fixed["epochs"]

    small, large = count_trials_and_epochs(100), count_trials_and_epochs(5000)
    assert small[0] > large[0] >= 6
    assert small[1] > large[1]


def test_init_leaves_no_file_for_invalid_data():
    with pytest.raises(ss.UserError, match='Every text has the label "x"'):
        ss.init("one", pd.DataFrame({"text": ["a", "b"], "label": ["x", "X"]}))
    assert not list(Path().iterdir())


def test_imbalanced_grouped_chinese_data_with_custom_vectors_end_to_end():
    frame = generate_chinese_reviews(700)
    default_study = ss.init("shop", frame, group="产品", label="评价")
    assert (default_study.metric, default_study.fixed["class_weight"]) == ("macro_f1", "balanced")
    support.write_vectors("zh.vec", "烂棒这", 8)
    study = support.create_study(
        """
        metric = "macro_f1"
        data = { source = "absent.csv", label = "评价", group = "产品" }
        compare = { embedding_init = ["random", "zh.vec"], class_weight = ["none", "balanced"] }
        fixed = { units = 8, embedding_dim = 8, learning_rate = 0.02, epochs = 3 }
        """
    )
    champion = ss.sweep(study, frame, workers=1).champion
    record, results = read_study("study"), ss.results(study)
    assert results["val_macro_f1"].is_monotonic_decreasing
    assert champion.val_score == results["val_macro_f1"][0] != champion.val_accuracy
    curve = record.client.get_metric_history(champion.run_id, "epoch_val_macro_f1")
    assert champion.val_score == max(point.value for point in curve)
    predictions = pd.read_csv(
        record.download_artifacts(champion.run_id, Path("run")) / "test_predictions.csv"
    )
    predicted = predictions.filter(like="p_").to_numpy().argmax(axis=1)
    assert champion.test_score == pytest.approx(
        f1_score(predictions["class"], predicted, average="macro")
    )
    assert predictions["group"].nunique() == 4

    page = ss.write_report(study).read_text("utf-8")
    for expected in (
        "macro-F1",
        "majority class scores",
        "have a vector in zh.vec",
        "Low coverage",
    ):
        assert expected in page
    with closing(sqlite3.connect("mlruns/mlflow.db")) as store:
        stored_bytes = "".join(store.iterdump()).encode()
    stored_bytes += b"".join(
        f.read_bytes()
        for directory in ("mlruns", "reports")
        for f in Path(directory).rglob("*.*")
        if f.is_file()
    )
    for private_text in (*frame["内容"][::7], "product-"):
        assert private_text.encode() not in stored_bytes
        assert private_text.encode("unicode_escape") not in stored_bytes

    model = ss.load_best(study)
    assert model.predict(["我看了很烂的电影", "这部电影很棒"])["label"].tolist() == ["差评", "好评"]
    generate_chinese_reviews(200, seed=1).to_excel("new.xlsx", index=False)
    assert "on 200 texts" in invoke_cli("evaluate", "study", "--file", "new.xlsx").stdout
    assert (
        len(invoke_cli("predict", "study", "--file", "new.xlsx", "--text", "内容").stdout.split())
        == 201
    )
