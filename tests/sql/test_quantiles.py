"""Quantiles of groups so large that they are searched and not read, through retractions."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from sql.comparison import compare, net_rows, rows_of
from sql.trial import batch_answer
from support.engine import Engine
from support.harnesses.sql_cases import compile_script
from tailrace.dataflow.changes.changelog import WEIGHT

TABLES = """
CREATE TABLE changes (k BIGINT, v BIGINT)
WITH (connector = 'filesystem', path = 'changes.json', format = 'debezium_json');
CREATE TABLE out WITH (connector = 'blackhole');
INSERT INTO out
"""
MONEY, TEXT, TIME = "(v * 0.07)::DECIMAL(12, 2)", "v::TEXT", "make_timestamp(v * 7)"
SEARCHED = [
    "median(v) AS a, quantile_cont(v, 0.95) AS b, quantile_disc(v, [0, 0.05, 0.1, 1]) AS c",
    "quantile_cont(v * 0.37::DOUBLE, 0.99) AS a, median(DISTINCT v) AS b",
    f"median({MONEY}) AS a, quantile_cont({MONEY}, 0.75) AS b, quantile_disc({MONEY}, 0.9) AS c",
    f"median({TEXT}) AS a, median({TIME}) AS b, median(v) FILTER (WHERE v % 2 = 0) AS c",
    "percentile_cont(0.3) WITHIN GROUP (ORDER BY v) AS a",
]
READ_WHOLE = [
    "median(v) AS a, mad(v) AS b",
    f"quantile_cont({MONEY}, 0.95) AS a",
    "quantile_disc(v, -0.1) AS a",
    "percentile_disc(0.3) WITHIN GROUP (ORDER BY v DESC) AS a",
]


@pytest.mark.parametrize("calls", [*SEARCHED, *READ_WHOLE])
def test_quantiles_follow_their_groups(calls, tmp_path):
    query = f"SELECT k, {calls} FROM changes GROUP BY k"
    plan = compile_script(TABLES + query)
    lists = [each for node in plan.nodes for each in node.group_aggregate.accumulators]
    assert {bool(each.quantile_denominator) for each in lists} == {calls in SEARCHED}

    engine, random, present = (
        Engine(plan, tmp_path),
        np.random.default_rng(0),
        np.empty((0, 2), int),
    )
    for step in range(6):
        keys = random.choice(4, 1500, p=[0.6, 0.3, 0.09, 0.01])
        # One key has few values, and the values of another drift, so that its runs do not overlap.
        values = random.integers(0, np.where(keys == 1, 9, 5000)) + (keys == 0) * step * 3000
        is_gone = random.random(len(present)) < 0.3
        rows = np.concatenate([present[is_gone], added := np.column_stack([keys, values])])
        weights = np.where(np.arange(len(rows)) < is_gone.sum(), -1, 1)
        engine.feed("changes", pa.record_batch([*rows.T.copy(), weights], ["k", "v", WEIGHT.name]))
        engine.checkpoint()
        present = np.concatenate([present[~is_gone], added])
        expected = batch_answer(query, {"changes": pa.table([*present.T.copy()], ["k", "v"])})
        compare(net_rows(engine.committed["out"], updating=True), Counter(rows_of(expected)))


def test_aggregates_that_differ_only_in_their_quantiles_are_not_merged():
    grouped = "(SELECT k, quantile_disc(v, {}) AS q FROM changes GROUP BY k)".format
    plan = compile_script(f"{TABLES} FROM {grouped(0.1)} UNION ALL FROM {grouped(0.9)}")
    lists = [each for node in plan.nodes for each in node.group_aggregate.accumulators]
    assert sorted(list(each.quantile_numerators) for each in lists) == [[1], [9]]
