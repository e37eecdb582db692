"""Window functions over whole partitions: those that change, and those that a watermark closes."""

from collections.abc import Iterator

import duckdb
import numpy as np
import pyarrow as pa

from tailrace.dataflow import times
from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.errors import RowError
from tailrace.dataflow.kernels import duck
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Int64s, as_microseconds
from tailrace.dataflow.kernels.hashing import HashRange
from tailrace.dataflow.plan.schemas import schema_from_bytes
from tailrace.dataflow.text import shorten
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.base import Context, Rows
from tailrace.worker.operators.batching import BatchingOperator, Keyed
from tailrace.worker.operators.due_rows import rows_before
from tailrace.worker.operators.rank.arrivals import Arrivals, full_order
from tailrace.worker.state.layout import Layout, by_place
from tailrace.worker.state.table import StateTable


class OverOperator(BatchingOperator):
    """The base class of the operators that compute functions with OVER."""

    def __init__(self, node: Node, context: Context) -> None:
        super().__init__(node, context)
        self._plan = node.over
        self._types = context.input_types()
        self._names = schema_from_bytes(context.inputs[0].schema).names[: len(self._types)]
        self._orders = full_order(self._plan)

    def _layout(self, types: list[pa.DataType], time_column: int | None = None) -> Layout:
        schema = by_place(types, weighted=True)
        return Layout(schema, self._plan.key_count, self._orders, time_column=time_column)

    def _sorted(self, partitions: Int64s, rows: Changes) -> tuple[Int64s, Int64s]:
        """The partitions and the rows' numbers, in the order of a state table."""
        columns = rows.columns[self._plan.key_count :]
        orders = self._orders + (kernels.ASCENDING,) * (len(columns) - len(self._orders))
        order, _ = kernels.sort_rows(partitions, columns, orders, merging=False)
        return partitions[order], order

    def _partitions(self, rows: Changes) -> Int64s:
        """Of rows whose keys are together."""
        return np.cumsum(kernels.changes(rows.columns[: self._plan.key_count], len(rows))) - 1

    def _call(
        self, partitions: Int64s, rows: Changes, order: Int64s | None = None
    ) -> list[pa.Array]:
        """The calls' results for single rows, taken in `order` if they are not sorted yet."""
        if not self._plan.calls:
            return []
        read = Changes([rows.columns[self._names.index(n)] for n in self._plan.reads], rows.weights)
        columns = (read if order is None else read.take(order)).columns
        numbers = [pa.array(partitions), pa.arange(0, len(rows))]
        batch = pa.record_batch([*columns, *numbers], [*self._plan.reads, "__partition", "__row"])
        calls = ", ".join(f"{call} AS _{n}" for n, call in enumerate(self._plan.calls))
        try:
            results: list[pa.Array] = duck.query(
                f"SELECT {calls} FROM input ORDER BY __row", batch
            ).columns
        except duckdb.Error as error:
            reason = shorten(duck.plain_message(error))
            raise RowError(f"A function with OVER failed: {reason}") from None
        return results


class UpdatingOver(OverOperator):
    """Rows are stored with their results, so that a retraction is exact whatever the rounding."""

    def __init__(self, node: Node, context: Context) -> None:
        super().__init__(node, context)
        self._table = context.store.table(node.state.name, self._layout(self._schema.types[:-1]))
        self._arrivals = Arrivals(self._plan, self._table)

    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        changes = self._arrivals.numbered(changes)
        keyed = Keyed(changes, self._plan.key_count)
        _, batch = self._table.seek(keyed.keys, keyed.groups.count)
        old = Changes.of(batch, weighted=True)
        rows = Changes.together(Changes(old.columns[: len(self._types)], old.weights), changes)
        rows = rows.net().singly()
        difference = -old
        if len(rows):
            partitions, order = self._sorted(Keyed(rows, self._plan.key_count).groups.labels, rows)
            rows = rows.take(order)
            new = Changes([*rows.columns, *self._call(partitions, rows)], rows.weights)
            difference = Changes.together(difference, new).net()
        self._table.insert(difference.to_batch(self._table.layout.schema))
        return self.emit(difference)

    def whole_result(self, hashes: HashRange) -> Iterator[Rows]:
        return self.emit(Changes.of(self._table.scan(hashes=hashes), weighted=True))


class WaitingOver(OverOperator):
    """Keeps rows until the watermark has passed their time."""

    def __init__(self, node: Node, context: Context, time_column: int) -> None:
        super().__init__(node, context)
        self._time_column = time_column
        layout = self._layout(self._types, time_column)
        self._waiting: StateTable = context.store.table(node.state.name, layout)
        self._arrivals = Arrivals(self._plan, self._waiting)

    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        changes = self._arrivals.numbered(changes)
        self._waiting.insert(changes.to_batch(self._waiting.layout.schema))
        return iter(())

    def on_watermark(self, time_us: int) -> Iterator[Rows]:
        yield from self.flush(is_consistent=False)
        # After the end of input, a later run may bring any time after the last one emitted.
        closed_us = times.BEGINNING if time_us == times.END else time_us
        for batch in rows_before(self._waiting, time_us):
            latest_us = int(as_microseconds(batch.column(self._time_column)).max())
            closed_us = max(closed_us, latest_us + 1)
            rows = Changes.of(batch, weighted=True).singly()
            results = self._results(self._partitions(rows), rows)
            yield from self.emit(Changes([*rows.columns, *results], rows.weights))
        self._waiting.closed_until_us = max(self._waiting.closed_until_us, closed_us)
        self._waiting.expire_before(closed_us)

    def _results(self, partitions: Int64s, rows: Changes) -> list[pa.Array]:
        return self._call(partitions, rows)
