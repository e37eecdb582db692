"""Equality, order and grouping, with DuckDB's answers.

pyarrow alone would not give them: it groups -0.0 apart from 0.0, and it cannot group or sort
nested values. Here NULL equals NULL, as in GROUP BY.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import duckdb
import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.kernels import buffers, duck, hashing, sorting
from tailrace.dataflow.kernels.buffers import Bools, Int64s, Numbers, column_of, take
from tailrace.dataflow.kernels.sorting import stable_order as stable_order

_INT64_MAX = 2**63 - 1
# Spans of up to this many rows are folded in fewer passes than a scan takes.
_MOST_UNSCANNED = 8
# With more distinct values, a hash table outgrows the cache, and sorting is quicker.
_MOST_HASHED_INTEGERS, _MOST_HASHED_TEXTS = 30_000, 150_000
_SAMPLE_ROWS = 2000
_INT64, _TEXT = pa.int64(), pa.string()


class Order(NamedTuple):
    """The direction in which a column sorts, and where its NULLs go."""

    descending: bool = False
    nulls_first: bool = False

    @property
    def sql(self) -> str:
        direction = "DESC" if self.descending else "ASC"
        return f"{direction} NULLS {'FIRST' if self.nulls_first else 'LAST'}"


ASCENDING = Order()


# Equality and order.


def has_ordinals(kind: pa.DataType) -> bool:
    """Whether `ordinals` takes a column of this type."""
    if pa.types.is_decimal128(kind):
        return bool(kind.precision <= 18)
    return buffers.is_number(kind) and not pa.types.is_null(kind)


def ordinals(column: pa.Array, rows: Int64s | slice = slice(None)) -> Int64s:
    """Integers that compare as the values at these rows do. That of a NULL is arbitrary."""
    kind = column.type
    if pa.types.is_decimal(kind):
        return buffers.raw_values(column, np.int64)[::2][rows]
    values = buffers.numbers(column)[rows]
    if pa.types.is_floating(kind):
        bits = buffers.bits_of_floats(values)
        return bits ^ (bits >> 63 & _INT64_MAX)
    if pa.types.is_uint64(kind):
        return values.view(np.int64) ^ ~_INT64_MAX
    return values.astype(np.int64, copy=False)


def _leaves(
    columns: Iterable[pa.Array], orders: Iterable[Order] | None = None
) -> Iterator[tuple[pa.Array, Order]]:
    """Columns and their orders, with each struct taken apart. A NULL member is the greatest."""
    for column, order in zip(columns, orders or itertools.repeat(ASCENDING), strict=False):
        if not pa.types.is_struct(column.type):
            yield column, order
            continue
        if column.null_count:
            yield column.is_null(), Order(descending=order.nulls_first)
        of_members = Order(order.descending, nulls_first=order.descending)
        yield from _leaves(column.flatten(), itertools.repeat(of_members))


def _comparable(column: pa.Array) -> pa.Array:
    """Integers, decimals or bytes that compare with each other as the values do."""
    if column.type == _INT64 or column.type == _TEXT:
        return column
    column = buffers.decoded(column)
    kind = column.type
    if pa.types.is_nested(kind) or pa.types.is_interval(kind):
        return _ranked_by_duckdb(column)
    if has_ordinals(kind):
        values = ordinals(column)
    elif pa.types.is_decimal(kind):
        values, high = buffers.wide_integers(column)
        if high is not None:
            return column
    else:
        return column
    return column_of(values, _INT64, buffers.validity(column))


def _ranked_by_duckdb(column: pa.Array) -> pa.Array:
    # create_sort_key would be quicker, but it tells '1 month' from '30 days'.
    sql = "SELECT label, dense_rank() OVER (ORDER BY value), value IS NOT NULL FROM input"
    answer = ask_duckdb(sql, np.arange(len(column)), column)
    restore = np.argsort(buffers.numbers(answer[0]))
    valid = buffers.as_bools(answer[2])
    return column_of(buffers.numbers(answer[1])[restore], pa.int64(), valid[restore])


def ask_duckdb(sql: str, labels: Int64s, values: pa.Array) -> pa.RecordBatch:
    """Run SQL over a table `input` with the columns `label` and `value`."""
    rows = pa.record_batch([column_of(labels, pa.int64()), values], names=["label", "value"])
    try:
        return duck.query(sql, rows)
    except duckdb.Error as error:
        reason = duck.plain_message(error)
        raise TailraceError(f"Cannot compare values of type {values.type}: {reason}") from error


def value_codes(column: pa.Array, limit: int, order: Order | None) -> tuple[Int64s, int]:
    """Number the values of a non-empty column from 0, equal ones alike and in `order` if given.

    Also returns a bound on the numbers. It is above `limit` only if there are that many values.
    """
    column = _comparable(column)
    valid = buffers.validity(column)
    if valid is not None:
        if not valid.any():
            return np.zeros(len(column), np.int64), 1
        column = column.fill_null(column[int(valid.argmax())])  # Any value but a new one will do.
    codes, bound = _codes_without_nulls(column, limit - 1, ordered=order is not None)
    descending, nulls_first = order or ASCENDING
    if descending:
        codes = bound - 1 - codes
    if valid is None:
        return codes, bound
    return (codes + 1) * valid if nulls_first else (codes - bound) * valid + bound, bound + 1


def _codes_without_nulls(column: pa.Array, limit: int, ordered: bool) -> tuple[Int64s, int]:
    if column.type == _INT64:
        values = buffers.numbers(column)
        least, most = int(values.min()), int(values.max())
        if most - least < limit:
            return values - least, most - least + 1
        if ordered or _has_more_values(column, _MOST_HASHED_INTEGERS):
            return sorting.dense_ranks(values)
    elif column.type == _TEXT and not ordered and _has_more_values(column, _MOST_HASHED_TEXTS):
        groups = Labels(*sorting.dense_ranks(hashing.hash_keys([column], len(column))))
        if column.equals(take(take(column, groups.members()), groups.labels)):  # No collision.
            return groups.labels, groups.count
    encoded = column.dictionary_encode()
    codes = buffers.numbers(encoded.indices).astype(np.int64)
    if ordered:
        ranks = buffers.numbers(pc.rank(encoded.dictionary)).view(np.int64) - 1
        codes = ranks[codes]
    return codes, len(encoded.dictionary)


def _has_more_values(column: pa.Array, count: int) -> bool:
    """Whether a column has more distinct values than this, judged by the repeats in a sample."""
    if len(column) <= max(count, _SAMPLE_ROWS):
        return False
    sample = take(column, np.arange(_SAMPLE_ROWS) * (len(column) // _SAMPLE_ROWS))
    return bool(_SAMPLE_ROWS - len(sample.unique()) < _SAMPLE_ROWS**2 / (2 * count))


def _sort_codes(column: pa.Array, order: Order) -> tuple[Numbers, int]:
    """Unsigned codes that sort as a non-empty column does, and how many bits they need."""
    column = _comparable(column)
    if column.type == _INT64 and not column.null_count:
        return sorting.from_zero(buffers.numbers(column), descending=order.descending)
    codes, bound = value_codes(column, _INT64_MAX, order)
    return codes.view(np.uint64), (bound - 1).bit_length()


def _equal_comparables(left: pa.Array, right: pa.Array) -> Bools:
    if left.type == _INT64 and not (left.null_count or right.null_count):
        return np.equal(buffers.numbers(left), buffers.numbers(right))
    equal = pc.equal(left, right)
    if equal.null_count:
        equal = pc.coalesce(equal, pc.and_(left.is_null(), right.is_null()))
    return buffers.as_bools(equal)


def _comparable_pairs(
    left: Sequence[pa.Array], right: Sequence[pa.Array], orders: Sequence[Order]
) -> Iterator[tuple[pa.Array, pa.Array, Order]]:
    for ours, theirs, order in zip(left, right, orders, strict=True):
        if ours.type == _TEXT or has_ordinals(ours.type):
            yield _comparable(ours), _comparable(theirs), order
            continue
        for leaf, its_order in _leaves([pa.concat_arrays([ours, theirs])], [order]):
            both = _comparable(leaf)
            yield both.slice(0, len(ours)), both.slice(len(ours)), its_order


def equal(left: Sequence[pa.Array], right: Sequence[pa.Array], row_count: int) -> Bools:
    """Whether each row equals the one beside it. Both sides have the same types."""
    same = np.ones(row_count, np.bool_)
    for ours, theirs, _ in _comparable_pairs(left, right, [ASCENDING] * len(left)):
        same &= _equal_comparables(ours, theirs)
        if not same.any():
            break
    return same


def compare(
    left: Sequence[pa.Array], right: Sequence[pa.Array], orders: Sequence[Order], row_count: int
) -> npt.NDArray[np.int8]:
    """-1, 0 or 1 as each row sorts before, with or after the one beside it."""
    signs = np.zeros(row_count, np.int8)
    for ours, theirs, order in _comparable_pairs(left, right, orders):
        after = buffers.numbers(pc.greater(ours, theirs)) - buffers.numbers(pc.less(ours, theirs))
        after = -after if order.descending else after
        if ours.null_count or theirs.null_count:
            null_after = buffers.numbers(ours.is_null()) - buffers.numbers(theirs.is_null())
            after += -null_after if order.nulls_first else null_after
        signs = np.where(signs, signs, after)
        if signs.all():
            break
    return signs


def changes(columns: Sequence[pa.Array], row_count: int) -> Bools:
    """Whether each row differs from the one before it. The first one does."""
    differs = np.zeros(row_count, np.bool_)
    differs[:1] = True
    if row_count > 1:
        for leaf, _ in _leaves(columns):
            column = _comparable(leaf)
            differs[1:] |= ~_equal_comparables(column[1:], column[:-1])
    return differs


def sort_rows(
    leading: Numbers, columns: Sequence[pa.Array], orders: Sequence[Order]
) -> tuple[Int64s, Bools]:
    """Sort stably by integers, then by columns, each read only for the rows still tied.

    Returns the row indices in order, and whether each of those rows differs from the one before.
    """
    return sort_ties(*sorting.sort_integers(leading), columns, orders)


def sort_ties(
    indices: Int64s, in_order: Numbers, columns: Sequence[pa.Array], orders: Sequence[Order]
) -> tuple[Int64s, Bools]:
    """Finish `sort_rows`, given the indices that put the leading values `in_order`."""
    differs = np.ones(len(indices), np.bool_)
    differs[1:] = in_order[1:] != in_order[:-1]
    for column, order in _leaves(columns, orders):
        if not len(tied := sorting.tied_places(differs)):
            break
        values = _comparable(take(column, indices if len(tied) == len(indices) else indices[tied]))
        # A column that is equal within each tie needs no sort, as is usual for a hashed key.
        if values.type == _INT64 or not (changes([values], len(tied)) <= differs[tied]).all():
            sorting.break_ties(indices, differs, tied, *_sort_codes(values, order))
    return indices, differs


# Grouping.


class Groups(Protocol):
    """Sets of rows, none of them empty."""

    def sizes(self) -> Int64s: ...

    def reduce(self, operation: np.ufunc, values: Numbers, identity: Any) -> Numbers:
        """Fold each group's values."""

    def listed(self) -> tuple[Int64s, Int64s]:
        """The rows of the first group, then of the second and so on, and the group of each."""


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
        if self.count == 1 and len(values):
            return np.array([operation.reduce(values, dtype=values.dtype, initial=identity)])
        results = np.full(self.count, identity, values.dtype)
        operation.at(results, self.labels, values)
        return results

    def listed(self) -> tuple[Int64s, Int64s]:
        rows = stable_order(self.labels, self.count)
        return rows, self.labels[rows]

    def firsts(self, columns: Sequence[pa.Array], orders: Sequence[Order]) -> Int64s:
        """The row that sorts first in each group, or any of several that do. Nothing is sorted."""
        rows, groups = None, self
        for column, order in _leaves(columns, orders):
            if len(groups.labels) == self.count:
                break
            codes, _ = _sort_codes(column if rows is None else take(column, rows), order)
            least = groups.reduce(np.minimum, codes, 2**64 - 1)
            left = np.flatnonzero(codes == least[groups.labels])
            rows = left if rows is None else rows[left]
            groups = Labels(groups.labels[left], self.count)
        return groups.members() if rows is None else rows[groups.members()]


@dataclass(frozen=True)
class Singles:
    """A group for each row."""

    count: int

    def sizes(self) -> Int64s:
        return np.ones(self.count, np.int64)

    def reduce(self, operation: np.ufunc, values: Numbers, identity: Any) -> Numbers:
        return values

    def listed(self) -> tuple[Int64s, Int64s]:
        return np.arange(self.count), np.arange(self.count)


@dataclass(frozen=True)
class Spans:
    """Groups that are stretches of rows. They may overlap, at no cost for each row shared."""

    starts: Int64s
    ends: Int64s

    def sizes(self) -> Int64s:
        return self.ends - self.starts

    def reduce(
        self, operation: Callable[[Numbers, Numbers], Numbers], values: Numbers, identity: Any
    ) -> Numbers:
        if operation is np.add and values.dtype == np.int64:
            totals = np.zeros(len(values) + 1, np.int64)
            np.cumsum(values, out=totals[1:])
            return totals[self.ends] - totals[self.starts]
        sizes, places = self.sizes(), self.starts.copy()
        if sizes.max(initial=0) > _MOST_UNSCANNED and sizes.min() > 0:
            is_start = np.zeros(len(values), np.bool_)
            is_start[self.starts] = True
            stretches = np.cumsum(is_start)
            if (stretches[self.starts] == stretches[self.ends - 1]).all():  # As running totals are.
                return _scan(operation, values, is_start)[self.ends - 1]
        # Nothing else can be subtracted exactly, so cover each span with blocks of 1, 2, 4... rows.
        results = np.full(len(self.starts), identity, values.dtype)
        for level in range(int(sizes.max(initial=0)).bit_length()):
            width = 1 << level
            spans = np.flatnonzero(sizes & width)
            results[spans] = operation(results[spans], values[places[spans]])
            places[spans] += width
            values = operation(values[:-width], values[width:])
        return results

    def listed(self) -> tuple[Int64s, Int64s]:
        groups, rows = buffers.spread(self.starts, self.sizes())
        return rows, groups

    def search(self, values: Numbers, sought: Numbers, *, past_equal: bool) -> Int64s:
        """Where a value would go in each span, within which `values` ascend."""
        test = np.less_equal if past_equal else np.less
        return sorting.bisect(self.starts, self.ends, lambda at, of: test(values[at], sought[of]))


def _scan(
    operation: Callable[[Numbers, Numbers], Numbers], values: Numbers, is_start: Bools
) -> Numbers:
    """Fold each value with those since the last start, in two operations for each value."""

    def continued(earlier: Numbers, places: slice) -> Numbers:
        own = values[places]
        folded, starts = operation(earlier[: len(own)], own), np.flatnonzero(is_start[places])
        folded[starts] = own[starts]
        return folded

    results = values.copy()
    if len(values) > 1:
        pairs = continued(values[::2], slice(1, None, 2))
        results[1::2] = _scan(operation, pairs, is_start[:-1:2] | is_start[1::2])
        results[2::2] = continued(results[1::2], slice(2, None, 2))
    return results


def group(columns: Sequence[pa.Array], row_count: int) -> Labels:
    """Label equal rows alike, in no particular order."""
    limit = 4 * row_count  # Up to here, a table with a place for each label beats hashing.
    labels, bound = None, min(row_count, 1)
    for column, _ in _leaves(columns if row_count else ()):
        codes, code_bound = value_codes(column, limit, None)
        if labels is not None:
            labels *= code_bound
            codes += labels
        labels, bound = codes, bound * code_bound
        if bound > limit:
            labels, bound = value_codes(column_of(labels, _INT64), limit, None)
    if labels is None:
        return Labels(np.zeros(row_count, np.int64), bound)
    is_used = np.zeros(bound, np.bool_)
    is_used[labels] = True
    if is_used.all():
        return Labels(labels, bound)
    used = np.flatnonzero(is_used)
    renumbered = np.empty(bound, np.int64)
    renumbered[used] = np.arange(len(used))
    return Labels(renumbered[labels], len(used))


def group_wide(columns: Sequence[pa.Array], row_count: int) -> Labels:
    """Like `group`, but each column is read only for the rows that earlier ones left alike.

    So it is quick for rows that are wide and mostly differ early on.
    """
    labels, count = np.zeros(row_count, np.int64), min(row_count, 1)
    alike = np.arange(row_count if row_count > 1 else 0)
    for column in sorted(columns, key=lambda column: not buffers.is_number(column.type)):
        if not len(alike):
            break
        values = column if len(alike) == row_count else take(column, alike)
        finer = group([column_of(labels[alike], pa.int64()), values], len(alike))
        labels[alike] = count + finer.labels
        count += finer.count
        alike = alike[finer.sizes()[finer.labels] > 1]
    return group([column_of(labels, pa.int64())], row_count)
