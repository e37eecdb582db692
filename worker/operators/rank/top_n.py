"""Top-N, deduplication and LIMIT: the first rows of each key."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels import buffers
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Int64s, column_of, take
from tailrace.dataflow.kernels.hashing import HashRange
from tailrace.dataflow.plan.queries import arrival_place
from tailrace.protos import plan_pb2 as pb
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.base import Context, Operator, Rows
from tailrace.worker.operators.batching import Keyed
from tailrace.worker.operators.rank.arrivals import Arrivals, full_order
from tailrace.worker.operators.rank.ranker import Ranker
from tailrace.worker.operators.rank.ties import LargeTies
from tailrace.worker.operators.shrinking import Shrinking
from tailrace.worker.operators.staging import StagingOperator
from tailrace.worker.state.layout import Layout, by_place


class LocalTopN(Operator):
    """Takes out append-only rows that lose within their own batch, before the shuffle."""

    def __init__(self, node: pb.Node, context: Context) -> None:
        self._key_count = node.local_top_n.key_count
        self._ranker = Ranker(node.local_top_n, len(context.input_types()))
        self._ranking = Shrinking(skip_count=15)

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        if not self._ranking.is_due():
            yield rows
            return
        columns, count = rows.batch.columns, rows.batch.num_rows
        groups = kernels.group(columns[: self._key_count], count)
        order, _ = self._ranker.sort(groups, columns)
        _, kept = self._ranker.rank(groups.labels[order], columns, order, np.ones_like(order))
        self._ranking.note(count, int(kept.sum()))
        yield rows.take(np.sort(order[kept > 0]))


class TopN(StagingOperator):
    """Emits changes to the first rows of each key.

    On append-only input it stores only those rows. On updating input it stores all, since a
    retraction can promote any other.
    """

    def __init__(self, node: pb.Node, context: Context) -> None:
        super().__init__(node, context)
        self._plan = plan = node.top_n
        schema = by_place(types := context.input_types(), weighted=True)
        layout = Layout(schema, plan.key_count, full_order(plan), id_column=arrival_place(plan))
        self._table = context.store.table(node.state.name, layout)
        self._ranker = Ranker(plan, len(types))
        self._arrivals = Arrivals(plan, self._table)
        self._depth = plan.limit + (plan.ranking != pb.TopN.ROW_NUMBER)
        self._ties = LargeTies(plan, self._table, self._ranker, keeps_losers=self._is_weighted[0])

    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        changes = self._arrivals.numbered(changes)
        keyed = Keyed(changes, self._plan.key_count)
        if self._plan.ranking == pb.TopN.ROW_NUMBER:
            old_groups, old = self._read(keyed.keys, keyed.groups.count)
        else:
            old_groups, old, large = self._read_ties(
                keyed.keys, keyed.groups.count, self._ties.depth
            )
            if len(large):
                is_large = np.isin(keyed.groups.labels, large)
                yield from self.emit(self._ties.apply(changes.where(is_large)))
                if not is_large.all():
                    yield from self.apply(port, changes.where(~is_large))
                return
        if self._is_weighted[port]:
            self._table.add(changes)
            new_groups, new = self._read(keyed.keys, keyed.groups.count)
        else:
            new_groups, new = keyed.groups.labels, changes

        # Sorted together, each distinct row has a weight before the change and one after it.
        both, groups = Changes.together(old, new), np.concatenate([old_groups, new_groups])
        labels = kernels.Labels(groups, keyed.groups.count)
        drops_losers = not self._is_weighted[port]
        rows, differs = self._ranker.sort(labels, both.columns, len(old), drops_losers=drops_losers)
        is_old, weights = rows < len(old), both.weights[rows]
        stored, present = weights * is_old, weights * (~is_old | (not self._is_weighted[port]))
        ties = None
        if not differs.all():
            equals = kernels.Labels(np.cumsum(differs) - 1, int(differs.sum()))
            if self._ranker.breaks_ties_by_arrival:
                ties = equals if len(old) else None
            else:
                rows = rows[differs]
                stored, present = (equals.reduce(np.add, each, 0) for each in (stored, present))
        before, after = (self._rank(groups, both, rows, each) for each in (stored, present))
        if not self._is_weighted[port]:
            moved = np.flatnonzero(after[1] != stored)
            kept = Changes(both.take(rows[moved]).columns, (after[1] - stored)[moved])
            self._table.add(kept)
            if not len(old):  # The rows to emit are those, which saves a copy.
                both, rows = kept, np.arange(len(kept))
                before, after = ((ranks[moved], counts[moved]) for ranks, counts in (before, after))

        yield from self._emit_difference(both, rows, before, after, ties)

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
        ties: kernels.Labels | None = None,
    ) -> Iterator[Rows]:
        """`ties` groups the rows that only their arrival puts in order."""
        picks, ranks, weights = self._difference(before, after)

        def changes_at(places: Int64s) -> Changes:
            picked = rows[picks[places]]
            is_all = len(picked) == len(both) and np.array_equal(picked, np.arange(len(both)))
            columns = [column if is_all else take(column, picked) for column in both.columns]
            columns += [take(ranks, places)] if self._plan.shows_rank else []
            return self._arrivals.unnumbered(Changes(columns, weights[places]))

        if ties and len(tied := _among_ties(ties, picks, weights)):
            weights[tied] = _netted_weights(changes_at(tied))
        if len(left := np.flatnonzero(weights)):
            # In one batch, as a sink with a primary key expects a key's changes.
            yield Rows(changes_at(left).to_batch(self._schema))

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
        numbers_copies = self._plan.shows_rank and self._plan.ranking == pb.TopN.ROW_NUMBER
        if numbers_copies and np.maximum(before[1], after[1]).max(initial=0) > 1:
            return self._difference_of_copies(before, after)
        staying = np.minimum(before[1], after[1])
        if self._plan.shows_rank:
            staying *= before[0] == after[0]
        lost, gained = before[1] - staying, after[1] - staying
        gone, new = np.flatnonzero(lost), np.flatnonzero(gained)
        ranks = column_of(np.append(before[0][gone], after[0][new]), pa.int64())
        return np.append(gone, new), ranks, np.append(-lost[gone], gained[new])

    def _difference_of_copies(
        self, before: tuple[Int64s, Int64s], after: tuple[Int64s, Int64s]
    ) -> tuple[Int64s, pa.Array, Int64s]:
        """As `_difference`, where the copies of a row each have their own rank."""
        parts = []
        for sign, (ranks, kept) in ((-1, before), (1, after)):
            ranked = [column_of(each, pa.int64()) for each in buffers.spread(ranks, kept)]
            parts.append(Changes(ranked, np.full(len(ranked[0]), sign)))
        netted = Changes.together(*parts).net()
        return buffers.numbers(netted.columns[0]), netted.columns[1], netted.weights

    def _read(self, keys: Sequence[pa.Array], count: int) -> tuple[Int64s, Changes]:
        """At least the winners of each key, and whose each row is."""
        if self._plan.ranking != pb.TopN.ROW_NUMBER:
            return self._read_ties(keys, count, math.inf)[:2]
        probes, batch = self._table.seek(
            keys, count, limit=self._depth if self._is_weighted[0] else None
        )
        return probes, Changes.of(batch, weighted=True)

    def _read_ties(
        self, keys: Sequence[pa.Array], count: int, deepest: float
    ) -> tuple[Int64s, Changes, Int64s]:
        """As `_read`, where ties go on past the limit. Also lists the keys that it gave up on."""
        depth = self._depth if self._is_weighted[0] else self._ties.depth
        unsure, owners, parts = np.arange(count), [], []
        while True:
            sought = [take(key, unsure) for key in keys]
            probes, batch = self._table.seek(sought, len(unsure), limit=depth)
            rows = Changes.of(batch, weighted=True)
            _, kept = self._ranker.rank(probes, rows.columns, np.arange(len(rows)), rows.weights)
            has_more = np.bincount(probes[kept > 0], minlength=len(unsure)) == depth
            is_done = ~has_more[probes]
            owners.append(unsure[probes[is_done]])
            parts.append(rows.where(is_done))
            if not len(unsure := unsure[has_more]) or depth >= deepest:
                return np.concatenate(owners), Changes.together(*parts), unsure
            depth = int(min(8 * depth, deepest))


def _among_ties(ties: kernels.Labels, picks: Int64s, weights: Int64s) -> Int64s:
    """The places of the changes that may cancel: those of a tie that both loses and gains a row."""
    places = np.flatnonzero((ties.sizes() > 1)[ties.labels[picks]])
    labels, is_gone = ties.labels[picks[places]], weights[places] < 0
    loses, gains = np.zeros((2, ties.count), np.bool_)
    loses[labels[is_gone]] = gains[labels[~is_gone]] = True
    return places[(loses & gains)[labels]]


def _netted_weights(changes: Changes) -> Int64s:
    """Give one of each set of equal rows its net weight, and the rest 0. Retractions stay first."""
    equals, places = kernels.group_wide(changes.columns, len(changes)), np.arange(len(changes))
    totals = equals.reduce(np.add, changes.weights, 0)
    firsts = equals.reduce(np.minimum, places, len(places))
    weights = np.zeros_like(changes.weights)
    weights[np.where(totals < 0, firsts, equals.reduce(np.maximum, places, 0))] = totals
    return weights


class Limit(Operator):
    """Tells the controller when a bare SELECT's LIMIT has all its rows, so that reading can stop.

    It counts the rows of the ranking before it. Once there are enough, it drops later updates,
    since any rows will do.
    """

    def __init__(self, node: Node, context: Context) -> None:
        self._missing = node.limit.count
        self._is_updating = node.updating
        self._report = context.report_limit

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        was_full = self._missing <= 0
        if not (was_full and self._is_updating):
            yield rows
        if not was_full:
            self._missing -= int(Changes.of(rows.batch, weighted=self._is_updating).weights.sum())
            if self._missing <= 0:
                self._report()
