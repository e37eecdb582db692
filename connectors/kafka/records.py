"""From the client's message objects to Arrow, with one call a message for each field in use."""

from collections.abc import Collection, Iterator
from operator import itemgetter

import numpy as np
import pyarrow as pa
from confluent_kafka import Message

from tailrace.connectors.kafka.metadata import METADATA_TYPES

_LATEST_MILLIS = np.iinfo(np.int64).max // 1000


def by_partition(
    messages: list[Message], fields: Collection[str]
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Each partition's records in order: `value`, `offset`, and those of `fields` that they carry.

    No two share memory, so that one which is read late does not keep the others alive.
    """
    count = len(messages)
    columns = {
        "value": pa.array(list(map(Message.value, messages)), pa.binary()),
        "offset": pa.array(np.fromiter(map(Message.offset, messages), np.int64, count)),
    }
    if "key" in fields:
        columns["key"] = pa.array(list(map(Message.key, messages)), pa.binary())
    if "timestamp" in fields:
        millis = np.fromiter(map(itemgetter(1), map(Message.timestamp, messages)), np.int64, count)
        unusable = (millis < 0) | (millis > _LATEST_MILLIS)
        columns["timestamp"] = pa.array(millis * 1000, METADATA_TYPES["timestamp"], mask=unusable)
    if "headers" in fields:
        # A MAP has each name once, so the last header of a name counts.
        headers = [dict(pairs or ()) for pairs in map(Message.headers, messages)]
        columns["headers"] = pa.array(headers, METADATA_TYPES["headers"])
    records = pa.record_batch(columns)

    partitions = np.fromiter(map(Message.partition, messages), np.int32, count)
    if (partitions == partitions[0]).all():
        yield int(partitions[0]), records
        return
    order = np.argsort(partitions, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(partitions[order])) + 1):
        yield int(partitions[rows[0]]), records.take(rows)
