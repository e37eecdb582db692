"""Equality, order, grouping and aggregates, with DuckDB's answers.

pyarrow alone would not give them: its integer sums wrap, its `max` ignores NaN, it groups -0.0
apart from 0.0, and it cannot group or sort nested values. Here NULL equals NULL, as in GROUP BY.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import duckdb
import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.dataflow import buffers, duck
from tailrace.dataflow.buffers import Bools, Numbers, column_of, take
from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.times import Int64s
from tailrace.protos.plan_pb2 import Accumulator

_INT64_MAX = 2**63 - 1
_LOW_32 = 2**32 - 1
_ROWS_WORTH_A_QUERY = 8192


class Order(NamedTuple):
    descending: bool = False
    nulls_first: bool = False


ASCENDING = Order()


# Equality and order.


def _comparable(column: pa.Array) -> pa.Array:
    """Integers, decimals or bytes that compare with each other as the values do."""
    column = buffers.decoded(column)
    kind = column.type
    if pa.types.is_nested(kind) or pa.types.is_interval(kind):
        return _ranked_by_duckdb(column)
    if pa.types.is_floating(kind):
        bits = buffers.float_bits(column)
        values = bits ^ (bits >> 63 & _INT64_MAX)
    elif pa.types.is_uint64(kind):
        values = buffers.numbers(column).view(np.int64) ^ ~_INT64_MAX
    elif buffers.is_number(kind) or pa.types.is_decimal(kind):
        values, high = buffers.wide_integers(column)
        if high is not None:
            return column
    else:
        return column
    return column_of(values, pa.int64(), buffers.validity(column))


def _ranked_by_duckdb(column: pa.Array) -> pa.Array:
    # create_sort_key would be quicker, but it tells '1 month' from '30 days'.
    sql = "SELECT label, dense_rank() OVER (ORDER BY value), value IS NOT NULL FROM input"
    answer = _ask_duckdb(sql, np.arange(len(column)), column)
    restore = np.argsort(buffers.numbers(answer[0]))
    valid = buffers.as_bools(answer[2])
    return column_of(buffers.numbers(answer[1])[restore], pa.int64(), valid[restore])


def _ask_duckdb(sql: str, labels: Int64s, values: pa.Array) -> pa.RecordBatch:
    rows = pa.record_batch([column_of(labels, pa.int64()), values], names=["label", "value"])
    try:
        return duck.query(sql, rows)
    except duckdb.Error as error:
        reason = duck.plain_message(error)
        raise TailraceError(f"Cannot compare values of type {values.type}: {reason}") from error


def _codes(column: pa.Array, limit: int, order: Order | None) -> tuple[Int64s, int]:
    """Number the values of a non-empty column from 0, equal ones alike and in `order` if given.

    Also returns a bound on the numbers. It is above `limit` only if there are that many values.
    """
    column = _comparable(column)
    valid = buffers.validity(column)
    present = column if valid is None else column.drop_null()
    if not len(present):
        return np.zeros(len(column), np.int64), 1
    codes, bound = _codes_without_nulls(present, limit - 1, ordered=order is not None)
    descending, nulls_first = order or ASCENDING
    if descending:
        codes = bound - 1 - codes
    if valid is None:
        return codes, bound
    with_nulls = np.full(len(column), 0 if nulls_first else bound)
    with_nulls[valid] = codes + nulls_first
    return with_nulls, bound + 1


def _codes_without_nulls(column: pa.Array, limit: int, ordered: bool) -> tuple[Int64s, int]:
    if pa.types.is_int64(column.type):
        values = buffers.numbers(column)
        least, most = int(values.min()), int(values.max())
        if most - least < limit:
            return values - least, most - least + 1
        if ordered:
            distinct, ranks = np.unique(values, return_inverse=True)
            return ranks, len(distinct)
    encoded = column.dictionary_encode()
    codes = buffers.numbers(encoded.indices).astype(np.int64)
    if ordered:
        ranks = buffers.numbers(pc.rank(encoded.dictionary)).view(np.int64) - 1
        codes = ranks[codes]
    return codes, len(encoded.dictionary)


def _equal_comparables(left: pa.Array, right: pa.Array) -> Bools:
    equal = pc.equal(left, right)
    if equal.null_count:
        equal = pc.coalesce(equal, pc.and_(left.is_null(), right.is_null()))
    return buffers.as_bools(equal)


def _comparable_pair(left: pa.Array, right: pa.Array) -> tuple[pa.Array, pa.Array]:
    both = _comparable(pa.concat_arrays([left, right]))
    return both.slice(0, len(left)), both.slice(len(left))


def equal(left: Sequence[pa.Array], right: Sequence[pa.Array], row_count: int) -> Bools:
    """Whether each row equals the one beside it. Both sides have the same types."""
    same = np.ones(row_count, np.bool_)
    for pair in zip(left, right, strict=True):
        same &= _equal_comparables(*_comparable_pair(*pair))
    return same


def compare(
    left: Sequence[pa.Array], right: Sequence[pa.Array], orders: Sequence[Order], row_count: int
) -> npt.NDArray[np.int8]:
    """-1, 0 or 1 as each row sorts before, with or after the one beside it."""
    signs = np.zeros(row_count, np.int8)
    for left_column, right_column, order in zip(left, right, orders, strict=True):
        ours, theirs = _comparable_pair(left_column, right_column)
        after = buffers.numbers(pc.greater(ours, theirs)) - buffers.numbers(pc.less(ours, theirs))
        null_after = buffers.numbers(ours.is_null()) - buffers.numbers(theirs.is_null())
        after = -after if order.descending else after
        after += -null_after if order.nulls_first else null_after
        signs = np.where(signs, signs, after)
    return signs


def changes(columns: Sequence[pa.Array], row_count: int) -> Bools:
    """Whether each row differs from the one before it. The first one does."""
    differs = np.zeros(row_count, np.bool_)
    differs[:1] = True
    if row_count > 1:
        for column in map(_comparable, columns):
            differs[1:] |= ~_equal_comparables(column[1:], column[:-1])
    return differs


def stable_order(codes: Int64s, bound: int) -> Int64s:
    """The indices that sort numbers from 0 to below `bound`, ties staying in place."""
    index_bits = len(codes).bit_length()
    if bound.bit_length() + index_bits > 63:
        return np.argsort(codes, kind="stable")
    # NumPy sorts values several times faster than it finds their order.
    return np.sort(codes << index_bits | np.arange(len(codes))) & (1 << index_bits) - 1


def sort_rows(
    leading: Numbers, columns: Sequence[pa.Array], orders: Sequence[Order], *, merging: bool
) -> tuple[Int64s, Bools]:
    """Sort by `leading`, then by the columns, each of which is read only for rows still tied.

    Returns the row indices in order, and whether each of those rows differs from the one before.
    `merging` says that the input is a few sorted stretches. Equal rows then keep their order.
    """
    indices = np.argsort(leading, kind="stable" if merging else "quicksort")
    in_order = leading[indices]
    differs = np.ones(len(indices), np.bool_)
    differs[1:] = in_order[1:] != in_order[:-1]
    for column, order in zip(columns, orders, strict=True):
        is_tied = ~differs
        is_tied[:-1] |= ~differs[1:]
        tied = np.flatnonzero(is_tied)
        if not len(tied):
            break
        values = _comparable(take(column, indices[tied]))
        tie_starts = differs[tied]
        if (changes([values], len(tied)) <= tie_starts).all():
            continue  # The usual case for a key, once its hash has sorted it.
        ties = np.cumsum(tie_starts) - 1
        tie_count = int(ties[-1]) + 1
        ranks, bound = _codes(values, _INT64_MAX // tie_count, order)
        ranks += ties * bound
        refined = stable_order(ranks, tie_count * bound)
        indices[tied] = indices[tied[refined]]
        ranks = ranks[refined]
        differs[tied[1:]] = ranks[1:] != ranks[:-1]
    return indices, differs


# Grouping.


class Groups(Protocol):
    """Sets of rows, none of them empty."""

    def sizes(self) -> Int64s: ...

    def reduce(self, operation: np.ufunc, values: Numbers, identity: Any) -> Numbers:
        """Fold each group's values."""


@dataclass(frozen=True)
class Labels:
    """Groups given by a number from 0 to below `count` for each row."""

    labels: Int64s
    count: int

    def members(self) -> Int64s:
        """One row of each group."""
        rows = np.empty(self.count, np.int64)
        rows[self.labels] = np.arange(len(self.labels))
        return rows

    def sizes(self) -> Int64s:
        return np.bincount(self.labels, minlength=self.count)

    def reduce(self, operation: np.ufunc, values: Numbers, identity: Any) -> Numbers:
        results = np.full(self.count, identity, values.dtype)
        operation.at(results, self.labels, values)
        return results


@dataclass(frozen=True)
class Spans:
    """Groups that are stretches of rows. They may overlap, at no cost for each row shared."""

    starts: Int64s
    ends: Int64s

    def sizes(self) -> Int64s:
        return self.ends - self.starts

    def reduce(self, operation: np.ufunc, values: Numbers, identity: Any) -> Numbers:
        if operation is np.add and values.dtype == np.int64:
            totals = np.zeros(len(values) + 1, np.int64)
            np.cumsum(values, out=totals[1:])
            return totals[self.ends] - totals[self.starts]
        # Nothing else can be subtracted exactly, so cover each span with blocks of 1, 2, 4... rows.
        results = np.full(len(self.starts), identity, values.dtype)
        sizes, places = self.sizes(), self.starts.copy()
        for level in range(int(sizes.max(initial=0)).bit_length()):
            width = 1 << level
            spans = np.flatnonzero(sizes & width)
            results[spans] = operation(results[spans], values[places[spans]])
            places[spans] += width
            values = operation(values[:-width], values[width:])
        return results


def group(columns: Sequence[pa.Array], row_count: int) -> Labels:
    """Label equal rows alike, in no particular order."""
    labels = np.zeros(row_count, np.int64)
    if not row_count:
        return Labels(labels, 0)
    limit = 4 * row_count  # Up to here, a table with a place for each label beats hashing.
    bound = 1
    for column in columns:
        codes, code_bound = _codes(column, limit, None)
        labels *= code_bound
        labels += codes
        bound *= code_bound
        if bound > limit:
            labels, bound = _codes(column_of(labels, pa.int64()), limit, None)
    is_used = np.zeros(bound, np.bool_)
    is_used[labels] = True
    used = np.flatnonzero(is_used)
    renumbered = np.empty(bound, np.int64)
    renumbered[used] = np.arange(len(used))
    return Labels(renumbered[labels], len(used))


# Aggregates.


def aggregate(function: Accumulator.Function, column: pa.Array | None, groups: Groups) -> pa.Array:
    """One result for each group. No column means count(*)."""
    if column is None:
        return column_of(groups.sizes(), pa.int64())
    if function != Accumulator.COUNT:
        return combine(function, column, groups)
    valid = buffers.as_bools(column.is_valid())
    return column_of(groups.reduce(np.add, valid.astype(np.int64), 0), pa.int64())


def combine(function: Accumulator.Function, partials: pa.Array, groups: Groups) -> pa.Array:
    """One result for each group of earlier results."""
    if function == Accumulator.COUNT:
        return column_of(groups.reduce(np.add, buffers.numbers(partials), 0), pa.int64())
    if function == Accumulator.SUM:
        return _sum(buffers.decoded(partials), groups)
    return _extreme(partials, groups, greatest=function == Accumulator.MAX)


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
    if not len(column):
        return column
    is_much_text = pa.types.is_string(column.type) and len(column) >= _ROWS_WORTH_A_QUERY
    if is_much_text and isinstance(groups, Labels):
        # DuckDB needs no sort of the values, which makes it up to four times faster.
        function = "max" if greatest else "min"
        sql = f"SELECT {function}(value) FROM input GROUP BY label ORDER BY label"
        return _ask_duckdb(sql, groups.labels, column).column(0).cast(column.type)
    if not buffers.is_number(column.type):
        ranks, _ = _codes(column, _INT64_MAX // len(column), Order(descending=greatest))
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
    largest = max(int(low.max(initial=0)), -int(low.min(initial=0)))
    if high is None and largest * len(low) <= _INT64_MAX:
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
        raise TailraceError(
            f"A SUM is too large for DECIMAL(38,{kind.scale}). Cast its argument to DOUBLE."
        )
    return sums


def _fits_its_precision(decimals: pa.Array) -> bool:
    try:
        decimals.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True
