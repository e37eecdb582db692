"""The connector that takes the place of every other in a test, and the plan that names it."""

import hashlib
import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from tailrace.connectors import (
    Chunk,
    Connector,
    Edits,
    Lookup,
    NoRows,
    Options,
    Reader,
    Scope,
    Sink,
    Source,
    Split,
    Writer,
    batch_of,
)
from tailrace.connectors.api.destinations import destination_of
from tailrace.dataflow.changes.changelog import WEIGHT
from tailrace.dataflow.changes.revisions import EDIT_SQL
from tailrace.dataflow.plan.queries import lookup_of
from tailrace.dataflow.plan.schemas import schema_from_bytes, schema_to_bytes
from tailrace.dataflow.process.handles import object_of
from tailrace.protos import plan_pb2 as pb
from tailrace.testing.doubles import METADATA_PREFIX, Feed, Record, World
from tailrace.testing.stub_compile import Rehearsed
from tailrace.testing.values import Row

NAME = "_test"
CONSTANTS = "(constants)"
"""The compiler's own source, of one row."""


class DoubleOptions(Options):
    world: str
    table: str = ""
    """A digest of where a sink's rows would go, which an edit of the SQL compares."""
    upserts: bool = False
    edits: bool = False
    metadata_schema: str = ""

    @property
    def borrowed(self) -> World:
        world: World = object_of(self.world)
        return world


def with_doubles(rehearsed: Rehearsed, world: str) -> pb.Plan:
    plan = pb.Plan.FromString(rehearsed.plan.SerializeToString())

    def replace(table: pb.ConnectorTable, /, **options: object) -> None:
        table.connector = NAME
        table.options.clear()
        table.options.update({key: str(value) for key, value in options.items()}, world=world)

    for node in plan.nodes:
        if node.HasField("sink"):
            table = node.sink.table
            upserts = rehearsed.sinks[table.name.lower()].accepts_changes and not table.changes
            destination = destination_of(table, plan.base_folder)
            digest = hashlib.sha256(repr(destination).encode()).hexdigest()
            replace(table, table=digest, upserts=upserts)
        elif lookup := lookup_of(node):
            replace(lookup.table)
        elif node.HasField("source") and (source := node.source).table.name != CONSTANTS:
            kinds = pa.schema(rehearsed.sources[source.table.name.lower()].metadata_types)
            is_edited = list(source.computed) == [EDIT_SQL]
            replace(source.table, edits=is_edited, metadata_schema=schema_to_bytes(kinds).hex())
            # The test says when it ends, and no clock may move its watermark.
            source.bounded, source.rate_limit = True, 0
            if source.HasField("event_time"):
                source.event_time.ClearField("idle_timeout_us")
                source.event_time.idle_advance = source.event_time.is_unordered = False
    return plan


def _batch(rows: Sequence[Row], fields: Sequence[pa.Field]) -> pa.RecordBatch:
    columns = [pa.array([row.get(each.name) for row in rows], each.type) for each in fields]
    return batch_of(columns, pa.schema(each.with_nullable(True) for each in fields), len(rows))


class _Source(Source[DoubleOptions]):
    options_model = DoubleOptions
    bounded = True

    @property
    def feed(self) -> Feed:
        return self.options.borrowed.feeds[self.table.name.lower()]

    def splits(self, known: Sequence[Split] | None) -> list[Split]:
        return [] if known else [Split("given", b"0")]

    def open(self, split: Split, columns: Sequence[str], metadata: Sequence[str]) -> Reader:
        kinds = schema_from_bytes(bytes.fromhex(self.options.metadata_schema))
        fields = [self.table.schema.field(name) for name in columns]
        fields += [kinds.field(key).with_name(METADATA_PREFIX + key) for key in metadata]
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
        self._world = source.options.borrowed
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
            self._world.on_taken()
        return NoRows.ENDED if is_ended else NoRows.CAUGHT_UP

    def position(self) -> bytes:
        return str(self._next).encode()

    def _chunk(self, records: list[Record], start: int, watermark_us: int | None) -> Chunk:
        batch, edits = _batch([each.row for each in records], self._fields), None
        if self._source.options.edits:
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


class _Sink(Sink[DoubleOptions]):
    options_model = DoubleOptions
    identity_options = ("table",)

    def open(self, scope: Scope, writer: int) -> Writer:
        return _Writer(self)

    def commit(self, ticket: bytes) -> None:
        world = self.options.borrowed
        with world.committing:
            if publish := world.staged.pop(ticket, None):
                publish()


class _Writer(Writer):
    def __init__(self, sink: _Sink) -> None:
        self._world = sink.options.borrowed
        self._capture = self._world.captures[sink.table.name.lower()]
        self._key = sink.table.primary_key if sink.options.upserts else ()
        self._batches: list[pa.RecordBatch] = []

    def write(self, batch: pa.RecordBatch) -> None:
        self._batches.append(batch)

    def prepare(self, checkpoint: int) -> list[bytes]:
        staged = {
            str(next(self._world.ticket_numbers)).encode(): partial(
                self._capture.commit, batch, self._key
            )
            for batch in self._batches
        }
        self._world.staged.update(staged)
        self._batches = []
        return list(staged)


connector = Connector(_Source, _Sink)
