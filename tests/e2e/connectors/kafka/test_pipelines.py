"""The real command on a real broker."""

import json
import signal
import sys
from collections import Counter

import pytest

from support.connectors.kafka import numbered
from support.processes import kafka_crash
from support.processes.crashes import after, before, run_until_crash
from support.servers.kafka import Broker
from support.workspace import wait_until
from tailrace.connectors.api.staged import StagedSink
from tailrace.connectors.kafka.sink.sink import KafkaSink

pytestmark = pytest.mark.xdist_group("kafka")

TIMED = "k TEXT, ts TIMESTAMP, WATERMARK FOR ts AS ts"
COUNTS = """SELECT epoch(window_start)::INT AS start, count(*) AS n
    FROM TABLE(TUMBLE(TABLE input, DESCRIPTOR(ts), INTERVAL '10' SECOND))
    GROUP BY window_start, window_end"""
QUICK_TO_IDLE = {"timestamp_format": "unix_seconds", "idle_timeout": "1s"}


def write_job(workspace, columns, source, sink, query="SELECT * FROM input", sink_columns=""):
    workspace.write(
        "job.sql",
        f"""CREATE TABLE input ({columns}) WITH ({source});
        CREATE TABLE output {sink_columns} WITH ({sink});
        INSERT INTO output {query}""",
    )


def at(*seconds):
    return [{"k": "a", "ts": second} for second in seconds]


def values(topic, isolation="read_committed"):
    return sorted(row["v"] for row in topic.rows(isolation))


def await_values(process, topic, expected):
    def has_all():
        return not topic.has_open_transaction() and len(values(topic)) >= len(expected)

    process.wait_until(has_all, "the rows")
    process.stop()
    assert values(topic) == list(expected)


def crash_in_a_transaction(workspace, *flags):
    command = (sys.executable, "-P", kafka_crash.__file__, "run", "job.sql", "--workers", 0)
    workspace.spawn(*command, "--checkpoint-interval", "50ms", *flags).finish(-signal.SIGKILL)


def test_kills_before_during_and_after_commits_while_rescaling(broker, workspace):
    given, copy = broker.topic(3), broker.topic(2)
    write_job(workspace, "v INT", given.sql(), copy.sql())

    def add(first):
        for partition in range(3):
            given.send(*numbered(*range(first + partition, first + 300, 3)), partition=partition)

    add(0)
    run_until_crash(workspace, before(StagedSink.commit), 1)
    assert copy.ends() == [0, 0]
    add(300)
    crash_in_a_transaction(workspace, "--parallelism", 3)
    assert values(copy, "read_uncommitted")
    assert copy.has_open_transaction()
    add(600)
    step = after(KafkaSink.publish)
    run_until_crash(workspace, step, 1, "--parallelism", 1)
    add(900)
    await_values(workspace.start("--parallelism", 3), copy, range(1200))


def test_staying_down_past_the_transaction_timeout(broker, workspace):
    given, copy = broker.topic(), broker.topic()
    write_job(
        workspace, "v INT", given.sql(), copy.sql({"properties.transaction.timeout.ms": "2000"})
    )
    given.send(*numbered(1, 2, 3))
    crash_in_a_transaction(workspace)
    wait_until(lambda: not copy.has_open_transaction(), "the broker to abort the transaction")
    assert values(copy, "read_uncommitted")
    assert not values(copy)
    given.send({"v": 4})
    await_values(workspace.start("--parallelism", 1), copy, [1, 2, 3, 4])


def test_a_fresh_start_is_not_taken_for_old_commits(broker, workspace):
    given, copy = broker.topic(), broker.topic()
    write_job(workspace, "v INT", given.sql(), copy.sql())
    running = workspace.start()
    for count in range(1, 6):
        given.send({"v": count})
        running.wait_until(lambda count=count: len(values(copy)) == count, "a commit")
    running.stop()
    given.remove_below(5)
    given.send(*numbered(6, 7))
    assert f"in topic {copy.name}" in workspace.run("--fresh", expect=1).stderr
    running = workspace.start("--fresh", "--overwrite")
    running.wait_until(lambda: len(values(copy)) == 7, "a commit")
    running.kill()
    given.send({"v": 8})
    await_values(workspace.start(), copy, range(1, 9))


@pytest.mark.parametrize(
    "parallelism", [2, *(pytest.param(n, marks=pytest.mark.soak) for n in (1, 3))]
)
def test_a_quiet_partition_holds_no_window_back(broker, workspace, parallelism):
    given = broker.topic(2)
    given.send(*at(1, 2, 25))
    write_job(workspace, TIMED, given.sql(QUICK_TO_IDLE), "connector = 'stdout'", COUNTS)
    running = workspace.start("--parallelism", parallelism)
    running.wait_until(lambda: running.stdout, "the first window")
    assert running.stop().rows == [{"start": 0, "n": 2}]


def test_a_blocked_partition_is_not_taken_for_an_idle_one(broker, workspace):
    given = broker.topic(2)
    given.send(*at(1, 50))
    given.send(*at(2, 3), partition=1)
    workspace.write(
        "slow.py",
        "import functools, time, tailrace\n"
        "block_once = functools.cache(lambda: time.sleep(3))\n"
        "@tailrace.udf\n"
        "def slowly(k: str) -> bool: return block_once() is None\n",
    )
    query = COUNTS.replace("GROUP BY", "WHERE slowly(k) GROUP BY")
    source = given.sql(QUICK_TO_IDLE | {"rate_limit": "20"})  # One row a poll.
    write_job(workspace, TIMED, source, "connector = 'stdout'", query)
    running = workspace.start("--parallelism", 1, "--udf", "slow.py")
    running.wait_until(lambda: running.stdout, "the first window")
    stopped = running.stop()
    assert stopped.rows == [{"start": 0, "n": 3}]
    assert "late" not in stopped.stderr


def test_change_events_upserts_and_record_times(broker, workspace):
    """Several scenarios share one run: a bounded one, from topics to topics."""
    events, keyless, timed = (broker.topic(retention_ms="-1") for _ in range(3))
    totals, remaining, windows, upserts = (broker.topic(2) for _ in range(4))
    events.send(
        {"op": "c", "after": {"id": 1, "v": 10}},
        {"op": "c", "after": {"id": 2, "v": 5}},
        {"op": "d", "before": {"id": 1, "v": 10}},
        None,
        {"op": "u", "before": None, "after": {"id": 2, "v": 7}},
    )
    for second, event in enumerate([("c", 1), ("c", 2), ("d", 1)], 1):
        side = "after" if event[0] == "c" else "before"
        keyless.send({"op": event[0], side: {"v": event[1]}}, timestamp=second * 1000)
    for second, message in ((1, "{}"), (2, "{"), (3, "{}"), (12, "{}")):
        timed.send(message, timestamp=second * 1000, headers={"from": "ann"})
    for name, row in (("a", {"k": "a"}), ("b", {"k": "b"}), ("a", {"k": "a"}), ("b", None)):
        upserts.send(row, key=name)
    ended = {"source.end_offset": "latest"}
    changes = ended | {"format": "debezium_json"}
    workspace.write(
        "job.sql",
        f"""CREATE TABLE events (id INT PRIMARY KEY, v INT) WITH ({events.sql(changes)});
        CREATE TABLE keyless (v INT) WITH ({keyless.sql(changes)});
        CREATE TABLE timed (v INT, headers MAP(TEXT, BLOB) METADATA FROM 'headers')
          WITH ({timed.sql(ended | {"bad_data": "reject"})});
        CREATE TABLE upserts (k TEXT PRIMARY KEY, v INT)
          WITH ({upserts.sql(ended | {"key.format": "raw"})});
        CREATE TABLE totals (id INT PRIMARY KEY, n BIGINT, total BIGINT) WITH ({totals.sql()});
        CREATE TABLE remaining WITH ({remaining.sql({"format": "debezium_json"})});
        CREATE TABLE windows WITH ({windows.sql({"sink.commit_mode": "at_least_once"})});
        INSERT INTO totals SELECT 1, count(*), sum(v) FROM events;
        INSERT INTO totals SELECT 2, count(*), count(v) FROM upserts;
        INSERT INTO remaining SELECT DISTINCT v FROM keyless;
        INSERT INTO windows SELECT decode(headers['from']) AS who, count(*) AS n
          FROM timed GROUP BY who, tumble(INTERVAL '10' SECOND)""",
    )
    assert "Table timed: 1 bad row rejected" in workspace.run().stderr
    assert sorted(tuple(row.values()) for row in totals.latest_rows()) == [(1, 1, 7), (2, 1, 0)]
    left = Counter()
    for event in remaining.rows():
        left.update({json.dumps(event["after"]): 1, json.dumps(event["before"]): -1})
    assert {row for row, count in left.items() if count and row != "null"} == {'{"v": 2}'}
    assert sorted((row["who"], row["n"]) for row in windows.rows()) == [("ann", 1), ("ann", 2)]


@pytest.mark.parametrize(
    "outage", [Broker.frozen, pytest.param(Broker.dead, marks=pytest.mark.soak)]
)
def test_a_broker_that_is_gone_is_reported_and_outlasted(broker, workspace, outage):
    given, copy = broker.topic(), broker.topic()
    write_job(workspace, "v INT", given.sql({"timeout": "4s"}), copy.sql())
    given.send({"v": 1})
    running = workspace.start("--max-restarts", 100)
    running.wait_until(lambda: values(copy), "the first row")
    with outage(broker):
        running.wait_until(lambda: "Recovering" in running.stderr, "a recovery")
    assert f"topic {given.name} at {broker.address}" in running.stderr
    given.send({"v": 2})
    await_values(running, copy, [1, 2])
    assert "Finished" not in running.stderr
