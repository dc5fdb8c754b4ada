import pandas as pd
import pytest

import sentiment_search as ss
from sentiment_search.cli.output import print_sweep_result, print_table
from sentiment_search.search.pipeline import SweepResult


@pytest.mark.parametrize(
    ("study_name", "trained_count", "expected"),
    [
        ("imdb", 24, "imdb: 24 trials, 24 trained in this sweep.\n"),
        ("quick", 29, "quick: 24 trials to compare. Over all stages, 29 trained in this sweep.\n"),
    ],
)
def test_sweep_result_distinguishes_compared_trials_from_all_stages(
    capsys, study_name, trained_count, expected
):
    counts = {"trials": 24, "trained": trained_count, "scored": 24, "failed": 0, "diverged": 0}
    result = SweepResult(**counts, out_of_time=False, winner=None, champion=None, remark="")
    print_sweep_result(ss.load_study(study_name), result)
    assert capsys.readouterr().out == expected


def test_print_table_aligns_wide_characters_and_does_not_interpret_text(capsys):
    print_table(pd.DataFrame({"[b]label": ["好评", "[/b]"], "text": [":smile:", "a\x1b[2J\nb"]}))
    assert capsys.readouterr().out.splitlines() == [
        "[b]label  text",
        "好评      :smile:",
        "[/b]      a [2J b",
    ]


def test_print_table_does_not_wrap_or_truncate(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("TERM", "dumb")
    monkeypatch.setenv("FORCE_COLOR", "1")
    text = "word " * 1000 + "end"
    print_table(pd.DataFrame({"text": [text], "id": ["7"]}), header=False)
    assert capsys.readouterr().out == f"{text}  7\n"
