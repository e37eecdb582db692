"""The tables that the compiler's tests query, and the files that hold its cases."""

import random
import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest

from tailrace.compiler import compile_sql
from tailrace.protos.plan_pb2 import Plan

COLUMNS = """
  ts TIMESTAMP(3), k STRING, v INT, big BIGINT, u BIGINT UNSIGNED, price DECIMAL(10, 2), x DOUBLE,
  flag BOOLEAN, day DATE, zoned TIMESTAMPTZ, tags TEXT[], place STRUCT(city TEXT, zip INT),
  doc TEXT, stamp TEXT
"""
WATERMARK = "WATERMARK FOR ts AS ts - INTERVAL '2' MINUTE"
TABLES = f"""
CREATE TABLE t ({COLUMNS}, {WATERMARK}) WITH (connector = 'filesystem', path = 't.parquet');
CREATE TABLE other ({COLUMNS}, {WATERMARK}) WITH (connector = 'filesystem', path = 'other.parquet');
CREATE TABLE plain ({COLUMNS}) WITH (connector = 'filesystem', path = 'plain.parquet');
"""

# Windows, the slow and obvious way. Times and lengths are in seconds.
WINDOWS = """
CREATE MACRO hopped(name, size, slide, shift := 0, "on" := 'ts') AS TABLE
SELECT rows.*, make_timestamp(start * 1000000) AS window_start,
       make_timestamp((start + size) * 1000000) AS window_end
FROM query_table(name) rows
JOIN (SELECT range * slide + shift AS start FROM range(-300, 300))
  ON epoch(rows["on"]) >= start AND epoch(rows["on"]) < start + size;
CREATE MACRO tumbled(name, size, shift := 0, "on" := 'ts') AS TABLE
FROM hopped(name, size, size, shift := shift, "on" := "on");
"""


def compile_script(text, folder="/data", earlier=None, /, **variables):
    place = {"filename": "job.sql", "base_folder": str(folder)}
    return compile_sql(text, **place, variables=variables, earlier=lambda: earlier or Plan())


def read_cases(path):
    """Each case of a file in which a line `-- case: name` starts one."""
    _, *parts = re.split(r"^-- case: (.*)\n", Path(path).read_text(), flags=re.MULTILINE)
    return [
        pytest.param(body.strip(), id=name)
        for name, body in zip(parts[::2], parts[1::2], strict=True)
    ]


def _rows(seed):
    """Rows on both sides of 1970, out of order, with NULL in every column but the times."""
    pick = random.Random(seed)

    def maybe(*values):
        return None if pick.random() < 0.15 else pick.choice(values)

    for _ in range(150):
        time = datetime(1970, 1, 1) + timedelta(milliseconds=500 * pick.randrange(-100, 100))
        yield {
            "ts": time,
            "k": maybe("a", "b", "B", "it's", ""),
            "v": maybe(*range(-3, 8)),
            "big": maybe(2**40, -(2**41), 7),
            "u": maybe(2**64 - 1, 3),
            "price": maybe(Decimal("0.10"), Decimal("19.99"), Decimal("-3.07")),
            "x": maybe(0.5, -1.25, 1024.0),
            "flag": maybe(True, False),
            "day": time.date() + timedelta(days=pick.randrange(9)),
            "zoned": (time + timedelta(seconds=3)).replace(tzinfo=UTC),
            "tags": maybe([], ["x"], ["x", "y", None]),
            "place": maybe({"city": "Oslo", "zip": 150}, {"city": None, "zip": 9}),
            "doc": maybe('{"a": 1, "b": {"c": ["d", "e"]}}', '{"a": "2", "b.c": null}'),
            "stamp": maybe("2024-03-01 01:00:00+02", "2024-02-29T23:00:00Z", "2024-03-01"),
        }


@cache
def table_rows():
    declared = COLUMNS.replace("TIMESTAMP(3)", "TIMESTAMP").replace("BIGINT UNSIGNED", "UBIGINT")
    with duckdb.connect() as database:
        database.execute(f"SET TimeZone = 'UTC'; CREATE TABLE shape ({declared})")
        schema = database.table("shape").to_arrow_table().schema
    return {
        name: pa.Table.from_pylist(list(_rows(name)), schema) for name in ("t", "other", "plain")
    }


@cache
def _reference():
    database = duckdb.connect(config={"threads": "1"})
    database.execute("SET integer_division = true; SET TimeZone = 'UTC'")
    # Optimised, AVG beside a SUM of the same column is rounded differently.
    database.execute("PRAGMA disable_optimizer")
    for name, rows in table_rows().items():
        database.from_arrow(rows).create(name)
    return database.execute(WINDOWS)


def batch_answer(query):
    return _reference().sql(query).to_arrow_table()


def as_multiset(rows):
    """Rows by position. Numbers compare by value, whatever their types."""

    def frozen(value):
        if isinstance(value, dict):
            return tuple(map(frozen, value.values()))
        return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value

    return Counter(zip(*(map(frozen, each.to_pylist()) for each in rows.columns), strict=True))
