"""Stratified splits, duplicates, groups and class names."""

import random

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sentiment_search import UserError
from sentiment_search.data.deduplication import compute_fingerprints
from sentiment_search.data.sources.base import SourceTexts
from sentiment_search.data.splits import split_texts

ROWS = [(f"text {n}", "common" if n % 5 else "rare") for n in range(500)]


def split_rows(train, test=None, limit=None):
    """Split lists of (text, label) or (text, label, group) tuples."""
    columns = ["text", "label", "group"][: len(train[0])]
    frames = (rows and pd.DataFrame(rows, columns=columns) for rows in (train, test))
    return split_texts(SourceTexts(*frames), validation_fraction=0.2, limit=limit)


def count_split_rows(result):
    return [len(rows) for rows in result.splits.values()]


def test_split_is_stratified_and_keeps_every_text():
    splits = split_rows(ROWS).splits
    assert {name: rows["label"].value_counts().to_dict() for name, rows in splits.items()} == {
        "test": {"common": 40, "rare": 10},
        "validation": {"common": 72, "rare": 18},
        "train": {"common": 288, "rare": 72},
    }
    assert sorted(pd.concat(splits.values())["text"]) == sorted(text for text, _ in ROWS)


@given(st.permutations(ROWS[:60] + ROWS[:9]))
def test_split_is_independent_of_row_order(shuffled):
    expected = split_rows(ROWS[:60] + ROWS[:9]).splits
    for name, rows in split_rows(shuffled).splits.items():
        pd.testing.assert_frame_equal(rows, expected[name])


@pytest.mark.parametrize(
    "template", [" TEXT  {}", "text {}!", "“Text” {} …", "ｔｅｘｔ<br />{} 👍️"]
)
def test_duplicates_share_a_split_despite_case_spacing_punctuation_or_label(template):
    duplicates = [(template.format(number), "common") for number in range(500)]
    splits = split_rows(ROWS + duplicates).splits
    numbers = [set(rows["text"].str.extract(r"(\d+)")[0]) for rows in splits.values()]
    assert sum(map(len, numbers)) == len(set.union(*numbers)) == 500
    assert split_rows(ROWS, duplicates[:50]).notes == [
        "Training texts excluded for being in the test file: 50."
    ]


def test_texts_without_letters_or_digits_are_compared_by_their_symbols():
    assert len(set(compute_fingerprints([":)", ":(", "👍", "👎", ": )"]))) == 4


@pytest.mark.parametrize("labels", [["1.1", "1.10"], ["3", "5", "3,5"], ["a, b", "c"]])
def test_labels_that_resemble_each_other_or_lists_are_separate_classes(labels):
    rows = [(f"text {n}", labels[n % len(labels)]) for n in range(60)]
    assert split_rows(rows).classes == sorted(labels)


def test_test_file_is_kept_complete_unless_limit_is_set():
    test = [(f"other {n}", label) for n, (_, label) in enumerate(ROWS)]
    assert count_split_rows(split_rows(ROWS, test)) == [400, 100, 500]
    assert count_split_rows(split_rows(ROWS, test, limit=100)) == [80, 20, 100]


def test_spellings_of_a_label_merge_into_the_most_frequent():
    labels = ["Very good"] * 9 + ["very  GOOD"] * 3
    labels += ["1.0"] * 8 + ["1", "1e+00"] + ["01", "10"] * 5
    train = [(f"text {n}", label) for n, label in enumerate(labels)]
    result = split_rows(train, [("new", "VERY GOOD")])
    assert result.classes == ["01", "1", "10", "Very good"]
    assert result.splits["test"]["label"].tolist() == ["Very good"]


@pytest.mark.parametrize("seed", range(5))
def test_neither_groups_nor_duplicates_leak_from_the_training_split(seed):
    generator = random.Random(seed)
    rows = [(*row, f"product {generator.randrange(60)}") for row in ROWS]
    rows += [(f"more {n}", "common", "LARGE" if n % 2 else "large") for n in range(300)]
    rows += [("Great!", "common", f"product {n}") for n in range(60)]
    result = split_rows(rows)
    groups = [set(split["group"]) for split in result.splits.values()]
    assert sum(map(len, groups)) == len(set.union(*groups)) <= 61
    assert "Great!" not in set(result.splits["train"]["text"])
    count = len(rows) - sum(count_split_rows(result))
    assert result.notes == [
        f"Training texts excluded for having a duplicate in a validation or test group: {count}."
    ]
    assert all(set(split["label"]) == {"common", "rare"} for split in result.splits.values())


def test_groups_of_the_test_file_are_excluded_from_training():
    train = [(*row, str(n // 10)) for n, row in enumerate(ROWS)]
    result = split_rows(train, [("new", "rare", "7.0")])
    assert result.notes == ["Training texts excluded for sharing a group with the test file: 10."]
    assert count_split_rows(result) == [390, 100, 1]


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        ([("a", "x"), ("b", "x")], None, 'Every text has the label "x"'),
        ([*ROWS, ("both", "rare,common")], None, "seem to have several labels"),
        ([("a", "0"), ("b", "1"), ("c", "0,1")], None, "seem to have several labels"),
        ([("a", "3"), ("b", "5"), ("c", "3,5"), ("d", "5,3")], None, "such as '5,3'"),
        ([*ROWS, ("single", "odd")], None, 'class "odd" has too few distinct texts'),
        ([*ROWS, ("single", "odd"), ("other", "even")], None, "2 classes are too small"),
        ([(text, label, label) for text, label in ROWS], None, "too few distinct groups"),
        ([(str(n), str(n)) for n in range(1001)], None, "the limit is 1,000 classes"),
        ([(str(n), str(n / 7)) for n in range(1001)], None, "continuous scores"),
        ([(str(n), str(n % 30 / 7)) for n in range(80)], None, "continuous scores"),
        ([(str(n), str(n / 2)) for n in range(11)], None, 'class "0.0" has too few'),
        (ROWS, [("a", "Scarce")], 'test file has the label "Scarce"'),
    ],
)
def test_invalid_classes_raise_a_specific_error(train, test, message):
    with pytest.raises(UserError, match=message):
        split_rows(train, test)
