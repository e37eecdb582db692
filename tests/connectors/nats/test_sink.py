import shutil

import pytest

from support.connectors.brokers import ids_in
from support.workspace import wait_until
from tailrace.connectors import OptionError, RetryableError, TailraceError
from tailrace.connectors.nats.client import BurstClient
from tailrace.connectors.support import brokers
from tailrace.connectors.testing import SINK_CHECKS, Guarantee, SinkRig


def sink_of(bench, server, subject, **more):
    return bench.build("sink", "nats", {"servers": server.url, "subject": subject, **more})


@pytest.mark.parametrize("check", SINK_CHECKS)
def test_the_contract(check, server, stream, tmp_path):
    options = {"servers": server.url, "subject": stream}
    guarantee = Guarantee.AT_LEAST_ONCE
    check(SinkRig("nats", options, tmp_path, guarantee=guarantee, read=lambda: server.rows(stream)))


def test_ids_tell_equal_rows_apart_and_make_a_repeated_commit_harmless(bench, server, stream):
    sink = sink_of(bench, server, stream)
    sink.parcel_rows = 1200
    tickets = bench.staged(sink, [{"id": 7}] * 1500)
    shutil.copytree(bench.folder / "sink", bench.folder / "kept")
    for _ in range(2):
        shutil.copytree(bench.folder / "kept", bench.folder / "sink", dirs_exist_ok=True)
        for ticket in tickets:
            sink_of(bench, server, stream).commit(ticket)
    assert server.state(stream)["messages"] == 1500


@pytest.mark.parametrize("limit", [300, 1 << 20])
def test_an_oversized_message_is_refused_alone(bench, server, limit):
    stream = server.new_stream(max_msg_size=300 if limit == 300 else -1)
    lengths = range(limit - 68, limit - 62)
    rows = [{"id": number, "text": "x" * length} for number, length in enumerate(lengths)]
    bench.write(sink_of(bench, server, stream), rows[::-1])
    taken = server.messages(stream)
    header = len(f"NATS/1.0\r\nNats-Msg-Id: {taken[0].headers['Nats-Msg-Id']}\r\n\r\n")
    assert len(taken[0].data) + header == limit
    assert len(taken) + len(bench.rejected) == len(rows)
    assert f"has {limit + 1} bytes with its id" in bench.rejected[-1][1]


def test_a_subject_that_no_stream_takes_is_named(bench, server, stream):
    with pytest.raises(TailraceError, match=r"No stream of .* takes the subject nowhere"):
        bench.write(sink_of(bench, server, "nowhere"))
    with pytest.raises(TailraceError, match=f"goes to the stream {stream}, not other"):
        bench.write(sink_of(bench, server, stream, stream="other"))
    with pytest.raises(OptionError, match="no space or wildcard"):
        sink_of(bench, server, "a.*")


def test_a_full_stream_fails_the_commit_and_keeps_its_rows(bench, server, monkeypatch):
    monkeypatch.setattr(brokers.RETRY, "seconds", 0.05)
    stream = server.new_stream(max_msgs=2, discard="new")
    sink = sink_of(bench, server, stream)
    (ticket,) = bench.staged(sink, [{"id": number} for number in range(4)])
    with pytest.raises(RetryableError, match="maximum messages exceeded"):
        sink.commit(ticket)
    config = server.api(f"STREAM.INFO.{stream}")["config"]
    server.api(f"STREAM.UPDATE.{stream}", **config | {"max_msgs": -1})
    sink.commit(ticket)
    assert ids_in(server.rows(stream)) == [0, 1, 2, 3]


def test_a_frozen_server_fails_the_commit(bench, own_server, monkeypatch):
    sink = sink_of(bench, own_server, own_server.new_stream())
    (ticket,) = bench.staged(sink, [{"id": 0, "text": "x" * 900_000}] * 16)
    send = sink.send_window

    def freeze_and_send(*window):
        own_server.freeze()
        monkeypatch.setattr(BurstClient.more, "__defaults__", (0.1,))
        send(*window)

    monkeypatch.setattr(brokers.RETRY, "seconds", -1)
    monkeypatch.setattr(sink, "send_window", freeze_and_send)
    with pytest.raises(RetryableError, match="no answer"):
        sink.commit(ticket)


def test_a_check_finds_the_stream_and_publishes_nothing(bench, server, stream):
    sink_of(bench, server, stream).check()
    assert server.state(stream)["messages"] == 0
    with pytest.raises(TailraceError, match="takes the subject nowhere"):
        sink_of(bench, server, "nowhere").check()


def die_in_a_commit(bench, server, stream, count):
    """Gives the ticket, once the stream has 1,000 of its rows and has forgotten their ids."""
    sink = sink_of(bench, server, stream)
    (ticket,) = bench.staged(sink, [{"id": number} for number in range(count)])
    send = sink.send_window

    def send_and_die(*window):
        send(*window)
        raise KeyboardInterrupt

    sink.send_window = send_and_die
    with pytest.raises(KeyboardInterrupt):
        sink.commit(ticket)

    def probe(client):
        return client.jetstream().publish(f"{stream}.probe", b"", headers={"Nats-Msg-Id": "probe"})

    server.call(probe)
    wait_until(lambda: not server.call(probe).duplicate, "the duplicate window to pass")
    server.api(f"STREAM.PURGE.{stream}", filter=f"{stream}.probe")
    return ticket


def test_a_commit_that_is_repeated_after_the_duplicate_window_stores_each_row_once(bench, server):
    stream = server.new_stream(duplicate_window=10**8)
    server.publish(stream, [b'{"id": -1}'])
    ticket = die_in_a_commit(bench, server, stream, 1500)
    server.publish(stream, [b'{"id": -2}'])
    sink_of(bench, server, stream).commit(ticket)
    assert ids_in(server.rows(stream)) == [-1, *range(1000), -2, *range(1000, 1500)]
    assert list((bench.folder / "sink").iterdir()) == []


def test_a_stream_that_cannot_be_searched_gets_every_row_and_a_warning(bench, server, caplog):
    stream = server.new_stream(duplicate_window=10**8, retention="workqueue")
    sink_of(bench, server, stream).commit(die_in_a_commit(bench, server, stream, 1001))
    assert server.state(stream)["messages"] == 2001
    assert "cannot look for the rows that it had sent" in caplog.text
