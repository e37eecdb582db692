"""Say what each relation's rows and columns are, so that an edited script finds its state again.

A column's `fingerprint` will not do: it changes with every filter before it, and a sink's column
has the same one whatever fills it. Checkpoints store these digests, so they must not change.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tailrace.compiler.relations import (
    Project,
    Relation,
    Repeat,
    Scan,
    Union,
    Unnest,
    Write,
    transform,
)
from tailrace.compiler.relations.aggregates import Accumulator, GroupAggregate
from tailrace.compiler.relations.base import Fingerprints, Identity
from tailrace.compiler.relations.changes import CdcMaterializer, Memoize, Upsert
from tailrace.compiler.relations.joins import Join, Lookup, Versions
from tailrace.compiler.relations.python_calls import CallPython
from tailrace.compiler.relations.ranking import Over, Partitioning, TopN
from tailrace.compiler.relations.windows import (
    AssignSessions,
    AssignWindows,
    WindowAggregate,
    Windowing,
)
from tailrace.compiler.scalars import Column, Scalar, digest

_Known = Mapping[Column, str]


def identify(sinks: Sequence[Relation]) -> list[Relation]:
    return transform(sinks, lambda each, _: replace(each, identity=_identity(each)))


def _identity(relation: Relation) -> Identity:
    inputs = [each.identity for each in relation.inputs if each.identity]
    match relation:
        case Scan():
            return _scan(relation)
        case Union() | Write():
            return _together(relation, inputs)
        case Join():
            return _join(relation, inputs)
    ((before, known),) = ((each.rows, each.outputs) for each in inputs)
    rows = _rows(relation, before, known)
    stored = rows
    match relation:
        case TopN(limit=limit):
            rows = _after([stored], limit)
        case Over():
            stored = _after([rows], relation.history_rows, relation.history_us)
        case Memoize() | CallPython():
            stored = _after([rows], "remember")
    outputs = {**known, **_added(relation, rows.unfiltered, known)}
    return Identity(rows, stored, [known], {column: outputs[column] for column in relation.columns})


def _after(inputs: Sequence[Fingerprints], *step: object) -> Fingerprints:
    return Fingerprints(*(digest(each, *step) for each in zip(*inputs, strict=True)))


def _rows(relation: Relation, before: Fingerprints, known: _Known) -> Fingerprints:
    step: tuple[object, ...]
    match relation:
        case Project(predicate=Scalar() as predicate):
            rows = _after([before], "where", _value(predicate, known))
            return rows if relation.updating else Fingerprints(rows.exact, before.unfiltered)
        case Unnest(items=items):
            step = "unnest", [known[each] for each in items.values()], relation.keeps_empty
        case Repeat(count=count):
            step = "repeat", known[count]
        case GroupAggregate(keys=keys):
            step = "group", _unordered(keys, known)
        case WindowAggregate(keys=keys, windowing=windowing):
            step = "windows", _unordered(keys, known), _windows(windowing, known)
        case AssignWindows(windowing=windowing) | AssignSessions(windowing=windowing):
            step = "assign", _windows(windowing, known)
        case TopN(partitioning=partitioning):
            step = "top", _partitions(partitioning, known), relation.ranking, relation.is_local
        case Over(partitioning=partitioning, timing=timing):
            time = timing and known[timing.time]
            step = "over", _partitions(partitioning, known), relation.mode, time
        case Upsert(keys=keys):
            step = "upsert", _unordered(keys, known)
        case CdcMaterializer(history_time=history_time):
            step = "mirror", history_time and known[history_time]
        case Versions(time=since):
            step = "versions", known[since], relation.times_deletions
        case _:
            return before
    return _after([before], *step)


def _added(relation: Relation, rows: str, known: _Known) -> _Known:
    """The columns that it does not merely pass on."""
    parts: Mapping[Column, object] = {}
    match relation:
        case Project(outputs=outputs) | Memoize(outputs=outputs):
            return {column: _defined(column, value, known) for column, value in outputs.items()}
        case CallPython(result=result, guard=guard):
            arguments = [known[each] for each in relation.arguments]
            call = relation.function, str(result.type), arguments, guard and known[guard]
            return {result: digest("python", *call)}
        case Unnest(items=items, place=place):
            parts = {item: known[listed] for item, listed in items.items()}
            parts = {**parts, place: "place"} if place else parts
        case GroupAggregate(accumulators=accumulators):
            parts = {each.output: _accumulator(each, known) for each in accumulators}
        case WindowAggregate(accumulators=accumulators, windowing=windowing):
            totals = {each.output: _accumulator(each, known) for each in accumulators}
            parts = {windowing.start: "start", windowing.end: "end", **totals}
            parts = {column: part for column, part in parts.items() if column not in relation.keys}
        case AssignWindows(windowing=windowing) | AssignSessions(windowing=windowing):
            parts = {windowing.start: "start", windowing.end: "end"}
        case TopN(rank=Column() as rank):
            parts = {rank: "rank"}
        case Over(calls=calls, running=running):
            parts = {
                **{column: _value(call, known) for column, call in calls.items()},
                **{each.output: (_accumulator(each, known), reach) for each, reach in running},
            }
        case Versions():
            parts = {relation.since: "since", relation.exists: "exists"}
    return {column: digest(rows, part) for column, part in parts.items()}


def _scan(scan: Scan) -> Identity:
    known = {column: column.fingerprint for column in (*scan.stored, *scan.metadata)}
    known |= {column: _defined(column, value, known) for column, value in scan.computed.items()}
    name = digest(scan.source.state_name, scan.updating)
    return Identity(Fingerprints(name, name), Fingerprints(name, name), [], known)


def _together(relation: Union | Write, inputs: Sequence[Identity]) -> Identity:
    branches = sorted(inputs, key=lambda each: (each.rows.unfiltered, each.rows.exact))
    outputs = {c: digest([each.outputs[c] for each in branches]) for c in relation.columns}
    values = sorted((c.name, each) for c, each in outputs.items() if isinstance(relation, Write))
    rows = _after([each.rows for each in branches], "union", values)
    return Identity(rows, rows, [], outputs)


def _join(join: Join, inputs: Sequence[Identity]) -> Identity:
    sides = [each.outputs for each in inputs]
    if isinstance(join.timing, Lookup):
        sides.append({c: digest(name, str(c.type)) for c, name in join.timing.columns.items()})
    known = {c: digest(port, each) for port, side in enumerate(sides) for c, each in side.items()}
    rows = _after(
        [each.rows for each in inputs],
        join.kind,
        sorted((known[key.left], known[key.right], key.nulls_match) for key in join.keys),
        join.condition and _value(join.condition, known),
        [known[time] for time in join.times],
        join.timing_fingerprint,
    )
    outputs = {column: known.get(column) or digest(rows.unfiltered) for column in join.columns}
    return Identity(rows, rows, sides, outputs)


def _value(value: Scalar, known: _Known) -> str:
    if value.column:
        return known[value.column]
    return digest(value.inline({c: Scalar(known[c], c.type) for c in value.reads}).template)


def _defined(column: Column, value: Scalar, known: _Known) -> str:
    """Two calls of random() are two columns."""
    return (
        digest(_value(value, known), column.fingerprint) if value.volatile else _value(value, known)
    )


def _unordered(columns: Iterable[Column], known: _Known) -> list[str]:
    return sorted(known[column] for column in columns)


def _accumulator(accumulator: Accumulator, known: _Known) -> object:
    return accumulator.function, accumulator.argument and known[accumulator.argument]


def _windows(windowing: Windowing, known: _Known) -> object:
    partition = _unordered(windowing.partition or (), known)
    return known[windowing.time], windowing.window.fingerprint, partition


def _partitions(partitioning: Partitioning, known: _Known) -> object:
    orders = [(known[column], *order) for column, order in partitioning.orders]
    return _unordered(partitioning.keys, known), orders
