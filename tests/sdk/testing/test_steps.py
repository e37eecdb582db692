"""Each step of a pipeline's test, on the engine."""

import asyncio
import threading
from datetime import date, datetime, timedelta
from decimal import Decimal

import pytest

from support.workspace import wait_until
from tailrace import UsageError
from tailrace.testing import MismatchError, PipelineFailedError
from tailrace.worker.sources import task as source_task

KAFKA = "connector = 'kafka', bootstrap_servers = '${env:UNSET_BROKERS}'"
CLICKS = f"""
CREATE TABLE clicks (ts TIMESTAMP, who TEXT, n INT, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)
WITH ({KAFKA}, topic = 'clicks', idle_timeout = '1ms', idle_advance = 'true');
CREATE TABLE out WITH (connector = 'blackhole');
"""
MINUTES = f"""{CLICKS} INSERT INTO out SELECT who, window_start, sum(n) AS n
FROM TABLE(TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) GROUP BY ALL"""
TOTALS = f"{CLICKS} INSERT INTO out SELECT who, sum(n) AS n FROM clicks GROUP BY who"


def at(second):
    return datetime(2026, 1, 1) + timedelta(seconds=second)


def click(second, who="a", n=1):
    return {"ts": at(second), "who": who, "n": n}


def test_a_window_closes_at_its_watermark_and_not_a_microsecond_before(start):
    job = start(MINUTES)
    job.give("clicks", [click(1), click(2, "b")])
    job.watermark("clicks", at(59.999999))
    job.expect("out", [])
    job.watermark("clicks", at(60))
    job.expect("out", [{"who": "a", "n": 1}, {"who": "b", "n": 1}])
    job.crash()
    job.give("clicks", [click(59, "late"), click(61), click(125)])
    job.expect_changes("out", [{"who": "a", "window_start": at(60), "n": 1}])
    job.expect_rejects([{"table": "clicks", "reason": "late", "row": {"ts": at(59)}}])
    job.expect_rejects([{"reason": "late", "row": {"ts": "2026-01-01 00:00:59"}}])
    with pytest.raises(MismatchError, match=r"row\.who: expected a, found late"):
        job.expect_rejects([{"table": "clicks", "reason": "late", "row": {"who": "a"}}])
    job.end()
    job.expect_changes("out", [{"window_start": at(120)}])
    with pytest.raises(UsageError, match="has ended"):
        job.give("clicks", [click(200)])
    with pytest.raises(UsageError, match="cannot crash"):
        job.crash()


@pytest.mark.slow
def test_an_expectation_waits_for_a_watermark_that_is_slow_to_travel(start, monkeypatch):
    monkeypatch.setattr(source_task, "SHORTEST_SECONDS", 0.5)
    job = start(MINUTES)
    job.give("clicks", [click(1), click(70)])
    job.expect("out", [{"window_start": at(0)}])


@pytest.mark.slow
def test_a_crash_processes_again_just_what_followed_the_checkpoint(start, tmp_path):
    calls = tmp_path / "calls"
    udf = f"""import tailrace
@tailrace.udf
def noted(who: str) -> str:
    with open({str(calls)!r}, "a") as file:
        file.write(who)
    return who"""
    sql = f"{CLICKS} INSERT INTO out SELECT noted(who) AS who FROM clicks"
    job = start(sql, udfs={"noted.py": udf})
    job.give("clicks", [click(1, "a")])
    job.checkpoint()
    job.give("clicks", [click(2, "b")])
    job.crash()
    job.expect("out", [{"who": "a"}, {"who": "b"}])
    assert calls.read_text() == "abb"


@pytest.mark.slow
@pytest.mark.parametrize("rounds", [1, pytest.param(40, marks=pytest.mark.soak)])
def test_state_goes_through_crashes_and_rescales(start, rounds):
    job = start(MINUTES, parallelism=1)
    for n in range(rounds):
        rows = [click(60 * n, f"user {who}") for who in range(20)]
        job.give("clicks", rows)
        job.rescale(3 - n % 3)
        assert len(job._engine._driver.state.attempt.slots) == 3 - n % 3
        job.give("clicks", rows)
        job.watermark("clicks", at(60 * n + 60))
        job.crash()
        job.expect_changes("out", [{"who": row["who"], "n": 2} for row in rows])


@pytest.mark.parametrize(
    "table",
    [
        f"(id INT PRIMARY KEY, n INT) WITH ({KAFKA}, topic = 't', format = 'debezium_json')",
        """(id INT PRIMARY KEY, n INT)
        WITH (connector = 'postgres_cdc', url = '${env:UNSET_URL}', "table" = 't')""",
    ],
    ids=["debezium", "postgres_cdc"],
)
def test_rows_of_an_updating_table_are_replaced_and_deleted(start, table):
    job = start(f"""CREATE TABLE t {table}; CREATE TABLE out WITH (connector = 'blackhole');
    INSERT INTO out SELECT count(*) AS rows, sum(n) AS n FROM t""")
    job.give("t", [{"id": 1, "n": 1}, {"id": 2, "n": 10}, {"id": 1, "n": 2}])
    job.expect("out", [{"rows": 2, "n": 12}])
    job.delete("t", [{"id": 2}])
    job.expect_changes("out", inserted=[{"rows": 1, "n": 2}], deleted=[{"rows": 2, "n": 12}])
    with pytest.raises(UsageError, match="no row with this id"):
        job.delete("t", [{"id": 2}])


def test_a_keyed_sink_of_new_rows_holds_the_last_of_each_key(start):
    job = start(f"""{CLICKS} CREATE TABLE last (who TEXT PRIMARY KEY, n INT)
    WITH (connector = 'sql', url = 'sqlite:///never.db', "table" = 'last');
    INSERT INTO last SELECT who, n FROM clicks""")
    job.give("clicks", [click(1, n=1), click(2, n=2)])
    job.expect("last", [{"who": "a", "n": 2}])


def test_a_lookup_sees_the_rows_of_its_moment_and_a_failed_result_is_a_reject(start):
    job = start(f"""SET on_error = 'reject'; {CLICKS}
    CREATE TABLE sizes (who TEXT PRIMARY KEY, size INT)
    WITH (connector = 'redis', address = '${{env:UNSET}}', key_prefix = 's', type = 'lookup');
    INSERT INTO out SELECT n, 10 / sum(size) AS share FROM clicks LEFT JOIN sizes USING (who)
    GROUP BY n, tumble(INTERVAL '1 minute')""")
    for n, size in enumerate([5, 0]):
        job.give("sizes", [{"who": "a", "size": size}])
        job.give("clicks", [click(1, n=n)])
    job.delete("sizes", [{"who": "a"}])
    job.give("clicks", [click(1, n=2)])
    job.end()
    job.expect("out", [{"n": 0, "share": 2}, {"n": 2, "share": None}])
    job.expect_rejects([{"reason": "bad_data", "row": {"n": 1}}])


@pytest.mark.slow
def test_one_table_ends_while_another_goes_on(start):
    job = start("""CREATE TABLE out WITH (connector = 'blackhole');
    INSERT INTO out SELECT 'a' AS file, count(*) AS n FROM 'a.csv'
    GROUP BY tumble(INTERVAL '1 day');
    INSERT INTO out SELECT 'b', n FROM 'b.csv' UNION ALL SELECT 'constant', 7""",
        columns={"a.csv": "ts TIMESTAMP", "b.csv": "n INT"},
    )  # fmt: skip
    job.give("a.csv", [{"ts": at(0)}])
    job.expect("out", [{"file": "constant", "n": 7}])
    job.end("a.csv")
    job.crash()
    job.give("b.csv", [{"n": 5}])
    job.expect_changes("out", [{"file": "a", "n": 1}, {"file": "b", "n": 5}])


@pytest.mark.slow
def test_an_update_keeps_state_or_is_refused(start, tmp_path):
    job = start(TOTALS.replace("sum(n)", "sum(n) * ${times}"), variables={"times": 1})
    job.give("clicks", [click(1, n=2)])
    job.update(variables={"times": 10})
    job.give("clicks", [click(2, n=3)])
    job.expect("out", [{"who": "a", "n": 50}])
    (tmp_path / "other.sql").write_text(TOTALS.replace("sum(n)", "max(n)"))
    with pytest.raises(PipelineFailedError, match="loses state"):
        job.update("other.sql")
    job.update("other.sql", allow_state_loss=True)
    job.give("clicks", [click(3, "b", 4)])
    job.expect("out", [{"who": "b", "n": 4}])


@pytest.mark.slow
def test_a_workflow_completes_with_the_given_outputs(start):
    def ship(task):
        return {"label": f"{task.outputs['Reserve']['shelf']}-{task.event['id']}"}

    sql = """CREATE TABLE orders (type TEXT, id INT)
    WITH (connector = 'http', port = '${env:UNSET}');
    CREATE WORKFLOW fulfil ON orders TRIGGERS ('placed') STAGES (Reserve, ship AFTER Reserve);
    CREATE TABLE out WITH (connector = 'blackhole');
    INSERT INTO out SELECT outputs->>'$.ship.label' AS label, outputs, completed_at FROM fulfil"""
    job = start(sql, stages={"fulfil": {"reserve": {"shelf": "A"}, "ship": ship}})
    job.give("orders", [{"type": "placed", "id": 7}, {"type": "viewed", "id": 8}])
    job.expect("fulfil", [{"id": 7}])
    job.give("orders", [{"type": "placed", "id": 9}])
    job.crash()
    job.end()
    outputs = {"ship": {"label": "A-7"}, "Reserve": {"shelf": "A"}}
    job.expect(
        "out", [{"outputs": outputs}, {"label": "A-9", "completed_at": "2000-01-01 00:00:02"}]
    )

    job = start(sql)
    job.give("orders", [{"type": "placed"}])
    with pytest.raises(UsageError, match="Give each stage's output"):
        job.checkpoint()


def test_values_of_every_type_come_through(start):
    job = start(f"""CREATE TABLE t (
      d DATE, tz TIMESTAMPTZ, x DECIMAL(6, 2), f DOUBLE, ok BOOLEAN, b BLOB, i INTERVAL,
      s STRUCT(a INT, "when" DATE), l INT[], m MAP(TEXT, INT), place BIGINT METADATA FROM 'offset'
    ) WITH ({KAFKA}, topic = 't'); SELECT * FROM t""")
    row = {
        "d": date(2026, 1, 2),
        "tz": "2026-01-01T12:00:00+02:00",
        "x": Decimal("1.5"),
        "f": float("nan"),
        "ok": True,
        "b": b"\x00a\xff",
        "i": timedelta(hours=1),
        "s": {"when": "2026-01-03"},
        "l": [1, None],
        "m": {"a": 1, "b": 2},
        "place": 41,
    }
    job.give("T", [row, {}])
    job.expect("result", [row | {"m": {"b": 2, "a": 1}}, dict.fromkeys(row)])
    found = next(each for each in job.rows("result") if each["ok"])
    assert (found["tz"].hour, found["b"], found["place"]) == (10, b"\x00a\xff", 41)
    assert found["s"] == {"a": None, "when": date(2026, 1, 3)}
    with pytest.raises(UsageError, match="bare SELECT"):
        job.crash()


@pytest.mark.slow
def test_a_failure_is_raised_even_under_a_running_event_loop_and_leaves_no_thread(start):
    async def divide():
        with start(f"{CLICKS} INSERT INTO out SELECT 1 / n AS n FROM clicks") as job:
            job.give("clicks", [click(1, n=0)])
            job.checkpoint()

    before = set(threading.enumerate())
    with pytest.raises(PipelineFailedError, match=r"(?i)division by zero"):
        asyncio.run(divide())
    wait_until(lambda: set(threading.enumerate()) <= before, "its threads to end", timeout=20)
