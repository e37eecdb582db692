"""What the columns of a state table mean, and how its rows sort and add up."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from tailrace.dataflow import times
from tailrace.dataflow.changes.changelog import WEIGHT
from tailrace.dataflow.kernels import buffers, hashing
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Bools, Int64s, Numbers, as_microseconds, take
from tailrace.dataflow.plan.schemas import joined
from tailrace.protos.plan_pb2 import Accumulator
from tailrace.worker.kernels import aggregates


@dataclass(frozen=True)
class Layout:
    """The columns of a state table: the keys, the ordered ones, any others, and last the amounts.

    The amounts are either accumulators or, if the schema ends in one, a weight. Rows that are equal
    in all other columns become one row, which goes if its weight is 0. With no amounts, every row
    is kept.
    """

    schema: pa.Schema
    key_count: int
    orders: tuple[kernels.Order, ...] = ()
    """How the columns after the keys sort the rows of a key."""
    accumulators: tuple[Accumulator.Function, ...] = ()
    time_column: int | None = None
    """The place of the timestamp by which rows expire. It is never NULL, and not an amount."""
    distinct: bool = False
    """Equal rows become one even with no amounts."""
    cancels: bool = False
    """A row goes if all its accumulators, which are counts and exact sums, are 0."""
    id_column: int | None = None
    """The place of an ordered column that, unless it is NULL, tells all of a key's rows apart."""

    def __post_init__(self) -> None:
        if self.weighted and self.accumulators:
            raise ValueError("A state table has a weight or accumulators, not both.")

    @cached_property
    def weighted(self) -> bool:
        return bool(self.schema.names[-1:] == [WEIGHT.name])

    @cached_property
    def _amounts(self) -> tuple[Accumulator.Function, ...]:
        return (Accumulator.COUNT,) if self.weighted else self.accumulators

    @cached_property
    def adds_up(self) -> bool:
        return bool(self._amounts) or self.distinct

    @cached_property
    def sort_orders(self) -> tuple[kernels.Order, ...]:
        """One for each leading column that takes part in the sort."""
        declared = (kernels.ASCENDING,) * self.key_count + self.orders
        if not self.adds_up:
            return declared
        others = len(self.schema) - len(self._amounts) - len(declared)
        return declared + (kernels.ASCENDING,) * others

    def times(self, rows: pa.RecordBatch) -> Int64s:
        """The time of each row. Rows that never expire all have the latest time."""
        if self.time_column is None:
            return np.broadcast_to(np.int64(times.LATEST), rows.num_rows)
        return as_microseconds(rows.column(self.time_column))

    def sort(
        self, leading: Numbers, rows: pa.RecordBatch, *, skip_keys: bool = False
    ) -> tuple[Int64s, Bools]:
        """The order of the rows, and which of them do not add up with the one before.

        `leading` has the hashes of their keys, or with `skip_keys`, any number for each key.
        """
        skip_keys = skip_keys or hashing.is_one_to_one(rows.columns[: self.key_count])
        order, differs = kernels.sort_rows(leading, *self._compared(rows, skip_keys))
        return order, differs if self.adds_up else np.ones_like(differs)

    def sort_ties(self, order: Int64s, ties: Int64s, rows: pa.RecordBatch) -> tuple[Int64s, Bools]:
        """Finish `sort`, for rows in `order` but among neighbours with equal `ties` and one key."""
        order, differs = kernels.sort_ties(order, ties, *self._compared(rows, skip_keys=True))
        return order, differs if self.adds_up else np.ones_like(differs)

    def _compared(
        self, rows: pa.RecordBatch, skip_keys: bool
    ) -> tuple[list[pa.Array], Sequence[kernels.Order]]:
        stop = len(self.sort_orders)
        if self.id_column is not None and not rows.column(self.id_column).null_count:
            stop = self.id_column + 1
        places = slice(self.key_count if skip_keys else 0, stop)
        return rows.columns[places], self.sort_orders[places]

    def net(
        self, rows: pa.RecordBatch, order: Int64s, differs: Bools, expired_before_us: int
    ) -> tuple[pa.RecordBatch, Int64s]:
        """Add up the rows in `order`, and drop those that cancel or have expired.

        Also returns an index into `rows` for each row that is left.
        """
        if expired_before_us > times.BEGINNING:
            is_live = self.times(rows)[order] >= expired_before_us
            if not is_live.all():
                order, differs = order[is_live], differs[is_live]
        if differs.all():
            sources = order
            netted = take(rows, order)
        else:
            sources = order[np.flatnonzero(differs)]
            groups = kernels.Labels(np.cumsum(differs) - 1, len(sources))
            first_amount = rows.num_columns - len(self._amounts)
            columns = [take(column, sources) for column in rows.columns[:first_amount]]
            for function, column in zip(self._amounts, rows.columns[first_amount:], strict=True):
                columns.append(aggregates.combine(function, take(column, order), groups))
            netted = pa.RecordBatch.from_arrays(columns, schema=self.schema)
        if self.weighted or self.cancels:
            is_left = np.zeros(len(sources), np.bool_)
            for amounts in netted.columns[-len(self._amounts) :]:
                low, high = buffers.wide_integers(amounts)
                is_left |= (low if high is None else low | high) != 0
            if not is_left.all():
                kept = np.flatnonzero(is_left)
                return take(netted, kept), sources[kept]
        return netted, sources

    def concat(self, batches: list[pa.RecordBatch]) -> pa.RecordBatch:
        if not batches:
            columns = [pa.nulls(0, kind) for kind in self.schema.types]
            return pa.RecordBatch.from_arrays(columns, schema=self.schema)
        return joined(batches)


def by_place(kinds: Iterable[pa.DataType], *, weighted: bool = False) -> pa.Schema:
    """A schema whose columns are named by place, since state outlives a query's names for them."""
    fields = [pa.field(f"column_{place}", kind) for place, kind in enumerate(kinds)]
    return pa.schema([*fields, WEIGHT] if weighted else fields)


def picked(
    columns: Sequence[pa.Array], places: Iterable[int], kinds: Iterable[pa.DataType], count: int
) -> list[pa.Array]:
    """The columns at these places, with NULL for a place of -1."""
    return [
        columns[place] if place >= 0 else pa.nulls(count, kind)
        for place, kind in zip(places, kinds, strict=False)
    ]


def settled_count(differs: Bools, is_frontier: Bools) -> int:
    """How many sorted rows are beyond doubt, when only the start of each input was sorted.

    A frontier row is the last one read from an input that has more. Whatever is unread sorts after
    it, so the rows up to the first frontier, and those that add up with it, are complete.
    """
    frontiers = np.flatnonzero(is_frontier)
    if not len(frontiers):
        return len(differs)
    after = int(frontiers[0]) + 1
    return after + int(np.argmax(np.append(differs[after:], True)))
