import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest

import sentiment_search as ss
from sentiment_search.cli import main
from sentiment_search.tracking.server import find_free_port
from tests import support
from tests.support import invoke_cli

TABLE_LIBRARIES = {"numpy", "pandas", "pyarrow", "pydantic"}
HEAVY_LIBRARIES = TABLE_LIBRARIES | {
    *("h5py", "keras", "matplotlib", "mlflow", "numba", "ray", "rich", "scipy", "sklearn"),
    *("requests", "sqlalchemy", "tensorflow", "tomlkit", "xlsxwriter"),
}


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_sweep_prints_plain_progress_without_library_logs(swept):
    lines = swept.stderr.splitlines()
    expected_prefixes = (
        "Device: ",
        "  ",
        "[",
        "toy:",
        "Splitting",
        "Reading",
        "Training the linear",
    )
    assert [line for line in lines if not line.startswith(expected_prefixes)] == []
    assert "\x1b" not in swept.stderr
    assert sum(": epoch " in line for line in lines) == 36
    assert any("to go, about" in line and "best so far" in line for line in lines)
    assert "models:/toy@champion" in swept.stdout
    assert swept.stdout.endswith("\n".join(ss.summary(swept.study)) + "\n")


def test_results_prints_one_row_per_trial(swept):
    table = parse_csv(invoke_cli("results", "toy.toml", "--csv").stdout)
    assert len(table) == 12
    assert list(table[0])[:4] == ["trial", "status", "seed", "cell"]
    assert list(table[0])[-9:] == [
        *("val_accuracy", "val_loss", "parameters", "epochs_run"),
        *("train_seconds", "tokens_per_second", "run_id", "name", "compute_seconds"),
    ]
    _, champion, *others = invoke_cli("results", "toy.toml").stdout.splitlines()
    assert "trial, champion" in champion
    keys = [row["trial"] for row in table if not champion.startswith(row["trial"])]
    assert [line.split()[0] for line in others] == keys


def test_plan_needs_no_data_and_no_store():
    support.create_study('seeds = [1, 2]\ndata.source = "absent.csv"')
    result = support.run_python("-X", "importtime", "-m", "sentiment_search", "plan", "study.toml")
    assert "2 trials, 2 left to train" in result.stdout
    assert " pandas\n" in result.stderr
    assert " mlflow\n" not in result.stderr
    assert not Path("mlruns").exists()


def test_predict_escapes_formulas_in_csv(swept):
    texts = ["the plot was awful", '=HYPERLINK("x") superb', 'a,"b"\nc', "-1", "\udcff"]
    table = parse_csv(invoke_cli("predict", "toy.toml", "--", *texts).stdout)
    assert [row["text"] for row in table] == [texts[0], f"'{texts[1]}", *texts[2:4], "?"]
    assert table[0]["label"] == "bad"


def test_unreachable_server_error_omits_the_password(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{find_free_port()}")
    [line] = invoke_cli("results", "quick").stderr.splitlines()
    assert "Cannot open the MLflow store" in line
    assert "secret" not in line


def test_fetch_fills_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SENTIMENT_SEARCH_CACHE", str(tmp_path / "cache"))
    support.write_reviews("reviews.csv")
    support.write_vectors("vectors.txt", support.WORDS, 12)
    support.create_study(support.TOY_STUDY)
    assert str(tmp_path / "cache") in invoke_cli("fetch", "study.toml").stdout
    assert list(tmp_path.glob("cache/data/*/words/vectors-*/matrix.npy"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["report", "quick"], "Run `make sweep STUDY=quick`"),
        (["results", "quick"], "no sweep of quick"),
        (["predict", "quick", "text"], "no champion of quick"),
        (["sweep", "absent.toml"], 'no study "absent.toml"'),
        (["sweep", "study.toml"], "there is no file"),
        (["sweep", "quick", "--workers", "0"], "at least 1"),
    ],
)
def test_user_error_prints_one_line(arguments, message):
    support.create_study('data.source = "absent.csv"')
    result = invoke_cli(*arguments)
    assert (result.exit_code, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("arguments", "allowed_libraries"),
    [
        (["--help"], set()),
        (["predict", "toy", "superb"], {*TABLE_LIBRARIES, "h5py"}),
        (["predict", "toy"], {*TABLE_LIBRARIES, "h5py", "numba", "scipy"}),
        (["results", "toy"], TABLE_LIBRARIES),
        (["plan", "toy"], TABLE_LIBRARIES),
        (["report", "toy", "--out", "{tmp_path}"], HEAVY_LIBRARIES - {"keras", "tensorflow"}),
    ],
)
def test_command_imports_only_allowed_libraries(swept, tmp_path, arguments, allowed_libraries):
    script = (
        "import sys; from sentiment_search.cli import main\n"
        "main(standalone_mode=False); print(*sys.modules, file=sys.stderr)"
    )
    arguments = [argument.format(tmp_path=tmp_path) for argument in arguments]
    result = support.run_python("-c", script, *arguments, input="superb")
    assert result.returncode == 0, result.stderr
    modules = set(result.stderr.split())
    assert "click" in modules
    assert modules & HEAVY_LIBRARIES <= allowed_libraries


@pytest.mark.parametrize(
    "text",
    [
        """It's "fine" for $5, $$ ${HOME} $(shell touch injected) `touch injected`; #1 \\ 100%""",
        "-a\nb é",
        "",
    ],
)
def test_make_predict_passes_text_verbatim(text):
    # The real Makefile, with the install marked as done and a command that prints its arguments.
    for name in ("requirements/base.txt", "pyproject.toml", ".venv/base.installed"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    Path(".python-version").symlink_to(support.ROOT / ".python-version")
    Path(".venv/bin").mkdir()
    Path(".venv/bin/python").symlink_to(sys.executable)
    command = Path(".venv/bin/sentiment-search")
    command.write_text(f"#!{sys.executable}\nimport json, sys\nprint(json.dumps(sys.argv[1:]))")
    command.chmod(0o755)
    make = ["make", "--no-print-directory", "-f", support.ROOT / "Makefile", "predict", "GPU=0"]
    result = subprocess.run(
        [*make, "ARGS=", "STUDY=quick", f"TEXT={text}"], capture_output=True, text=True
    )
    assert json.loads(result.stdout) == ["predict", "quick", "--", text]
    assert not Path("injected").exists()


def test_predict_shows_confidence_and_runners_up_on_a_terminal(swept, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    main(["predict", "toy.toml", "the plot was superb"], standalone_mode=False)
    header, row = (line.split() for line in capsys.readouterr().out.splitlines())
    assert header == ["label", "confidence", "runners_up", "text"]
    assert (row[0], {row[2], row[4]}, row[-1]) == ("good", {"bad", "mixed"}, "superb")
    assert sum(float(row[i].rstrip("%,")) for i in (1, 3, 5)) == pytest.approx(100, abs=0.2)
