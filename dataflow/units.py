"""Durations and sizes as people write them in options and flags."""

import re
from datetime import timedelta

from pydantic import ByteSize, TypeAdapter, ValidationError

_DURATION_UNITS = {
    timedelta(microseconds=1): ("us", "microsecond", "microseconds"),
    timedelta(milliseconds=1): ("ms", "millisecond", "milliseconds"),
    timedelta(seconds=1): ("s", "sec", "secs", "second", "seconds"),
    timedelta(minutes=1): ("m", "min", "mins", "minute", "minutes"),
    timedelta(hours=1): ("h", "hr", "hour", "hours"),
    timedelta(days=1): ("d", "day", "days"),
    timedelta(weeks=1): ("w", "week", "weeks"),
}
_UNIT_BY_NAME = {name: unit for unit, names in _DURATION_UNITS.items() for name in names}
_DURATION_PART = r"\s*(\d{1,18}(?:\.\d{1,9})?)\s*([a-z]+)"


def parse_duration(text: str) -> timedelta:
    """Read '10s', '1 minute' or '1 hour 30 minutes'. A bare number is refused: it has no unit."""
    spelled = text.strip().lower()
    parts = re.findall(_DURATION_PART, spelled)
    if not re.fullmatch(f"(?:{_DURATION_PART})+", spelled) or any(
        unit not in _UNIT_BY_NAME for _, unit in parts
    ):
        raise ValueError(f"{text!r} is not a duration; write one like '500ms', '10s' or '1 hour'")
    try:
        return sum((float(count) * _UNIT_BY_NAME[unit] for count, unit in parts), timedelta())
    except OverflowError:
        raise ValueError(f"{text!r} is too long a duration") from None


def format_duration(duration: timedelta) -> str:
    """Write a duration in the largest unit, short of weeks, that divides it."""
    unit = max(u for u in _DURATION_UNITS if u.days < 7 and not duration % u)
    return f"{duration // unit}{_DURATION_UNITS[unit][0]}" if duration else "0s"


def parse_size(text: str) -> int:
    """Read '64MB' or '2GiB' as bytes."""
    try:
        return int(TypeAdapter(ByteSize).validate_python(text))
    except ValidationError:
        raise ValueError(f"{text!r} is not a size; write one like '512MB' or '2GB'") from None


def format_size(byte_count: int) -> str:
    """Write a number of bytes for people, such as '1.5 MB'."""
    return ByteSize(byte_count).human_readable(decimal=True, separator=" ")


def microseconds(duration: timedelta) -> int:
    """A duration in whole microseconds."""
    return duration // timedelta(microseconds=1)
