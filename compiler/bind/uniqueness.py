"""Which columns tell all the rows of a query apart, whatever its input holds."""

from collections.abc import Iterable, Set

import pyarrow as pa

from tailrace.compiler.relations import Project, Relation, Scan
from tailrace.compiler.relations.aggregates import GroupAggregate
from tailrace.compiler.relations.changes import CdcMaterializer, Upsert
from tailrace.compiler.relations.joins import Join, Lookup
from tailrace.compiler.relations.processing_time import is_processing_time
from tailrace.compiler.relations.python_calls import CallPython
from tailrace.compiler.relations.ranking import Over, TopN
from tailrace.compiler.relations.windows import RejectLate, WindowAggregate
from tailrace.compiler.scalars import Column, Scalar, cast


def is_unique(relation: Relation, columns: Set[Column]) -> bool:
    """Whether no two rows can be equal in these columns. False where that cannot be proved."""
    match relation:
        case Project(outputs=outputs):
            origins = (_origin(value) for column, value in outputs.items() if column in columns)
            return is_unique(relation.input, set(filter(None, origins)))
        case GroupAggregate(keys=keys):
            return columns >= _varying(keys, relation.input)
        case WindowAggregate(keys=keys, windowing=windowing):
            has_start = windowing.start in columns and not windowing.window.cumulates
            has_window = has_start or windowing.end in columns
            return has_window and columns >= _varying(keys, relation.input)
        case Upsert(keys=keys):
            return columns >= set(keys)
        case TopN(ranking="row_number", limit=1, is_local=False) as first:
            if columns >= set(first.partitioning.keys):
                return True
        case Over(ranking="row_number", partitioning=by) if columns >= set(by.keys):
            # Such a TopN stands under a ranking only where a later filter keeps rank 1 alone.
            below = relation.input
            is_first = isinstance(below, TopN) and below.is_local and below.limit == 1
            if is_first or not columns.isdisjoint(relation.results):
                return True
    return isinstance(relation, Over | TopN | CallPython) and is_unique(relation.input, columns)


def row_key(relation: Relation) -> set[Column]:
    """Columns in which two rows are equal only if nothing tells them apart."""
    key: set[Column] | None = None
    match relation:
        case Upsert(keys=keys) | GroupAggregate(keys=keys):
            key = set(keys)
        case CdcMaterializer(inputs=(Scan() as scan,)) if names := scan.source.table.primary_key:
            key = {column for column in scan.stored if column.name in names}
        case Project(outputs=outputs):
            copies = {value.column: column for column, value in outputs.items()}
            if (below := row_key(relation.input)) <= copies.keys():
                key = {copies[column] for column in below}
        case Join(timing=Lookup() as lookup):
            key = row_key(relation.input) | set(lookup.columns)
        case Join() | Over() | TopN() | RejectLate():
            key = {column for rows in relation.inputs for column in row_key(rows)}
    columns = set(relation.columns)
    if key is not None and key <= columns:
        return key
    return {column for column in columns if not is_processing_time(relation, column.value)}


def _varying(columns: Iterable[Column], relation: Relation) -> set[Column]:
    """Those of its columns that are not plainly constant."""
    outputs = relation.outputs if isinstance(relation, Project) else {}
    constants = {column for column, value in outputs.items() if not (value.reads or value.volatile)}
    return set(columns) - constants


def _origin(value: Scalar) -> Column | None:
    """The column that this is, perhaps after a cast that keeps different values apart."""
    if value.column or len(value.reads) != 1:
        return value.column
    [column] = value.reads
    if pa.types.is_integer(column.type):
        keeps = pa.types.is_integer(value.type) or pa.types.is_string(value.type)
    else:
        keeps = pa.types.is_timestamp(column.type) and pa.types.is_timestamp(value.type)
    return column if keeps and value == cast(column.value, value.type) else None
