"""Applies `token_rules` with TensorFlow's string operations, for an exported model."""

from collections.abc import Iterable, Sequence

import tensorflow as tf

from sentiment_search.data.examples import UNKNOWN_ID
from sentiment_search.data.token_rules import Replacement, get_rule


class GraphEncoder(tf.Module):
    """The equivalent of `tokenizer.TextEncoder`. Its SavedModel loads with TensorFlow alone."""

    def __init__(
        self,
        vocabulary: Sequence[str],
        tokenizer_name: str,
        max_length: int,
        unspaced: bool = False,
    ) -> None:
        super().__init__()
        self._rule, self._max_length = get_rule(tokenizer_name, unspaced), max_length
        # No token can equal the padding or unknown entry: both rules split or drop their brackets.
        entries = tf.lookup.KeyValueTensorInitializer(list(vocabulary), tf.range(len(vocabulary)))
        self._word_ids = tf.lookup.StaticHashTable(entries, default_value=UNKNOWN_ID)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def __call__(self, texts: tf.Tensor) -> tf.Tensor:
        """Return right-padded ids [texts, steps]. A text without tokens gets one `UNKNOWN_ID`."""
        rule = self._rule
        # A span is a whitespace-delimited substring. Each distinct span is tokenized once.
        text_spans = tf.strings.split(_replace_all(texts, rule.text_replacements))
        spans, span_indices = tf.unique(text_spans.values)
        spans = tf.strings.lower(spans, encoding="utf-8" if rule.unicode_lowercase else "")
        spans = _replace_all(spans, rule.non_ascii_replacements + rule.span_replacements)
        span_words = tf.strings.split(spans)
        word_indices = tf.ragged.range(
            tf.gather(span_words.row_starts(), span_indices),
            tf.gather(span_words.row_limits(), span_indices),
        )
        ids = tf.RaggedTensor.from_row_splits(
            tf.gather(self._word_ids.lookup(span_words.values), word_indices.values),
            tf.gather(word_indices.row_splits, text_spans.row_splits),
            validate=False,
        )
        step_count = tf.clip_by_value(tf.reduce_max(ids.row_lengths()), 1, self._max_length)
        padded = ids.to_tensor(shape=tf.stack([ids.nrows(), step_count]))
        return tf.concat([tf.maximum(padded[:, :1], UNKNOWN_ID), padded[:, 1:]], axis=1)


def _replace_all(strings: tf.Tensor, replacements: Iterable[Replacement]) -> tf.Tensor:
    for pattern, rewrite in replacements:
        strings = tf.strings.regex_replace(strings, pattern, rewrite)
    return strings
