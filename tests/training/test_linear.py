"""The solver, negative sampling and the naive Bayes model, against direct computations."""

import numpy as np
import pytest
from scipy import optimize, sparse

from sentiment_search.study.trial import Hyperparameters
from sentiment_search.training import negative_sampling
from sentiment_search.training.linear import fit_logistic_regression
from sentiment_search.training.naive_bayes import NaiveBayesLogistic, _LogCountRatios
from sentiment_search.training.negative_sampling import BinaryProblem, generate_problems
from tests import support


def generate_features(class_count, rows_per_class=10):
    """Return random features and labels. Classes 2k and 2k + 1 also share feature k."""
    labels = np.arange(class_count * rows_per_class) % class_count
    noise = sparse.random_array((len(labels), 500), density=0.01, rng=0)
    features = sparse.hstack([sparse.csr_array(np.eye(class_count)[labels // 2]), noise])
    return sparse.csr_array(features), labels


@pytest.mark.parametrize("balanced", [False, True])
def test_solver_finds_the_minimum_of_the_weighted_loss(balanced):
    generator = np.random.default_rng(0)
    features = sparse.random_array((200, 30), density=0.2, format="csr", rng=0)
    is_positive, row_weights = generator.random(200) < 0.2, generator.uniform(1, 2, 200)
    costs, signs = row_weights.copy(), 2 * is_positive - 1
    for mask in (is_positive, ~is_positive) if balanced else ():
        costs[mask] *= row_weights.sum() / 2 / row_weights[mask].sum()

    def compute_loss(weights):
        margins = signs * (features @ weights[:-1] + weights[-1])
        return weights @ weights / 2 + 0.5 * costs @ np.logaddexp(0, -margins)

    problem = BinaryProblem(1, features, np.arange(30), is_positive, row_weights)
    actual = np.append(*fit_logistic_regression(problem, 0.5, balanced=balanced))
    np.testing.assert_allclose(actual, optimize.minimize(compute_loss, np.zeros(31)).x, atol=0.01)


@pytest.mark.parametrize("class_count", [2, 8])
def test_up_to_eight_classes_are_fitted_on_every_row(class_count, monkeypatch):
    monkeypatch.setattr(negative_sampling, "_MIN_BUDGET", 0)
    features, labels = generate_features(class_count)
    problems = list(generate_problems(features, labels, class_count))
    assert len(problems) == (1 if class_count == 2 else 8)
    assert all(problem.features is features for problem in problems)


@pytest.mark.parametrize("class_count", [50, 200])
def test_sampled_rows_grow_with_the_data_and_include_the_similar_class(class_count, monkeypatch):
    monkeypatch.setattr(negative_sampling, "_MIN_BUDGET", 0)
    features, labels = generate_features(class_count)
    problems = list(generate_problems(features, labels, class_count))
    assert sum(problem.features.shape[0] for problem in problems) < 10 * len(labels)
    for problem, second_problem in zip(
        problems, generate_problems(features, labels, class_count), strict=True
    ):
        assert problem.is_positive.sum() == 10
        assert problem.row_weights.sum() == pytest.approx(len(labels))
        assert problem.features[:, problem.columns == problem.label // 2].nnz == 20
        assert (problem.features != second_problem.features).nnz == 0


def test_sparse_ratios_and_norms_equal_the_dense_ones():
    features, labels = generate_features(4)
    presence = features.astype(bool)
    ratios, dense, expected = _LogCountRatios(presence, labels), presence.toarray(), []
    for label in range(4):
        inside, outside = (1 + dense[mask].sum(0) for mask in (labels == label, labels != label))
        expected.append(np.log(inside / inside.sum()) - np.log(outside / outside.sum()))
        np.testing.assert_allclose(ratios.add_class(label, np.arange(504)), expected[-1])
    norms = ratios.compute_norms(presence.astype(float))
    np.testing.assert_allclose(norms, np.sqrt(dense @ np.square(expected).T))


@pytest.mark.parametrize("normalized", [False, True])
def test_model_with_sampled_negatives_is_accurate(normalized, monkeypatch):
    monkeypatch.setattr(negative_sampling, "_MIN_BUDGET", 0)
    texts = [text for text, _ in support.generate_reviews(1200)]
    rows = [(f"{text} cue{n % 40} topic{n % 20}", f"c{n % 40}") for n, text in enumerate(texts)]
    dataset, hyperparameters = (
        support.create_dataset(rows),
        Hyperparameters.create_untruncated("words"),
    )
    train, validation = (
        dataset.load_examples(split, hyperparameters) for split in ("train", "validation")
    )
    model = NaiveBayesLogistic(train, 40, normalized=normalized)
    assert np.mean(model.compute_logits(validation).argmax(axis=1) == validation.labels) > 0.95
