"""Vector sources that are trained on a study's training and unlabelled texts when they are read."""

import math
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from sentiment_search.data.examples import RESERVED_TOKENS
from sentiment_search.data.unlabelled import Corpus
from sentiment_search.errors import UserError
from sentiment_search.study.trial import compute_digest

WORD2VEC_VERSION = 2
"""Part of the vectors' digest, and so of trial keys. Increment it when the vectors change."""

_MIN_COUNT = 3  # word2vec ignores words with fewer occurrences
_COMMON_WORD_COUNT = 20_000  # a standard deviation is measured on this many most frequent words
# The keyword arguments of `train_vectors`. Their names and values are part of the digest.
_MODEL_OPTIONS: list[dict[str, Any]] = [
    options | {"window": 10, "subsampling": 1e-4}
    for options in (
        {"skip_gram": False, "negative_count": 10, "learning_rate": 0.05, "epochs": 12},
        {"skip_gram": True, "negative_count": 5, "learning_rate": 0.04, "epochs": 4},
    )
]
_MIN_DOCUMENT_FREQUENCY = 3  # LSA ignores words that occur in fewer texts
_SHRINKAGE = 10  # the document frequency at which a word's LSA vector has norm 1/2


@dataclass(frozen=True)
class _CorpusSource:
    corpus: Corpus
    dimension: int
    digest: str
    _DIMENSION_STEP: ClassVar[int]
    _DIGEST_INPUTS: ClassVar[list[object]]

    @classmethod
    def from_corpus(cls, corpus: Corpus, min_dimension: int) -> Self:
        """Return the source with `min_dimension` rounded up to a multiple of `_DIMENSION_STEP`."""
        dimension = math.ceil(min_dimension / cls._DIMENSION_STEP) * cls._DIMENSION_STEP
        digest = compute_digest([*cls._DIGEST_INPUTS, dimension, corpus.digest])
        return cls(corpus, dimension, digest)


class Word2Vec(_CorpusSource):
    """The concatenated vectors of a CBOW and a skip-gram model."""

    _DIMENSION_STEP = 256
    _DIGEST_INPUTS = [WORD2VEC_VERSION, _MODEL_OPTIONS, _MIN_COUNT]

    def read_vectors(self, requested_words: Collection[str]) -> Iterator[tuple[str, np.ndarray]]:
        """Yield (word, vector) for the `requested_words` that occur at least `_MIN_COUNT` times."""
        # Lazy: numba is slow to import, and only uncached vectors need it.
        from sentiment_search.data.vectors.word2vec import train_vectors

        texts, words = self.corpus.load_examples(), self.corpus.vocabulary
        counts = np.bincount(texts.tokens)
        counts[counts < _MIN_COUNT] = 0
        if not counts[len(RESERVED_TOKENS) :].any():
            raise UserError(
                f"No word of {self.corpus.dataset.name} occurs {_MIN_COUNT} times, the minimum "
                "for word2vec. Add texts, or choose another embedding_init."
            )
        ids = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        model_dimension = self.dimension // len(_MODEL_OPTIONS)

        def train_model(options: dict[str, Any]) -> np.ndarray:
            vectors = train_vectors(texts, counts, model_dimension, **options)[ids]
            return np.asarray(vectors / np.float32(vectors[:_COMMON_WORD_COUNT].std(dtype=float)))

        with ThreadPoolExecutor() as executor:
            matrix = np.hstack(list(executor.map(train_model, _MODEL_OPTIONS)))
        rows = zip(ids, matrix, strict=True)
        return ((words[i], row) for i, row in rows if words[i] in requested_words)


class Lsa(_CorpusSource):
    """The vectors of latent semantic analysis."""

    _DIMENSION_STEP = 64
    _DIGEST_INPUTS = ["lsa", _MIN_DOCUMENT_FREQUENCY, _SHRINKAGE]

    def read_vectors(self, requested_words: Collection[str]) -> Iterator[tuple[str, np.ndarray]]:
        """Yield (word, vector) for `requested_words` in `_MIN_DOCUMENT_FREQUENCY` texts or more."""
        # Lazy: scikit-learn is slow to import, and only uncached vectors need it.
        from sentiment_search.data.vectors.lsa import compute_lsa_vectors

        texts, words = self.corpus.load_examples(), self.corpus.vocabulary
        ids, vectors = compute_lsa_vectors(
            texts, len(words), self.dimension, _MIN_DOCUMENT_FREQUENCY, _SHRINKAGE
        )
        return ((words[i], vectors[i]) for i in ids if words[i] in requested_words)
