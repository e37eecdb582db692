"""Objects of this process that a plan refers to by a key, since it cannot hold them."""

import contextlib
import secrets
from collections.abc import Iterator
from typing import Any

_lent: dict[str, Any] = {}


@contextlib.contextmanager
def lend(value: object) -> Iterator[str]:
    key = secrets.token_hex(16)
    _lent[key] = value
    try:
        yield key
    finally:
        del _lent[key]


def borrow(key: str) -> Any:
    """None unless it is lent at this moment."""
    return _lent.get(key)
