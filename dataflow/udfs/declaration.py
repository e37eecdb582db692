"""What a decorator notes on a function. `import tailrace` loads this, so it imports little."""

from typing import Any, NamedTuple

ATTRIBUTE = "__tailrace_declaration__"
DEFAULT_CONCURRENCY = 64
DEFAULT_TIMEOUT_SECONDS = 30.0


class Declaration(NamedTuple):
    """The arguments of @udf or @udaf."""

    is_aggregate: bool
    name: str | None
    returns: Any
    """An Arrow type, or None to go by the annotation."""
    concurrency: int | None
    timeout_seconds: float | None


def declaration_of(value: object) -> Declaration | None:
    """Return a decorated object's Declaration. Its subclasses and instances have none."""
    own = getattr(value, "__dict__", None)
    found = own.get(ATTRIBUTE) if own else None
    return found if isinstance(found, Declaration) else None
