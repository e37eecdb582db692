"""Materialises a changelog table that has no key, so that every retraction can be checked."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.changes.revisions import NO_PARTITION, Flag, Revisions
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Bools, Int64s, column_of, numbers, take
from tailrace.dataflow.kernels.hashing import HashRange
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.base import MAX_BATCH_ROWS, Context, Rows
from tailrace.worker.operators.changelog.log_operator import (
    PARTITION,
    POSITION,
    STAMP_FIELDS,
    UNKNOWN_ROWS,
    LatestStamps,
    LogOperator,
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
_COPIED_AGAIN = (
    "It is from a later snapshot, and the table holds such a row already, so it would count twice. "
    f"{_DECLARE_A_KEY}"
)
_OVERTAKEN = f"It is a truncate, and later changes in other partitions came first. {_DECLARE_A_KEY}"

_ENDED = -1


class KeylessMaterializer(LogOperator):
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
        self._furthest = LatestStamps(node, context, "furthest")
        self._snapshots = FirstSnapshots(node, context)

    def whole_result(self, hashes: HashRange) -> Iterator[Rows]:
        stored = Changes.of(self._rows.scan(hashes=hashes), weighted=True)
        return self.emit(Changes(stored.columns[1:], stored.weights))

    def _change(self, waiting: Changes, arrived: Changes) -> Iterator[Rows]:
        if len(arrived):
            self._note_newest(arrived)
            arrived = self._without_repeats(arrived)
        is_later_copy = self._snapshots.later_rows(Revisions(arrived.columns[-1]))
        changes = Changes.together(arrived, waiting)
        if not len(changes):
            return iter(())
        columns = [changes.columns[-1].field("row_id"), *changes.columns[:-1]]
        groups = kernels.group_wide(columns, len(changes))
        rows = [take(column, groups.members()) for column in columns]
        owners, found = self._rows.seek(rows, groups.count)
        held = np.zeros(groups.count, np.int64)
        held[owners] = numbers(found.columns[-1])
        is_unmatched, had_row = _checked(groups, held, changes.weights)
        is_doubled = had_row & np.append(is_later_copy, np.zeros(len(waiting), np.bool_))
        if is_doubled.any():
            self._refuse(changes.where(is_doubled), _COPIED_AGAIN)
            changes = changes.where(~is_doubled)
            groups = replace(groups, labels=groups.labels[~is_doubled])
            is_unmatched, _ = _checked(groups, held, changes.weights)
        gains = groups.reduce(np.add, changes.weights * ~is_unmatched, 0)
        self._rows.add(Changes(rows, gains).weighing(gains))
        if not self._is_partial:  # Or it may retract a row from before this state began.
            unmatched = changes.where(is_unmatched)
            self._pending.add(unmatched, pa.repeat(_UNMATCHED, len(unmatched)))
            changes = changes.where(~is_unmatched)
        return self.emit(Changes(changes.columns[:-1], changes.weights))

    def _without_repeats(self, changes: Changes) -> Changes:
        revisions = Revisions(changes.columns[-1])
        known = np.flatnonzero(revisions["event_id"])
        if not len(known):
            return changes
        earliest_us = int(revisions["captured_ns"][known].min()) // 1000
        self._events.expire_before(earliest_us - _EVENTS_KEPT_US)
        places = 2 * revisions["position"][known] + (changes.weights[known] > 0)
        is_new = self._pass_furthest(places)
        self._note_events(revisions, known[is_new])
        if not len(known := known[~is_new]):
            return changes
        ids, captured_ns = revisions["event_id"][known], revisions["captured_ns"][known]
        distinct, firsts, labels = np.unique(ids, return_index=True, return_inverse=True)
        owners, found = self._events.seek([column_of(distinct, pa.int64())], len(distinct))
        first_ns = captured_ns[firsts]
        first_ns[owners] = numbers(found.column(1))
        is_first = np.zeros(len(known), np.bool_)
        is_first[np.delete(firsts, owners)] = True
        self._note_events(revisions, known[is_first])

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

    def _pass_furthest(self, places: Int64s) -> Bools:
        """Which of these places in the log are beyond all earlier ones, and so no repeats."""
        stamp = self._furthest.by_partition.get(0, np.zeros(len(STAMP_FIELDS), np.int64)).copy()
        furthest = np.maximum.accumulate(np.append(stamp[POSITION], places))
        stamp[POSITION] = furthest[-1]
        self._furthest.note(stamp)
        is_beyond: Bools = places > furthest[:-1]
        return is_beyond

    def _note_events(self, revisions: Revisions, rows: Int64s) -> None:
        ids, captured_ns = revisions["event_id"][rows], revisions["captured_ns"][rows]
        marks = [column_of(each, pa.int64()) for each in (ids, captured_ns)]
        seen = [*marks, column_of(captured_ns // 1000, _TIME)]
        self._events.insert(pa.record_batch(seen, schema=self._events.layout.schema))

    def _note_newest(self, changes: Changes) -> None:
        if Revisions(changes.columns[-1])["partition"][0] == NO_PARTITION:
            return
        stamps = stamps_of(changes)[:, ::-1]
        for last in np.unique(stamps[PARTITION], return_index=True)[1]:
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
            reason = f"{UNKNOWN_ROWS}. {_DECLARE_A_KEY}" if self._is_partial else _OVERTAKEN
            self._refuse(truncate, reason)
            return
        self._snapshots.clear()
        for batch in self._rows.in_parts(MAX_BATCH_ROWS):
            gone = -Changes.of(batch, weighted=True)
            self._rows.add(gone)
            yield from self.emit(Changes(gone.columns[1:], gone.weights))


def _checked(groups: kernels.Labels, held: Int64s, weights: Int64s) -> tuple[Bools, Bools]:
    """The retractions that find no copy of their row left, and the changes that do find one.

    `held` says how many copies of each row there were before.
    """
    order, labels = groups.listed()
    weights = weights[order]
    totals, is_first = np.cumsum(weights), np.diff(labels, prepend=-1) > 0
    starts = np.flatnonzero(is_first)
    counts = totals - (totals - weights)[starts][np.cumsum(is_first) - 1] + held[labels]
    # Each new low below zero is one retraction too many. The steps keep the rows' lows apart.
    steps = labels * (int(np.abs(weights).sum()) + 1)
    lows = np.minimum.accumulate(np.minimum(counts, 0) - steps) + steps
    before = np.where(is_first, 0, np.roll(lows, 1))
    is_unmatched, had_row = np.empty((2, len(order)), np.bool_)
    is_unmatched[order], had_row[order] = lows < before, counts - weights > before
    return is_unmatched, had_row


class FirstSnapshots:
    """Tells the rows of a table's first snapshot from those of a later one.

    The part `snapshots` has, for each partition, the position of a first snapshot that goes on.
    That snapshot ends with its last row, or before anything that cannot belong to it.
    """

    def __init__(self, node: Node, context: Context) -> None:
        layout = Layout(by_place([pa.int64()] * 2, weighted=True), key_count=0)
        self._table = context.store.table(node.state.name, layout, "snapshots")
        partitions, positions, _ = (numbers(each).tolist() for each in self._table.scan().columns)
        self._positions: dict[int, int] = dict(zip(partitions, positions, strict=True))

    def later_rows(self, revisions: Revisions) -> Bools:
        """Which of these changes, the next in their partitions, are rows of a later snapshot."""
        is_later, partitions = revisions.has(Flag.SNAPSHOT), revisions["partition"]
        after = dict(self._positions)
        for partition in np.unique(partitions).tolist():
            if (known := self._positions.get(partition)) != _ENDED:
                rows = partitions == partition
                own = Revisions(revisions.array.filter(rows))
                is_past = np.logical_or.accumulate(own.snapshot_breaks(known))
                is_later[rows] &= is_past
                has_ended = is_past[-1] or own.has(Flag.SNAPSHOT_END)[-1]
                after[partition] = _ENDED if has_ended else int(own["position"][0])
        self._save(after)
        return is_later

    def clear(self) -> None:
        """Start again, after a truncate."""
        self._save({})

    def _save(self, positions: dict[int, int]) -> None:
        if positions != self._positions:
            for each, weight in ((self._positions, -1), (positions, 1)):
                columns = [pa.array(part, pa.int64()) for part in (each, each.values())]
                rows = Changes(columns, np.full(len(each), weight))
                self._table.add(rows)
            self._positions = positions
