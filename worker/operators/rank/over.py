"""Functions with OVER, with an operator for each mode of plan.proto's `Over`."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from tailrace.dataflow import times
from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Bools, Int64s, as_microseconds, column_of, take
from tailrace.dataflow.kernels.hashing import Hashes, HashRange
from tailrace.dataflow.kernels.rows import Labels, Spans
from tailrace.dataflow.plan.schemas import schema_from_bytes
from tailrace.protos.plan_pb2 import Node, Over
from tailrace.worker.kernels import aggregates
from tailrace.worker.operators.aggregate.accumulators import Totals
from tailrace.worker.operators.base import Context, Rows, rows_before
from tailrace.worker.operators.batching import BatchingOperator, Keyed
from tailrace.worker.operators.rank.arrivals import Arrivals, full_order
from tailrace.worker.operators.rank.blocks import Blocks
from tailrace.worker.operators.rank.calls import Calls, Evaluation
from tailrace.worker.operators.rank.excerpt import NO_BLOCK, Excerpt
from tailrace.worker.operators.rank.revision import NEW, Revision
from tailrace.worker.operators.staging import StagingOperator
from tailrace.worker.state.layout import Layout, by_place
from tailrace.worker.state.table import StateTable


class OverOperator(BatchingOperator):
    """The base class of the operators that compute functions with OVER."""

    _blocks: Blocks | None = None

    def __init__(self, node: Node, context: Context) -> None:
        super().__init__(node, context)
        self._plan = plan = node.over
        self._types = context.input_types()
        width = len(self._types)
        names = context.input_schema().names[:width]
        self._calls = Calls(plan, names, self._schema.types[width : width + len(plan.calls)])

    def _layout(self, types: list[pa.DataType], time_column: int | None = None) -> Layout:
        schema = by_place(types, weighted=True)
        return Layout(schema, self._plan.key_count, full_order(self._plan), time_column=time_column)

    def _forget(
        self, tables: Sequence[StateTable], hashes: Hashes, key: Sequence[int]
    ) -> Iterator[Rows]:
        if self._blocks and self._blocks.table in tables:
            tables = [*tables, *self._blocks.derived_tables]
        return super()._forget(tables, hashes, key)


class UpdatingOver(OverOperator, StagingOperator):
    """Computes again the results that a change can reach, and emits the difference.

    Rows are stored with their results, so that a retraction is exact whatever the rounding.
    """

    _blocks: Blocks

    def __init__(self, node: Node, context: Context) -> None:
        super().__init__(node, context)
        self._table = table = context.store.table(
            node.state.name, self._layout(self._schema.types[:-1])
        )
        self._arrivals = Arrivals(self._plan, table)
        self._blocks = Blocks(context.store, table, self._calls, is_updating=self._is_weighted[0])

    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        keyed = Keyed(self._arrivals.numbered(changes), self._plan.key_count)
        revision = Revision(self._blocks, keyed.keys, keyed.groups, keyed.changes)
        due, results = revision.results(revision.reached())
        stored, sources = revision.stored, revision.sources[due]
        is_changed, had = sources == NEW, np.flatnonzero(sources != NEW)
        earlier = [take(column, sources[had]) for column in stored.columns[len(self._types) :]]
        is_changed[had] = ~kernels.equal(earlier, [take(each, had) for each in results], len(had))

        rows = Changes(revision.rows.columns, revision.rows.sizes)
        inputs = rows if is_changed.sum() == len(rows) else rows.take(due[is_changed])
        outputs = Changes(results, np.ones(len(due), np.int64)).where(is_changed)
        retracted = -stored.take(np.append(revision.gone, sources[had[is_changed[had]]]))
        inserted = Changes([*inputs.columns, *outputs.columns], outputs.weights)
        difference = Changes.together(retracted, inserted)
        if len(retracted) and revision.has_equal_rows:  # Those may only have swapped results.
            difference = difference.net()
        self._table.add(difference)
        revision.finish()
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
            starts_partition = kernels.changes(rows.columns[: self._plan.key_count], len(rows))
            results = self._results(np.cumsum(starts_partition) - 1, rows)
            yield from self.emit(Changes([*rows.columns, *results], rows.weights))
        self._waiting.closed_until_us = max(self._waiting.closed_until_us, closed_us)
        self._waiting.expire_before(closed_us)

    def _results(self, partitions: Int64s, rows: Changes) -> list[pa.Array]:
        excerpt = Excerpt(self._plan, partitions, rows.columns, np.full(len(rows), NO_BLOCK))
        return Evaluation(self._calls, excerpt).results(np.arange(len(rows)))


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
        firsts = np.flatnonzero(np.diff(partitions, prepend=-1))
        leads = kernels.changes(rows.columns[: key_count + len(self._plan.orders)], len(rows))
        peers, heads = np.cumsum(leads), np.append(np.flatnonzero(leads), len(rows))
        ends = {Over.Running.LAST_PEER: heads[peers], Over.Running.FIRST_PEER: heads[peers - 1] + 1}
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

    prefers_few_watermarks = True
    _blocks: Blocks

    def __init__(self, node: Node, context: Context) -> None:
        plan = node.over
        super().__init__(node, context, plan.key_count)
        self._running = _Running(node, context) if plan.running else None
        self._expires = plan.HasField("history_rows") and not plan.history_rows
        layout = self._layout(self._types, plan.key_count if self._expires else None)
        self._history = context.store.table(node.state.name, layout, "history")
        self._blocks = Blocks(context.store, self._history, self._calls, is_updating=False)

    def on_watermark(self, time_us: int) -> Iterator[Rows]:
        yield from super().on_watermark(time_us)
        if self._expires:
            closed_us = self._waiting.closed_until_us
            for table in (self._history, *self._blocks.derived_tables):
                table.expire_before(times.held_back(closed_us, self._plan.history_us))

    def _results(self, partitions: Int64s, rows: Changes) -> list[pa.Array]:
        running = self._running.advance(partitions, rows) if self._running else []
        return [*(self._with_history(partitions, rows) if self._plan.calls else []), *running]

    def _with_history(self, partitions: Int64s, rows: Changes) -> list[pa.Array]:
        firsts = np.flatnonzero(np.diff(partitions, prepend=-1))
        keys = [take(key, firsts) for key in rows.columns[: self._plan.key_count]]
        revision = Revision(self._blocks, keys, Labels(partitions, len(firsts)), rows)
        if self._plan.history_rows:
            is_spent = revision.rows.is_summary & ~self._within_reach(revision.rows)
            revision.read(is_spent, loosens=True)
        _, results = revision.results(revision.sources == NEW)

        is_new, is_kept = revision.sources == NEW, self._within_reach(revision.rows)
        is_moved = is_new & is_kept
        if self._plan.history_rows:  # Otherwise old rows expire by their time, or never.
            is_moved |= ~is_new & ~is_kept & revision.is_loose
        self._history.add(Changes(revision.rows.columns, np.where(is_new, 1, -1)).where(is_moved))
        revision.finish(is_kept)
        return results

    def _within_reach(self, rows: Excerpt) -> Bools:
        """The rows that the frame of a later row may hold."""
        if not self._plan.HasField("history_rows"):
            return np.ones(len(rows), np.bool_)
        lasts, positions = rows.whole.ends - 1, np.cumsum(rows.sizes)
        times_us = as_microseconds(rows.columns[self._plan.key_count])
        is_recent: Bools = times_us > times_us[lasts] - self._plan.history_us
        return is_recent | (positions[lasts] - positions < self._plan.history_rows)
