"""Helpers for putting users' data and names into messages."""

import difflib
from collections.abc import Iterable

_SHOWN_CHARACTERS = 300


def shorten(text: str) -> str:
    """One line of bounded length, with nothing in it that a terminal would act on."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:_SHOWN_CHARACTERS])
    return shown + ("..." if len(text) > _SHOWN_CHARACTERS else "")


def valid_text(text: str) -> str:
    """Escape what is not valid UTF-8, as in a file name, for a protobuf string or JSON."""
    return text.encode(errors="backslashreplace").decode()


def storable(text: str) -> str:
    """Escape NUL, which PostgreSQL's text cannot hold."""
    return text.replace("\0", "\\x00")


def count_rows(count: int, kind: str = "") -> str:
    """A number of rows in words, such as '1,200 late rows'."""
    return " ".join(filter(None, (f"{count:,}", kind, "row" if count == 1 else "rows")))


def suggest(word: str, choices: Iterable[str], kind: str) -> str:
    """A sentence that offers the nearest choice, or else lists them all."""
    by_lower = {choice.lower(): choice for choice in sorted(choices)}
    if nearest := difflib.get_close_matches(word.lower(), by_lower, n=1):
        return f"Did you mean '{by_lower[nearest[0]]}'?"
    return f"The {kind} are: {', '.join(by_lower.values())}." if by_lower else f"It has no {kind}."
