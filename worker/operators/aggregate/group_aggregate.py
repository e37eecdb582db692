"""GROUP BY without a window: a partial aggregate before the shuffle, and the final one after it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import column_of, numbers, take
from tailrace.dataflow.kernels.hashing import HashRange
from tailrace.dataflow.plan.schemas import batch_of, joined, schema_from_bytes
from tailrace.dataflow.plan.state_specs import converted_tables
from tailrace.protos.plan_pb2 import Accumulator, Node
from tailrace.worker.kernels import aggregates
from tailrace.worker.operators.aggregate.accumulators import (
    Bits,
    GroupValues,
    Keys,
    Multiset,
    OpenTable,
    Quantiles,
    Totals,
)
from tailrace.worker.operators.aggregate.exact import FloatSum, Moments
from tailrace.worker.operators.base import MAX_BATCH_ROWS, Context, Operator, Rows
from tailrace.worker.operators.batching import Keyed
from tailrace.worker.operators.shrinking import Shrinking
from tailrace.worker.operators.staging import StagingOperator


class PartialAggregate(Operator):
    """Aggregates one batch at a time, for a GroupAggregate to combine."""

    def __init__(self, node: Node) -> None:
        self._schema = schema_from_bytes(node.schema)
        self._plan = node.partial_aggregate
        self._grouping = Shrinking(skip_count=15)

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        keys, count = [rows.batch.column(name) for name in self._plan.keys], rows.batch.num_rows
        groups: kernels.Labels | kernels.Singles = kernels.Singles(count)
        if self._grouping.is_due():
            groups = kernels.group(keys, count)
            self._grouping.note(count, groups.count)
            members = groups.members()
            keys = [take(key, members) for key in keys]
        accumulators = self._plan.accumulators
        if self._plan.combines:
            totals = [
                aggregates.combine(a.function, rows.batch[a.column], groups) for a in accumulators
            ]
        else:
            totals = aggregates.accumulate(accumulators, rows.batch, groups)
        yield Rows(batch_of([*keys, *totals], self._schema, groups.count))


class GroupAggregate(StagingOperator):
    """Keeps each group's accumulators. When they change, it retracts the row and emits anew."""

    def __init__(self, node: Node, context: Context) -> None:
        # Staged rows take memory, which is out of proportion if the state is only totals.
        stores_values = any(table.HasField("result") for table in node.state.spec.tables)
        super().__init__(node, context if stores_values else replace(context, staged_bytes=0))
        self._plan = plan = node.group_aggregate
        self._retracts = context.inputs[0].updating
        self._input_types = context.input_types()
        names = context.input_schema().names
        self._arguments = [names.index(a.column) if a.column else None for a in plan.accumulators]
        result_types = self._schema.types[plan.key_count :]

        self._values: dict[int, GroupValues] = {}
        for table in (each for each in node.state.spec.tables if each.HasField("result")):
            open_table = partial(context.store.table, node.state.name, part=table.part)
            self._values[table.result] = self._own_table(table.result, open_table)
        self._totalled = [n for n in range(len(plan.accumulators)) if n not in self._values]
        self._functions = [
            Accumulator.COUNT,
            *(plan.accumulators[n].function for n in self._totalled),
        ]
        """Those of the totals, of which the first says whether there is such a group."""
        types = [pa.int64(), *(result_types[n] for n in self._totalled)]
        self._rounded = [
            place
            for place, (function, kind) in enumerate(zip(self._functions, types, strict=True))
            if function == Accumulator.MOMENTS
            or (function, kind) == (Accumulator.SUM, pa.float64())
        ]
        """The totals that would depend on the order of merges, if the table added them up."""
        self._totals = Totals(
            partial(context.store.table, node.state.name),
            self._input_types[: plan.key_count],
            [
                Accumulator.BIT_DIFFERENCES if place in self._rounded else function
                for place, function in enumerate(self._functions)
            ],
            types,
            cancels=self._retracts,
        )
        self._has_lists = any(each.function == Accumulator.LIST for each in plan.accumulators)
        self._may_owe_a_row = not plan.key_count and bool(plan.accumulators)
        for table in converted_tables(node):
            if context.store.has_restored(node.state.name, table.part):
                open_table = partial(
                    context.store.as_restored().table, node.state.name, part=table.part
                )
                self._take_over(table.result, self._own_table(table.result, open_table))

    def _own_table(self, number: int, open_table: OpenTable) -> GroupValues:
        plan, key_types = self._plan.accumulators[number], self._input_types[: self._plan.key_count]
        if plan.function == Accumulator.MOMENTS:
            return Moments(open_table, key_types)
        if plan.function == Accumulator.SUM:
            return FloatSum(open_table, key_types)
        value_type = self._input_types[self._arguments[number] or 0]
        result_type = self._schema.types[len(key_types) + number]
        if plan.quantile_denominator:
            return Quantiles(open_table, key_types, plan, value_type, result_type)
        keeper = Bits if plan.function in aggregates.BITWISE else Multiset
        return keeper(open_table, key_types, plan.function, value_type, result_type)

    def _take_over(self, number: int, exact: GroupValues) -> None:
        """Fill a rounded total, which is NULL so far, from the exact sums of release 0.1.0."""
        key_count = self._plan.key_count
        for rows in self._totals.table.in_parts(MAX_BATCH_ROWS):
            keys = rows.columns[:key_count]
            added = [pa.nulls(rows.num_rows, kind) for kind in rows.schema.types[key_count:]]
            added[1 + self._totalled.index(number)] = exact.read(keys, rows.num_rows)
            self._totals.add(keys, added)

    def condensed(self, batches: list[pa.RecordBatch]) -> pa.RecordBatch | None:
        # Unless the plan `rounds`, partial sums of doubles must each reach their exact table.
        if self._values or not self._plan.takes_partials:
            return None
        rows = joined(batches)
        keyed = Keyed(Changes.of(rows, weighted=False), self._plan.key_count)
        totals = [self._partial(n, keyed.changes, keyed.groups) for n in self._totalled]
        return batch_of([*keyed.keys, *totals], rows.schema, keyed.groups.count)

    def flush(self, *, is_consistent: bool) -> Iterator[Rows]:
        yield from super().flush(is_consistent=is_consistent)
        if is_consistent and self._may_owe_a_row:
            self._may_owe_a_row = False
            nothing = [pa.nulls(1, kind) for kind in self._input_types]
            yield from self.apply(0, Changes(nothing, np.zeros(1, np.int64)))

    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        keyed = Keyed(changes, self._plan.key_count)
        keys, groups = keyed.keys, keyed.groups
        old_totals = self._totals.read(keys, groups.count)
        old_sizes = numbers(old_totals[0])
        growth = groups.reduce(np.add, changes.weights, 0)
        if not self._plan.key_count and self._plan.accumulators:
            growth += old_sizes == 0  # Counted once extra, the only group never goes.
        partials = [column_of(growth, pa.int64())]
        partials += [self._partial(number, changes, groups) for number in self._totalled]
        existed, exists = old_sizes > 0, old_sizes + growth > 0

        if not (self._plan.accumulators or self._retracts):
            unseen = np.flatnonzero(~existed)
            self._totals.add(keys, partials, unseen)
            yield from self.emit(Changes(keys, np.ones(groups.count, np.int64)).take(unseen))
            return

        old = dict(zip(self._totalled, old_totals[1:], strict=True))
        is_first = not (existed.any() or self._retracts)  # Under retractions, no sum is NULL.
        new_totals = list(partials) if is_first else self._combined(old_totals, partials)
        new = dict(zip(self._totalled, new_totals[1:], strict=True))
        for place in self._rounded:
            partials[place] = aggregates.bit_differences(new_totals[place], old_totals[place])
        self._totals.add(keys, partials)
        for number, values in self._values.items():
            old[number] = values.read(keys, groups.count)
            argument = changes.columns[self._arguments[number] or 0]
            labels, weights = groups.labels, changes.weights
            if argument.null_count:
                rows = np.flatnonzero(argument.is_valid())
                labels, argument, weights = labels[rows], take(argument, rows), weights[rows]
            values.add(keys, labels, argument, weights)
            new[number] = values.read(keys, groups.count)

        before, after = ([results[n] for n in sorted(results)] for results in (old, new))
        is_same = existed & exists
        if self._has_lists:  # Too dear to compare, and changed by nearly every row.
            is_same &= not changes.weights.any()
        elif is_same.any():
            is_same &= kernels.equal(before, after, groups.count)
        ones = np.ones(groups.count, np.int64)
        retracted = Changes([*keys, *before], -ones).where(existed & ~is_same)
        inserted = Changes([*keys, *after], ones).where(exists & ~is_same)
        yield from self.emit(Changes.together(retracted, inserted))

    def whole_result(self, hashes: HashRange) -> Iterator[Rows]:
        keys, (sizes, *totals) = self._totals.scan(hashes)
        if count := len(sizes):
            rows = Changes(self._rows_of(keys, totals, count), np.ones(count, np.int64))
            yield from self.emit(rows.where(numbers(sizes) > 0))

    def current_rows(self) -> Iterator[list[pa.Array]]:
        """The row that was last emitted for each group, some groups at a time."""
        key_count = self._plan.key_count
        for rows in self._totals.table.in_parts(MAX_BATCH_ROWS):
            rows = rows.filter(numbers(rows.column(key_count)) > 0)
            if rows.num_rows:
                keys, totals = rows.columns[:key_count], rows.columns[key_count + 1 :]
                yield self._rows_of(keys, totals, rows.num_rows)

    def _combined(self, totals: Sequence[pa.Array], partials: Sequence[pa.Array]) -> list[pa.Array]:
        return list(map(aggregates.combine_pairs, self._functions, totals, partials))

    def _rows_of(self, keys: Keys, totals: list[pa.Array], count: int) -> list[pa.Array]:
        results = dict(zip(self._totalled, totals, strict=True))
        results |= {number: values.read(keys, count) for number, values in self._values.items()}
        return [*keys, *(results[n] for n in sorted(results))]

    def _partial(self, number: int, changes: Changes, groups: kernels.Labels) -> pa.Array:
        function, place = self._plan.accumulators[number].function, self._arguments[number]
        values, weights = None if place is None else changes.columns[place], changes.weights
        if values is not None and function == Accumulator.COUNT and self._plan.takes_partials:
            weights = weights * numbers(values.fill_null(0))
        elif values is not None and function == Accumulator.COUNT and values.null_count:
            weights = weights * numbers(values.is_valid())
        if function == Accumulator.COUNT:
            return column_of(groups.reduce(np.add, weights, 0), pa.int64())
        if self._retracts:
            values = aggregates.weighted(values, weights)
        reduce = aggregates.combine if self._plan.takes_partials else aggregates.aggregate
        return reduce(function, values, groups)
