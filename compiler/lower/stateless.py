"""Lowers scans, sinks, projections, unions and UNNEST."""

from collections.abc import Mapping

from tailrace.compiler.errors import SqlError
from tailrace.compiler.lower.streams import (
    WEIGHT_COLUMN,
    Lowering,
    Stream,
    lower_relation,
    names_of,
)
from tailrace.compiler.relations.stateless import Project, Repeat, Scan, Union, Unnest, Write
from tailrace.compiler.scalars import NULL, Column, Scalar, cast, schema_of
from tailrace.dataflow.kernels.duck import quote_name
from tailrace.protos import plan_pb2 as pb


@lower_relation.register
def _scan(scan: Scan, lowering: Lowering) -> Stream:
    names = names_of(scan.columns, updating=scan.updating)
    source = pb.Source(
        columns=[names[column] for column in scan.stored],
        metadata=[
            pb.Source.Metadata(name=names[column], key=key) for column, key in scan.metadata.items()
        ],
        computed=[value.sql(names) for value in scan.computed.values()],
    )
    source.MergeFrom(scan.source)
    if scan.event_time:
        source.event_time.column = names[scan.event_time]
    else:
        source.ClearField("event_time")
    return lowering.emit([], scan.columns, updating=scan.updating, source=source)


@lower_relation.register
def _union(union: Union, lowering: Lowering, *branches: Stream) -> Stream:
    return lowering.together(branches)


@lower_relation.register
def _write(write: Write, lowering: Lowering, *inserts: Stream) -> Stream:
    rows = lowering.together(inserts)
    keys = [column for column in rows.columns if column.name in write.table.primary_key]
    if write.single_writer:
        inputs = rows.hashed([])
    elif keys and not rows.updating:  # Changes were brought together by key to be netted.
        inputs = rows.hashed(keys)
    else:
        inputs = rows.forward()
    if write.table.reconcile:
        _check_keeps_keys(write)
    assert write.identity is not None
    sink = pb.Sink(
        table=write.table, bad_data=write.bad_data, fingerprint=write.identity.rows.unfiltered
    )
    return lowering.emit(inputs, rows.columns, updating=rows.updating, sink=sink)


def _check_keeps_keys(write: Write) -> None:
    """Refuse to reconcile against state that forgets keys whose rows are to stay in the sink."""
    top_n = write.input
    while isinstance(top_n, Project):
        top_n = top_n.input
    if top_n.expiry and top_n.expiry.expires and not top_n.expiry.retracts:
        raise SqlError(
            f"The table '{write.table.name}' cannot be reconciled: its keys expire under a state "
            "TTL while their rows stay, so those rows would be deleted.",
            write.at,
            "Remove the TTL or the option 'reconcile'.",
        )


@lower_relation.register
def _project(project: Project, lowering: Lowering, rows: Stream) -> Stream:
    names = names_of(project.columns, updating=rows.updating)
    picks = [value.column for value in project.outputs.values()]
    is_unchanged = picks == rows.columns and schema_of(names) == schema_of(rows.names)
    if is_unchanged and not project.predicate:
        return Stream(rows.nodes, names, rows.rejecters)
    operator = projection(rows, project.outputs, project.predicate)
    return lowering.follow(rows, project.columns, project=operator)


def projection(
    rows: Stream, outputs: Mapping[Column, Scalar], predicate: Scalar | None
) -> pb.Project:
    """The plan's operator that filters `rows` by `predicate`, and then computes `outputs`."""
    values = [*outputs.values(), *[WEIGHT_COLUMN.value] * rows.updating]
    columns = [_projected(value, rows) for value in values]
    computed = [value for value, column in zip(values, columns, strict=True) if column.sql]
    read = {column for value in filter(None, [predicate, *computed]) for column in value.reads}
    return pb.Project(
        predicate=predicate.sql(rows.names) if predicate else "",
        columns=columns,
        reads=[name for column, name in rows.names.items() if column in read],
    )


def _projected(value: Scalar, rows: Stream) -> pb.Project.Column:
    if value.column or value.members:
        return pb.Project.Column(input=rows.names[value.reads[0]], members=value.members)
    if not value.reads and value == cast(NULL, value.type):
        return pb.Project.Column(is_null=True)
    return pb.Project.Column(sql=value.sql(rows.names))


@lower_relation.register
def _repeat(repeat: Repeat, lowering: Lowering, rows: Stream) -> Stream:
    reads = [rows.names[repeat.count], rows.weight]
    count, weight = map(quote_name, reads)
    passed = [pb.Project.Column(input=rows.names[each]) for each in repeat.passed]
    columns = [*passed, pb.Project.Column(sql=f"{weight} * {count}")]
    operator = pb.Project(predicate=f"{count} > 0", columns=columns, reads=reads)
    return lowering.follow(rows, repeat.passed, project=operator)


@lower_relation.register
def _unnest(unnest: Unnest, lowering: Lowering, rows: Stream) -> Stream:
    operator = pb.Unnest(
        passed=[rows.names[each] for each in [*unnest.passed, *[WEIGHT_COLUMN] * rows.updating]],
        lists=[rows.names[each] for each in unnest.items.values()],
        keeps_empty=unnest.keeps_empty,
    )
    return lowering.follow(rows, unnest.columns, unnest=operator)
