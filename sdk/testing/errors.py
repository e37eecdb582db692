"""How a test goes wrong, and where in its file."""

from collections.abc import Iterable

from tailrace.dataflow.errors import TailraceError, UsageError
from tailrace.dataflow.text import shorten, suggest


class MismatchError(AssertionError):
    """The pipeline's rows are not the expected ones. The message is the difference."""


class PipelineFailedError(TailraceError):
    """The pipeline failed, as it would have outside a test."""


class Placed:
    """A value from a test file."""

    place: str
    """As `file:line:column`."""


class PlacedError(UsageError):
    """An error in a test file, whose message starts with its place."""


def mistake(message: str, *culprits: object) -> UsageError:
    """Return a UsageError, placed at the first of the culprits that comes from a test file."""
    for culprit in culprits:
        if isinstance(culprit, Placed):
            return PlacedError(f"{culprit.place}: {message}")
    return UsageError(message)


def one_of(name: object, known: Iterable[str], kind: str, holder: str = "There is") -> str:
    """Return the known name that this one matches in any letter case, or raise UsageError."""
    by_lower = {each.lower(): each for each in known}
    if found := by_lower.get(str(name).lower()):
        return found
    advice = suggest(str(name)[:100], by_lower.values(), f"{kind}s")
    raise mistake(f"{holder} no {kind} '{shorten(str(name))}'. {advice}", name)
