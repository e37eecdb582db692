"""Handles: strings by which a plan refers to objects of this process, which it cannot hold."""

import contextlib
import secrets
from collections.abc import Iterator
from typing import Any

_objects: dict[str, Any] = {}


@contextlib.contextmanager
def handle_for(value: object) -> Iterator[str]:
    """Give an object a handle, which is valid until the block ends."""
    handle = secrets.token_hex(16)
    _objects[handle] = value
    try:
        yield handle
    finally:
        del _objects[handle]


def object_of(handle: str) -> Any:
    """Return the object that a handle stands for, or None if the handle is not valid."""
    return _objects.get(handle)
