"""A pipeline on the stepwise engine whose SQL is edited, with its sinks as Debezium events."""

import itertools
import json
import random
from collections import Counter
from datetime import datetime, timedelta
from functools import cache, partial

import pyarrow as pa
import pytest

from support.engine import Engine
from tailrace.compiler import compile_sql
from tailrace.connectors import Table
from tailrace.connectors.formats.change_encoders import DebeziumEncoder
from tailrace.controller.edits.effects import assess
from tailrace.controller.edits.migration import migrate_state
from tailrace.controller.edits.rewinding import superseding
from tailrace.dataflow.changes.changelog import WEIGHT
from tailrace.dataflow.plan.queries import sink_id
from tailrace.dataflow.plan.schemas import schema_from_bytes
from tailrace.dataflow.storage import paths
from tailrace.dataflow.storage.folder import Folder
from tailrace.protos.checkpoint_pb2 import Manifest, Snapshot, TableCounts

COLUMNS = "id BIGINT, k TEXT, v BIGINT, w BIGINT, x DOUBLE, ts TIMESTAMP"
SCHEMA = pa.schema(
    {"id": pa.int64(), "k": pa.string(), "v": pa.int64(), "w": pa.int64()}
    | {"x": pa.float64(), "ts": pa.timestamp("us")}
)
_TIMED = f"{COLUMNS}, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND"
_CHANGES = "format = 'debezium_json'"
TABLES = f"""
CREATE TABLE t ({_TIMED}) WITH (connector = 'filesystem', path = 't.json');
CREATE TABLE u ({_TIMED}) WITH (connector = 'filesystem', path = 'u.json');
CREATE TABLE keyed ({COLUMNS}, PRIMARY KEY (id))
  WITH (connector = 'filesystem', path = 'keyed.json', {_CHANGES});
CREATE TABLE keyless ({COLUMNS}) WITH (connector = 'filesystem', path = 'keyless.json', {_CHANGES});
"""


def into(name, query, columns=""):
    options = f"connector = 'filesystem', path = '{name}', {_CHANGES}"
    return f"CREATE TABLE {name} {columns} WITH ({options}); INSERT INTO {name} {query};"


_COMPILERS = {}


@cache
def plan_of(script, udfs=""):
    """A script that is only a query is written to the table `out`."""
    script = script if "INSERT INTO" in script else into("out", script)
    files = {"udfs.py": udfs} if udfs else {}
    text = script if "CREATE TABLE t " in script else TABLES + script
    compiler = partial(
        compile_sql, text, filename="job.sql", base_folder="/", variables={}, udf_files=files
    )
    _COMPILERS[id(plan := compiler())] = compiler
    return plan


def following(earlier, plan):
    """What the script of a plan from `plan_of` compiles to as an edit, if that may be different."""
    if id(plan) in _COMPILERS and (plan.choices.rules or earlier.choices.rules):
        return _COMPILERS[id(plan)](earlier=lambda: earlier)
    return plan


def replay(lines):
    """The table that these events leave. Fails on the retraction of a row that is not in it."""
    table = Counter()
    for event in map(json.loads, lines):
        for side, weight in (("before", -1), ("after", 1)):
            if event[side] is not None:
                table[row := json.dumps(event[side], sort_keys=True)] += weight
                assert table[row] >= 0, f"{row} was retracted, but is not in the table"
    return +table


def instalments(seed, count, size=12):
    """Each has a batch for every table. Times only go forward, so no row is late."""
    pick, ids, live = random.Random(seed), iter(range(10**6)), []

    def new_row(second):
        return {
            "id": next(ids),
            "k": pick.choice(["a", "b", "c", "d", None]),
            "v": pick.choice([0, 1, 2, 3, 5, 8, None]),
            "w": pick.randrange(4),
            "x": pick.randrange(8) / 4,
            "ts": datetime(2024, 1, 1) + timedelta(seconds=second),
        }

    made = []
    for number in range(count):
        seconds = [7 * number + pick.randrange(7) for _ in range(size)]
        batches = {
            name: pa.RecordBatch.from_pylist([new_row(s) for s in sorted(seconds)], SCHEMA)
            for name in "tu"
        }
        changes = []
        for second in seconds:
            row = new_row(second)
            if live and pick.random() < 0.5:
                changes.append((old := live.pop(pick.randrange(len(live)))) | {WEIGHT.name: -1})
                row["id"] = old["id"]
            if pick.random() < 0.8:
                live.append(row)
                changes.append(row | {WEIGHT.name: 1})
        changed = pa.RecordBatch.from_pylist(changes, SCHEMA.append(WEIGHT))
        made.append(batches | {"keyed": changed, "keyless": changed})
    return made


def write_instalment(folder, instalment):
    for name, batch in instalment.items():
        with (folder / f"{name}.json").open("a") as file:
            for row in batch.to_pylist():
                if weight := row.pop(WEIGHT.name, None):
                    row = {"after": row, "op": "c"} if weight > 0 else {"before": row, "op": "d"}
                print(json.dumps(row, default=str), file=file)


def replay_folder(folder):
    """Names sort in the order of their commits."""
    files = sorted(folder.glob("*.json"))
    return replay(line for file in files for line in file.read_text().splitlines())


class Pipeline(Engine):
    """An engine that restarts as the controller does, by migrating its last checkpoint."""

    def __init__(self, plan, folder, parallelism=1):
        self._wanted = self._lasting = plan
        self._manifest = Manifest(plan=plan)
        self._saved_instalments = []
        self.events = {}
        """The committed lines of each sink."""
        super().__init__(plan, folder, parallelism)

    def assess(self, plan, *, keep_state=False):
        plan = following(self._wanted, plan)
        return assess(self._manifest, plan, keep_state=keep_state, current=self._wanted)

    def edit(self, plan, parallelism=1, *, keep_state=False):
        edit = self.assess(plan, keep_state=keep_state)
        self._wanted = edit.plan
        self.restart(parallelism)
        return edit

    def savepoint(self):
        return self._manifest, self._saved_instalments, self._saved_watermarks

    def rewind(self, savepoint, plan, parallelism=1):
        restored, self._saved_instalments, self._saved_watermarks = savepoint
        files = paths.state(Folder(str(self._folder)), "0")
        initial = Manifest()
        initial.CopyFrom(superseding(restored, self._manifest, files, files))
        initial.checkpoint, self._manifest = self._manifest.checkpoint + 1, initial
        self.edit(plan, parallelism)

    def restart(self, parallelism):
        migration = migrate_state(self._manifest, self._wanted)
        self.plan, self._lasting, self._states = (
            migration.deployed,
            migration.lasting,
            migration.states,
        )
        self._sources = {n.source.table.name: n for n in self.plan.nodes if n.HasField("source")}
        self._saved_watermarks = {
            name: time for name, time in self._saved_watermarks.items() if name in self._sources
        }
        self._read = {counts.table for counts in self._manifest.snapshot.counts} & {*self._sources}
        self._instalments = list(self._saved_instalments)
        super().restart(parallelism)

    def read(self, instalment):
        """A table that an edit has added is read from its start."""
        self._instalments.append(instalment)
        for name in self.tables:
            for each in [instalment] if name in self._read else self._instalments:
                self.feed(name, each[name])
            self._read.add(name)

    def checkpoint(self):
        super().checkpoint()
        self._saved_instalments = list(self._instalments)
        counts = [TableCounts(table=name, read=1) for name in self._read]
        self._manifest = Manifest(
            checkpoint=self._manifest.checkpoint + 1,
            plan=self._lasting,
            snapshot=Snapshot(states=self._states, counts=counts),
        )
        for sink in (node.sink for node in self.plan.nodes if node.HasField("sink")):
            stored, key = sink.table, tuple(sink.table.primary_key)
            table = Table(stored.name, schema_from_bytes(stored.schema), "/", key, stored.changes)
            lines = self.events.setdefault(stored.name, [])
            for batch in self.committed.pop(sink_id(sink), []):
                lines += b"".join(map(bytes, DebeziumEncoder(table).encode(batch))).splitlines()

    def table(self, name="out"):
        return replay(self.events[name])


@pytest.fixture
def pipeline(tmp_path):
    """Starts a script, gives it some instalments and takes a checkpoint."""
    numbers = itertools.count()

    def started(script, instalments=(), parallelism=1, udfs=""):
        running = Pipeline(plan_of(script, udfs), tmp_path / str(next(numbers)), parallelism)
        for each in instalments:
            running.read(each)
        running.checkpoint()
        return running

    return started
