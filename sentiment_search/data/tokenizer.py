"""Splits texts into tokens with Arrow's string kernels, by the rules of `token_rules`."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
from pyarrow import compute

from sentiment_search.data.examples import UNKNOWN_ID
from sentiment_search.data.token_rules import Replacement, TokenizerRule, get_rule


def tokenize_texts(
    texts: Iterable[str | bytes], tokenizer_name: str, unspaced: bool = False
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return the distinct words, each token's index into that list, and the tokens per text.

    `bytes` must be UTF-8. For `unspaced`, see `get_rule`.
    """
    rule = get_rule(tokenizer_name, unspaced)
    strings = _replace_all(pa.array(texts, pa.large_string()), rule.text_replacements)
    text_spans = compute.ascii_split_whitespace(strings)
    spans = text_spans.values.dictionary_encode()
    span_words = compute.ascii_split_whitespace(_normalize_spans(spans.dictionary, rule))

    # Whitespace at either end of a string yields an empty word.
    is_word = compute.not_equal(span_words.values, "")
    words = span_words.values.filter(is_word).dictionary_encode()
    word_offsets = np.append(0, np.cumsum(is_word))[span_words.offsets]
    span_indices = spans.indices.to_numpy()
    span_lengths = np.diff(word_offsets)[span_indices]
    tokens = words.indices.to_numpy()[_concatenate_ranges(word_offsets[span_indices], span_lengths)]
    token_counts = np.diff(np.append(0, np.cumsum(span_lengths))[text_spans.offsets])
    return words.dictionary.to_pylist(), tokens, token_counts


class TextEncoder:
    """Maps raw strings to a model's input."""

    def __init__(
        self,
        vocabulary: Sequence[str],
        tokenizer_name: str,
        max_length: int,
        unspaced: bool = False,
    ) -> None:
        self._rule_name, self._max_length, self._unspaced = tokenizer_name, max_length, unspaced
        self._word_ids = {word: index for index, word in enumerate(vocabulary)}

    def __call__(self, texts: Iterable[str | bytes]) -> np.ndarray:
        """Return right-padded ids [texts, steps]. A text without tokens gets one `UNKNOWN_ID`."""
        words, tokens, token_counts = tokenize_texts(texts, self._rule_name, self._unspaced)
        word_ids = np.array([self._word_ids.get(word, UNKNOWN_ID) for word in words], np.int32)
        lengths = np.minimum(token_counts, self._max_length)
        kept_tokens = tokens[_concatenate_ranges(np.cumsum(token_counts) - token_counts, lengths)]
        ids = np.zeros((len(lengths), lengths.max(initial=1)), np.int32)
        ids[np.arange(ids.shape[1]) < lengths[:, None]] = word_ids[kept_tokens]
        ids[token_counts == 0, 0] = UNKNOWN_ID
        return ids


def _normalize_spans(spans: pa.Array, rule: TokenizerRule) -> pa.Array:
    """Lowercase `spans`, and insert a space between the tokens of each."""
    joined = "\n".join(spans.to_pylist())  # RE2 scans one long string faster than many short ones
    if rule.unicode_lowercase:
        # Python, like TensorFlow, applies Unicode's full case mapping. Arrow's utf8_lower differs
        # for "İ", a final "Σ", and the letters that are new in its version of Unicode.
        lines = pa.array([joined.lower()], spans.type)
    else:
        lines = compute.ascii_lower(pa.array([joined], spans.type))
    # Arrow compiles a pattern on every call, which takes milliseconds for Unicode's classes.
    if not joined.isascii():
        lines = _replace_all(lines, rule.non_ascii_replacements)
    return compute.split_pattern(_replace_all(lines, rule.span_replacements), "\n").values


def _concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return `range(start, start + length)` for each pair, concatenated."""
    ends = np.cumsum(lengths)
    return np.asarray(np.repeat(starts - (ends - lengths), lengths) + np.arange(lengths.sum()))


def _replace_all(strings: pa.Array, replacements: Iterable[Replacement]) -> pa.Array:
    for pattern, rewrite in replacements:
        strings = compute.replace_substring_regex(strings, pattern, rewrite)
    return strings
