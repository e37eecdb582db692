"""Queries with Python functions, on the stepwise engine."""

import itertools
import textwrap
from collections import Counter

import pyarrow as pa
import pytest

from support.engine import Engine
from tailrace.compiler import compile_sql
from tailrace.dataflow.changes.changelog import WEIGHT
from tailrace.dataflow.udfs import inspection
from tailrace.dataflow.udfs.library import Library

PRELUDE = (
    "import asyncio, dataclasses, datetime as dt, decimal, typing, "
    "pyarrow as pa, pyarrow.compute as pc, tailrace\n"
)
SCHEMA = pa.schema([("k", pa.string()), ("v", pa.int64()), ("ts", pa.timestamp("us"))])
TABLES = """
CREATE TABLE t (k TEXT, v BIGINT, ts TIMESTAMP) WITH (connector = 'filesystem', path = 't.json');
CREATE TABLE changes (k TEXT, v BIGINT, ts TIMESTAMP)
  WITH (connector = 'filesystem', path = 'c.json', format = 'debezium_json');
CREATE TABLE result WITH (connector = 'blackhole');
"""


def plan_of(query, source="", before=""):
    """The source's first line is line 2 of udfs.py."""
    files = {"udfs.py": PRELUDE + textwrap.dedent(source).lstrip("\n")} if source else {}
    script = f"{before}{TABLES}INSERT INTO result {query}"
    return compile_sql(script, filename="job.sql", base_folder="/", variables={}, udf_files=files)


class Job(Engine):
    def add(self, *rows, table="t"):
        """Rows of (k, v), or of (k, v, ts) with a time in seconds."""
        listed = [{"k": k, "v": v, "ts": sum(seconds) * 10**6} for k, v, *seconds in rows]
        self.feed(table, pa.RecordBatch.from_pylist(listed, SCHEMA))
        return self

    def change(self, *rows):
        """Rows of (k, v, weight)."""
        batch = pa.RecordBatch.from_pylist([{"k": k, "v": v} for k, v, _ in rows], SCHEMA)
        self.feed("changes", batch.append_column(WEIGHT, pa.array([row[2] for row in rows])))
        return self

    def replace(self, plan, parallelism=1):
        self.plan = plan
        self.restart(parallelism)

    def rows(self):
        """The sink's net rows after a checkpoint, sorted."""
        self.checkpoint()
        net, by_text = Counter(), {}
        for batch in self.committed["result"]:
            for row in batch.to_pylist():
                weight, values = row.pop(WEIGHT.name, 1), tuple(row.values())
                net[repr(values)] += weight
                by_text[repr(values)] = values
        assert min(net.values(), default=0) >= 0, "A row that was never there was retracted"
        return [by_text[text] for text in sorted(net.elements())]

    def final_rows(self):
        self.end()
        return self.rows()


@pytest.fixture
def inspect_in_process(monkeypatch):
    """A child process for each script would take most of the tests' time."""

    def signatures(files):
        return [each.signature() for each in Library(files).definitions.values()]

    monkeypatch.setattr(inspection, "inspect_files", signatures)


@pytest.fixture
def start(tmp_path, inspect_in_process):
    numbers = itertools.count()

    def started(query, source="", before="", parallelism=1):
        return Job(plan_of(query, source, before), tmp_path / str(next(numbers)), parallelism)

    return started
