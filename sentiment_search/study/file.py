"""Finds, parses and validates a study file."""

import itertools
import os
import re
import tomllib
from collections import Counter
from importlib import resources
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sentiment_search.errors import UserError
from sentiment_search.study.schema import (
    BACKSLASH_HINT,
    ChampionSection,
    DataSection,
    Level,
    Range,
    SearchSection,
    Study,
    StudyFile,
    resolve_cell_values,
    validate_hyperparameters,
)
from sentiment_search.study.trial import (
    BUILTIN_EMBEDDINGS,
    GATE_COUNTS,
    Hyperparameters,
    StrictModel,
    format_level,
    split_combined_embedding,
)
from sentiment_search.study.validation_errors import format_validation_error, select_root_cause

_METRIC_HINT = "a study has one metric. Move it to the top of the file, above the first [section]."
_SECTION_MODELS: dict[str, type[StrictModel]] = {
    "data": DataSection,
    "search": SearchSection,
    "champion": ChampionSection,
}


def load_study(study: str | Path) -> Study:
    """Read and validate a study file. `study` is its path, or its name without `.toml`."""
    validate_study_name(path := _find_study_file(study))
    try:
        return parse_study(path.read_text(encoding="utf-8-sig"), path)
    except UnicodeError:
        raise UserError(f"{path.name} is not UTF-8. Save it with that encoding.") from None
    except OSError as error:
        raise UserError(f"{path.name} cannot be read: {error.strerror}.") from None


def validate_study_name(path: Path) -> None:
    """Raise `UserError` unless the stem of `path` is a valid MLflow experiment and model name."""
    if not re.fullmatch(r"\w[\w.-]*", path.stem):
        raise UserError(
            f"{path.name}: the file name becomes the model name, so it may contain only letters, "
            'digits, "-", "_" and ".". Rename the file.'
        )


def parse_study(text: str, path: Path) -> Study:
    """Parse and validate the TOML `text`. `path` gives the study its name and base directory."""
    try:
        content = tomllib.loads(text)
        ranges = {name: _extract_ranges(path.name, name, content) for name in ("compare", "tune")}
        champion_ranges = _extract_ranges(path.name, "champion.tune", content)
        sections = StudyFile.model_validate(content)
    except ValidationError as error:
        raise UserError(_format_section_error(path.name, error)) from None
    except (ValueError, RecursionError) as error:
        hint = f" {BACKSLASH_HINT}" if re.search(r"\\|hex value", str(error)) else ""
        raise UserError(f"{path.name} cannot be read as TOML: {error}.{hint}") from None
    _validate_hyperparameter_sections(path.name, sections)
    _validate_section_conflicts(path.name, sections, ranges)
    _validate_champion(path.name, sections, champion_ranges)
    _validate_embeddings(path, sections)
    return Study(
        name=path.stem,
        written=text,
        ranges=ranges["compare"] | ranges["tune"],
        champion_ranges=champion_ranges,
        directory=path.resolve().parent,
        file=path.resolve(),
        **dict(sections),
    )


def get_shipped_study_path(name: str) -> Path:
    """Return the path of the shipped study `name`: in the package, or in a Git clone's root."""
    package = Path(str(resources.files("sentiment_search")))
    root = package if (package / "experiments").is_dir() else package.parent
    return root / "experiments" / f"{name}.toml"


def _find_study_file(study: str | Path) -> Path:
    directories = [Path("experiments"), get_shipped_study_path("quick").parent]
    candidates = [directory / f"{study}.toml" for directory in (Path(), *directories)]
    for path in [Path(study), *candidates]:
        if path.is_file():
            return path
    names = sorted({path.stem for directory in directories for path in directory.glob("*.toml")})
    raise UserError(f'There is no study "{study}". Give a path, or one of: {", ".join(names)}.')


def _extract_ranges(filename: str, section: str, content: dict[str, Any]) -> dict[str, Range]:
    """Remove the ranges from `section` of the parsed TOML `content`, and return them by name.

    A range with a `step` is not returned: it is replaced in `content` by its levels.
    """
    table, location, ranges = content, f"{filename}, [{section}]", {}
    for key in section.split("."):
        table = table[key] if isinstance(table.get(key), dict) else {}
    for name in [name for name, value in table.items() if isinstance(value, dict)]:
        try:
            bounds = Range.model_validate(table[name])
        except ValidationError as error:
            message = format_validation_error(select_root_cause(error), Range.model_fields)
            raise UserError(f"{location}, the range of {name}: {message}") from None
        for bound in (bounds.min, bounds.max):
            validate_hyperparameters({name: bound}, location)
        if bounds.step:
            table[name] = bounds.levels
        else:
            del table[name]
            ranges[name] = bounds
    return ranges


def _validate_hyperparameter_sections(filename: str, sections: StudyFile) -> None:
    """Validate `seeds`, `[compare]`, `[tune]`, `[fixed]` and `[[configuration]]` separately."""
    _validate_unique(sections.seeds, f"{filename}: seeds")
    tables = [sections.compare, sections.tune, sections.fixed, *sections.configuration]
    tables += [sections.champion.recipe, sections.champion.tune] if sections.champion else []
    if any("metric" in table for table in tables):
        raise UserError(f"{filename}: {_METRIC_HINT}")
    _validate_levels(sections.compare, f"{filename}, [compare]")
    _validate_levels(sections.tune, f"{filename}, [tune]")
    location = f"{filename}, [fixed]"
    for name, value in sections.fixed.items():
        if isinstance(value, list) and name in Hyperparameters.model_fields and name != "units":
            raise UserError(
                f"{location}: {name} takes one value. To try several, move it to [compare]."
            )
        if isinstance(value, dict) and (name == "cell" or value.keys() != GATE_COUNTS.keys()):
            raise UserError(
                f"{location}: {name} takes one value, or one for each of "
                f"{', '.join(GATE_COUNTS)}. For a range, move it to [compare] or [tune]."
            )
    for cell in GATE_COUNTS:
        validate_hyperparameters(resolve_cell_values(sections.fixed, cell), location)
    for table in sections.configuration:
        values = dict(table)
        name = values.pop("name", "")
        if not isinstance(name, str) or not name:
            raise UserError(
                f'{filename}: each [[configuration]] needs a name, such as name = "small".'
            )
        validate_hyperparameters(values, f'{filename}, configuration "{name}"')
    _validate_unique([table["name"] for table in sections.configuration], f"{filename}: name")


def _validate_section_conflicts(
    filename: str, sections: StudyFile, ranges: dict[str, dict[str, Range]]
) -> None:
    """Reject keys that conflict with another section, or with the search method.

    `ranges` maps "compare" and "tune" to their ranges. `[[configuration]]` may override `[fixed]`.
    """
    search = sections.search
    if sections.data.cross_validation and search.is_adaptive:
        raise UserError(
            f"{filename}: cross_validation is for a grid or a balanced design, not for method = "
            f'"{search.method}". Remove it.'
        )
    keys = {
        "[compare]": [*sections.compare, *ranges["compare"]],
        "[tune]": [*sections.tune, *ranges["tune"]],
        "[fixed]": list(sections.fixed),
        "[[configuration]]": [name for table in sections.configuration for name in table],
    }
    for first, second in itertools.combinations(keys, 2):
        duplicates = [name for name in keys[second] if name in keys[first]]
        if duplicates and first != "[fixed]":
            raise UserError(f"{filename}: {duplicates[0]} is in {first} and in {second}. Keep one.")
    for section, section_ranges in ranges.items():
        if section_ranges and not search.is_adaptive:
            raise UserError(
                f"{filename}, [{section}]: {next(iter(section_ranges))} has a range. List its "
                'levels, or set method = "random", "bayesian" or "hyperband" under [search].'
            )
    varied_keys = keys["[compare]"] + keys["[tune]"] + keys["[[configuration]]"]
    if search.method == "hyperband" and "epochs" in varied_keys:
        raise UserError(
            f"{filename}: Hyperband decides how many epochs a trial gets. Move epochs to [fixed]."
        )


def _validate_levels(levels_by_name: dict[str, list[Any]], location: str) -> None:
    for name, levels in levels_by_name.items():
        for level in levels:
            if not isinstance(level, Level) and name == "units":
                raise UserError(
                    f"{location}: each level of units must be one number, not {level}. "
                    "For a width per layer, write [[configuration]] tables."
                )
            validate_hyperparameters({name: level}, location)
        _validate_unique(levels, f"{location}: {name}")


def _validate_champion(filename: str, sections: StudyFile, ranges: dict[str, Range]) -> None:
    """Validate `[champion]`, if present. `ranges` has the ranges of `[champion.tune]`."""
    if not (champion := sections.champion):
        return
    if sections.search.is_adaptive:
        raise UserError(
            f"{filename}: [champion] follows a grid or a balanced design, not method = "
            f'"{sections.search.method}". Remove [champion], and set refit = true under [search].'
        )
    validate_hyperparameters(champion.recipe, f"{filename}, [champion.recipe]")
    _validate_levels(champion.tune, f"{filename}, [champion.tune]")
    for name, value in champion.recipe.items():
        bounds = ranges.get(name)
        is_in_range = not bounds or (
            isinstance(value, int | float) and bounds.min <= value <= bounds.max
        )
        if not is_in_range or value not in champion.tune.get(name, [value]):
            raise UserError(
                f"{filename}: [champion.recipe] has {name} = {format_level(value)}, which is "
                "outside its values in [champion.tune]. Change one of them."
            )


def _validate_embeddings(path: Path, sections: StudyFile) -> None:
    """Reject a misspelled `embedding_init`. A vectors file need not exist until the sweep."""
    tables = [sections.fixed, *sections.configuration]
    levels = list((sections.compare | sections.tune).get("embedding_init", []))
    if champion := sections.champion:
        tables.append(champion.recipe)
        levels += champion.tune.get("embedding_init", [])
    for value in (table.get("embedding_init") for table in tables):
        levels += value.values() if isinstance(value, dict) else [value]  # a dict is keyed by cell
    for level in filter(None, levels):
        is_builtin = level in BUILTIN_EMBEDDINGS or split_combined_embedding(level)
        # Unlike Path.is_file, os.path.isfile never raises.
        is_path = re.search(r"[./\\]", level) or os.path.isfile(path.parent / level)  # noqa: PTH113
        if not is_builtin and not is_path:
            raise UserError(
                f'{path.name}: embedding_init should be "random", "glove", "word2vec", "lsa", '
                '"bert", a sum such as "word2vec+glove", or the path of a file of vectors, '
                f'not "{level}".'
            )


def _validate_unique(values: list[Any], location: str) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise UserError(f"{location} has {format_level(value)} twice. Remove one.")


def _format_section_error(filename: str, error: ValidationError) -> str:
    """Return the message for an `error` from validating `StudyFile`."""
    details = select_root_cause(error)
    section, *keys = (part for part in details["loc"] if isinstance(part, str))
    if not keys and details["type"] != "value_error":
        if section == "data" and details["type"] == "missing":
            return f'{filename}: [data] is missing. Add it, with source = "imdb" or a file.'
        return f"{filename}: {format_validation_error(details, StudyFile.model_fields)}"
    if keys == ["metric"]:
        return f"{filename}: {_METRIC_HINT}"
    known_keys = _SECTION_MODELS.get(section, StrictModel).model_fields
    message = format_validation_error({**details, "loc": keys}, known_keys)
    return f"{filename}, [{section}]: {message}"
