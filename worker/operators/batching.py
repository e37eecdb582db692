"""The base class of most stateful operators: mini-batching and state TTL."""

import time
from abc import abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from tailrace.dataflow import times
from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import take
from tailrace.dataflow.kernels.hashing import Hashes, hash_keys
from tailrace.dataflow.plan.schemas import joined, schema_from_bytes
from tailrace.dataflow.plan.state_specs import EARLIER_TIMES
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.base import (
    MAX_BATCH_ROWS,
    PASS_ROWS,
    Context,
    Operator,
    Rows,
    in_batches,
)
from tailrace.worker.operators.shrinking import Shrinking
from tailrace.worker.state.expiry import (
    NO_HASHES,
    SWEEPS_PER_TTL,
    ExpiredKeys,
    KeyTimer,
    KeyTimes,
    expiry_of,
    hashes_of_group,
)
from tailrace.worker.state.table import StateTable, is_among

HELD_ROWS = 16 * MAX_BATCH_ROWS
HELD_BATCHES = 4096


@dataclass(frozen=True)
class Keyed:
    """Changes, grouped by their first `key_count` columns."""

    changes: Changes
    key_count: int

    @cached_property
    def groups(self) -> kernels.Labels:
        return kernels.group(self.changes.columns[: self.key_count], len(self.changes))

    @cached_property
    def keys(self) -> list[pa.Array]:
        """The distinct keys, as columns with one row for each group."""
        members = self.groups.members()
        return [take(column, members) for column in self.changes.columns[: self.key_count]]


class BatchingOperator(Operator):
    """A keyed operator that buffers its input, and applies it in large batches.

    A subclass opens its tables in `__init__`, after calling this class's, and implements `apply`.
    The buffer is applied when it is full and at every barrier, so a checkpoint never lacks buffered
    rows. A watermark does not flush it: a subclass that goes by event time, or whose output a
    window may follow, calls `flush` first in `on_watermark`.

    State TTL needs no code in a subclass. If the plan gives the node one, this class records when
    each key was last seen, and removes expired keys from each table that has no `time_column`. Each
    such table must have the shuffle's keys as its key. If the plan says to retract an expired key's
    rows, they are taken from `whole_result`.
    """

    def __init__(self, node: Node, context: Context) -> None:
        self._schema = schema_from_bytes(node.schema)
        self._is_weighted = [each.updating for each in context.inputs]
        self._held: list[list[pa.RecordBatch]] = [[] for _ in context.inputs]
        self._held_rows = self._held_bytes = 0
        self._most_held_bytes = context.held_bytes
        self._condensing = Shrinking(skip_count=3)
        self._store, self._state_name = context.store, node.state.name
        self._ports = {table.part: table.port for table in node.state.spec.tables}
        self._hashed_count = len(node.inputs[0].keys)
        self._expiry = expiry_of(node, context.plan)
        self._ttl_us = min(filter(None, self._expiry.ttl_us), default=0)
        self._first_held_us = self._last_held_us = 0
        # Under the TTL of release 0.1.0, an operator forgot rows that could still be retracted.
        self._lacks_rows = (
            any(self._is_weighted)
            and not node.state.spec.retracts_by_key
            and context.store.has_restored(node.state.name, EARLIER_TIMES)
        )

    @abstractmethod
    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        """Update the state with at least one change, and return the output, usually from `emit`.

        The changes of one sender are in the order in which it sent them. Append-only rows have the
        weight 1.
        """

    def condensed(self, batches: list[pa.RecordBatch]) -> pa.RecordBatch | None:
        """Fewer rows with the same effect as a full buffer, if the operator can make such rows.

        They go on waiting, so that a key which keeps changing reaches the tables only at a barrier.
        """
        return None

    def settle(self) -> None:
        """Called once all input is applied, at a barrier and at the end of input.

        Override it to write to a table, reject or fail on whatever is held only in memory.
        """

    @property
    def holds_rows(self) -> bool:
        return any(self._held)

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        now_us = time.time_ns() // 1000
        if self._ttl_us and now_us - self._first_held_us > self._ttl_us // SWEEPS_PER_TTL:
            yield from self.flush(is_consistent=False)  # Or a key could outlive its TTL by waiting.
        self._first_held_us = self._first_held_us if self.holds_rows else now_us
        self._last_held_us = now_us
        held = self._held[rows.port]
        held.append(rows.batch)
        self._held_rows += rows.batch.num_rows
        self._held_bytes += rows.batch.nbytes
        is_much = self._held_rows >= HELD_ROWS or self._held_bytes >= self._most_held_bytes
        if (is_much or len(held) >= HELD_BATCHES) and not self._condense(held):
            yield from self.flush(is_consistent=False)

    def _condense(self, held: list[pa.RecordBatch]) -> bool:
        """Try to make room in the buffer. What is left has an allowance of its own."""
        if not self._condensing.is_due() or (rows := self.condensed(held)) is None:
            return False
        has_paid = self._condensing.note(sum(map(len, held)), rows.num_rows)
        held[:] = [rows]
        self._held_rows = self._held_bytes = 0
        return has_paid and rows.nbytes <= self._most_held_bytes

    def flush(self, *, is_consistent: bool) -> Iterator[Rows]:
        timer, held_keys = self._timer, self._held_keys
        if timer and not self._expiry.group:
            now_us = self._first_held_us if self.holds_rows else time.time_ns() // 1000
            yield from self._sweep(timer, now_us)
        self._held_rows = self._held_bytes = 0
        for port in self._ports_in_turn([sum(map(len, held)) for held in self._held]):
            if batches := self._held[port]:
                self._held[port] = []
                changes = Changes.of(joined(batches), weighted=self._is_weighted[port])
                batches.clear()
                if timer:
                    timer.touch(Keyed(changes, self._hashed_count).keys, self._last_held_us)
                if held_keys:
                    changes = self._without_lost(held_keys, port, changes)
                if len(changes):
                    yield from self.apply(port, changes)
        if is_consistent:
            self.settle()

    def _ports_in_turn(self, row_counts: list[int]) -> Iterable[int]:
        """The order in which to apply the ports' buffers, which hold this many rows."""
        # The right side first, so that a left row is not emitted as unmatched only to be retracted.
        return reversed(range(len(row_counts)))

    def expire(self, expired: set[ExpiredKeys]) -> Iterator[Rows]:
        if not (group := self._expiry.group):
            return
        if self._timer:
            hashes = yield from self._sweep(self._timer, time.time_ns() // 1000)
            if len(hashes):
                expired.add(ExpiredKeys(group, hashes.tobytes()))
        elif len(hashes := hashes_of_group(expired, group)):
            tables = [table for table, _ in self._expiring_tables()]
            tables += [self._held_keys.table] if self._held_keys else []
            yield from self._forget(tables, hashes, self._expiry.key)

    def emit(self, changes: Changes) -> Iterator[Rows]:
        """Turn changes into output batches with the node's schema."""
        return in_batches(changes.to_batch(self._schema)) if len(changes) else iter(())

    @cached_property
    def _timer(self) -> KeyTimer | None:
        """The timer of this node's own TTL. Made on first use, when the tables are open."""
        tables = [table for table, ttl_us in self._expiring_tables() if ttl_us]
        if not tables:
            return None
        layout = tables[0].layout
        key_types = layout.schema.types[: layout.key_count]
        timer = KeyTimer(self._store, self._state_name, key_types, self._expiry)
        # One side of a join may have got its TTL later than the other.
        if not timer.table.size_bytes or len(self._expiry.ttl_us) > 1:
            timer.adopt(tables)
        return timer

    @cached_property
    def _held_keys(self) -> KeyTimes | None:
        """For state from which release 0.1.0's TTL removed rows: the keys that it still has."""
        if not self._lacks_rows:
            return None
        layout = self._expiring_tables()[0][0].layout
        key_types = layout.schema.types[: layout.key_count]
        return KeyTimes(self._store, self._state_name, EARLIER_TIMES, key_types)

    def _expiring_tables(self) -> list[tuple[StateTable, int]]:
        """The tables that a TTL applies to, each with its TTL. The others expire by event time."""
        ttls_us = self._expiry.ttl_us or [0]
        return [
            (table, ttls_us[-1 if self._ports[part] else 0])
            for part, table in self._store.tables_of(self._state_name).items()
            if table.layout.time_column is None and part in self._ports
        ]

    def _sweep(self, timer: KeyTimer, now_us: int) -> Generator[Rows, None, Hashes]:
        """Forget the keys that are due. Returns the hashes of those that are gone altogether."""
        due = timer.sweep(now_us)
        for ttl_us, hashes in due.items():
            tables = [table for table, own_us in self._expiring_tables() if own_us == ttl_us]
            yield from self._forget(tables, hashes, range(self._hashed_count))
        return due.get(max(self._expiry.ttl_us), NO_HASHES)

    def _forget(
        self, tables: Sequence[StateTable], hashes: Hashes, key: Sequence[int]
    ) -> Iterator[Rows]:
        if self._expiry.retracts:
            for part in tables[0].partition(times.BEGINNING, times.END, PASS_ROWS):
                for rows in self.whole_result(part):
                    result = Changes.of(rows.batch, weighted=True)
                    own = hash_keys([result.columns[place] for place in key], len(result))
                    yield from self.emit(-result.where(is_among(own, hashes)))
        for table in tables:
            table.remove(hashes, key)

    def _without_lost(self, held: KeyTimes, port: int, changes: Changes) -> Changes:
        """The changes, less the retractions of keys that the state has lost."""
        if self._is_weighted[port]:
            changes = changes.net()
            is_held = held.knows(changes.columns[: self._hashed_count])
            changes = changes.where((changes.weights > 0) | is_held)
        held.touch(Keyed(changes, self._hashed_count).keys, self._last_held_us)
        return changes
