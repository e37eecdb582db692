"""The columns by which a lookup join tells the rows of an updating input apart."""

from tailrace.compiler.relations import Project, Relation, Scan
from tailrace.compiler.relations.aggregates import GroupAggregate
from tailrace.compiler.relations.changes import CdcMaterializer, Upsert
from tailrace.compiler.relations.joins import Join, Lookup
from tailrace.compiler.relations.processing_time import is_processing_time
from tailrace.compiler.relations.ranking import Over, TopN
from tailrace.compiler.relations.windows import RejectLate
from tailrace.compiler.scalars import Column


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
