"""Queries over one large group, partition or window, each with a small change to make to it.

A test counts the rows that such a change reads, and bench/changes.py times it.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple
from unittest import mock

import numpy as np
import pyarrow as pa

from support.engine import Engine
from support.harnesses.sql_cases import compile_script
from tailrace.worker.exchange import inbox

_SECOND_US, _KEYS = 1_000_000, 100
# `current` has the latest version of each row, and so is updating.
_TABLES = """
CREATE TABLE events (id BIGINT, version BIGINT, k BIGINT, v BIGINT, ts TIMESTAMP, WATERMARK FOR ts)
WITH (connector = 'filesystem', path = 'events.json');
CREATE VIEW current AS
FROM events QUALIFY row_number() OVER (PARTITION BY id ORDER BY version DESC) = 1;
CREATE TABLE out WITH (connector = 'blackhole');
INSERT INTO out
"""


def _events(ids, version, pick, seconds=None):
    times = pa.array((ids if seconds is None else seconds) * _SECOND_US, pa.timestamp("us"))
    values, versions = pick.integers(10**6, size=len(ids)), np.full(len(ids), version)
    columns = {"id": ids, "version": versions, "k": ids % _KEYS, "v": values, "ts": times}
    return pa.record_batch(columns)


def appended(size, pick):
    """A row for each second, and then one more at a time."""
    yield _events(np.arange(size), 0, pick)
    for number in itertools.count(size):
        yield _events(np.array([number]), 0, pick)


def edited(size, pick):
    """The same rows, and then a new value for any one of them at a time."""
    yield _events(np.arange(size), 0, pick)
    for version in itertools.count(1):
        yield _events(pick.integers(size, size=1), version, pick)


def by_minute(size, pick):
    """A row for each of 100 keys in each minute, and then one more minute at a time."""
    stops = itertools.count(size // _KEYS * _KEYS, _KEYS)
    for start, stop in itertools.pairwise(itertools.chain([0], stops)):
        ids = np.arange(start, stop)
        yield _events(ids, 0, pick, ids // _KEYS * 60)


class Case(NamedTuple):
    sql: str
    """`{size}` is the number of rows, and `{minutes}` the number of minutes that they fill."""
    batches: Callable

    def started(self, size, folder):
        """Load `size` rows. Returns a function that makes one change and works out its results."""
        sql = self.sql.format(size=size, minutes=size // _KEYS)
        engine = Engine(compile_script(_TABLES + sql), folder)
        batches = self.batches(size, np.random.default_rng(0))

        def step():
            engine.feed("events", next(batches))
            engine.flush()

        # The engine has one thread, so a full channel would block it for ever.
        with mock.patch.object(inbox, "CREDIT_BYTES", 2**40):
            step()
        return step


def _over(call, window, table="current"):
    return f"SELECT id, v, {call} OVER ({window}) AS result FROM {table}"


def _top(ranking, table):
    return f"SELECT * FROM ({_over(f'{ranking}()', 'ORDER BY id % 2', table)}) WHERE result <= 3"


def _windows(function, lengths):
    return (
        "SELECT k, window_end, count(*) AS n, min(v) AS least, max(v) AS most "
        f"FROM TABLE({function}(TABLE events, DESCRIPTOR(ts), INTERVAL '1' MINUTE, {lengths})) "
        "GROUP BY k, window_start, window_end"
    )


_SESSIONS = """
WITH visits AS (SELECT v, ts + to_minutes(id // 100) AS seen FROM current)
SELECT window_start, count(*) AS n, max(v) AS most
FROM TABLE(SESSION(TABLE visits, DESCRIPTOR(seen), INTERVAL '30' SECOND))
GROUP BY window_start, window_end
"""
CASES = {
    "median": Case("SELECT median(v) AS m FROM events", appended),
    "median, updating": Case(
        "SELECT k // 100 AS g, median(v) AS m FROM current GROUP BY g", edited
    ),
    "quantile_cont, updating": Case(
        "SELECT k // 100 AS g, quantile_cont(v, 0.95) AS q FROM current GROUP BY g", edited
    ),
    "lead": Case(_over("lead(v)", "ORDER BY id", "events"), appended),
    "lead, a row that moves": Case(_over("lead(id)", "ORDER BY v, id"), edited),
    "ROWS frame, updating": Case(_over("median(v)", "ORDER BY id ROWS 9 PRECEDING"), edited),
    "RANGE frame, updating": Case(
        _over("avg(v)", "ORDER BY ts RANGE INTERVAL '1' MINUTE PRECEDING"), edited
    ),
    "RANGE frame that holds every row": Case(
        _over("max(v)", "ORDER BY ts RANGE INTERVAL {size} SECOND PRECEDING", "events"), appended
    ),
    "top ranks with ties": Case(_top("rank", "events"), appended),
    "top dense ranks with ties, updating": Case(_top("dense_rank", "current"), edited),
    "all ranks with ties, updating": Case(_over("rank()", "ORDER BY id % 5"), edited),
    "running avg, updating": Case(_over("avg(v)", "ORDER BY id"), appended),
    "running max, updating": Case(_over("max(v)", "ORDER BY id"), edited),
    "running count(DISTINCT)": Case(_over("count(DISTINCT v)", "ORDER BY ts", "events"), appended),
    "running count(DISTINCT), updating": Case(_over("count(DISTINCT k)", "ORDER BY id"), edited),
    "sessions, updating": Case(_SESSIONS, edited),
    "hop by the minute": Case(_windows("HOP", "INTERVAL {minutes} MINUTE"), by_minute),
    "cumulate by the minute": Case(_windows("CUMULATE", "INTERVAL '30' DAY"), by_minute),
}
