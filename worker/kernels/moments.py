"""Means and sums of products of deviations, from which variances and regressions follow.

Unlike plain sums of squares, they lose no digits to a mean that is far from zero.
"""

import numpy as np
import pyarrow as pa

from tailrace.dataflow.kernels.buffers import Numbers, as_bools, column_of, numbers
from tailrace.dataflow.kernels.rows import Groups, Labels, Spans
from tailrace.dataflow.plan.schemas import MOMENTS

_RECORD = np.dtype([(name, np.float64) for name in MOMENTS.names])


def from_fields(*fields: Numbers) -> pa.Array:
    """Build a column of moments from its fields. It is NULL where the first, the count, is 0."""
    columns = [column_of(np.asarray(each, np.float64), pa.float64()) for each in fields]
    return pa.StructArray.from_arrays(columns, fields=list(MOMENTS), mask=pa.array(fields[0] == 0))


def fields_of(structs: pa.Array) -> list[Numbers]:
    """The fields of a column of structs as NumPy arrays, with 0 for NULL."""
    return [numbers(field.fill_null(0.0)) for field in structs.flatten()]


def of_pairs(pairs: pa.Array) -> pa.Array:
    """The moments of each (x, y) pair on its own."""
    nothing = np.zeros(len(pairs))
    counts = as_bools(pairs.is_valid())
    return from_fields(counts, *fields_of(pairs), nothing, nothing, nothing)


@np.errstate(invalid="ignore", over="ignore")
def combine(partials: pa.Array, groups: Groups) -> pa.Array:
    """Merge partial moments into one for each group."""
    if isinstance(groups, Spans):  # They overlap, so listing their rows would be quadratic.
        merged = groups.reduce(_merge, _records(fields_of(partials)), np.zeros((), _RECORD))
        return from_fields(*(merged[name] for name in MOMENTS.names))
    rows, labels = groups.listed()
    by_group = Labels(labels, len(groups.sizes()))
    counts, x, y, xx, yy, xy = (field[rows] for field in fields_of(partials))

    def total(values: Numbers) -> Numbers:
        return by_group.reduce(np.add, np.where(counts > 0, values, 0.0), 0.0)

    count = total(counts)

    def mean(values: Numbers) -> Numbers:
        # Measured from one of the values, so that equal values deviate by exactly 0.
        pivots = by_group.reduce(np.fmin, np.where(counts > 0, values, np.nan), np.nan)
        means: Numbers = pivots + total(counts * (values - pivots[labels])) / np.maximum(count, 1)
        return means

    mean_x, mean_y = mean(x), mean(y)
    dx, dy = x - mean_x[labels], y - mean_y[labels]
    products = (xx + counts * dx * dx, yy + counts * dy * dy, xy + counts * dx * dy)
    return from_fields(count, mean_x, mean_y, *map(total, products))


def _records(fields: list[Numbers]) -> Numbers:
    return np.column_stack(fields).view(_RECORD)[:, 0]


def _merge(one: Numbers, other: Numbers) -> Numbers:
    count = one["count"] + other["count"]
    share = other["count"] / np.maximum(count, 1)
    dx, dy = (other[name] - one[name] for name in ("mean_x", "mean_y"))
    fields = [count, one["mean_x"] + dx * share, one["mean_y"] + dy * share]
    for name, first, second in (("xx", dx, dx), ("yy", dy, dy), ("xy", dx, dy)):
        fields.append(one[name] + other[name] + one["count"] * share * first * second)
    return _records(fields)
