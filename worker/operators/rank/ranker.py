"""Sorts and ranks the rows of a top-N."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tailrace.dataflow.kernels import buffers
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Bools, Int64s, take
from tailrace.protos import plan_pb2 as pb
from tailrace.worker.operators.base import orders_of

_INT64 = np.iinfo(np.int64)
_GOLDEN_32 = np.uint32(0x9E37_79B9)


class Ranker:
    """The order and the ranks that a plan's `TopN` gives to rows."""

    def __init__(self, plan: pb.TopN, column_count: int) -> None:
        self._plan = plan
        self._ordered = slice(plan.key_count, plan.key_count + len(plan.orders))
        self.breaks_ties_by_arrival = plan.HasField("arrival")
        others = 0 if self.breaks_ties_by_arrival else column_count - self._ordered.stop
        self._orders = orders_of(plan.orders) + (kernels.ASCENDING,) * others

    def sort(
        self,
        groups: kernels.Labels,
        columns: Sequence[pa.Array],
        stored_count: int = 0,
        *,
        drops_losers: bool = True,
    ) -> tuple[Int64s, Bools]:
        """The state table's order, and which rows differ from the one before in more than arrival.

        Stored rows come first and in that order, then new ones as they arrived. So a stable sort
        has no need to read their arrival. `drops_losers` may leave out new rows that cannot win.
        """
        rows, is_close = None, self._contenders(groups, columns) if drops_losers else None
        if is_close is not None:
            is_close[:stored_count] = True
            rows = np.flatnonzero(is_close)
        if self._plan.arrival.descending:
            rows = np.arange(len(groups.labels)) if rows is None else rows
            rows = np.concatenate([rows[stored_count:][::-1], rows[:stored_count]])
        if rows is None:
            rows = kernels.stable_order(groups.labels, groups.count)
        else:
            rows = rows[kernels.stable_order(groups.labels[rows], groups.count)]
        compared = columns[self._plan.key_count :][: len(self._orders)]
        return kernels.sort_ties(rows, groups.labels[rows], compared, self._orders)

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

    def _contenders(self, groups: kernels.Labels, columns: Sequence[pa.Array]) -> Bools | None:
        """Mark the winners and a few more, with no sort. None if that would not rule out many.

        A key's rows are dealt into as many hands as the limit. The best of each hand is no worse
        than the worst of those bests, so a row that is worse than that has lost.
        """
        limit, count, ordered = self._plan.limit, len(groups.labels), columns[self._ordered]
        counts_rows = limit == 1 or self._plan.ranking != pb.TopN.DENSE_RANK
        is_worthwhile = count >= groups.count * limit * (1.5 if limit == 1 else 4)
        if not (
            is_worthwhile and counts_rows and ordered and kernels.has_ordinals(ordered[0].type)
        ):
            return None
        values, order, hands = kernels.ordinals(ordered[0]), self._orders[0], groups.labels
        values = ~values if order.descending else values
        if (valid := buffers.validity(ordered[0])) is not None:
            values = np.where(valid, values, _INT64.min if order.nulls_first else _INT64.max)
        if limit > 1:  # Not in turns, since keys may come in turns as well.
            fractions = np.arange(count, dtype=np.uint32) * _GOLDEN_32
            hands = (fractions * np.int64(limit) >> 32) * groups.count + hands
        bests = kernels.Labels(hands, groups.count * limit).reduce(np.minimum, values, _INT64.max)
        is_close: Bools = values <= bests.reshape(limit, -1).max(axis=0)[groups.labels]
        return is_close
