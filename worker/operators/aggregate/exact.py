"""Accumulators of doubles from which a retraction takes a value without leaving any error."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels import buffers
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Int64s, Numbers, column_of, take
from tailrace.worker.kernels import exact_sums, moments
from tailrace.worker.kernels.exact_sums import Digits, Wide
from tailrace.worker.operators.aggregate.accumulators import GroupValues, Keys, OpenTable
from tailrace.worker.state.layout import Layout, by_place

# The stored number of each sum. A pair of equal values, as in a variance, has only the last two.
_COUNT, _X, _Y, _XX, _YY, _XY, _X_AND_Y, _ALL_PRODUCTS = range(8)


class _ExactSums(GroupValues):
    """Some sums of doubles for each key, as weighted digits, and how many values there are."""

    def __init__(self, open_table: OpenTable, key_types: Sequence[pa.DataType]) -> None:
        schema = by_place([*key_types, pa.int8(), pa.int16()], weighted=True)
        self._table = open_table(Layout(schema, len(key_types), (kernels.ASCENDING,) * 2))

    def _read_sums(self, keys: Keys, count: int, last: int) -> tuple[Numbers, list[Digits]]:
        """How many values each key has, and its sums by their numbers, up to the `last`."""
        probes, rows = self._table.seek(keys, count)
        numbers, places, values = map(buffers.numbers, rows.columns[-3:])
        chosen = (np.flatnonzero(numbers == number) for number in range(last + 1))
        sums = [
            Digits(probes[each], places[each].astype(np.int64), values[each]) for each in chosen
        ]
        return np.maximum(exact_sums.sums_of(sums[_COUNT], count).high, 0), sums

    def _add_to(
        self, number: int, keys: Keys, groups: Int64s, weights: Int64s, *arrays: Numbers
    ) -> None:
        """Add some arrays, each with a value for every row, to one sum of the rows' keys."""
        parts = map(exact_sums.digits_of, arrays)
        owners, places, totals = exact_sums.added(
            *(
                Digits(groups[rows], places, values * weights[rows])
                for rows, places, values in parts
            )
        )
        columns = [take(key, owners) for key in keys]
        columns += [pa.repeat(pa.scalar(number, pa.int8()), len(owners))]
        columns += [column_of(places.astype(np.int16), pa.int16())]
        self._table.add(Changes(columns, totals))


class FloatSum(_ExactSums):
    """An exact sum of doubles."""

    @np.errstate(invalid="ignore", over="ignore")
    def read(self, keys: Keys, count: int) -> pa.Array:
        counts, sums = self._read_sums(keys, count, _X)
        return column_of(exact_sums.sums_of(sums[_X], count).high, pa.float64(), counts > 0)

    def add(self, keys: Keys, groups: Int64s, values: pa.Array, weights: Int64s) -> None:
        self._add_to(_COUNT, keys, groups, weights, np.ones(len(groups)))
        self._add_to(_X, keys, groups, weights, buffers.numbers(values).astype(np.float64))


class Moments(_ExactSums):
    """The exact sums from which variances and covariances follow."""

    @np.errstate(invalid="ignore", over="ignore")
    def read(self, keys: Keys, count: int) -> pa.Array:
        counts, sums = self._read_sums(keys, count, _ALL_PRODUCTS)
        divisors = np.maximum(counts, 1)

        def deviations(products: Digits, total: Wide, other: Wide) -> Numbers:
            # Far from zero nearly everything cancels, so that part is subtracted exactly.
            mean = total.over(divisors).high
            bulk = [part for half in other for part in exact_sums.product(mean, half)]
            rest = exact_sums.sums_of(exact_sums.less(products, bulk), count)
            mean_error = total.minus(exact_sums.product(mean, divisors)).over(divisors)
            return rest.minus(other.times(mean_error)).high

        if not any(len(each.rows) for each in sums[_X:_X_AND_Y]):
            x = y = exact_sums.sums_of(sums[_X_AND_Y], count)
            xx = yy = xy = deviations(sums[_ALL_PRODUCTS], x, x)
        else:
            plain = (exact_sums.added(sums[each], sums[_X_AND_Y]) for each in (_X, _Y))
            x, y = (exact_sums.sums_of(each, count) for each in plain)
            xx, yy, xy = (
                deviations(exact_sums.added(sums[number], sums[_ALL_PRODUCTS]), *pair)
                for number, pair in ((_XX, (x, x)), (_YY, (y, y)), (_XY, (x, y)))
            )
        means = (each.over(divisors).high for each in (x, y))
        return moments.from_fields(counts, *means, np.maximum(xx, 0), np.maximum(yy, 0), xy)

    @np.errstate(invalid="ignore", over="ignore")
    def add(self, keys: Keys, groups: Int64s, values: pa.Array, weights: Int64s) -> None:
        self._add_to(_COUNT, keys, groups, weights, np.ones(len(groups)))
        all_x, all_y = moments.fields_of(values)
        for rows, factors in (
            (np.flatnonzero(all_x == all_y), {_X_AND_Y: "x", _ALL_PRODUCTS: "xx"}),
            (np.flatnonzero(all_x != all_y), {_X: "x", _Y: "y", _XX: "xx", _YY: "yy", _XY: "xy"}),
        ):
            named = {"x": all_x[rows], "y": all_y[rows]}
            for number, names in factors.items() if len(rows) else ():
                arrays = [named[name] for name in names]
                terms = exact_sums.product(*arrays) if arrays[1:] else arrays
                self._add_to(number, keys, groups[rows], weights[rows], *terms)
