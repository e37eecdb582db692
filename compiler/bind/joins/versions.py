"""A table as the history of its rows, for FOR SYSTEM_TIME AS OF an event time."""

from dataclasses import dataclass, replace

import pyarrow as pa

from tailrace.compiler.bind.expressions.scope import Clock, Scope
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations import Project, Relation, Scan, pass_through
from tailrace.compiler.relations.changes import CdcMaterializer, KeylessMaterializer, Upsert
from tailrace.compiler.relations.joins import Versions
from tailrace.compiler.relations.ranking import TopN
from tailrace.compiler.scalars import Column, Scalar


@dataclass(frozen=True)
class History:
    """A table as an append-only relation with a row for each version."""

    relation: Relation
    time: Column
    """Each row is its key's version from then on."""
    key: tuple[Column, ...] = ()
    """If none is declared, the join's equalities say what it is."""
    exists: Column | None = None


def history_of(table: Scope, at: int) -> tuple[Scope, History]:
    if history := _history(table.relation):
        clock = Clock({history.time: 0}, history.time)
        return replace(table, relation=history.relation, clock=clock), history
    if table.relation.updating:
        raise SqlError(
            "These rows change without saying when.",
            at,
            "Use a table with a PRIMARY KEY and a WATERMARK, or a view of each key's latest row. "
            "Where changes come from a database's log, put the WATERMARK on their commit time.",
        )
    time = table.clock.default
    if time is None or table.lag_of(time.value) is None:
        raise SqlError("A versioned table needs an event time.", at, "Declare its WATERMARK.")
    scan = _scan_behind(table.relation)
    key = [c for c in scan.stored if c.name in scan.source.table.primary_key] if scan else []
    return table, History(table.relation, time, tuple(key))


def _history(relation: Relation) -> History | None:
    """The append-only rows behind a relation that keeps only the last of each key."""
    match relation:
        case Upsert(inputs=(Scan(event_time=Column() as time) as scan,)):
            rows: Relation = scan
            if relation.revision and relation.can_truncate:
                rows = KeylessMaterializer(
                    (scan,), relation.passed, relation.revision, relation.keys, time
                )
            versions = Versions((rows,), relation.passed, time, time in scan.metadata)
            return History(versions, versions.since, relation.keys, versions.exists)
        case CdcMaterializer(inputs=(Scan(event_time=Column() as time) as scan,)):
            changes = replace(relation, history_time=time)
            versions = Versions((changes,), changes.columns, time, times_deletions=True)
            key = tuple(each for each in scan.stored if each.name in scan.source.table.primary_key)
            return History(versions, versions.since, key, versions.exists) if key else None
        case TopN(limit=1, is_local=False, partitioning=by) if by.orders:
            (time, order), rows = by.orders[0], relation.input
            source = _scan_behind(rows)
            if order.descending and source and source.event_time == time and not rows.updating:
                first = Scalar("CAST(1 AS BIGINT)", pa.int64())
                ranks = {relation.rank: first} if relation.rank else {}
                return History(Project((rows,), pass_through(rows.columns) | ranks), time, by.keys)
        case Project(predicate=None) if history := _history(relation.input):
            carried = pass_through(filter(None, (history.time, history.exists, *history.key)))
            outputs = carried | dict(relation.outputs)
            return replace(history, relation=Project((history.relation,), outputs))
    return None


def _scan_behind(relation: Relation) -> Scan | None:
    while isinstance(relation, Project):
        relation = relation.input
    return relation if isinstance(relation, Scan) else None
