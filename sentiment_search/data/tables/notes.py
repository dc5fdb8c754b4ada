"""Collects a reader's assumptions and its excluded rows. No message quotes a text."""

from collections import defaultdict
from collections.abc import Iterable

_MAX_LISTED_LOCATIONS = 5


class ReadNotes:
    """The notes on one source. `unit` is the kind of a row's location: line, row or file."""

    def __init__(self, source_name: str, unit: str = "line") -> None:
        self.source_name, self.unit = source_name, unit
        self.assumptions: list[str] = []
        self._locations = defaultdict[str, list[object]](list)

    def record_rows(self, template: str, locations: Iterable[object]) -> None:
        """Add `locations` to the message `template`, in which {} is the source's name."""
        self._locations[template].extend(locations)

    @property
    def messages(self) -> list[str]:
        """The assumptions, then each template with its row count and its first locations."""
        return self.assumptions + [
            f"{template.format(self.source_name)}: {len(locations):,} "
            f"({self.unit} {', '.join(map(str, locations[:_MAX_LISTED_LOCATIONS]))}"
            f"{', ...' * (len(locations) > _MAX_LISTED_LOCATIONS)})."
            for template, locations in self._locations.items()
            if locations
        ]
