"""Traces time columns back through relations, to processing time or to a table's columns."""

from collections.abc import Iterator

from tailrace.compiler.relations.base import Relation
from tailrace.compiler.relations.stateless import Project, Scan, Unnest
from tailrace.compiler.relations.windows import AssignWindows
from tailrace.compiler.scalars import Column, Scalar
from tailrace.compiler.scalars.types import TIMESTAMPTZ
from tailrace.dataflow.times import PROCESSING_TIME_SQL

# As a table's computed column.
READ_AT = Scalar(PROCESSING_TIME_SQL, TIMESTAMPTZ, volatile=True)
# For rows that an operator has buffered. No watermark follows it.
COMPUTED_AT = Scalar("get_current_timestamp()", TIMESTAMPTZ, volatile=True)


def is_processing_time(relation: Relation, value: Scalar) -> bool:
    """Whether the value is PROCTIME(), passed on unchanged."""
    if not (column := value.column):
        return value in (READ_AT, COMPUTED_AT)
    if isinstance(relation, Scan):
        return is_stamp(relation, column)
    if isinstance(relation, Project):
        computed = relation.outputs.get(column)
        return computed is not None and is_processing_time(relation.input, computed)
    holders = [each for each in relation.inputs if column in each.columns]
    return bool(holders) and all(is_processing_time(each, value) for each in holders)


def is_stamp(scan: Scan, column: Column) -> bool:
    """Whether a column of a table is its processing time."""
    return scan.computed.get(column) == READ_AT


def is_unnested(relation: Relation, column: Column) -> bool:
    """Whether a column is computed from the items of an UNNEST."""
    if isinstance(relation, Project):
        return any(is_unnested(relation.input, each) for each in relation.outputs[column].reads)
    if isinstance(relation, Unnest) and column in relation.items:
        return True
    holders = [each for each in relation.inputs if column in each.columns]
    return bool(holders) and all(is_unnested(each, column) for each in holders)


def origins(relation: Relation, time: Column) -> Iterator[tuple[Scan, Column]]:
    """The tables' columns that a time is computed from, other than through an aggregate."""
    unvisited, seen = [(relation, time)], set()
    while unvisited:
        relation, column = step = unvisited.pop()
        if step in seen or column not in relation.columns:
            continue
        seen.add(step)
        if isinstance(relation, Scan):
            yield relation, column
        elif isinstance(relation, Project):
            unvisited += [(relation.input, each) for each in relation.outputs[column].reads]
        elif isinstance(relation, Unnest) and column in relation.items:
            unvisited.append((relation.input, relation.items[column]))
        elif isinstance(relation, AssignWindows) and column not in relation.input.columns:
            unvisited.append((relation.input, relation.windowing.time))
        else:
            unvisited += [(each, column) for each in relation.inputs]
