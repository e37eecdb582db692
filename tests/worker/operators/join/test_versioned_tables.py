"""The table of a temporal join may be a snapshot in any order, and may be quiet."""

import sqlite3
import time
from contextlib import closing

import pytest

from support.events import at, events, sink, source, windowed
from support.harnesses.sql_cases import compile_script
from support.processes.scheduled import rows_read_by_a_run

JOIN = """
INSERT INTO out SELECT e.k, r.rate FROM events e
LEFT JOIN rates FOR SYSTEM_TIME AS OF e.ts AS r ON e.k = r.k;
"""
COLUMNS = "k TEXT PRIMARY KEY, rate INT, ts TIMESTAMP, WATERMARK FOR ts AS ts"
WATCHED = "watch = true"


def rates(options=""):
    more = options and f", {options}"
    return f"""
        CREATE TABLE rates ({COLUMNS})
        WITH (connector = 'filesystem', path = 'rates.json', format = 'debezium_json'{more});
    """


def change(op, k, rate, second):
    return {"op": op, "after": {"k": k, "rate": rate, "ts": at(second)}}


def joined(workspace):
    return sorted((row["k"], row["rate"]) for row in workspace.output())


def test_a_bounded_table_of_changes_may_be_in_any_order(workspace):
    fillers = [change("r", f"key{n}", 0, 90) for n in range(10_000)]
    changes = [change("r", "a", 1, 50), *fillers, change("r", "b", 2, 0), change("u", "b", 3, 20)]
    workspace.write_rows("rates.json", changes)
    workspace.write_rows("in/a.json", events("b@10", "b@30", "a@60", "a@95"))
    workspace.write("job.sql", source() + rates("rate_limit = 40000") + sink() + JOIN)
    workspace.run("--keep-open")
    assert joined(workspace) == [("a", 1), ("b", 2), ("b", 3)]
    assert not workspace.rejects()


def test_a_table_that_sql_reads_has_no_late_rows(workspace):
    with closing(sqlite3.connect(workspace / "shop.db")) as database, database:
        database.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, k TEXT, rate INT, ts TEXT)")
        rows = [("a", 1, at(55)), ("b", 2, at(1)), ("c", 3, at(25)), ("d", 4, at(2))]
        database.executemany("INSERT INTO t (k, rate, ts) VALUES (?, ?, ?)", rows)
    workspace.write_rows("in/a.json", events("b@10", "d@11", "c@30", "a@60"))
    options = "connector = 'sql', url = 'sqlite:///shop.db', table = 't'"
    table = f"CREATE TABLE rates ({COLUMNS}) WITH ({options});"
    counts = windowed().replace("INTO out", "INTO counts").replace("TABLE events", "TABLE rates")
    workspace.write("job.sql", source() + table + sink() + sink("counts") + JOIN + counts)
    workspace.run("--keep-open")
    assert joined(workspace) == [("b", 2), ("c", 3), ("d", 4)]
    assert sorted(tuple(row.values()) for row in workspace.output("counts")) == [(0, 2), (20, 1)]
    assert not workspace.rejects()


def test_a_quiet_table_lets_rows_through_and_its_late_change_still_counts(workspace):
    workspace.write_rows("rates.json", [change("r", "a", 1, 5), change("r", "b", 2, 0)])
    workspace.write_rows("in/a.json", events("a@10", "b@11", "z@20"))
    tables = source(WATCHED) + rates(f"{WATCHED}, idle_timeout = '200ms'")
    workspace.write("job.sql", tables + sink() + JOIN)
    process = workspace.start()
    process.wait_until(lambda: joined(workspace) == [("a", 1), ("b", 2)])
    workspace.append_rows("rates.json", [change("u", "a", 3, 15)])
    process.wait_until(lambda: "got a version from 2024-01-01T00:00:15" in process.stderr)
    process.kill()

    workspace.append_rows("rates.json", [change("u", "b", 4, 16), change("u", "b", 5, 31)])
    workspace.append_rows("in/a.json", events("a@30", "b@30", "b@32", "z@40"))
    process = workspace.start("--parallelism", 2)
    process.wait_until(lambda: len(joined(workspace)) == 6)
    process.stop()
    assert joined(workspace) == [("a", 1), ("a", 3), ("b", 2), ("b", 4), ("b", 5), ("z", None)]
    assert not workspace.rejects()


def test_only_a_table_that_nothing_else_waits_for_is_taken_to_be_up_to_date_when_quiet():
    def quiet_after_us(table, more="", query=JOIN):
        plan = compile_script(source(WATCHED) + table + sink() + query + more)
        (clock,) = (n.source.event_time for n in plan.nodes if n.source.table.name == "rates")
        return clock.idle_timeout_us if clock.joined_to else None

    appended = rates(WATCHED).replace("debezium_json", "json")
    counts = windowed().replace("INTO out", "INTO counts").replace("TABLE events", "TABLE rates")
    assert quiet_after_us(rates(WATCHED)) == quiet_after_us(appended) == 10_000_000
    assert quiet_after_us(rates(f"{WATCHED}, idle_timeout = '1 minute'")) == 60_000_000
    assert quiet_after_us(rates(f"{WATCHED}, idle_timeout = 'never'")) is None
    assert quiet_after_us(appended, sink("counts") + counts) is None
    twice = JOIN.replace(";", " JOIN rates FOR SYSTEM_TIME AS OF e.ts AS s ON e.k = s.k")
    windows = twice.replace("e.k, r.rate", "sum(r.rate)") + " GROUP BY tumble(INTERVAL '1' HOUR);"
    assert quiet_after_us(rates(WATCHED), query=windows) == 10_000_000


def test_a_scheduled_run_does_not_wait_for_a_table_that_was_quiet_since_the_last(cluster):
    workspace = cluster.workspace
    workspace.write_rows("rates.json", [change("r", "a", 1, 5)])
    workspace.write_rows("in/a.json", events("a@10", "z@20"))
    cluster.serve("--scheduler", "embedded")
    cluster.submit(source() + rates(WATCHED) + sink() + JOIN, schedule="manual")
    assert [rows_read_by_a_run(cluster) for _ in range(2)] == [3, 0]
    assert joined(workspace) == [("a", 1)]


def test_rows_wait_for_the_whole_snapshot_of_an_endless_table(workspace):
    workspace.write_rows("rates.json", [change("r", "a", 1, 50)])
    workspace.write_rows("in/a.json", events("b@10", "z@60"))
    tables = source(WATCHED) + rates(f"{WATCHED}, idle_timeout = 'never'")
    workspace.write("job.sql", tables + sink() + JOIN)
    process = workspace.start()
    workspace.await_checkpoints(process, 4)
    workspace.append_rows("rates.json", [change("r", "b", 2, 0), change("u", "a", 3, 55)])
    process.wait_until(workspace.output)
    process.stop()
    assert joined(workspace) == [("b", 2)]


@pytest.mark.soak
def test_rows_wait_for_a_table_whose_writer_is_slow_to_start(workspace):
    workspace.write("rates.json", "")
    workspace.write_rows("in/a.json", events("a@10", "z@20"))
    workspace.write("job.sql", source(WATCHED) + rates(WATCHED) + sink() + JOIN)
    process, quiet_at = workspace.start("--parallelism", 3), time.monotonic() + 16
    process.wait_until(lambda: time.monotonic() > quiet_at or workspace.output())
    workspace.append_rows("rates.json", [change("r", "a", 1, 5)])
    process.wait_until(workspace.output)
    process.stop()
    assert joined(workspace) == [("a", 1)]
