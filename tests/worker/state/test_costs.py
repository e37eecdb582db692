"""A step costs what changed, not what is stored. Work is counted in rows sorted, never timed."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from support.harnesses.stores import record_sorts
from tailrace.dataflow.changes.changelog import WEIGHT
from tailrace.dataflow.kernels.hashing import ALL_HASHES
from tailrace.dataflow.kernels.rows import Order
from tailrace.worker.state.layout import Layout
from tailrace.worker.state.limits import Limits
from tailrace.worker.state.seek import Bound
from tailrace.worker.state.table import Contents, StateTable

SCHEMA = pa.schema([("key", pa.int64()), ("time", pa.timestamp("us")), WEIGHT])
FOR_EVER = Layout(SCHEMA, 1, (Order(),))
EXPIRING = replace(FOR_EVER, time_column=1)
LIMITS = Limits(buffer_rows=100, merge_step_bytes=2000 * 32, bucket_rows=2000)
COUNT = 50_000
IN_ORDER = np.arange(COUNT)
SHUFFLED = np.random.default_rng(0).permutation(COUNT)


def insert(table, keys, times, weight=1):
    rows = pa.record_batch(list(map(np.array, np.broadcast_arrays(keys, times, weight))), SCHEMA)
    for start in range(0, rows.num_rows, 500):
        table.insert(rows.slice(start, 500))


def table_of(layout, keys, times):
    table = StateTable(layout, ALL_HASHES, LIMITS, Contents())
    insert(table, keys, times)
    return table


def runs_of(table):
    return [run for runs in table.freeze().buckets.values() for run in runs]


@pytest.mark.parametrize("keys", [SHUFFLED, 7], ids=["many keys", "one hot key"])
def test_merges_go_in_bounded_steps_and_copy_a_row_few_times(keys, monkeypatch):
    sorts = record_sorts(monkeypatch)
    table = table_of(FOR_EVER, keys, SHUFFLED)
    assert max(sorts) < 2100
    assert sum(sorts) < 6 * COUNT
    assert len(runs_of(table)) < 50
    assert table.scan().num_rows == COUNT


def test_retracted_rows_do_not_pile_up():
    table = table_of(FOR_EVER, SHUFFLED[:5000], 0)
    size = table.size_bytes
    for version in range(15):
        insert(table, SHUFFLED[:5000], version, -1)
        insert(table, SHUFFLED[:5000], version + 1)
    assert table.size_bytes < 8 * size


def test_a_seek_reads_little_of_a_huge_key(monkeypatch):
    sorts = record_sorts(monkeypatch)
    table = table_of(FOR_EVER, 7, SHUFFLED)
    insert(table, 7, IN_ORDER[:10], -1)
    table.scan()
    sorts.clear()
    key, time = [pa.array([7])], [pa.array([COUNT - 3], pa.timestamp("us"))]
    assert table.seek(key, 1, limit=2).rows["time"].view(pa.int64()).to_pylist() == [10, 11]
    assert table.seek(key, 1, lower=Bound(time)).rows.num_rows == 3
    assert sum(sorts) < COUNT / 20


@pytest.mark.parametrize(
    "times",
    [IN_ORDER, IN_ORDER[::-1], SHUFFLED, SHUFFLED**3, IN_ORDER // 10_000, SHUFFLED // 10_000],
    ids=["ascending", "descending", "shuffled", "skewed", "hot instants", "shuffled hot instants"],
)
def test_buckets_follow_the_data_and_expire_whole(times, monkeypatch):
    sorts = record_sorts(monkeypatch)
    table = table_of(EXPIRING, SHUFFLED, times)
    assert max(sorts) < 6 * LIMITS.bucket_rows
    assert len(table.freeze().buckets) < 2 * COUNT / LIMITS.bucket_rows

    table.scan()
    sorts.clear()
    median = int(np.median(times))
    table.expire_before(median)
    assert sorts == []
    live = np.count_nonzero(times >= median)
    assert sum(map(len, runs_of(table))) <= live + 4 * LIMITS.bucket_rows
    assert table.scan().num_rows == live


def test_large_layers_wait_to_be_merged_until_seeks_make_it_pay(monkeypatch):
    sorts = record_sorts(monkeypatch)
    rows = Layout(SCHEMA.remove(2).append(pa.field("value", pa.int64())), 1)
    table = table_of(rows, SHUFFLED[:5000], 0)
    assert (len(runs_of(table)), sum(sorts)) == (10, 5000)
    table.seek([pa.array(IN_ORDER[:1000])], 1000)
    sorts.clear()
    insert(table, SHUFFLED[5000:7000], 0)
    assert sum(sorts) > 5000
