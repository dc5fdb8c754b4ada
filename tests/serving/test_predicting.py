"""Prediction with a champion: through the API and the CLI, exported, and served over HTTP."""

import csv
import io
import json
import os
import shutil
import stat
import subprocess
import sys
import urllib.request
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import psutil
import pytest
import tensorflow as tf
from keras.src.backend.tensorflow import rnn

import sentiment_search as ss
from sentiment_search.data.tables.formats import read_chunks
from sentiment_search.data.tables.notes import ReadNotes
from sentiment_search.model.keras_model import build_model
from sentiment_search.serving.export import write_saved_model
from sentiment_search.study.trial import Hyperparameters
from sentiment_search.tracking.server import find_free_port
from sentiment_search.training.artifacts import save_model
from tests import support
from tests.support import invoke_cli

pytestmark = pytest.mark.xdist_group("exported")

TEXTS = ["the film was superb", "an awful plot", "", "😀", "very dull " * 50_000]
TENSORFLOW_ONLY_SCRIPT = """
import json, sys
sys.modules["sentiment_search"] = sys.modules["mlflow"] = None  # any import of them now fails
import keras, tensorflow as tf
model = tf.saved_model.load("saved_model")
served = model.signatures["serving_default"](tf.constant(json.load(sys.stdin)))
print(json.dumps({
    "labels": [label.decode() for label in served["label"].numpy()],
    "probabilities": served["probabilities"].numpy().tolist(),
    "parameters": keras.saving.load_model("model.keras").count_params(),
}))
"""


@pytest.fixture(scope="module")
def exported(_swept_project, tmp_path_factory):
    """The directory of the exported toy champion. Its store has been deleted."""
    root = tmp_path_factory.mktemp("exported")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(shutil.copytree(_swept_project.directory, root / "project"))
        assert invoke_cli("export", "toy", "--out", root / "model").stdout == f"{root / 'model'}\n"
        assert "is not empty" in invoke_cli("export", "toy", "--out", root / "model").stderr
    shutil.rmtree(root / "project")
    return root / "model"


def parse_csv(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def test_exported_model_predicts_without_this_package(exported):
    model = ss.load_model(exported)
    expected = model.predict(TEXTS)
    assert expected["label"].tolist()[:2] == ["good", "bad"]
    result = support.run_python("-c", TENSORFLOW_ONLY_SCRIPT, input=json.dumps(TEXTS), cwd=exported)
    assert result.returncode == 0, result.stderr
    actual = json.loads(result.stdout)
    assert actual["labels"] == expected["label"].tolist()
    assert actual["parameters"] == model.model.count_params()
    np.testing.assert_allclose(actual["probabilities"], expected.drop(columns="label"), atol=1e-5)
    assert all("==" in line for line in (exported / "requirements.txt").read_text().split())
    assert "## Scores" in (exported / "README.md").read_text("utf-8")


def test_export_to_a_full_disk_raises_user_error_and_leaves_no_files(swept, tmp_path, monkeypatch):
    monkeypatch.setattr(tf.saved_model, "save", lambda *_, **__: tf.io.write_file("/dev/full", "x"))
    with pytest.raises(ss.UserError, match=r"The disk is full, at .*model\. Nothing was exported"):
        ss.export(swept.study, tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_mlflow_serves_the_champion_over_http(swept):
    port = find_free_port()
    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", "models:/toy@champion"]
    command += ["--env-manager", "local", "--host", "127.0.0.1", "--port", str(port)]
    environment = os.environ | {
        "MLFLOW_TRACKING_URI": "sqlite:///mlruns/mlflow.db",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    with support.start_process(command, env=environment) as server:
        expected = ss.load_best(swept.study).predict(TEXTS)
        support.wait_until(lambda: server.poll() is not None or support.is_port_open(port))
        records = [{"id": f"a{number}", "text": text} for number, text in enumerate(TEXTS)]
        for body in (
            {"inputs": TEXTS},
            {"inputs": {"text": TEXTS}},
            {"instances": TEXTS},
            {"dataframe_records": records},
            {"dataframe_split": {"data": [[text] for text in TEXTS]}},
        ):
            request = urllib.request.Request(
                f"http://127.0.0.1:{port}/invocations",
                json.dumps(body).encode(),
                {"Content-Type": "application/json"},
            )
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request
            ) as response:
                served = pd.DataFrame(json.load(response)["predictions"])
            pd.testing.assert_frame_equal(served, expected, atol=1e-5)


def test_predict_preserves_order_and_index_for_each_input_type(exported):
    texts, index = ["superb", "so awful"], [7, 3]
    frame = pd.DataFrame({"id": ["awful", "superb"], "text": texts}, index)
    pyfunc = mlflow.pyfunc.load_model(str(exported))
    assert list(pyfunc.input_example) == ["text"]
    for model in (pyfunc, ss.load_model(exported)):
        for inputs in (texts, np.array(texts), {"text": texts}, frame.to_dict("records")):
            assert model.predict(inputs)["label"].tolist() == ["good", "bad"]
        for inputs in (frame, frame["text"].rename("review"), pd.DataFrame(texts, index)):
            assert model.predict(inputs)["label"].to_dict() == {7: "good", 3: "bad"}
        assert model.predict("superb")["label"].tolist() == ["good"]
        with pytest.raises(ValueError, match='Name one column "text"'):
            model.predict(frame.rename(columns={"text": "body"}))


def test_documented_mlflow_evaluate_example_gives_the_same_accuracy(exported):
    docs = (support.ROOT / "docs/models.md").read_text("utf-8")
    [example] = [code for code in docs.split("```") if "mlflow.models.evaluate(" in code]
    frame = pd.DataFrame(support.generate_reviews(60, seed=4), columns=["text", "label"])
    script = example.removeprefix("python").replace("models:/quick@champion", str(exported))
    frame.to_csv("labelled-reviews.csv", index=False)
    result = support.run_python("-c", script)
    assert (
        float(result.stdout.split()[-1]) == ss.evaluate(ss.load_model(exported), frame).accuracy
    ), result.stderr


@pytest.mark.parametrize(
    ("content", "options", "texts"),
    [
        ('text\nsuperb\n\n""\nawful\n', [], ["superb", "", "", "awful"]),
        ("id,text\n1,superb\n,\n\n3,\n", [], ["superb", "", ""]),
        (
            "a1,Superb film\na2,it was so awful\n",
            ["--text", "2"],
            ["Superb film", "it was so awful"],
        ),
    ],
)
def test_predict_outputs_one_row_per_input_row(exported, content, options, texts):
    Path("new.csv").write_text(content)
    result = invoke_cli("predict", "--model", exported, "--file", "new.csv", *options)
    assert [row[-1] for row in parse_csv(result.stdout)[1:]] == texts


def test_formula_escaping_is_csv_only_and_does_not_change_predictions(exported):
    texts = [
        "@shop superb",
        "=1+1 awful",
        "'-dull",
        " +moving ",
        "\tuneven",
        "bell\x07 _x0041_",
        "007",
    ]
    Path("new.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))
    first = invoke_cli("predict", "--model", exported, "--file", "new.jsonl", "--out", "first.csv")
    assert "no spreadsheet runs them as formulas: 4." in first.stderr
    second_rows = parse_csv(
        invoke_cli("predict", "--model", exported, "--file", "first.csv").stdout
    )[1:]
    assert [row[:4] for row in second_rows] == [row[4:8] for row in second_rows]
    for name in ("a.parquet", "a.jsonl", "a.xlsx"):
        assert (
            invoke_cli("predict", "--model", exported, "--file", "new.jsonl", "--out", name).output
            == ""
        )
        [table] = read_chunks(Path(name), ReadNotes(name))
        assert table["text"].tolist() == texts


def test_predict_out_follows_a_symbolic_link_and_keeps_permissions(exported):
    target, link = Path("private.csv"), Path("link.csv")
    target.touch(0o600)
    link.symlink_to(target)
    invoke_cli("predict", "--model", exported, "superb", "--out", link)
    assert link.is_symlink()
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
    assert parse_csv(target.read_text())[1][0] == "good"


def test_predict_out_writes_into_a_named_pipe(exported):
    os.mkfifo("pipe.csv")
    with os.fdopen(os.open("pipe.csv", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        invoke_cli("predict", "--model", exported, "superb", "--out", "pipe.csv")
        assert parse_csv(pipe.read())[1][0] == "good"


def test_predict_preserves_row_order_and_columns_across_chunks(exported):
    reviews = support.generate_reviews(5000, seed=3)
    with Path("new.csv").open("w", newline="", encoding="utf-8-sig") as file:
        body = [(f"{n:05}", text, label, "NA") for n, (text, label) in enumerate(reviews)]
        csv.writer(file).writerows([("id", "review", "label", "id"), *body])
    header, *predictions = parse_csv(
        invoke_cli("predict", "--model", exported, "--file", "new.csv", "--text", "review").stdout
    )
    assert header == ["label", "p_bad", "p_good", "p_mixed", "id", "review", "input_label", "id"]
    assert [tuple(row[4:]) for row in predictions] == body
    accuracy = np.mean([row[0] == row[6] for row in predictions])
    stdout = invoke_cli(
        "evaluate", "--model", exported, "--file", "new.csv", "--text", "review"
    ).stdout
    assert accuracy > 0.9
    assert stdout.startswith(f"Accuracy: {accuracy:.2%} on 5,000 texts")


def test_stdin_is_read_as_lines_or_as_csv_with_text_option(exported):
    lines = invoke_cli("predict", "--model", exported, input='superb, "very"\r\n\r\nawful')
    assert [row[-1] for row in parse_csv(lines.stdout)] == ["text", 'superb, "very"', "", "awful"]
    table = invoke_cli("predict", "--model", exported, "--text", "b", input='a,b\n1,"so\nawful"\n')
    assert parse_csv(table.stdout)[1][::4] == ["bad", "1"]
    assert parse_csv(invoke_cli("predict", "--model", exported, input="").stdout) == [
        parse_csv(lines.stdout)[0]
    ]


def test_predict_streams_each_line_before_stdin_closes(exported):
    command = [sys.executable, "-m", "sentiment_search", "predict", "--model", exported]
    with psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        predictions = []
        for text, line_count in (("superb", 2), ("awful", 1)):
            print(text, file=child.stdin, flush=True)
            predictions += [child.stdout.readline().split(",")[0] for _ in range(line_count)]
        child.stdin.close()
        assert (predictions, child.wait()) == (["label", "good", "bad"], 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict", "--file", "absent.csv"], "absent.csv: No such file"),
        (
            ["predict", "--file", "unknown_label.csv", "--text", "review"],
            "Name the column with --text",
        ),
        (["predict", "--file", "latin.txt"], "latin.txt is not UTF-8"),
        (["evaluate", "--file", "unknown_label.csv"], 'line 3: the label "great" is not one'),
        (["predict", "--file", "empty.jsonl"], "empty.jsonl is empty."),
        (["predict", "--file", "headerless.csv"], "may be a header or a text"),
        (["predict", "--file", "no_text.csv"], 'no column is the text. Its columns are "id"'),
        (["predict", "--file", "unknown_label.csv", "--out", "unknown_label.csv"], "is the input"),
        (["predict", "x", "--out", "a.doc"], "must end in one of"),
        (["predict", "x", "--model", "."], "is not a model"),
    ],
)
def test_invalid_input_prints_one_error_line(exported, arguments, message):
    Path("unknown_label.csv").write_text("text,label\nsuperb,good\nmoving,great\n")
    Path("headerless.csv").write_text("a1,Lovely lamp\na2,The radio broke within a week\n")
    Path("no_text.csv").write_text(
        "id,date,sentiment\n0,2024-03-01,positive\n1,2024-03-02,negative\n"
    )
    Path("empty.jsonl").touch()
    Path("latin.txt").write_bytes("é".encode("latin-1"))
    result = invoke_cli(arguments[0], "--model", exported, *arguments[1:])
    assert (result.exit_code, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    assert message in line


def test_load_texts_returns_the_splits_of_the_sweep(swept):
    splits = [ss.load_texts(swept.study, split) for split in ("train", "validation", "test")]
    assert sorted(row for split in splits for row in map(tuple, split.to_numpy())) == sorted(
        support.generate_reviews()
    )
    accuracy = ss.evaluate(ss.load_best(swept.study), splits[-1]).accuracy
    assert f"{accuracy:.2%} on {len(splits[-1])} test texts set aside" in swept.stdout
    with pytest.raises(ss.UserError, match='"train", "validation" or "test"'):
        ss.load_texts(swept.study, "dev")


def test_saved_model_has_no_cudnn_kernel_when_a_gpu_is_available(tmp_path, monkeypatch):
    hyperparameters = Hyperparameters(units=2, embedding_dim=2)
    weights = support.create_trainer(hyperparameters).engine.get_weights()
    save_model(hyperparameters, weights, support.create_dataset(), np.zeros(1), tmp_path)
    model = build_model(hyperparameters, weights)
    model.save("model/model.keras")
    monkeypatch.setattr(rnn, "_is_gpu_available", lambda: True)
    traced = tf.function(model).get_concrete_function(tf.TensorSpec([None, None], tf.int32))
    assert b"CudnnRNN" in traced.graph.as_graph_def().SerializeToString()
    write_saved_model(tmp_path / "model", tmp_path / "served")
    assert b"CudnnRNN" not in (tmp_path / "served/saved_model.pb").read_bytes()


def test_numpy_classifier_matches_cpu_classifier(exported):
    texts = [*TEXTS, "lone \ud800 surrogate"]
    expected = ss.load_model(exported).predict(texts)
    predicted = ss.load_model(exported, use_kernels=False).predict(texts)
    pd.testing.assert_frame_equal(predicted, expected, atol=1e-5)
