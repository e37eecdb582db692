"""Accumulators that a group cannot keep as one value, because of retractions or rounding.

Each has a table of its own. Its result depends only on what that table holds, so reading it before
a change gives exactly what was emitted after the last one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels import buffers
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Int64s, Numbers, column_of, take
from tailrace.protos.plan_pb2 import Accumulator
from tailrace.worker.kernels import aggregates, exact_sums, moments
from tailrace.worker.kernels.exact_sums import Digits, Wide
from tailrace.worker.state.layout import Layout, by_place
from tailrace.worker.state.table import StateTable

Keys = Sequence[pa.Array]
OpenTable = Callable[[Layout], StateTable]


class GroupValues(ABC):
    """One accumulator that has a state table of its own."""

    @abstractmethod
    def read(self, keys: Keys, count: int) -> pa.Array:
        """The accumulator of each key."""

    @abstractmethod
    def add(self, keys: Keys, groups: Int64s, values: pa.Array, weights: Int64s) -> None:
        """`groups` says whose each value is. None of them is NULL."""


class Multiset(GroupValues):
    """Every value, in order. MIN and MAX read the first; a list is all of them."""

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
        if not is_extreme:
            copies = np.repeat(np.arange(len(probes)), np.maximum(weights, 0))
            probes, labels = np.unique(probes[copies], return_inverse=True)
            groups = kernels.Labels(labels, len(probes))
            values = aggregates.aggregate(self._function, take(values, copies), groups)
        return scattered(values, probes, count).cast(self._result_type)

    def add(self, keys: Keys, groups: Int64s, values: pa.Array, weights: Int64s) -> None:
        columns = [*(take(key, groups) for key in keys), values]
        self._table.insert(Changes(columns, weights).to_batch(self._table.layout.schema))


class Bits(Multiset):
    """Values in pieces of one byte, with the other bits neutral. So a key has few rows to read."""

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


class _ExactSums(GroupValues):
    """Some sums of doubles for each key, as weighted digits, and how many values there are."""

    def __init__(
        self, open_table: OpenTable, key_types: Sequence[pa.DataType], sum_count: int
    ) -> None:
        schema = by_place([*key_types, pa.int8(), pa.int16()], weighted=True)
        self._table = open_table(Layout(schema, len(key_types), (kernels.ASCENDING,) * 2))
        self._sum_count = sum_count + 1

    def _read_sums(self, keys: Keys, count: int) -> tuple[Numbers, list[Digits]]:
        probes, rows = self._table.seek(keys, count)
        terms, places, values = (buffers.numbers(c).astype(np.int64) for c in rows.columns[-3:])
        chosen = (np.flatnonzero(terms == term) for term in range(self._sum_count))
        counts, *sums = (Digits(probes[each], places[each], values[each]) for each in chosen)
        return np.maximum(exact_sums.sums_of(counts, count).high, 0), sums

    def _add_terms(
        self, keys: Keys, groups: Int64s, terms: list[list[Numbers]], weights: Int64s
    ) -> None:
        """Each sum gets all of its arrays, which have a value for each row."""
        everyone, at_units = np.arange(len(groups)), np.zeros(len(groups), np.int64)
        parts = [(0, Digits(everyone, at_units, at_units + 1))]
        for term, arrays in enumerate(terms, start=1):
            parts += [(term, exact_sums.digits_of(values)) for values in arrays]
        for term, (rows, places, values) in parts:
            owners = groups[rows]
            same = kernels.group(
                [column_of(each, pa.int64()) for each in (owners, places)], len(rows)
            )
            members = same.members()
            columns = [take(key, owners[members]) for key in keys]
            columns += [pa.repeat(pa.scalar(term, pa.int8()), same.count)]
            columns += [pa.array(places[members], pa.int16())]
            totals = same.reduce(np.add, values * weights[rows], 0)
            self._table.insert(Changes(columns, totals).to_batch(self._table.layout.schema))


class FloatSum(_ExactSums):
    """An exact sum of doubles, which a retraction can undo."""

    def __init__(self, open_table: OpenTable, key_types: Sequence[pa.DataType]) -> None:
        super().__init__(open_table, key_types, 1)

    @np.errstate(invalid="ignore", over="ignore")
    def read(self, keys: Keys, count: int) -> pa.Array:
        counts, (sums,) = self._read_sums(keys, count)
        return column_of(exact_sums.sums_of(sums, count).high, pa.float64(), counts > 0)

    def add(self, keys: Keys, groups: Int64s, values: pa.Array, weights: Int64s) -> None:
        self._add_terms(keys, groups, [[buffers.numbers(values).astype(np.float64)]], weights)


class Moments(_ExactSums):
    """The exact sums from which variances and covariances follow."""

    def __init__(self, open_table: OpenTable, key_types: Sequence[pa.DataType]) -> None:
        super().__init__(open_table, key_types, 5)

    @np.errstate(invalid="ignore", over="ignore")
    def read(self, keys: Keys, count: int) -> pa.Array:
        counts, (*plain, xx, yy, xy) = self._read_sums(keys, count)
        x, y = (exact_sums.sums_of(each, count) for each in plain)
        divisors = np.maximum(counts, 1)
        mean_x, mean_y = x.over(divisors).high, y.over(divisors).high

        def deviations(products: Digits, total: Wide, mean: Numbers, other: Wide) -> Numbers:
            # Far from zero nearly everything cancels, so that part is subtracted exactly.
            bulk = [part for half in other for part in exact_sums.product(mean, half)]
            rest = exact_sums.sums_of(exact_sums.less(products, bulk), count)
            mean_error = total.minus(exact_sums.product(mean, divisors)).over(divisors)
            return rest.minus(other.times(mean_error)).high

        return moments.from_fields(
            counts,
            mean_x,
            mean_y,
            np.maximum(deviations(xx, x, mean_x, x), 0),
            np.maximum(deviations(yy, y, mean_y, y), 0),
            deviations(xy, x, mean_x, y),
        )

    @np.errstate(invalid="ignore", over="ignore")
    def add(self, keys: Keys, groups: Int64s, values: pa.Array, weights: Int64s) -> None:
        x, y = moments.fields_of(values)
        products = [list(exact_sums.product(*pair)) for pair in ((x, x), (y, y), (x, y))]
        self._add_terms(keys, groups, [[x], [y], *products], weights)


def scattered(values: pa.Array, places: Int64s, count: int) -> pa.Array:
    """A column of `count` rows with these values at these places, and NULL at the others."""
    indices = np.full(count, -1)
    indices[places] = np.arange(len(places))
    return values.take(column_of(np.maximum(indices, 0), pa.int64(), indices >= 0))
