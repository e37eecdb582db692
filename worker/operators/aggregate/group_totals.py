"""Accumulators that a group keeps as one value each, in one row of one table."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from tailrace.dataflow.kernels.buffers import Int64s, take
from tailrace.dataflow.kernels.hashing import HashRange
from tailrace.protos.plan_pb2 import Accumulator
from tailrace.worker.kernels import aggregates
from tailrace.worker.operators.aggregate.group_values import Keys, OpenTable, scattered
from tailrace.worker.state.layout import Layout, by_place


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
        self._table = open_table(
            Layout(schema, len(key_types), (), tuple(functions), cancels=cancels)
        )
        self._functions = functions
        self._cancels = cancels

    def read(self, keys: Keys, count: int) -> list[pa.Array]:
        probes, rows = self._table.seek(keys, count)
        return self._zeroed([scattered(each, probes, count) for each in rows.columns[len(keys) :]])

    def scan(self, hashes: HashRange) -> tuple[Keys, list[pa.Array]]:
        columns, key_count = self._table.scan(hashes=hashes).columns, self._table.layout.key_count
        return columns[:key_count], self._zeroed(columns[key_count:])

    def in_parts(self, row_count: int) -> Iterator[pa.RecordBatch]:
        """Keys and then totals, as they are stored."""
        return self._table.in_parts(row_count)

    def add(self, keys: Keys, partials: list[pa.Array], chosen: Int64s | None = None) -> None:
        """`partials` has a row for each key."""
        rows = pa.record_batch([*keys, *self._zeroed(partials)], schema=self._table.layout.schema)
        self._table.insert(rows if chosen is None else take(rows, chosen))

    def combined(self, totals: list[pa.Array], partials: list[pa.Array]) -> list[pa.Array]:
        """Row by row."""
        return list(map(aggregates.combine_pairs, self._functions, totals, partials))

    def _zeroed(self, columns: list[pa.Array]) -> list[pa.Array]:
        return [
            column.fill_null(0) if self._cancels or function == Accumulator.COUNT else column
            for function, column in zip(self._functions, columns, strict=True)
        ]
