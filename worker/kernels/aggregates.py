"""Accumulators over groups of rows, with DuckDB's answers.

pyarrow alone would not give them: its integer sums wrap, and its `max` ignores NaN.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.kernels import buffers
from tailrace.dataflow.kernels.buffers import Bools, Int64s, Numbers, column_of, take
from tailrace.dataflow.kernels.rows import Groups, Labels, Order, Singles, ask_duckdb, value_codes
from tailrace.protos.plan_pb2 import Accumulator
from tailrace.worker.kernels import moments

_INT64_MAX = 2**63 - 1
_LOW_32 = 2**32 - 1
_ROWS_WORTH_A_QUERY = 8192
BITWISE = {
    Accumulator.BIT_AND: np.bitwise_and,
    Accumulator.BIT_OR: np.bitwise_or,
    Accumulator.BIT_XOR: np.bitwise_xor,
}


def aggregate(function: Accumulator.Function, column: pa.Array | None, groups: Groups) -> pa.Array:
    """One result for each group. No column means count(*)."""
    if column is None:
        return column_of(groups.sizes(), pa.int64())
    if function == Accumulator.LIST:
        rows, labels = groups.listed()
        if (valid := buffers.validity(column)) is not None:
            rows, labels = rows[valid[rows]], labels[valid[rows]]
        return as_lists(take(column, rows), np.bincount(labels, minlength=len(groups.sizes())))
    if function == Accumulator.MOMENTS:
        return moments.aggregate(column, groups)
    if function != Accumulator.COUNT:
        return combine(function, column, groups)
    valid = buffers.as_bools(column.is_valid())
    counts = groups.sizes() if valid.all() else groups.reduce(np.add, valid.astype(np.int64), 0)
    return column_of(counts, pa.int64())


def combine(function: Accumulator.Function, partials: pa.Array, groups: Groups) -> pa.Array:
    """One result for each group of earlier results."""
    if function == Accumulator.COUNT:
        return column_of(groups.reduce(np.add, buffers.numbers(partials), 0), pa.int64())
    if function == Accumulator.SUM:
        return _sum(buffers.decoded(partials), groups)
    if function == Accumulator.LIST:
        return _concatenated(partials, groups)
    if function == Accumulator.MOMENTS:
        return moments.combine(partials, groups)
    if function == Accumulator.BIT_DIFFERENCES:
        return _added_bits(partials, groups)
    if function in BITWISE:
        values, valid = buffers.numbers(partials), buffers.validity(partials)
        identity = ~values.dtype.type(0) if function == Accumulator.BIT_AND else 0
        bits = _fold(groups, BITWISE[function], values, valid, identity)
        return column_of(bits, partials.type, _has_values(groups, valid))
    return _extreme(partials, groups, greatest=function == Accumulator.MAX)


def combine_pairs(function: Accumulator.Function, left: pa.Array, right: pa.Array) -> pa.Array:
    """One result for each row of two columns of earlier results."""
    if pa.types.is_string(left.type):  # Only MIN and MAX give text.
        choose = pc.max_element_wise if function == Accumulator.MAX else pc.min_element_wise
        return choose(left, right)
    pairs = Labels(np.tile(np.arange(len(left)), 2), len(left))
    return combine(function, pa.concat_arrays([left, right]), pairs)


def bit_differences(new: pa.Array, old: pa.Array) -> pa.Array:
    """What BIT_DIFFERENCES must add to doubles, or to structs of them, to turn `old` into `new`."""
    if pa.types.is_struct(new.type):
        members = list(map(bit_differences, new.flatten(), old.flatten()))
        return pa.StructArray.from_arrays(members, type=new.type, mask=new.is_null())
    new_bits, old_bits = (buffers.numbers(c.view(pa.int64()).fill_null(0)) for c in (new, old))
    return column_of(new_bits - old_bits, new.type, buffers.validity(new))


def _added_bits(column: pa.Array, groups: Groups) -> pa.Array:
    if pa.types.is_struct(column.type):
        members = [_added_bits(member, groups) for member in column.flatten()]
        return pa.StructArray.from_arrays(members, type=column.type, mask=members[0].is_null())
    valid = buffers.validity(column)
    bits = _fold(groups, np.add, buffers.raw_values(column, np.int64), valid, 0)
    return column_of(bits, column.type, _has_values(groups, valid))


def as_lists(items: pa.Array, lengths: Int64s, kind: pa.DataType | None = None) -> pa.Array:
    """Cut items into lists of these lengths, with NULL for an empty one."""
    offsets = pa.array(np.append(0, np.cumsum(lengths)), pa.int32())
    return pa.ListArray.from_arrays(offsets, items, kind, mask=column_of(lengths == 0, pa.bool_()))


def weighted(column: pa.Array, weights: Int64s) -> pa.Array:
    """Integers or decimals times their weights, exactly, for a SUM to add up."""
    scale = column.type.scale if pa.types.is_decimal(column.type) else 0
    kind, (low, high) = pa.decimal128(38, scale), buffers.wide_integers(column)
    if high is None and _magnitude(low) * _magnitude(weights) <= _INT64_MAX:
        products = low * weights
        return column_of(
            np.column_stack([products, products >> 63]), kind, buffers.validity(column)
        )
    factors = pa.array(weights).cast(pa.decimal256(19, 0))
    try:
        return pc.multiply(column.cast(pa.decimal256(38, scale)), factors).cast(kind)
    except pa.ArrowInvalid:
        raise _too_large(kind) from None


def _magnitude(values: Int64s) -> int:
    return max(int(values.max(initial=0)), -int(values.min(initial=0)))


def _too_large(kind: pa.DataType) -> TailraceError:
    return TailraceError(f"A SUM overflows DECIMAL(38,{kind.scale}). Cast its argument to DOUBLE.")


def _concatenated(lists: pa.Array, groups: Groups) -> pa.Array:
    """NULL for a group with no items."""
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0), np.int64)
    items = take(lists, groups.listed()[0]).flatten()
    return as_lists(items, groups.reduce(np.add, lengths, 0), lists.type)


def _fold(
    groups: Groups, operation: np.ufunc, values: Numbers, valid: Bools | None, identity: Any
) -> Numbers:
    if valid is not None:
        values = np.where(valid, values, identity)
    with np.errstate(invalid="ignore", over="ignore"):  # NaN and infinity are results like others.
        return groups.reduce(operation, values, identity)


def _has_values(groups: Groups, valid: Bools | None) -> Bools | None:
    return None if valid is None else groups.reduce(np.add, valid.astype(np.int64), 0) > 0


def _extreme(column: pa.Array, groups: Groups, *, greatest: bool) -> pa.Array:
    if not len(column) or isinstance(groups, Singles):
        return column
    if isinstance(groups, Labels) and groups.count == len(column):
        return take(column, groups.members())
    is_much_text = pa.types.is_string(column.type) and len(column) >= _ROWS_WORTH_A_QUERY
    if is_much_text and isinstance(groups, Labels):
        # DuckDB needs no sort of the values, which makes it up to four times faster.
        function = "max" if greatest else "min"
        sql = f"SELECT {function}(value) FROM input GROUP BY label ORDER BY label"
        return ask_duckdb(sql, groups.labels, column).column(0).cast(column.type)
    if not buffers.is_number(column.type) and isinstance(groups, Labels):
        return take(column, groups.firsts([column], [Order(descending=greatest)]))
    if not buffers.is_number(column.type):
        ranks, _ = value_codes(column, _INT64_MAX // len(column), Order(descending=greatest))
        best = groups.reduce(np.minimum, ranks * len(column) + np.arange(len(column)), _INT64_MAX)
        return take(column, best % len(column))
    values, valid = buffers.numbers(column), buffers.validity(column)
    # `maximum` prefers NaN and `fmin` avoids it, which makes NaN the greatest.
    operation = np.maximum if greatest else np.fmin
    if values.dtype.kind == "f":
        identity = -np.inf if greatest else np.nan
    else:
        identity = np.iinfo(values.dtype).min if greatest else np.iinfo(values.dtype).max
    extremes = _fold(groups, operation, values, valid, identity)
    return column_of(extremes, column.type, _has_values(groups, valid))


def _sum(column: pa.Array, groups: Groups) -> pa.Array:
    valid = buffers.validity(column)
    has_values = _has_values(groups, valid)
    if pa.types.is_floating(column.type):
        values = buffers.numbers(column).astype(np.float64, copy=False)
        return column_of(_fold(groups, np.add, values, valid, 0.0), pa.float64(), has_values)

    kind = pa.decimal128(38, column.type.scale if pa.types.is_decimal(column.type) else 0)
    low, high = buffers.wide_integers(column)
    if high is None and _magnitude(low) * len(low) <= _INT64_MAX:
        totals = _fold(groups, np.add, low, valid, 0)
        return column_of(np.column_stack([totals, totals >> 63]), kind, has_values)

    # Add up 32 bits at a time, which leaves room for the carries.
    high = low >> 63 if high is None else high
    digits = [low & _LOW_32, low >> 32 & _LOW_32, high & _LOW_32, high >> 32]
    digits = [_fold(groups, np.add, digit, valid, 0) for digit in digits]
    for place in range(3):
        digits[place + 1] += digits[place] >> 32
        digits[place] &= _LOW_32
    halves = np.column_stack([digits[0] | digits[1] << 32, digits[2] | digits[3] << 32])
    sums = column_of(halves, kind, has_values)
    if (digits[3] != halves[:, 1] >> 32).any() or not _fits_its_precision(sums):
        raise _too_large(kind)
    return sums


def _fits_its_precision(decimals: pa.Array) -> bool:
    try:
        decimals.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def accumulate(
    accumulators: Sequence[Accumulator], batch: pa.RecordBatch, groups: Groups
) -> list[pa.Array]:
    """Compute a plan's accumulators over a batch, with one result for each group."""
    return [
        aggregate(each.function, batch.column(each.column) if each.column else None, groups)
        for each in accumulators
    ]
