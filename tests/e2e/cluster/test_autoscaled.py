import re
from collections import Counter

import pytest

from support.events import sink, source

# It sleeps, so that more subtasks help however few cores are free.
UDF = """
import os, time, pyarrow as pa, tailrace

@tailrace.udf(returns=pa.int64())
def slowly(v: pa.Array) -> pa.Array:
    if os.path.exists({flag!r}):
        time.sleep(0.04 * len(v))
    return v
"""
FILES, ROWS = 300, 5


@pytest.fixture
def loaded(cluster, workspace):
    """A pipeline with a minute's work for one subtask, or next to none once `slow` is removed."""
    workspace.write("slow", "")
    workspace.write("udfs.py", UDF.format(flag=str(workspace / "slow")))
    for file in range(FILES):
        values = range(file * ROWS, (file + 1) * ROWS)
        workspace.write_rows(f"in/{file}.json", [{"k": f"key{v % 7}", "v": v} for v in values])
    queries = """
        CREATE VIEW slowed AS SELECT k, slowly(v) AS v FROM events;
        INSERT INTO out SELECT v FROM slowed;
        INSERT INTO totals SELECT k, sum(v) AS total FROM slowed GROUP BY k;
    """
    totals = sink("totals").replace("'json'", "'debezium_json'")
    workspace.write("job.sql", source("watch = 'true'", delay=None) + sink() + totals + queries)
    cluster.serve("--scheduler", "fleet")
    cluster.add_workers(3)

    def submit(limits):
        flags = ("--autoscale", limits, "--autoscale-window", "0.6s", "--checkpoint-interval", "1s")
        cluster.tailrace("submit", "job.sql", "--udf", "udfs.py", "--parallelism", 1, *flags)

    return submit


def runs_at(parallelism):
    return lambda status: (status["status"], status["parallelism"]) == ("Running", parallelism)


def logged(cluster, name="job"):
    return [line["message"] for line in cluster.client.logs(name)]


def decisions(cluster, name="job"):
    return [line for line in logged(cluster, name) if line.startswith("Autoscaling")]


def test_a_pipeline_grows_under_load_and_shrinks_after_it(cluster, workspace, loaded):
    paced = "CREATE TABLE t WITH (connector = 'impulse', rate_limit = '100');" + sink("ticks")
    paced += "INSERT INTO ticks SELECT counter FROM t"
    cluster.submit(paced, "paced", checkpoint_interval="5s", autoscale="1:2", autoscale_window=1)
    loaded("1:2")

    def is_flat_out(status):
        """A poll counts as work only once it has returned, so `busy` may rise after `behind`."""
        # Rows count as they enter, so the rate is far too high until a few polls have returned.
        steps = [step for step in status["steps"] if 20 < step["rows_in_per_second"] < 100]
        return runs_at(2)(status) and any(s["behind"] > 0.7 and s["busy"] > 0.6 for s in steps)

    reading, *others = cluster.await_status(is_flat_out)["steps"]
    assert (reading["table"], reading["subtasks"]) == ("events", 2)
    assert reading["busy"] > 0.6 > max(step["busy"] for step in others)
    assert 0 < reading["rows_in_per_second"] < 100
    (workspace / "slow").unlink()
    metrics = cluster.http.get(f"{cluster.url}/metrics").text
    assert re.search(r'tailrace_step_busy_ratio{pipeline="job",step="source_1"} [01]\.', metrics)
    assert re.search(
        r"Steps:\n.* BUSY .*\n +source_1 .*%", cluster.tailrace("status", "job").stdout
    )

    status = cluster.await_status(runs_at(1))
    assert (status["version"], status["restarts"]) == (1, 0)
    up, down = decisions(cluster)
    assert up.startswith("Autoscaling from 1 to 2: table events has rows waiting")
    assert down.startswith("Autoscaling from 2 to 1: 1 would have done for 3 s")
    assert decisions(cluster, "paced") == []
    assert cluster.client.status("paced")["steps"][0]["behind"] < 0.5

    cluster.client.stop("job")
    assert sorted(row["v"] for row in workspace.output()) == list(range(FILES * ROWS))
    totals = Counter()
    for change in workspace.output("totals"):
        for side, sign in (("before", -1), ("after", 1)):
            if row := change.get(side):
                totals[row["k"]] += sign * row["total"]
    assert totals == {f"key{k}": sum(range(k, FILES * ROWS, 7)) for k in range(7)}


def test_a_pipeline_that_is_too_large_for_a_trickle_shrinks(cluster):
    cluster.serve()
    query = "CREATE TABLE t WITH (connector = 'impulse', event_rate = '5000');" + sink()
    query += """
        INSERT INTO out
        SELECT counter % 50 AS k, tumble(INTERVAL '1 second') AS window, count(*) AS n
        FROM t WHERE counter % 3 > 0 GROUP BY k, window
    """
    cluster.submit(query, parallelism=4, autoscale="1:4", autoscale_window=0.6)
    cluster.await_status(runs_at(1))
    assert decisions(cluster)[0].startswith("Autoscaling from 4 to")


@pytest.mark.soak
def test_with_no_room_it_keeps_running_and_settles_for_less(cluster, loaded):
    loaded("1:8")
    cluster.await_status(runs_at(3))
    assert any(
        line.startswith("Could not rescale to 4, and stays at 2") for line in logged(cluster)
    )
    assert cluster.client.status("job")["restarts"] == 0


@pytest.mark.soak
def test_an_update_widens_the_range_or_turns_it_off(cluster, loaded):
    loaded("1:1")
    cluster.await_status(lambda status: status["status"] == "Running")
    cluster.tailrace("update", "job", "--autoscale", "1:2")
    cluster.await_status(runs_at(2))
    cluster.tailrace("update", "job", "--autoscale", "off")
    cluster.client.rescale("job", 1)
    cluster.await_status(runs_at(1))
    cluster.await_status(lambda s: any(step["rows_in"] > 30 * ROWS for step in s["steps"]))
    assert len(decisions(cluster)) == 1
