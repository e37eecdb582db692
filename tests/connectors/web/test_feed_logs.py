"""What a server has sent outlasts a crash, though the server would not send it again."""

import contextlib
import hashlib
import itertools
import json
import logging
import threading

import pytest
from websockets import ConnectionClosed
from websockets.sync.server import serve

from support.connectors.web import Reading, WebServer, build, in_turn, post
from support.workspace import TAILRACE, free_port, wait_until
from tailrace.connectors import Folder, RetryableError, TailraceError

EVENTS = {"Content-Type": "text/event-stream"}


def reading(name, url, folder, position=None, scope=(), **options):
    return Reading(build(name, {"endpoint": url, **options}, folder, **dict(scope)), position)


def after_id(request):
    """One event for each connection, up to the third."""
    number = int(request.headers.get("Last-Event-ID", 0)) + 1
    return 200, b'id: %d\ndata: {"id": %d}\n\n' % (number, number) * (number <= 3), EVENTS


def test_a_kill_loses_nothing_that_any_feed_had_delivered(workspace):
    connections = itertools.count()

    def handle(connection):
        with contextlib.suppress(ConnectionClosed):
            for number in (1, 2) if next(connections) == 0 else (3,):
                connection.send(json.dumps({"id": number}))
            connection.recv()

    events = in_turn((200, b'data: {"id": 1}\n\ndata: {"id": 2}\n\n', EVENTS), (200, b"", EVENTS))
    silent = logging.Logger("server", logging.CRITICAL)
    with (
        serve(handle, "127.0.0.1", 0, logger=silent) as sockets,
        WebServer(events) as streamed,
        WebServer(in_turn((200, b'[{"id": 1}, {"id": 2}]'), (200, b'{"id": 3}'))) as polled,
    ):
        threading.Thread(target=sockets.serve_forever, daemon=True).start()
        workspace.write(
            "job.sql",
            f"""
            CREATE TABLE a (id INT) WITH (connector = 'sse', endpoint = '{streamed.url}');
            CREATE TABLE b (id INT) WITH (connector = 'websocket',
              endpoint = 'ws://127.0.0.1:{sockets.socket.getsockname()[1]}');
            CREATE TABLE c (id INT) WITH (connector = 'polling_http', endpoint = '{polled.url}',
              poll_interval = '1h');
            CREATE VIEW every AS SELECT 'a' || id AS v FROM a
              UNION ALL SELECT 'b' || id FROM b UNION ALL SELECT 'c' || id FROM c;
            CREATE TABLE copy WITH (connector = 'filesystem', path = 'out', format = 'json');
            CREATE TABLE shown WITH (connector = 'stdout');
            INSERT INTO copy FROM every; INSERT INTO shown FROM every;
            """,
        )
        process = workspace.spawn(TAILRACE, "run", "job.sql", "--checkpoint-interval", "1h")
        process.wait_until(lambda: len(process.stdout.splitlines()) == 6, "every message")
        process.kill()
        assert workspace.output() == []
        process = workspace.start()
        process.wait_until(lambda: {"b3", "c3"} <= {row["v"] for row in workspace.output()})
        process.stop()
    rows = sorted(row["v"] for row in workspace.output())
    assert rows == ["a1", "a2", "b1", "b2", "b3", "c1", "c2", "c3"]
    assert list(workspace.folder.glob(".tailrace/**/segments/*")) == []


def test_an_unchanged_response_that_was_stored_before_a_crash_is_read_once(tmp_path):
    options = {"emit_behavior": "changed", "poll_interval_ms": 10}
    with WebServer(in_turn((200, b'[{"id":1},{"id":2}]'))) as server:
        with reading("polling_http", server.url, tmp_path, **options) as first:
            first.until_rows(2)
        with reading("polling_http", server.url, tmp_path, **options) as second:
            goal = len(server.requests) + 10
            assert second.until(lambda: len(server.requests) > goal).ids == [1, 2]


def test_positions_of_the_first_release_are_followed_on(tmp_path):
    body, options = b'[{"id":1},{"id":2},{"id":3}]', {"emit_behavior": "changed"}
    position = b"+%s 2" % hashlib.sha256(body).hexdigest().encode()
    with (
        WebServer(in_turn((200, body))) as polled,
        reading("polling_http", polled.url, tmp_path / "a", position, **options) as polling,
        WebServer(after_id) as streamed,
        reading("sse", streamed.url, tmp_path / "b", b"+2") as streaming,
    ):
        assert polling.until_rows(1).ids == streaming.until_rows(1).ids == [3]


def test_a_rewind_asks_the_server_again_and_drops_the_earlier_log(tmp_path):
    with WebServer(after_id) as server:
        with reading("sse", server.url, tmp_path) as first:
            position = first.until_rows(1, limit=1).checkpoint()
            first.until_rows(2, limit=1).checkpoint()
            wait_until(lambda: first.reader.resume_from == b"3")
        with reading("sse", server.url, tmp_path, position, {"lineage": "bb"}) as rewound:
            rewound.until(lambda: 3 in rewound.ids).checkpoint()
    assert rewound.ids == [2, 3]
    assert [each.name for each in (tmp_path / "table").iterdir()] == ["bb"]


def test_what_a_replaced_reader_stores_late_is_not_read_twice(tmp_path):
    is_due = threading.Event()

    def late():
        is_due.wait(30)
        yield b'id: 1\ndata: {"id": 1}\n\n'

    with (
        WebServer(lambda _: (200, late(), EVENTS)) as slow,
        WebServer(after_id) as server,
        reading("sse", slow.url, tmp_path) as replaced,
    ):
        with reading("sse", server.url, tmp_path, scope={"attempt": 2}) as crashing:
            crashing.until_rows(3)
        is_due.set()
        with pytest.raises(RetryableError, match="Another attempt has taken over"):
            replaced.until_it_fails()
        with reading("sse", server.url, tmp_path, scope={"attempt": 3}) as last:
            assert last.until(lambda: 3 in last.ids).ids == [1, 2, 3]


def test_a_log_that_cannot_be_written_fails_the_reader(tmp_path, monkeypatch):
    write = Folder.write

    def write_but_segments(folder, *arguments):
        if folder.url.endswith("segments"):
            raise TailraceError("The disk is full.")
        write(folder, *arguments)

    monkeypatch.setattr(Folder, "write", write_but_segments)
    with (
        WebServer(after_id) as server,
        reading("sse", server.url, tmp_path) as source,
        pytest.raises(TailraceError, match="disk is full"),
    ):
        source.until_it_fails()
    assert source.rows == []


def test_a_bare_select_reads_every_acknowledged_event_before_it_ends(workspace):
    port = free_port()
    table = f"CREATE TABLE t (id INT) WITH (connector = 'http', port = '{port}', rate_limit = '1')"
    process = workspace.spawn(TAILRACE, "run", "-e", f"{table}; FROM t")
    process.wait_until(lambda: post(port, [{"id": n} for n in range(500)]) == 200, "the server")
    assert process.stop().rows == [{"id": n} for n in range(500)]


def test_an_http_table_that_is_left_out_keeps_and_counts_its_unread_events(tmp_path, caplog):
    port = free_port()
    with Reading(build("http", {"port": port}, tmp_path)) as left_out:
        assert post(port, [{"id": 1}, {"id": 2}]) == 200
    left_out.source.forget()
    assert "its log has 2 acknowledged events" in caplog.text
    with Reading(build("http", {"port": port}, tmp_path, attempt=2)) as back:
        assert back.drain().ids == [1, 2]
