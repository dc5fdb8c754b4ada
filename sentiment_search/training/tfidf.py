"""Logistic regression on TF-IDF features of word and character n-grams."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_union

from sentiment_search.training import linear
from sentiment_search.training.negative_sampling import generate_problems

_C = 30  # inverse regularization strength
_TOKEN = r"\w+|[^\w\s]"  # a word or a punctuation mark
_MAX_CHARACTERS = 8_000_000  # total of all texts; with more, character n-grams need gigabytes


class TfidfModel:
    """A one-vs-rest model of word 1-2-grams, and character 2-5-grams within words."""

    def __init__(
        self, train: pd.DataFrame, class_count: int, balanced: bool, on_progress: Callable[[], None]
    ) -> None:
        """Fit on the `text` and `label` of `train`, calling `on_progress` after each classifier.

        If `balanced`, each class has the same total weight as all other classes together.
        """
        vectorizers = [TfidfVectorizer(ngram_range=(1, 2), token_pattern=_TOKEN, sublinear_tf=True)]
        self.description = "TF-IDF of words and word pairs"
        if train["text"].str.len().sum() <= _MAX_CHARACTERS:
            vectorizers.append(
                TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
            )
            self.description = "TF-IDF of words, word pairs and characters"
        self._vectorizer = make_union(*vectorizers)
        features, weight_rows, biases = self._vectorizer.fit_transform(train["text"]), [], []
        for problem in generate_problems(features, train["label"].to_numpy(), class_count):
            weights, bias = linear.fit_logistic_regression(problem, _C, balanced=balanced)
            weight_rows.append((problem.columns, weights.astype(np.float32)))
            biases.append(bias)
            on_progress()
        self._weights, self._biases = linear.SparseWeights(weight_rows, features.shape[1]), biases
        self.parameter_count = self._weights.size + len(biases)

    def compute_logits(self, table: pd.DataFrame) -> np.ndarray:
        """Return logits [texts, classes] for the `text` column of `table`."""
        texts, chunk_size = table["text"], linear.TEXTS_PER_CHUNK
        starts = range(0, len(texts), chunk_size)
        chunks = (self._vectorizer.transform(texts[start : start + chunk_size]) for start in starts)
        scores = np.concatenate([self._weights.multiply_features(chunk) for chunk in chunks])
        return linear.convert_to_logits(scores + self._biases)
