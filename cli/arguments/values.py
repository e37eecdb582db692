"""Flags whose text has to be interpreted."""

import os
from urllib.parse import urlsplit

from tailrace.dataflow.errors import UsageError

_MAX_BYTES = 1 << 50


def seconds_in(flag: str, text: str) -> float:
    from tailrace.dataflow.units import parse_duration

    try:
        seconds = parse_duration(text).total_seconds()
    except ValueError as error:
        raise UsageError(f"{flag}: {error}.") from None
    if not seconds:
        raise UsageError(f"{flag} must be longer than zero.")
    return seconds


def bytes_in(flag: str, text: str) -> int:
    from tailrace.dataflow.units import parse_size

    try:
        size = parse_size(text)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}.") from None
    if not 0 < size <= _MAX_BYTES:  # Further on, zero would mean all of the machine's memory.
        raise UsageError(f"{flag} must be between 1 byte and 1PiB.")
    return size


def storage_url(text: str) -> str:
    if "://" not in text:
        return os.path.abspath(text)
    if urlsplit(text).password is not None or urlsplit(text).query:
        raise UsageError(
            "--checkpoint-url is stored, so it cannot hold a password or a query. "
            "Give credentials through the environment."
        )
    return text.rstrip("/")
