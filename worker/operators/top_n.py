"""The first rows of each key."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tailrace.dataflow import buffers, kernels
from tailrace.dataflow.arrays import Int64s
from tailrace.dataflow.buffers import Bools, column_of, take
from tailrace.dataflow.changelog import Changes
from tailrace.dataflow.hashing import HashRange
from tailrace.protos import plan_pb2 as pb
from tailrace.worker.operators.arrivals import Arrivals, full_order
from tailrace.worker.operators.base import Context, Operator, Rows
from tailrace.worker.operators.batching import BatchingOperator, Keyed
from tailrace.worker.state.layout import Layout, by_place

# A local pass that keeps more than this share is not worth its sort, and is skipped for a while.
_WORTHWHILE_SHARE, _BATCHES_SKIPPED = 0.7, 15


class _Ranker:
    def __init__(self, plan: pb.TopN, column_count: int) -> None:
        self._plan = plan
        self._ordered = slice(plan.key_count, plan.key_count + len(plan.orders))
        orders = full_order(plan)
        self._orders = orders + (kernels.ASCENDING,) * (column_count - plan.key_count - len(orders))

    def sort(self, groups: Int64s, columns: Sequence[pa.Array]) -> tuple[Int64s, Bools]:
        """As the state table does: the order, and which rows differ from the one before."""
        return kernels.sort_rows(
            groups, columns[self._plan.key_count :], self._orders, merging=False
        )

    def rank(
        self, groups: Int64s, columns: Sequence[pa.Array], order: Int64s, weights: Int64s
    ) -> tuple[Int64s, Int64s]:
        """For the rows in `order`: the rank of the first copy, and how many copies are kept.

        `groups` and `weights` are already in that order.
        """
        is_first = np.append(True, groups[1:] != groups[:-1])[: len(groups)]
        counted = weights
        if self._plan.ranking != pb.TopN.ROW_NUMBER:
            ordered = [take(column, order) for column in columns[self._ordered]]
            leads = is_first | kernels.changes(ordered, len(order))
            counted = (
                leads.astype(np.int64) if self._plan.ranking == pb.TopN.DENSE_RANK else weights
            )
        before = np.cumsum(counted) - counted
        ranks = before - np.maximum.accumulate(np.where(is_first, before, 0)) + 1
        if self._plan.ranking == pb.TopN.ROW_NUMBER:
            return ranks, np.clip(self._plan.limit + 1 - ranks, 0, weights)
        ranks = ranks[np.maximum.accumulate(np.where(leads, np.arange(len(ranks)), 0))]
        return ranks, np.where(ranks <= self._plan.limit, weights, 0)


class LocalTopN(Operator):
    """Takes out append-only rows that lose within their own batch, before the shuffle."""

    def __init__(self, node: pb.Node, context: Context) -> None:
        self._key_count = node.local_top_n.key_count
        self._ranker = _Ranker(node.local_top_n, len(context.input_types()))
        self._arrivals = Arrivals(node.local_top_n)
        self._skips_left = 0

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        if self._skips_left:
            self._skips_left -= 1
            yield rows
            return
        columns = self._arrivals.numbered(Changes.of(rows.batch, weighted=False)).columns
        count = rows.batch.num_rows
        labels = kernels.group(columns[: self._key_count], count).labels
        order, _ = self._ranker.sort(labels, columns)
        _, kept = self._ranker.rank(labels[order], columns, order, np.ones(count, np.int64))
        if kept.sum() > _WORTHWHILE_SHARE * count:
            self._skips_left = _BATCHES_SKIPPED
        yield rows.take(np.sort(order[kept > 0]))


class TopN(BatchingOperator):
    """Keeps only the winners of append-only input. A retraction can call up any other row."""

    def __init__(self, node: pb.Node, context: Context) -> None:
        super().__init__(node, context)
        self._plan = plan = node.top_n
        schema = by_place(types := context.input_types(), weighted=True)
        layout = Layout(schema, plan.key_count, full_order(plan))
        self._table = context.store.table(node.state.name, layout)
        self._ranker = _Ranker(plan, len(types))
        self._arrivals = Arrivals(plan, self._table)
        self._depth = plan.limit + (plan.ranking != pb.TopN.ROW_NUMBER)

    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        changes = self._arrivals.numbered(changes)
        keyed, schema = Keyed(changes, self._plan.key_count), self._table.layout.schema
        old_groups, old = self._read(keyed.keys, keyed.groups.count)
        if self._is_weighted[port]:
            self._table.insert(changes.to_batch(schema))
            new_groups, new = self._read(keyed.keys, keyed.groups.count)
        else:
            new_groups, new = keyed.groups.labels, changes

        # Sorted together, each distinct row has a weight before the change and one after it.
        both, groups = Changes.together(old, new), np.concatenate([old_groups, new_groups])
        order, differs = self._ranker.sort(groups, both.columns)
        distinct = kernels.Labels(np.cumsum(differs) - 1, int(differs.sum()))
        is_old, weights, rows = order < len(old), both.weights[order], order[differs]
        stored = distinct.reduce(np.add, weights * is_old, 0)
        present = distinct.reduce(np.add, weights * (~is_old | (not self._is_weighted[port])), 0)
        before, after = (self._rank(groups, both, rows, each) for each in (stored, present))
        if not self._is_weighted[port]:
            moved = np.flatnonzero(after[1] != stored)
            kept = Changes(both.take(rows[moved]).columns, (after[1] - stored)[moved])
            self._table.insert(kept.to_batch(schema))

        yield from self._emit_difference(both, rows, before, after)

    def whole_result(self, hashes: HashRange) -> Iterator[Rows]:
        stored = Changes.of(self._table.scan(hashes=hashes), weighted=True)
        if count := len(stored):
            groups = np.cumsum(
                kernels.changes(stored.columns[: self._plan.key_count], count), dtype=np.int64
            )
            rows, nothing = np.arange(count), np.zeros(count, np.int64)
            ranked = self._rank(groups, stored, rows, stored.weights)
            yield from self._emit_difference(stored, rows, (nothing, nothing), ranked)

    def _emit_difference(
        self,
        both: Changes,
        rows: Int64s,
        before: tuple[Int64s, Int64s],
        after: tuple[Int64s, Int64s],
    ) -> Iterator[Rows]:
        picks, ranks, weights = self._difference(before, after)
        columns = [*both.take(rows[picks]).columns, *[ranks] * self._plan.shows_rank]
        if len(difference := self._arrivals.unnumbered(Changes(columns, weights), picks)):
            # In one batch, as a sink with a primary key expects a key's changes.
            yield Rows(difference.to_batch(self._schema))

    def _rank(
        self, groups: Int64s, both: Changes, rows: Int64s, weights: Int64s
    ) -> tuple[Int64s, Int64s]:
        ranks, kept = np.zeros_like(weights), np.zeros_like(weights)
        there = np.flatnonzero(weights > 0)
        ranks[there], kept[there] = self._ranker.rank(
            groups[rows[there]], both.columns, rows[there], weights[there]
        )
        return ranks, kept

    def _difference(
        self, before: tuple[Int64s, Int64s], after: tuple[Int64s, Int64s]
    ) -> tuple[Int64s, pa.Array, Int64s]:
        """Which rows to emit, with their ranks and weights. Retractions come first."""
        parts = []
        for sign, (ranks, kept) in ((-1, before), (1, after)):
            if self._plan.shows_rank and self._plan.ranking == pb.TopN.ROW_NUMBER:
                rows, ranks = buffers.spread(ranks, kept)
                kept = np.ones_like(rows)
            else:
                rows = np.flatnonzero(kept)
                ranks, kept = ranks[rows] * self._plan.shows_rank, kept[rows]
            parts.append(
                Changes([column_of(each, pa.int64()) for each in (rows, ranks)], sign * kept)
            )
        netted = Changes.together(*parts).net()
        return buffers.numbers(netted.columns[0]), netted.columns[1], netted.weights

    def _read(self, keys: Sequence[pa.Array], count: int) -> tuple[Int64s, Changes]:
        """At least the winners of each key, and whose each row is."""
        depth = self._depth
        if not self._is_weighted[0]:
            probes, batch = self._table.seek(keys, count)
            return probes, Changes.of(batch, weighted=True)
        unsure, owners, parts = np.arange(count), [], []
        while len(unsure):
            sought = [take(key, unsure) for key in keys]
            probes, batch = self._table.seek(sought, len(unsure), limit=depth)
            rows = Changes.of(batch, weighted=True)
            has_more = np.zeros(len(unsure), np.bool_)
            if self._plan.ranking != pb.TopN.ROW_NUMBER:  # Ties may go on past what was read.
                _, kept = self._ranker.rank(
                    probes, rows.columns, np.arange(len(rows)), rows.weights
                )
                has_more = np.bincount(probes[kept > 0], minlength=len(unsure)) == depth
            is_done = ~has_more[probes]
            owners.append(unsure[probes[is_done]])
            parts.append(rows.where(is_done))
            unsure, depth = unsure[has_more], 2 * depth
        return np.concatenate(owners), Changes.together(*parts)
