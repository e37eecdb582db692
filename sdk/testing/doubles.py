"""Test doubles: the source and sink that replace every connector in a test, and their fixtures.

The fixtures stand for the sources' data and the sinks' destinations. Like the real ones, they
outlive a crash of the pipeline.
"""

import hashlib
import itertools
import json
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import pyarrow as pa
from pydantic_core import to_jsonable_python

from tailrace.client.stage_task import StageTask
from tailrace.connectors import (
    Chunk,
    Edits,
    Lookup,
    NoRows,
    Options,
    Reader,
    Scope,
    Sink,
    Source,
    Split,
    Table,
    Writer,
    batch_of,
)
from tailrace.connectors.api.destinations import destination_of
from tailrace.connectors.formats.value_text import json_objects
from tailrace.dataflow.changes.changelog import WEIGHT
from tailrace.dataflow.plan.queries import CONSTANTS, lookup_of
from tailrace.protos import plan_pb2 as pb
from tailrace.runtime.memory_tables import Replacement, redirect
from tailrace.testing.difference import show
from tailrace.testing.errors import mistake, one_of
from tailrace.testing.values import Row, as_json
from tailrace.workflows.definition import Definition

METADATA_PREFIX = "metadata "
"""Goes before a metadata key, where that names a value in a row."""

Stages = Mapping[str, Mapping[str, Any]]
"""By workflow and stage: an output, or the function of a StageTask that returns one."""

_FIRST_INSTANCE_AT = datetime(2000, 1, 1)


class Record(NamedTuple):
    """One row that a test gave to a source table, or deleted from it."""

    row: Row
    weight: int
    identity: bytes
    """Its primary key, or else all its values."""
    replaces: bool

    @property
    def stored(self) -> Row:
        return {k: v for k, v in self.row.items() if not k.startswith(METADATA_PREFIX)}


class Feed:
    """A source table: all that it has been given, in order, and the rows that this leaves."""

    def __init__(self) -> None:
        self.log: list[Record | int] = []
        """An integer is a watermark."""
        self.is_ended = False
        self.metadata_types: Mapping[str, pa.DataType] = {}
        self.has_edits = False
        """Whether the real source gives row edits, and not weights."""
        self.taken: dict[int, int] = {}
        """For each attempt, how much of the log has gone through the source's chain."""
        self._held: dict[bytes, list[Row]] = {}

    @property
    def rows(self) -> list[Row]:
        return [row for rows in self._held.values() for row in rows]

    def change(
        self, rows: Iterable[Row], weight: int, key: Sequence[str], given: Sequence[object]
    ) -> None:
        """Insert or delete rows, matched by `key` if there is one. Errors point into `given`."""
        held, records = {identity: list(each) for identity, each in self._held.items()}, []
        for row, written in zip(rows, given, strict=True):
            stored = [name for name in sorted(row) if not name.startswith(METADATA_PREFIX)]
            values = [(n, row.get(n)) for n in key or stored if row.get(n) is not None]
            same = held.setdefault(identity := repr(values).encode(), [])
            if weight < 0 and not same:
                how = (
                    f"with this {', '.join(key)}" if key else "with all these values, and no others"
                )
                raise mistake(f"The table has no row {how}: {show(dict(values))}", written)
            records.append(Record(row, weight, identity, bool(key and same) or weight < 0))
            if records[-1].replaces:
                same.pop()
            same += [row] * (weight > 0)
        self._held = held
        self.log += records


class Capture:
    """A sink table: its committed rows, with the retracted ones taken out."""

    def __init__(self) -> None:
        self.is_upsert = False
        """Whether the real sink replaces the row of a primary key, with no retraction."""
        self.counts: Counter[str] = Counter()
        self.last_seen: Counter[str] = Counter()
        self._rows: dict[str, Row] = {}
        self._by_key: dict[str, str] = {}

    def rows_in(self, counts: Counter[str]) -> list[Row]:
        return [self._rows[identity] for identity in counts.elements()]

    def commit(self, batch: pa.RecordBatch, upsert_key: Sequence[str]) -> None:
        for row in batch.to_pylist():
            weight = row.pop(WEIGHT.name, 1)
            self._rows[identity := repr(row)] = row
            self.counts[identity] += weight
            if upsert_key:
                key = repr([row[name] for name in upsert_key])
                if key in self._by_key:
                    self.counts[self._by_key[key]] -= 1
                self._by_key[key] = identity


@dataclass
class Fixtures:
    """The feeds and captures of one pipeline under test, by their tables' names in lower case."""

    on_taken: Callable[[], object] = lambda: None
    feeds: dict[str, Feed] = field(default_factory=dict)
    captures: dict[str, Capture] = field(default_factory=dict)
    staged: dict[bytes, Callable[[], None]] = field(default_factory=dict)
    """How to commit each ticket that has not been."""
    ticket_numbers: "itertools.count[int]" = field(default_factory=itertools.count)
    committing: threading.Lock = field(default_factory=threading.Lock)


def doubles_over(fixtures: Fixtures) -> Replacement:
    """Return what makes tables read from these fixtures and write to them."""
    return Replacement(partial(_Source, fixtures), partial(_Sink, fixtures))


def with_doubles(compiled: pb.Plan, handle: str) -> pb.Plan:
    """Return a copy of a plan, with every table redirected to the handle of `doubles_over`."""
    plan = pb.Plan.FromString(compiled.SerializeToString())
    for node in plan.nodes:
        if node.HasField("sink"):
            destination = repr(destination_of(node.sink.table, plan.base_folder))
            redirect(node.sink.table, handle, hashlib.sha256(destination.encode()).hexdigest())
        elif lookup := lookup_of(node):
            redirect(lookup.table, handle)
        elif node.HasField("source") and (source := node.source).table.name != CONSTANTS:
            redirect(source.table, handle)
            # The test says when it ends, and no clock may move its watermark.
            source.bounded, source.rate_limit = True, 0
            if source.HasField("event_time"):
                source.event_time.ClearField("idle_timeout_us")
                source.event_time.idle_advance = source.event_time.is_unordered = False
    return plan


def _batch(rows: Sequence[Row], fields: Sequence[pa.Field]) -> pa.RecordBatch:
    columns = [pa.array([row.get(each.name) for row in rows], each.type) for each in fields]
    return batch_of(columns, pa.schema(each.with_nullable(True) for each in fields), len(rows))


class _Source(Source[Options]):
    bounded = True

    def __init__(self, fixtures: Fixtures, options: Options, table: Table) -> None:
        super().__init__(options, table)
        self.fixtures, self.feed = fixtures, fixtures.feeds[table.name.lower()]

    def splits(self, known: Sequence[Split] | None) -> list[Split]:
        return [] if known else [Split("given", b"0")]

    def open(self, split: Split, columns: Sequence[str], metadata: Sequence[str]) -> Reader:
        fields = [self.table.schema.field(name) for name in columns]
        fields += [
            pa.field(METADATA_PREFIX + key, self.feed.metadata_types[key]) for key in metadata
        ]
        return _Reader(self, fields, int(split.position))

    def open_lookup(self, key_columns: Sequence[str], columns: Sequence[str]) -> Lookup:
        return _Lookup(self.feed, [self.table.schema.field(name) for name in columns])


class _Lookup(Lookup):
    def __init__(self, feed: Feed, fields: list[pa.Field]) -> None:
        self._feed, self._fields = feed, fields

    def fetch(self, keys: pa.RecordBatch) -> pa.RecordBatch:
        return _batch(self._feed.rows, self._fields)


class _Reader(Reader):
    def __init__(self, source: _Source, fields: list[pa.Field], next_entry: int) -> None:
        self._source, self._feed = source, source.feed
        self._has_edits = source.feed.has_edits
        self._fields = fields
        self._next = next_entry

    def poll(self, max_records: int) -> Chunk | NoRows:
        is_ended = self._feed.is_ended  # Read first, since nothing is given after it is set.
        start, records, watermark_us = self._next, [], None
        for entry in self._feed.log[start : start + max_records]:
            self._next += 1
            if not isinstance(entry, Record):
                watermark_us = entry
                break
            records.append(entry)
        if self._next > start:
            return self._chunk(records, start, watermark_us)
        if self._feed.taken.get(attempt := self._source.runtime.scope.attempt) != start:
            self._feed.taken[attempt] = start
            self._source.fixtures.on_taken()
        return NoRows.ENDED if is_ended else NoRows.CAUGHT_UP

    def position(self) -> bytes:
        return str(self._next).encode()

    def _chunk(self, records: list[Record], start: int, watermark_us: int | None) -> Chunk:
        batch, edits = _batch([each.row for each in records], self._fields), None
        if self._has_edits:
            before = [each.identity if each.replaces else None for each in records]
            after = [each.identity if each.weight > 0 else None for each in records]
            edits = Edits(pa.array(before, pa.binary()), pa.array(after, pa.binary()))
        elif self._source.table.changes:
            batch = batch.append_column(WEIGHT, pa.array([r.weight for r in records], WEIGHT.type))

        def describe(numbers: Any) -> tuple[pa.Array, pa.Array]:
            rows = [json.dumps(records[n].stored, default=str) for n in numbers]
            positions = [f"record {start + n + 1}" for n in numbers]
            return pa.array(positions, pa.string()), pa.array(rows, pa.string())

        return Chunk(batch, describe, edits=edits, watermark_us=watermark_us)


class _Sink(Sink[Options]):
    def __init__(self, fixtures: Fixtures, options: Options, table: Table) -> None:
        super().__init__(options, table)
        self.fixtures = fixtures

    def open(self, scope: Scope, writer: int) -> Writer:
        return _Writer(self)

    def commit(self, ticket: bytes) -> None:
        with self.fixtures.committing:
            if publish := self.fixtures.staged.pop(ticket, None):
                publish()


class _Writer(Writer):
    def __init__(self, sink: _Sink) -> None:
        self._fixtures = sink.fixtures
        self._capture = self._fixtures.captures[sink.table.name.lower()]
        self._key = sink.table.primary_key if self._capture.is_upsert else ()
        self._batches: list[pa.RecordBatch] = []

    def write(self, batch: pa.RecordBatch) -> None:
        self._batches.append(batch)

    def prepare(self, checkpoint: int) -> list[bytes]:
        staged = {
            str(next(self._fixtures.ticket_numbers)).encode(): partial(
                self._capture.commit, batch, self._key
            )
            for batch in self._batches
        }
        self._fixtures.staged.update(staged)
        self._batches = []
        return list(staged)


def stage_outputs(stages: Stages, workflows: Mapping[str, Definition]) -> Stages:
    """Check a test's stage outputs against the workflows, and key them as those do."""
    found = {}
    for name, outputs in stages.items():
        key = one_of(name, workflows, "workflow")
        known, holder = workflows[key].stages, f"The workflow {name} has"
        found[key] = {one_of(stage, known, "stage", holder): outputs[stage] for stage in outputs}
    return found


def completed_instances(
    workflow: Definition, outputs: Mapping[str, Any], events: pa.RecordBatch, earlier: int
) -> list[Row]:
    """Complete an instance for each event at once, and return the workflow's output rows.

    Instances are numbered in the order of their text, since writers commit in any order.
    """
    if lacking := [stage.name for key, stage in workflow.stages.items() if key not in outputs]:
        raise mistake(
            f"An event started the workflow {workflow.name}, whose consumers a test does not "
            f"run. Give each stage's output, as in stages: {{{workflow.name}: "
            f"{{{', '.join(f'{name}: {{...}}' for name in lacking)}}}}}"
        )
    texts = sorted(json_objects(events).cast(pa.string()).to_pylist())
    return [_run_instance(workflow, outputs, text, n) for n, text in enumerate(texts, earlier + 1)]


def _run_instance(workflow: Definition, outputs: Mapping[str, Any], event: str, number: int) -> Row:
    stages, done = workflow.stages, dict[str, Any]()
    for key in TopologicalSorter({key: stages[key].after for key in stages}).static_order():
        if callable(output := outputs[key]):
            before = {
                stages[each].name: done[stages[each].name] for each in workflow.ancestors[key]
            }
            output = output(StageTask(f"{number}-{key}", str(number), 1, json.loads(event), before))
        done[stages[key].name] = to_jsonable_python(as_json(output))
    time = _FIRST_INSTANCE_AT + timedelta(seconds=number)
    row = {"instance_id": str(number), "event": event, "outputs": json.dumps(done)}
    return row | {"started_at": time, f"{METADATA_PREFIX}completed_at": time}
