"""Functions with OVER, with an operator for each mode of plan.proto's `Over`."""

from collections.abc import Iterator
from functools import partial

import duckdb
import numpy as np
import pyarrow as pa

from tailrace.dataflow import times
from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.errors import RowError
from tailrace.dataflow.kernels import duck
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Int64s, as_microseconds, column_of, take
from tailrace.dataflow.kernels.hashing import HashRange
from tailrace.dataflow.kernels.rows import Labels, Spans
from tailrace.dataflow.plan.schemas import schema_from_bytes
from tailrace.dataflow.text import shorten
from tailrace.protos.plan_pb2 import Node, Over
from tailrace.worker.kernels import aggregates
from tailrace.worker.operators.aggregate.accumulators import Totals
from tailrace.worker.operators.base import Context, Rows, rows_before
from tailrace.worker.operators.batching import BatchingOperator, Keyed
from tailrace.worker.operators.rank.arrivals import Arrivals, full_order
from tailrace.worker.state.layout import Layout, by_place
from tailrace.worker.state.table import StateTable


class OverOperator(BatchingOperator):
    """The base class of the operators that compute functions with OVER."""

    def __init__(self, node: Node, context: Context) -> None:
        super().__init__(node, context)
        self._plan = node.over
        self._types = context.input_types()
        self._names = context.input_schema().names[: len(self._types)]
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
        """Number the partitions of rows whose keys are together."""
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
    """Computes a partition again whenever it changes, and emits the difference.

    Rows are stored with their results, so that a retraction is exact whatever the rounding.
    """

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
        self._table.add(difference)
        return self.emit(difference)

    def whole_result(self, hashes: HashRange) -> Iterator[Rows]:
        return self.emit(Changes.of(self._table.scan(hashes=hashes), weighted=True))


class WaitingOver(OverOperator):
    """Keeps rows until the watermark has passed their time."""

    def __init__(self, node: Node, context: Context, time_column: int = 0) -> None:
        super().__init__(node, context)
        self._time_column = time_column
        layout = self._layout(self._types, time_column)
        self._waiting: StateTable = context.store.table(node.state.name, layout)
        self._arrivals = Arrivals(self._plan, self._waiting)

    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        changes = self._arrivals.numbered(changes)
        self._waiting.add(changes)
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


class _Running:
    """Accumulators from the start of each partition, of which only the totals are kept."""

    def __init__(self, node: Node, context: Context) -> None:
        self._plan = plan = node.over
        self._names = context.input_schema().names
        self._totals = Totals(
            partial(context.store.table, node.state.name, part="totals"),
            context.input_types()[: plan.key_count],
            [each.accumulator.function for each in plan.running],
            schema_from_bytes(node.schema).types[-len(plan.running) :],
        )

    def advance(self, partitions: Int64s, rows: Changes) -> list[pa.Array]:
        """Add sorted rows that follow all earlier ones, and return their running results."""
        key_count, numbers = self._plan.key_count, np.arange(len(rows))
        whole = Labels(partitions, int(partitions[-1]) + 1)
        firsts = partitions.searchsorted(np.arange(whole.count))
        leads = kernels.changes(rows.columns[: key_count + len(self._plan.orders)], len(rows))
        peers = np.cumsum(leads) - 1
        ends = {
            Over.Running.LAST_PEER: peers.searchsorted(peers, "right"),
            Over.Running.FIRST_PEER: peers.searchsorted(peers) + 1,
        }
        so_far, added = [], []
        for each in self._plan.running:
            function, name = each.accumulator.function, each.accumulator.column
            values = rows.columns[self._names.index(name)] if name else None
            if each.reach == Over.Running.DISTINCT_PEERS:
                values = column_of(numbers, pa.int64(), leads)
            spans = Spans(firsts[partitions], ends.get(each.reach, numbers + 1))
            so_far.append(aggregates.aggregate(function, values, spans))
            added.append(aggregates.aggregate(function, values, whole))
        keys = [take(key, firsts) for key in rows.columns[:key_count]]
        earlier = [take(total, partitions) for total in self._totals.read(keys, whole.count)]
        self._totals.add(keys, added)
        return self._totals.combined(earlier, so_far)


class OverByArrival(OverOperator):
    """Appends running totals to rows in the order in which they come."""

    def __init__(self, node: Node, context: Context) -> None:
        super().__init__(node, context)
        self._running = _Running(node, context)

    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        order, partitions = Keyed(changes, self._plan.key_count).groups.listed()
        rows = changes.take(order)
        results = self._running.advance(partitions, rows)
        return self.emit(Changes([*rows.columns, *results], rows.weights))


class OverByTime(WaitingOver):
    """Computes functions that look only backwards, as the watermark passes each row.

    Emitted rows are kept as history, for as long as a frame can reach back to them.
    """

    def __init__(self, node: Node, context: Context) -> None:
        plan = node.over
        super().__init__(node, context, plan.key_count)
        self._running = _Running(node, context) if plan.running else None
        self._expires = plan.HasField("history_rows") and not plan.history_rows
        layout = self._layout(self._types, plan.key_count if self._expires else None)
        self._history = context.store.table(node.state.name, layout, "history")

    def on_watermark(self, time_us: int) -> Iterator[Rows]:
        yield from super().on_watermark(time_us)
        if self._expires:
            closed_us = self._waiting.closed_until_us
            self._history.expire_before(times.held_back(closed_us, self._plan.history_us))

    def _results(self, partitions: Int64s, rows: Changes) -> list[pa.Array]:
        running = self._running.advance(partitions, rows) if self._running else []
        return [*(self._with_history(partitions, rows) if self._plan.calls else []), *running]

    def _with_history(self, partitions: Int64s, rows: Changes) -> list[pa.Array]:
        count = int(partitions[-1]) + 1
        firsts = partitions.searchsorted(np.arange(count))
        keys = [take(key, firsts) for key in rows.columns[: self._plan.key_count]]
        probes, batch = self._history.seek(keys, count)
        history = Changes.of(batch, weighted=True)
        probes, history = np.repeat(probes, history.weights), history.singly()
        both = Changes.together(history, rows)
        order, owners = Labels(np.concatenate([probes, partitions]), count).listed()
        is_new = order >= len(history)
        results = [take(each, np.flatnonzero(is_new)) for each in self._call(owners, both, order)]

        is_kept = np.ones(len(order), np.bool_)
        if self._plan.history_rows:
            lasts = owners.searchsorted(owners, "right") - 1
            times_us = as_microseconds(both.columns[self._plan.key_count])[order]
            is_kept = lasts - np.arange(len(order)) < self._plan.history_rows
            is_kept |= times_us > times_us[lasts] - self._plan.history_us
        moved = np.flatnonzero(is_kept == is_new)
        weights = np.where(is_new[moved], 1, -1)
        self._history.add(Changes(both.take(order[moved]).columns, weights))
        return results
