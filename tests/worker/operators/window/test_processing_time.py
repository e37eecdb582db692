"""PROCTIME(), in the compiler and through the real command."""

import pytest

from support.harnesses.sql_cases import TABLES, compile_script
from tailrace.compiler import CompileError

SINK = "CREATE TABLE out WITH (connector = 'filesystem', path = 'out', format = 'json');"


def job(columns, options, query):
    return f"""
        CREATE TABLE t (k TEXT, n INT, {columns})
        WITH (connector = 'filesystem', path = 'in', format = 'json' {options});
        {SINK} INSERT INTO out {query}
    """


def numbered(start, stop):
    return [{"k": "a", "n": n, "ts": f"2024-01-01T00:00:{59 - n:02}"} for n in range(start, stop)]


def test_windows_close_by_the_clock_on_a_table_that_also_has_a_watermark(workspace):
    query = """
        WITH stamped AS (SELECT *, PROCTIME() AS pt FROM t)
        SELECT k, count(*) AS n FROM TABLE(TUMBLE(TABLE stamped, DESCRIPTOR(pt), '200ms'))
        GROUP BY k, window_start, window_end
    """
    workspace.write_rows("in/0.json", numbered(0, 30))
    workspace.write("job.sql", job("ts TIMESTAMP, WATERMARK FOR ts", ", watch = 'true'", query))
    process = workspace.start("--parallelism", 2)
    process.wait_until(lambda: sum(row["n"] for row in workspace.output()) == 30)
    workspace.write_rows("in/1.json", numbered(30, 50))
    process.wait_until(lambda: sum(row["n"] for row in workspace.output()) == 50)


def test_rows_keep_their_order_and_are_not_late_for_what_an_earlier_run_closed(workspace):
    query = """
        WITH ordered AS (SELECT *, lag(n) OVER (PARTITION BY k ORDER BY pt) AS previous FROM t)
        SELECT first(n) AS first, last(n) AS last, count_if(previous = n - 1) AS in_order
        FROM ordered GROUP BY tumble(INTERVAL '100' YEAR)
    """
    workspace.write("job.sql", job("pt AS PROCTIME()", "", query))
    workspace.write_rows("in/0.json", numbered(0, 30))
    workspace.run()
    workspace.write_rows("in/1.json", numbered(30, 50))
    workspace.run()
    assert sorted(tuple(row.values()) for row in workspace.output()) == [(0, 29, 29), (30, 49, 20)]


def test_a_table_cannot_follow_both_clocks():
    by = "SELECT count(*) AS n FROM t GROUP BY TUMBLE({}, INTERVAL '1' SECOND)"
    with pytest.raises(CompileError, match="only one watermark"):
        compile_script(f"{TABLES} {by.format('ts')} UNION ALL {by.format('PROCTIME()')}")


def test_processing_time_as_a_value_leaves_the_watermark_to_the_event_time():
    query = "SELECT max(PROCTIME()), PROCTIME() FROM t GROUP BY tumble(INTERVAL '1' SECOND)"
    time = compile_script(TABLES + query).nodes[0].source.event_time
    assert (time.column, time.follows_clock) == ("ts", False)


def test_keeping_the_first_row_by_processing_time_is_append_only():
    query = "SELECT n FROM t QUALIFY row_number() OVER (PARTITION BY k ORDER BY pt) = 1"
    plan = compile_script(job("pt AS PROCTIME()", ", watch = 'true'", query))
    assert not plan.nodes[-1].updating
