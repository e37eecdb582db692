"""The versions of a temporal join's table: each key's rows, by the time from which they hold."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tailrace.connectors.formats.value_text import reject_json
from tailrace.dataflow import times
from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.errors import RowError
from tailrace.dataflow.kernels import buffers
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Int64s, as_microseconds, column_of
from tailrace.dataflow.text import shorten
from tailrace.protos import plan_pb2 as pb
from tailrace.worker.operators.base import Context
from tailrace.worker.operators.batching import Keyed
from tailrace.worker.operators.join.pairing import Pairing
from tailrace.worker.state.layout import Layout, by_place
from tailrace.worker.state.seek import Bound


class Versions:
    """Stores versions, and joins rows to them. It forgets those that no row can ask for again."""

    _ORDER = kernels.ASCENDING

    def __init__(self, node: pb.Node, context: Context) -> None:
        self._plan = node.join
        self._time = key_count = len(node.join.nulls_match)
        types = [context.input_types(0), context.input_types(1)]
        layout = Layout(by_place(types[1], weighted=True), key_count, (self._ORDER,))
        self._table = context.store.table(node.state.name, layout, "right")
        self._pairing = Pairing(node.join, types, context)

    def times_of(self, rows: Changes) -> Int64s:
        """Of either side's rows."""
        return as_microseconds(rows.columns[self._time])

    def usable(self, changes: Changes) -> Changes:
        """Those of the table's changes that some row could meet."""
        can_match = self._pairing.can_match(changes.columns, len(changes))
        changes = changes.where(
            can_match & buffers.as_bools(changes.columns[self._time].is_valid())
        )
        return self._without_untimed_deletions(changes) if len(changes) else changes

    def add(self, changes: Changes, closed_us: int = times.BEGINNING) -> None:
        """Of those for one key and time, the last to arrive stands."""
        keyed = Keyed(changes, self._time)
        probes, stored = self._read(keyed, self.times_of(changes))
        both = Changes.together(stored, changes)
        same = Keyed(both, self._time + 1).groups
        stands = np.zeros(len(both), np.bool_)
        stands[same.reduce(np.maximum, np.arange(len(both)), 0)] = True
        self._keep(both.weighing(stands - (np.arange(len(both)) < len(stored)).astype(np.int64)))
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
        # With times as ranks, a key and a time make one number that can be searched for.
        instants, ranks = np.unique(self.times_of(versions), return_inverse=True)
        step = len(instants) + 1
        ends = (probes * step + ranks).searchsorted(
            labels * step + instants.searchsorted(asked_us, "right")
        )
        has_version = ends > probes.searchsorted(labels)
        if self._plan.as_of.has_deletions:
            has_version &= np.append(False, buffers.as_bools(versions.columns[-1]))[ends]
        is_matched = np.zeros(len(rows), np.bool_)
        candidates, weights = kernels.Spans(ends - has_version, ends), rows.weights
        for own, other in self._pairing.matches(
            0, rows.columns, versions.columns, candidates, (weights, versions.weights)
        ):
            is_matched[own] = True
            columns = self._pairing.paired(0, (rows.columns, own), (versions.columns, other))
            yield Changes(columns, weights[own])
        if self._plan.kind == pb.Join.LEFT:
            alone = rows.where(~is_matched)
            yield Changes(self._pairing.alone(0, alone.columns, len(alone)), alone.weights)

    def settle(self) -> None:
        self._pairing.settle()

    def _read(self, keyed: Keyed, times_us: Int64s) -> tuple[Int64s, Changes]:
        """At least the versions that hold at these times, in order, and whose each one is."""
        upper = self._bound(keyed.groups.reduce(np.maximum, times_us, times.BEGINNING))
        probes, batch = self._table.seek(keyed.keys, keyed.groups.count, upper=upper)
        return probes, Changes.of(batch, weighted=True)

    def _prune(self, probes: Int64s, versions: Changes, final_us: Int64s) -> None:
        """No row will ask for a time before its key's `final_us`."""
        is_followed = (probes[:-1] == probes[1:]) & (
            self.times_of(versions)[1:] <= final_us[probes[1:]]
        )
        self._keep(-versions.take(np.flatnonzero(is_followed)))

    def _bound(self, times_us: Int64s) -> Bound:
        return Bound([column_of(times_us, self._table.layout.schema.types[self._time])])

    def _keep(self, changes: Changes) -> None:
        self._table.insert(changes.to_batch(self._table.layout.schema))

    def _without_untimed_deletions(self, changes: Changes) -> Changes:
        """The old row of an update needs no time: the new row that follows it has one."""
        if not self._plan.as_of.has_deletions:
            return changes
        exists = buffers.as_bools(changes.columns[-1])
        is_untimed = ~exists & (self.times_of(changes) == times.LATEST)
        is_same_key = ~kernels.changes(changes.columns[: self._time], len(changes))
        for row in np.flatnonzero(is_untimed & ~np.append((is_same_key & exists)[1:], False))[:1]:
            keys = changes.columns[: self._time]
            key = reject_json(
                pa.record_batch(keys, [f"key{n}" for n in range(len(keys))]).slice(row, 1)
            )
            raise RowError(
                f"The versioned table deletes {shorten(key[0].as_py())}, and its event time cannot "
                "say when. Put its WATERMARK on a column with METADATA FROM 'source.ts_ms'."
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
