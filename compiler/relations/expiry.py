"""The relations that TTLs need: a hint on a table, and the timer that operators share."""

from collections.abc import Set
from dataclasses import dataclass

from tailrace.compiler.relations.base import Passing, Retention
from tailrace.compiler.relations.identity import Known
from tailrace.compiler.relations.stateless import Project
from tailrace.compiler.scalars import Column


@dataclass(frozen=True)
class TableTtl:
    """A TTL that a hint or an option gives to one table."""

    table: str
    at: int
    ttl_us: int
    """0 is never."""


@dataclass(frozen=True, eq=False)
class Hinted(Project):
    """The rows of a table that a STATE_TTL hint names. `plan_expiry` takes it out again."""

    hint: TableTtl | None = None


@dataclass(frozen=True, eq=False)
class LastSeen(Passing):
    """Passes rows on, and times their keys for a group of operators that are shuffled otherwise."""

    keys: tuple[Column, ...]

    retention = Retention.NOTHING
    keeps_order = True  # Each key's rows take one channel.

    def operation(self, known: Known) -> tuple[object, ...]:
        return ()

    def reads(self, needed: Set[Column]) -> Set[Column]:
        return set(self.passed)
