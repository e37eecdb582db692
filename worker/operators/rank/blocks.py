"""An index that cuts the large partitions of an OVER into blocks, so that a change reads few."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Bools, Int64s, spread, take
from tailrace.dataflow.kernels.rows import Labels
from tailrace.worker.operators.rank.calls import Calls, Evaluation
from tailrace.worker.operators.rank.excerpt import NO_BLOCK, Excerpt
from tailrace.worker.operators.rank.first_rows import FirstRows
from tailrace.worker.state.layout import by_place
from tailrace.worker.state.seek import Bound
from tailrace.worker.state.store import StateStore
from tailrace.worker.state.table import StateTable

# A block has from one to two times this many rows, or more in a partition of millions.
BLOCK_ROWS = 512


class Blocks:
    """The rows of an OVER's state table, with the last row and the totals of each block.

    Equal rows are in one block. A partition has blocks for all its rows, or for none. The index is
    in no checkpoint: a partition gets its blocks when it is read whole and found to be large.
    """

    def __init__(
        self, store: StateStore, table: StateTable, calls: Calls, *, is_updating: bool
    ) -> None:
        self.calls, self.table = calls, table
        self._store, self._is_updating = store, is_updating
        self._width, self._key_count = len(calls.names), table.layout.key_count
        # Both are opened once there are values to take the types from.
        self._index: StateTable | None = None
        self._first_rows: dict[str, FirstRows] = {}

    @property
    def derived_tables(self) -> list[StateTable]:
        """Each starts with the partition's keys."""
        return [*filter(None, [self._index]), *(each.table for each in self._first_rows.values())]

    def sort(self, partitions: Int64s, columns: Sequence[pa.Array]) -> tuple[Int64s, Bools]:
        """Sort input rows stably in the table's order, as `sort_rows` does."""
        orders = self.table.layout.sort_orders[self._key_count : self._width]
        return kernels.sort_rows(partitions, columns[self._key_count :], orders)

    def evaluation(self, rows: Excerpt) -> Evaluation:
        return Evaluation(self.calls, rows, self._confirm)

    def summaries(self, keys: Sequence[pa.Array], count: int) -> Excerpt:
        """Every block of these partitions."""
        plan, width = self.calls.plan, self._width
        if self._index is None:
            nothing = np.empty(0, np.int64)
            return Excerpt(plan, nothing, self.table.layout.concat([]).columns[:width], nothing)
        probes, found = self._index.seek(keys, count)
        columns = found.columns
        return Excerpt(plan, probes, columns[:width], np.arange(len(probes)), columns[width:-1])

    def holding(self, summaries: Excerpt, partitions: Int64s, changes: Changes) -> Bools:
        """The blocks that these rows belong in. One that ends a block also counts for the next."""
        columns = list(map(pa.concat_arrays, zip(changes.columns, summaries.columns, strict=True)))
        order, differs = self.sort(np.append(partitions, summaries.partitions), columns)
        is_change = order < len(changes)
        ends = np.flatnonzero(~is_change)
        following = np.cumsum(~is_change)[is_change]
        lasts = summaries.partitions.searchsorted(partitions[order[is_change]], "right") - 1
        is_held = np.zeros(len(summaries), np.bool_)
        is_held[np.minimum(following, lasts)] = True
        is_held[1:] |= ~differs[ends[:-1]] & ~summaries.starts_partition[1:]
        return is_held

    def read(
        self, keys: Sequence[pa.Array], summaries: Excerpt, is_read: Bools, whole: Int64s
    ) -> tuple[Int64s, Int64s, Changes]:
        """Read some blocks, and then the partitions numbered `whole`, with a weight of 1 each.

        First returns each row's partition, and the last of the adjacent blocks that it was read in.
        """
        is_first = summaries.starts_partition
        is_last = np.roll(is_first, -1)
        firsts = np.flatnonzero(is_read & (is_first | ~np.roll(is_read, 1)))
        lasts = np.flatnonzero(is_read & (is_last | ~np.roll(is_read, -1)))
        partitions, none = np.append(summaries.partitions[firsts], whole), np.full_like(whole, -1)
        lowers = np.append(np.where(is_first[firsts], NO_BLOCK, firsts - 1), none)
        uppers = np.append(np.where(is_last[lasts], NO_BLOCK, lasts), none)

        def bound(blocks: Int64s, *, inclusive: bool) -> Bound | None:
            if blocks[0] == NO_BLOCK:
                return None
            columns = summaries.columns[self._key_count :]
            return Bound([take(column, blocks) for column in columns], inclusive)

        owners, batches = [np.empty(0, np.int64)], []
        for has_lower, has_upper in itertools.product((False, True), repeat=2):
            is_alike = ((lowers != NO_BLOCK) == has_lower) & ((uppers != NO_BLOCK) == has_upper)
            if len(chosen := np.flatnonzero(is_alike)):
                probes, batch = self.table.seek(
                    [take(key, partitions[chosen]) for key in keys],
                    len(chosen),
                    lower=bound(lowers[chosen], inclusive=False),
                    upper=bound(uppers[chosen], inclusive=True),
                )
                owners.append(chosen[probes])
                batches.append(batch)
        rows = Changes.of(self.table.layout.concat(batches), weighted=True)
        found = np.repeat(np.concatenate(owners), np.maximum(rows.weights, 0))
        return partitions[found], np.append(lasts, none)[found], rows.singly()

    def moved_firsts(self, changes: Changes) -> list[Changes]:
        """Apply changes to partitions that have blocks, as `FirstRows.apply` does."""
        read = self.calls.read(changes.columns)
        values = self.calls.evaluate(list(self._first_rows), read, len(changes))
        pairs = zip(self._first_rows.values(), values, strict=True)
        return [first_rows.apply(changes, each) for first_rows, each in pairs]

    def cut(
        self, now: Evaluation, is_loose: Bools, is_repeat: Bools, old: Excerpt, gone: Int64s
    ) -> None:
        """Replace the `gone` blocks with new ones for the loose rows, which are in no other."""
        rows = now.rows
        if self._index is not None:
            columns = [take(column, gone) for column in (*old.columns, *old.totals)]
            self._index.add(Changes(columns, np.full(len(gone), -1)))
        sizes = np.bincount(
            rows.partitions[is_loose], minlength=int(rows.partitions.max(initial=0)) + 1
        )
        had_blocks = np.isin(np.arange(len(sizes)), old.partitions)
        is_large = had_blocks | (sizes >= 2 * BLOCK_ROWS)
        if not (self.calls.can_skip_rows and is_large.any()):
            return
        is_loose = is_loose & is_large[rows.partitions]
        if not len(loose := np.flatnonzero(is_loose)):
            return
        self._fill_first_rows(now, loose[~had_blocks[rows.partitions[loose]]])
        is_start = _block_starts(rows, is_loose, is_repeat)
        blocks = Labels(np.cumsum(is_start) - 1, int(is_start.sum()))
        lasts = loose[np.roll(is_start, -1)]
        columns = [*(take(column, lasts) for column in rows.columns), *now.totals(loose, blocks)]
        if self._index is None:
            types = [*self.table.layout.schema.types[: self._width]]
            types += [column.type for column in columns[self._width :]]
            layout = replace(self.table.layout, schema=by_place(types, weighted=True))
            self._index = self._store.derived_table(layout)
        self._index.add(Changes(columns, np.ones(blocks.count, np.int64)))

    def _fill_first_rows(self, now: Evaluation, places: Int64s) -> None:
        for argument, is_first in now.first_rows.items() if len(places) else ():
            values = take(now.arguments[argument], places)
            if argument not in self._first_rows:
                self._first_rows[argument] = FirstRows(
                    self._store,
                    self.table.layout,
                    self._width,
                    values.type,
                    is_updating=self._is_updating,
                )
            rows = Changes(now.rows.columns, now.rows.sizes).take(places)
            self._first_rows[argument].fill(rows, values, is_first[places])

    def _confirm(self, argument: str, rows: Excerpt, places: Int64s, values: pa.Array) -> Bools:
        columns = [take(column, places) for column in rows.columns]
        return self._first_rows[argument].confirm(columns, values)


def _block_starts(rows: Excerpt, is_loose: Bools, is_repeat: Bools) -> Bools:
    """Which of the loose rows start a block, when each stretch of them is cut evenly."""
    loose = np.flatnonzero(is_loose)
    heads = np.flatnonzero((rows.starts_partition | ~np.roll(is_loose, 1))[loose])
    lengths = np.diff(heads, append=len(loose))
    # A change reads a block or two and all the summaries, which a square root keeps in balance.
    partition_sizes = np.bincount(rows.partitions, rows.sizes)[rows.partitions[loose[heads]]]
    block_sizes = np.maximum(np.sqrt(partition_sizes).astype(np.int64) // 2, BLOCK_ROWS)
    counts = np.maximum(lengths // block_sizes, 1)
    owners, steps = spread(np.zeros_like(heads), counts)
    starts = heads[owners] + steps * lengths[owners] // counts[owners]
    unlike = np.flatnonzero(np.append(True, ~is_repeat[loose[1:]]))
    is_start = np.zeros(len(loose), np.bool_)
    is_start[unlike[unlike.searchsorted(starts, "right") - 1]] = is_start[heads] = True
    return is_start
