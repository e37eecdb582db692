"""Lowers the relations that only a changelog needs."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from tailrace.compiler.lower.stateless import projection
from tailrace.compiler.lower.streams import UNBOUNDED, Lowering, Stream, identified, lower_relation
from tailrace.compiler.relations.base import Relation, by_fingerprint
from tailrace.compiler.relations.changes import (
    CdcMaterializer,
    KeylessMaterializer,
    Memoize,
    Upsert,
)
from tailrace.compiler.relations.stateless import Scan, pass_through
from tailrace.compiler.scalars import Column
from tailrace.protos import plan_pb2 as pb


@lower_relation.register
def _upsert(upsert: Upsert, lowering: Lowering, rows: Stream) -> Stream:
    keys = by_fingerprint(upsert.keys)
    columns = [*keys, *by_fingerprint(set(upsert.passed) - set(keys))]
    revising = _revising(upsert.input, rows, columns) if upsert.revision else None
    rows = lowering.pick(rows, [*columns, *filter(None, [upsert.revision])])
    holds = f"the last row of ({rows.listed(columns)}) for each {rows.listed(keys)}"
    state = lowering.state(upsert.fingerprint, [rows.without(upsert.revision)], holds, UNBOUNDED)
    identified(state, upsert, [columns])
    operator = pb.Upsert(key_count=len(keys), revising=revising)
    edges = rows.hashed([] if _needs_other_keys_rows(upsert) else keys)
    for edge in edges:
        edge.broadcasts_null_keys = upsert.can_truncate and bool(edge.keys)
    return lowering.emit(edges, columns, updating=True, state=state, upsert=operator)


def _needs_other_keys_rows(upsert: Upsert) -> bool:
    """Only a value that can be long is ever left out of a change."""
    if not (upsert.moves_values and isinstance(upsert.input, Scan)):
        return False
    kinds = (column.type for column in set(upsert.input.stored) - set(upsert.keys))
    return not all(pa.types.is_primitive(kind) or pa.types.is_decimal(kind) for kind in kinds)


@lower_relation.register
def _keyless_materializer(table: KeylessMaterializer, lowering: Lowering, rows: Stream) -> Stream:
    scan, keys = table.input, by_fingerprint(table.keys)
    columns = [*keys, *by_fingerprint(set(table.passed) - set(keys))]
    assert isinstance(scan, Scan)
    operator = pb.KeylessMaterializer(revising=_revising(scan, rows, columns), key_count=len(keys))
    if table.history_time:
        operator.history_time = columns.index(table.history_time)
    rows = lowering.pick(rows, [*columns, table.revision])
    holds = f"({rows.listed(columns)}) for each row of {scan.source.table.name}"
    # With no key, a row's id is a hash of all the table's columns.
    fingerprint = "tally", table.fingerprint, len(keys) or scan.source.table.schema.hex()
    state = lowering.state(fingerprint, [rows], holds, "follows the table, and never expires")
    return lowering.emit(rows.hashed([]), columns, updating=True, state=state, tally=operator)


def _revising(scan: Relation, rows: Stream, columns: Sequence[Column]) -> pb.Revising:
    assert isinstance(scan, Scan)
    return pb.Revising(
        table=scan.source.table.name,
        columns=[rows.names[column] for column in columns],
        computed=[rows.names[column] for column in columns if column in scan.computed],
        bad_data=scan.source.bad_data,
    )


@lower_relation.register
def _cdc_materializer(table: CdcMaterializer, lowering: Lowering, rows: Stream) -> Stream:
    scan = table.input
    assert isinstance(scan, Scan)
    stored = by_fingerprint(set(table.passed) & set(scan.stored))
    columns = [*stored, *by_fingerprint(set(table.passed) - set(stored))]
    operator = pb.CdcMaterializer(
        table=scan.source.table.name,
        stored=[column.name for column in stored],
        bad_data=scan.source.bad_data,
        history_time=columns.index(table.history_time) if table.history_time else None,
    )
    rows = lowering.pick(rows, [*columns, table.edit])
    holds = f"({rows.listed(columns)}) for each row of {operator.table}"
    state = lowering.state(table.fingerprint, [rows], holds, "follows the table, and never expires")
    identified(state, table, [columns])
    return lowering.emit(rows.hashed([]), columns, updating=True, state=state, mirror=operator)


@lower_relation.register
def _memoize(memoize: Memoize, lowering: Lowering, rows: Stream) -> Stream:
    rows = lowering.pick(rows, by_fingerprint(memoize.reads(set(memoize.columns))))
    outputs = pass_through(rows.columns) | dict(memoize.outputs)
    project, what = projection(rows, outputs, None), "the volatile values of"
    return memoized(lowering, rows, memoize, list(memoize.outputs), what, project=project)


def memoized(
    lowering: Lowering,
    rows: Stream,
    relation: Relation,
    results: Sequence[Column],
    what: str,
    **body: Any,
) -> Stream:
    """Lower a relation whose `results` are stored for retractions. `body` computes them."""
    columns = list(dict.fromkeys([*rows.columns, *results]))
    fingerprint = (relation.fingerprint, [column.fingerprint for column in results])
    holds = f"{what} each row of ({rows.listed(rows.columns)})"
    state = lowering.state(fingerprint, [rows], holds, UNBOUNDED)
    identified(state, relation, [rows.columns], columns[len(rows.columns) :])
    return lowering.memoize(rows, columns, state, **body)
