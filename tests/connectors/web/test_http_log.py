"""An event that the `http` source has acknowledged is read exactly once."""

import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest

from support.connectors.web import Reading, build, post
from support.servers import is_listening
from support.workspace import free_port, wait_until
from tailrace.connectors import Folder, RetryableError, Scope, TailraceError
from tailrace.connectors.support import write_ahead_log
from tailrace.connectors.support.write_ahead_log import Position, WriteAheadLog
from tailrace.connectors.testing import SOURCE_CHECKS, SourceRig


class Attempt(Reading):
    def __init__(self, folder, number, position=None, options=(), **where):
        self.port = free_port()
        source = build(
            "http", {"port": self.port, **dict(options)}, folder, attempt=number, **where
        )
        super().__init__(source, position, ["timestamp"])

    def post(self, *ids):
        return post(self.port, [{"id": each} for each in ids])


def segments(folder):
    return sorted((folder / "table/segments").iterdir())


@pytest.mark.parametrize("check", SOURCE_CHECKS)
def test_the_contract(check, tmp_path):
    port = free_port()

    def publish(rows):
        assert post(port, rows[:2]) == post(port, rows[2:]) == 200

    options = {"port": str(port), "token": "sesame"}
    check(SourceRig("http", options, tmp_path, publish=publish, takes_rows_while_down=False))


@pytest.mark.parametrize("storage", ["local", pytest.param("s3", marks=pytest.mark.soak)])
def test_a_replay_gives_the_same_times_and_the_log_is_trimmed(storage, tmp_path, request):
    url = request.getfixturevalue("s3_bucket") if storage == "s3" else str(tmp_path / "table")
    stored = Folder(url) / "segments"
    with Attempt(tmp_path, 1, storage=url) as first:
        assert [first.post(1), first.post(2, 3), first.post(4)] == [200] * 3
        first.poll(2)
        position = first.checkpoint()
        assert len(stored.names()) == 2
        first.drain()
    with Attempt(tmp_path, 2, position, storage=url) as second:
        assert second.drain().rows == first.rows[2:]
        second.checkpoint()
        assert not stored.names()


@pytest.mark.parametrize("columns", [["id"], []])
def test_checked_rows_are_not_decoded_again_and_equal_a_replay(columns, tmp_path):
    def read(attempt, requests):
        source = build("http", {"port": (port := free_port())}, tmp_path, attempt=attempt)
        source.vet, source.decoder = lambda chunk: chunk.problems, mock.Mock(wraps=source.decoder)
        with closing(source.open(source.splits(None)[0], columns, ["timestamp"])) as reader:
            assert all(post(port, [{"id": n} for n in ids]) == 200 for ids in requests)
            chunks = [reader.poll(250) for _ in range(3)]
        found = [(each.batch, each.describe(np.array([7])), each.caught_up) for each in chunks]
        return found, source.decoder.chunk.call_count

    first, decodes = read(1, [range(300), range(300, 600), [600]])
    assert decodes == 1 and sum(len(batch) for batch, _, _ in first) == 601
    assert read(2, []) == (first, 3)


def test_the_time_received_never_goes_back(tmp_path, monkeypatch):
    with Attempt(tmp_path, 1) as first:
        first.post(1)
        position = first.drain().checkpoint()
    monkeypatch.setattr(write_ahead_log.time, "time_ns", lambda: 0)
    with Attempt(tmp_path, 2, position) as second:
        second.post(2)
        assert second.drain().rows[0]["timestamp"] == first.rows[0]["timestamp"]


def test_an_attempt_that_wakes_late_acknowledges_and_removes_nothing(tmp_path):
    with Attempt(tmp_path, 1) as old:
        assert old.post(1) == 200
        old.drain()
        with Attempt(tmp_path, 2) as new:
            assert new.post(2) == 200
            assert old.post(3) == old.post(4) == 503
            for step in (old.poll, old.checkpoint, lambda: Attempt(tmp_path, 1)):
                with pytest.raises(RetryableError, match="taken over"):
                    step()
            assert new.post(5) == 200
            assert new.drain().ids == [1, 2, 5]
            position = new.checkpoint()
    with Attempt(tmp_path, 3, position) as later:
        assert not later.poll()
        assert not segments(tmp_path)


def test_no_order_of_an_append_and_a_takeover_loses_an_acknowledged_event(tmp_path, monkeypatch):
    """One side does all of its work between two storage calls of the other, at each such place."""
    countdown, outcomes = [], set()

    def interruptible(call):
        def wrapped(*arguments):
            if countdown:
                countdown.pop()()
            return call(*arguments)

        return wrapped

    for name in ("write", "names", "delete"):
        monkeypatch.setattr(Folder, name, interruptible(getattr(Folder, name)))
    for number, (calls, appends_first) in enumerate(itertools.product(range(6), (True, False))):
        old, new = (
            WriteAheadLog(Folder(f"{tmp_path}/{number}"), Scope("0", "a", n)) for n in (1, 2)
        )
        old.claim(Position())
        acknowledged = []

        def append(old=old, acknowledged=acknowledged):
            try:
                old.append(pa.array([b"event"]))
            except RetryableError:
                return
            acknowledged.append(b"event")

        outer, inner = (append, lambda new=new: new.claim(Position()))[
            :: 1 if appends_first else -1
        ]
        countdown[:] = [inner, *[lambda: None] * calls]
        outer()
        while countdown:
            countdown.pop()()
        taken = new.take(9)
        assert set(acknowledged) <= set(taken.messages.to_pylist() if taken else ())
        outcomes.add(bool(acknowledged))
    assert outcomes == {True, False}


def test_a_fresh_start_reads_what_is_unread_and_says_what_is_gone(tmp_path, caplog):
    with Attempt(tmp_path, 7) as first:
        first.post(1, 2, 3)
        first.poll(2)
        first.checkpoint()
    with Attempt(tmp_path, 1, lineage="bb") as fresh:
        fresh.post(4)
        assert fresh.drain().ids == [3, 4]
    assert "starts over without its first 2 events" in caplog.text


def test_a_rewind_behind_the_log_names_the_lost_events(tmp_path, caplog):
    with Attempt(tmp_path, 1) as first:
        first.post(1)
        early = first.drain().checkpoint()
        first.post(2, 3)
        first.drain().checkpoint()
        first.post(4)
    with pytest.raises(TailraceError, match="cannot read its events 2 to 3 again"):
        Attempt(tmp_path, 2, early, lineage="bb")
    with Attempt(tmp_path, 3, early, {"skip_trimmed": "true"}, lineage="bb") as rewound:
        assert rewound.drain().ids == [4]
    assert "events 2 to 3" in caplog.text


@pytest.mark.parametrize("damage", ["checksum", "missing"])
def test_a_damaged_log_fails_by_name(damage, tmp_path):
    with Attempt(tmp_path, 1) as first:
        assert first.post(1) == first.post(2) == 200
    file = segments(tmp_path)[0]
    if damage == "checksum":
        file.write_bytes(file.read_bytes().replace(b"1", b"7"))
    else:
        file.unlink()
    with Attempt(tmp_path, 2) as second, pytest.raises(TailraceError, match=damage):
        second.poll()


def test_a_failed_write_is_not_acknowledged(tmp_path):
    with Attempt(tmp_path, 1) as attempt:
        (tmp_path / "table/segments").write_text("in the way")
        assert attempt.post(1) == 503
        with pytest.raises(TailraceError, match=r"Cannot write .*segments"):
            attempt.poll()


@pytest.mark.parametrize(
    "runs",
    [
        [("--parallelism", 2), ("--parallelism", 3), ("--parallelism", 1)],
        pytest.param(
            [("--parallelism", n, "--workers", 2) for n in (2, 4, 3) * 3], marks=pytest.mark.soak
        ),
    ],
)
def test_concurrent_posts_through_kills_and_rescales(runs, workspace):
    port, numbers, acknowledged, done = free_port(), itertools.count(), [], threading.Event()
    workspace.write(
        "job.sql",
        f"""
        CREATE TABLE events (id BIGINT, received TIMESTAMP METADATA FROM 'timestamp')
          WITH (connector = 'http', port = '{port}', token = 'sesame');
        CREATE TABLE copy WITH (connector = 'filesystem', path = 'out', format = 'json');
        INSERT INTO copy SELECT * FROM events;
        """,
    )

    def keep_posting():
        while not done.is_set():
            ids = [next(numbers), next(numbers)]
            if post(port, [{"id": each} for each in ids]) == 200:
                acknowledged.extend(ids)
            else:
                done.wait(0.05)

    def await_posts(process):
        goal = len(acknowledged) + 40
        process.wait_until(lambda: len(acknowledged) >= goal, "posts")

    with ThreadPoolExecutor() as threads:
        posters = [threads.submit(keep_posting) for _ in range(4)]
        try:
            for number, flags in enumerate(runs[:-1]):
                # Without checkpoints, all that it acknowledges is in the log alone.
                process = workspace.start(
                    *flags, "--checkpoint-interval", "1h" if number % 2 else "50ms"
                )
                await_posts(process)
                if not number % 2:
                    workspace.await_checkpoints(process)
                    await_posts(process)
                process.kill()
                wait_until(lambda: not is_listening(port))
            process = workspace.start(*runs[-1])
            await_posts(process)
        finally:
            done.set()
        assert not any(each.exception() for each in posters)

    process.wait_until(lambda: set(acknowledged) <= {row["id"] for row in workspace.output()})
    process.stop()
    assert set(Counter(row["id"] for row in workspace.output()).values()) == {1}
    assert not list((workspace / ".tailrace").glob("**/segments/*"))
