"""The relations that only a changelog needs."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property

from tailrace.compiler.relations.base import Relation, Retention, only
from tailrace.compiler.relations.identity import (
    Fingerprints,
    Known,
    after,
    of_definitions,
    unordered,
)
from tailrace.compiler.scalars import Column, Scalar
from tailrace.dataflow.kernels.rows import Order


@dataclass(frozen=True, eq=False)
class _Passing(Relation):
    passed: tuple[Column, ...]

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.passed

    def operation(self, known: Known) -> tuple[object, ...]:
        return ()

    def narrowed(self, needed: Set[Column]) -> Relation:
        return replace(self, passed=only(self.passed, needed))


@dataclass(frozen=True, eq=False)
class Upsert(_Passing):
    """The last row of each key."""

    keys: tuple[Column, ...]
    revision: Column | None = None
    """Of each change, if its input is the Scan of a source that has them."""
    can_truncate: bool = False
    moves_values: bool = False
    """Whether a change of key may keep long values of the old key's row."""

    retention = Retention.UNBOUNDED

    def operation(self, known: Known) -> tuple[object, ...]:
        return "upsert", unordered(self.keys, known)

    def is_unique(self, columns: Set[Column]) -> bool:
        return columns >= set(self.keys)

    def reads(self, needed: Set[Column]) -> Set[Column]:
        return {*only(self.passed, needed), *self.keys, *filter(None, [self.revision])}


@dataclass(frozen=True, eq=False)
class KeylessMaterializer(_Passing):
    """A table's changes, checked against its rows and made whole. Its input is that Scan."""

    revision: Column
    keys: tuple[Column, ...] = ()
    history_time: Column | None = None
    """With keys: the time at which a truncate retracts each row."""

    # Its copy of the table never expires, and a TTL sees it as passing rows on.
    retention = Retention.NOTHING

    def reads(self, needed: Set[Column]) -> Set[Column]:
        return {*only(self.passed, needed), self.revision, *self.keys}


@dataclass(frozen=True, eq=False)
class CdcMaterializer(_Passing):
    """The rows that a source's edits leave. Its input is that source's Scan."""

    edit: Column
    history_time: Column | None = None
    """If set, it gives every change, at this time of the edit that made it."""

    retention = Retention.UNBOUNDED

    def operation(self, known: Known) -> tuple[object, ...]:
        return "mirror", self.history_time and known(self.history_time)

    def reads(self, needed: Set[Column]) -> Set[Column]:
        return {*only(self.passed, needed), self.edit}


@dataclass(frozen=True, eq=False)
class Memoize(_Passing):
    """Computes volatile values, and gives a retraction those that its row got."""

    outputs: Mapping[Column, Scalar]

    retention = Retention.UNBOUNDED
    memoizes = keeps_uniqueness = True

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return (*self.passed, *self.outputs)

    def added(self, known: Known, rows: str) -> Mapping[Column, str]:
        return of_definitions(self.outputs, known)

    def emitted_and_stored(self, rows: Fingerprints) -> tuple[Fingerprints, Fingerprints]:
        return rows, after([rows], "remember")

    def reads(self, needed: Set[Column]) -> Set[Column]:
        arguments = (column for value in self.outputs.values() for column in value.reads)
        return {*only(self.passed, needed), *arguments}


@dataclass(frozen=True, eq=False)
class FinalTable(_Passing):
    """What is left at the end of input, in order."""

    orders: tuple[tuple[Column, Order], ...]

    retention = Retention.UNTIL_WATERMARK

    @cached_property
    def retractions(self) -> None:
        return None

    def reads(self, needed: Set[Column]) -> Set[Column]:
        return {*only(self.passed, needed), *(column for column, _ in self.orders)}
