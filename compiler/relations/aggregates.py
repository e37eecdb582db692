"""The relation for an aggregate without a window, and the accumulators of all aggregates."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Literal

from tailrace.compiler.relations.base import Relation, Retention, by_fingerprint
from tailrace.compiler.relations.identity import Known, unordered
from tailrace.compiler.relations.stateless import varying
from tailrace.compiler.scalars import Column, digest

Function = Literal["count", "sum", "min", "max", "moments", "list", "bit_and", "bit_or", "bit_xor"]


@dataclass(frozen=True)
class Accumulator:
    """One running total of an aggregate, and the column that holds it."""

    function: Function
    argument: Column | None
    output: Column
    distinct: bool = False
    quantiles: frozenset[Fraction] = frozenset()
    """The quantiles that are read from a list of values, if the list has no other use."""

    @property
    def fingerprint(self) -> tuple[str, str]:
        return self.function, self.argument.fingerprint if self.argument else ""

    def identity(self, known: Known) -> object:
        return self.function, self.argument and known(self.argument)


@dataclass(frozen=True, eq=False)
class GroupAggregate(Relation):
    """GROUP BY or DISTINCT. It is never narrowed, so that later SQL cannot change its state."""

    keys: tuple[Column, ...]
    accumulators: tuple[Accumulator, ...] = ()
    group_by: str = ""
    """Names the GROUP BY that it is a part of, if that was split into several aggregates."""
    fingerprint_as_written: str = ""
    """Set if a rule has made its input partial results, in the columns that it emits itself."""
    of_outer_values: bool = False
    """It gives the values that a correlated subquery is computed for. More would do no harm."""

    retention = Retention.UNBOUNDED
    gives_each_key_once = True

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return (*self.keys, *(accumulator.output for accumulator in self.accumulators))

    @property
    def can_take_partials(self) -> bool:
        """Whether batches can be aggregated before the shuffle."""
        return not self.input.updating and all(a.function != "list" for a in self.accumulators)

    def _fingerprint(self) -> str:
        return self.fingerprint_as_written or super()._fingerprint()

    def operation(self, known: Known) -> tuple[object, ...]:
        return "group", unordered(self.keys, known)

    def added(self, known: Known, rows: str) -> Mapping[Column, str]:
        return {each.output: digest(rows, each.identity(known)) for each in self.accumulators}

    @property
    def state_keys(self) -> list[Column]:
        return by_fingerprint(self.keys)

    def is_unique(self, columns: Set[Column]) -> bool:
        return columns >= varying(self.keys, self.input)

    def _own_retractions(self) -> str | None:
        return "an aggregate that no watermark closes" if self.accumulators else None

    def reads(self, needed: Set[Column]) -> Set[Column]:
        return {*self.keys, *(each.argument for each in self.accumulators if each.argument)}


@dataclass(frozen=True, eq=False)
class PartialAggregate(Relation):
    """Aggregates one batch at a time, for a GroupAggregate to combine."""

    keys: tuple[Column, ...]
    accumulators: tuple[Accumulator, ...]

    retention = Retention.NOTHING

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        totals = (accumulator.output for accumulator in self.accumulators)
        return tuple(replace(column, nullable=True) for column in (*self.keys, *totals))
