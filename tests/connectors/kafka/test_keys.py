"""Listing a topic's keys, to reconcile it."""

import pyarrow as pa
import pytest

from support.connectors.kafka import sink, write
from tailrace.connectors import WEIGHT

pytestmark = pytest.mark.xdist_group("kafka")

SCHEMA = pa.schema([("id", pa.int64()), pa.field("at", pa.timestamp("us"), nullable=False)])


@pytest.mark.parametrize(
    "key_format", ["raw", *(pytest.param(each, marks=pytest.mark.soak) for each in ("csv", "avro"))]
)
def test_the_keys_with_no_tombstone_are_listed(broker, tmp_path, key_format):
    topic = broker.topic(2)
    options = {"key.format": key_format, "sink.timestamp_field": "at"}
    with sink(topic, tmp_path, options, schema=SCHEMA, key=("id",), changes=True) as built:
        assert not list(built.list_keys())
        rows = [{"id": number, "at": 10**15, WEIGHT.name: 1} for number in range(6)]
        for changes in (rows, [{"id": 4, WEIGHT.name: -1}]):
            write(built, pa.RecordBatch.from_pylist(changes, SCHEMA.append(WEIGHT)))
        topic.send("{}", key=b"\xff\xff not ours")
        keys = [key for batch in built.list_keys() for key in batch["id"].to_pylist()]
    assert sorted(keys, key=str) == [0, 1, 2, 3, 5, None]
