"""Each case gives the batch answer, however its rows are cut up and wherever it is restored."""

import random
from collections import Counter
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest

from support.engine import Engine
from support.harnesses.sql_cases import TABLES, WINDOWS, compile_script, read_cases, table_rows
from tailrace.worker.operators import base
from tailrace.worker.operators.window import window_aggregate
from tailrace.worker.state.limits import Limits
from tailrace.worker.state.store import StateStore
from tailrace.worker.tasks import chain

SCRIPT = f"""
{TABLES.replace("'2' MINUTE", "'4' SECOND")}
CREATE TABLE years (ts TIMESTAMP, v INT, WATERMARK FOR ts AS ts - INTERVAL '4' SECOND)
WITH (connector = 'filesystem', path = 'years.parquet');
CREATE TABLE answer WITH (connector = 'blackhole');
"""
MACROS = """
CREATE MACRO local(ts, zone) AS timezone(zone, ts::TIMESTAMPTZ);
CREATE MACRO instant(shown, zone) AS timezone(zone, shown::TIMESTAMP);
CREATE MACRO sessions(name, gap, owner) AS TABLE
SELECT *, min(ts) OVER same AS window_start, max(ts) OVER same + to_seconds(gap) AS window_end
FROM (
  SELECT *, count_if(opens) OVER (PARTITION BY whose ORDER BY ts) AS number
  FROM (
    SELECT *, owner AS whose,
           coalesce(epoch(ts - lag(ts) OVER (PARTITION BY owner ORDER BY ts)) >= gap, true) AS opens
    FROM query_table(name)))
WINDOW same AS (PARTITION BY whose, number);
CREATE MACRO cumulated(name, step, size, shift) AS TABLE
SELECT * REPLACE (window_start + to_seconds(reach) AS window_end)
FROM tumbled(name, size, shift := shift), range(step, size + 1, step) AS steps (reach)
WHERE ts < window_start + to_seconds(reach);
"""


@cache
def tables():
    """Out of order, but within the watermark's delay. `years` is dense where clocks change."""
    pick = random.Random(0)
    times = [datetime(2023, 11, 5) + timedelta(hours=pick.randrange(12_000)) for _ in range(50)]
    for day in (datetime(2024, 3, 10), datetime(2024, 3, 31), datetime(2024, 10, 27)):
        times += [day + timedelta(minutes=30 * pick.randrange(-6, 50)) for _ in range(33)]
    years = pa.table({"ts": times, "v": pa.array([pick.randrange(5) for _ in times], pa.int32())})
    shuffled = {}
    for name, rows in {**table_rows(), "years": years}.items():
        due = [ts + timedelta(seconds=pick.uniform(0, 4)) for ts in rows["ts"].to_pylist()]
        order = sorted(range(len(due)), key=due.__getitem__)
        shuffled[name] = rows.take(order).combine_chunks().to_batches()[0]
    return shuffled


@cache
def reference():
    database = duckdb.connect(config={"threads": "1"})
    database.execute("SET integer_division = true; SET TimeZone = 'UTC'")
    for name, rows in tables().items():
        database.from_arrow(pa.table(rows)).create(name)
    return database.execute(WINDOWS + MACROS)


def small_store(folder, writer, hashes, restored, limits):
    return StateStore(folder, writer, hashes, restored, Limits(buffer_rows=16, bucket_rows=24))


def rows_of(batch):
    def frozen(value):
        if isinstance(value, float):
            return round(value, 6)
        if isinstance(value, dict):
            return tuple(map(frozen, value.values()))
        return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value

    return zip(*(map(frozen, column.to_pylist()) for column in batch.columns), strict=True)


@pytest.mark.parametrize("case", read_cases(Path(__file__).with_name("cases.sql")))
def test_a_case_gives_the_batch_answer(case, request, tmp_path, monkeypatch):
    query, batch_query = case.split("-- batch")
    expected = reference().sql(batch_query).to_arrow_table()
    columns = ", ".join(f"c{place}" for place in range(expected.num_columns))
    plan = compile_script(f"{SCRIPT} INSERT INTO answer ({columns}) {query}")
    is_updating = plan.nodes[-1].updating
    assert is_updating == request.node.callspec.id.startswith("updating")
    assert expected.num_rows

    for batch_rows, before, after in ((38, 1, 2), (110, 2, 1)):
        if batch_rows > 75:  # What one watermark closes then takes several passes.
            monkeypatch.setattr(chain, "StateStore", small_store)
            for operator in (base, window_aggregate):
                monkeypatch.setattr(operator, "PASS_ROWS", 48)
        engine = Engine(plan, tmp_path / str(batch_rows), before)
        for start in range(0, 150, batch_rows):
            for name in engine.tables:
                engine.feed(name, tables()[name].slice(start, batch_rows))
            if start <= 75 < start + batch_rows:
                engine.checkpoint()
                engine.restart(after)
        engine.end()
        answer = Counter()
        for batch in engine.committed["answer"]:
            for row in rows_of(batch):
                answer[row[:-1] if is_updating else row] += row[-1] if is_updating else 1
        assert not engine.rejects
        assert answer == Counter(rows_of(expected))
