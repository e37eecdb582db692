"""What the operators that apply a change log share: truncates, and changes that must wait."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.changes.revisions import NO_PARTITION, Flag, Revisions
from tailrace.dataflow.kernels.buffers import Int64s, column_of, numbers
from tailrace.dataflow.times import END
from tailrace.protos.plan_pb2 import Node, Revising
from tailrace.worker.operators.base import Context, Rows
from tailrace.worker.operators.batching import BatchingOperator
from tailrace.worker.operators.changelog.unapplied import Unapplied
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


def stamps_of(changes: Changes) -> Int64s:
    revisions = Revisions(changes.columns[-1])
    return np.stack([revisions[name] for name in STAMP_FIELDS])


def order_against(stamps: Int64s, other: Int64s) -> Int64s:
    """-1 for each stamp that is before the other, 1 after it, and 0 where nothing tells."""
    order = np.zeros(stamps.shape[1], np.int64)
    for row in (LOGGED, POSITION, CAPTURED):
        differs = (stamps[row] != other[row]) & (stamps[row] != 0) & (other[row] != 0)
        order[differs] = np.where(stamps[row] > other[row], 1, -1)[differs]
    return order


class LatestStamps:
    """A stamp for each partition. Every subtask notes the same ones, and one stores them."""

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
            self._table.insert(rows.to_batch(self._table.layout.schema))
        self.by_partition[int(stamp[PARTITION])] = stamp.copy()


class RevisingOperator(BatchingOperator):
    """Takes changes whose last column is their revision, and applies them between truncates."""

    def __init__(self, node: Node, spec: Revising, context: Context, key_count: int = 0) -> None:
        super().__init__(node, context)
        self._unapplied = Unapplied(node, spec, context, key_count)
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
            waiting = self._unapplied.release(part)
            if is_truncate[start]:
                yield from self._truncate(part)
                if (stamp := stamps_of(part)[:, 0])[PARTITION] != NO_PARTITION:
                    self._truncates.note(stamp)
                waiting = waiting.where(stamps_of(waiting)[PARTITION] != stamp[PARTITION])
                part = part.take(np.arange(0))
            waiting, part = self._since_truncates(waiting), self._since_truncates(part)
            if len(waiting) or len(part):
                yield from self._change(waiting, part)

    def flush(self, *, is_consistent: bool) -> Iterator[Rows]:
        yield from super().flush(is_consistent=is_consistent)
        if is_consistent:
            self._unapplied.settle(is_final=False)

    def on_watermark(self, time_us: int) -> Iterator[Rows]:
        if time_us == END:
            self._unapplied.settle(is_final=True)
        return iter(())

    def _overtaken(self, changes: Changes) -> None:
        """Hear of changes that are dropped because a later truncate came first."""

    def _refuse(self, changes: Changes, reason: str) -> None:
        if len(changes):
            self._unapplied.refuse(changes, pa.repeat(reason, len(changes)))

    def _since_truncates(self, changes: Changes) -> Changes:
        """Without those that a truncate in another partition has overtaken."""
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
