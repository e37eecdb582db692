"""Tells each source which of its rows any query wants, so that it can skip files or parts of them.

    Scan -> WHERE day = DATE '2026-01-01' AND f(x)    gives the Scan    day = '2026-01-01'

The filters stay. A table with a watermark is left alone, since rows that no query wants still move
that, and so is a table of changes, where such a row may replace one that is wanted.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from tailrace.compiler.relations.base import Relation, inputs_first, transform
from tailrace.compiler.relations.stateless import Project, Scan, Union
from tailrace.compiler.scalars import Column, Scalar, types
from tailrace.compiler.scalars.conditions import (
    can_fail,
    comparison_in,
    conjuncts,
    constant_of,
    disjuncts,
)
from tailrace.protos import plan_pb2 as pb

_MIRRORED = {"=": "=", "<>": "<>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_LONGEST_LIST = 100

_Stored = Mapping[Column, Column]
"""The stored column of a table that each of some columns is a copy of."""


def prune_sources(sinks: Sequence[Relation]) -> list[Relation]:
    """Set `wanted` on each Scan all of whose readers filter it."""
    readers: defaultdict[Relation, list[Relation]] = defaultdict(list)
    for relation in inputs_first(sinks):
        for upstream in relation.inputs:
            readers[upstream].append(relation)

    def wanted_of(rows: Relation, stored: _Stored) -> pb.RowFilter | None:
        return _any_of(wanted_by(reader, stored) for reader in readers[rows]) if stored else None

    def wanted_by(reader: Relation, stored: _Stored) -> pb.RowFilter | None:
        if not isinstance(reader, Project):
            return wanted_of(reader, stored) if isinstance(reader, Union) else None
        origins = {c: value.column for c, value in reader.outputs.items() if value.column}
        copies = {column: stored[origin] for column, origin in origins.items() if origin in stored}
        own = _filter_of(reader.predicate, stored) if reader.predicate else None
        return _all_of([own, wanted_of(reader, copies)])

    def pruned(scan: Relation, original: Relation) -> Relation:
        if not (isinstance(scan, Scan) and scan.can_skip) or scan.updating or scan.event_time:
            return scan
        if not (wanted := wanted_of(original, {column: column for column in scan.stored})):
            return scan
        source = pb.Source(wanted=wanted)
        source.MergeFrom(scan.source)
        return replace(scan, source=source)

    return transform(sinks, pruned)


def _filter_of(test: Scalar, stored: _Stored) -> pb.RowFilter | None:
    """A filter that each row meets if it meets the test. None if there is no such filter."""
    if len(branches := disjuncts(test)) > 1:
        return _any_of(_filter_of(each, stored) for each in branches)
    if len(parts := conjuncts(test)) > 1:
        return _all_of(_filter_of(each, stored) for each in parts)
    if not (comparison := comparison_in(test)) or comparison.is_negated:
        return None
    operator, (first, *others) = comparison.operator, comparison.operands
    if operator in _MIRRORED and not first.reads:
        operator, first, others = _MIRRORED[operator], others[0], [first]
    if not first.column or first.column not in stored or any(each.reads for each in others):
        return None
    if len(others) > _LONGEST_LIST or can_fail(test) or any(map(_is_float, others)):
        return None
    column = stored[first.column]
    if operator == "IN":
        return _any_of(_compared(column, "=", each) for each in others)
    if operator == "BETWEEN AND":
        return _all_of([_compared(column, ">=", others[0]), _compared(column, "<=", others[1])])
    return _compared(column, operator, others[0]) if operator in _MIRRORED else None


def _is_float(constant: Scalar) -> bool:
    """One float makes DuckDB round all the operands of its comparison."""
    value = constant_of(constant.template)
    return value is not None and pa.types.is_floating(value.type)


def _compared(column: Column, operator: str, constant: Scalar) -> pb.RowFilter | None:
    """Floats are left out: DuckDB orders NaN, and statistics ignore it."""
    kind = column.type
    is_exact = pa.types.is_integer(kind) or pa.types.is_decimal(kind) or types.is_time(kind)
    if not (is_exact or kind in (pa.string(), pa.bool_())):
        return None
    fitted = f"CAST({constant.operand} AS {types.sql_name(kind)})"
    value = constant_of(f"CASE WHEN {fitted} = {constant.operand} THEN {fitted} END")
    if value is None or not value.is_valid:
        return None
    try:
        text = value.cast(pa.string())
        is_kept = text.cast(kind).as_py() == value.as_py()
    except (pa.ArrowException, OverflowError, ValueError):  # Such as the date 'infinity'.
        return None
    return (
        pb.RowFilter(column=column.name, operator=operator, value=text.as_py()) if is_kept else None
    )


def _all_of(filters: Iterable[pb.RowFilter | None]) -> pb.RowFilter | None:
    parts = [part for each in filters if each for part in each.all_of or [each]]
    return pb.RowFilter(all_of=parts) if len(parts) > 1 else parts[0] if parts else None


def _any_of(filters: Iterable[pb.RowFilter | None]) -> pb.RowFilter | None:
    parts: list[pb.RowFilter] = []
    for each in filters:
        if each is None:
            return None
        parts += [part for part in each.any_of or [each] if part not in parts]
    return pb.RowFilter(any_of=parts) if len(parts) > 1 else parts[0] if parts else None
