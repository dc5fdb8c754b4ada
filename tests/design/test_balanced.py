import itertools
import math
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sentiment_search import UserError
from sentiment_search.design.balanced import create_balanced_design, has_separable_effects


@settings(max_examples=6)
@given(st.lists(st.integers(2, 4), min_size=5, max_size=6), st.integers(24, 60))
def test_levels_are_equally_frequent_in_distinct_rows(level_counts, row_count):
    level_counts = [3, *level_counts]
    rows = create_balanced_design(level_counts, row_count)
    assert len(set(rows)) == row_count
    for column, level_count in zip(zip(*rows, strict=True), level_counts, strict=True):
        assert {column.count(level) for level in range(level_count)} <= {
            row_count // level_count,
            math.ceil(row_count / level_count),
        }


def test_larger_design_keeps_the_first_24_rows():
    level_counts = [3, 2, 3, 2, 2]
    assert create_balanced_design(level_counts, 40)[:24] == create_balanced_design(level_counts, 24)


def test_design_can_cover_the_full_grid():
    assert len(set(create_balanced_design([3, 3, 3], 27))) == 27


def test_too_few_configurations_error_suggests_a_sufficient_count():
    with pytest.raises(UserError, match=r"too few.*at least \d+") as error:
        create_balanced_design([3, 2, 2, 2, 2, 2], 6)
    suggested_count = int(str(error.value).split("at least ")[1].split(",")[0])
    assert len(create_balanced_design([3, 2, 2, 2, 2, 2], suggested_count)) == suggested_count


def test_more_configurations_than_combinations_are_rejected():
    with pytest.raises(UserError, match="only 4 combinations"):
        create_balanced_design([2, 2], 5)


def test_confounded_factors_are_not_separable():
    assert not has_separable_effects([(0, 0), (1, 1)] * 4, [2, 2])
    assert not has_separable_effects([(0, 0), (1, 1)] * 20 + [(0, 1)], [2, 2])
    assert has_separable_effects([(0, 0), (1, 1), (0, 1), (1, 0)], [2, 2])


def test_in_24_rows_of_six_factors_all_pairs_of_levels_are_equally_frequent():
    level_counts = [3, 2, 2, 2, 2, 2]
    rows = create_balanced_design(level_counts, 24)
    for a in range(6):
        for b in range(a):
            pairs = Counter((row[a], row[b]) for row in rows)
            assert set(pairs.values()) == {24 // (level_counts[a] * level_counts[b])}


@pytest.mark.parametrize(
    ("level_counts", "row_count"), [([3, 2, 2, 2, 2, 2], 24), ([2, 2, 2, 2], 8)]
)
def test_each_level_of_the_first_factor_gets_an_orthogonal_array(level_counts, row_count):
    rows = create_balanced_design(level_counts, row_count)
    for a, b in itertools.combinations(range(1, len(level_counts)), 2):
        triples = Counter((row[0], row[a], row[b]) for row in rows)
        assert list(triples.values()) == [row_count // (4 * level_counts[0])] * 4 * level_counts[0]
