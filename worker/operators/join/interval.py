"""A join of rows that are close in time. Its result is append-only, and its state expires."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from tailrace.dataflow import times
from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels.buffers import as_microseconds, column_of
from tailrace.dataflow.kernels.rows import Spans
from tailrace.dataflow.kernels.sorting import sort_integers
from tailrace.protos import plan_pb2 as pb
from tailrace.worker.operators.base import MAX_BATCH_ROWS, Context, Rows, rows_before
from tailrace.worker.operators.batching import Keyed
from tailrace.worker.operators.join.pairing import spans_by_label
from tailrace.worker.operators.join.regular import Join, SideRows
from tailrace.worker.state.seek import Bound


class IntervalJoin(Join):
    """A join that forgets each row once the watermark shows that nothing more can match it."""

    _emits_unmatched_at_once: ClassVar = False

    def __init__(self, node: pb.Node, context: Context) -> None:
        super().__init__(node, context)
        lower_us, upper_us = node.join.interval.lower_us, node.join.interval.upper_us
        self._reaches = [(lower_us, upper_us), (-upper_us, -lower_us)]
        """From the time of a row of each side, to those of the rows that it may match."""

    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        """A backlog goes a stretch of time at a time, so that each seek meets few time buckets."""
        times_us = as_microseconds(changes.columns[self._key_count])
        lower_us, upper_us = self._reaches[port]
        reach_count = (int(times_us.max()) - int(times_us.min())) // max(upper_us - lower_us, 1)
        part_count = min(len(changes) // MAX_BATCH_ROWS, reach_count)
        if part_count <= 1:
            yield from super().apply(port, changes)
            return
        for part in np.array_split(sort_integers(times_us)[0], part_count):
            yield from super().apply(port, changes.take(part))

    def on_watermark(self, time_us: int) -> Iterator[Rows]:
        yield from self.flush(is_consistent=False)
        for port, side in enumerate(self._sides):
            # A row that is on time is never behind this, so it is never expired on arrival.
            wait_us = max(self._reaches[port][1], 0)
            final_us = times.held_back(time_us, wait_us)
            if side.counts_matches and self._plan.kind != pb.Join.SEMI:
                yield from self._emit_unmatched(port, final_us, wait_us)
            if time_us != times.END:  # A later run may bring more matches.
                side.table.expire_before(final_us)
                side.table.closed_until_us = max(side.table.closed_until_us, time_us)

    def _emit_unmatched(self, port: int, final_us: int, wait_us: int) -> Iterator[Rows]:
        side = self._sides[port]
        for batch in rows_before(side.table, final_us):
            stored = side.parse(batch)
            unmatched = stored.rows.where(stored.pairs == 0)
            yield from self._emit_alone(port, unmatched, np.zeros(len(unmatched), np.bool_))
            if final_us == times.END and len(unmatched):
                # They stay, so they must not be emitted again, and their partners are now late.
                side.add_pairs(unmatched, unmatched.weights)
                latest_us = int(as_microseconds(unmatched.columns[self._key_count]).max())
                side.table.closed_until_us = max(
                    side.table.closed_until_us, latest_us + wait_us + 1
                )

    def _candidates(self, port: int, changes: Changes) -> tuple[SideRows, Spans]:
        keyed, theirs = Keyed(changes, self._key_count), self._sides[1 - port]
        groups, kind = keyed.groups, theirs.types[self._key_count]
        our_times = as_microseconds(changes.columns[self._key_count])
        firsts, lasts = (our_times + reach_us for reach_us in self._reaches[port])
        lower = Bound([column_of(groups.reduce(np.minimum, firsts, times.END), kind)])
        upper = Bound([column_of(groups.reduce(np.maximum, lasts, times.BEGINNING), kind)])
        probes, rows = theirs.table.seek(keyed.keys, groups.count, lower=lower, upper=upper)
        spans, their_times = (
            spans_by_label(probes, groups.labels),
            as_microseconds(rows[self._key_count]),
        )
        spans = Spans(spans.search(their_times, firsts, past_equal=False), spans.ends)
        return theirs.parse(rows), Spans(
            spans.starts, spans.search(their_times, lasts, past_equal=True)
        )
