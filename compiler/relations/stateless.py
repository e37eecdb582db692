"""The relations that keep no state, such as scans and projections, and helpers that build them."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property

import pyarrow as pa

from tailrace.compiler.relations.base import Passing, Relation, Retention, only
from tailrace.compiler.relations.identity import (
    Fingerprints,
    Identity,
    Known,
    after,
    of_definitions,
    of_value,
)
from tailrace.compiler.scalars import Column, Scalar, digest, storable, uncast
from tailrace.connectors import Statistics
from tailrace.protos import plan_pb2

# Past this, writing expressions out stops: repeating one in a chain of views doubles it each time.
LONGEST_TEMPLATE = 2_000


@dataclass(frozen=True, eq=False)
class Scan(Relation):
    """The rows of a source table."""

    source: plan_pb2.Source
    """All but its columns. `event_time` holds the settings that apply if there is one."""
    stored: tuple[Column, ...]
    metadata: Mapping[Column, str]
    computed: Mapping[Column, Scalar]
    event_time: Column | None
    declares_watermark: bool
    quiet_after_us: int | None = None
    """As a versioned table: the silence after which it is taken to be up to date, if any."""
    statistics: Callable[[], Statistics] = Statistics
    """Asks the connector, once."""
    can_skip: bool = False
    """Whether the connector can leave out rows that no query wants."""

    retention = Retention.NOTHING

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return (*self.stored, *self.metadata, *self.computed)

    def _fingerprint(self) -> str:
        return self.source.state_name

    def identify(self, inputs: Sequence[Identity]) -> Identity:
        known = {column: column.fingerprint for column in (*self.stored, *self.metadata)}
        known |= of_definitions(self.computed, known.__getitem__)
        name = digest(self.source.state_name, self.updating)
        return Identity(Fingerprints(name, name), Fingerprints(name, name), [], known)

    @property
    def keeps_order(self) -> bool:
        return not self.updating

    @cached_property
    def bounded(self) -> bool:
        return self.source.bounded

    def _own_retractions(self) -> str | None:
        table = self.source.table
        return f"the changelog table '{table.name}'" if table.changes else None

    def narrowed(self, needed: Set[Column]) -> "Scan":
        kept = set(needed)
        if self.event_time and self.declares_watermark:
            kept.add(self.event_time)
        computed = {column: value for column, value in self.computed.items() if column in kept}
        kept.update(*(value.reads for value in computed.values()))
        return replace(
            self,
            stored=tuple(column for column in self.stored if column in kept),
            metadata={column: key for column, key in self.metadata.items() if column in kept},
            computed=computed,
            event_time=self.event_time if self.event_time in kept else None,
        )


@dataclass(frozen=True, eq=False)
class Project(Relation):
    """A filter, and then a projection of the rows that pass."""

    outputs: Mapping[Column, Scalar]
    predicate: Scalar | None = None
    is_of_results: bool = field(default=False, kw_only=True)
    """The filter is a HAVING or a QUALIFY, which the user chose to test after the state."""

    retention = Retention.NOTHING
    keeps_order = keeps_uniqueness = True

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return tuple(self.outputs)

    @property
    def scalars(self) -> list[Scalar]:
        return [*([self.predicate] if self.predicate else []), *self.outputs.values()]

    def can_inline(self, value: Scalar) -> bool:
        """Whether a value that reads these outputs may be written in terms of the input instead."""
        growth = 0
        for column in value.reads:
            definition = self.outputs[column]
            if not definition.column:
                # A constant argument can change a result's type, and TRY would hide inner errors.
                if definition.volatile or not definition.reads or "try(" in value.template:
                    return False
                growth += value.uses_of(column) * len(definition.template)
        return not growth or len(value.template) + growth <= LONGEST_TEMPLATE

    def _fingerprint(self) -> str:
        if not self.predicate:
            return self.input.fingerprint
        return digest("where", self.input.fingerprint, self.predicate.template)

    def operation(self, known: Known) -> tuple[object, ...]:
        return ("where", of_value(self.predicate, known)) if self.predicate else ()

    def added(self, known: Known, rows: str) -> Mapping[Column, str]:
        return of_definitions(self.outputs, known)

    def identify(self, inputs: Sequence[Identity]) -> Identity:
        identity = super().identify(inputs)
        if self.updating:
            return identity
        rows = Fingerprints(identity.rows.exact, inputs[0].rows.unfiltered)
        return replace(identity, rows=rows, stored=rows)

    def is_unique(self, columns: Set[Column]) -> bool:
        origins = (_origin(value) for column, value in self.outputs.items() if column in columns)
        return self.input.is_unique(set(filter(None, origins)))

    def reads(self, needed: Set[Column]) -> Set[Column]:
        return {column for scalar in self.narrowed(needed).scalars for column in scalar.reads}

    def narrowed(self, needed: Set[Column]) -> "Project":
        outputs = {column: value for column, value in self.outputs.items() if column in needed}
        return replace(self, outputs=outputs)


@dataclass(frozen=True, eq=False)
class _Branches(Relation):
    """All the rows of several inputs that have the same columns."""

    retention = Retention.NOTHING

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.inputs[0].columns

    def identify(self, inputs: Sequence[Identity]) -> Identity:
        branches = sorted(inputs, key=lambda each: (each.rows.unfiltered, each.rows.exact))
        outputs = {c: digest([each.outputs[c] for each in branches]) for c in self.columns}
        values = sorted((c.name, each) for c, each in outputs.items() if isinstance(self, Write))
        rows = after([each.rows for each in branches], "union", values)
        return Identity(rows, rows, [], outputs)


@dataclass(frozen=True, eq=False)
class Union(_Branches):
    """UNION ALL of Projects that have the same columns and no other reader."""

    keeps_order = True

    def _fingerprint(self) -> str:
        return digest("union", [branch.fingerprint for branch in self.inputs])


@dataclass(frozen=True, eq=False)
class Unnest(Passing):
    """A row for each item of some lists, which are read side by side."""

    items: Mapping[Column, Column]
    """The list that each comes from."""
    place: Column | None = None
    keeps_empty: bool = False

    retention = Retention.NOTHING
    keeps_order = True

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return (*self.passed, *self.items, *filter(None, [self.place]))

    def operation(self, known: Known) -> tuple[object, ...]:
        return "unnest", [known(each) for each in self.items.values()], self.keeps_empty

    def added(self, known: Known, rows: str) -> Mapping[Column, str]:
        place = {self.place: digest(rows, "place")} if self.place else {}
        return {item: digest(rows, known(each)) for item, each in self.items.items()} | place

    def reads(self, needed: Set[Column]) -> Set[Column]:
        return {*only(self.passed, needed), *self.items.values()}


@dataclass(frozen=True, eq=False)
class Repeat(Relation):
    """Each row of an updating input, as often as one of its columns says."""

    passed: tuple[Column, ...]
    count: Column

    retention = Retention.NOTHING

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.passed

    def operation(self, known: Known) -> tuple[object, ...]:
        return "repeat", known(self.count)

    def reads(self, needed: Set[Column]) -> Set[Column]:
        return {*self.passed, self.count}


@dataclass(frozen=True, eq=False)
class Write(_Branches):
    """The rows that go to a sink. Its inputs have that table's columns."""

    table: plan_pb2.ConnectorTable
    single_writer: bool
    at: int
    """Where the script first writes to it."""
    bad_data: plan_pb2.Source.BadData = plan_pb2.Source.FAIL
    needs_unique_keys: bool = False
    """Whether only the query keeps a key from coming twice."""

    def _fingerprint(self) -> str:
        return digest("write", self.table.name)

    def reads(self, needed: Set[Column]) -> Set[Column]:
        return set(self.columns)


def _origin(value: Scalar) -> Column | None:
    """The column that this is, perhaps after a cast that keeps different values apart."""
    if not (column := uncast(value)) or value.column:
        return column
    if pa.types.is_integer(column.type):
        keeps = pa.types.is_integer(value.type) or pa.types.is_string(value.type)
    else:
        keeps = pa.types.is_timestamp(column.type) and pa.types.is_timestamp(value.type)
    return column if keeps else None


def varying(columns: Iterable[Column], relation: Relation) -> set[Column]:
    """The given columns, less those that are plainly constant in the relation."""
    outputs = relation.outputs if isinstance(relation, Project) else {}
    constants = {column for column, value in outputs.items() if not (value.reads or value.volatile)}
    return set(columns) - constants


def pass_through(columns: Iterable[Column]) -> dict[Column, Scalar]:
    """The outputs of a `Project` that passes these columns on unchanged."""
    return {column: column.value for column in columns}


def renamed(relation: Relation, tag: str) -> tuple[Relation, dict[Column, Column]]:
    """The same rows in columns of their own, which a join can put beside the originals."""
    copies = {
        c: Column(digest(tag, c.fingerprint), c.name, c.type, sample=c.sample)
        for c in relation.columns
    }
    return Project((relation,), {copy: c.value for c, copy in copies.items()}), copies


def where(relation: Relation, predicate: Scalar, *, is_of_results: bool = False) -> Relation:
    """Filter a relation, and keep all its columns."""
    outputs = pass_through(relation.columns)
    return Project((relation,), outputs, predicate, is_of_results=is_of_results)


class Extension:
    """Adds computed columns to a relation. Pruning later drops those that are unused."""

    def __init__(self, relation: Relation) -> None:
        self._input = relation
        self._outputs = pass_through(relation.columns)

    def column_for(self, value: Scalar, name: str) -> Column:
        """The column that has this value. It is added unless there is one."""
        return value.column or define(self._outputs, storable(value), name)

    @property
    def relation(self) -> Relation:
        """The relation with the columns that were added."""
        if len(self._outputs) == len(self._input.columns):
            return self._input
        return Project((self._input,), dict(self._outputs))


def define(definitions: dict[Column, Scalar], value: Scalar, name: str) -> Column:
    """Add a column for `value`, unless there is one. Each volatile value gets its own."""
    column = Column(digest("value", value.template), name, value.type, sample=value.sample)
    while value.volatile and column in definitions:
        column = replace(column, fingerprint=digest("again", column.fingerprint))
    definitions.setdefault(column, value)
    return column
