"""The source and sink that replace every connector in a test, over the test's fixtures."""

import hashlib
import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow as pa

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
from tailrace.dataflow.changes.changelog import WEIGHT
from tailrace.dataflow.plan.queries import CONSTANTS, lookup_of
from tailrace.protos import plan_pb2 as pb
from tailrace.runtime.memory_tables import Replacement, redirect
from tailrace.testing.doubles import METADATA_PREFIX, Feed, Fixtures, Record
from tailrace.testing.values import Row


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
