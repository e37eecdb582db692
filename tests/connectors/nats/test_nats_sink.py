import shutil

import pytest

from support.brokers import ids_in
from tailrace.connectors import OptionError, RetryableError, TailraceError, brokers
from tailrace.connectors.nats.client import BurstClient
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
    monkeypatch.setattr(brokers, "PATIENCE_SECONDS", 0.05)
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
    send = sink._send

    def freeze_and_send(*window):
        own_server.freeze()
        monkeypatch.setattr(BurstClient.more, "__defaults__", (0.1,))
        send(*window)

    monkeypatch.setattr(brokers, "PATIENCE_SECONDS", -1)
    monkeypatch.setattr(sink, "_send", freeze_and_send)
    with pytest.raises(RetryableError, match="no answer"):
        sink.commit(ticket)
