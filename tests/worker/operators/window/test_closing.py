"""When windows close, which rows are late, and what is kept meanwhile."""

import itertools
from datetime import UTC, datetime, timedelta
from functools import cache

import pyarrow as pa
import pytest

from support.engine import Engine
from support.harnesses.sql_cases import compile_script
from tailrace.compiler.explain import explain
from tailrace.dataflow.changes.changelog import WEIGHT

EPOCH = datetime(1970, 1, 1)
SESSIONS = """
SELECT k, epoch(window_start) AS since, epoch(window_end) AS until, count(*) AS n
FROM TABLE(SESSION(TABLE t PARTITION BY k, DESCRIPTOR(ts), INTERVAL '10' SECOND))
GROUP BY k, window_start, window_end
"""


@cache
def plan_of(query, delay=0, file_format="json"):
    return compile_script(f"""
        CREATE TABLE t (k TEXT, ts TIMESTAMP, WATERMARK FOR ts AS ts - INTERVAL '{delay}' SECOND)
        WITH (connector = 'filesystem', path = 't.json', format = '{file_format}');
        CREATE TABLE answer WITH (connector = 'blackhole');
        INSERT INTO answer {query}
    """)


def feed(engine, *times, key="a"):
    """Each time is a second, or text."""
    stamps = [
        datetime.fromisoformat(each) if isinstance(each, str) else EPOCH + timedelta(seconds=each)
        for each in times
    ]
    engine.feed("t", pa.record_batch({"k": [key] * len(times), "ts": stamps}))


def answer(engine):
    engine.checkpoint()
    batches = engine.committed["answer"]
    return sorted(tuple(row.values()) for batch in batches for row in batch.to_pylist())


@pytest.mark.parametrize("order", list(itertools.permutations([0, 16, 8])), ids=str)
def test_sessions_merge_in_any_order_across_a_restore(order, tmp_path):
    engine = Engine(plan_of(SESSIONS, delay=30), tmp_path)
    feed(engine, *order[:2])
    engine.checkpoint()
    engine.restart(2)
    feed(engine, order[2])
    engine.end()
    assert answer(engine) == [("a", 0, 26, 3)]


def test_a_session_closes_at_its_end_though_its_key_never_returns(tmp_path):
    engine = Engine(plan_of(SESSIONS), tmp_path)
    feed(engine, 0, 9)
    feed(engine, 18.999999, key="b")
    assert answer(engine) == []
    engine.restart(3)
    feed(engine, 19, key="b")
    assert answer(engine) == [("a", 0, 19, 2)]


@pytest.mark.parametrize("batch_rows", [1, 5])
def test_a_row_behind_its_watermark_joins_no_session(batch_rows, tmp_path):
    engine, times = Engine(plan_of(SESSIONS, delay=2), tmp_path), [0, 10, 7, 15, 25]
    for start in range(0, len(times), batch_rows):
        feed(engine, *times[start : start + batch_rows])
    engine.end()
    assert answer(engine) == [("a", 0, 10, 1), ("a", 10, 25, 2), ("a", 25, 35, 1)]
    assert [each["reason"] for each in engine.rejects] == ["late"]


def test_a_late_row_counts_in_no_window_of_any_grouping_set(tmp_path):
    query = """SELECT grouping(k) AS is_total, epoch(window_start) AS since, count(*) AS n
    FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '20' SECOND))
    GROUP BY window_start, window_end, ROLLUP (k)"""
    engine = Engine(plan_of(query), tmp_path)
    feed(engine, 25, 19)
    engine.end()
    assert answer(engine) == [(0, 10, 1), (0, 20, 1), (1, 10, 1), (1, 20, 1)]
    assert [each["reason"] for each in engine.rejects] == ["late"]


@pytest.mark.parametrize("is_later_run", [False, True])
def test_a_late_row_counts_in_no_window_behind_an_unnest(is_later_run, tmp_path):
    query = """SELECT epoch(window_start) AS since, sum(n) AS n
    FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '20' SECOND))
    CROSS JOIN UNNEST([1, length(k)]) AS u (n) GROUP BY window_start, window_end"""
    engine = Engine(plan_of(query, delay=100 * is_later_run), tmp_path)
    feed(engine, 25)
    if is_later_run:
        engine.end()
        engine.restart(2)
    feed(engine, 35 if is_later_run else 19)
    engine.end()
    assert answer(engine) == [(10, 2), (20, 2)]
    assert [each["reason"] for each in engine.rejects] == ["late"]


def test_a_later_run_emits_no_session_that_overlaps_an_earlier_one(tmp_path):
    engine = Engine(plan_of(SESSIONS, delay=30), tmp_path, 2)
    feed(engine, 0, 5)
    engine.end()
    engine.restart(3)
    feed(engine, 14, 15)
    engine.end()
    assert answer(engine) == [("a", 0, 15, 2), ("a", 15, 25, 1)]
    assert len(engine.rejects) == 1


@pytest.mark.slow
def test_an_endless_session_does_not_grow_nor_keep_ended_ones(tmp_path):
    query = SESSIONS.replace("count(*)", "count(DISTINCT second(ts))")
    engine, sizes = Engine(plan_of(query, delay=3), tmp_path), []
    for step in range(24):
        feed(engine, *range(step * 60, step * 60 + 60))
        feed(engine, step * 60 + 59, key=f"visitor {step}")
        sizes.append(engine.state_bytes)
    assert max(sizes[12:]) < 1.5 * max(sizes[:12])
    engine.end()
    assert answer(engine)[0] == ("a", 0, 1449, 60)


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ("DAY", [("03-30", 24, 1), ("03-31", 23, 2), ("04-01", 24, 1)]),
        ("MONTH", [("03-01", 743, 3), ("04-01", 720, 1)]),
    ],
)
def test_days_and_months_follow_the_zone_and_close_at_its_midnight(size, expected, tmp_path):
    query = f"""
        SELECT strftime(window_start AT TIME ZONE 'Europe/Berlin', '%m-%d') AS day,
               (epoch(window_end) - epoch(window_start)) / 3600 AS hours, count(*) AS n
        FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' {size}, 'Europe/Berlin'))
        GROUP BY window_start, window_end
    """
    engine = Engine(plan_of(query), tmp_path)
    feed(engine, "2024-03-30 22:30", "2024-03-30 23:30", "2024-03-31 21:30")
    assert answer(engine) == expected[:-2]
    feed(engine, "2024-03-31 22:00")
    assert answer(engine) == expected[:-1]
    feed(engine, "2024-03-31 21:59:59")
    engine.end()
    assert answer(engine) == expected
    assert len(engine.rejects) == 1


def test_a_zone_has_its_rules_in_any_year(tmp_path):
    query = "SELECT tumble('1 day', 'Europe/Berlin').start FROM t"
    engine = Engine(plan_of(query), tmp_path)
    engine.plan.nodes[0].source.event_time.max_future_us = 2**62
    feed(engine, "1900-07-01 12:00", "9000-01-01 12:00", "9000-07-01 12:00")
    starts = ["1900-06-30 23:00", "8999-12-31 23:00", "9000-06-30 22:00"]
    assert answer(engine) == [(datetime.fromisoformat(s).replace(tzinfo=UTC),) for s in starts]


@pytest.mark.parametrize("part", ["window_time", "window_start"])
@pytest.mark.parametrize("zone", ["", ", 'Europe/Berlin'"])
def test_a_window_over_windows_closes_with_the_last_of_them(part, zone, tmp_path):
    query = f"""
        WITH days AS (
          SELECT {part} AS moment, count(*) AS n
          FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' DAY{zone}) GROUP BY ALL)
        SELECT sum(n) AS n FROM days GROUP BY TUMBLE(moment, INTERVAL '1' MONTH{zone})
    """
    engine, end = Engine(plan_of(query), tmp_path), 31 * 86_400 - 3600 * bool(zone)
    feed(engine, 0, end - 0.000001)
    assert answer(engine) == []
    feed(engine, end)
    assert answer(engine) == [(2,)]


@pytest.mark.parametrize(
    "window", ["session('10s')", "tumble('1 day', 'Asia/Tokyo')", "hop('1 month', '1 month')"]
)
def test_a_window_on_a_table_of_changes_forgets_a_deleted_row(window, tmp_path):
    query = f"SELECT count(*) AS n FROM t GROUP BY {window}"
    engine = Engine(plan_of(query, file_format="debezium_json"), tmp_path)
    for seconds, weight in (([0, 4, 8], 1), ([4], -1)):
        rows = {"k": ["a"] * len(seconds), "ts": [EPOCH + timedelta(seconds=s) for s in seconds]}
        engine.feed("t", pa.record_batch(rows | {WEIGHT.name: [weight] * len(seconds)}))
        engine.checkpoint()
    assert answer(engine) == [(2, 1), (3, -1), (3, 1)]


@pytest.mark.parametrize(
    ("query", "phrases"),
    [
        (SESSIONS, ["gap of 10 seconds", "count(*) by k, for each open session"]),
        ("FROM SESSION(TABLE t, DESCRIPTOR(ts), '1s')", ["the rows of open sessions"]),
        (
            "SELECT count(*) AS n FROM t GROUP BY cumulate('1 day', '1 month', 'Asia/Tokyo')",
            ["up to 1 month in steps of 1 day in Asia/Tokyo", "panes of 1 day", "closes: 1 month"],
        ),
        ("SELECT count(*) AS n FROM t GROUP BY tumble(PROCTIME(), '1s')", ["the processing time"]),
    ],
)
def test_explain_says_what_is_kept(query, phrases):
    explained = explain(plan_of(query))
    assert [phrase for phrase in phrases if phrase not in explained] == []
