"""Finds declared columns among the names that a file gives."""

from collections.abc import Sequence

from tailrace.connectors.formats.errors import FormatError
from tailrace.dataflow.text import suggest


def fold(name: str) -> str:
    return " ".join(name.split()).casefold()


def locate(name: str, available: Sequence[str]) -> int:
    """The place of the column so spelt, or else of the one that differs only in case or spaces."""
    places = [place for place, other in enumerate(available) if other == name] or [
        place for place, other in enumerate(available) if fold(other) == fold(name)
    ]
    if not places:
        raise FormatError(f'it has no column "{name}". {suggest(name, available, "columns")}')
    if len(places) > 1:
        raise FormatError(f'it has {len(places)} columns that could be "{name}"')
    return places[0]
