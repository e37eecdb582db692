import contextlib
import time
from datetime import datetime

import pyarrow as pa
import pytest
from confluent_kafka import Consumer, TopicPartition

from support.connectors.kafka import drain, numbered, read, rows_of, source
from support.workspace import wait_until
from tailrace.connectors import WEIGHT, TailraceError

pytestmark = pytest.mark.xdist_group("kafka")


@pytest.fixture(scope="module")
def timed(broker):
    """Partition 0 has 0 to 4, and partition 1 has 10 to 14, a second apart from 00:00:10."""
    topic = broker.topic(2, retention_ms="-1")
    for n in range(5):
        for partition in (0, 1):
            topic.send({"v": 10 * partition + n}, partition=partition, timestamp=(10 + n) * 1000)
    topic.commit("halfway", 3, partition=1)
    return topic


@pytest.mark.parametrize(
    ("options", "values"),
    [
        ({"source.offset": "latest"}, []),
        ({"source.offset": "3"}, [3, 4, 13, 14]),
        ({"source.offset": "1:4", "source.end_offset": "0:2"}, [0, 1, 14]),
        ({"source.offset": "1970-01-01 00:00:13.5"}, [4, 14]),
        ({"source.offset": "2100-01-01"}, []),
        ({"source.end_offset": "1970-01-01T01:00:11+01:00"}, [0, 10]),
        ({"source.offset": "4", "source.end_offset": "99"}, [4, 14]),
        ({"source.offset": "group", "source.group_id": "halfway"}, [0, 1, 2, 3, 4, 13, 14]),
        (
            {
                "scan.startup.mode": "specific-offsets",
                "scan.startup.specific-offsets": "partition:0,offset:1;partition:1,offset:2",
                "scan.bounded.mode": "timestamp",
                "scan.bounded.timestamp-millis": "13000",
            },
            [1, 2, 12],
        ),
    ],
)
def test_where_a_table_starts_and_ends(timed, options, values):
    with source(timed, options) as table:
        rows, splits = read(table)
        assert rows == numbered(*values)
        assert [split.finished for split in splits] == [table.bounded] * 2


@pytest.mark.parametrize(("start", "complaint"), [("6", "ends at 5"), ("2:0", "no partition 2")])
def test_a_start_that_does_not_exist_is_named(timed, start, complaint):
    with (
        source(timed, {"source.offset": start}) as table,
        pytest.raises(TailraceError, match=complaint),
    ):
        table.splits(None)


def test_metadata(broker):
    topic = broker.topic(2)
    now_ms = time.time_ns() // 10**6
    topic.send({"v": 0}, None, partition=1, timestamp=now_ms)
    headers = [("a", b"1"), ("b", None), ("a", b"\xff")]
    topic.send({"v": 2}, partition=1, key=b"\0k", timestamp=now_ms + 1, headers=headers)
    with source(topic) as table:
        (bare, full), _ = read(table, metadata=list(table.metadata_types))
    assert (bare["offset"], bare["key"], bare["headers"]) == (0, None, [])
    assert (full.pop("timestamp") - datetime(1970, 1, 1)).total_seconds() == (now_ms + 1) / 1000
    assert full == {
        "v": 2,
        "topic": topic.name,
        "partition": 1,
        "offset": 2,
        "offset_id": 2,
        "key": b"\0k",
        "headers": [("a", b"\xff"), ("b", None)],
        "timestamp_millis": now_ms + 1,
        "key_text": "\0k",
        "headers_text": [("a", r"\xff"), ("b", None)],
    }


@pytest.mark.parametrize("max_records", [1, 2, 1000])
def test_a_broken_message_spoils_no_other(broker, max_records):
    topic = broker.topic()
    topic.send('{"v":1}', '{"v":', '{"v":2}', b"\xff", '{"v":4}')
    with source(topic) as table:
        chunks, _ = drain(table.open(table.splits(None)[0], ["v"], []), max_records)
    assert rows_of(chunks) == numbered(1, 2, 4)
    bad = [chunk.describe(chunk.problems.records) for chunk in chunks if chunk.problems]
    assert [(p.as_py(), t.as_py()) for pair in bad for p, t in zip(*pair, strict=True)] == [
        (f"{topic.name} partition 0 offset 1", '{"v":'),
        (f"{topic.name} partition 0 offset 3", r"\xff"),
    ]


@pytest.mark.parametrize("before_the_stop", [[1], []])
def test_latest_is_resolved_once(broker, before_the_stop):
    topic = broker.topic(2)
    for partition in (0, 1):
        topic.send({"v": 0}, partition=partition)
    with source(topic, {"source.offset": "latest"}) as table:
        splits = table.splits(None)
        topic.send(*numbered(*before_the_stop))
        rows, splits = read(table, splits)
    topic.send({"v": 2}, partition=1)
    with source(topic, {"source.offset": "latest"}) as table:
        assert table.splits(splits) == []
        assert rows + read(table, splits)[0] == numbered(*before_the_stop, 2)


def test_a_new_partition_is_read_from_its_beginning(broker):
    topic = broker.topic()
    with source(topic, {"source.offset": "latest"}) as table:
        _, known = read(table)
        topic.grow(2)
        topic.send({"v": 1}, partition=1)
        assert read(table, table.splits(known))[0] == numbered(1)


def test_a_bounded_table_keeps_its_end_and_the_next_run_goes_on_from_it(broker):
    topic, bounded = broker.topic(2), {"source.end_offset": "latest"}
    topic.send({"v": 1})
    with source(topic, bounded) as table:
        planned = table.splits(None)
    topic.send({"v": 2})
    with source(topic, bounded) as table:
        assert table.splits(planned) == []
        rows, known = read(table, planned)
    with source(topic, bounded) as table:
        more, sequels = read(table, table.splits(known))
        assert table.splits(known + sequels) == []
        table.acknowledge(sequels + known)
    with source(topic, {"source.offset": "group"}) as table:
        assert read(table)[0] == []
    topic.send({"v": 3}, partition=1)
    with source(topic) as table:
        rest, _ = read(table, table.splits(known + sequels))
    assert (rows, more, rest) == (numbered(1), numbered(2), numbered(3))


def test_only_committed_rows_are_read_and_markers_are_passed(broker):
    topic, producer = broker.topic(), broker.transactional_producer()
    for value, end in ((1, producer.commit_transaction), (2, producer.abort_transaction)):
        producer.begin_transaction()
        topic.send({"v": value}, producer=producer)
        end(60)
    wait_until(lambda: topic.ends() == [4], "the markers")
    for options, values in (
        ({}, [1]),
        ({"source.end_offset": "latest"}, [1]),
        ({"source.read_mode": "read_uncommitted"}, [1, 2]),
    ):
        with source(topic, options) as table:
            rows, [split] = read(table)
        assert rows == numbered(*values)
        assert b'"offset": 4' in split.position


def test_gaps_that_compaction_left(broker):
    topic = broker.topic(cleanup_policy="compact", segment_ms="1", min_cleanable_dirty_ratio="0")
    for value, key in enumerate("abbcbdd"):
        topic.send({"v": value}, key=key)
    topic.send({"v": 7}, key="e", timestamp=time.time_ns() // 10**6 + 1000)
    wait_until(lambda: len(topic.messages()) == 5, "compaction", pause=0.2)
    for end, values in (("latest", [0, 3, 4, 6, 7]), ("2", [0])):
        with source(topic, {"source.end_offset": end}) as table:
            rows, _ = read(table, metadata=["offset"])
        assert rows == [{"v": value, "offset": value} for value in values]


def test_the_group_hears_of_checkpoints_unless_it_is_in_use(broker, timed, caplog):
    partitions = [TopicPartition(timed.name, n) for n in (0, 1)]
    settings = broker.client(**{"group.id": "mine-job-numbers", "enable.auto.commit": False})
    with contextlib.closing(Consumer(settings)) as member:
        with source(timed, {"source.group_id_prefix": "mine", "source.end_offset": "0:2"}) as table:
            table.acknowledge(read(table)[1])
        assert [each.offset for each in member.committed(partitions, 60)] == [2, 5]
        member.subscribe([timed.name])
        assert member.poll(60).offset() == 2
        with source(timed, {"source.group_id": "mine-job-numbers"}) as table:
            table.acknowledge(read(table)[1])
    assert "other consumers are in it" in caplog.text


@pytest.mark.parametrize(
    ("options", "key", "bad_key"), [({}, '{"id": 1}', "{"), ({"key.format": "raw"}, "1", "one")]
)
def test_under_a_primary_key_a_tombstone_deletes(broker, options, key, bad_key):
    topic = broker.topic()
    topic.send({"id": 1, "v": 5}, None, "{", key=key)
    topic.send(None, key=bad_key)
    topic.send(None, {"id": 1, "v": 6})
    schema = pa.schema([pa.field("v", pa.int64(), nullable=False), ("id", pa.int64())])
    with source(topic, options, schema=schema, key=("id",)) as table:
        chunks, _ = drain(table.open(table.splits(None)[0], ["v", "id"], ["offset"]))
    assert [tuple(row.values()) for row in rows_of(chunks)] == [
        (5, 1, 0, 1),
        (None, 1, 1, -1),
        (6, 1, 5, 1),
    ]
    assert chunks[0].batch.schema.names[-1] == WEIGHT.name
    bad = [chunk.describe(chunk.problems.records)[1] for chunk in chunks if chunk.problems]
    assert pa.concat_arrays(bad).to_pylist() == ["{", bad_key]


@pytest.mark.parametrize("columns", [["v", "id"], []])
def test_columns_that_only_the_key_holds(broker, columns):
    topic = broker.topic()
    for key, value in (("1", {"v": 1}), ("x", {"v": 2}), ("3", "{"), (None, {"v": 4}), ("5", None)):
        topic.send(value, key=key)
    options = {"key.format": "csv", "key.fields": "id", "value.fields-include": "EXCEPT_KEY"}
    schema = pa.schema({"id": pa.int64(), "v": pa.int64()})
    for key, expected, bad_count in (
        ((), [(1, 1, 0), (4, None, 3)], 2),
        (("id",), [(1, 1, 0, 1), (None, 5, 4, -1)], 3),
    ):
        with source(topic, options, schema=schema, key=key) as table:
            chunks, _ = drain(table.open(table.splits(None)[0], columns, ["offset"]))
        found = [tuple(row.values()) for row in rows_of(chunks)]
        assert found == [row[2 - len(columns) :] for row in expected]
        reasons = [
            str(each) for chunk in chunks if chunk.problems for each in chunk.problems.details
        ]
        assert len(reasons) == bad_count
        assert reasons[0].startswith("the key: ")
    assert reasons[-1] == "the message has no key"
