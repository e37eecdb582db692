"""What every relation is, and those that keep no state."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

from tailrace.compiler.scalars import Column, Scalar, digest, storable
from tailrace.protos import plan_pb2


class Fingerprints(NamedTuple):
    """Two digests of the same rows."""

    exact: str
    unfiltered: str
    """Without the filters on append-only rows."""


@dataclass(frozen=True)
class Identity:
    """What a relation is, whatever follows it and however it is spelt."""

    rows: Fingerprints
    stored: Fingerprints
    """The rows that it would keep as state."""
    inputs: Sequence[Mapping[Column, str]]
    outputs: Mapping[Column, str]
    """A digest of each column, which tells it from the others of the same rows."""


@dataclass(frozen=True)
class Expiry:
    """Whether and when a step forgets a key. The message in plan.proto explains the fields."""

    summary: str
    ttls_us: tuple[int, ...] = ()
    group: int = 0
    key: tuple[Column, ...] = ()
    retracts: bool = False
    is_unmet: bool = False
    ignores_repeats: bool = False
    resent_ports: tuple[int, ...] = ()
    is_anchor: bool = False
    """The group's LastSeen, if it has one, files its times under this step's state."""

    @property
    def expires(self) -> bool:
        return bool(self.ttls_us or self.group)


@dataclass(frozen=True, eq=False)
class Relation(ABC):
    inputs: tuple["Relation", ...]
    identity: Identity | None = field(default=None, kw_only=True)
    """Set by the rule `identify`."""
    expiry: Expiry | None = field(default=None, kw_only=True)
    """Set by the rule `plan_expiry`, if the script has a TTL."""

    @property
    def input(self) -> "Relation":
        (only,) = self.inputs
        return only

    @property
    @abstractmethod
    def columns(self) -> tuple[Column, ...]: ...

    @abstractmethod
    def _fingerprint(self) -> str: ...

    @cached_property
    def fingerprint(self) -> str:
        """A digest of which rows there are, whatever columns have been computed for them."""
        return self._fingerprint()

    @cached_property
    def steps(self) -> int:
        return 1 + max((relation.steps for relation in self.inputs), default=0)

    @cached_property
    def routes(self) -> int:
        return sum(relation.routes for relation in self.inputs) or 1

    @cached_property
    def bounded(self) -> bool:
        return all(relation.bounded for relation in self.inputs)

    @cached_property
    def retractions(self) -> str | None:
        """What makes it retract rows, in a user's words. None if it is append-only."""
        causes = (relation.retractions for relation in self.inputs)
        return next(filter(None, causes), None) or self._own_retractions()

    @property
    def updating(self) -> bool:
        return self.retractions is not None

    def _own_retractions(self) -> str | None:
        return None

    def reads(self, needed: Set[Column]) -> Set[Column]:
        """The input columns that it takes to give the `needed` ones."""
        return needed

    def narrowed(self, needed: Set[Column]) -> "Relation":
        """This relation without the work that no `needed` column calls for."""
        return self

    def over(self, *inputs: "Relation") -> Self:
        return self if inputs == self.inputs else replace(self, inputs=inputs)


@dataclass(frozen=True, eq=False)
class Scan(Relation):
    source: plan_pb2.Source
    """All but its columns. `event_time` holds the settings that apply if there is one."""
    stored: tuple[Column, ...]
    metadata: Mapping[Column, str]
    computed: Mapping[Column, Scalar]
    event_time: Column | None
    declares_watermark: bool
    quiet_after_us: int | None = None
    """As a versioned table: the silence after which it is taken to be up to date, if any."""

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return (*self.stored, *self.metadata, *self.computed)

    def _fingerprint(self) -> str:
        return self.source.state_name

    @cached_property
    def bounded(self) -> bool:
        return self.source.bounded

    def _own_retractions(self) -> str | None:
        return (
            f"the table of changes '{self.source.table.name}'"
            if self.source.table.changes
            else None
        )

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
    """Filters, then computes."""

    outputs: Mapping[Column, Scalar]
    predicate: Scalar | None = None

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return tuple(self.outputs)

    @property
    def scalars(self) -> list[Scalar]:
        return [*([self.predicate] if self.predicate else []), *self.outputs.values()]

    def _fingerprint(self) -> str:
        if not self.predicate:
            return self.input.fingerprint
        return digest("where", self.input.fingerprint, self.predicate.template)

    def reads(self, needed: Set[Column]) -> Set[Column]:
        return {column for scalar in self.narrowed(needed).scalars for column in scalar.reads}

    def narrowed(self, needed: Set[Column]) -> "Project":
        outputs = {column: value for column, value in self.outputs.items() if column in needed}
        return replace(self, outputs=outputs)


@dataclass(frozen=True, eq=False)
class Union(Relation):
    """UNION ALL of Projects that have the same columns and no other reader."""

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.inputs[0].columns

    def _fingerprint(self) -> str:
        return digest("union", [branch.fingerprint for branch in self.inputs])


@dataclass(frozen=True, eq=False)
class Unnest(Relation):
    """A row for each item of some lists, which are read side by side."""

    passed: tuple[Column, ...]
    items: Mapping[Column, Column]
    """The list that each comes from."""
    place: Column | None = None
    keeps_empty: bool = False

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return (*self.passed, *self.items, *filter(None, [self.place]))

    def _fingerprint(self) -> str:
        lists = [each.fingerprint for each in self.items.values()]
        return digest("unnest", self.input.fingerprint, lists, self.keeps_empty)

    def reads(self, needed: Set[Column]) -> Set[Column]:
        return {*self.narrowed(needed).passed, *self.items.values()}

    def narrowed(self, needed: Set[Column]) -> "Unnest":
        return replace(self, passed=only(self.passed, needed))


@dataclass(frozen=True, eq=False)
class Repeat(Relation):
    """Each row of an updating input, as often as one of its columns says."""

    passed: tuple[Column, ...]
    count: Column

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.passed

    def _fingerprint(self) -> str:
        return digest("repeat", self.input.fingerprint, self.count.fingerprint)

    def reads(self, needed: Set[Column]) -> Set[Column]:
        return {*self.passed, self.count}


@dataclass(frozen=True, eq=False)
class Write(Relation):
    """Its inputs have the table's columns."""

    table: plan_pb2.ConnectorTable
    single_writer: bool
    at: int
    """Where the script first writes to it."""
    bad_data: plan_pb2.Source.BadData = plan_pb2.Source.FAIL
    needs_unique_keys: bool = False
    """Whether only the query keeps a key from coming twice."""

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.inputs[0].columns

    def _fingerprint(self) -> str:
        return digest("write", self.table.name)

    def reads(self, needed: Set[Column]) -> Set[Column]:
        return set(self.columns)


def pass_through(columns: Iterable[Column]) -> dict[Column, Scalar]:
    return {column: column.value for column in columns}


def only(columns: Iterable[Column], needed: Set[Column]) -> tuple[Column, ...]:
    return tuple(column for column in columns if column in needed)


def by_fingerprint(columns: Iterable[Column]) -> list[Column]:
    """Each once, in an order that the spelling of a query does not change."""
    return sorted(set(columns), key=lambda column: column.fingerprint)


def renamed(relation: Relation, tag: str) -> tuple[Relation, dict[Column, Column]]:
    """The same rows in columns of their own, which a join can put beside the originals."""
    copies = {
        c: Column(digest(tag, c.fingerprint), c.name, c.type, sample=c.sample)
        for c in relation.columns
    }
    return Project((relation,), {copy: c.value for c, copy in copies.items()}), copies


def where(relation: Relation, predicate: Scalar) -> Relation:
    return Project((relation,), pass_through(relation.columns), predicate)


class Extension:
    """Collects columns to compute beside all those of a relation. Pruning drops the unused."""

    def __init__(self, relation: Relation) -> None:
        self._input = relation
        self._outputs = pass_through(relation.columns)

    def column_for(self, value: Scalar, name: str) -> Column:
        return value.column or define(self._outputs, storable(value), name)

    @property
    def relation(self) -> Relation:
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
