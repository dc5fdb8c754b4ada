"""Writes the study files that the benchmarks sweep."""

import tomllib
from pathlib import Path

import tomlkit

from benchmarks import smoke

SMOKE_MODEL = """
fixed = { units = 4, embedding_dim = 4, epochs = 1 }
search.baseline = false
"""
"""A `smoke_text` for the smallest model, with no linear baseline."""


def write_study(path: Path, text: str, smoke_text: str = "") -> Path:
    """Write the TOML `text` to `path`, and return `path`.

    In smoke mode the synthetic reviews replace IMDb, and each top-level key or table of
    `smoke_text` replaces that of `text`.
    """
    if smoke.is_enabled():
        study = tomllib.loads(text) | tomllib.loads(smoke_text)
        if study["data"]["source"] == "imdb":
            study["data"] = {"source": str(smoke.get_reviews_path())}
        text = tomlkit.dumps(study)
    path.write_text(text, encoding="utf-8")
    return path
