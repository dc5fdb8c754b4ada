"""Aligns word vectors with a dataset's vocabulary, and builds initial embeddings from them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from sentiment_search.data.cache import ensure_cache_entry
from sentiment_search.data.dataset import Dataset
from sentiment_search.errors import UserError
from sentiment_search.study.schema import Study
from sentiment_search.study.trial import compute_digest

_MATRIX_FILE, _MASK_FILE = "matrix.npy", "found.npy"
_TARGET_STD = 0.2
_COMMON_WORD_COUNT = 10_000  # a standard deviation is measured on this many most frequent words


class VectorSource(Protocol):
    """A source of word vectors, such as a file or a model trained on the study's texts."""

    @property
    def dimension(self) -> int:
        """The length of each vector."""

    @property
    def digest(self) -> str:
        """A hash that changes whenever the vectors may have changed."""

    def read_vectors(self, requested_words: Collection[str]) -> Iterator[tuple[str, np.ndarray]]:
        """Yield (word, vector) for the known `requested_words`. A word's last vector is used."""


@dataclass(frozen=True)
class AlignedVectors:
    """The cached vectors of `source`, with one row per word in the vocabulary of `dataset`."""

    dataset: Dataset
    tokenizer_name: str
    """The name of the tokenizer rule."""
    source: VectorSource
    kind: str = "glove"
    """The value of `embedding_init` that names `source`."""

    @property
    def directory(self) -> Path:
        """The cache directory of the matrix."""
        return self.dataset.directory / self.tokenizer_name / f"vectors-{self.source.digest}"

    def prepare_cache(self) -> None:
        """Read the vectors from `source` into `directory`, unless they are cached."""
        ensure_cache_entry(self.directory, self._write_cache)

    def build_embedding(
        self, vocabulary_size: int, dimension: int, normalized: bool = False
    ) -> tuple[np.ndarray, dict[str, float]]:
        """Return the first `vocabulary_size` rows, reduced to `dimension` by PCA, and the coverage.

        If `normalized`, rows are first centered and scaled to unit norm. Unnormalized GloVe keeps
        its published scale. Other vectors are centered and scaled to the std `_TARGET_STD`.
        A word without a vector has a row of zeros. `token_coverage` is the fraction of all training
        tokens that have a vector, and `word_coverage` the fraction of returned rows that do.
        """
        full_mask = np.load(self.directory / _MASK_FILE)
        has_vector = full_mask[:vocabulary_size]
        matrix = np.array(np.load(self.directory / _MATRIX_FILE, mmap_mode="r")[:vocabulary_size])
        if normalized and has_vector.sum() > 1:
            centered = matrix[has_vector] - matrix[has_vector].mean(axis=0)
            norms = np.linalg.norm(centered, axis=1, keepdims=True)
            matrix[has_vector] = centered / norms.clip(1e-12)
        if dimension < matrix.shape[1]:
            matrix = matrix @ _compute_principal_axes(matrix[has_vector], dimension)
        if (normalized or self.kind != "glove") and has_vector.sum() > 1:
            matrix[has_vector] -= matrix[has_vector].mean(axis=0)
            matrix *= _TARGET_STD / _compute_std(matrix[has_vector])
        word_counts = self.dataset.read_word_counts(self.tokenizer_name)
        token_coverage = float(word_counts[full_mask].sum() / word_counts.sum())
        return matrix, {"token_coverage": token_coverage, "word_coverage": float(has_vector.mean())}

    def _write_cache(self, directory: Path) -> None:
        word_ids = {
            word: index
            for index, word in enumerate(self.dataset.read_vocabulary(self.tokenizer_name))
        }
        matrix = np.zeros((len(word_ids), self.source.dimension), np.float32)
        has_vector = np.zeros(len(word_ids), bool)
        for word, vector in self.source.read_vectors(word_ids):
            matrix[word_ids[word]], has_vector[word_ids[word]] = vector, True
        if not has_vector.any():
            raise UserError(
                f'embedding_init = "{self.kind}" has no vector for any word of '
                f"{self.dataset.name}. Set it to the path of word vectors for that language."
            )
        np.save(directory / _MATRIX_FILE, matrix)
        np.save(directory / _MASK_FILE, has_vector)


@dataclass(frozen=True)
class ConcatenatedVectors:
    """A source that concatenates `components`, each scaled to a standard deviation of 1."""

    components: tuple[AlignedVectors, ...]
    """The components share one vocabulary, and must be cached before `read_vectors` is called."""

    @property
    def dimension(self) -> int:
        """The sum of the components' dimensions."""
        return sum(component.source.dimension for component in self.components)

    @property
    def digest(self) -> str:
        """A hash of the components' digests."""
        return compute_digest([component.source.digest for component in self.components])

    def read_vectors(self, requested_words: Collection[str]) -> Iterator[tuple[str, np.ndarray]]:
        """Yield (word, vector) for the `requested_words` that at least one component has."""
        blocks = (np.load(component.directory / _MATRIX_FILE) for component in self.components)
        matrix = np.hstack([block / _compute_std(block[block.any(axis=1)]) for block in blocks])
        words = self.components[0].dataset.read_vocabulary(self.components[0].tokenizer_name)
        rows = np.flatnonzero(matrix.any(axis=1))
        return ((words[row], matrix[row]) for row in rows if words[row] in requested_words)


def create_dimension_error(
    study: Study, requested_dimension: int, source_name: str, max_dimension: int
) -> UserError:
    """Return the error for an `embedding_dim` above the `max_dimension` of its vectors."""
    return UserError(
        f"{study.name}.toml: embedding_dim = {requested_dimension}, but {source_name} has at most "
        f"{max_dimension} dimensions. Lower it, or name vectors with more dimensions."
    )


def _compute_std(vectors: np.ndarray) -> float:
    """Return the standard deviation of the most frequent words' `vectors`, or 1 if it is zero."""
    return vectors[:_COMMON_WORD_COUNT].std() or 1


def _compute_principal_axes(vectors: np.ndarray, axis_count: int) -> np.ndarray:
    """Return the PCA axes [dimension, `axis_count`], each with its largest entry positive."""
    centered = vectors - vectors.sum(axis=0, dtype=np.float64) / max(len(vectors), 1)
    axes = np.linalg.eigh(centered.T @ centered).eigenvectors[:, ::-1][:, :axis_count]
    largest_entries = axes[np.abs(axes).argmax(axis=0), np.arange(axis_count)]
    return np.asarray(axes * np.sign(largest_entries), np.float32)
