"""A step costs what changed, not what is stored. Rows are counted, since time is too noisy."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from support.engine import Engine
from support.harnesses.small_changes import CASES
from support.harnesses.sql_cases import compile_script
from tailrace.dataflow.changes.changelog import WEIGHT
from tailrace.dataflow.kernels import buffers
from tailrace.worker.state.table import StateTable

BATCH_ROWS, BATCHES = 500, 12
TABLES = """
CREATE TABLE t (ts TIMESTAMP, k BIGINT, v BIGINT, WATERMARK FOR ts)
WITH (connector = 'filesystem', path = 't.json');
CREATE TABLE changes (ts TIMESTAMP, k BIGINT, v BIGINT)
WITH (connector = 'filesystem', path = 'changes.json', format = 'debezium_json');
CREATE TABLE out WITH (connector = 'blackhole');
INSERT INTO out
"""
QUERIES = [
    "SELECT v FROM t WHERE v < ALL (SELECT v FROM changes WHERE v > 0)",
    "SELECT first(v ORDER BY k DESC, ts) AS v FROM changes",
    "SELECT bit_and(v) AS a, bit_or(v) AS b, bit_xor(v) AS c FROM changes",
    "SELECT median(v) AS m, quantile_cont(v, 0.95) AS q FROM changes",
    "SELECT stddev(v) OVER (PARTITION BY k ORDER BY ts) AS total FROM t",
    "SELECT bit_or(v) OVER (PARTITION BY k ORDER BY ts) AS total FROM t",
    "SELECT first_value(v) OVER (PARTITION BY k ORDER BY ts) AS total FROM t",
    "SELECT last_value(v) OVER (PARTITION BY k ORDER BY ts) AS total FROM t",
    "SELECT last_value(v IGNORE NULLS) OVER (PARTITION BY k ORDER BY ts) AS total FROM t",
    "SELECT k FROM t EXCEPT ALL SELECT v FROM changes",
]


def batch(number):
    """One key, with values that all differ."""
    values = np.arange(BATCH_ROWS) + number * BATCH_ROWS
    ones = np.ones(BATCH_ROWS, np.int64)
    times = pa.array(values * 1_000_000, pa.timestamp("us"))
    return pa.record_batch({"ts": times, "k": ones, "v": values, WEIGHT.name: ones})


@pytest.mark.parametrize("query", QUERIES)
def test_a_late_batch_costs_what_an_early_one_does(query, tmp_path, monkeypatch):
    costs, seek, spread = Counter(), StateTable.seek, buffers.spread

    def counted_seek(*arguments, **options):
        matches = seek(*arguments, **options)
        costs[number] += len(matches.probes)
        return matches

    def counted_spread(starts, counts):
        costs[number] += counts.sum()
        return spread(starts, counts)

    monkeypatch.setattr(StateTable, "seek", counted_seek)
    monkeypatch.setattr(buffers, "spread", counted_spread)
    engine = Engine(compile_script(TABLES + query), tmp_path)
    for number in range(BATCHES):
        for table in engine.tables:
            engine.feed(table, batch(number))
        engine.checkpoint()
        for rows in engine.committed.pop("out", []):
            is_weighted = WEIGHT.name in rows.schema.names
            costs[number] += np.abs(rows[WEIGHT.name]).sum() if is_weighted else rows.num_rows

    assert 0 < costs[BATCHES - 1] < min(1.5 * costs[2], 20 * BATCH_ROWS)


@pytest.mark.quick_sample(2)
@pytest.mark.parametrize("name", CASES)
def test_a_change_reads_no_more_of_a_group_ten_times_as_large(name, tmp_path, monkeypatch):
    counts, seek, scan, select = [0], StateTable.seek, StateTable.scan, StateTable.select

    def counted(read):
        def reading(*arguments, **options):
            found = read(*arguments, **options)
            counts[-1] += getattr(found, "rows", found).num_rows
            return found

        return reading

    for read in (seek, scan, select):
        monkeypatch.setattr(StateTable, read.__name__, counted(read))
    costs = []
    for size in (4_500, 45_000):
        step = CASES[name].started(size, tmp_path / str(size))
        for _ in range(7):
            counts.append(0)
            step()
        costs.append(np.median(counts[-7:]))  # Now and then a change builds or splits an index.
        counts.append(0)
    assert 0 < costs[1] < 2 * costs[0]
