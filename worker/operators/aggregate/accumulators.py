"""The state of GROUP BY's accumulators.

Most are one value for each group, in `Totals`. One that needs every value, or that retractions
would spoil, has a table of its own, as a `GroupValues`. Each result depends only on what its table
holds, so reading it before a change gives exactly what was emitted after the last one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels import buffers
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Int64s, column_of, take
from tailrace.dataflow.kernels.hashing import HashRange
from tailrace.protos.plan_pb2 import Accumulator
from tailrace.worker.kernels import aggregates
from tailrace.worker.state.layout import Layout, by_place
from tailrace.worker.state.table import StateTable

Keys = Sequence[pa.Array]
OpenTable = Callable[[Layout], StateTable]

# Reading this many values of a group costs less than searching among them.
LONGEST_WHOLE_LIST = 128


class GroupValues(ABC):
    """One accumulator that has a state table of its own."""

    @abstractmethod
    def read(self, keys: Keys, count: int) -> pa.Array:
        """The accumulator of each key."""

    @abstractmethod
    def add(self, keys: Keys, groups: Int64s, values: pa.Array, weights: Int64s) -> None:
        """Add values, none of them NULL. `groups` has each value's place in `keys`."""


class Multiset(GroupValues):
    """Stores every value of a group in order. MIN and MAX read the first, and a list reads all."""

    def __init__(
        self,
        open_table: OpenTable,
        key_types: Sequence[pa.DataType],
        function: Accumulator.Function,
        value_type: pa.DataType,
        result_type: pa.DataType,
    ) -> None:
        order = kernels.Order(descending=function == Accumulator.MAX)
        schema = by_place([*key_types, value_type], weighted=True)
        self._table = open_table(Layout(schema, len(key_types), (order,)))
        self._function = function
        self._result_type = result_type

    def read(self, keys: Keys, count: int) -> pa.Array:
        is_extreme = self._function in (Accumulator.MIN, Accumulator.MAX)
        probes, rows = self._table.seek(keys, count, limit=1 if is_extreme else None)
        values, weights = rows.columns[-2], buffers.numbers(rows.columns[-1])
        if is_extreme:
            return scattered(values, probes, count).cast(self._result_type)
        copies, _ = buffers.spread(weights, np.maximum(weights, 0))
        items = values if (weights == 1).all() else take(values, copies)
        lists = aggregates.as_lists(items, np.bincount(probes[copies], minlength=count))
        return lists.cast(self._result_type)

    def add(self, keys: Keys, groups: Int64s, values: pa.Array, weights: Int64s) -> None:
        columns = [*(take(key, groups) for key in keys), values]
        self._table.add(Changes(columns, weights))


class Quantiles(Multiset):
    """A list of which only some quantiles are asked. A large group gets a short stand-in.

    Where a quantile lies between two values depends only on the length modulo the denominator. So
    the stand-in has such a length, with the group's own two values on either side of each quantile.
    """

    def __init__(
        self,
        open_table: OpenTable,
        key_types: Sequence[pa.DataType],
        plan: Accumulator,
        value_type: pa.DataType,
        result_type: pa.DataType,
    ) -> None:
        super().__init__(open_table, key_types, Accumulator.LIST, value_type, result_type)
        self._numerators = np.array(plan.quantile_numerators, np.int64)
        self._denominator = plan.quantile_denominator

    def read(self, keys: Keys, count: int) -> pa.Array:
        sizes = self._table.weights_of(keys, count)
        is_large = sizes > max(3 * self._denominator, LONGEST_WHOLE_LIST)
        if not is_large.any():
            return super().read(keys, count)
        small, large = np.flatnonzero(~is_large), np.flatnonzero(is_large)
        lists = [
            super().read([take(key, small) for key in keys], len(small)),
            self._stand_ins(keys, large, sizes[large]),
        ]
        return scattered(pa.concat_arrays(lists), np.append(small, large), count)

    def _stand_ins(self, keys: Keys, chosen: Int64s, sizes: Int64s) -> pa.Array:
        # At this length, no two quantiles share a place.
        lengths = (sizes - 1) % self._denominator + 1 + 2 * self._denominator
        places, own_places = self._places(sizes), self._places(lengths)
        sought = [take(key, np.repeat(chosen, places.shape[1])) for key in keys]
        values = self._table.select(sought, places.ravel()).columns[-2]
        own_places[:, 0] = 0  # Each value also fills the places up to the next.
        copies = np.diff(own_places, append=lengths[:, np.newaxis]).ravel()
        items = take(values, np.repeat(np.arange(len(values)), copies))
        return aggregates.as_lists(items, lengths).cast(self._result_type)

    def _places(self, lengths: Int64s) -> Int64s:
        """For each list, the place at or before each quantile, and the one after that."""
        lasts = lengths[:, np.newaxis] - 1
        before = np.repeat(lasts * self._numerators // self._denominator, 2, axis=1)
        before[:, 1::2] += 1
        places: Int64s = np.minimum(before, lasts)
        return places


class Bits(Multiset):
    """Stores the values of BIT_AND, BIT_OR or BIT_XOR a byte at a time, so a key has few rows."""

    def read(self, keys: Keys, count: int) -> pa.Array:
        probes, rows = self._table.seek(keys, count)
        pieces, weights = (buffers.numbers(column) for column in rows.columns[-2:])
        if self._function == Accumulator.BIT_XOR:
            pieces = np.where(weights % 2, pieces, 0)
        probes, labels = np.unique(probes, return_inverse=True)
        groups = kernels.Labels(labels, len(probes))
        bits = aggregates.combine(self._function, column_of(pieces, self._result_type), groups)
        return scattered(bits, probes, count)

    def add(self, keys: Keys, groups: Int64s, values: pa.Array, weights: Int64s) -> None:
        numbers, width = buffers.numbers(values), values.type.byte_width
        masks = (np.eye(width, dtype=np.uint8) * 255).view(numbers.dtype)
        is_and = self._function == Accumulator.BIT_AND
        pieces = numbers | ~masks if is_and else numbers & masks
        matters = (~pieces if is_and else pieces) != 0
        matters[0] = True  # It also tells a neutral value from none.
        _, rows = np.nonzero(matters)
        super().add(keys, groups[rows], column_of(pieces[matters], values.type), weights[rows])


def scattered(values: pa.Array, places: Int64s, count: int) -> pa.Array:
    """A column of `count` rows with these values at these places, and NULL at the others."""
    if not len(values):
        return pa.nulls(count, values.type)
    indices = np.full(count, -1)
    indices[places] = np.arange(len(places))
    is_present = None if len(places) == count else indices >= 0
    return values.take(column_of(np.maximum(indices, 0), pa.int64(), is_present))


class Totals:
    """A state table with one row of accumulators for each key."""

    def __init__(
        self,
        open_table: OpenTable,
        key_types: Sequence[pa.DataType],
        functions: Sequence[Accumulator.Function],
        types: Sequence[pa.DataType],
        *,
        cancels: bool = False,
    ) -> None:
        """With `cancels`, the functions are counts and exact sums, and a sum of nothing is 0."""
        schema = by_place([*key_types, *types])
        self.table = open_table(
            Layout(schema, len(key_types), (), tuple(functions), cancels=cancels)
        )
        self._functions = functions
        self._cancels = cancels

    def read(self, keys: Keys, count: int) -> list[pa.Array]:
        probes, rows = self.table.seek(keys, count)
        return self._zeroed([scattered(each, probes, count) for each in rows.columns[len(keys) :]])

    def scan(self, hashes: HashRange) -> tuple[Keys, list[pa.Array]]:
        columns, key_count = self.table.scan(hashes=hashes).columns, self.table.layout.key_count
        return columns[:key_count], self._zeroed(columns[key_count:])

    def add(self, keys: Keys, partials: list[pa.Array], chosen: Int64s | None = None) -> None:
        """Add a row of partial results to each key's totals, or only to the `chosen` keys'."""
        rows = pa.record_batch([*keys, *self._zeroed(partials)], schema=self.table.layout.schema)
        self.table.insert(rows if chosen is None else take(rows, chosen))

    def combined(self, totals: list[pa.Array], partials: list[pa.Array]) -> list[pa.Array]:
        """Combine totals with partial results row by row, without storing anything."""
        return list(map(aggregates.combine_pairs, self._functions, totals, partials))

    def _zeroed(self, columns: list[pa.Array]) -> list[pa.Array]:
        return [
            column.fill_null(0) if self._cancels or function == Accumulator.COUNT else column
            for function, column in zip(self._functions, columns, strict=True)
        ]
