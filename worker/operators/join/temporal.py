"""The temporal join: each left row meets the version of its key that was current at its time."""

import logging
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tailrace.dataflow import times
from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.errors import RowError
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Int64s, as_bools, as_microseconds, column_of
from tailrace.dataflow.kernels.hashing import HashRange
from tailrace.protos import plan_pb2 as pb
from tailrace.worker.operators.base import Context, Rows, rows_before
from tailrace.worker.operators.batching import BatchingOperator, Keyed
from tailrace.worker.operators.join.pairing import Pairing, spans_by_label
from tailrace.worker.rejects.policy import show_row
from tailrace.worker.state.layout import Layout, by_place
from tailrace.worker.state.seek import Bound

logger = logging.getLogger(__name__)

_BY_TIME = (kernels.ASCENDING,)


class TemporalJoin(BatchingOperator):
    """A temporal join of append-only rows, which wait until the watermark passes their time."""

    def __init__(self, node: pb.Node, context: Context) -> None:
        super().__init__(node, context)
        key_count = len(node.join.nulls_match)
        waiting = Layout(
            by_place(context.input_types()), key_count, _BY_TIME, time_column=key_count
        )
        self._waiting = context.store.table(node.state.name, waiting, "left")
        self._versions = Versions(node, context)
        self._has_warned = False

    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        if port == 0:
            self._waiting.add(changes)
        elif len(changes := self._versions.usable(changes)):
            self._warn_if_late(int(self._versions.times_of(changes).min()))
            self._versions.add(changes, self._waiting.closed_until_us)
        return iter(())

    def on_watermark(self, time_us: int) -> Iterator[Rows]:
        yield from self.flush(is_consistent=False)
        closed_us = times.BEGINNING if time_us == times.END else time_us
        for batch in rows_before(self._waiting, time_us):
            rows = Changes.of(batch, weighted=False)
            closed_us = max(closed_us, int(self._versions.times_of(rows).max()) + 1)
            for joined in self._versions.join(rows):
                yield from self.emit(joined)
        self._waiting.closed_until_us = max(self._waiting.closed_until_us, closed_us)
        self._waiting.expire_before(closed_us)

    def _warn_if_late(self, since_us: int) -> None:
        if since_us < self._waiting.closed_until_us and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "A temporal join got a version from %s after it had joined the rows before %s. "
                "It holds for later rows only. To wait longer for versions, give their table a "
                "longer WATERMARK delay or idle_timeout.",
                times.format_time(since_us),
                times.format_time(min(self._waiting.closed_until_us, times.LATEST)),
            )


class UpdatingTemporalJoin(BatchingOperator):
    """A temporal join of updating rows, which does not wait for the watermark.

    It corrects the rows that a new version covers. So its state always gives what it has emitted,
    which a retraction has to repeat.
    """

    def __init__(self, node: pb.Node, context: Context) -> None:
        super().__init__(node, context)
        self._key_count = len(node.join.nulls_match)
        layout = Layout(by_place(context.input_types(), weighted=True), self._key_count, _BY_TIME)
        self._rows = context.store.table(node.state.name, layout, "left")
        self._versions = AllVersions(node, context)

    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        if port == 0:
            changes = changes.net()
            self._rows.add(changes)
            results = self._joined(changes)
        elif len(changes := self._versions.usable(changes)):
            covered = self._rows_since(changes)
            results = self._joined(-covered)
            self._versions.add(changes)
            results += self._joined(covered)
        else:
            results = []
        return self.emit(Changes.together(*results).net()) if results else iter(())

    def settle(self) -> None:
        self._versions.pairing.settle()

    def whole_result(self, hashes: HashRange) -> Iterator[Rows]:
        for joined in self._joined(Changes.of(self._rows.scan(hashes=hashes), weighted=True)):
            yield from self.emit(joined)

    def _joined(self, rows: Changes) -> list[Changes]:
        return list(self._versions.join(rows)) if len(rows) else []

    def _rows_since(self, versions: Changes) -> Changes:
        """Each key's rows from the earliest of these versions on."""
        keyed = Keyed(versions, self._key_count)
        since_us = keyed.groups.reduce(np.minimum, self._versions.times_of(versions), times.END)
        lower = Bound([column_of(since_us, self._rows.layout.schema.types[self._key_count])])
        _, batch = self._rows.seek(keyed.keys, keyed.groups.count, lower=lower)
        return Changes.of(batch, weighted=True)


class Versions:
    """Stores versions, and joins rows to them. It forgets those that no row can ask for again."""

    _ORDER = kernels.ASCENDING

    def __init__(self, node: pb.Node, context: Context) -> None:
        self._plan = node.join
        self._time = key_count = len(node.join.nulls_match)
        types = [context.input_types(0), context.input_types(1)]
        layout = Layout(by_place(types[1], weighted=True), key_count, (self._ORDER,))
        self._table = context.store.table(node.state.name, layout, "right")
        self.pairing = Pairing(node.join, types, context)

    def times_of(self, rows: Changes) -> Int64s:
        """The event times of either side's rows."""
        return as_microseconds(rows.columns[self._time])

    def usable(self, changes: Changes) -> Changes:
        """Keep only those of the table's changes that some row could meet."""
        can_match = self.pairing.can_match(changes.columns, len(changes))
        changes = changes.where(can_match & as_bools(changes.columns[self._time].is_valid()))
        return self._without_untimed_deletions(changes) if len(changes) else changes

    def add(self, changes: Changes, closed_us: int = times.BEGINNING) -> None:
        """Store versions. Of several with one key and time, the last to arrive counts."""
        keyed = Keyed(changes, self._time)
        probes, stored = self._read(keyed, self.times_of(changes))
        both = Changes.together(stored, changes)
        same = Keyed(both, self._time + 1).groups
        stands = np.zeros(len(both), np.bool_)
        stands[same.reduce(np.maximum, np.arange(len(both)), 0)] = True
        self._table.add(
            both.weighing(stands - (np.arange(len(both)) < len(stored)).astype(np.int64))
        )
        final_us = np.full(keyed.groups.count, max(closed_us, times.EARLIEST) - 1)
        is_left = stands[: len(stored)]
        self._prune(probes[is_left], stored.where(is_left), final_us)

    def join(self, rows: Changes) -> Iterator[Changes]:
        """The join's output for these left rows."""
        keyed = Keyed(rows, self._time)
        labels = keyed.groups.labels
        # A NULL time reads as BEGINNING, which is before every version.
        asked_us = np.maximum(self.times_of(rows), times.BEGINNING + 1)
        asked_us -= self._plan.as_of.excludes_equal_time
        probes, versions = self._read(keyed, asked_us)
        self._prune(probes, versions, keyed.groups.reduce(np.maximum, asked_us, times.BEGINNING))
        spans = spans_by_label(probes, labels)
        ends = spans.search(self.times_of(versions), asked_us, past_equal=True)
        has_version = ends > spans.starts
        if self._plan.as_of.has_deletions:
            has_version &= np.append(False, as_bools(versions.columns[-1]))[ends]
        is_matched = np.zeros(len(rows), np.bool_)
        candidates, weights = kernels.Spans(ends - has_version, ends), rows.weights
        for own, other in self.pairing.matches(
            0, rows.columns, versions.columns, candidates, (weights, versions.weights)
        ):
            is_matched[own] = True
            columns = self.pairing.paired(0, (rows.columns, own), (versions.columns, other))
            yield Changes(columns, weights[own])
        if self._plan.kind == pb.Join.LEFT:
            alone = rows.where(~is_matched)
            yield Changes(self.pairing.alone(0, alone.columns, len(alone)), alone.weights)

    def _read(self, keyed: Keyed, times_us: Int64s) -> tuple[Int64s, Changes]:
        """At least the versions that hold at these times, in order, and whose each one is."""
        upper = self._bound(keyed.groups.reduce(np.maximum, times_us, times.BEGINNING))
        probes, batch = self._table.seek(keyed.keys, keyed.groups.count, upper=upper)
        return probes, Changes.of(batch, weighted=True)

    def _prune(self, probes: Int64s, versions: Changes, final_us: Int64s) -> None:
        """Remove versions that a later one replaces before their key's `final_us`."""
        is_followed = (probes[:-1] == probes[1:]) & (
            self.times_of(versions)[1:] <= final_us[probes[1:]]
        )
        self._table.add(-versions.take(np.flatnonzero(is_followed)))

    def _bound(self, times_us: Int64s) -> Bound:
        return Bound([column_of(times_us, self._table.layout.schema.types[self._time])])

    def _without_untimed_deletions(self, changes: Changes) -> Changes:
        """The old row of an update needs no time: the new row that follows it has one."""
        if not self._plan.as_of.has_deletions:
            return changes
        exists = as_bools(changes.columns[-1])
        is_untimed = ~exists & (self.times_of(changes) == times.LATEST)
        is_same_key = ~kernels.changes(changes.columns[: self._time], len(changes))
        for row in np.flatnonzero(is_untimed & ~np.append((is_same_key & exists)[1:], False))[:1]:
            keys = changes.columns[: self._time]
            key = show_row(pa.record_batch(keys, [f"key{n}" for n in range(len(keys))]), row)
            raise RowError(
                f"The versioned table of a temporal join deletes the key {key}, but its event time "
                "cannot say when. Put its WATERMARK on a column with METADATA FROM 'source.ts_ms'."
            )
        return changes.where(~is_untimed)


class AllVersions(Versions):
    """Versions that are never forgotten, because a row of any age may still be updated.

    They are stored latest first, so that a seek finds the one that holds at a time.
    """

    _ORDER = kernels.Order(descending=True)

    def _read(self, keyed: Keyed, times_us: Int64s) -> tuple[Int64s, Changes]:
        keys, groups = keyed.keys, keyed.groups
        from_us = groups.reduce(np.minimum, times_us, times.END)
        until_us = groups.reduce(np.maximum, times_us, times.BEGINNING)
        probes, batch = self._table.seek(keys, groups.count, lower=self._bound(from_us), limit=1)
        from_us[probes] = as_microseconds(batch.column(self._time))
        lower, upper = self._bound(until_us), self._bound(from_us)
        probes, batch = self._table.seek(keys, groups.count, lower=lower, upper=upper)
        order = np.lexsort((-np.arange(len(probes)), probes))
        return probes, Changes.of(batch, weighted=True).take(order)

    def _prune(self, probes: Int64s, versions: Changes, final_us: Int64s) -> None:
        pass
