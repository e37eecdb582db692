"""The interface between an operator and the task that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.connectors import Source
from tailrace.dataflow import times
from tailrace.dataflow.kernels.buffers import Int64s
from tailrace.dataflow.kernels.hashing import HashRange
from tailrace.dataflow.kernels.rows import Order
from tailrace.dataflow.plan.queries import fields_of
from tailrace.dataflow.plan.schemas import schema_from_bytes
from tailrace.protos.checkpoint_pb2 import StateSnapshot
from tailrace.protos.plan_pb2 import ConnectorTable, Node, Plan, SortOrder
from tailrace.worker.rejects.policy import Origin
from tailrace.worker.state.expiry import ExpiredKeys
from tailrace.worker.state.limits import Limits
from tailrace.worker.state.store import StateStore
from tailrace.worker.state.table import StateTable

# Operators cut what they emit to about this size, so that memory does not follow their fan-out.
MAX_BATCH_ROWS = 65_536

# What a watermark makes due is read in passes of about this many rows.
PASS_ROWS = 4 * MAX_BATCH_ROWS


@dataclass(frozen=True)
class Rows:
    """A batch on its way to an operator. If it is updating, its last column is the weight."""

    batch: pa.RecordBatch
    origin: Origin | None = None
    """The source record behind each row. It is known up to the first aggregate or shuffle."""
    port: int = 0

    def take(self, indices: Int64s) -> "Rows":
        # Arrow's take loses the length of a batch with no columns.
        batch = (
            self.batch.take(indices)
            if self.batch.num_columns
            else self.batch.slice(0, len(indices))
        )
        return Rows(batch, self.origin and self.origin.take(indices))

    def without(self, indices: Int64s) -> "Rows":
        return self.take(np.delete(np.arange(self.batch.num_rows), indices))

    def without_bad(self, bad: Int64s, details: pa.Array) -> "Rows":
        """Hand the rows numbered `bad` to their table's `bad_data` policy, and return the rest."""
        assert self.origin is not None
        self.origin.reject_bad(bad, details)
        return self.without(bad)


class Operator(ABC):
    """The code of one plan node in one task. It only computes: the task does all I/O.

    One thread makes every call, and runs each returned iterator to its end before its next call to
    this operator. The calls come in this order:

    1. The constructor opens all state tables, with `context.store.table`. After a restore they
       already hold this subtask's keys, at any parallelism.
    2. `on_rows`, `on_watermark` and `flush(is_consistent=False)`, in any order.
    3. At each barrier: `flush(is_consistent=True)`, `expire`, and perhaps `on_caught_up`. The task
       then snapshots the state tables, and goes back to step 2.
    4. At the end of input: `flush(is_consistent=True)`, then `on_watermark(END)`. Barriers still
       follow, and a later run may bring more rows.
    5. `close`.

    A checkpoint holds the state tables and nothing else. Attributes are lost at a restart, so there
    is no snapshot or restore method. Only an operator that gets its rows by key may keep state.

    Most stateful operators extend `BatchingOperator`, which also implements state TTL.
    """

    prefers_few_watermarks = False
    """A watermark costs it much for each key with rows due, so a backlog should bring fewer."""

    @abstractmethod
    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        """Process a batch of at least one row. The net result must not depend on batch sizes."""

    @property
    def holds_rows(self) -> bool:
        """Whether rows are buffered in memory, so that `flush` has something to do."""
        return False

    def flush(self, *, is_consistent: bool) -> Iterator[Rows]:
        """Process the rows that are buffered in memory. A checkpoint does not save those.

        `is_consistent` is true at a barrier and at the end of input, when every operator upstream
        has flushed. At other times the input may be halfway through an update.
        """
        return iter(())

    def expire(self, expired: set[ExpiredKeys]) -> Iterator[Rows]:
        """Apply state TTL at a barrier: forget the keys in `expired`, or add keys to it.

        The barrier carries the set downstream, so that a group of operators forgets a key together.
        """
        return iter(())

    def on_caught_up(self) -> None:
        """Called at a barrier, unless some source upstream has a backlog."""

    def on_watermark(self, time_us: int) -> Iterator[Rows]:
        """Emit the results that have become final, and forget their state.

        Watermarks only grow within an attempt, but may start lower than where the last one ended.
        """
        return iter(())

    def whole_result(self, hashes: HashRange) -> Iterator[Rows]:
        """Emit the net of all earlier output for the keys in a hash range, from state alone.

        After an edit or a rewind, a `Correction` calls it on a copy of the restored state. A TTL
        that retracts calls it too. It must change nothing. Required if the spec sets
        `holds_result`.
        """
        raise NotImplementedError(type(self).__name__)

    def current_rows(self) -> Iterator[list[pa.Array]]:
        """Each group's result so far, for `tailrace state`. Required if the spec has `groups`."""
        raise NotImplementedError(type(self).__name__)

    def close(self) -> None:
        """Release connections and the like. State tables need no closing."""


@dataclass(frozen=True)
class Context:
    """What an operator is built with, besides its node."""

    plan: Plan
    inputs: Sequence[Node]
    """For each port, a node that feeds it."""
    store: StateStore
    restored: Sequence[StateSnapshot]
    reject: Callable[[str, pa.RecordBatch, pa.Array], None]
    """Keeps rows whose source record is not known, given a reason and details for each."""
    source_of: Callable[[ConnectorTable], Source[Any]]
    """Builds a table to look up, with its runtime."""
    held_bytes: int = Limits.held_bytes
    report_limit: Callable[[], None] = lambda: None
    """Tells the controller that this node has all the rows that it will pass on."""
    is_scheduled: bool = False
    staged_bytes: int = 0
    """How much of a backlog it may gather. 0 if a later step is too slow for such a burst."""

    def input_schema(self, port: int = 0) -> pa.Schema:
        """The schema of a port's batches, with the weight if they are updating."""
        return schema_from_bytes(self.inputs[port].schema)

    def input_types(self, port: int = 0) -> list[pa.DataType]:
        """The types of a port's columns, without the weight."""
        return [field.type for field in fields_of(self.inputs[port])]


def in_batches(batch: pa.RecordBatch) -> Iterator[Rows]:
    """Cut a batch into pieces of at most MAX_BATCH_ROWS rows."""
    for start in range(0, batch.num_rows, MAX_BATCH_ROWS):
        yield Rows(batch.slice(start, MAX_BATCH_ROWS))


def orders_of(stored: Iterable[SortOrder]) -> tuple[Order, ...]:
    """Convert a plan's sort orders to those that the kernels take."""
    return tuple(Order(each.descending, each.nulls_first) for each in stored)


def rows_before(table: StateTable, end_us: int) -> Iterator[pa.RecordBatch]:
    """Read a table's rows with a time before `end_us`, about PASS_ROWS at a time.

    A key's rows come in order of time, and those with one time come in one batch.
    """
    start_us = table.next_time(times.BEGINNING)
    while start_us < end_us:
        stop_us, parts = longest_stretch(table, start_us, end_us)
        for hashes in parts:
            if (rows := table.scan(start_us, stop_us, hashes)).num_rows:
                yield rows
        start_us = table.next_time(stop_us)


def longest_stretch(table: StateTable, start_us: int, end_us: int) -> tuple[int, list[HashRange]]:
    """How far towards `end_us` to read a table next, and in which hash ranges.

    The stretch is as long as hot keys allow, so that each key is in few passes.
    """
    for pass_count in (16, 4, 1):
        stop_us = table.time_after(start_us, pass_count * PASS_ROWS)
        stop_us = min(max(stop_us, start_us + 1), end_us)
        parts = table.partition(start_us, stop_us, PASS_ROWS)
        sizes = (table.count_rows(start_us, stop_us, hashes) for hashes in parts)
        if len(parts) == 1 or max(sizes) <= 2 * PASS_ROWS:
            break
    return stop_us, parts


Build = Callable[[Node, Context], Operator]
"""Makes the operator for a node. An operator's class is usually one."""
