"""Relations to plan nodes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tailrace.compiler import limits
from tailrace.compiler.errors import Mistake
from tailrace.compiler.explain import describe_groups
from tailrace.compiler.relations import (
    AssignWindows,
    Project,
    RejectLate,
    Relation,
    Scan,
    Union,
    Window,
    WindowAggregate,
    Write,
    inputs_first,
)
from tailrace.compiler.scalars import Column, digest, name_columns, schema_of
from tailrace.compiler.types import TIMESTAMP
from tailrace.dataflow.schemas import schema_to_bytes
from tailrace.protos import plan_pb2 as pb


@dataclass(frozen=True)
class _Stream:
    """A relation's rows: those of all these nodes together."""

    nodes: tuple[str, ...]
    names: dict[Column, str]
    rejecters: tuple[pb.RejectLate, ...] = ()
    """The RejectLate operators that these rows have passed since the last aggregate."""

    def forward(self) -> list[pb.Input]:
        return [pb.Input(node=node) for node in self.nodes]

    def hashed(self, keys: Sequence[str]) -> list[pb.Input]:
        return [pb.Input(node=node, routing=pb.Input.HASH, keys=keys) for node in self.nodes]


def lower(sinks: Sequence[Relation]) -> list[pb.Node]:
    lowering = _Lowering()
    for sink in sinks:
        lowering.add(sink)
        if len(lowering.nodes) > limits.PLAN_NODES:
            assert isinstance(sink, Write)
            raise Mistake(
                f"The plan has more than {limits.PLAN_NODES:,} operators.",
                sink.at,
                "Split the script into several pipelines.",
            )
    return lowering.nodes


class _Lowering:
    def __init__(self) -> None:
        self.nodes: list[pb.Node] = []
        self._streams: dict[Relation, _Stream] = {}
        self._kinds: Counter[str] = Counter()

    def add(self, sink: Relation) -> None:
        for relation in inputs_first([sink]):
            if relation not in self._streams:
                self._streams[relation] = self._lower(relation)

    def _lower(self, relation: Relation) -> _Stream:
        if isinstance(relation, Scan):
            return self._scan(relation)
        rows = _together([self._streams[upstream] for upstream in relation.inputs])
        match relation:
            case Union():
                return rows
            case Project():
                return self._project(relation, rows)
            case RejectLate():
                return self._reject_late(relation, rows)
            case AssignWindows():
                return self._assign_windows(relation, rows)
            case WindowAggregate():
                return self._aggregate(relation, rows)
            case Write():
                inputs = rows.hashed([]) if relation.single_writer else rows.forward()
                return self._emit(inputs, rows.names, sink=pb.Sink(table=relation.table))
        raise NotImplementedError(type(relation).__name__)

    def _emit(
        self,
        inputs: list[pb.Input],
        names: dict[Column, str],
        rejecters: tuple[pb.RejectLate, ...] = (),
        **operator: Any,
    ) -> _Stream:
        (kind,) = operator
        self._kinds[kind] += 1
        schema = schema_to_bytes(schema_of(names))
        node = pb.Node(id=f"{kind}_{self._kinds[kind]}", inputs=inputs, schema=schema, **operator)
        self.nodes.append(node)
        if node.HasField("reject_late"):
            rejecters = (node.reject_late,)
        return _Stream((node.id,), names, rejecters)

    def _scan(self, scan: Scan) -> _Stream:
        names = name_columns(scan.columns)
        source = pb.Source(
            columns=[names[column] for column in scan.stored],
            metadata=[
                pb.Source.Metadata(name=names[column], key=key)
                for column, key in scan.metadata.items()
            ],
            computed=[value.sql(names) for value in scan.computed.values()],
        )
        source.MergeFrom(scan.source)
        if scan.event_time:
            source.event_time.column = names[scan.event_time]
        else:
            source.ClearField("event_time")
        return self._emit([], names, source=source)

    def _project(self, project: Project, rows: _Stream) -> _Stream:
        names = name_columns(project.columns)
        picks = [value.column for value in project.outputs.values()]
        if (
            not project.predicate
            and picks == list(rows.names)
            and schema_of(names) == schema_of(rows.names)
        ):
            return _Stream(rows.nodes, names, rows.rejecters)

        computed = [value for value in project.outputs.values() if not value.column]
        read = {
            column
            for value in filter(None, [project.predicate, *computed])
            for column in value.reads
        }
        operator = pb.Project(
            predicate=project.predicate.sql(rows.names) if project.predicate else "",
            columns=[
                pb.Project.Column(input=rows.names[value.column])
                if value.column
                else pb.Project.Column(sql=value.sql(rows.names))
                for value in project.outputs.values()
            ],
            reads=[name for column, name in rows.names.items() if column in read],
        )
        return self._emit(rows.forward(), names, rows.rejecters, project=operator)

    def _reject_late(self, reject: RejectLate, rows: _Stream) -> _Stream:
        operator = pb.RejectLate(
            time_column=rows.names[reject.windowing.time], window=_window(reject.windowing.window)
        )
        return self._emit(rows.forward(), rows.names, reject_late=operator)

    def _assign_windows(self, assign: AssignWindows, rows: _Stream) -> _Stream:
        windowing = assign.windowing
        operator = pb.AssignWindows(
            time_column=rows.names[windowing.time], window=_window(windowing.window)
        )
        names = name_columns([*rows.names, windowing.start, windowing.end])
        return self._emit(rows.forward(), names, rows.rejecters, assign_windows=operator)

    def _aggregate(self, aggregate: WindowAggregate, rows: _Stream) -> _Stream:
        for rejecter in rows.rejecters:
            rejecter.state_names.append(aggregate.state_name)
        window = _window(aggregate.windowing.window)
        keys = [rows.names[key] for key in aggregate.keys]
        accumulators = [
            pb.Accumulator(
                function=each.function.upper(),
                column=rows.names[each.argument] if each.argument else "",
            )
            for each in aggregate.accumulators
        ]
        # NOT NULL is no part of a state's name, so it must be no part of its schema.
        columns = [replace(column, nullable=True) for column in aggregate.columns]
        pane_start = Column(digest("pane"), "pane_start", TIMESTAMP)
        panes = self._emit(
            rows.forward(),
            name_columns([pane_start, *columns[2:]]),
            pane_aggregate=pb.PaneAggregate(
                time_column=rows.names[aggregate.windowing.time],
                window=window,
                keys=keys,
                accumulators=accumulators,
            ),
        )
        return self._emit(
            panes.hashed([panes.names[key] for key in aggregate.keys]),
            name_columns(columns),
            window_aggregate=pb.WindowAggregate(
                window=window,
                key_count=len(keys),
                functions=[each.function for each in accumulators],
                state_name=aggregate.state_name,
                description=describe_groups(keys, accumulators),
            ),
        )


def _together(streams: list[_Stream]) -> _Stream:
    return _Stream(
        tuple(node for stream in streams for node in stream.nodes),
        streams[0].names,
        tuple(rejecter for stream in streams for rejecter in stream.rejecters),
    )


def _window(window: Window) -> pb.Window:
    return pb.Window(size_us=window.size_us, slide_us=window.slide_us, offset_us=window.offset_us)
