"""Parses the options that say where a table starts and ends."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from tailrace.connectors import OptionError, since_1970_us
from tailrace.connectors.kafka.options import KafkaSourceOptions

_OFFSET = r"\d{1,18}"
_PAIR = rf"\s*(?:partition:)?(\d{{1,9}})(?:,\s*offset)?:({_OFFSET})\s*"


@dataclass(frozen=True)
class Time:
    """A start or end at the first record at or after a time."""

    millis: int


@dataclass(frozen=True)
class Offsets:
    """A start or end at given offsets: by partition, or one for all."""

    by_partition: dict[int, int] = field(default_factory=dict)
    others: int | None = None


Bound = Literal["earliest", "latest", "group"] | Time | Offsets

_WORDS: dict[str, Bound] = {
    "earliest": "earliest",
    "earliest-offset": "earliest",
    "latest": "latest",
    "latest-offset": "latest",
    "group": "group",
    "group-offsets": "group",
}


def start_of(options: KafkaSourceOptions) -> Bound:
    """Where the table starts, from `source.offset` or Flink's `scan.startup` options."""
    details = (options.start_millis, options.start_offsets)
    return _bound("source.offset", "scan.startup", options.start, *details)


def end_of(options: KafkaSourceOptions) -> Bound | None:
    """Where the table ends, or None if it is unbounded."""
    details = (options.end_millis, options.end_offsets)
    if options.end in (None, "unbounded") and details == (None, None):
        return None
    return _bound("source.end_offset", "scan.bounded", options.end or "", *details)


def _bound(option: str, flink: str, text: str, millis: int | None, offsets: str | None) -> Bound:
    for mode, name, detail in (
        ("timestamp", f"{flink}.timestamp-millis", millis),
        ("specific-offsets", f"{flink}.specific-offsets", offsets),
    ):
        if (text == mode) != (detail is not None):
            raise OptionError(name, f"'{name}' and '{flink}.mode' = '{mode}' need each other.")
    if millis is not None:
        return Time(max(millis, 0))
    text = (offsets or text).strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if re.fullmatch(_OFFSET, text):
        return Offsets(others=int(text))
    if re.fullmatch(rf"{_PAIR}(?:[,;]{_PAIR})*", text):
        return Offsets({int(number): int(offset) for number, offset in re.findall(_PAIR, text)})
    try:
        moment_us = since_1970_us(datetime.fromisoformat(text))
    except ValueError:
        raise OptionError(
            option,
            f"Bad value '{text}' for '{option}': write 'earliest', 'latest', 'group', a time "
            "such as '2025-01-31 09:00:00', an offset, or offsets such as '0:42,1:300'.",
        ) from None
    return Time(max(-(-moment_us // 1000), 0))
