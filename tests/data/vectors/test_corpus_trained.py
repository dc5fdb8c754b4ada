"""Vectors that are trained on a study's own texts, and their concatenation with others."""

import random
from pathlib import Path

import numpy as np
import pytest

from sentiment_search import UserError
from sentiment_search.data.unlabelled import Corpus
from sentiment_search.data.vectors.aligned import AlignedVectors, ConcatenatedVectors
from sentiment_search.data.vectors.corpus_trained import Lsa, Word2Vec
from sentiment_search.data.vectors.files import find_vector_files
from sentiment_search.study.trial import Hyperparameters
from tests import support


def test_unlabelled_texts_exclude_duplicates_regardless_of_case_and_whitespace():
    dataset = support.create_dataset()
    duplicates = [(f" {text.upper()} ", "") for text, _ in support.generate_reviews()]
    new_rows = [("superb zebra", ""), ("Superb  zebra", "")]
    unlabelled = support.create_unlabelled_texts(dataset, duplicates + new_rows)
    ids = unlabelled.load_examples(Hyperparameters()).tokens
    assert [dataset.read_vocabulary("words")[i] for i in ids] == ["superb", "[UNK]"]
    with pytest.raises(UserError, match="is a duplicate of a label"):
        support.create_unlabelled_texts(dataset, duplicates)


@pytest.mark.parametrize("source_class", [Word2Vec, Lsa])
def test_vectors_are_deterministic_and_use_the_unlabelled_texts(source_class):
    # Only the unlabelled texts separate the even words from the odd ones.
    generator, words = random.Random(0), [f"w{index}" for index in range(400)]
    labelled_rows = [(" ".join(generator.sample(words, 30)), "ab"[i % 2]) for i in range(100)]
    unlabelled_rows = [(" ".join(generator.sample(words[i % 2 :: 2], 30)), "") for i in range(1500)]
    dataset = support.create_dataset(labelled_rows)
    unlabelled = support.create_unlabelled_texts(dataset, unlabelled_rows)
    source = source_class.from_corpus(Corpus(dataset, "words", unlabelled), 64)
    assert source.digest != source_class.from_corpus(Corpus(dataset, "words", None), 64).digest
    first, second = (dict(source.read_vectors(words[:5])) for _ in range(2))
    np.testing.assert_equal(first, second)

    vectors = AlignedVectors(dataset, "words", source, "word2vec")
    vectors.prepare_cache()
    matrix = vectors.build_embedding(300, 4)[0][2:]
    parities = [int(word[1:]) % 2 for word in dataset.read_vocabulary("words")[2:300]]
    assert abs(np.corrcoef(matrix[:, 0], parities)[0, 1]) > 0.9
    assert matrix.std() == pytest.approx(0.2, abs=0.01)


def test_concatenation_scales_each_component_to_unit_standard_deviation():
    dataset = support.create_dataset()
    file_vectors = support.write_vectors("v.txt", support.WORDS[1:], 3)
    [file_source] = find_vector_files(Path("v.txt"), ignore_case=False)
    lsa_source = Lsa.from_corpus(Corpus(dataset, "words", None), 1)
    components = [AlignedVectors(dataset, "words", source) for source in (lsa_source, file_source)]
    for component in components:
        component.prepare_cache()
    vectors = dict(ConcatenatedVectors(tuple(components)).read_vectors(support.WORDS))
    matrix = np.array([vectors[word] for word in support.WORDS])
    lsa_block, file_block = np.hsplit(matrix, [lsa_source.dimension])
    assert (lsa_block.std(), file_block[1:].std()) == pytest.approx((1, 1))
    expected = np.array([[0, 0, 0], *file_vectors.values()])
    np.testing.assert_allclose(file_block, expected / expected[1:].std(), rtol=1e-5)
