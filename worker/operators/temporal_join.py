"""Joins each left row with the version of its key that was current at its time."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tailrace.dataflow import buffers, kernels, times
from tailrace.dataflow.arrays import Int64s, as_microseconds
from tailrace.dataflow.buffers import column_of
from tailrace.dataflow.changelog import Changes
from tailrace.dataflow.errors import RowError
from tailrace.dataflow.text import shorten
from tailrace.protos import plan_pb2 as pb
from tailrace.worker.operators.base import Context, Rows
from tailrace.worker.operators.batching import BatchingOperator, Keyed
from tailrace.worker.operators.due_rows import rows_before
from tailrace.worker.operators.pairing import Pairing
from tailrace.worker.rejects import as_json
from tailrace.worker.state.layout import Layout, by_place
from tailrace.worker.state.seek import Bound


class TemporalJoin(BatchingOperator):
    """Left rows wait for the watermark. Of the versions behind it, each key keeps its last."""

    def __init__(self, node: pb.Node, context: Context) -> None:
        super().__init__(node, context)
        self._plan = node.join
        self._time = key_count = len(node.join.nulls_match)
        left, right = context.input_types(0), context.input_types(1)
        by_time, name = (kernels.ASCENDING,), node.state.name
        waiting = Layout(by_place(left), key_count, by_time, time_column=key_count)
        self._waiting = context.store.table(name, waiting, "left")
        versions = Layout(by_place(right, weighted=True), key_count, by_time)
        self._versions = context.store.table(name, versions, "right")
        self._pairing = Pairing(node.join, [left, right], context)

    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        if port == 0:
            self._waiting.insert(changes.to_batch(self._waiting.layout.schema))
        elif len(changes := changes.where(self._pairing.can_match(changes.columns, len(changes)))):
            self._add_versions(self._without_untimed_deletions(changes))
        return iter(())

    def on_watermark(self, time_us: int) -> Iterator[Rows]:
        yield from self.flush(is_consistent=False)
        closed_us = times.BEGINNING if time_us == times.END else time_us
        for batch in rows_before(self._waiting, time_us):
            rows = Changes.of(batch, weighted=False)
            closed_us = max(closed_us, int(self._times(rows).max()) + 1)
            yield from self._join(rows)
        self._waiting.closed_until_us = max(self._waiting.closed_until_us, closed_us)
        self._waiting.expire_before(closed_us)

    def _join(self, rows: Changes) -> Iterator[Rows]:
        keyed = Keyed(rows, self._time)
        labels, asked_us = (
            keyed.groups.labels,
            self._times(rows) - self._plan.as_of.excludes_equal_time,
        )
        latest_us = keyed.groups.reduce(np.maximum, asked_us, times.BEGINNING)
        probes, versions = self._read(keyed, latest_us)
        self._prune(probes, versions, latest_us)
        # With times as ranks, a key and a time make one number that can be searched for.
        instants, ranks = np.unique(self._times(versions), return_inverse=True)
        step = len(instants) + 1
        ends = (probes * step + ranks).searchsorted(
            labels * step + instants.searchsorted(asked_us, "right")
        )
        has_version = ends > probes.searchsorted(labels)
        if self._plan.as_of.has_deletions:
            has_version &= np.append(False, buffers.as_bools(versions.columns[-1]))[ends]
        is_matched = np.zeros(len(rows), np.bool_)
        candidates = kernels.Spans(ends - has_version, ends)
        for own, other in self._pairing.matches(0, rows.columns, versions.columns, candidates):
            is_matched[own] = True
            columns = self._pairing.paired(0, (rows.columns, own), (versions.columns, other))
            yield from self.emit(Changes(columns, rows.weights[own]))
        if self._plan.kind == pb.Join.LEFT:
            alone = rows.where(~is_matched)
            yield from self.emit(
                Changes(self._pairing.alone(0, alone.columns, len(alone)), alone.weights)
            )

    def _add_versions(self, changes: Changes) -> None:
        """Of those for one key and time, the last to arrive stands."""
        keyed = Keyed(changes, self._time)
        probes, stored = self._read(
            keyed, keyed.groups.reduce(np.maximum, self._times(changes), times.BEGINNING)
        )
        both = Changes.together(stored, changes)
        same = Keyed(both, self._time + 1).groups
        stands = np.zeros(len(both), np.bool_)
        stands[same.reduce(np.maximum, np.arange(len(both)), 0)] = True
        self._keep(both.weighing(stands - (np.arange(len(both)) < len(stored)).astype(np.int64)))
        final_us = np.full(
            keyed.groups.count, max(self._waiting.closed_until_us, times.EARLIEST) - 1
        )
        is_left = stands[: len(stored)]
        self._prune(probes[is_left], stored.where(is_left), final_us)

    def _prune(self, probes: Int64s, versions: Changes, final_us: Int64s) -> None:
        """No row will ask for a time before its key's `final_us`."""
        is_followed = (probes[:-1] == probes[1:]) & (
            self._times(versions)[1:] <= final_us[probes[1:]]
        )
        self._keep(-versions.take(np.flatnonzero(is_followed)))

    def _read(self, keyed: Keyed, until_us: Int64s) -> tuple[Int64s, Changes]:
        upper = Bound([column_of(until_us, self._versions.layout.schema.types[self._time])])
        probes, batch = self._versions.seek(keyed.keys, keyed.groups.count, upper=upper)
        return probes, Changes.of(batch, weighted=True)

    def _keep(self, changes: Changes) -> None:
        self._versions.insert(changes.to_batch(self._versions.layout.schema))

    def _without_untimed_deletions(self, changes: Changes) -> Changes:
        """The old row of an update needs no time: the new row that follows it has one."""
        if not self._plan.as_of.has_deletions:
            return changes
        exists = buffers.as_bools(changes.columns[-1])
        is_untimed = ~exists & (self._times(changes) == times.LATEST)
        is_same_key = ~kernels.changes(changes.columns[: self._time], len(changes))
        for row in np.flatnonzero(is_untimed & ~np.append((is_same_key & exists)[1:], False))[:1]:
            keys = changes.columns[: self._time]
            key = as_json(
                pa.record_batch(keys, [f"key{n}" for n in range(len(keys))]).slice(row, 1)
            )
            raise RowError(
                f"The versioned table deletes {shorten(key[0].as_py())}, and its event time cannot "
                "say when. Put its WATERMARK on a column with METADATA FROM 'source.ts_ms'."
            )
        return changes.where(~is_untimed)

    def _times(self, rows: Changes) -> Int64s:
        return as_microseconds(rows.columns[self._time])
