"""Fits two linear models, selects the baseline on the validation split, and tests it."""

import functools
import itertools
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from sentiment_search.analysis.metrics import Scorer
from sentiment_search.data.dataset import SPLIT_NAMES, Dataset
from sentiment_search.data.examples import Examples
from sentiment_search.events import Listener, Notice
from sentiment_search.study.trial import BASELINE_PREDICTIONS_FILE, Hyperparameters, Metric
from sentiment_search.training.naive_bayes import NaiveBayesLogistic
from sentiment_search.training.negative_sampling import get_fitted_labels
from sentiment_search.training.scoring import compute_scores, to_predicted_labels
from sentiment_search.training.tfidf import TfidfModel

type _Model = NaiveBayesLogistic | TfidfModel


def train_baseline(
    dataset: Dataset,
    tokenizer_name: str,
    metric: Metric,
    output_directory: Path,
    listener: Listener,
    *,
    refit: bool,
) -> dict[str, float | str]:
    """Train the `LinearBaseline`, write its predictions, and return its metrics and `features`."""
    class_count, balanced = len(dataset.classes), metric != "accuracy"
    classifier_count = (3 if refit else 2) * len(get_fitted_labels(class_count))
    on_progress = _create_progress_callback(classifier_count, listener)
    labels = {name: dataset.read_split(name, ["label"])["label"].to_numpy() for name in SPLIT_NAMES}

    def load_examples(split: str) -> Examples:
        return dataset.load_examples(split, Hyperparameters.create_untruncated(tokenizer_name))

    def fit_naive_bayes(splits: list[str]) -> _Model:
        examples = functools.reduce(Examples.concatenate_rows, map(load_examples, splits))
        return NaiveBayesLogistic(
            examples, class_count, normalized=balanced, balanced=balanced, on_progress=on_progress
        )

    def fit_tfidf(splits: list[str]) -> _Model:
        table = pd.concat(dataset.read_split(split, ["text", "label"]) for split in splits)
        return TfidfModel(table, class_count, balanced, on_progress)

    def predict_labels(model: _Model, split: str) -> np.ndarray:
        if isinstance(model, TfidfModel):
            return to_predicted_labels(model.compute_logits(dataset.read_split(split, ["text"])))
        return to_predicted_labels(model.compute_logits(load_examples(split)))

    scorer, start_time = Scorer(metric, labels["validation"]), time.process_time()
    fit_functions = (fit_naive_bayes, fit_tfidf)
    with ThreadPoolExecutor() as executor:  # one model can solve while the other counts n-grams
        models = list(executor.map(lambda fit: fit(["train"]), fit_functions))
    predictions = [predict_labels(model, "validation") for model in models]
    best_index = int(np.argmax(list(map(scorer.score_predictions, predictions))))
    model, validation_predictions = models[best_index], predictions[best_index]
    del models  # frees the other model's memory before the refit
    if refit:
        model = fit_functions[best_index](["train", "validation"])
    train_seconds = time.process_time() - start_time
    test_predictions = predict_labels(model, "test")
    path = output_directory / BASELINE_PREDICTIONS_FILE
    np.savez_compressed(path, validation=validation_predictions, test=test_predictions)
    return {
        **compute_scores(validation_predictions, labels["validation"], "val"),
        **compute_scores(test_predictions, labels["test"], dataset.test_prefix),
        "train_seconds": train_seconds,
        "parameters": model.parameter_count,
        "features": model.description,
    }


def _create_progress_callback(classifier_count: int, listener: Listener) -> Callable[[], None]:
    """Return a thread-safe counter that notifies `listener` at each 10% of `classifier_count`."""
    counter, lock = itertools.count(1), threading.Lock()

    def count_classifier() -> None:
        with lock:
            count = next(counter)
            if 10 * count // classifier_count > 10 * (count - 1) // classifier_count:
                message = f"  linear baseline: {count:,}/{classifier_count:,} classifiers"
                listener(Notice(message, urgent=False))

    return count_classifier
