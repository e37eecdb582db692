"""A script on the stepwise engine, with a clock that the test sets."""

import json
import time
from collections import Counter

import pyarrow as pa

from support.harnesses.editing import Pipeline
from tailrace.compiler import compile_sql
from tailrace.dataflow.changes.changelog import WEIGHT
from tailrace.dataflow.plan.queries import state_names

DAY_NS = 86_400 * 10**9
WEEK = "SET state_ttl = '7 days';"
_FILE = "connector = 'filesystem', path ="
TABLES = f"""
CREATE TABLE t (k INT, w INT, v INT) WITH ({_FILE} 't.json');
CREATE TABLE u (k INT, w INT, v INT) WITH ({_FILE} 'u.json');
CREATE TABLE changes (k INT, w INT, v INT) WITH ({_FILE} 'c.json', format = 'debezium_json');
CREATE TABLE keyed (k INT, w INT, v INT PRIMARY KEY)
  WITH ({_FILE} 'k.json', format = 'debezium_json');
"""
UDFS = "import tailrace\n@tailrace.udf\ndef same(n: int) -> int: return n"


def plan_of(query, key="", before=WEEK, tables=TABLES):
    """With a `key`, the query gives k, w and v, and its sink has that PRIMARY KEY."""
    columns = f"(k BIGINT, w BIGINT, v BIGINT, PRIMARY KEY ({key}))" if key else ""
    sink = f"CREATE TABLE out {columns} WITH ({_FILE} 'out', format = 'debezium_json');"
    return compile_sql(
        f"{before} {tables} {sink} INSERT INTO out {query}",
        filename="job.sql",
        base_folder="/",
        variables={"ttl": "3d"},
        udf_files={"udfs.py": UDFS} if "same(" in query else {},
    )


class Job(Pipeline):
    """A pipeline whose clock stands still until it is told to wait."""

    def __init__(self, plan, folder, monkeypatch, parallelism=2):
        self._now_ns = 10**18
        monkeypatch.setattr(time, "time_ns", lambda: self._now_ns)
        super().__init__(plan, folder, parallelism)

    @property
    def state_rows(self):
        """Without those that cancel, and that a merge has yet to drop."""
        stores = [chain.store for chain in self._chains.values()]
        names = state_names(self.plan)
        tables = (t for store in stores for name in names for t in store.tables_of(name).values())
        return sum(table.scan().num_rows for table in tables)

    def wait(self, days):
        self._now_ns += days * DAY_NS
        self.checkpoint()
        return self

    def add(self, *rows, table="t"):
        """Rows of k, w and v, and for a changelog table a weight."""
        names = ["k", "w", "v", WEIGHT.name][: len(rows[0])]
        kinds = zip(zip(*rows, strict=True), ("i4", "i4", "i4", "i8"), strict=False)
        self.feed(table, pa.record_batch([pa.array(*each) for each in kinds], names))
        self._read.add(table)
        return self

    def rows(self):
        """The sink's rows after a checkpoint, sorted. Fails on the retraction of any other."""
        self.checkpoint()
        sink = next(node.sink.table for node in self.plan.nodes if node.sink.table.name == "out")
        table = Counter()
        for event in map(json.loads, self.events["out"]):
            if before := event["before"]:
                assert table[tuple(before.items())], f"{before} is not in the sink"
                table[tuple(before.items())] -= 1
            if after := event["after"]:
                key = {(name, after[name]) for name in sink.primary_key}
                table = Counter({r: n for r, n in table.items() if not (key and key <= set(r))})
                table[tuple(after.items())] += 1
        return sorted((tuple(dict(row).values()) for row in table.elements()), key=repr)
