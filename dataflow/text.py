"""Users' data inside our messages."""

_SHOWN_CHARACTERS = 300


def shorten(text: str) -> str:
    """One line of bounded length, with nothing in it that a terminal would act on."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:_SHOWN_CHARACTERS])
    return shown + ("..." if len(text) > _SHOWN_CHARACTERS else "")


def valid_text(text: str) -> str:
    """A file name need not be valid UTF-8, but a protobuf string or JSON must be."""
    return text.encode(errors="backslashreplace").decode()


def storable(text: str) -> str:
    """PostgreSQL's text cannot hold NUL."""
    return text.replace("\0", "\\x00")


def count_rows(count: int, kind: str = "") -> str:
    return " ".join(filter(None, (f"{count:,}", kind, "row" if count == 1 else "rows")))
