import json
import math
import socket
from datetime import UTC, datetime

import pytest

from support.connectors.brokers import ids_in, payloads, poll_rows, poll_until_caught_up
from support.servers.nats import Nats
from support.workspace import free_port, wait_until
from tailrace.connectors import NoRows, OptionError, RetryableError, Split, TailraceError
from tailrace.connectors.nats import consumer
from tailrace.connectors.support import brokers
from tailrace.connectors.testing import SOURCE_CHECKS, SourceRig

SKIP = {"source.on_data_loss": "skip"}


@pytest.fixture
def source(bench, server, stream):
    return lambda **more: bench.build("source", "nats", server.options(stream) | more)


def stopped(reader):
    position = reader.position()
    reader.close()
    return Split("stream", position)


@pytest.mark.parametrize("check", SOURCE_CHECKS)
def test_the_contract(check, server, stream, tmp_path):
    def publish(rows):
        server.publish(stream, [json.dumps(row).encode() for row in rows])

    check(SourceRig("nats", server.options(stream), tmp_path, publish=publish))
    assert server.state(stream)["consumer_count"] == 0


@pytest.mark.parametrize(
    ("subjects", "ids"), [("{0}.a.*", [0, 2]), ("{0}.b, {0}.*.x", [0, 1]), ("{0}.>", [0, 1, 2, 3])]
)
def test_subjects_filter_and_find_the_stream(bench, server, stream, subjects, ids):
    for number, subject in enumerate(["a.x", "b", "a.y", "a.x.x"]):
        server.publish(f"{stream}.{subject}", payloads([number]))
    options = {"servers": server.url, "subject": subjects.format(stream)}
    reader = bench.reader(bench.build("source", "nats", options))
    assert ids_in(poll_until_caught_up(reader)) == ids


def test_a_start_is_resolved_once(bench, server, stream, source):
    server.publish(stream, payloads([0, 1]))
    between = datetime.now(UTC).isoformat()
    server.publish(stream, payloads([2]))
    starts = [
        ({"source.offset": "latest"}, [3]),
        ({"source.start_sequence": 2}, [1, 2, 3]),
        ({"source.start_time": between}, [2, 3]),
        ({"source.start_time": datetime.now(UTC).isoformat()}, [3]),
        ({"source.start_time": "1960-01-01"}, [0, 1, 2, 3]),
    ]
    splits = [source(**options).splits(None)[0] for options, _ in starts]
    assert server.state(stream)["consumer_count"] == 0
    server.publish(stream, payloads([3]))
    for split, (options, ids) in zip(splits, starts, strict=True):
        assert source(**options).splits([split]) == []
        assert ids_in(poll_until_caught_up(bench.reader(source(**options), split))) == ids, options
    with pytest.raises(TailraceError, match=r"the next one in stream \w+ is 5"):
        source(**{"source.start_sequence": 9}).splits(None)
    with pytest.raises(TailraceError, match="is in the future"):
        source(**{"source.start_time": "2999-01-01"}).splits(None)


def test_metadata_survives_odd_headers_and_subjects(bench, server, stream, source):
    began = datetime.now(UTC).replace(tzinfo=None)
    server.publish(f"{stream}.a", payloads([0]))
    headers = b"NATS/1.0\r\nStatus: 404\r\nTag: a\r\nbroken\r\nTag: \xff\r\n\r\n"
    with socket.create_connection(("127.0.0.1", server.port)) as raw:
        sizes = f" {len(headers)} {len(headers) + 8}\r\n".encode()
        raw.sendall(b'CONNECT {"headers":true}\r\nHPUB ' + stream.encode() + b".\xfe" + sizes)
        raw.sendall(headers + b'{"id":1}\r\n')
        wait_until(lambda: server.state(stream)["messages"] == 2)
    reader = bench.reader(source(), metadata=["subject", "sequence", "headers", "timestamp"])
    (first,), (second,) = poll_rows(reader, 1), poll_rows(reader, 1)
    assert began <= first.pop("timestamp") <= second.pop("timestamp")
    assert first == {"id": 0, "subject": f"{stream}.a", "sequence": 1, "headers": []}
    assert second["subject"] == f"{stream}.\\xfe"
    assert second["headers"] == [("Status", "404"), ("Tag", "a, \\xff")]


@pytest.mark.parametrize(("kept_from", "rest"), [(8, [7, 8, 9]), (11, [])])
def test_a_position_that_retention_has_passed(
    bench, server, stream, source, caplog, kept_from, rest
):
    server.publish(stream, payloads(range(10)))
    reader = bench.reader(source())
    poll_rows(reader, 3)
    split = Split("stream", reader.position())
    server.api(f"STREAM.PURGE.{stream}", seq=kept_from)
    loss = f"removed sequences 4 to {kept_from - 1} before"
    for each in (reader, bench.reader(source(), split)):
        with pytest.raises(TailraceError, match=loss):
            poll_rows(each, 1)
    skipping = bench.reader(source(**SKIP), split)
    assert ids_in(poll_until_caught_up(skipping)) == rest
    assert skipping.poll(10) is NoRows.CAUGHT_UP
    assert caplog.text.count(loss) == 1


def test_other_removals_are_no_loss(bench, server, stream, source):
    """Those from before the first start, of other subjects, and of single messages."""
    ours, others = f"{stream}.ours", f"{stream}.others"
    server.publish(ours, payloads(range(5)))
    (split,) = source(subject=ours).splits(None)
    server.api(f"STREAM.PURGE.{stream}", seq=3)
    server.api(f"STREAM.MSG.DELETE.{stream}", seq=4)
    server.publish(others, payloads(range(5)))
    reader = bench.reader(source(subject=ours), split)
    assert ids_in(poll_until_caught_up(reader)) == [2, 4]
    split = stopped(reader)
    server.api(f"STREAM.PURGE.{stream}")
    server.publish(ours, payloads([5]))
    assert ids_in(poll_until_caught_up(bench.reader(source(subject=ours), split))) == [5]


def test_a_stream_that_was_made_anew(bench, server, stream, source):
    server.publish(stream, payloads([0, 1]))
    reader = bench.reader(source())
    poll_rows(reader, 2)
    split = Split("stream", reader.position())
    server.api(f"STREAM.DELETE.{stream}")
    server.publish(server.new_stream(stream), payloads([7, 8, 9]))
    for each in (reader, bench.reader(source(), split)):
        with pytest.raises(TailraceError, match="was recreated"):
            poll_rows(each, 1)
    assert ids_in(poll_until_caught_up(bench.reader(source(**SKIP), split))) == [7, 8, 9]


def test_a_stream_edited_between_restarts_is_the_same(bench, own_server):
    stream = own_server.new_stream()
    own_server.publish(stream, payloads([0]))
    source = bench.build("source", "nats", own_server.options(stream))
    reader = bench.reader(source)
    poll_rows(reader, 1)
    split = stopped(reader)
    for limit in (100, 200):
        own_server.kill()
        own_server.start()
        config = own_server.api(f"STREAM.INFO.{stream}")["config"]
        own_server.api(f"STREAM.UPDATE.{stream}", **config | {"max_msgs": limit})
    own_server.publish(stream, payloads([1]))
    assert ids_in(poll_until_caught_up(bench.reader(source, split))) == [1]


@pytest.mark.parametrize("retention", ["workqueue", "interest"])
def test_a_stream_that_forgets_what_is_read_is_refused(bench, server, retention):
    stream = server.new_stream(retention=retention)
    with pytest.raises(TailraceError, match=f"has {retention} retention"):
        bench.build("source", "nats", server.options(stream)).splits(None)


def test_a_backlog_is_never_caught_up_and_comes_in_bounded_pulls(
    bench, server, stream, source, monkeypatch
):
    monkeypatch.setattr(consumer, "PULL_BYTES", 1)
    server.publish(stream, [each + b" " * 400_000 for each in payloads(range(5))])
    reader = bench.reader(source())
    chunks = [reader.poll(1000) for _ in range(3)]
    assert [(len(c.batch), c.caught_up) for c in chunks] == [(2, False), (2, False), (1, True)]


@pytest.mark.parametrize(
    ("limits", "seconds"),
    [
        ({}, math.inf),
        ({"max_age": 2 * 10**9}, 0.5),
        ({"max_age": 3600 * 10**9, "max_bytes": 64 << 20}, 0.25),
        ({"max_msgs": 50_000}, 0.1),
        ({"max_msgs_per_subject": 5}, 0.00001),
    ],
)
def test_a_streams_limits_bound_the_rest(bench, server, limits, seconds):
    source = bench.build("source", "nats", server.options(server.new_stream(**limits)))
    assert source.longest_rest_seconds == seconds


def test_limits_that_cannot_be_read_allow_no_long_rest(bench):
    options = {"servers": f"127.0.0.1:{free_port()}", "stream": "a"}
    assert bench.build("source", "nats", options).longest_rest_seconds == 0


@pytest.mark.slow
def test_a_hang_up_during_a_rest_is_no_outage(bench, tmp_path, caplog):
    with Nats(tmp_path, 'ping_interval: "200ms"\nping_max: 1\ndebug: true') as server:
        stream = server.new_stream()
        reader = bench.reader(bench.build("source", "nats", server.options(stream)))
        assert reader.poll(1) is NoRows.CAUGHT_UP
        wait_until(lambda: "Stale Client Connection" in (tmp_path / "log").read_text(), timeout=30)
        server.publish(stream, payloads([1]))
        assert ids_in(reader.poll(10).batch.to_pylist()) == [1]
        reader.close()
    assert "Trying again" not in caplog.text


def test_a_purge_after_a_pull_that_caught_up_is_noticed(bench, server, stream, source):
    server.publish(stream, payloads([0]))
    reader = bench.reader(source())
    assert reader.poll(10).caught_up
    server.publish(stream, payloads([1, 2]))
    server.api(f"STREAM.PURGE.{stream}")
    with pytest.raises(TailraceError, match="removed sequences 2 to 3"):
        poll_rows(reader, 1)


def test_a_dead_server_is_never_caught_up_and_fails_the_attempt(bench, own_server, monkeypatch):
    monkeypatch.setattr(brokers.RETRY, "seconds", 0.2)
    options = own_server.options(own_server.new_stream())
    reader = bench.reader(bench.build("source", "nats", options))
    assert reader.poll(1) is NoRows.CAUGHT_UP
    own_server.kill()
    with pytest.raises(RetryableError, match=f"Cannot reach NATS at 127.0.0.1:{own_server.port}"):
        wait_until(lambda: isinstance(reader.poll(1), NoRows))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give a 'stream'"),
        ({"stream": "a.b"}, "no space, dot"),
        ({"subject": "a\r\nPUB b 0"}, "write subjects"),
        ({"subject": "a.>.b"}, "write subjects"),
        ({"stream": "a", "servers": "http://127.0.0.1"}, "schemes are nats, tls"),
        ({"stream": "a", "auth.username": "u"}, "Give both"),
        ({"stream": "a", "source.offset": "latest", "source.start_sequence": 1}, "only one"),
    ],
)
def test_bad_options(bench, options, message):
    with pytest.raises(OptionError, match=message):
        bench.build("source", "nats", {"servers": "127.0.0.1"} | options)
