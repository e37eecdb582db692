"""The relations that apply a changelog's records, or that keep its retractions exact."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from functools import cached_property

from tailrace.compiler.relations.base import Passing, Retention, only
from tailrace.compiler.relations.identity import (
    Fingerprints,
    Known,
    after,
    of_definitions,
    unordered,
)
from tailrace.compiler.scalars import Column, Scalar


@dataclass(frozen=True, eq=False)
class Upsert(Passing):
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
class KeylessMaterializer(Passing):
    """A table's changes, checked against its rows and made whole. Its input is that Scan."""

    revision: Column
    keys: tuple[Column, ...] = ()
    history_time: Column | None = None
    """With keys: the time at which a truncate retracts each row."""

    # Its copy of the table never expires, and a TTL sees it as passing rows on.
    retention = Retention.NOTHING

    def operation(self, known: Known) -> tuple[object, ...]:
        return ()

    def reads(self, needed: Set[Column]) -> Set[Column]:
        return {*only(self.passed, needed), self.revision, *self.keys}


@dataclass(frozen=True, eq=False)
class CdcMaterializer(Passing):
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
class Memoize(Passing):
    """Computes volatile values, and gives a retraction those that its row got."""

    outputs: Mapping[Column, Scalar]

    retention = Retention.UNBOUNDED
    memoizes = keeps_uniqueness = True

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return (*self.passed, *self.outputs)

    def operation(self, known: Known) -> tuple[object, ...]:
        return ()

    def added(self, known: Known, rows: str) -> Mapping[Column, str]:
        return of_definitions(self.outputs, known)

    def emitted_and_stored(self, rows: Fingerprints) -> tuple[Fingerprints, Fingerprints]:
        return rows, after([rows], "remember")

    def reads(self, needed: Set[Column]) -> Set[Column]:
        arguments = (column for value in self.outputs.values() for column in value.reads)
        return {*only(self.passed, needed), *arguments}
