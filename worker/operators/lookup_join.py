"""Adds to each row what a table holds for its key right now. It keeps no state."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tailrace.dataflow import kernels
from tailrace.dataflow.arrays import Int64s
from tailrace.dataflow.buffers import take
from tailrace.dataflow.schemas import batch_of, schema_from_bytes
from tailrace.protos import plan_pb2 as pb
from tailrace.worker.operators.base import Context, Operator, Rows
from tailrace.worker.operators.pairing import Pairing, spans_by_label


class LookupJoin(Operator):
    def __init__(self, node: pb.Node, context: Context) -> None:
        self._plan = plan = node.join
        self._schema = schema_from_bytes(node.schema)
        self._columns = list(plan.lookup.columns)
        self._keys = self._columns[: len(plan.nulls_match)]
        stored = schema_from_bytes(plan.lookup.table.schema)
        types = [stored.field(name).type for name in self._columns]
        self._pairing = Pairing(plan, [context.input_types(), types], context)
        self._source = context.source_of(plan.lookup.table)
        self._lookup = self._source.open_lookup(self._keys, self._columns)

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        ours, count = rows.batch.columns, rows.batch.num_rows
        keys = ours[: len(self._keys)]
        is_matched = np.zeros(count, np.bool_)
        members = kernels.group(keys, count).members()
        members = members[self._pairing.can_match(ours, count)[members]]
        if len(members):
            found = self._lookup.fetch(
                pa.record_batch([take(k, members) for k in keys], self._keys)
            )
            both = [pa.concat_arrays(pair) for pair in zip(keys, found.columns, strict=False)]
            labels = kernels.group(both, count + found.num_rows).labels
            # A lookup may return more than was asked for, but a NULL key matches nothing.
            usable = np.flatnonzero(self._pairing.can_match(found.columns, found.num_rows))
            order = usable[np.argsort(labels[count:][usable], kind="stable")]
            theirs = take(found, order).columns
            candidates = spans_by_label(labels[count:][order], labels[:count])
            for own, other in self._pairing.matches(0, ours, theirs, candidates):
                is_matched[own] = True
                yield self._result(self._pairing.paired(0, (ours, own), (theirs, other)), rows, own)
        if self._plan.kind == pb.Join.LEFT:
            own = np.flatnonzero(~is_matched)
            alone = self._pairing.alone(0, take(rows.batch, own).columns, len(own))
            yield self._result(alone, rows, own)

    def close(self) -> None:
        self._lookup.close()
        self._source.close()

    def _result(self, columns: list[pa.Array], rows: Rows, own: Int64s) -> Rows:
        return Rows(
            batch_of(columns, self._schema, len(own)), rows.origin and rows.origin.take(own)
        )
