import contextlib
import json
import time
from datetime import datetime, timedelta
from types import SimpleNamespace

import pyarrow as pa
import pytest
from confluent_kafka import KafkaError, KafkaException, Producer, murmur2

from support.connectors.kafka import numbered, read, sink, source, stage, write
from support.servers.kafka import Topic
from support.servers.kafka_admin import lags
from support.workspace import wait_until
from tailrace.connectors import WEIGHT, Parcel, RetryableError, TailraceError
from tailrace.connectors.kafka.sink import producing
from tailrace.connectors.kafka.sink.transactions import Publisher

pytestmark = pytest.mark.xdist_group("kafka")

EVENTS = pa.schema(
    {
        "user": pa.string(),
        "at": pa.timestamp("us"),
        "tags": pa.map_(pa.string(), pa.string()),
        "text": pa.string(),
    }
)
FIELDS = {"sink.key_field": "USER", "sink.timestamp_field": "at", "sink.headers_field": "tags"}
MODES = pytest.mark.parametrize("mode", ["exactly_once", "at_least_once"])


@MODES
def test_keys_times_and_headers(broker, tmp_path, mode):
    topic, started_ms = broker.topic(3, retention_ms="-1"), time.time_ns() // 10**6
    rows = [
        {"user": f"Zoë {n}", "at": datetime(2001, 9, 9, 1, 46, 40), "tags": {"a": "1", "b": None}}
        for n in range(9)
    ]
    with sink(topic, tmp_path, FIELDS | {"sink.commit_mode": mode}, schema=EVENTS) as table:
        write(table, [*rows, {"text": "bare"}])
    by_key = {message.key(): message for message in topic.messages()}
    bare = by_key.pop(None)
    assert bare.timestamp()[1] >= started_ms
    assert bare.headers() is None
    assert sorted(by_key) == [row["user"].encode() for row in rows]
    for key, message in by_key.items():
        assert message.partition() == murmur2(key, 3)
        assert (message.timestamp()[1], message.headers()) == (10**12, [("a", b"1"), ("b", None)])
        assert list(json.loads(message.value())) == ["user", "at", "text"]


@pytest.mark.parametrize(
    ("options", "key", "expected"),
    [
        ({}, ("id",), [(b'{"id":1}', b'{"id":1,"v":"b"}'), (b'{"id":2}', None)]),
        (
            {"key.format": "raw", "value.fields-include": "EXCEPT_KEY"},
            ("id",),
            [(b"1", b'{"v":"b"}'), (b"2", None)],
        ),
        ({"format": "raw_string", "sink.key_field": "id"}, ("id",), [(b"1", b"b"), (b"2", None)]),
    ],
)
def test_upserts_and_tombstones(broker, tmp_path, options, key, expected):
    topic, schema = broker.topic(), pa.schema({"id": pa.int64(), "v": pa.string()})
    changes = pa.record_batch([[1, 1, 2], ["b", "a", "c"], [1, -1, -1]], schema.append(WEIGHT))
    with sink(topic, tmp_path, options, schema=schema, key=key, changes=True) as table:
        write(table, changes)
    assert [(message.key(), message.value()) for message in topic.messages()] == expected


def test_change_events_of_one_row_share_a_partition_without_a_key(broker, tmp_path):
    topic = broker.topic(5)
    with sink(topic, tmp_path, {"format": "debezium_json"}, changes=True) as table:
        for weight in (1, -1):
            write(table, pa.record_batch({"v": range(20), WEIGHT.name: [weight] * 20}))
    seen = {}
    for message in topic.messages():
        event = json.loads(message.value())
        place = (message.partition(), (event["after"] or event["before"])["v"])
        seen[place] = seen.get(place, "") + event["op"]
    assert list(seen.values()) == ["cd"] * 20


@MODES
def test_what_the_topic_would_refuse_is_rejected_before_it_is_staged(broker, tmp_path, mode):
    topic = broker.topic(max_message_bytes="2000", cleanup_policy="compact")
    good = [{"user": "a", "text": "x" * size} for size in (*range(1700, 1863, 9), *[0] * 500)]
    bad = [
        {"user": "a", "text": "x" * 2000},
        {"user": "a", "tags": {"big": "x" * 2000}},
        {"user": None},
        {"user": "a", "at": datetime(1969, 1, 1)},
        {"user": "a", "at": datetime.now() + timedelta(days=2)},
    ]
    with sink(topic, tmp_path, FIELDS | {"sink.commit_mode": mode}, schema=EVENTS) as table:
        tickets = stage(table, bad[:1] + good + bad[1:])
        reasons = [reason for _, reason in table.rejected]
        for ticket in tickets:
            table.commit(ticket)
    words = ["2,000 bytes", "2,000 bytes", "compacted", "1970", "after.max.ms"]
    assert all(word in reason for word, reason in zip(words, reasons, strict=True))
    assert [row["text"] for row in topic.rows()] == [row["text"] for row in good]


def test_a_limit_that_was_lowered_after_staging_is_met_in_the_commit(broker, tmp_path):
    topic = broker.topic()
    with sink(topic, tmp_path, schema=EVENTS) as table:
        [ticket] = stage(table, [{"text": "x" * 5000}, {"text": "short"}])
    with sink(topic, tmp_path, {"client_configs": "message.max.bytes=1000"}) as table:
        table.commit(ticket)
    assert ["xxx" in row["value"] for row, _ in table.rejected] == [True]
    assert [row["text"] for row in topic.rows()] == ["short"]


@pytest.mark.parametrize("went_through", [True, False])
def test_a_commit_of_unknown_outcome(broker, tmp_path, monkeypatch, went_through):
    class LosesTheAnswer(Producer):
        def commit_transaction(self, timeout):
            if topic.ends() == [0]:  # The one that sets the marker.
                return super().commit_transaction(timeout)
            monkeypatch.undo()
            (super().commit_transaction if went_through else self.flush)(timeout)
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))

    topic = broker.topic()
    monkeypatch.setattr(producing, "Producer", LosesTheAnswer)
    with sink(topic, tmp_path) as table:
        [ticket] = stage(table, numbered(1, 2))
        with pytest.raises(RetryableError):
            table.commit(ticket)
        table.commit(ticket)
    assert topic.rows() == numbered(1, 2)
    assert len(topic.rows("read_uncommitted")) == (2 if went_through else 4)


def test_a_committer_that_wakes_with_the_rows_in_hand_adds_nothing(broker, tmp_path):
    topic = broker.topic()
    with sink(topic, tmp_path) as frozen, sink(topic, tmp_path) as successor:
        writer = frozen.open(frozen.runtime.scope, 0)
        frozen.commit(*stage(frozen, numbered(1), writer))
        [ticket] = stage(frozen, numbered(2), writer)
        name = Parcel.of(ticket).file_name
        content = frozen.runtime.folder.read(name)
        successor.commit(ticket)
        frozen.runtime.folder.write(name, [content])
        frozen.commit(ticket)
    assert topic.rows() == numbered(1, 2)


@pytest.mark.parametrize("step", ["_resume", "_commit"])
def test_a_committer_that_froze_within_a_parcel_adds_nothing(broker, tmp_path, monkeypatch, step):
    topic, original = broker.topic(), getattr(Publisher, step)
    with sink(topic, tmp_path) as frozen, sink(topic, tmp_path) as successor:
        [ticket] = stage(frozen, numbered(1))

        def after_the_successor(*arguments):
            monkeypatch.undo()
            successor.commit(ticket)
            return original(*arguments)

        monkeypatch.setattr(Publisher, step, after_the_successor)
        with contextlib.suppress(RetryableError):
            frozen.commit(ticket)
        frozen.commit(ticket)
    assert topic.rows("read_uncommitted") == topic.rows() == numbered(1)


def test_a_writer_that_was_quiet_does_not_count_on_its_marker(broker, tmp_path, monkeypatch):
    topic = broker.topic()
    with sink(topic, tmp_path) as table:
        writer = table.open(table.runtime.scope, 0)
        table.commit(first := stage(table, numbered(1), writer)[0])
        assert table.is_published(Parcel.of(first))
        assert lags(topic) == {}
        [second] = stage(table, numbered(2), writer)
    with sink(topic, tmp_path) as recovering:
        recovering.commit(second)
    assert topic.rows() == numbered(1, 2)


def test_a_missing_topic_is_created_if_the_brokers_and_the_user_allow(broker, tmp_path):
    topic = Topic(broker, f"new-{tmp_path.name}-{time.time_ns()}")
    never = {"properties.allow.auto.create.topics": "false"}
    with sink(topic, tmp_path, never) as table:
        table._cluster.missing_seconds = 0.3
        with pytest.raises(TailraceError, match="no topic new-"):
            write(table, numbered(1))
    with sink(topic, tmp_path) as table:
        write(table, numbered(2))
    topic.await_partitions(1)
    assert topic.rows() == numbered(2)


def test_at_least_once_sends_at_once_and_no_checkpoint_passes_an_unsent_row(broker, tmp_path):
    topic = broker.topic()
    with sink(topic, tmp_path, {"sink.commit_mode": "at_least_once"}) as table:
        writer = table.open(table.runtime.scope, 0)
        writer.write(pa.record_batch({"v": [1]}))
        assert wait_until(topic.rows) == numbered(1)
        table._cluster.timeout_seconds = 0.3
        with broker.frozen(), pytest.raises(RetryableError, match="1 messages were not confirmed"):
            stage(table, numbered(2), writer)
        writer.close()


def test_a_stand_in_for_kafka_that_names_no_controller(tmp_path):
    mock = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    [node] = mock.list_topics(timeout=60).brokers.values()
    topic = SimpleNamespace(options={"bootstrap_servers": f"{node.host}:{node.port}", "topic": "t"})
    with sink(topic, tmp_path) as table:
        write(table, numbered(1))
    with source(topic) as table:
        assert read(table)[0] == numbered(1)
