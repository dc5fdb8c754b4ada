import hashlib
from types import SimpleNamespace

import numba
import numpy as np
import pytest

from sentiment_search import UserError
from sentiment_search.data.examples import Examples
from sentiment_search.data.vectors import corpus_trained
from sentiment_search.data.vectors.row_operations import BLOCK_SIZE, add_scaled_row, dot_rows
from sentiment_search.data.vectors.word2vec import train_vectors

OPTIONS = {
    "window": 3,
    "negative_count": 5,
    "subsampling": 0.01,
    "learning_rate": 0.05,
    "epochs": 3,
}


class TopicCorpus:
    """Texts of 1 to 30 tokens, all even or all odd ids. Id 0 never occurs, and id 42 once."""

    digest, vocabulary = None, [str(index) for index in range(43)]
    dataset = SimpleNamespace(name="topics")

    def load_examples(self):
        generator = np.random.RandomState(0)
        lengths = generator.randint(1, 31, 600)
        tokens = 2 * generator.randint(1, 21, lengths.sum()) + np.arange(600).repeat(lengths) % 2
        tokens[0] = 42
        return Examples(
            tokens=tokens,
            starts=np.cumsum(lengths) - lengths,
            lengths=lengths,
            labels=np.zeros_like(lengths),
            vocabulary_size=43,
            full_lengths=lengths,
        )


def test_row_operations_match_numpy_on_rows_of_several_blocks():
    @numba.njit
    def update_and_multiply(left, right):
        add_scaled_row(left, 1, right, 2, 0.3)
        return dot_rows(left, 1, right, 0)

    left, right = np.random.default_rng(0).random((2, 3, 3 * BLOCK_SIZE), np.float32)
    expected = left.copy()
    expected[1] += np.float32(0.3) * right[2]
    assert update_and_multiply(left, right) == pytest.approx(expected[1] @ right[0], rel=1e-5)
    np.testing.assert_array_equal(left, expected)


@pytest.mark.parametrize("skip_gram", [False, True])
def test_words_with_the_same_contexts_get_similar_vectors(skip_gram):
    texts = TopicCorpus().load_examples()
    vectors = train_vectors(texts, np.bincount(texts.tokens), 256, skip_gram=skip_gram, **OPTIONS)
    similarities, same_topic = np.corrcoef(vectors[2:42]), np.tile(np.eye(2, dtype=bool), (20, 20))
    assert similarities[same_topic].min() > similarities[~same_topic].max() + 0.3


def test_dimension_must_be_a_multiple_of_the_block_size():
    with pytest.raises(ValueError, match="dimension = 100"):
        train_vectors(TopicCorpus().load_examples(), np.ones(43), 100, skip_gram=True, **OPTIONS)


def test_digest_and_vectors_match_their_pinned_hashes():
    # If the vectors change on purpose, increment WORD2VEC_VERSION and update both hashes.
    model = corpus_trained.Word2Vec.from_corpus(TopicCorpus(), 1)
    vectors = dict(model.read_vectors(TopicCorpus.vocabulary))
    assert set(vectors) == set(TopicCorpus.vocabulary[2:42])
    matrix = np.array(list(vectors.values()), "<f4")
    vectors_hash = hashlib.sha256(matrix.tobytes()).hexdigest()[:16]
    assert (model.digest, vectors_hash) == ("6716114319bba74c", "db5fb4e933fbdfa3")


def test_corpus_without_a_frequent_word_is_rejected(monkeypatch):
    monkeypatch.setattr(corpus_trained, "_MIN_COUNT", 1000)
    with pytest.raises(UserError, match="No word of topics occurs 1000 times"):
        corpus_trained.Word2Vec.from_corpus(TopicCorpus(), 1).read_vectors({"2"})
