"""Resolves a study's `[data]` section to source objects."""

import hashlib
from pathlib import Path

import pandas as pd

from sentiment_search.data.cache import ensure_cache_entry
from sentiment_search.data.sources import directories
from sentiment_search.data.sources.base import Source, UnlabelledSource
from sentiment_search.data.sources.imdb import OfficialImdb, UnlabelledImdb, locate_imdb
from sentiment_search.data.sources.local import LocalSource, LocalUnlabelledSource, save_frame
from sentiment_search.data.sources.tfds import TFDS_PREFIX, TfdsSource
from sentiment_search.data.tables.columns import ColumnSpec
from sentiment_search.data.tables.formats import create_notes, read_chunks
from sentiment_search.environment import get_cache_directory, get_tfds_directory
from sentiment_search.errors import UserError
from sentiment_search.events import Listener
from sentiment_search.study.schema import Study

_FRAME_FILE = "dataframe.parquet"
_STUDY_OPTION = '{} = "..." under [data]'


def locate_unlabelled_source(study: Study, source: Source) -> UnlabelledSource | None:
    """Return the unlabelled texts at `study.data.unlabelled`, else those of `source`, or None."""
    config, path = study.data, None
    if config.unlabelled:
        path = resolve_existing_path(study, "unlabelled", config.unlabelled)
    elif isinstance(source, LocalSource) and source.path.is_dir():
        path = directories.find_unlabelled_directory(source.path)
    if path:
        columns = ColumnSpec(default_names={"text": config.text}, option_template=_STUDY_OPTION)
        return LocalUnlabelledSource(path=path, columns=columns, encoding=config.encoding)
    return UnlabelledImdb(source) if isinstance(source, OfficialImdb) else None


def locate_source(
    study: Study,
    *,
    has_official_trials: bool,
    offline: bool,
    listener: Listener,
    option_template: str = _STUDY_OPTION,
) -> Source:
    """Return the labelled source of `study`, downloading IMDb if needed.

    `has_official_trials` means that the study has trials on the official IMDb data, which disables
    the fallback to the packaged copy. For `option_template`, see `ColumnSpec`.
    """
    config = study.data
    columns = ColumnSpec(
        text=config.text, label=config.label, group=config.group, option_template=option_template
    )
    if config.source.startswith(TFDS_PREFIX):
        name, data_dir = config.source.removeprefix(TFDS_PREFIX).strip(), get_tfds_directory()
        return TfdsSource(name=name, data_dir=data_dir, columns=columns, offline=offline)
    if config.source != "imdb":
        return LocalSource(
            path=resolve_existing_path(study, "source", config.source),
            test_path=resolve_existing_path(study, "test", config.test) if config.test else None,
            columns=columns,
            encoding=config.encoding,
        )
    reason = None
    if has_official_trials:
        reason = "The packaged copy cannot be used: this study has trials on the official data."
    elif not config.allow_packaged_copy:
        reason = "To use a copy of its training split, set allow_packaged_copy = true in [data]."
    return locate_imdb(no_fallback_reason=reason, offline=offline, listener=listener)


def resolve_existing_path(study: Study, key: str, path_text: str) -> Path:
    """Resolve `path_text`, the value of `key` in `study`. Raise `UserError` if no file exists."""
    path = study.resolve_path(path_text)
    if not path.exists():
        alternatives = f', or write "imdb" or "{TFDS_PREFIX}NAME"' if key == "source" else ""
        raise UserError(
            f"{study.name}.toml: there is no file {path}. Correct {key}, which is relative to the "
            f"study file{alternatives}."
        )
    return path


def replace_source_with_frame(study: Study, frame: pd.DataFrame) -> Study:
    """Return a copy of `study` whose source is `frame`, saved in the cache by content hash."""
    if not isinstance(frame, pd.DataFrame):
        raise UserError(f"data must be a pandas DataFrame, not {type(frame).__name__}.")
    hasher = hashlib.sha256(repr(list(frame.columns)).encode())
    for chunk in read_chunks(frame, create_notes(frame)):
        hasher.update(pd.util.hash_pandas_object(chunk).to_numpy().tobytes())
    directory = get_cache_directory() / "frames" / hasher.hexdigest()[:16]
    ensure_cache_entry(directory, lambda path: save_frame(frame, path / _FRAME_FILE))
    config = study.data.model_copy(update={"source": str(directory / _FRAME_FILE)})
    return study.model_copy(update={"data": config})
