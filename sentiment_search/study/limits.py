"""Upper limits on the size of a study. docs/own-data.md lists them for users."""

MAX_SOURCE_BYTES = 2 * 2**30
"""Uncompressed size of a data source. It keeps the linear baseline's indices within 32 bits."""
MAX_TEXT_CHARACTERS = 50_000_000
MAX_CLASSES = 1000
MAX_TRIALS = 100_000
MAX_WEIGHTS = 10**9
"""Weight count of one model. Available memory usually sets a lower limit."""
