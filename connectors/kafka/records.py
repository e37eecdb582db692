"""From the client's message objects to Arrow, with one call a message for each field in use."""

from collections import defaultdict
from collections.abc import Collection
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from confluent_kafka import Message

from tailrace.connectors.kafka.lane import Piece
from tailrace.connectors.kafka.metadata import METADATA_TYPES
from tailrace.connectors.kafka.options import KafkaSourceOptions

_BINARY = pa.binary()
_LATEST_MILLIS = np.iinfo(np.int64).max // 1000


def schema_id_fields(options: KafkaSourceOptions) -> set[str]:
    """The headers in which a registry's serializers may put the ids of the table's schemas."""
    found = {"__value_schema_id"} if options.is_framed and options.format != "json" else set()
    if options.key_format == "avro-confluent" or (found and not options.key_format):
        found.add("__key_schema_id")
    return found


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
    if with_ids := [name for name in ("value", "key") if f"__{name}_schema_id" in fields]:
        columns |= _with_schema_ids(messages, {n: columns[n] for n in with_ids if n in columns})
    size = offsets.nbytes + sum(column.get_total_buffer_size() for column in columns.values())
    return Piece(offsets, columns, size)


def _with_schema_ids(messages: list[Message], columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
    """The columns with any schema id from a header put in front, where it otherwise is."""
    found = {"sent_key": columns["key"]} if "key" in columns else {}
    if any(listed := list(map(Message.headers, messages))):
        headers = pa.array(listed, METADATA_TYPES["headers"])
        for name, column in columns.items():
            ids = pc.map_lookup(headers, f"__{name}_schema_id", "last").fill_null(b"")
            found[name] = pc.binary_join_element_wise(ids, column, b"")
    return found
