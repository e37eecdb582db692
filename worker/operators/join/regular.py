"""The regular join, which stores all rows of both sides and keeps its result up to date."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Bools, Int64s, column_of, numbers
from tailrace.dataflow.kernels.hashing import HashRange
from tailrace.dataflow.kernels.rows import Spans
from tailrace.protos import plan_pb2 as pb
from tailrace.protos.plan_pb2 import Accumulator
from tailrace.worker.operators.base import Context, Rows
from tailrace.worker.operators.batching import HELD_BATCHES, BatchingOperator, Keyed
from tailrace.worker.operators.join.pairing import Pairing, spans_by_label
from tailrace.worker.state.layout import Layout, by_place

_LEFT_ONLY = (pb.Join.SEMI, pb.Join.ANTI, pb.Join.MARK)
_COUNTING_SIDES = {
    pb.Join.INNER: (),
    pb.Join.RIGHT: (1,),
    pb.Join.FULL: (0, 1),
    **dict.fromkeys((pb.Join.LEFT, *_LEFT_ONLY), (0,)),
}


@dataclass(frozen=True)
class SideRows:
    """Rows read from one side of a join, with how many pairs each is in."""

    rows: Changes
    pairs: Int64s
    """For each, its weight times the rows of the other side that it matches."""


class JoinSide:
    """The state table of one side of a join.

    A side whose rows are emitted for having a match, or for having none, also counts their matches.
    """

    def __init__(self, node: pb.Node, context: Context, port: int) -> None:
        self.types = types = context.input_types(port)
        self.counts_matches = port in _COUNTING_SIDES[node.join.kind]
        key_count, is_timed = len(node.join.nulls_match), node.join.HasField("interval")
        # An append-only side with nothing to add up is spared comparing its rows.
        amounts = (Accumulator.COUNT,) * (
            2 if self.counts_matches else context.inputs[port].updating
        )
        layout = Layout(
            by_place([*types, *[pa.int64()] * len(amounts)]),
            key_count,
            (kernels.ASCENDING,) * is_timed,
            amounts,
            time_column=key_count if is_timed else None,
            cancels=bool(amounts),
        )
        self.table = context.store.table(node.state.name, layout, "right" if port else "left")

    def parse(self, batch: pa.RecordBatch) -> SideRows:
        """Split rows that were read from the table into their columns and counts."""
        amounts = [numbers(column) for column in batch.columns[len(self.types) :]]
        weights = amounts[0] if amounts else np.ones(batch.num_rows, np.int64)
        pairs = amounts[1] if self.counts_matches else np.zeros_like(weights)
        return SideRows(Changes(batch.columns[: len(self.types)], weights), pairs)

    def add(self, rows: Changes, pairs: Int64s) -> None:
        schema = self.table.layout.schema
        amounts = [rows.weights, pairs][: len(schema) - len(self.types)]
        columns = [*rows.columns, *(column_of(amount, pa.int64()) for amount in amounts)]
        self.table.insert(pa.record_batch(columns, schema=schema))

    def add_once(self, rows: Changes) -> None:
        """Add the rows that are not here yet, to an append-only side that counts no matches."""
        keyed = Keyed(rows, self.table.layout.key_count)
        here = self.parse(self.table.seek(keyed.keys, keyed.groups.count).rows).rows
        both = Changes.together(here, rows)
        firsts = kernels.group_wide(both.columns, len(both)).reduce(
            np.minimum, np.arange(len(both)), len(both)
        )
        new = both.take(firsts[firsts >= len(here)])
        self.add(new, np.zeros_like(new.weights))

    def add_pairs(self, rows: Changes, pairs: Int64s) -> None:
        """Add to the match counts of rows that are already stored."""
        changed = np.flatnonzero(pairs)
        self.add(Changes(rows.take(changed).columns, np.zeros_like(changed)), pairs[changed])


class Join(BatchingOperator):
    """Stores both sides, and joins each change with the other side's rows."""

    _emits_unmatched_at_once: ClassVar = True

    def __init__(self, node: pb.Node, context: Context) -> None:
        super().__init__(node, context)
        self._plan = plan = node.join
        self._key_count = len(plan.nulls_match)
        self._sides = self._open_sides(node, context)
        self._pairing = Pairing(plan, [side.types for side in self._sides], context)
        # They match nothing, but are in the result, which an edit may have to retract.
        self._stores_null_keys = node.updating and plan.kind != pb.Join.SEMI
        # An updating right side, such as an aggregate, mostly changes just before a barrier. Left
        # rows that wait for it are not emitted as unmatched, and then read again to be retracted.
        can_wait = self._emits_unmatched_at_once and not self._expiry.ttl_us
        waits = can_wait and self._sides[0].counts_matches and self._is_weighted[-1]
        self._most_waiting_bytes = context.staged_bytes if waits else 0
        self._waiting: deque[Rows] = deque()
        self._waiting_bytes = 0

    @property
    def holds_rows(self) -> bool:
        return bool(self._waiting) or super().holds_rows

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        if rows.port or not self._most_waiting_bytes:
            yield from super().on_rows(rows)
            return
        self._waiting.append(rows)
        self._waiting_bytes += rows.batch.nbytes
        if self._waiting_bytes >= self._most_waiting_bytes or len(self._waiting) >= HELD_BATCHES:
            yield from self.flush(is_consistent=False)

    def flush(self, *, is_consistent: bool) -> Iterator[Rows]:
        waiting, self._waiting, self._waiting_bytes = self._waiting, deque(), 0
        while waiting:
            yield from super().on_rows(waiting.popleft())
        yield from super().flush(is_consistent=is_consistent)

    def _open_sides(self, node: pb.Node, context: Context) -> list[JoinSide]:
        return [JoinSide(node, context, port) for port in (0, 1)]

    def settle(self) -> None:
        self._pairing.settle()

    def _ports_in_turn(self, row_counts: list[int]) -> Iterable[int]:
        # Rows are sorted when the other side probes them, so the many had better come last.
        is_left_first = self._plan.kind == pb.Join.INNER and row_counts[0] < row_counts[1]
        return (0, 1) if is_left_first else (1, 0)

    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        ours, theirs = self._sides[port], self._sides[1 - port]
        if self._is_weighted[port]:
            changes = changes.net() if self._lacks_rows else changes.without_cancelled()
        can_match = self._pairing.can_match(changes.columns, len(changes))
        if not can_match.all():
            if ours.counts_matches:
                yield from self._add_null_keyed(port, changes.where(~can_match))
            changes = changes.where(can_match)
        if self._lacks_rows and self._is_weighted[port]:
            changes = self._without_expired(ours, changes)
        if not len(changes):
            return

        stored, candidates = self._candidates(port, changes)
        matches, gained = yield from self._pair(port, changes, stored.rows, candidates)
        if port in self._expiry.resent_ports:
            ours.add_once(changes)
        else:
            ours.add(changes, changes.weights * matches)
        if ours.counts_matches:
            yield from self._emit_now(port, changes, matches > 0)
        if theirs.counts_matches:
            gained *= stored.rows.weights
            theirs.add_pairs(stored.rows, gained)
            was_matched = stored.pairs > 0
            flipped = np.flatnonzero(was_matched != (stored.pairs + gained > 0))
            rows = stored.rows.take(flipped)
            yield from self._emit_now(1 - port, -rows, was_matched[flipped])
            yield from self._emit_now(1 - port, rows, ~was_matched[flipped])

    def whole_result(self, hashes: HashRange) -> Iterator[Rows]:
        for port, side in enumerate(self._sides):
            stored = side.parse(side.table.scan(hashes=hashes))
            if side.counts_matches:
                yield from self._emit_alone(port, stored.rows, stored.pairs > 0)
            if port == 0 and self._plan.kind not in _LEFT_ONLY:
                rows = stored.rows.where(
                    self._pairing.can_match(stored.rows.columns, len(stored.rows))
                )
                if len(rows):
                    theirs, candidates = self._candidates(port, rows)
                    yield from self._pair(port, rows, theirs.rows, candidates)

    def _add_null_keyed(self, port: int, changes: Changes) -> Iterator[Rows]:
        if self._stores_null_keys:
            if self._lacks_rows and self._is_weighted[port]:
                changes = self._without_expired(self._sides[port], changes)
            self._sides[port].add(changes, np.zeros_like(changes.weights))
        return self._emit_alone(port, changes, np.zeros(len(changes), np.bool_))

    def _without_expired(self, side: JoinSide, changes: Changes) -> Changes:
        """Drop the retractions of rows that expired before their key came back."""
        retractions = changes.where(changes.weights < 0)
        if not len(retractions):
            return changes
        keyed = Keyed(retractions, self._key_count)
        _, rows = side.table.seek(keyed.keys, keyed.groups.count)
        left = Changes.together(side.parse(rows).rows, retractions).net()
        return Changes.together(changes, -left.where(left.weights < 0)).net()

    def _candidates(self, port: int, changes: Changes) -> tuple[SideRows, Spans]:
        """Rows of the other side, and for each change the stretch of them that it may match."""
        keyed, theirs = Keyed(changes, self._key_count), self._sides[1 - port]
        if theirs.table.is_empty:
            nowhere = np.zeros(len(changes), np.int64)
            return theirs.parse(theirs.table.scan()), Spans(nowhere, nowhere)
        probes, rows = theirs.table.seek(keyed.keys, keyed.groups.count)
        return theirs.parse(rows), spans_by_label(probes, keyed.groups.labels)

    def _pair(
        self, port: int, changes: Changes, stored: Changes, candidates: Spans
    ) -> Generator[Rows, None, tuple[Int64s, Int64s]]:
        """Emit the pairs that match. Returns the weight that each change, and each row, met."""
        if self._plan.kind in _LEFT_ONLY and not self._plan.condition:  # No pair is needed.
            steps = np.zeros(len(stored) + 1, np.int64)
            if self._sides[1 - port].counts_matches:
                np.add.at(steps, candidates.starts, changes.weights)
                np.subtract.at(steps, candidates.ends, changes.weights)
            return candidates.reduce(np.add, stored.weights, 0), np.cumsum(steps[:-1])
        matches, gained = np.zeros(len(changes), np.int64), np.zeros(len(stored), np.int64)
        for ours, theirs in self._pairing.matches(
            port, changes.columns, stored.columns, candidates, (changes.weights, stored.weights)
        ):
            if self._sides[port].counts_matches:
                np.add.at(matches, ours, stored.weights[theirs])
            if self._sides[1 - port].counts_matches:
                np.add.at(gained, theirs, changes.weights[ours])
            if self._plan.kind not in _LEFT_ONLY:
                columns = self._pairing.paired(
                    port, (changes.columns, ours), (stored.columns, theirs)
                )
                weights = np.ones(len(ours), np.int64)
                if any(self._is_weighted) or self._plan.kind != pb.Join.INNER:
                    weights = changes.weights[ours] * stored.weights[theirs]
                yield from self.emit(Changes(columns, weights))
        return matches, gained

    def _emit_now(self, port: int, rows: Changes, is_matched: Bools) -> Iterator[Rows]:
        if self._emits_unmatched_at_once or self._plan.kind == pb.Join.SEMI:
            yield from self._emit_alone(port, rows, is_matched)

    def _emit_alone(self, port: int, rows: Changes, is_matched: Bools) -> Iterator[Rows]:
        """What rows of one side add to the result by themselves."""
        marks = [column_of(is_matched, pa.bool_())] if self._plan.kind == pb.Join.MARK else []
        if not marks:
            rows = rows.where(is_matched == (self._plan.kind == pb.Join.SEMI))
        columns = self._pairing.alone(port, rows.columns, len(rows))
        yield from self.emit(Changes([*columns, *marks], rows.weights))
