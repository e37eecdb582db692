"""Materialises a table whose source sends row edits, which say only how a row differs."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.changes.unchanged import NO_ROW, completed, kept_masks
from tailrace.dataflow.errors import REBUILD
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Bools, Int64s, as_bools, column_of, numbers, take
from tailrace.dataflow.kernels.hashing import HashRange
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.base import MAX_BATCH_ROWS, Context, Rows
from tailrace.worker.operators.batching import BatchingOperator
from tailrace.worker.operators.changelog.log_operator import fail_or_reject
from tailrace.worker.state.layout import Layout, by_place

_ORPHANED = "It keeps values of a row that is not stored, such as one that was set aside as bad"


@dataclass(frozen=True)
class _Steps:
    """Each edit as a removal and then an addition, sorted by id and then in the order made."""

    ids: pa.Array
    """The distinct ids."""
    labels: Int64s
    """For each step, its place in `ids`."""
    edits: Int64s
    adds: Bools

    @classmethod
    def of(cls, before: pa.Array, after: pa.Array) -> "_Steps":
        is_named = np.stack([as_bools(before.is_valid()), as_bools(after.is_valid())], axis=1)
        edits, sides = np.nonzero(is_named)
        ids = take(pa.concat_arrays([before, after]), edits + sides * len(before))
        groups = kernels.group([ids], len(ids))
        order, labels = groups.listed()
        return cls(take(ids, groups.members()), labels, edits[order], sides[order] == 1)

    @property
    def is_first(self) -> Bools:
        return np.diff(self.labels, prepend=-1) > 0


class CdcMaterializer(BatchingOperator):
    """Stores each id with its generation and values, weighted by how many rows have that id."""

    def __init__(self, node: Node, context: Context) -> None:
        super().__init__(node, context)
        self._spec = node.mirror
        self._context = context
        kinds = [pa.binary(), pa.int64(), *context.input_types()[:-1]]
        layout = Layout(by_place(kinds, weighted=True), key_count=1)
        self._table = context.store.table(node.state.name, layout)

    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        edits = changes.columns[-1]
        clears = as_bools(pc.and_(edits.field("before").is_null(), edits.field("after").is_null()))
        generations = numbers(edits.field("generation"))
        cuts = np.flatnonzero(clears[1:] | clears[:-1] | (np.diff(generations) != 0)) + 1
        for start, end in itertools.pairwise([0, *cuts.tolist(), len(changes)]):
            *values, part = (column[start:end] for column in changes.columns)
            if clears[start]:
                yield from self._clear(values, int(generations[start]))
            else:
                yield from self._edit(values, part, int(generations[start]))

    def on_watermark(self, time_us: int) -> Iterator[Rows]:
        """A temporal join must have every version before the watermark that follows it."""
        return self.flush(is_consistent=False) if self._spec.HasField("history_time") else iter(())

    def whole_result(self, hashes: HashRange) -> Iterator[Rows]:
        stored = Changes.of(self._table.scan(hashes=hashes), weighted=True)
        return self.emit(Changes(stored.columns[2:], stored.weights))

    def _clear(self, values: list[pa.Array], generation: int) -> Iterator[Rows]:
        for batch in self._table.in_parts(MAX_BATCH_ROWS):
            stored = Changes.of(batch, weighted=True)
            gone = -stored.where(numbers(stored.columns[1]) < generation)
            self._table.add(gone)
            columns = list(gone.columns[2:])
            if self._spec.HasField("history_time"):
                place = self._spec.history_time
                columns[place] = pa.repeat(values[place][0], len(gone))
            yield from self.emit(Changes(columns, gone.weights))

    def _edit(self, values: list[pa.Array], edits: pa.Array, generation: int) -> Iterator[Rows]:
        """Here a row is a number: that of the edit that adds it, and after those a stored one's."""
        count = len(edits)
        steps = _Steps.of(edits.field("before"), edits.field("after"))
        probes, batch = self._table.seek([steps.ids], len(steps.ids))
        old = Changes.of(batch, weighted=True)
        stored_rows = np.full(len(steps.ids), NO_ROW)
        stored_rows[probes] = count + np.arange(len(old))

        just_added = np.roll(np.where(steps.adds, steps.edits, NO_ROW), 1)
        found = np.where(steps.is_first, stored_rows[steps.labels], just_added)
        replaced = np.full(count + len(old), NO_ROW)
        replaced[steps.edits[~steps.adds]] = found[~steps.adds]
        pool = [pa.concat_arrays(pair) for pair in zip(values, old.columns[2:], strict=True)]
        pool, is_orphan = self._completed(pool, edits.field("kept"), replaced)
        if len(orphans := np.sort(steps.edits[steps.adds & is_orphan[steps.edits]])):
            self._refuse([take(column, orphans) for column in values])

        adds = steps.adds & ~is_orphan[steps.edits]
        copies = np.zeros(len(steps.ids), np.int64)
        copies[probes] = old.weights * (numbers(old.columns[1]) == generation)
        copies = _copies_after(copies, steps, adds.astype(np.int64) - ~steps.adds)
        groups = kernels.Labels(steps.labels, len(steps.ids))
        last_added = groups.reduce(np.maximum, np.where(adds, steps.edits, NO_ROW), NO_ROW)
        left = np.flatnonzero(copies)
        rows = np.where(last_added == NO_ROW, stored_rows, last_added)[left]
        marks = [take(steps.ids, left), column_of(np.full(len(left), generation), pa.int64())]
        new = Changes([*marks, *(take(column, rows) for column in pool)], copies[left])
        difference = Changes.together(-old, new)
        self._table.add(difference)
        if not self._spec.HasField("history_time"):
            return self.emit(Changes(difference.columns[2:], difference.weights).net())
        added = np.full(count, NO_ROW)
        added[steps.edits[adds]] = steps.edits[adds]
        removed = np.where(is_orphan[replaced[:count]], NO_ROW, replaced[:count])
        return self.emit(self._history(pool, removed, added))

    def _completed(
        self, pool: list[pa.Array], kept: pa.Array, replaced: Int64s
    ) -> tuple[list[pa.Array], Bools]:
        """The rows with the values that they keep, and which of them keep those of no row."""
        stored = np.zeros(len(replaced) - len(kept), np.bool_)
        masks = {name: np.append(rows, stored) for name, rows in kept_masks(kept).items()}
        pool, orphans = completed(pool, self._spec.stored, masks, replaced)
        return pool, np.logical_or.reduce([np.zeros(len(replaced), np.bool_), *orphans.values()])

    def _history(self, pool: list[pa.Array], removed: Int64s, added: Int64s) -> Changes:
        """Each edit's old row and then its new one, both at the time of the edit."""
        rows = np.stack([removed, added], axis=1)
        edits, sides = np.nonzero(rows != NO_ROW)
        columns = [take(column, rows[edits, sides]) for column in pool]
        columns[self._spec.history_time] = take(pool[self._spec.history_time], edits)
        return Changes(columns, 2 * sides - 1)

    def _refuse(self, values: list[pa.Array]) -> None:
        rows = pa.record_batch(values, self._schema.names[:-1])
        advice = f"Give the table bad_data = 'reject', or {REBUILD}"
        fail_or_reject(self._spec, self._context, rows, pa.repeat(_ORPHANED, len(rows)), advice)


def _copies_after(copies: Int64s, steps: _Steps, gains: Int64s) -> Int64s:
    """How many rows have each id after the steps. Removing one that is not there does nothing."""
    totals, starts = np.cumsum(gains), np.flatnonzero(steps.is_first)
    lowest = np.minimum((totals - gains)[starts] - copies, np.minimum.reduceat(totals, starts))
    left: Int64s = totals[np.append(starts[1:], len(gains)) - 1] - lowest
    return left
