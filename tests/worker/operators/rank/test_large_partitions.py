"""Blocks, large ties and staging give the batch answer, with sizes cut down to a few rows."""

import random
import zlib
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pytest
from sql.inputs import Input
from sql.tiny_limits import tiny_limits
from sql.trial import Trial

from support.harnesses.sql_cases import compile_script
from tailrace.dataflow.changes.changelog import WEIGHT
from tailrace.worker.operators import batching, staging

COLUMNS = "k INT, o INT, v BIGINT, x DOUBLE, d DECIMAL(6, 1), ts TIMESTAMP"
TYPES = [pa.int32(), pa.int32(), pa.int64(), pa.float64(), pa.decimal128(6, 1), pa.timestamp("us")]
TABLES = f"""
CREATE TABLE added ({COLUMNS}, WATERMARK FOR ts) WITH (connector = 'filesystem', path = 'added');
CREATE TABLE edited ({COLUMNS})
WITH (connector = 'filesystem', path = 'edited', format = 'debezium_json');
CREATE TABLE out WITH (connector = 'blackhole');
INSERT INTO out
"""


def over(table, order, *calls):
    """A call is written as `function | frame`."""
    parts = (call.partition("|") for call in calls)
    items = [f"{call} OVER (PARTITION BY k ORDER BY {order} {frame})" for call, _, frame in parts]
    return f"SELECT k, {order.replace(' DESC', '')}, {', '.join(items)} FROM {table}"


def top(table, ranking, limit, shown="place"):
    place = f"{ranking}() OVER (PARTITION BY k ORDER BY v // 4 DESC) AS place"
    return f"SELECT k, o, {shown} FROM (SELECT *, {place} FROM {table}) WHERE place <= {limit}"


edited, by_time = partial(over, "edited"), partial(over, "added", "ts, v")
ONWARDS = "BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING"
QUERIES = [
    edited("o, v", "lead(v)", "lag(v, 5, o)"),
    edited("o DESC, v", "lag(v IGNORE NULLS)", "lead(v, 1, -1 IGNORE NULLS)"),
    edited("v", "lead(v)"),
    edited("o, v", "sum(v) | ROWS BETWEEN 9 PRECEDING AND 2 PRECEDING"),
    edited("o, v", "median(v) | ROWS BETWEEN 2 FOLLOWING AND 7 FOLLOWING"),
    edited("o, v", "max(v) | ROWS BETWEEN UNBOUNDED PRECEDING AND 3 PRECEDING"),
    edited(
        "o, v", f"last_value(v IGNORE NULLS) | ROWS {ONWARDS}", "first_value(v) | ROWS 4 PRECEDING"
    ),
    edited("o, v", "row_number()"),
    edited("v", "rank()"),
    edited("o DESC", "rank()"),
    edited("o", "dense_rank()"),
    edited("o", "max(v)", f"min(v::TEXT) | RANGE {ONWARDS}"),
    edited("o", "avg(v)", "var_pop(x)", "bool_or(v > 8)"),
    edited("o", "count(DISTINCT v)", "sum(DISTINCT x) FILTER (WHERE v > 3)"),
    edited("o", "max(v) | ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"),
    edited("o DESC", "min(v) | RANGE BETWEEN 12 PRECEDING AND 3 FOLLOWING"),
    edited("o", "max(v) | RANGE BETWEEN UNBOUNDED PRECEDING AND 4 FOLLOWING"),
    edited("x", "count(*) | RANGE BETWEEN 1.5 PRECEDING AND 0.5 PRECEDING"),
    edited("d DESC", "count(v) | RANGE BETWEEN CURRENT ROW AND 0.3 FOLLOWING"),
    edited("o", "sum(v) | GROUPS BETWEEN 3 PRECEDING AND 1 FOLLOWING EXCLUDE GROUP"),
    edited("o", f"bit_or(v) | GROUPS {ONWARDS.replace('CURRENT ROW', '2 FOLLOWING')}"),
    over("added", "o", "count(DISTINCT v)"),
    by_time("count(DISTINCT o)", "lag(v IGNORE NULLS)"),
    by_time("max(v) | ROWS 12 PRECEDING", "lag(v, 7)"),
    over("added", "ts", "min(v) | RANGE INTERVAL 20 SECOND PRECEDING"),
    over("added", "ts", "lag(ts)", "median(v) | RANGE INTERVAL 15 SECOND PRECEDING"),
    top("edited", "rank", 4),
    top("edited", "dense_rank", 2),
    top("edited", "rank", 9, "v"),
    top("added", "rank", 7),
    top("added", "dense_rank", 2, "v"),
    "SELECT k, o, rank() OVER (PARTITION BY k) AS place FROM edited QUALIFY place = 1",
]


def random_events(pick, *, retracts):
    def maybe(value):
        return None if pick.random() < 0.08 else value

    events, present, seconds = [], [], 0
    while len(events) < 130:
        if retracts and present and pick.random() < (0.1 if len(events) < 80 else 0.6):
            events.append((*present.pop(pick.randrange(len(present))), -1))
            continue
        seconds += pick.choice([0, 1, 1])
        ts = datetime(2024, 1, 1) + timedelta(seconds=seconds)
        # Later rows have greater values, so that they displace earlier ones.
        values = pick.randrange(40), pick.randrange(5 + len(events) // 12), pick.randrange(20) / 2
        row = (int(pick.random() < 0.25), *map(maybe, values), Decimal(pick.randrange(30)) / 10, ts)
        present.append(
            pick.choice(present) if retracts and present and pick.random() < 0.1 else row
        )
        events.append((*present[-1], 1))
    names = [each.split()[0] for each in COLUMNS.replace("6, 1", "").split(",")]
    schema = pa.schema([*zip(names, TYPES, strict=True), *[WEIGHT] * retracts])
    rows = [dict(zip(schema.names, each, strict=False)) for each in events]
    return Input(pa.RecordBatch.from_pylist(rows, schema))


def check(query, plan, seed=0):
    pick, is_edited = random.Random(zlib.crc32(query.encode()) + seed), "FROM edited" in query
    table = "edited" if is_edited else "added"
    inputs = {table: random_events(pick, retracts=is_edited)}
    with tiny_limits(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(batching, "HELD_ROWS", 40)
        patch.setattr(staging, "STEP_ROWS", 40)
        with Trial(plan, query, inputs, 1) as trial:
            for step, count in enumerate([60, 25, *pick.choices([1, 2, 3, 8], k=8), 99]):
                trial.feed(table, count)
                if step % 3 == 2:
                    trial.checkpoint()
                trial.engine.flush()
                if step == 8:
                    trial.restart(2)
            trial.end()


@pytest.mark.quick_sample(4)
@pytest.mark.parametrize("query", QUERIES)
def test_small_changes_give_the_batch_answer(query):
    check(query, compile_script(TABLES + query))


@pytest.mark.parametrize("query", [edited("o, v", "lead(v)"), by_time("lag(v, 3)")])
def test_a_stored_plan_without_methods_still_runs(query):
    plan = compile_script(TABLES + query)
    (node,) = (each for each in plan.nodes if each.over.methods)
    node.over.ClearField("methods")
    check(query, plan)
