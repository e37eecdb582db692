"""Adds to each row what a table holds for its key right now. It keeps no state."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Int64s, take, take_or_slice
from tailrace.dataflow.kernels.sorting import sort_integers
from tailrace.dataflow.plan.schemas import batch_of, schema_from_bytes
from tailrace.protos import plan_pb2 as pb
from tailrace.worker.operators.base import Context, Operator, Rows
from tailrace.worker.operators.join.pairing import Columns, Pairing, spans_by_label
from tailrace.worker.operators.scalar.row_errors import ScalarOperator
from tailrace.worker.rejects.failed_rows import NONE_FAILED, Failed

_Pairs = Iterator[tuple[Int64s, Int64s]]


class _Lookup(Operator):
    """Fetches the rows of a table that match those of a batch."""

    def __init__(self, node: pb.Node, context: Context) -> None:
        self._plan = plan = node.join
        self._schema = schema_from_bytes(node.schema)
        self._columns = list(plan.lookup.columns)
        self._keys = self._columns[: len(plan.nulls_match)]
        stored = schema_from_bytes(plan.lookup.table.schema)
        self._types = [stored.field(name).type for name in self._columns]
        self._pairing = Pairing(plan, [context.input_types(), self._types], context)
        self._source = context.source_of(plan.lookup.table)
        self._lookup = self._source.open_lookup(self._keys, self._columns)

    def close(self) -> None:
        self._lookup.close()
        self._source.close()

    def _fetch(self, batch: pa.RecordBatch) -> tuple[Columns, _Pairs]:
        """The table's rows, and the numbers of each matching pair, in the batch's order."""
        ours, count = batch.columns, batch.num_rows
        keys = ours[: len(self._keys)]
        groups = kernels.group(keys, count)
        keys = [take(key, groups.members()) for key in keys]
        asked = np.flatnonzero(self._pairing.can_match(keys, groups.count))
        if not len(asked):
            return [pa.nulls(0, kind) for kind in self._types], iter(())
        found = self._lookup.fetch(pa.record_batch(take_or_slice(keys, asked), self._keys))
        both = [pa.concat_arrays(pair) for pair in zip(keys, found.columns, strict=False)]
        labels = kernels.group(both, groups.count + found.num_rows).labels
        # A lookup may return more than was asked for, but a NULL key matches nothing.
        usable = np.flatnonzero(self._pairing.can_match(found.columns, found.num_rows))
        order, in_order = sort_integers(labels[groups.count :][usable])
        theirs = take_or_slice(found.columns, usable[order])
        candidates = spans_by_label(in_order, labels[groups.labels])
        return theirs, self._pairing.matches(0, ours, theirs, candidates)


class LookupJoin(_Lookup):
    """Joins append-only rows, and keeps their order."""

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        theirs, pairs = self._fetch(rows.batch)
        if self._plan.kind == pb.Join.LEFT:
            pairs = _with_unmatched(pairs, rows.batch.num_rows, padding=len(theirs[0]))
            theirs = [pa.concat_arrays([each, pa.nulls(1, each.type)]) for each in theirs]
        for own, other in pairs:
            columns = self._pairing.paired(0, (rows.batch.columns, own), (theirs, other))
            origin = rows.origin and rows.origin.take(own)
            yield Rows(batch_of(columns, self._schema, len(own)), origin)


class LookupMatches(_Lookup, ScalarOperator):
    """Appends to each updating row the list of its matches, for a Memoize to store."""

    def try_rows(self, rows: Rows, *, finds_all: bool) -> tuple[Rows, Failed]:
        theirs, pairs = self._fetch(rows.batch)
        nothing = np.empty(0, np.int64)
        own, other = map(np.concatenate, zip((nothing, nothing), *pairs, strict=True))
        self._pairing.settle()
        kind = self._schema.types[-2]
        matches = pa.StructArray.from_arrays([take(c, other) for c in theirs], type=kind.value_type)
        offsets = own.searchsorted(np.arange(rows.batch.num_rows + 1))
        *ours, weights = rows.batch.columns
        columns = [*ours, pa.ListArray.from_arrays(offsets, matches, type=kind), weights]
        return Rows(batch_of(columns, self._schema, rows.batch.num_rows)), NONE_FAILED


def _with_unmatched(pairs: _Pairs, count: int, padding: int) -> _Pairs:
    """The pairs, and in its place among them each row that has none, paired with `padding`."""
    done = 0
    for own, other in pairs:
        if len(own):
            is_alone = np.ones(own[-1] + 1, np.bool_)
            is_alone[:done] = is_alone[own] = False
            alone, done = np.flatnonzero(is_alone), len(is_alone)
            places = own.searchsorted(alone)
            yield np.insert(own, places, alone), np.insert(other, places, padding)
    yield np.arange(done, count), np.full(count - done, padding)
