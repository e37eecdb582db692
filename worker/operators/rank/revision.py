"""Applies a mini-batch to the partitions of an OVER, reading only the blocks that it must."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Bools, Int64s, Numbers, spread, take
from tailrace.dataflow.kernels.rows import Labels
from tailrace.worker.operators.rank import reach
from tailrace.worker.operators.rank.blocks import Blocks
from tailrace.worker.operators.rank.excerpt import NO_BLOCK, Excerpt

NEW = -1
_NONE = np.empty(0, np.int64)


class Revision:
    """Some partitions as they are after a mini-batch. At first, only changed blocks are read.

    The caller computes results, updates the state table, and then calls `finish`.
    """

    stored: Changes
    """The rows that have been read from the state table, with a weight of 1 each."""
    sources: Int64s
    """For each of `rows`, its place in `stored`, or NEW. That of a summary means nothing."""
    gone: Int64s
    """The places in `stored` of the rows that the mini-batch retracts."""
    has_equal_rows: bool = False
    """Whether a row that was read has, or had, an equal."""
    is_loose: Bools
    """The rows whose block has changed, or that had none."""
    _is_marked: Bools
    _is_repeat: Bools
    """The rows that equal the one before."""

    def __init__(
        self, blocks: Blocks, keys: Sequence[pa.Array], partitions: Labels, changes: Changes
    ) -> None:
        self._blocks, self._keys, self._calls = blocks, keys, blocks.calls
        self._old = old = blocks.summaries(keys, partitions.count)
        has_blocks = np.zeros(partitions.count, np.bool_)
        has_blocks[old.partitions] = True
        labels = partitions.labels
        self._is_cut_anew = np.zeros(len(old), np.bool_)
        if len(old):
            for moved in blocks.moved_firsts(changes.where(has_blocks[labels])):
                labels = np.append(labels, self._partitions_of(moved, partitions.count))
                changes = Changes.together(changes, moved)
            is_in = has_blocks[labels]
            self._is_cut_anew = blocks.holding(old, labels[is_in], changes.where(is_in))
        found, _, self.stored = blocks.read(
            keys, old, self._is_cut_anew, np.flatnonzero(~has_blocks)
        )
        self._merge(found, np.flatnonzero(~self._is_cut_anew), labels, changes)

    @property
    def rows(self) -> Excerpt:
        return self._now.rows

    def reached(self) -> Bools:
        """The rows whose results may have changed, once the blocks that have any are read."""
        if len(self.rows.summaries):
            before = self._blocks.evaluation(self._old)
            self.read(reach.blocks_reached(self._now, before, self._is_marked))
        is_due = reach.rows_reached(self._calls, self.rows, self._is_marked)
        if not self._is_repeat.any():
            return is_due
        # Which of several equal rows has which of their stored results is not known.
        equals = np.cumsum(~self._is_repeat) - 1
        is_due[:] = np.bincount(equals, is_due)[equals] > 0
        return is_due

    def results(self, is_due: Bools) -> tuple[Int64s, list[pa.Array]]:
        """The places of the due rows, after reading what their frames need, and their results."""
        if len(self.rows.summaries):
            is_due = is_due[self.read(reach.blocks_needed(self._calls, self.rows, is_due))]
        due = np.flatnonzero(is_due)
        if not len(due):
            return due, [pa.nulls(0, kind) for kind in self._calls.types]
        return due, self._now.results(due)

    def read(self, is_read: Bools, *, loosens: bool = False) -> Int64s:
        """Put their blocks' rows in place of these summaries. Returns where each row comes from."""
        rows, old = self.rows, self._old
        if not is_read.any():
            return np.arange(len(rows))
        is_block_read = np.zeros(len(old), np.bool_)
        is_block_read[rows.blocks[is_read]] = True
        _, lasts, found = self._blocks.read(self._keys, old, is_block_read, _NONE)
        place_of_block = np.zeros(len(old), np.int64)
        place_of_block[rows.blocks[rows.summaries]] = rows.summaries
        kept = np.flatnonzero(~is_read)
        origins = np.append(kept, place_of_block[lasts])
        order = kernels.stable_order(origins, len(rows))
        origins = origins[order]

        def merged(ours: Numbers, theirs: Numbers | int) -> Numbers:
            return np.append(ours[kept], np.broadcast_to(theirs, len(found)))[order]

        inputs = found.columns[: len(rows.columns)]
        places = merged(np.arange(len(rows)), len(rows) + np.arange(len(found)))
        columns = [
            take(pa.concat_arrays(pair), places) for pair in zip(rows.columns, inputs, strict=True)
        ]
        self.sources = merged(self.sources, len(self.stored) + np.arange(len(found)))
        self.stored = Changes.together(self.stored, found)
        self.is_loose = merged(self.is_loose, loosens)
        self._is_repeat = merged(self._is_repeat, ~kernels.changes(inputs, len(found)))
        self.has_equal_rows |= bool(self._is_repeat.any())
        self._is_marked = self._is_marked[origins] & (np.diff(origins, append=-1) != 0)
        self._is_cut_anew |= is_block_read & loosens
        blocks = merged(rows.blocks, NO_BLOCK)
        read = replace(rows, partitions=rows.partitions[origins], columns=columns, blocks=blocks)
        self._now = self._blocks.evaluation(read)
        return origins

    def finish(self, is_kept: Bools | bool = True) -> None:
        """Bring the index up to date. Loose rows that are not kept must come before all others."""
        gone = np.flatnonzero(self._is_cut_anew)
        self._blocks.cut(self._now, self.is_loose & is_kept, self._is_repeat, self._old, gone)

    def _partitions_of(self, rows: Changes, count: int) -> Int64s:
        both = list(map(pa.concat_arrays, zip(self._keys, rows.columns, strict=False)))
        labels = kernels.group(both, count + len(rows)).labels
        return Labels(labels[:count], count).members()[labels[count:]]

    def _merge(self, found: Int64s, unread: Int64s, labels: Int64s, changes: Changes) -> None:
        """Sort the stored rows, the summaries of the `unread` blocks and the changes together."""
        old, stored_count = self._old, len(self.stored)
        earlier_count = stored_count + len(unread)
        both = Changes.together(
            Changes(self.stored.columns[: len(changes.columns)], self.stored.weights),
            Changes(old.columns, np.ones(len(old), np.int64)).take(unread),
            changes,
        )
        partitions = np.concatenate([found, old.partitions[unread], labels])
        order, differs = self._blocks.sort(partitions, both.columns)
        if differs.all() and (changes.weights == 1).all():
            self._is_marked = is_new = order >= earlier_count
            self.gone, self._is_repeat = _NONE, ~differs
        else:
            order, is_new = self._net(partitions, both.weights, order, differs, earlier_count)
        self.sources = np.where(is_new, NEW, order)
        self.is_loose = self.sources < stored_count
        blocks = np.full(len(order), NO_BLOCK)
        blocks[~self.is_loose] = unread
        columns = [take(column, order) for column in both.columns]
        rows = Excerpt(old.plan, partitions[order], columns, blocks, old.totals)
        self._now = self._blocks.evaluation(rows)

    def _net(
        self, partitions: Int64s, weights: Int64s, order: Int64s, differs: Bools, earlier_count: int
    ) -> tuple[Int64s, Bools]:
        """The rows that are left, and which are new. Among equals, earlier ones are first."""
        heads, is_earlier, weights = np.flatnonzero(differs), order < earlier_count, weights[order]
        equals = np.cumsum(differs) - 1
        had = np.add.reduceat(is_earlier, heads, dtype=np.int64)
        has = np.maximum(np.add.reduceat(weights, heads), 0)
        self.gone = order[is_earlier & (np.arange(len(order)) - heads[equals] >= has[equals])]
        owners, copies = spread(np.zeros_like(has), has)
        is_new = copies >= had[owners]
        left = order[heads[owners] + copies * ~is_new]

        self.has_equal_rows = bool((np.maximum(had, has) > 1).any())
        is_touched = had != has
        is_touched[equals[weights == 0]] = True
        self._is_repeat, self._is_marked = copies > 0, is_touched[owners]
        vanished = np.flatnonzero((has == 0) & (had > 0))
        following = np.cumsum(has)[vanished]
        for step in (-1, 0) if len(left) else ():
            beside = np.clip(following + step, 0, len(left) - 1)
            is_ours = partitions[left[beside]] == partitions[order[heads[vanished]]]
            self._is_marked[beside[is_ours]] = True
        return left, is_new
