"""Converts pydantic's validation errors to messages about the keys of a study file."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError


def select_root_cause(error: ValidationError) -> Mapping[str, Any]:
    """Return the entry of `error` to report: an unknown key if any, since a typo causes others."""
    return min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")


def format_validation_error(details: Mapping[str, Any], known_keys: Iterable[str]) -> str:
    """Return the cause and fix of the error `details`, located in a table with `known_keys`."""
    key = next(iter(details["loc"]), "")
    match details["type"]:
        case "extra_forbidden":
            if matches := difflib.get_close_matches(key.lower(), known_keys, n=1):
                return f'unknown key "{key}". Did you mean "{matches[0]}"?'
            return f'unknown key "{key}". Valid keys in this table: {", ".join(known_keys)}.'
        case "missing":
            return f"{key} is missing. Add it."
        case "value_error":
            return f"{details['ctx']['error']}."
        case "list_type" if key == "configuration":
            return "configuration is an array of tables. Start each with [[configuration]]."
        case "list_type":
            return f"{key} takes a list. Write {key} = [{_format_toml_value(details['input'])}]."
        case "model_type" | "dict_type":
            return f"{key} is a table. Write its keys under the header [{key}]."
        case "too_short" | "string_too_short":
            return f"{key} is empty. Give it a value, or remove it."
    expected = details["msg"].removeprefix("Input ").replace("'", '"')
    expected = expected.replace("a valid ", "of type ")
    return f"{key} {expected}, not {_format_toml_value(details['input'])}."


def _format_toml_value(value: object) -> str:
    if isinstance(value, str):
        return f'"{value}"'
    return str(value).lower() if isinstance(value, bool) else str(value)
