import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sentiment_search as ss
from sentiment_search.design.planning import plan_trials
from sentiment_search.study.schema import DataSection
from sentiment_search.study.trial import Hyperparameters
from tests import support

IMDB = 'data.source = "imdb"\n'
RANDOM_SEARCH = IMDB + 'search.method = "random"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            IMDB + "[compare]\nembeding_dim = [1]",
            'study.toml, [compare]: unknown key "embeding_dim". Did you mean "embedding_dim"?',
        ),
        ('[data]\nsorce = "imdb"', '[data]: unknown key "sorce". Did you mean "source"?'),
        (IMDB + "[comapre]", 'unknown key "comapre". Did you mean "compare"?'),
        ("seeds = [1]", "[data] is missing"),
        ('data = "imdb"', "data is a table"),
        (IMDB + "seeds = [1, 1]", "seeds has 1 twice"),
        (IMDB + "seeds = 3", "Write seeds = [3]"),
        (IMDB + "compare.cell = 'gru'", 'Write cell = ["gru"]'),
        (IMDB + "compare.cell = []", "cell is empty"),
        (IMDB + "compare.cell = ['LSTM']", '"simple_rnn", "lstm" or "gru", not "LSTM"'),
        (IMDB + "compare.depth = [true]", "depth should be of type integer, not true"),
        (IMDB + "compare.units = [[8, 4]]", "write [[configuration]] tables"),
        (IMDB + "fixed.dropout = 1.5", "dropout should be less than 1, not 1.5"),
        (IMDB + "fixed.learning_rate = nan", "learning_rate should be a finite number"),
        (IMDB + "fixed.epochs = [1, 2]", "move it to [compare]"),
        (IMDB + "fixed = { units = [8, 4], depth = 3 }", "2 widths, but depth is 3"),
        (IMDB + "fixed.depth = 1\ntune.depth = [2]", "depth is in [tune] and in [fixed]"),
        (IMDB + "search.method = 'balanced'", "needs a number"),
        (IMDB + "search.configurations = 4", 'set method = "balanced"'),
        (IMDB + "[[configuration]]\nunits = 4", "needs a name"),
        (IMDB + "[configuration]\nname = 'a'", "array of tables"),
        (IMDB + "data.test = 'x.csv'", 'Remove them for "imdb"'),
        ("[data\n", "line 1"),
        ('data.source = "C:\\Users\\a.csv"', "put the path in single quotes"),
        (IMDB + "fixed.embedding_init = 'Glove'", 'path of a file of vectors, not "Glove"'),
        (IMDB + "compare.metric = ['macro_f1']", "a study has one metric"),
        ('[data]\nsource = "imdb"\nmetric = "macro_f1"', "a study has one metric"),
        (IMDB + "metric = 'f1'", '"macro_f1", not "f1"'),
        (IMDB + "tune.dropout = { min = 0, max = 0.5 }", "dropout has a range. List its levels"),
        (RANDOM_SEARCH + "tune.dropout = { min = 0.5, max = 0.1 }", "min must be below max"),
        (
            RANDOM_SEARCH + "tune.dropout = { min = 0, max = 0.5, log = true }",
            "min must be above 0",
        ),
        (RANDOM_SEARCH + "tune.dropout = { min = 0, mux = 0.5 }", 'Did you mean "max"?'),
        (RANDOM_SEARCH + "tune.dropout = { min = 0, max = 2 }", "dropout should be less than 1"),
        (
            RANDOM_SEARCH + "compare.units = { min = 1.5, max = 9 }",
            "units should be of type integer",
        ),
        (
            RANDOM_SEARCH + "tune.units = { min = 1, max = 9 }\nfixed.units = 2",
            "in [tune] and in [fixed]",
        ),
        (IMDB + "search.method = 'hyperband'\ntune.epochs = [1, 2]", "Move epochs to [fixed]"),
    ],
)
def test_invalid_study_error_names_the_cause(text, message):
    with pytest.raises(ss.UserError) as error:
        support.create_study(text)
    assert message in str(error.value)


def test_missing_study_error_lists_shipped_studies():
    with pytest.raises(ss.UserError, match=r'no study "quik".*quick'):
        ss.load_study("quik")


def test_load_study_accepts_bom_and_crlf():
    Path("a.toml").write_bytes('\ufeffquestion = "Perché?"\r\ndata.source = "imdb"\r\n'.encode())
    assert ss.load_study("a.toml").question == "Perché?"


def test_resolve_path_accepts_backslashes_and_rejects_control_characters(tmp_path):
    study = support.create_study(IMDB)
    assert study.resolve_path("inner\\x.csv") == tmp_path / "inner/x.csv"
    with pytest.raises(ss.UserError, match="write / for each backslash"):
        study.resolve_path("data\train.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fixed.units = 4096\ncompare.depth = [1, 8]", "the limit is 1,000,000,000"),
        (
            f"seeds = {[*range(101)]}\nsearch = {{ method = 'random', configurations = 1000 }}\n"
            "tune.dropout = { min = 0, max = 0.5 }",
            "the limit is 100,000",
        ),
    ],
)
def test_study_over_a_limit_is_rejected(text, message):
    with pytest.raises(ss.UserError, match=message):
        plan_trials(support.create_study(IMDB + text))


VALUES = st.recursive(
    st.sampled_from(
        [0, 1, 2, -1, 0.5, 10**30, True, "", "gru", "glove", "a/\0", "balanced", "imdb"]
    ),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["min", "max", "log", "name", "units"]), inner)
    ),
    max_leaves=4,
)
KEYS = ["seeds", "metric", "configuration", "search.method", "search.configurations"]
KEYS += [f"data.{key}" for key in DataSection.model_fields if key != "source"]
KEYS += [f"{s}.{key}" for s in ("compare", "tune", "fixed") for key in Hyperparameters.model_fields]


@settings(max_examples=300)
@given(st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=3))
def test_arbitrary_study_file_is_planned_or_raises_user_error(content):
    lines = [f"{key} = {json.dumps(x, separators=(',', '='))}" for key, x in content.items()]
    try:
        trials = plan_trials(
            study := support.create_study("\n".join(["data.source = 'x'", *lines]))
        )
    except ss.UserError as error:
        assert "study.toml" in str(error)  # noqa: PT017
    else:
        assert trials or study.search.is_adaptive


def test_paths_are_relative_to_the_study_file(tmp_path):
    Path("inner").mkdir()
    Path("inner/a.toml").write_text('data.source = "x.csv"')
    assert ss.load_study("inner/a.toml").resolve_path("x.csv") == tmp_path / "inner/x.csv"


@pytest.mark.parametrize(
    "path", sorted(support.ROOT.glob("experiments/*.toml")), ids=lambda path: path.stem
)
def test_shipped_study_loads_by_name_and_plans_trials(path):
    assert ss.plan(ss.load_study(path.stem)).total
