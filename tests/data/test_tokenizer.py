import sys
import unicodedata

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given
from hypothesis import strategies as st

from sentiment_search.data.examples import RESERVED_TOKENS, UNKNOWN_ID
from sentiment_search.data.tokenizer import TextEncoder, tokenize_texts
from sentiment_search.serving.graph_encoder import GraphEncoder

FRAGMENTS = st.sampled_from(["n't", "'S", "<br/>", *"aB '’`.[]\n\0\x85\xa0\xadÉİΣ\u0301漢ก😀"])
TEXTS = st.lists(
    st.lists(FRAGMENTS | st.characters(codec="utf-8"), max_size=12).map("".join), max_size=4
)


def list_tokens(texts, rule="words"):
    words, tokens, lengths = tokenize_texts(texts, rule)
    return [[words[i] for i in ids] for ids in np.split(tokens, np.cumsum(lengths)[:-1])]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Great.<br /><br />Don't", "great . do n't"),
        ("It’s <BR> I'd can't", "it 's i 'd ca n't"),
        ("'Sad' 10/10 well-made", "' sad ' 10 / 10 well - made"),
        ("ÉTÉ Größe ОТЛИЧНО हिन्दी", "été größe отлично हिन्दी"),
        ("a\x85b\u00a0c\u2028d", "a b c d"),
        ("Zu\u00adsammen ❤️😀", "zusammen ❤ 😀"),
        ("İYİ ΟΔΟΣ Σ", "i\u0307yi\u0307 οδος σ"),
        ("a\0b c\1d `e", "a c d ' e"),
        ("[PAD]", "[ pad ]"),
    ],
)
def test_words_rule_yields_expected_tokens(text, expected):
    assert list_tokens([text]) == [expected.split(" ")]


def test_keras_rule_matches_text_vectorization():
    texts = ["Great.<br /><br />Don't", "ÉTÉ a\x85b", "~`!@#$%^&*()_-+={}[]|\\:;\"'<>,.?/ x"]
    layer = keras.layers.TextVectorization()
    layer.adapt(texts)
    words = layer.get_vocabulary()
    assert list_tokens(texts, "keras") == [
        [words[i] for i in row if i] for row in layer(texts).numpy()
    ]


@pytest.mark.parametrize(
    ("rule", "unspaced"), [("words", False), ("words", True), ("keras", False)]
)
@given(texts=TEXTS)
@example(texts=["İYİ ΟΔΟΣ a\0b", "", " <br> ", "Don’t\xad `s 漢\u0301字😀\u0301\x85.", "a " * 20])
def test_arrow_and_tensorflow_encode_texts_identically(rule, unspaced, texts):
    vocabulary = [*RESERVED_TOKENS, *tokenize_texts(texts[:-1], rule, unspaced)[0]]
    arguments = (vocabulary, rule, 16, unspaced)
    graph_encoder = GraphEncoder(*arguments)
    # Eager execution, because tracing a graph for each example is slow.
    expected = graph_encoder.__call__.python_function(tf.constant(texts, tf.string))
    np.testing.assert_array_equal(TextEncoder(*arguments)(texts), expected, strict=True)


def test_arrow_and_tensorflow_agree_on_every_assigned_code_point():
    """Fails if an upgrade leaves Python, Arrow and TensorFlow on different Unicode versions."""
    characters = [
        character
        for character in map(chr, range(sys.maxunicode + 1))
        if unicodedata.category(character) not in ("Cn", "Co", "Cs")
    ]
    texts = [" a".join(characters)]
    words, tokens, _ = tokenize_texts(texts, "words", unspaced=True)
    [ids] = GraphEncoder([*RESERVED_TOKENS, *words], "words", len(tokens) + 1, unspaced=True)(texts)
    np.testing.assert_array_equal(ids, tokens + len(RESERVED_TOKENS))


def test_encoder_truncates_pads_and_maps_an_empty_text_to_one_unknown_token():
    encoder = TextEncoder([*RESERVED_TOKENS, "a", "b"], "words", max_length=3)
    assert encoder(["b x a b", " ", "A"]).tolist() == [
        [3, UNKNOWN_ID, 2],
        [UNKNOWN_ID, 0, 0],
        [2, 0, 0],
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("PERCHÉ è un'Opera", "perché è un ' opera"),
        ("Größe, ÜBEL", "größe , übel"),
        ("Ёлки, ОТЛИЧНЫЙ фильм", "ёлки , отличный фильм"),
        ("这部DVD很好。スター", "这 部 dvd 很 好 。 ス タ ー"),
        ("ดีมาก 좋은 영화", "ดี ม า ก 좋은 영화"),
    ],
)
def test_unspaced_rule_splits_only_unspaced_scripts_into_characters(text, expected):
    words, tokens, _ = tokenize_texts([text], "words", unspaced=True)
    assert [words[token] for token in tokens] == expected.split()
