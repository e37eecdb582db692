"""The sources that call a server: `sse`, `websocket` and `polling_http`."""

import contextlib
import gzip
import itertools
import json
import logging
import threading
import time

import pytest
from websockets import ConnectionClosed
from websockets.sync.server import serve

from support.connectors.web import Reading, WebServer, build, certificates, in_turn
from support.workspace import free_port, wait_until
from tailrace.connectors import OptionError, RetryableError, TailraceError
from tailrace.connectors.testing import SOURCE_CHECKS, Guarantee, SourceRig
from tailrace.connectors.web import websocket

SECRET = "s3cr3t-in-the-url"
EVENTS = {"Content-Type": "text/event-stream; charset=utf-8"}
SCHEMES = {"sse": "http", "polling_http": "http", "websocket": "ws"}

BROKEN = [
    b'{"id":1}',
    b'{"id":',
    b'{"id":2}',
    b"\xff",
    b'{"id":3,"text":"%s"}' % (b"x" * 99),
    b'{"id":4}',
]


@contextlib.contextmanager
def event_server(rows):
    """Streams the list as it grows. An event's id is how many rows it completes."""
    changed, is_over = threading.Condition(), []

    def events(done):
        while not is_over:
            for row in rows[done:]:
                done += 1
                yield f"id: {done}\ndata: {json.dumps(row)}\n\n".encode()
            with changed:
                changed.wait_for(lambda done=done: is_over or len(rows) > done)

    def publish(more):
        with changed:
            rows.extend(more)
            changed.notify_all()

    with WebServer(
        lambda r: (200, events(int(r.headers.get("Last-Event-ID", 0))), EVENTS)
    ) as server:
        try:
            yield server, publish
        finally:
            is_over.append(True)
            publish([])


@contextlib.contextmanager
def socket_server(handle, **options):
    def quietly(connection):
        with contextlib.suppress(ConnectionClosed):
            handle(connection)

    silent = logging.Logger("server", logging.CRITICAL)
    with serve(quietly, "127.0.0.1", 0, logger=silent, **options) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws{'s' * ('ssl' in options)}://127.0.0.1:{server.socket.getsockname()[1]}"


def reading(name, url, folder, position=None, metadata=(), **options):
    return Reading(build(name, {"endpoint": url, **options}, folder), position, metadata)


def test_what_a_fast_server_sends_in_a_rest_does_not_hold_it_back(tmp_path):
    with event_server([]) as (server, publish):
        source = build("sse", {"endpoint": server.url, "max_backlog": "100KB"}, tmp_path)
        source.rest_seconds = 3600
        with Reading(source) as resting:
            resting.drain()
            publish([{"id": number, "text": "x" * 1000} for number in range(1000)])
            wait_until(lambda: resting.reader.resume_from == b"1000", "all the events")
            assert resting.until_rows(1000).ids == list(range(1000))


@pytest.mark.parametrize("check", SOURCE_CHECKS)
def test_sse_is_exactly_once_from_a_server_that_resumes(check, tmp_path):
    with event_server([]) as (server, publish):
        check(SourceRig("sse", {"endpoint": server.url}, tmp_path, publish=publish))


@pytest.mark.parametrize("check", SOURCE_CHECKS)
def test_websocket_is_at_most_once(check, tmp_path):
    subscribers = []

    def handle(connection):
        connection.recv()
        subscribers.append(connection)
        connection.recv()

    def live_subscriber():
        with contextlib.suppress(ConnectionClosed, IndexError):
            return (last := subscribers[-1]).ping().wait(1) and last

    def publish(rows):
        subscriber = wait_until(live_subscriber)
        for row in rows:
            subscriber.send(json.dumps(row))

    with socket_server(handle) as url:
        options = {"endpoint": url, "subscription_message": "subscribe"}
        weak = {"guarantee": Guarantee.AT_MOST_ONCE, "takes_rows_while_down": False}
        check(SourceRig("websocket", options, tmp_path, publish=publish, **weak))


@pytest.mark.parametrize("check", SOURCE_CHECKS)
def test_polling_is_at_least_once_from_a_server_that_keeps_its_rows(check, tmp_path):
    rows = []
    with WebServer(lambda _: (200, json.dumps(rows).encode())) as server:
        options = {"endpoint": server.url, "poll_interval_ms": "20", "emit_behavior": "changed"}
        guarantee = Guarantee.AT_LEAST_ONCE
        check(
            SourceRig("polling_http", options, tmp_path, publish=rows.extend, guarantee=guarantee)
        )


@pytest.mark.parametrize("name", SCHEMES)
@pytest.mark.parametrize("status", [None, 401, 404, 307])
def test_a_first_start_names_a_server_that_is_absent_or_refuses(name, status, tmp_path):
    with (
        WebServer(in_turn(200)) as other,
        WebServer(
            in_turn((status, b"", {"Location": f"{SCHEMES[name]}{other.url[4:]}"}))
        ) as server,
    ):
        port = server.port if status else free_port()
        url = f"{SCHEMES[name]}://user:{SECRET}@127.0.0.1:{port}/{SECRET}?key={SECRET}"
        with reading(name, url, tmp_path) as source, pytest.raises(TailraceError) as raised:
            source.until_it_fails()
    what = f"answered {status}" if status else "cannot be reached (Connection refused)"
    assert f"the server at 127.0.0.1:{port} {what}" in str(raised.value)
    assert SECRET not in str(raised.value)
    assert raised.type is TailraceError
    assert not other.requests


@pytest.mark.parametrize("name", SCHEMES)
def test_a_server_that_has_gone_is_warned_of_and_then_restarts_the_pipeline(name, tmp_path, caplog):
    url = f"{SCHEMES[name]}://127.0.0.1:{free_port()}"
    with (
        reading(name, url, tmp_path, b"+", reconnect_timeout="300ms") as source,
        pytest.raises(RetryableError, match="cannot be reached"),
    ):
        source.until_it_fails()
    [warning] = caplog.records
    assert "Trying again" in warning.message
    assert warning.thread == threading.get_ident()


def test_sse_reconnects_after_the_last_whole_event(tmp_path, caplog):
    first = b'id: a\nevent: put\ndata: {"id":1}\n\nid: b\nevent: other\ndata: x\n\nid: c\ndata: {"i'
    second = b'event: put\ndata: {"id":\ndata: 2}\n\n'
    answers = (200, [first], EVENTS), 503, 204, 404, (200, [second], EVENTS), (200, [], EVENTS)
    with (
        WebServer(in_turn(*answers)) as server,
        reading("sse", server.url, tmp_path, metadata=["event"], events="put, post") as source,
    ):
        assert source.until_rows(2).rows == [
            {"id": n, "text": None, "event": "put"} for n in (1, 2)
        ]
    assert [each.headers["Last-Event-ID"] for each in server.requests[:5]] == [None, *"bbbb"]
    assert "ended the stream" in caplog.text


def test_sse_reconnects_to_a_silent_server(tmp_path):
    def silence():
        yield b'data: {"id":1}\n\n'
        time.sleep(60)

    with (
        WebServer(lambda _: (200, silence(), EVENTS)) as server,
        reading("sse", server.url, tmp_path, read_timeout="100ms") as source,
    ):
        assert source.until_rows(2).ids[:2] == [1, 1]


def test_sse_keeps_asking_a_server_that_ends_each_empty_stream(tmp_path):
    answers = *[(200, b"retry: 40\n\n", EVENTS)] * 4, (200, b'data: {"id":1}\n\n', EVENTS)
    with (
        WebServer(in_turn(*answers)) as server,
        reading("sse", server.url, tmp_path, reconnect_timeout="10ms") as source,
    ):
        assert source.until_rows(1).ids[0] == 1
    assert server.requests[1].at >= server.requests[0].at + 0.04


def test_sse_refuses_what_is_no_event_stream(tmp_path):
    with (
        WebServer(in_turn((200, b"<html>"))) as server,
        reading("sse", server.url, tmp_path) as source,
        pytest.raises(TailraceError, match="did not answer with text/event-stream"),
    ):
        source.until_it_fails()


@pytest.mark.parametrize("name", SCHEMES)
def test_a_broken_or_long_message_spoils_no_other(name, tmp_path):
    def handle(connection):
        for message in BROKEN:
            connection.send(message, text=True)
        connection.recv()

    body = (
        b"".join(b"data: %s\n\n" % each for each in BROKEN) if name == "sse" else b"\n".join(BROKEN)
    )
    with (
        WebServer(in_turn((200, body, EVENTS), 204)) as server,
        socket_server(handle) as socket_url,
    ):
        url = socket_url if name == "websocket" else server.url
        with reading(name, url, tmp_path, max_record_size="50B") as source:
            assert source.until_rows(3).ids == [1, 2, 4]
    assert len(source.problems) == 3
    assert "longer than max_record_size" in source.problems[-1]


def test_a_reader_that_is_not_polled_holds_the_server_back(tmp_path):
    sent, event = [], b'data: {"id":1,"text":"%s"}\n\n' % (b"x" * 100_000)

    def flood():
        for _ in range(1000):
            sent.append(time.monotonic())
            yield event

    with (
        WebServer(lambda _: (200, flood(), EVENTS)) as server,
        reading("sse", server.url, tmp_path, max_backlog="1MiB") as source,
    ):
        wait_until(lambda: len(sent) > 10 and time.monotonic() > sent[-1] + 0.3)
        source.poll()
        assert len(source.rows) <= 12
        assert len(source.until_rows(20).rows) >= 20


def test_websocket_subscribes_again_after_each_close(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(websocket, "SPARE_BYTES", 0)
    heard, numbers = [], itertools.count()

    def handle(connection):
        heard.append([connection.request.headers["X-Key"], *(connection.recv() for _ in range(3))])
        connection.send(json.dumps({"id": (number := next(numbers))}))
        if number:
            connection.send("x" * 2000)
            connection.recv()

    options = {
        "subscription_messages.10": "c",
        "subscription_messages.9": "b",
        "subscription_message": "a",
        "headers": "X-Key: k",
        "tls.ca_file": "ca.pem",
        "max_record_size": "1KB",
    }
    with (
        socket_server(handle, ssl=certificates(tmp_path)) as url,
        reading("websocket", url, tmp_path, **options) as source,
    ):
        assert source.until_rows(3).ids[:3] == [0, 1, 2]
    assert heard[:3] == [list("kabc")] * 3
    assert "closed the connection with code 1000" in caplog.text
    assert "longer than max_record_size" in source.problems[0]


@pytest.mark.parametrize(
    ("behavior", "ids"), [("all", [1, 1, 2, 3, 1, 4]), ("changed", [1, 2, 3, 1, 4])]
)
def test_polling_emits_all_responses_or_the_changed(behavior, ids, tmp_path):
    one, packed = (200, b'{"id": 1}'), gzip.compress(b'[{"id": 2}, {"id": 3}]')
    wait = (429, b"", {"Retry-After": "0.2"})
    answers = (
        one,
        wait,
        one,
        (200, packed, {"Content-Encoding": "gzip"}),
        None,
        one,
        (200, b'{"id":4}'),
        204,
    )
    options = {
        "method": "post",
        "body": '{"q": "é"}',
        "poll_interval": "10ms",
        "emit_behavior": behavior,
    }
    with (
        WebServer(in_turn(*answers)) as server,
        reading("polling_http", server.url, tmp_path, **options) as source,
    ):
        assert source.until(lambda: 4 in source.ids).ids == ids
    assert (server.requests[0].method, server.requests[0].json) == ("POST", {"q": "é"})
    assert server.requests[2].at >= server.requests[1].at + 0.2


def test_polling_resumes_within_an_unchanged_response(tmp_path):
    options = {"emit_behavior": "changed", "poll_interval_ms": 10}
    with WebServer(in_turn((200, b'[{"id":1},{"id":2},{"id":3}]'))) as server:
        with reading("polling_http", server.url, tmp_path, **options) as first:
            position = first.until_rows(2, limit=2).checkpoint()
        with reading("polling_http", server.url, tmp_path, position, **options) as second:
            goal = len(server.requests) + 4
            assert second.until(lambda: len(server.requests) > goal).ids == [3]


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_polling_refuses_a_response_past_its_limit(encoding, tmp_path):
    body = gzip.compress(b" " * 10**6) if encoding == "gzip" else itertools.repeat(b" " * 1000)
    with (
        WebServer(in_turn((200, body, {"Content-Encoding": encoding}))) as server,
        reading("polling_http", server.url, tmp_path, max_body_size="10KB") as source,
        pytest.raises(TailraceError, match="more than max_body_size"),
    ):
        source.until_it_fails()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("polling_http", {"endpoint": "http://host", "poll_interval": "1s", "poll_interval_ms": 5}),
        ("polling_http", {"endpoint": "http://host", "poll_interval": "0s"}),
        ("websocket", {"endpoint": "http://host"}),
        ("websocket", {"endpoint": "ws://host", "subscription_messages.first": "a"}),
        ("sse", {"endpoint": "http://host", "tls.ca_file": "ca.pem"}),
    ],
)
def test_bad_options_do_not_compile(name, options, tmp_path):
    with pytest.raises(OptionError):
        build(name, options, tmp_path)


def test_the_command_reads_on_through_dead_connections_and_a_kill(workspace):
    """Each server hangs up after one row. That is a warning, and never the end."""
    numbers = itertools.count(1)

    def one_event(request):
        number = int(request.headers.get("Last-Event-ID", 0)) + 1
        return 200, b'id: %d\ndata: {"id": %d}\n\n' % (number, number), EVENTS

    with (
        WebServer(one_event) as events,
        WebServer(in_turn((200, b'{"id": 1}'), None, (200, b'[{"id": 2}, {"id": 3}]'))) as polled,
        socket_server(lambda peer: peer.send(json.dumps({"id": next(numbers)}))) as socket_url,
    ):
        workspace.write(
            "job.sql",
            f"""
            CREATE TABLE a (id INT) WITH (connector = 'sse', endpoint = '{events.url}/{SECRET}');
            CREATE TABLE b (id INT) WITH (connector = 'websocket', endpoint = '{socket_url}');
            CREATE TABLE c (id INT) WITH (connector = 'polling_http', endpoint = '{polled.url}',
              poll_interval_ms = 100, emit_behavior = 'changed');
            CREATE TABLE copy WITH (connector = 'filesystem', path = 'out', format = 'json');
            INSERT INTO copy SELECT 'a' AS origin, id FROM a
              UNION ALL SELECT 'b', id FROM b UNION ALL SELECT 'c', id FROM c;
            """,
        )

        def ids(origin):
            return sorted(row["id"] for row in workspace.output() if row["origin"] == origin)

        process = workspace.start()
        process.wait_until(lambda: all(len(ids(origin)) >= 3 for origin in "abc"))
        process.kill()
        for warning in ("ended the stream", "closed the connection", "dropped the connection"):
            assert warning in process.stderr
        assert SECRET not in process.stderr
        goals = {origin: len(ids(origin)) + 3 for origin in "ab"}
        process = workspace.start("--parallelism", 3)
        process.wait_until(lambda: all(len(ids(origin)) >= goals[origin] for origin in goals))
        process.stop()
    assert ids("a") == list(range(1, len(ids("a")) + 1))
    assert len(set(ids("b"))) == len(ids("b"))
    assert ids("c") == [1, 2, 3]
