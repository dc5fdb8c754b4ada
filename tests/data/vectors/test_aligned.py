from pathlib import Path

import numpy as np
import pytest
from sklearn.decomposition import PCA

from sentiment_search import UserError
from sentiment_search.data.dataset import Dataset
from sentiment_search.data.examples import RESERVED_TOKENS
from sentiment_search.data.sources.locate import locate_source
from sentiment_search.data.vectors import glove
from sentiment_search.data.vectors.aligned import AlignedVectors
from tests import support

FIRST_WORD_ID = len(RESERVED_TOKENS)
VOCABULARY_SIZE = FIRST_WORD_ID + len(support.WORDS)


def align_glove(dataset, dimension, path=None):
    """Return the cached vectors from the file at `path`, or else from the packaged GloVe."""
    glove_setting = f'data.glove = "{path}"' if path else ""
    study = support.create_study(f'data.source = "imdb"\n{glove_setting}')
    sources = glove.locate_glove(study, [dimension], offline=True, listener=lambda _: None)
    vectors = AlignedVectors(dataset, "words", sources[dimension])
    vectors.prepare_cache()
    return vectors


def test_embedding_has_vectors_for_known_words_and_zeros_for_others():
    dataset = support.create_dataset()
    vectors = support.write_vectors("v.txt", ["zebra", *support.WORDS[1:]], 6)
    words = dataset.read_vocabulary("words")
    matrix, coverage = align_glove(dataset, 6, "v.txt").build_embedding(len(words), 6)
    expected = [vectors.get(word, [0] * 6) for word in words]
    np.testing.assert_allclose(matrix, expected, rtol=1e-6)
    tokens = " ".join(dataset.read_split("train", ["text"])["text"]).split()
    assert coverage["token_coverage"] == pytest.approx(1 - tokens.count("the") / len(tokens))


def test_normalized_vectors_have_similar_norms():
    lines = (f"{word} {(-3) ** (i % 4)} {i % 5 - 2}" for i, word in enumerate(support.WORDS))
    Path("v.txt").write_text("\n".join(lines))
    vectors = align_glove(support.create_dataset(), 2, "v.txt")

    def compute_norm_range(normalized):
        matrix, _ = vectors.build_embedding(VOCABULARY_SIZE, 2, normalized)
        return np.ptp(np.linalg.norm(matrix[FIRST_WORD_ID:], axis=1))

    assert compute_norm_range(normalized=True) < 0.3
    assert compute_norm_range(normalized=False) > 20


def test_smaller_dimension_gives_the_principal_components():
    support.write_vectors("v.txt", support.WORDS, 6)
    vectors = align_glove(support.create_dataset(), 3, "v.txt")
    full = vectors.build_embedding(VOCABULARY_SIZE, 6)[0][FIRST_WORD_ID:]
    reduced = vectors.build_embedding(VOCABULARY_SIZE, 3)[0][FIRST_WORD_ID:]
    expected = PCA(3).fit_transform(full)
    np.testing.assert_allclose(abs(reduced - reduced.mean(axis=0)), abs(expected), atol=1e-4)


def test_packaged_glove_rejects_more_than_50_dimensions():
    with pytest.raises(UserError, match="embedding_dim of at most 50"):
        align_glove(None, 100)


def test_packaged_glove_covers_the_imdb_tokens():
    study = support.create_study('data = { source = "imdb", allow_packaged_copy = true }')
    source = locate_source(study, has_official_trials=False, offline=True, listener=print)
    dataset = Dataset.prepare_cache(source, study.data, ["words"])
    matrix, coverage = align_glove(dataset, 50).build_embedding(5000, 50)
    assert coverage["token_coverage"] >= 0.995
    # Synonyms are close only if the rows are aligned with the right words.
    ids = list(map(dataset.read_vocabulary("words").index, ["great", "excellent", "door"]))
    great, excellent, door = matrix[ids]
    assert np.linalg.norm(great - excellent) < np.linalg.norm(great - door)
