"""From the client's message objects to Arrow, with one call a message for each field in use."""

from collections import defaultdict
from collections.abc import Collection
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
from confluent_kafka import Message

from tailrace.connectors.kafka.lane import Piece
from tailrace.connectors.kafka.metadata import METADATA_TYPES

_BINARY = pa.binary()
_LATEST_MILLIS = np.iinfo(np.int64).max // 1000


def by_partition(messages: list[Message]) -> dict[int, list[Message]]:
    found: dict[Any, list[Message]] = defaultdict(list)
    for partition, run in groupby(messages, Message.partition):
        found[partition] += run
    return found


def piece_of(messages: list[Message], fields: Collection[str]) -> Piece:
    """One partition's messages, with their values and those of `fields` that they carry."""
    count = len(messages)
    first, last = messages[0].offset() or 0, messages[-1].offset() or 0
    if last - first + 1 == count:
        offsets = np.arange(first, last + 1)
    else:
        offsets = np.fromiter(map(Message.offset, messages), np.int64, count)
    columns = {"value": pa.array(list(map(Message.value, messages)), _BINARY)}
    if "key" in fields:
        columns["key"] = pa.array(list(map(Message.key, messages)), _BINARY)
    if "timestamp" in fields:
        millis = np.fromiter(map(itemgetter(1), map(Message.timestamp, messages)), np.int64, count)
        unusable = (millis < 0) | (millis > _LATEST_MILLIS)
        columns["timestamp"] = pa.array(millis * 1000, METADATA_TYPES["timestamp"], mask=unusable)
    if "headers" in fields:
        # A MAP has each name once, so the last header of a name counts.
        headers = [dict(pairs or ()) for pairs in map(Message.headers, messages)]
        columns["headers"] = pa.array(headers, METADATA_TYPES["headers"])
    size = offsets.nbytes + sum(column.get_total_buffer_size() for column in columns.values())
    return Piece(offsets, columns, size)
