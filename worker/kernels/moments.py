"""Means and sums of products of deviations, from which variances and regressions follow.

Unlike plain sums of squares, they lose no digits to a mean that is far from zero.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tailrace.dataflow.kernels.buffers import Numbers, as_bools, column_of, numbers, take
from tailrace.dataflow.kernels.rows import Groups, Labels, Singles, Spans
from tailrace.dataflow.plan.schemas import MOMENTS

_RECORD = np.dtype([(name, np.float64) for name in MOMENTS.names])


def from_fields(*fields: Numbers) -> pa.Array:
    """Build a column of moments from its fields. It is NULL where the first, the count, is 0."""
    columns = [column_of(np.asarray(each, np.float64), pa.float64()) for each in fields]
    mask = None if fields[0].all() else column_of(fields[0] == 0, pa.bool_())
    return pa.StructArray.from_arrays(columns, fields=list(MOMENTS), mask=mask)


def fields_of(structs: pa.Array) -> list[Numbers]:
    """The fields of a column of structs as NumPy arrays, with 0 for NULL."""
    return [numbers(field.fill_null(0.0)) for field in structs.flatten()]


def of_pairs(pairs: pa.Array) -> pa.Array:
    """The moments of each (x, y) pair on its own."""
    nothing = np.zeros(len(pairs))
    counts = as_bools(pairs.is_valid())
    return from_fields(counts, *fields_of(pairs), nothing, nothing, nothing)


def aggregate(pairs: pa.Array, groups: Groups) -> pa.Array:
    """The moments of each group of (x, y) pairs."""
    if isinstance(groups, Labels):
        pairs, groups = _present(pairs, groups)
        x, y = fields_of(pairs)
        return _about_means(groups, x, y)
    return combine(of_pairs(pairs), groups)


@np.errstate(invalid="ignore", over="ignore")
def combine(partials: pa.Array, groups: Groups) -> pa.Array:
    """Merge partial moments into one for each group."""
    if isinstance(groups, Singles):
        return partials
    if isinstance(groups, Spans):  # They overlap, so listing their rows would be quadratic.
        merged = groups.reduce(_merge, _records(fields_of(partials)), np.zeros((), _RECORD))
        return from_fields(*(merged[name] for name in MOMENTS.names))
    assert isinstance(groups, Labels)
    partials, groups = _present(partials, groups)
    counts, x, y, *products = fields_of(partials)
    return _about_means(groups, x, y, counts, products)


def _present(values: pa.Array, groups: Labels) -> tuple[pa.Array, Labels]:
    if not values.null_count:
        return values, groups
    rows = np.flatnonzero(as_bools(values.is_valid()))
    return take(values, rows), Labels(groups.labels[rows], groups.count)


@np.errstate(invalid="ignore", over="ignore")
def _about_means(
    groups: Labels,
    x: Numbers,
    y: Numbers,
    counts: Numbers | None = None,
    products: Sequence[Numbers] = (),
) -> pa.Array:
    """The moments of pairs, or of parts with these means, `counts` and sums of `products`."""

    def total(values: Numbers, place: int | None = None) -> Numbers:
        values = values if counts is None else values * counts
        values = values + products[place] if products and place is not None else values
        return groups.reduce(np.add, values, 0.0)

    count = groups.sizes() if counts is None else groups.reduce(np.add, counts, 0.0)

    def centred(values: Numbers) -> tuple[Numbers, Numbers]:
        # Measured from one of the values, so that equal values deviate by exactly 0.
        pivots = np.nan_to_num(groups.reduce(np.fmin, values, np.nan), posinf=0, neginf=0)
        means = pivots + total(values - pivots[groups.labels]) / np.maximum(count, 1)
        return means, values - means[groups.labels]

    mean_x, dx = centred(x)
    xx = total(dx * dx, 0)
    if np.array_equal(x, y) and all(np.array_equal(products[0], each) for each in products[1:]):
        return from_fields(count, mean_x, mean_x, xx, xx, xx)  # A variance, of one column.
    mean_y, dy = centred(y)
    return from_fields(count, mean_x, mean_y, xx, total(dy * dy, 1), total(dx * dy, 2))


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
