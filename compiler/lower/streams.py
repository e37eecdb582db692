"""What every lowering uses: `Lowering` collects the nodes, and a `Stream` is their output."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Any

from tailrace.compiler.relations.base import Relation
from tailrace.compiler.scalars import Column, digest, name_columns, schema_of
from tailrace.dataflow.changes.changelog import WEIGHT
from tailrace.dataflow.plan.schemas import schema_to_bytes
from tailrace.protos import plan_pb2 as pb

WEIGHT_COLUMN = Column(digest("weight"), WEIGHT.name, WEIGHT.type, nullable=False)
UNBOUNDED = "grows without bound, as no state_ttl is set"


@dataclass(frozen=True)
class Stream:
    """The rows of a lowered relation: the output of all these nodes together."""

    nodes: tuple[str, ...]
    names: dict[Column, str]
    """With the weight last, if there is one."""
    rejecters: tuple[pb.RejectLate, ...] = ()
    """The RejectLate operators that these rows have passed since the last shuffle."""

    @property
    def updating(self) -> bool:
        return WEIGHT_COLUMN in self.names

    @property
    def columns(self) -> list[Column]:
        return [column for column in self.names if column != WEIGHT_COLUMN]

    @property
    def weight(self) -> str:
        """The name of the weight column, which only updating rows have."""
        return self.names[WEIGHT_COLUMN]

    def without(self, column: Column | None) -> "Stream":
        """The same rows less a column that is to be no part of a state's name."""
        return replace(self, names={c: name for c, name in self.names.items() if c != column})

    def forward(self) -> list[pb.Input]:
        """Edges that keep the rows in the same chain."""
        return [pb.Input(node=node) for node in self.nodes]

    def hashed(self, keys: Iterable[Column], *, port: int = 0, lag_us: int = 0) -> list[pb.Input]:
        """Edges that shuffle the rows by these keys, or with no keys, all to one task."""
        names = [self.names[key] for key in keys]
        return [
            pb.Input(node=node, routing=pb.Input.HASH, keys=names, port=port, lag_us=lag_us)
            for node in self.nodes
        ]

    def listed(self, columns: Iterable[Column]) -> str:
        """The names of these columns, for a description."""
        return ", ".join(self.names[column] for column in columns)

    def feeds(self, state_name: str) -> None:
        """Have the `RejectLate` operators upstream reject rows whose time this state has closed."""
        for rejecter in self.rejecters:
            rejecter.state_names.append(state_name)


class Lowering:
    """Collects a plan's nodes, and gives them their ids and state names."""

    def __init__(self) -> None:
        self.nodes: list[pb.Node] = []
        self.columns: dict[str, list[Column]] = {}
        """What each node emits, by its id."""
        self._kinds: Counter[str] = Counter()
        self._state_names: Counter[str] = Counter()

    def emit(
        self,
        inputs: list[pb.Input],
        columns: Iterable[Column],
        *,
        updating: bool = False,
        rejecters: tuple[pb.RejectLate, ...] = (),
        state: pb.State | None = None,
        **operator: Any,
    ) -> Stream:
        """Add a node. The last keyword is its operator, as in `limit=pb.Limit(...)`."""
        (kind,) = operator
        self._kinds[kind] += 1
        names = names_of(columns, updating=updating)
        node = pb.Node(id=f"{kind}_{self._kinds[kind]}", inputs=inputs, state=state, **operator)
        node.schema, node.updating = schema_to_bytes(schema_of(names)), updating
        self.nodes.append(node)
        self.columns[node.id] = list(names)
        if node.HasField("reject_late"):
            rejecters = (node.reject_late,)
        return Stream((node.id,), names, rejecters)

    def follow(self, rows: Stream, columns: Iterable[Column], **operator: Any) -> Stream:
        """Add a node in the same chain as `rows`."""
        return self.emit(
            rows.forward(), columns, updating=rows.updating, rejecters=rows.rejecters, **operator
        )

    def memoize(self, rows: Stream, columns: list[Column], state: pb.State, **body: Any) -> Stream:
        """Emit a node that runs `body` on new rows, and repeats its results for retractions."""
        schema = schema_to_bytes(schema_of(names_of(columns, updating=True)))
        operator = pb.Memoize(body=pb.Node(schema=schema, updating=True, **body))
        edges = rows.hashed(rows.columns)
        return self.emit(edges, columns, updating=True, state=state, remember=operator)

    def state(
        self, fingerprint: object, inputs: Sequence[Stream], holds: str, lifetime: str
    ) -> pb.State:
        """Name a state. `fingerprint` and the inputs' columns must decide all that it holds."""
        name = digest(
            fingerprint, [[column.fingerprint for column in rows.names] for rows in inputs]
        )
        self._state_names[name] += 1
        if (uses := self._state_names[name]) > 1:  # The same operator, written twice.
            name = f"{name}-{uses}"
        return pb.State(name=name, description=holds, lifetime=lifetime)

    def pick(self, rows: Stream, columns: Sequence[Column], *, updating: bool = False) -> Stream:
        """Project to these columns, in order, with a weight if there is one or one is asked for.

        A column that is listed again is copied. With none listed, a constant stands in, since
        rows without columns do not survive every kernel.
        """
        updating |= rows.updating
        if columns and (list(columns), updating) == (rows.columns, rows.updating):
            return rows
        picked = {}
        for place, column in enumerate(columns):
            copy = replace(column, fingerprint=digest("copy", column.fingerprint, place))
            passed = pb.Project.Column(input=rows.names[column])
            picked[copy if column in picked else column] = passed
        picked = picked or {_NOTHING: pb.Project.Column(sql="CAST(0 AS BIGINT)")}
        project = pb.Project(columns=picked.values())
        if rows.updating:
            project.columns.add(input=rows.weight)
        elif updating:
            project.columns.add(sql="CAST(1 AS BIGINT)")
        return self.emit(
            rows.forward(), picked, updating=updating, rejecters=rows.rejecters, project=project
        )

    def together(self, streams: Sequence[Stream]) -> Stream:
        """A UNION ALL of streams that have the same columns."""
        if any(stream.updating for stream in streams):
            streams = [self.pick(stream, stream.columns, updating=True) for stream in streams]
        return Stream(
            tuple(node for stream in streams for node in stream.nodes),
            streams[0].names,
            tuple(rejecter for stream in streams for rejecter in stream.rejecters),
        )


_NOTHING = Column(digest("nothing"), "nothing", WEIGHT.type)


@singledispatch
def lower_relation(relation: Relation, lowering: Lowering, *inputs: Stream) -> Stream:
    """Emit the nodes of one relation, given the streams of its inputs."""
    raise NotImplementedError(f"No lowering is registered for {type(relation).__name__}.")


def identified(
    state: pb.State,
    relation: Relation,
    inputs: Sequence[Sequence[Column]],
    results: Iterable[Column] = (),
) -> pb.State:
    """Give a state the fingerprints by which an edit finds it and picks among its columns.

    `inputs` has, for each port, the columns that the state stores or aggregates, keys first.
    `results` has the computed columns that it stores. An edit that needs any other loses the state.
    """
    identity = relation.identity
    assert identity is not None
    state.fingerprint, state.unfiltered_fingerprint = identity.stored
    for columns, known in zip(inputs, identity.inputs, strict=True):
        state.inputs.add(fingerprints=[known.get(column, column.fingerprint) for column in columns])
    state.results.extend(identity.outputs[column] for column in results)
    return state


def names_of(columns: Iterable[Column], *, updating: bool) -> dict[Column, str]:
    """Give columns unique names, with the weight last if the rows are updating."""
    return name_columns([*columns, *[WEIGHT_COLUMN] * updating])
