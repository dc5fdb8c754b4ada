import random

import pytest

from sentiment_search.training.baseline import LinearBaseline
from tests import support


def generate_misspelled_rows(rows_per_class=150):
    """Return rows that each have a unique word, of which only the prefix determines the class."""
    generator = random.Random(0)
    return [
        (f"it was {prefix}{''.join(generator.choices('bcdfgk', k=6))}", prefix)
        for prefix in ("awful", "superb") * rows_per_class
    ]


def create_baseline(rows, *, refit):
    return LinearBaseline(support.create_dataset(rows), "words", "accuracy", refit=refit)


@pytest.mark.parametrize(
    ("rows", "expected_features"),
    [(generate_misspelled_rows(), "characters"), (None, "naive Bayes")],
)
def test_baseline_selects_the_model_with_the_better_validation_score(rows, expected_features):
    baseline = create_baseline(rows, refit=True)
    baseline.prepare_cache()
    metrics, features = baseline.load_results()
    assert expected_features in features
    assert metrics["test_accuracy"] == 1


@pytest.mark.parametrize("word_orders", [("ab", "ba"), ("abc", "cba", "bca")])
def test_baseline_learns_classes_that_differ_only_in_bigrams(word_orders):
    rows = [
        (f"{text} {' '.join(f'cue{letter}' for letter in order)} {index}", order)
        for index, (text, _) in enumerate(support.generate_reviews(100))
        for order in word_orders
    ]
    baseline = create_baseline(rows, refit=False)
    baseline.prepare_cache()
    metrics, _ = baseline.load_results()
    assert metrics["val_accuracy"] == metrics["test_accuracy"] == 1


def test_progress_is_reported_once_per_tenth_of_the_classifiers():
    reviews, notices = enumerate(support.generate_reviews()), []
    rows = [(f"{text} cue{index % 20}", f"c{index % 20}") for index, (text, _) in reviews]
    create_baseline(rows, refit=True).prepare_cache(notices.append)
    assert [notice.text.split()[2] for notice in notices] == [f"{n}/60" for n in range(6, 61, 6)]
