"""Lowers joins, and the versions that a temporal join reads."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from tailrace.compiler.lower.streams import UNBOUNDED, Lowering, Stream, identified, lower_relation
from tailrace.compiler.relations.base import by_fingerprint
from tailrace.compiler.relations.joins import AsOf, Interval, Join, Lookup, Timed, Versions
from tailrace.compiler.scalars import Column, digest, types
from tailrace.dataflow.kernels.duck import quote_name
from tailrace.dataflow.plan.descriptions import describe_duration
from tailrace.dataflow.times import LATEST
from tailrace.protos import plan_pb2 as pb


@lower_relation.register
def _join(join: Join, lowering: Lowering, *inputs: Stream) -> Stream:
    join = replace(join, keys=join.stored_keys)
    sides = [
        lowering.pick(rows, _arranged(join, port, rows.columns)) for port, rows in enumerate(inputs)
    ]
    columns = [replace(column, nullable=True) for column in join.columns]
    if isinstance(lookup := join.timing, Lookup):
        fetched = _arranged(join, 1, list(lookup.columns))
        operator = _operator(join, [sides[0].columns, fetched])
        operator.lookup.table.CopyFrom(lookup.source.table)
        operator.lookup.columns.extend(lookup.columns[column] for column in fetched)
        if join.updating:
            return _memoized_lookup(join, lowering, sides[0], fetched, operator)
        return lowering.follow(sides[0], columns, join=operator)

    operator = _operator(join, [side.columns for side in sides])
    holds = " and ".join(f"({side.listed(side.columns)})" for side in sides)
    holds += ", stored once" * bool(join.mirrors)
    state = lowering.state(
        join.fingerprint, sides, f"the rows of both sides, {holds}", _lifetime(join)
    )
    identified(state, join, [side.columns for side in sides])
    edges = []
    for port, side in enumerate(sides):
        lag_us = 0
        if isinstance(join.timing, Timed):
            side.feeds(state.name)
            lag_us = (join.timing.left, join.timing.right)[port].lag_us
        edges += side.hashed(side.columns[: len(join.keys)], port=port, lag_us=lag_us)
    return lowering.emit(edges, columns, updating=join.updating, state=state, join=operator)


def _memoized_lookup(
    join: Join, lowering: Lowering, rows: Stream, fetched: Sequence[Column], lookup: pb.Join
) -> Stream:
    """Store each row with the list of its matches, which its retraction then repeats."""
    assert join.identity is not None
    members = {column: f"c{place}" for place, column in enumerate(fetched)}
    kind = pa.struct({name: column.type for column, name in members.items()})
    fingerprint = digest([join.identity.inputs[1][column] for column in fetched])
    matches, match = Column(fingerprint, "matches", pa.list_(kind)), Column("match", "match", kind)
    holds = f"what was looked up for each row of ({rows.listed(rows.columns)})"
    state = lowering.state((join.fingerprint, fingerprint), [rows], holds, UNBOUNDED)
    identified(state, join, [rows.columns, []]).results.append(fingerprint)
    rows = lowering.memoize(rows, [*rows.columns, matches], state, join=lookup)

    ours = [column for column in join.outputs if column not in members]
    passed = [*(rows.names[column] for column in ours), rows.weight]
    unnest = pb.Unnest(passed=passed, lists=[rows.names[matches]], keeps_empty=join.kind == "left")
    rows = lowering.follow(rows, [*(replace(c, nullable=True) for c in ours), match], unnest=unnest)
    picks = [
        pb.Project.Column(input=rows.names[match], members=[members[column]])
        if column in members
        else pb.Project.Column(input=rows.names[column])
        for column in join.outputs
    ]
    picks.append(pb.Project.Column(input=rows.weight))
    outputs = [replace(column, nullable=True) for column in join.outputs]
    return lowering.follow(rows, outputs, project=pb.Project(columns=picks))


def _arranged(join: Join, port: int, available: Sequence[Column]) -> list[Column]:
    """A side's columns as the operator takes them."""
    leading = [(key.left, key.right)[port] for key in join.keys] + join.times[port : port + 1]
    used = {*join.outputs, *join.row_key, *(join.condition.reads if join.condition else ())}
    used = {join.mirrors.get(column, column) for column in used}
    others = by_fingerprint(used.intersection(available) - set(leading))
    return [*leading, *others, *(join.exists if port else [])]


def _operator(join: Join, sides: Sequence[Sequence[Column]]) -> pb.Join:
    places = {
        column: pb.Join.Column(port=port, place=place)
        for port, columns in enumerate(sides)
        for place, column in enumerate(columns)
    }
    mirrored = ((column, places[own]) for column, own in join.mirrors.items() if own in places)
    places = places | {column: pb.Join.Column(port=1, place=own.place) for column, own in mirrored}
    operator = pb.Join(
        kind=join.kind.upper(),
        nulls_match=[key.nulls_match for key in join.keys],
        outputs=[places[column] for column in join.outputs],
        is_shared=bool(join.mirrors),
    )
    if condition := join.condition:
        operator.reads.extend(places[column] for column in condition.reads)
        operator.condition = condition.sql({c: f"c{n}" for n, c in enumerate(condition.reads)})
    match join.timing:
        case Interval(lower_us=lower_us, upper_us=upper_us):
            operator.interval.CopyFrom(pb.Join.Interval(lower_us=lower_us, upper_us=upper_us))
        case AsOf(is_strict=is_strict, exists=exists):
            as_of = pb.Join.AsOf(excludes_equal_time=is_strict, has_deletions=exists is not None)
            operator.as_of.CopyFrom(as_of)
    return operator


def _lifetime(join: Join) -> str:
    match join.timing:
        case Interval(lower_us=lower_us, upper_us=upper_us):
            longest_us = max(upper_us, -lower_us, 0)
            span = f" for {describe_duration(longest_us)} of event time, and" if longest_us else ""
            return f"kept{span} until the watermark passes"
        case AsOf() if not join.updating and join.expiry:
            versions = join.expiry.right_summary
            return f"kept until the watermark passes; of the last versions, it {versions}"
        case AsOf() if not join.updating:
            return f"kept until the watermark passes, but each key's last version {UNBOUNDED}"
    return UNBOUNDED


@lower_relation.register
def _versions(versions: Versions, lowering: Lowering, rows: Stream) -> Stream:
    for node in lowering.nodes:
        if node.id in rows.nodes and node.HasField("source"):
            node.source.needs_whole_rows = True
    reads = [rows.names[versions.time], rows.weight]
    since, exists = quote_name(reads[0]), f"{quote_name(reads[1])} > 0"
    if not versions.times_deletions:  # The last instant, which is never late, stands for unknown.
        unknown = f"CAST(make_timestamp({LATEST}) AS {types.sql_name(versions.time.type)})"
        since = f"CASE WHEN {exists} THEN {since} ELSE {unknown} END"
    columns = [pb.Project.Column(input=rows.names[column]) for column in versions.passed]
    columns += [pb.Project.Column(sql=since), pb.Project.Column(sql=exists)]
    project = pb.Project(columns=columns, reads=reads)
    return lowering.emit(rows.forward(), versions.columns, project=project)
