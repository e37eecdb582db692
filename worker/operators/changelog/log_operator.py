"""The base of operators that apply a database's changelog, with truncates and early changes."""

import itertools
import time
from abc import abstractmethod
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.changes.revisions import NO_PARTITION, Flag, Revisions
from tailrace.dataflow.errors import RowError
from tailrace.dataflow.kernels.buffers import Int64s, column_of, numbers
from tailrace.dataflow.plan.schemas import schema_from_bytes
from tailrace.dataflow.times import END
from tailrace.protos.plan_pb2 import CdcMaterializer, Node, Revising, Source
from tailrace.worker.operators.base import Context, Rows
from tailrace.worker.operators.batching import BatchingOperator
from tailrace.worker.rejects.policy import show_row
from tailrace.worker.state.layout import Layout, by_place
from tailrace.worker.state.table import StateTable

# A stamp is a column of an array with these rows. Between partitions, a truncate is placed by
# the last three in this order: it often shares its record's millisecond with other changes.
STAMP_FIELDS = ("partition", "captured_ns", "position", "logged_us")
PARTITION, CAPTURED, POSITION, LOGGED = range(4)
UNKNOWN_ROWS = (
    "It is a truncate, and the table's rows from before its columns were last edited, or from an "
    "earlier release, were not stored"
)
TIED_WITH_TRUNCATE = (
    "It has the same timestamp as a truncate in another partition, so their order is unknown"
)

PATIENCE_SECONDS = 15.0


def stamps_of(changes: Changes) -> Int64s:
    """The stamps that place changes in their log: an array with a row for each STAMP_FIELDS."""
    revisions = Revisions(changes.columns[-1])
    return np.stack([revisions[name] for name in STAMP_FIELDS])


def order_against(stamps: Int64s, other: Int64s) -> Int64s:
    """Compare stamps with another: -1 if before it, 1 if after it, and 0 if nothing tells."""
    order = np.zeros(stamps.shape[1], np.int64)
    for row in (LOGGED, POSITION, CAPTURED):
        differs = (stamps[row] != other[row]) & (stamps[row] != 0) & (other[row] != 0)
        order[differs] = np.where(stamps[row] > other[row], 1, -1)[differs]
    return order


class LatestStamps:
    """Stores a stamp for each partition. Every subtask sees the same ones, and one saves them."""

    def __init__(self, node: Node, context: Context, part: str) -> None:
        layout = Layout(by_place([pa.int64()] * len(STAMP_FIELDS), weighted=True), key_count=0)
        self._table: StateTable = context.store.table(node.state.name, layout, part)
        self._stores = context.store.holds_unkeyed_rows
        restored = context.store.restored_rows(node.state.name, layout, part)
        stored = np.stack([numbers(column) for column in restored.columns[:-1]])
        self.by_partition = {int(stamp[PARTITION]): stamp for stamp in stored.T}

    def note(self, stamp: Int64s) -> None:
        old = self.by_partition.get(int(stamp[PARTITION]))
        stamps = np.stack([stamp] if old is None else [stamp, old], axis=1)
        columns = [column_of(np.ascontiguousarray(row), pa.int64()) for row in stamps]
        rows = Changes(columns, np.array([1, -1])[: stamps.shape[1]])
        if self._stores:
            self._table.add(rows)
        self.by_partition[int(stamp[PARTITION])] = stamp.copy()


class LogOperator(BatchingOperator):
    """Applies changes whose last column is their revision, in the stretches between truncates."""

    def __init__(self, node: Node, spec: Revising, context: Context, key_count: int = 0) -> None:
        super().__init__(node, context)
        self._pending = PendingChanges(node, spec, context, key_count)
        self._truncates = LatestStamps(node, context, "truncates")

    @abstractmethod
    def _change(self, waiting: Changes, arrived: Changes) -> Iterator[Rows]:
        """Apply changes that are no truncates. Either part may be empty."""

    @abstractmethod
    def _truncate(self, truncate: Changes) -> Iterator[Rows]:
        """Remove the rows that came before this one change."""

    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        is_truncate = Revisions(changes.columns[-1]).has(Flag.TRUNCATE)
        cuts = np.flatnonzero(is_truncate[1:] | is_truncate[:-1]) + 1
        for start, end in itertools.pairwise([0, *cuts.tolist(), len(changes)]):
            part = Changes(
                [each[start:end] for each in changes.columns], changes.weights[start:end]
            )
            waiting = self._pending.release(part)
            if is_truncate[start]:
                yield from self._truncate(part)
                if (stamp := stamps_of(part)[:, 0])[PARTITION] != NO_PARTITION:
                    self._truncates.note(stamp)
                waiting = waiting.where(stamps_of(waiting)[PARTITION] != stamp[PARTITION])
                part = part.take(np.arange(0))
            waiting, part = self._since_truncates(waiting), self._since_truncates(part)
            if len(waiting) or len(part):
                yield from self._change(waiting, part)

    def settle(self) -> None:
        self._pending.settle(is_final=False)

    def on_watermark(self, time_us: int) -> Iterator[Rows]:
        if time_us == END:
            self._pending.settle(is_final=True)
        return iter(())

    def _overtaken(self, changes: Changes) -> None:
        """Called with the changes that are dropped because a later truncate came first."""

    def _refuse(self, changes: Changes, reason: str) -> None:
        if len(changes):
            self._pending.refuse(changes, pa.repeat(reason, len(changes)))

    def _since_truncates(self, changes: Changes) -> Changes:
        """Drop the changes that a truncate in another partition has overtaken."""
        if not self._truncates.by_partition:
            return changes
        stamps, order = stamps_of(changes), np.ones(len(changes), np.int64)
        for partition, truncate in self._truncates.by_partition.items():
            own = stamps[PARTITION] == partition
            order = np.minimum(order, np.where(own, 1, order_against(stamps, truncate)))
        is_tied = (order == 0) & (changes.weights > 0)
        self._refuse(changes.where(is_tied), TIED_WITH_TRUNCATE)
        self._overtaken(changes.where(order < 0))
        return changes.where((order >= 0) & ~is_tied)


class PendingChanges:
    """Holds changes that cannot be applied yet, and then treats them as bad data.

    A change from a partitioned log waits, because the one that it follows may still be unread in
    another partition. It is refused once nothing older has come for a while, or the input ends.
    """

    def __init__(self, node: Node, spec: Revising, context: Context, key_count: int) -> None:
        self._spec, self._context = spec, context
        self._names = schema_from_bytes(node.schema).names[:-1]
        # After the row and its revision: the reason, its place in the queue, and its own weight.
        kinds = [*context.input_types(), pa.string(), pa.int64(), pa.int64()]
        layout = Layout(by_place(kinds, weighted=True), key_count)
        self._table = context.store.table(node.state.name, layout, "waiting")
        self._saved = Changes.of(self._table.scan(), weighted=True)
        *columns, self._reasons, _, weights = self._saved.take(
            np.argsort(numbers(self._saved.columns[-2]))
        ).columns
        self._waiting = Changes(columns, numbers(weights))
        self._is_saved, self._waiting_since = True, time.monotonic()

    def release(self, arrived: Changes) -> Changes:
        """The waiting changes, in order, to be tried again with those that have arrived."""
        waiting = self._waiting
        if not len(waiting) or _logged(arrived).min() <= _logged(waiting).max():
            self._waiting_since = time.monotonic()
        if len(waiting):
            self._wait(waiting.take(np.arange(0)), self._reasons[:0])
        return waiting

    def add(self, changes: Changes, reasons: pa.Array) -> None:
        if not len(changes):
            return
        if Revisions(changes.columns[-1])["partition"][0] == NO_PARTITION:
            self.refuse(changes, reasons)
        else:
            waiting = Changes.together(self._waiting, changes)
            self._wait(waiting, pa.concat_arrays([self._reasons, reasons]))

    def settle(self, *, is_final: bool) -> None:
        """Refuse those that have waited long enough, and store the others for a checkpoint."""
        waiting = self._waiting
        if len(waiting) and (is_final or time.monotonic() - self._waiting_since > PATIENCE_SECONDS):
            self.refuse(waiting, self._reasons)
            self._wait(waiting := waiting.take(np.arange(0)), self._reasons[:0])
        if not self._is_saved:
            marks = (
                column_of(each, pa.int64()) for each in (np.arange(len(waiting)), waiting.weights)
            )
            rows = Changes([*waiting.columns, self._reasons, *marks], np.ones_like(waiting.weights))
            difference = Changes.together(-self._saved, rows)
            self._table.add(difference)
            self._saved, self._is_saved = rows, True

    def refuse(self, changes: Changes, reasons: pa.Array) -> None:
        rows = pa.record_batch(list(changes.columns[: len(self._names)]), self._names)
        if not self._names:  # The query reads no column.
            rows = pa.record_batch({"weight": changes.weights})
        advice = "To go on without it, give the table bad_data = 'reject'"
        fail_or_reject(self._spec, self._context, rows, reasons, advice)

    def _wait(self, changes: Changes, reasons: pa.Array) -> None:
        self._waiting, self._reasons, self._is_saved = changes, reasons, False


def fail_or_reject(
    spec: Revising | CdcMaterializer,
    context: Context,
    rows: pa.RecordBatch,
    reasons: pa.Array,
    advice: str,
) -> None:
    """Treat changes that cannot be applied as their table's `bad_data` says."""
    if spec.bad_data == Source.FAIL:
        raise RowError(
            f"A change of table {spec.table} cannot be applied. {reasons[0]}.\n"
            f"  The row: {show_row(rows)}\n  {advice}."
        )
    context.reject("bad_data", rows, reasons)


def _logged(changes: Changes) -> Int64s:
    return Revisions(changes.columns[-1])["logged_us"]
