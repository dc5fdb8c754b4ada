"""Resolves which column of a table has each role: text, label or group."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from sentiment_search.data.labels import NESTED_FIELDS_HINT, is_categorical
from sentiment_search.data.tables import header
from sentiment_search.data.tables.notes import ReadNotes
from sentiment_search.errors import UserError

SUPPORTED_FORMATS_HINT = (
    "Supported formats: a table with a text column and a label column (CSV, TSV, JSON Lines, "
    "Parquet or xlsx), fastText's format, or one directory per class with one file per text."
)


@dataclass(frozen=True, kw_only=True)
class ColumnSpec:
    """The requested column for each role: a name, a 1-based number, or None to infer it."""

    text: str | None = None
    label: str | None = None
    group: str | None = None
    option_template: str = "--{}"
    """The option that selects a column, with {} for the role. Used in error messages."""
    default_names: Mapping[str, str | None] = field(default_factory=dict)
    """Maps a role to a column name to try before inference. The table may lack that column."""

    @property
    def names(self) -> list[str]:
        """All requested and default names."""
        return [*filter(None, (self.text, self.label, self.group, *self.default_names.values()))]

    @property
    def roles(self) -> list[str]:
        """The roles that a labelled table must have."""
        return ["text", "label", *["group"] * bool(self.group)]

    def resolve_indices(
        self, table: pd.DataFrame, notes: ReadNotes, roles: Sequence[str]
    ) -> dict[str, int]:
        """Map each of `roles` to a column index in `table`. Record inferred columns in `notes`."""
        source_name, names = notes.source_name, list(table.columns)
        if not names:
            raise UserError(f"{source_name} is empty.")
        if len(names) == 1 < len(roles):
            raise UserError(
                f"{source_name} has a single column, so no labels. {SUPPORTED_FORMATS_HINT}"
            )
        indices = {role: self._find_named_column(names, source_name, role) for role in roles}
        resolved = {role: index for role, index in indices.items() if index is not None}
        if len(set(resolved.values())) < len(resolved):
            raise UserError(f"{' and '.join(resolved)} must be different columns.")
        for role in (role for role in roles if role not in resolved):
            unassigned = [i for i in range(len(names)) if i not in resolved.values()]
            candidates = _find_candidate_columns(table, unassigned, role, "label" in roles)
            quoted = _format_names([names[i] for i in candidates])
            if len(candidates) != 1:
                cause = f"{quoted} could each be" if candidates else "no column is"
                raise self._build_error(names, f"In {source_name}, {cause} the {role}", role)
            resolved[role] = candidates[0]
            notes.assumptions.append(
                f"In {source_name}, column {quoted} is assumed to be the {role}."
            )
        return {role: resolved[role] for role in roles}

    def _find_named_column(self, names: list[str], source_name: str, role: str) -> int | None:
        """Return the index in `names` of the requested or default column for `role`, if any."""
        requested, default = getattr(self, role), self.default_names.get(role)
        positional_names = header.build_positional_names(len(names))
        keys = list(map(header.normalize_column_name, names))
        fallbacks = [name for name in (default, role) if name and name not in positional_names]
        for name in [requested] if requested else fallbacks:
            matches = [i for i, column_name in enumerate(names) if column_name == name]
            key = header.normalize_column_name(name)
            matches = matches or [i for i, column_key in enumerate(keys) if column_key == key]
            if len(matches) > 1:
                raise self._build_error(
                    names, f'{source_name} has more than one column "{name}"', role
                )
            if matches:
                return matches[0]
        if requested and requested not in positional_names:
            cause = f'{source_name} has no column "{requested}"'
            if requested.partition(".")[0] in names:
                cause += f". {NESTED_FIELDS_HINT}"
            raise self._build_error(names, cause, role)
        return int(requested) - 1 if requested else None

    def _build_error(self, names: list[str], cause: str, role: str) -> UserError:
        available = f"Its columns are {_format_names(names)}"
        if names == header.build_positional_names(len(names)):
            available = f"It has no header, so its columns are numbered 1 to {len(names)}"
        option = self.option_template.format(role)
        return UserError(f"{cause}. {available}. Name the column with {option}.")


def _format_names(names: Sequence[str]) -> str:
    return ", ".join(f'"{name[:40]}"' for name in names[:20])


def _find_candidate_columns(
    table: pd.DataFrame, unassigned: list[int], role: str, is_labelled: bool
) -> list[int]:
    """Return the `unassigned` indices that fit `role`: by a conventional name, else by content."""
    if len(unassigned) == 1:
        return unassigned
    known_names = header.TEXT_NAMES if role == "text" else header.LABEL_NAMES
    if named := [
        i for i in unassigned if header.normalize_column_name(table.columns[i]) in known_names
    ]:
        return named
    values = {i: [v[:500] for v in map(str.strip, table.iloc[:, i]) if v] for i in unassigned}
    if role == "label":
        return [i for i in unassigned if is_categorical(values[i])]
    free_form = [i for i in unassigned if values[i] and not is_categorical(values[i])]
    prose = [i for i in free_form if 4 * sum(map(_has_multiple_words, values[i])) > len(table)]
    return prose or (free_form if is_labelled else [])


def _has_multiple_words(value: str) -> bool:
    """Return whether `value` has letters, and a space or non-ASCII (possibly unspaced) text."""
    return any(map(str.isalpha, value)) and (" " in value or not value.isascii())
