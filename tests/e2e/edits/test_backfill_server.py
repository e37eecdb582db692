"""Backfills on a server, while the old version runs on."""

import contextlib
import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.events import at, sink, source, windowed
from support.harnesses.editing import into, replay_folder
from support.workspace import wait_until
from tailrace import ConflictError, TailraceError

# A backfill reads nothing while the file `gate` exists.
GATE = """
import os, time, tailrace

@tailrace.udf
def gated(v: int) -> int:
    while os.path.exists({path!r}):
        time.sleep(0.01)
    return v
"""


def job(select="count(*) AS n", windows="count(*) AS n"):
    totals = into("totals", f"SELECT k, {select} FROM events GROUP BY k")
    return source("watch = 'true'") + sink() + windowed(windows) + totals


def totals(workspace):
    rows = map(json.loads, replay_folder(workspace / "totals").elements())
    return {row.pop("k"): row for row in rows}


@contextlib.contextmanager
def growing(workspace):
    """Appends rows, ten to a second of event time, and gives a list of their numbers."""
    written, done = [], threading.Event()

    def write():
        for first in itertools.count(0, 10):
            numbers = range(first, first + 10)
            rows = [{"k": "ab"[v % 2], "ts": at(v // 10), "v": v} for v in numbers]
            workspace.append_rows("in/1.json", rows)
            written.extend(numbers)
            if done.wait(0.01):
                return

    workspace.write("in/1.json", "")
    with ThreadPoolExecutor() as threads:
        writer = threads.submit(write)
        try:
            yield written
        finally:
            done.set()
        writer.result()


def check_exact(cluster, workspace, written):
    expected = {k: {"n": len(written) // 2, "s": sum(written[n::2])} for n, k in enumerate("ab")}
    wait_until(lambda: totals(workspace) == expected)
    cluster.client.stop("job", drain=True)
    windows = sorted((row["second"], row["n"]) for row in workspace.output())
    starts = range(0, len(written), 100)
    assert windows == [(start // 10, len(written[start : start + 100])) for start in starts]


def begin_gated(cluster, workspace):
    workspace.write("gate", "")
    workspace.write("udfs.py", GATE.format(path=str(workspace / "gate")))
    workspace.write("job.sql", job("count(*) AS n, sum(gated(v)) AS s", "count(k) AS n"))
    flags = ("--backfill", "--udf", "udfs.py", "--no-wait")
    assert "Began a backfill" in cluster.tailrace("update", "job", "job.sql", *flags).stdout
    cluster.await_status(lambda s: any(w["pipelines"] for w in cluster.client.workers()[1:]))


def test_a_backfill_outlasts_crashes_while_the_old_version_runs_on(cluster, workspace):
    cluster.serve("--scheduler", "fleet")
    cluster.add_workers(2, 2)
    client = cluster.client
    with growing(workspace) as written:
        cluster.submit(job(), parallelism=2)
        wait_until(lambda: workspace.output())
        begin_gated(cluster, workspace)
        status = cluster.await_checkpoint()
        assert (status["status"], status["version"]) == ("Running", 1)
        assert (status["backfill"]["version"], status["backfill"]["stage"]) == (2, "catching_up")
        assert "tailrace_backfill_rows_to_read" in cluster.http.get(f"{cluster.url}/metrics").text
        for change in (lambda: client.rebuild("job"), lambda: client.update("job", max_restarts=3)):
            with pytest.raises(ConflictError, match="A backfill to version 2 is under way"):
                change()

        cluster.kill_server()
        cluster.serve()
        cluster.await_status(lambda s: s["status"] == "Running" and s["backfill"])
        cluster.signal_a_worker_of("job")
        cluster.add_workers(2)
        (workspace / "gate").unlink()
        assert cluster.await_status(lambda s: not s["backfill"])["version"] == 2
    check_exact(cluster, workspace, written)


def test_with_room_for_one_version_the_old_one_pauses(cluster, workspace):
    cluster.serve("--scheduler", "fleet")
    cluster.add_workers(1)
    with growing(workspace) as written:
        cluster.submit(job())
        wait_until(lambda: workspace.output())
        workspace.write("job.sql", job("count(*) AS n, sum(v) AS s", "count(k) AS n"))
        assert "Made version 2" in cluster.tailrace("update", "job", "job.sql", "--backfill").stdout
    assert any("no room" in line["message"] for line in cluster.client.logs("job"))
    check_exact(cluster, workspace, written)


def test_dry_runs_cancels_failures_and_stale_versions_leave_the_old_version(cluster, workspace):
    cluster.serve("--scheduler", "embedded")
    client, folder = cluster.client, {"base_folder": str(workspace.folder)}
    summed = job("count(*) AS n, sum(v) AS s")
    with growing(workspace) as written:
        cluster.submit(summed)
        wait_until(lambda: workspace.output())
        workspace.write("job.sql", job("max(v) AS most"))
        dry = cluster.tailrace("update", "job", "job.sql", "--dry-run", expect=1).stdout
        assert dry.startswith("Sinks:\n  - totals would be emptied") and "Add --backfill" in dry
        dry = cluster.tailrace("update", "job", "job.sql", "--dry-run", "--backfill").stdout
        assert "computed from the history of events" in dry

        with pytest.raises(TailraceError, match="The backfill failed"):
            client.update("job", job("sum(k::INT) AS n"), backfill=True, **folder)
        begin_gated(cluster, workspace)
        assert client.stop("job")["backfill"]["stage"] == "paused"
        assert "Version 1 stays" in cluster.tailrace("rebuild", "job", "--cancel").stdout
        (workspace / "gate").unlink()
        assert client.start("job")["backfill"] is None

        assert client.update("job", job("max(v) AS most"), backfill=True, **folder)["version"] == 2
        assert set(totals(workspace)["a"]) == {"most"}
        with pytest.raises(ConflictError, match="is at version 2, but this change was made to"):
            client.rollback("job", 1, backfill=True, expected_version=1)
        client.rollback("job", 1, backfill=True, expected_version=2)
        assert client.rebuild("job")["version"] == 4
    origins = [version["origin"] for version in client.versions("job")]
    assert origins == ["submit", "update", "rollback to 1", "rebuild"]
    check_exact(cluster, workspace, written)
