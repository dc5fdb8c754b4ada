"""Writes the study file of `init`, sized to the data."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import tomlkit

from sentiment_search.analysis.metrics import is_imbalanced
from sentiment_search.data.profiling import DataProfile, profile_source
from sentiment_search.data.sources.local import save_frame
from sentiment_search.data.sources.locate import locate_source
from sentiment_search.data.sources.tfds import TFDS_PREFIX
from sentiment_search.design import default_study
from sentiment_search.environment import is_offline
from sentiment_search.errors import UserError
from sentiment_search.events import log_notices
from sentiment_search.study.file import (
    get_shipped_study_path,
    load_study,
    parse_study,
    validate_study_name,
)
from sentiment_search.study.schema import Study

_COMPARE_COMMENT = "the report gives each level's effect against the first"
_TUNE_COMMENT = "each configuration tries every value, and keeps its best"
_CHAMPION_COMMENT = "then keras-tuner tunes the winning architecture"
_RECIPE_COMMENT = "the first tuning trial; these override the recommended settings"
_DATA_EXAMPLES = {
    "group": '"product" # keeps each product or author on one side of the split',
    "test": '"test.csv" # without it, a tenth of the source is the test set',
    "log_text": "true # quotes the champion's mistakes in MLflow and in the report",
}
_COMPARE_EXAMPLES = {
    "embedding_init": '["random", "vectors.vec"] # your own GloVe, word2vec or fastText file',
    "depth": "[1, 2]",
}


def create_study(
    name: Path, data: str | Path | pd.DataFrame | None, options: Mapping[str, object]
) -> tuple[Study, Path, DataProfile | None]:
    """Write `<name>.toml` for the source `data`. `options` are further keys of `[data]`.

    A DataFrame is saved as `<name>.parquet`. Without `data`, the file is a copy of `quick`.
    Return the study, its path, and the profile of `data`, if any.
    """
    data_keys = {key: str(value) for key, value in options.items() if value is not None}
    path = name if name.suffix == ".toml" else Path(f"{name}.toml")
    validate_study_name(path)
    _validate_absent(path)
    is_imdb = not isinstance(data, pd.DataFrame) and data in (None, "imdb")
    if is_imdb and data_keys:
        raise UserError(f"--{next(iter(data_keys))} is for your own data. Add --data.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(data, pd.DataFrame):
        _validate_absent(frame_path := path.with_suffix(".parquet"))
        try:
            save_frame(data, frame_path)
            return create_study(path, frame_path, options)
        except BaseException:
            frame_path.unlink(missing_ok=True)
            raise
    if is_imdb:
        return _write_study(path, get_shipped_study_path("quick").read_text("utf-8")), path, None
    data_keys = {"source": str(data), **data_keys}
    for key in data_keys.keys() & {"source", "test", "unlabelled"}:
        data_keys[key] = _make_relative(data_keys[key], path.parent)
    data_only_study = parse_study(tomlkit.dumps({"data": data_keys}), path)
    source = locate_source(
        data_only_study,
        has_official_trials=False,
        offline=is_offline(),
        listener=log_notices,
        option_template="--{}",
    )
    profile = profile_source(source, data_only_study.data.validation)
    return _write_study(path, _format_study(profile, data_keys | profile.columns)), path, profile


def _validate_absent(path: Path) -> None:
    if path.exists():
        raise UserError(f"{path} exists. Delete it, or choose another name.")


def _write_study(path: Path, text: str) -> Study:
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
    return load_study(path)


def _make_relative(source: str, directory: Path) -> str:
    """Return `source` relative to `directory`. An absolute path elsewhere stays absolute."""
    if source.startswith(TFDS_PREFIX):
        return source
    if not (path := Path(source).expanduser()).exists():
        raise UserError(f"There is no file or directory {source}.")
    base, target = directory.resolve(), path.resolve()
    if not path.is_absolute() or target.is_relative_to(base):
        target = target.relative_to(base, walk_up=True)
    return "./imdb" if target == Path("imdb") else target.as_posix()  # "imdb" alone means IMDb


def _format_study(profile: DataProfile, data_keys: Mapping[str, str]) -> str:
    """Return the TOML of a study sized to `profile`, with `data_keys` under `[data]`."""
    stats = default_study.DatasetStats(
        lengths=profile.lengths,
        validation_count=profile.split_sizes["validation"],
        class_count=len(profile.class_counts),
        vocabulary_size=profile.vocabulary_size,
        is_english=profile.is_english,
        has_unlabelled="unlabelled" in data_keys,
    )
    compare, fixed, seeds, cross_validation = default_study.design_comparison(stats)
    trial_count, recipe, tune = default_study.design_tuning(stats)
    imbalanced = is_imbalanced(profile.class_counts.values())
    data_examples = dict(_DATA_EXAMPLES)
    if not profile.header:
        del data_examples["group"]
    if data_keys["source"].startswith(TFDS_PREFIX):
        del data_examples["test"]
    data = {**data_keys, **({"cross_validation": True} if cross_validation else {})}
    if imbalanced:
        fixed["class_weight"] = "balanced"

    document = tomlkit.document()
    document.add(tomlkit.comment("The metric is accuracy, balanced_accuracy or macro_f1."))
    document["question"] = f"Which recurrent model works best on {profile.name}?"
    document["seeds"] = seeds
    document["metric"] = "macro_f1" if imbalanced else "accuracy"
    document["data"] = _build_table(data, "paths are relative to this file", data_examples)
    document["compare"] = _build_table(compare, _COMPARE_COMMENT, _COMPARE_EXAMPLES)
    document["tune"] = _build_table({}, _TUNE_COMMENT, {"learning_rate": "[1e-3, 3e-3, 1e-2]"})
    document["fixed"] = _build_table(fixed, "the same in every trial")
    champion = _build_table({"trials": trial_count}, _CHAMPION_COMMENT)
    champion["recipe"] = _build_table(recipe, _RECIPE_COMMENT)
    champion["tune"] = _build_table(tune, "what its other trials vary")
    document["champion"] = champion
    return tomlkit.dumps(document)


def _build_table(
    values: Mapping[str, Any], comment: str, examples: Mapping[str, str] | None = None
) -> tomlkit.items.Table:
    """Return a table of `values`, with the unset keys of `examples` as commented-out lines."""
    table = tomlkit.table()
    table.comment(comment)
    for key, value in values.items():
        if isinstance(value, dict):  # a search range, such as {min, max}
            table[key] = inline_table = tomlkit.inline_table()
            inline_table.update(value)
        else:
            table[key] = value
    for key, example in (examples or {}).items():
        if key not in values:
            table.add(tomlkit.comment(f"{key} = {example}"))
    return table
