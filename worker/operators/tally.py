"""The rows of a table of changes that has no key, so that no retraction goes unchecked."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tailrace.dataflow import kernels
from tailrace.dataflow.arrays import Int64s
from tailrace.dataflow.buffers import Bools, column_of, numbers, take
from tailrace.dataflow.changelog import Changes
from tailrace.dataflow.revisions import NO_PARTITION, Flag, Revisions
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.base import MAX_BATCH_ROWS, Context, Rows
from tailrace.worker.operators.revising import (
    PARTITION,
    UNKNOWN_ROWS,
    LatestStamps,
    RevisingOperator,
    order_against,
    stamps_of,
)
from tailrace.worker.state.layout import Layout, by_place

_TIME = pa.timestamp("us")
_EVENTS_KEPT_US = 86_400_000_000
# Debezium reads the rows of one COPY record at once, and repeats events only after a restart.
_ONE_READING_NS = 1_000_000_000

_DECLARE_A_KEY = "Declare the table's PRIMARY KEY"
_UNMATCHED = (
    f"It retracts a row that the table does not hold. {_DECLARE_A_KEY}, or have the database log "
    "whole old rows (REPLICA IDENTITY FULL) and read its changes from their start"
)
_REPEATED = (
    "An equal insertion has the same place in the database's log, so it is either sent again or a "
    f"second copy of the row. {_DECLARE_A_KEY}"
)
_OVERTAKEN = f"It is a truncate, and later changes in other partitions came first. {_DECLARE_A_KEY}"


class Tally(RevisingOperator):
    """Passes changes on in order, without repeated events and retractions of rows it does not hold.

    It stores each row with its count, and in the part `events` the ids of the last day's events.
    """

    def __init__(self, node: Node, context: Context) -> None:
        super().__init__(node, node.tally.revising, context)
        self._is_partial, name = node.tally.is_partial, node.state.name
        kinds = [pa.int64(), *context.input_types()[:-1]]
        self._rows = context.store.table(name, Layout(by_place(kinds, weighted=True), len(kinds)))
        layout = Layout(by_place([pa.int64(), pa.int64(), _TIME]), key_count=1, time_column=2)
        self._events = context.store.table(name, layout, "events")
        self._newest = LatestStamps(node, context, "newest")

    def _change(self, waiting: Changes, arrived: Changes) -> Iterator[Rows]:
        if len(arrived):
            self._note_newest(arrived)
            arrived = self._without_repeats(arrived)
        changes = Changes.together(arrived, waiting)
        if not len(changes):
            return iter(())
        columns = [changes.columns[-1].field("row_id"), *changes.columns[:-1]]
        groups = kernels.group(columns, len(changes))
        rows = [take(column, groups.members()) for column in columns]
        owners, found = self._rows.seek(rows, groups.count)
        held = np.zeros(groups.count, np.int64)
        held[owners] = numbers(found.columns[-1])
        is_unmatched = _unmatched(groups, held, changes.weights)
        gains = groups.reduce(np.add, changes.weights * ~is_unmatched, 0)
        self._rows.insert(Changes(rows, gains).weighing(gains).to_batch(self._rows.layout.schema))
        if not self._is_partial:  # Or it may retract a row from before this state began.
            unmatched = changes.where(is_unmatched)
            self._unapplied.add(unmatched, pa.repeat(_UNMATCHED, len(unmatched)))
            changes = changes.where(~is_unmatched)
        return self.emit(Changes(changes.columns[:-1], changes.weights))

    def _without_repeats(self, changes: Changes) -> Changes:
        revisions = Revisions(changes.columns[-1])
        known = np.flatnonzero(revisions["event_id"])
        if not len(known):
            return changes
        ids, captured_ns = revisions["event_id"][known], revisions["captured_ns"][known]
        distinct, firsts, labels = np.unique(ids, return_index=True, return_inverse=True)
        owners, found = self._events.seek([column_of(distinct, pa.int64())], len(distinct))
        first_ns = captured_ns[firsts]
        first_ns[owners] = numbers(found.column(1))
        is_first = np.zeros(len(known), np.bool_)
        is_first[np.delete(firsts, owners)] = True
        new_ns = captured_ns[is_first]
        marks = [column_of(each, pa.int64()) for each in (ids[is_first], new_ns)]
        seen = [*marks, column_of(new_ns // 1000, _TIME)]
        self._events.insert(pa.record_batch(seen, schema=self._events.layout.schema))
        self._events.expire_before(int(captured_ns.min()) // 1000 - _EVENTS_KEPT_US)

        gaps_ns = np.abs(captured_ns - first_ns[labels])
        may_be_copy = gaps_ns < _ONE_READING_NS
        # A clock that counts milliseconds cannot tell two copies from one line written twice.
        is_coarse = (captured_ns % 10**6 == 0) & (first_ns[labels] % 10**6 == 0)
        doubted = known[
            ~is_first & may_be_copy & is_coarse & revisions.has(Flag.SHARES_POSITION)[known]
        ]
        self._refuse(changes.take(doubted), _REPEATED)
        is_kept = np.ones(len(changes), np.bool_)
        is_kept[known] = is_first | (may_be_copy & ~is_coarse & (gaps_ns > 0))
        return changes.where(is_kept)

    def _note_newest(self, changes: Changes) -> None:
        stamps = stamps_of(changes)[:, ::-1]
        partitions, lasts = np.unique(stamps[PARTITION], return_index=True)
        for last in lasts[partitions != NO_PARTITION]:
            self._newest.note(stamps[:, last])

    def _truncate(self, truncate: Changes) -> Iterator[Rows]:
        if not len(self._without_repeats(truncate)):
            return
        stamp = stamps_of(truncate)[:, 0]
        is_overtaken = any(
            partition != stamp[PARTITION] and order_against(newest[:, None], stamp)[0] >= 0
            for partition, newest in self._newest.by_partition.items()
        )
        if self._is_partial or is_overtaken:
            self._refuse(
                truncate, f"{UNKNOWN_ROWS}. {_DECLARE_A_KEY}" if self._is_partial else _OVERTAKEN
            )
            return
        for batch in self._rows.in_parts(MAX_BATCH_ROWS):
            gone = -Changes.of(batch, weighted=True)
            self._rows.insert(gone.to_batch(self._rows.layout.schema))
            yield from self.emit(Changes(gone.columns[1:], gone.weights))


def _unmatched(groups: kernels.Labels, held: Int64s, weights: Int64s) -> Bools:
    """The retractions that find no copy of their row left, given how many were held before."""
    order, labels = groups.listed()
    totals = np.cumsum(weights[order])
    starts = np.flatnonzero(np.diff(labels, prepend=-1))
    counts = totals - (totals - weights[order])[starts][labels] + held[labels]
    # Each new low below zero is one retraction too many. The steps keep the rows' lows apart.
    steps = labels * (int(np.abs(weights).sum()) + 1)
    lows = np.minimum.accumulate(np.minimum(counts, 0) - steps) + steps
    before = np.append(0, lows[:-1])
    before[starts] = 0
    is_unmatched = np.empty(len(order), np.bool_)
    is_unmatched[order] = lows < before
    return is_unmatched
