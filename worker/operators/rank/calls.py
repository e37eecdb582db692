"""Computes the calls of one OVER clause for the rows of an excerpt."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import duckdb
import numpy as np
import pyarrow as pa

from tailrace.dataflow.errors import RowError
from tailrace.dataflow.kernels import buffers, duck
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Bools, Int64s, column_of, take
from tailrace.dataflow.kernels.rows import Labels, Singles, Spans
from tailrace.dataflow.plan.schemas import batch_of
from tailrace.dataflow.text import shorten
from tailrace.protos.plan_pb2 import Accumulator, Over
from tailrace.worker.kernels import aggregates
from tailrace.worker.operators.rank.excerpt import Excerpt

Fold = Over.Fold
Confirm = Callable[[str, Excerpt, Int64s, pa.Array], Bools]
"""Given an argument, and rows with their values of it: which come first among unread rows too."""


class Calls:
    """The calls of a plan's `Over`, each with the method by which it is computed."""

    def __init__(self, plan: Over, names: Sequence[str], types: Sequence[pa.DataType]) -> None:
        """`names` are those of the input's columns, and `types` those of the calls' results."""
        self.plan, self.names, self.types = plan, names, types
        self.methods = list(plan.methods) or [Over.Method()] * len(plan.calls)
        self.folds = [fold for method in self.methods for fold in method.folds]

    @property
    def can_skip_rows(self) -> bool:
        """Whether each call either takes a block's summary for its rows, or has a bounded frame."""
        return all(
            each.folds or (each.frame.HasField("start") and each.frame.HasField("end"))
            for each in self.methods
        )

    def read(self, columns: Sequence[pa.Array]) -> dict[str, pa.Array]:
        """The input columns that the calls read, by name."""
        return {name: columns[self.names.index(name)] for name in self.plan.reads}

    def evaluate(
        self, expressions: Sequence[str], columns: Mapping[str, pa.Array], count: int
    ) -> list[pa.Array]:
        """Evaluate SQL expressions. DuckDB is spared those that only name a column."""
        known = {duck.quote_name(name): column for name, column in columns.items()}
        if computed := [each for each in dict.fromkeys(expressions) if each not in known]:
            schema = pa.schema((name, column.type) for name, column in columns.items())
            batch = batch_of(list(columns.values()), schema, count)
            known |= zip(computed, _select(duck.map_rows, computed, batch), strict=True)
        return [known[each] for each in expressions]


@dataclass(frozen=True)
class Evaluation:
    """The calls over one excerpt."""

    calls: Calls
    rows: Excerpt
    confirm: Confirm | None = None

    def results(self, due: Int64s) -> list[pa.Array]:
        """Each call's results for these rows, none of whose frames has an edge at a summary."""
        methods = self.calls.methods
        framed = iter(self._of_frames([m for m in methods if m.folds and _has_edge(m)], due))
        whole = iter(self._of_partitions([m for m in methods if m.folds and not _has_edge(m)], due))
        theirs = iter(self._by_duckdb(due))
        return [
            _cast(next((framed if _has_edge(method) else whole) if method.folds else theirs), kind)
            for method, kind in zip(methods, self.calls.types, strict=True)
        ]

    def folded(self, method: Over.Method, spans: Spans) -> list[pa.Array]:
        """A method's folds over some spans, which may be empty."""
        if (is_filled := spans.starts < spans.ends).all():
            return [self._fold(fold, spans) for fold in method.folds]
        starts = spans.starts * is_filled
        filled = Spans(starts, np.maximum(spans.ends * is_filled, 1))
        return [self._fold(fold, filled, is_filled) for fold in method.folds]

    def totals(self, rows: Int64s, blocks: Labels) -> list[pa.Array]:
        """What `Excerpt.totals` has for these rows, when they are cut into consecutive blocks."""
        counts = (self.rows.sizes, self.rows.new_groups)
        totals = [column_of(blocks.reduce(np.add, each[rows], 0), pa.int64()) for each in counts]
        return totals + [self._fold(fold, blocks, rows=rows) for fold in self.calls.folds]

    @cached_property
    def arguments(self) -> dict[str, pa.Array]:
        """The values of the folds' arguments, by their SQL."""
        listed = [fold.argument for fold in self.calls.folds if fold.argument]
        values = self.calls.evaluate(listed, self.calls.read(self.rows.columns), len(self.rows))
        return dict(zip(listed, values, strict=True))

    @cached_property
    def first_rows(self) -> dict[str, Bools]:
        """For each DISTINCT argument, the rows that are the first with their value."""
        rows, found = self.rows, {}
        for argument in {fold.argument for fold in self.calls.folds if fold.distinct}:
            values = self.arguments[argument]
            groups = kernels.group([column_of(rows.partitions, pa.int64()), values], len(rows))
            firsts = groups.reduce(np.minimum, np.arange(len(rows)), len(rows))
            firsts = firsts[~rows.is_summary[firsts]]
            if self.confirm and len(rows.summaries):
                firsts = firsts[self.confirm(argument, rows, firsts, take(values, firsts))]
            found[argument] = np.zeros(len(rows), np.bool_)
            found[argument][firsts] = True
        return found

    @cached_property
    def _values(self) -> dict[str, pa.Array | None]:
        """What each fold takes, by its name. If there are summaries, all are partial results."""
        rows, found = self.rows, {}
        for place, fold in enumerate(self.calls.folds, start=2):
            if len(rows.summaries) == len(rows):
                found[fold.name] = take(rows.totals[place], rows.blocks)
                continue
            values = self.arguments.get(fold.argument)
            if fold.kind == Fold.PEER_GROUPS:
                values = column_of(rows.new_groups, pa.int64(), rows.new_groups > 0)
            elif fold.distinct:
                values = _where(values, self.first_rows[fold.argument])
            if len(rows.summaries):
                places, totals = np.arange(len(rows)), rows.totals[place]
                if not _picks(fold):
                    values = aggregates.aggregate(fold.function, values, Singles(len(rows)))
                places[rows.summaries] = len(rows) + rows.blocks[rows.summaries]
                values = take(pa.concat_arrays([values, totals]), places)
            found[fold.name] = values
        return found

    def _of_frames(self, methods: list[Over.Method], due: Int64s) -> list[pa.Array]:
        chosen = slice(None) if len(due) == len(self.rows) else due
        read = {
            name: take(column, due)
            for name, column in self.calls.read(self.rows.columns).items()
            if any(duck.quote_name(name) in each.result for each in methods)
        }
        for method in methods:
            spans = self.rows.spans(method.frame)
            folded = self.folded(method, Spans(spans.starts[chosen], spans.ends[chosen]))
            read |= zip((fold.name for fold in method.folds), folded, strict=True)
        return self.calls.evaluate([each.result for each in methods], read, len(due))

    def _of_partitions(self, methods: list[Over.Method], due: Int64s) -> list[pa.Array]:
        if not methods:
            return []
        labels = np.cumsum(self.rows.starts_partition) - 1
        partitions = Labels(labels, int(labels[-1]) + 1)
        read = {fold.name: self._fold(fold, partitions) for each in methods for fold in each.folds}
        results = self.calls.evaluate([each.result for each in methods], read, partitions.count)
        return [take(each, labels[due]) for each in results]

    def _fold(
        self,
        fold: Fold,
        groups: Spans | Labels,
        is_filled: Bools | None = None,
        rows: Int64s | None = None,
    ) -> pa.Array:
        """Labels are ascending, and are those of `rows` if that is given."""
        values = self._values[fold.name]
        if values is not None and rows is not None:
            values = take(values, rows)
        if _picks(fold):
            return _picked(fold, values, groups, is_filled)
        add_up = aggregates.combine if len(self.rows.summaries) else aggregates.aggregate
        totals = add_up(fold.function, values, groups)
        if is_filled is None:
            return totals
        totals = _where(totals, is_filled)
        return totals.fill_null(0) if fold.function == Accumulator.COUNT else totals

    def _by_duckdb(self, due: Int64s) -> list[pa.Array]:
        pairs = zip(self.calls.plan.calls, self.calls.methods, strict=True)
        if not (listed := [call for call, method in pairs if not method.folds]):
            return []
        count = len(self.rows)
        numbers = {"__partition": pa.array(self.rows.partitions), "__row": pa.arange(0, count)}
        batch = pa.record_batch(self.calls.read(self.rows.columns) | numbers)
        order, *results = _select(duck.query, ["__row", *listed], batch)
        places = Labels(buffers.numbers(order), count).members()[due]
        return [take(each, places) for each in results]


def _has_edge(method: Over.Method) -> bool:
    return method.frame.HasField("start") or method.frame.HasField("end")


def _cast(results: pa.Array, kind: pa.DataType) -> pa.Array:
    if kind != pa.int64() or not pa.types.is_decimal(results.type):
        return results.cast(kind)
    low, high = buffers.wide_integers(results)
    valid = buffers.validity(results)
    if high is not None and (high != low >> 63)[slice(None) if valid is None else valid].any():
        raise RowError("A SUM overflows BIGINT. Cast its argument to DECIMAL(38, 0) or DOUBLE.")
    return column_of(low, kind, valid)


def _picks(fold: Fold) -> bool:
    return fold.kind in (Fold.FIRST, Fold.LAST)


def _picked(
    fold: Fold, values: pa.Array, groups: Spans | Labels, is_filled: Bools | None
) -> pa.Array:
    """The first or the last value of each group."""
    if isinstance(groups, Labels):
        ends = np.cumsum(sizes := groups.sizes())
        groups = Spans(ends - sizes, ends)
    places = groups.starts if fold.kind == Fold.FIRST else groups.ends - 1
    if fold.skips_nulls and (valid := buffers.validity(values)) is not None:
        if not len(present := np.flatnonzero(valid)):
            return take(values, places)
        first, stop = present.searchsorted(groups.starts), present.searchsorted(groups.ends)
        is_filled = first < stop if is_filled is None else is_filled & (first < stop)
        places = present.take(first if fold.kind == Fold.FIRST else stop - 1, mode="clip")
    return values.take(column_of(places, pa.int64(), is_filled))


def _where(values: pa.Array, is_kept: Bools) -> pa.Array:
    """NULL in the other rows."""
    return values.take(column_of(np.arange(len(values)), pa.int64(), is_kept))


def _select(
    run: Callable[[str, pa.RecordBatch], pa.RecordBatch], items: Sequence[str], rows: pa.RecordBatch
) -> list[pa.Array]:
    listed = ", ".join(f"{item} AS _{place}" for place, item in enumerate(items))
    try:
        return list(run(f"SELECT {listed} FROM input", rows).columns)
    except duckdb.Error as error:
        reason = shorten(duck.plain_message(error))
        raise RowError(f"A function with OVER failed: {reason}") from None
