"""A join of rows that are close in time. Its result is append-only, and its state expires."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from tailrace.dataflow import times
from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels.buffers import as_microseconds, column_of
from tailrace.dataflow.kernels.rows import Spans
from tailrace.protos import plan_pb2 as pb
from tailrace.worker.operators.base import Context, Rows, rows_before
from tailrace.worker.operators.batching import Keyed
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
        # With times as ranks, a key and a time make one number that can be searched for.
        instants, ranks = np.unique(as_microseconds(rows[self._key_count]), return_inverse=True)
        places, bases = probes * (len(instants) + 1) + ranks, groups.labels * (len(instants) + 1)
        starts = places.searchsorted(bases + instants.searchsorted(firsts))
        ends = places.searchsorted(bases + instants.searchsorted(lasts, "right"))
        return theirs.parse(rows), Spans(starts, np.maximum(ends, starts))
