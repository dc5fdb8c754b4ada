"""RE2 patterns for line breaks and for scripts without spaces, and detection of such scripts."""

import pandas as pd
import pyarrow as pa
from pyarrow import compute

HTML_LINE_BREAK = r"(?i)<br\s*/?>"
UNSPACED_CHARACTER = r"[\p{Han}\p{Hiragana}\p{Katakana}\x{30FC}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
"""A character of a script that is written without spaces."""

_MIN_UNSPACED_FRACTION = 0.001  # so that rare CJK characters in emoticons are ignored


def is_unspaced(texts: pd.Series) -> bool:
    """Return whether at least `_MIN_UNSPACED_FRACTION` of `texts` use a script without spaces."""
    matches = compute.match_substring_regex(pa.array(texts), UNSPACED_CHARACTER + "{2}")
    return bool(compute.sum(matches).as_py() >= _MIN_UNSPACED_FRACTION * len(texts))
