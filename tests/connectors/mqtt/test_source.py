import contextlib
import json

import pyarrow as pa
import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from support.connectors.brokers import ids_in, payloads, poll_rows, poll_until_caught_up
from support.workspace import wait_until
from tailrace.connectors import (
    Folder,
    NoRows,
    OptionError,
    RetryableError,
    Scope,
    Split,
    TailraceError,
)
from tailrace.connectors.mqtt.connection import Connection
from tailrace.connectors.mqtt.session_log import SCHEMA, SessionLog, new_receiver_name
from tailrace.connectors.support import brokers
from tailrace.connectors.testing import SOURCE_CHECKS, Guarantee, SourceRig


@pytest.fixture
def source(bench, broker, topic):
    return lambda scope=None, **more: bench.build(
        "source", "mqtt", broker.options(topic) | more, scope=scope
    )


def stored(source, split):
    return sum(s.end - s.first for s in SessionLog(source.runtime.folder, split.id).segments())


def has_session(source, split):
    connection = Connection(source.options, source.table, split.id, expiry_seconds=60)
    connection.close()
    return connection.has_session


@pytest.mark.parametrize("check", SOURCE_CHECKS)
def test_the_contract(check, broker, topic, tmp_path):
    def publish(rows):
        broker.publish(topic, [json.dumps(row) for row in rows])

    rig = SourceRig(
        "mqtt",
        broker.options(topic),
        tmp_path,
        guarantee=Guarantee.AT_LEAST_ONCE,
        publish=publish,
        takes_rows_while_down=False,  # It does, but only after its first start.
    )
    check(rig)


def test_retained_messages_come_once_and_with_their_topics(bench, broker, topic, source):
    broker.publish(f"{topic}/a", payloads([0]), retain=True)
    broker.publish(f"{topic}/b", payloads([1]), qos=0, retain=True)
    wild = source(topic=f"{topic}/+")
    (split,) = wild.splits(None)
    reader = bench.reader(wild, split, ["topic"])
    assert sorted(poll_until_caught_up(reader), key=str) == [
        {"id": 0, "topic": f"{topic}/a"},
        {"id": 1, "topic": f"{topic}/b"},
    ]
    reader.close()
    broker.publish(f"{topic}/c", payloads([2]))
    again = bench.reader(wild, Split(split.id, reader.position()))
    assert ids_in(poll_until_caught_up(again)) == [2]


@pytest.mark.parametrize("qos", [0, 1])
def test_properties_of_any_length_are_passed_over(bench, broker, topic, source, qos):
    table = source()
    reader = bench.reader(table)
    poll_until_caught_up(reader)
    with contextlib.closing(Connection(table.options, table.table, "publisher")) as connection:
        for length in (1, 124, 125, 20_000):
            properties = Properties(PacketTypes.PUBLISH)
            properties.ContentType = "x" * length
            sent = connection.client.publish(topic, *payloads([length]), qos, properties=properties)
            connection.wait_until(sent.is_published)
    assert ids_in(poll_rows(reader, 4)) == [1, 124, 125, 20_000]


def test_messages_are_stored_without_polls_and_go_with_a_checkpoint(bench, broker, topic, source):
    table = source()
    (split,) = table.splits(None)
    reader = bench.reader(table, split)
    broker.publish(topic, payloads(range(200)))
    wait_until(lambda: stored(table, split) == 200)
    assert ids_in(poll_rows(reader, 199)) == list(range(199))
    table.acknowledge([Split(split.id, reader.position())])
    assert stored(table, split) > 0
    poll_rows(reader, 1)
    table.acknowledge([Split(split.id, reader.position())])
    assert stored(table, split) == 0


def test_what_cannot_be_stored_is_not_acknowledged(bench, broker, topic, source, monkeypatch):
    def fail(*_):
        raise TailraceError("The disk is full.")

    (split,) = source().splits(None)
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "write", fail)
        reader = bench.reader(source(), split)
        broker.publish(topic, payloads([1, 2]))
        with pytest.raises(TailraceError, match="disk is full"):
            poll_rows(reader, 1)
    assert ids_in(poll_until_caught_up(bench.reader(source(), split))) == [1, 2]


def test_what_a_replaced_process_still_takes_is_read(bench, topic, source):
    (split,) = source().splits(None)
    reader = bench.reader(source(Scope("0a", "0b", 2)), split)
    poll_until_caught_up(reader)
    stale = source()
    taken = pa.record_batch([[topic], payloads([1]), [0]], schema=SCHEMA)
    SessionLog(stale.runtime.folder, split.id).append(new_receiver_name(1), taken)
    assert has_session(stale, split)  # Which takes it from the reader.
    assert ids_in(poll_rows(reader, 1)) == [1]


def test_past_the_backlog_messages_wait_in_the_broker(bench, broker, topic, source, caplog):
    table = source(**{"source.max_backlog": "1B"})
    (split,) = table.splits(None)
    reader = bench.reader(table, split)
    broker.publish(topic, payloads([0]))
    wait_until(lambda: stored(table, split))  # Listing the splits also connected and left.
    wait_until(lambda: f"{split.id} disconnected" in broker.log.read_text().split("(p5, c0")[-1])
    broker.publish(topic, payloads([1, 2]))
    assert stored(table, split) == 1
    assert ids_in(poll_rows(reader, 3)) == [0, 1, 2]
    assert "more unread messages than source.max_backlog" in caplog.text


def test_what_gathers_in_a_rest_is_no_backlog(bench, broker, topic, source, caplog):
    table = source(**{"source.max_backlog": "1B"})
    table.rest_seconds = 3600
    (split,) = table.splits(None)
    reader = bench.reader(table, split)
    poll_until_caught_up(reader)
    for number in range(3):
        broker.publish(topic, payloads([number]))
        wait_until(lambda count=number + 1: stored(table, split) == count, timeout=30)
    assert ids_in(poll_rows(reader, 3)) == [0, 1, 2]
    assert "source.max_backlog" not in caplog.text


def test_a_damaged_log_is_named(bench, broker, topic, source):
    broker.publish(topic, payloads([0]), retain=True)
    (split,) = source().splits(None)
    (file,) = bench.folder.glob("source/*.gz")
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(TailraceError, match=f"{file.name} are damaged"):
        poll_rows(bench.reader(source(), split), 1)


def test_a_fresh_start_and_a_deletion_end_their_sessions(bench, source, caplog):
    (old,) = source().splits(None)
    fresh = source(Scope("0a", "0c", 2))
    (new,) = fresh.splits(None)
    assert has_session(fresh, old)
    bench.reader(fresh, new).close()
    assert not has_session(fresh, old) and has_session(fresh, new) and not caplog.text
    bench.reader(source(Scope("0a", "0d", 3)), new).close()
    assert "cannot be rewound" in caplog.text
    fresh.forget()
    assert not has_session(fresh, new) and not fresh.runtime.folder.names()


def test_a_lost_session_is_reported_and_a_dead_broker_fails_the_attempt(
    bench, start_broker, caplog, monkeypatch
):
    broker = start_broker()
    options = broker.options("a") | {"source.on_data_loss": "skip"}
    reader = bench.reader(bench.build("source", "mqtt", options))
    poll_until_caught_up(reader)
    broker.kill()
    wait_until(lambda: reader.poll(1) is not NoRows.CAUGHT_UP)
    broker.start()
    poll_until_caught_up(reader)
    assert f"127.0.0.1:{broker.port} has lost its session" in caplog.text
    broker.publish("a", payloads([1]))
    assert ids_in(poll_rows(reader, 1)) == [1]

    monkeypatch.setattr(brokers.RETRY, "seconds", 0.2)
    broker.kill()
    with pytest.raises(RetryableError, match="Cannot reach the MQTT broker"):
        poll_rows(reader, 1)


def test_a_lost_session_fails_once_and_what_comes_after_is_kept(bench, start_broker):
    broker = start_broker()
    table = bench.build("source", "mqtt", broker.options("a"))
    (split,) = table.splits(None)
    broker.kill()
    broker.start()
    with pytest.raises(TailraceError, match=r"has lost its session.*run or restart") as raised:
        poll_rows(bench.reader(table, split), 1)
    assert raised.type is TailraceError
    broker.publish("a", payloads([1]))
    assert ids_in(poll_until_caught_up(bench.reader(table, split))) == [1]


def test_a_rewind_fails_only_if_it_needs_messages_that_are_gone(bench, broker, topic, source):
    table = source()
    (first,) = table.splits(None)
    reader = bench.reader(table, first)
    broker.publish(topic, payloads([1, 2]))
    poll_rows(reader, 2)
    table.acknowledge([latest := Split(first.id, reader.position())])
    reader.close()
    rewound = Scope("0a", "0c", 2)
    bench.reader(source(rewound), latest).close()
    with pytest.raises(TailraceError, match="without the 2 that it had read since"):
        bench.reader(source(rewound), first)
    broker.publish(topic, payloads([3]))
    skipping = source(rewound, **{"source.on_data_loss": "skip"})
    assert ids_in(poll_until_caught_up(bench.reader(skipping, first))) == [3]


def test_a_broker_without_qos_1_is_refused(bench, start_broker):
    broker = start_broker("max_qos 0")
    with pytest.raises(TailraceError, match="QoS 0"):
        bench.build("source", "mqtt", broker.options("a")).splits(None)
    with pytest.raises(TailraceError, match="QoS 0"):
        bench.write(bench.build("sink", "mqtt", broker.options("a")), [{"id": 1}])
    reader = bench.reader(bench.build("source", "mqtt", broker.options("a", qos="AtMostOnce")))
    poll_until_caught_up(reader)
    bench.write(bench.build("sink", "mqtt", broker.options("a", qos=0)), [{"id": 1}] * 300)
    assert ids_in(poll_rows(reader, 300)) == [1] * 300


@pytest.mark.parametrize(
    ("side", "options", "message"),
    [
        ("source", {"topic": "a/#/b"}, "write a filter"),
        ("source", {"topic": ""}, "write a filter"),
        ("source", {"qos": "3"}, "AtLeastOnce"),
        ("source", {"url": "mqtt://u:a/b@127.0.0.1"}, "percent-encoded"),
        ("sink", {"topic": "a/+"}, "one topic"),
    ],
)
def test_bad_options(bench, side, options, message):
    with pytest.raises(OptionError, match=message):
        bench.build(side, "mqtt", {"url": "127.0.0.1", "topic": "a"} | options)
