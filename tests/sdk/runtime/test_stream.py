"""tailrace.stream, and what either function leaves of the program that called it."""

import signal
import sys
import tempfile
import threading
import weakref
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import tailrace
from support.workspace import wait_until
from tailrace.controller.protocol import coordinator

TICKS = "CREATE TABLE ticks WITH (connector = 'impulse', event_rate = '1000');"


@pytest.fixture(autouse=True)
def nothing_is_left(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    before = set(threading.enumerate())
    yield
    assert not list(scratch.iterdir())
    wait_until(lambda: set(threading.enumerate()) <= before, "its threads to end", timeout=20)


def test_an_updating_stream_has_weights_and_stops_when_closed():
    net = Counter()
    with tailrace.stream(f"{TICKS} SELECT count(*) AS n FROM ticks") as batches:
        assert batches.is_updating and batches.schema.names == ["n", "__weight"]
        while len(net) < 3:
            for row in next(batches).to_pylist():
                net[row["n"]] += row["__weight"]
    assert list((+net).items()) == [(max(net), 1)] and not -net
    assert list(batches) == []


def test_dropping_it_stops_it():
    for batch in tailrace.stream(f"{TICKS} SELECT counter FROM ticks", parallelism=1):
        assert batch["counter"][0].as_py() == 0
        break


def test_a_later_stream_does_not_keep_a_dropped_one_running():
    first = tailrace.stream(f"{TICKS} FROM ticks", parallelism=1)
    dropped = weakref.ref(first)
    with tailrace.stream("SELECT 1", parallelism=1):
        del first
        assert dropped() is None


def test_another_thread_can_close_it():
    batches = tailrace.stream(f"{TICKS} SELECT counter FROM ticks WHERE counter > 1e12")
    closing = threading.Timer(0.2, batches.close)
    closing.start()
    assert list(batches) == []
    closing.join()


@pytest.mark.slow
def test_it_reads_no_further_ahead_than_its_reader_allows():
    batch, has_run_ahead = pa.record_batch({"v": np.arange(65_536)}), threading.Event()

    def counted():
        for number in range(100):
            if number == 40:
                has_run_ahead.set()
            yield batch

    reader = pa.RecordBatchReader.from_batches(batch.schema, counted())
    with tailrace.stream("SELECT v FROM t", {"t": reader}) as batches:
        assert next(batches) == batch
        assert not has_run_ahead.wait(0.3)
        assert sum(map(len, batches)) == 99 * len(batch)


@pytest.mark.soak
def test_a_pause_longer_than_a_checkpoint_may_take_loses_nothing(monkeypatch):
    monkeypatch.setattr(coordinator, "TIMEOUT_SECONDS", 4)
    table = pa.table({"v": np.arange(6_000_000)})
    batches = tailrace.stream("SELECT v FROM t ORDER BY v DESC", {"t": table})
    first = next(batches)
    threading.Event().wait(15)
    assert first.num_rows + sum(map(len, batches)) == table.num_rows


def test_an_endless_stream_warns_of_late_rows_while_it_runs(workspace):
    workspace.write_rows("in/1.json", [{"ts": f"2026-01-01T0{hour}:00:00"} for hour in (1, 5, 2)])
    sql = f"""CREATE TABLE t (ts TIMESTAMP, WATERMARK FOR ts AS ts)
        WITH (connector = 'filesystem', path = '{workspace / "in/*.json"}', watch = 'true');
        SELECT tumble(interval '1 hour') AS w, count(*) FROM t GROUP BY w"""
    with pytest.warns(tailrace.RowsLeftOutWarning, match="1 late row of t") as caught:
        batches = tailrace.stream(sql)
        closing = threading.Thread(target=lambda: wait_until(lambda: caught) and batches.close())
        closing.start()
        assert sum(map(len, batches)) == 1
        closing.join()


PROGRAM = """
import gc, logging, os, signal, sys, threading, time
import tailrace

assert not {"pyarrow", "duckdb", "grpc", "httpx", "pydantic", "numpy"} & set(sys.modules)
import psutil, pyarrow as pa

def settings():
    return (
        sys.getrecursionlimit(), sys.getswitchinterval(), gc.get_freeze_count(), sys.stdout,
        os.fstat(1).st_ino, dict(os.environ), logging.root.handlers[:], logging.root.level,
        [signal.getsignal(number) for number in signal.valid_signals()],
        signal.pthread_sigmask(signal.SIG_BLOCK, ()), threading.enumerate(),
        psutil.Process().net_connections(), psutil.Process().children(),
    )

calls = []

@tailrace.udf
async def same(x: int) -> int:
    return x

@tailrace.udf
def slow(x: int) -> int:
    calls.append(x)
    print("called", flush=True)
    time.sleep(0.05)
    return x

before = settings()
assert tailrace.query("SELECT same(1) AS x").to_pylist() == [{"x": 1}]
try:
    tailrace.query("SELECT slow(v) FROM t", {"t": pa.table({"v": range(60_000)})})
except KeyboardInterrupt:
    deadline = time.monotonic() + 20
    while threading.active_count() > 1 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert settings() == before, (settings(), before)
    print("interrupted")
left_open = tailrace.stream("%s SELECT * FROM ticks")
next(left_open)
"""


def test_an_interrupted_program_is_left_as_it_was(workspace, monkeypatch):
    monkeypatch.setenv("TMPDIR", tempfile.tempdir)
    program = workspace.spawn(sys.executable, "-c", PROGRAM % TICKS)
    program.wait_until(lambda: "called" in program.stdout)
    program.popen.send_signal(signal.SIGINT)
    result = program.finish()
    assert result.stdout.endswith("called\ninterrupted\n") and result.stderr == ""
