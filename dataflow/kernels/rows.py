"""Equality, order and grouping, with DuckDB's answers.

pyarrow alone would not give them: it groups -0.0 apart from 0.0, and it cannot group or sort
nested values. Here NULL equals NULL, as in GROUP BY.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import duckdb
import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.kernels import buffers, duck
from tailrace.dataflow.kernels.buffers import Bools, Int64s, Numbers, column_of, take

_INT64_MAX = 2**63 - 1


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
    return sort_ties(indices, leading[indices], columns, orders)


def sort_ties(
    indices: Int64s, in_order: Numbers, columns: Sequence[pa.Array], orders: Sequence[Order]
) -> tuple[Int64s, Bools]:
    """Finish `sort_rows` stably, given the indices that put the leading values `in_order`."""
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
        ranks, bound = value_codes(values, _INT64_MAX // tie_count, order)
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
        results = np.full(self.count, identity, values.dtype)
        operation.at(results, self.labels, values)
        return results

    def listed(self) -> tuple[Int64s, Int64s]:
        rows = stable_order(self.labels, self.count)
        return rows, self.labels[rows]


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

    def listed(self) -> tuple[Int64s, Int64s]:
        groups, rows = buffers.spread(self.starts, self.sizes())
        return rows, groups


def group(columns: Sequence[pa.Array], row_count: int) -> Labels:
    """Label equal rows alike, in no particular order."""
    labels = np.zeros(row_count, np.int64)
    if not row_count:
        return Labels(labels, 0)
    limit = 4 * row_count  # Up to here, a table with a place for each label beats hashing.
    bound = 1
    for column in columns:
        codes, code_bound = value_codes(column, limit, None)
        labels *= code_bound
        labels += codes
        bound *= code_bound
        if bound > limit:
            labels, bound = value_codes(column_of(labels, pa.int64()), limit, None)
    is_used = np.zeros(bound, np.bool_)
    is_used[labels] = True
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
