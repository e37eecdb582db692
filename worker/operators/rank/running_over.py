"""Window functions that look only backwards, so that each row's result is final when it is due."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from tailrace.dataflow import times
from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Int64s, as_microseconds, column_of, take
from tailrace.dataflow.kernels.rows import Labels, Spans
from tailrace.dataflow.plan.schemas import schema_from_bytes
from tailrace.protos.plan_pb2 import Node, Over
from tailrace.worker.kernels import aggregates
from tailrace.worker.operators.aggregate.group_totals import Totals
from tailrace.worker.operators.base import Context, Rows
from tailrace.worker.operators.batching import Keyed
from tailrace.worker.operators.rank.over import OverOperator, WaitingOver


class _Running:
    """Accumulators from the start of each partition, of which only the totals are kept."""

    def __init__(self, node: Node, context: Context) -> None:
        self._plan = plan = node.over
        self._names = schema_from_bytes(context.inputs[0].schema).names
        self._totals = Totals(
            partial(context.store.table, node.state.name, part="totals"),
            context.input_types()[: plan.key_count],
            [each.accumulator.function for each in plan.running],
            schema_from_bytes(node.schema).types[-len(plan.running) :],
        )

    def advance(self, partitions: Int64s, rows: Changes) -> list[pa.Array]:
        """For sorted rows that follow all earlier ones of their partitions."""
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
    """Emitted rows are kept as history, for as long as a frame can reach back to them."""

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
        count, schema = int(partitions[-1]) + 1, self._history.layout.schema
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
        self._history.insert(Changes(both.take(order[moved]).columns, weights).to_batch(schema))
        return results
