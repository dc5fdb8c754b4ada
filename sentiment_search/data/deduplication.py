"""Fingerprints that detect duplicates: texts with the same sequence of letters and digits."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from sentiment_search.data.writing_systems import HTML_LINE_BREAK


class _AlphanumericTable(dict[int, int | None]):
    """A lazily filled `str.translate` table that keeps only letters, marks and numbers."""

    def __missing__(self, code_point: int) -> int | None:
        self[code_point] = code_point if unicodedata.category(chr(code_point))[0] in "LMN" else None
        return self[code_point]


_ALPHANUMERIC_TABLE = _AlphanumericTable({0xFE0F: None})  # the emoji variation selector is a mark


def compute_fingerprints(texts: Iterable[str]) -> np.ndarray:
    """Return a uint64 hash for each of `texts`, equal for duplicates.

    A text without letters or digits is hashed by its symbols.
    """
    digests = []
    for text in texts:
        normalized = unicodedata.normalize("NFKC", re.sub(HTML_LINE_BREAK, " ", text)).casefold()
        content = normalized.translate(_ALPHANUMERIC_TABLE) or "".join(normalized.split())
        digests.append(hashlib.sha256(content.encode(errors="replace")).digest()[:8])
    return np.frombuffer(b"".join(digests), "<u8")
