"""One plan on the engine, whose sink is compared with DuckDB's answer at every checkpoint."""

import uuid
from collections import Counter
from functools import cache
from pathlib import Path

import duckdb
import pyarrow as pa

from sql.comparison import Difference, compare, net_rows, rows_of
from support.engine import Engine
from support.harnesses.sql_cases import WINDOWS
from tailrace.dataflow.storage.folder import Folder
from tailrace.protos.plan_pb2 import Join, Over

SINK = "out"


@cache
def _database():
    database = duckdb.connect(config={"threads": "1"})
    database.execute("SET integer_division = true; SET TimeZone = 'UTC'")
    # The plainest plan is the best reference.
    return database.execute("PRAGMA disable_optimizer").execute(WINDOWS)


def batch_answer(query, tables):
    for name, rows in tables.items():
        if name in query.lower():
            _database().register(name, pa.table(rows))
    return _database().sql(query).to_arrow_table()


def is_updating(plan):
    return next(node.updating for node in plan.nodes if node.HasField("sink"))


def awaits_watermarks(plan):
    return any(
        node.HasField("window_aggregate")
        or (node.join.HasField("interval") and node.join.kind not in (Join.INNER, Join.SEMI))
        or (node.HasField("over") and node.over.mode in (Over.CLOSING, Over.BY_TIME))
        for node in plan.nodes
    )


class Trial:
    """A context manager. `inputs` and `batch_query` know each table by the name of its file."""

    def __init__(self, plan, batch_query, inputs, parallelism):
        self._plan, self._batch_query = plan, batch_query
        self._folder = Folder(f"memory://{uuid.uuid4().hex}")
        self.engine = Engine(plan, self._folder.url, parallelism)
        sources = {node.source.table.name: node.source.table for node in plan.nodes}
        self._files = {
            name: Path(sources[name].options["path"]).stem for name in self.engine.tables
        }
        self._inputs = {name: inputs[file] for name, file in self._files.items()}
        self._fed = dict.fromkeys(self.engine.tables, 0)
        self._committed = dict(self._fed)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._folder.delete_all()

    @property
    def rows(self):
        return net_rows(self.engine.committed[SINK], updating=is_updating(self._plan))

    def unfed(self, share=1.0):
        """How many events of each table are still to come, up to this share of them."""
        left = {name: int(len(self._inputs[name]) * share) - n for name, n in self._fed.items()}
        return {name: count for name, count in left.items() if count > 0}

    def feed(self, table, count):
        events = self._inputs[table].events.slice(self._fed[table], count)
        self._fed[table] += events.num_rows
        self.engine.feed(table, events)

    def restart(self, parallelism):
        self.engine.restart(parallelism)
        self._fed = dict(self._committed)

    def checkpoint(self, *, compares=True):
        self.engine.checkpoint()
        self._committed = dict(self._fed)
        if compares:
            self._check(is_complete=not awaits_watermarks(self._plan))

    def end(self):
        self.engine.end()
        self._committed = dict(self._fed)
        self._check(is_complete=True)

    def _check(self, *, is_complete):
        if self.engine.rejects:
            raise Difference(f"A row was rejected: {self.engine.rejects[0]}")
        held = self.rows
        # An updating result of rows that are still held back is no batch answer's part.
        if is_complete or not is_updating(self._plan):
            tables = {
                self._files[name]: self._inputs[name].rows_after(n) for name, n in self._fed.items()
            }
            expected = Counter(rows_of(batch_answer(self._batch_query, tables)))
            compare(held, expected, may_lack_rows=not is_complete)
