"""The tokenizer's rules. Arrow applies them in the package, and TensorFlow in an exported model.

Stored trials name their rule, so a rule never changes: a changed rule needs a new name.
"""

from dataclasses import dataclass, replace

from sentiment_search.data.writing_systems import HTML_LINE_BREAK, UNSPACED_CHARACTER

type Replacement = tuple[str, str]
"""An RE2 pattern, and the rewrite string for each of its matches."""


@dataclass(frozen=True, kw_only=True)
class TokenizerRule:
    """The steps from a text to its tokens.

    1. Apply `text_replacements`, and split at ASCII whitespace into spans.
    2. Lowercase each distinct span: all of Unicode with `unicode_lowercase`, else ASCII only.
    3. Apply `non_ascii_replacements`, then `span_replacements`.
    4. Split at ASCII whitespace into tokens.

    Spans may be joined by newlines for steps 2 and 3, so no pattern of step 3 may match a newline.
    """

    text_replacements: tuple[Replacement, ...] = ()
    unicode_lowercase: bool
    non_ascii_replacements: tuple[Replacement, ...] = ()
    """These patterns match no ASCII span, so they may be skipped when all spans are ASCII."""
    span_replacements: tuple[Replacement, ...]


_WORDS = TokenizerRule(
    text_replacements=((HTML_LINE_BREAK, " "),),
    unicode_lowercase=True,
    non_ascii_replacements=(
        (r"[\p{Cf}\x{FE0F}]", ""),  # soft hyphens, joiners and the like are invisible
        (r"\p{Z}", " "),
        (r"[\x{2018}\x{2019}\x{00B4}]", "'"),
        (r"[\x{201C}\x{201D}]", '"'),
        (r"[^\p{L}\p{N}\p{M}[:ascii:]]", r" \0 "),  # each symbol or emoji is a token
    ),
    span_replacements=(
        # Control characters. TensorFlow's Unicode lowercasing truncates a span at NUL.
        (r"\x00.*|[^\P{Cc}\n]", " "),
        (r"`", "'"),
        # GloVe splits "don't" as "do n't" and "it's" as "it 's". Other punctuation is a token.
        (r"n't\b|'(?:s|re|ve|ll|d|m)\b|[[:punct:]]", r" \0 "),
    ),
)
_UNSPACED_WORDS = replace(
    _WORDS,
    non_ascii_replacements=(
        *_WORDS.non_ascii_replacements,
        (UNSPACED_CHARACTER + r"\p{M}*", r" \0 "),
    ),
)
_KERAS = TokenizerRule(unicode_lowercase=False, span_replacements=((r"[[:punct:]]", ""),))


def get_rule(name: str, unspaced: bool) -> TokenizerRule:
    """Return the rule that the hyperparameter `tokenizer` names.

    With `unspaced`, "words" makes a token of each character of a script that has no spaces.
    """
    return {"words": _UNSPACED_WORDS if unspaced else _WORDS, "keras": _KERAS}[name]
