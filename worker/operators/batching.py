"""Operators that gather their input, so that changes to one key net out before they cost much."""

import time
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from tailrace.dataflow import kernels
from tailrace.dataflow.buffers import take
from tailrace.dataflow.changelog import Changes
from tailrace.dataflow.schemas import joined, schema_from_bytes
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.base import MAX_BATCH_ROWS, Context, Operator, Rows, in_batches
from tailrace.worker.state.expiry import SWEEPS_PER_TTL, Expiry

HELD_ROWS = 4 * MAX_BATCH_ROWS
_HELD_BATCHES = 4096


@dataclass(frozen=True)
class Keyed:
    """Changes, with their distinct keys."""

    changes: Changes
    key_count: int

    @cached_property
    def groups(self) -> kernels.Labels:
        return kernels.group(self.changes.columns[: self.key_count], len(self.changes))

    @cached_property
    def keys(self) -> list[pa.Array]:
        """One row for each group."""
        members = self.groups.members()
        return [take(column, members) for column in self.changes.columns[: self.key_count]]


class BatchingOperator(Operator):
    def __init__(self, node: Node, context: Context) -> None:
        self._schema = schema_from_bytes(node.schema)
        self._is_weighted = [each.updating for each in context.inputs]
        self._held: list[list[pa.RecordBatch]] = [[] for _ in context.inputs]
        self._held_rows = self._held_bytes = 0
        self._most_held_bytes = context.held_bytes
        self._store, self._state_name = context.store, node.state.name
        self._hashed_count = len(node.inputs[0].keys)
        # What a ledger forgot could never be retracted.
        expires = self._hashed_count and not node.HasField("ledger")
        self._ttl_us = context.plan.state_ttl_us if expires else 0
        self._first_held_us = self._last_held_us = 0
        # An upsert's retraction says only which key's row goes, so it cancels no insertion.
        self._retracts_by_key = node.HasField("upsert")

    @abstractmethod
    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        """Take at least one row. Those of one sender are in the order that it sent them."""

    @property
    def holds_rows(self) -> bool:
        return bool(self._held_rows)

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        now_us = time.time_ns() // 1000
        if self._ttl_us and now_us - self._first_held_us > self._ttl_us // SWEEPS_PER_TTL:
            yield from self.flush(is_consistent=False)  # Or a key could outlive its TTL by waiting.
        self._first_held_us = self._first_held_us if self._held_rows else now_us
        self._last_held_us = now_us
        held = self._held[rows.port]
        held.append(rows.batch)
        self._held_rows += rows.batch.num_rows
        self._held_bytes += rows.batch.nbytes
        is_much = self._held_rows >= HELD_ROWS or self._held_bytes >= self._most_held_bytes
        if is_much or len(held) >= _HELD_BATCHES:
            yield from self.flush(is_consistent=False)

    def flush(self, *, is_consistent: bool) -> Iterator[Rows]:
        if self._expiry:
            self._expiry.sweep(self._first_held_us if self._held_rows else time.time_ns() // 1000)
        self._held_rows = self._held_bytes = 0
        # The right side first, so that a left row is not emitted as unmatched only to be retracted.
        for port in reversed(range(len(self._held))):
            if batches := self._held[port]:
                self._held[port] = []
                changes = Changes.of(joined(batches), weighted=self._is_weighted[port])
                batches.clear()
                if self._expiry:
                    changes = self._touch(self._expiry, port, changes)
                if len(changes):
                    yield from self.apply(port, changes)

    def emit(self, changes: Changes) -> Iterator[Rows]:
        return in_batches(changes.to_batch(self._schema)) if len(changes) else iter(())

    @cached_property
    def _expiry(self) -> Expiry | None:
        """Made on first use, by when a subclass has opened its tables."""
        tables = self._store.tables_of(self._state_name)
        if self._ttl_us and any(table.layout.time_column is None for table in tables):
            return Expiry(self._store, self._state_name, self._ttl_us, time.time_ns() // 1000)
        return None

    def _touch(self, expiry: Expiry, port: int, changes: Changes) -> Changes:
        """Returns the changes, less retractions of rows that have expired."""
        if self._is_weighted[port] and not self._retracts_by_key:
            changes = changes.net()
            changes = changes.where(
                (changes.weights > 0) | expiry.knows(changes.columns[: self._hashed_count])
            )
        expiry.touch(Keyed(changes, self._hashed_count).keys, self._last_held_us)
        return changes
