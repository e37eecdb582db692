"""Aggregates without a window."""

from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from tailrace.compiler.relations.base import Relation
from tailrace.compiler.scalars import Column, digest

Function = Literal["count", "sum", "min", "max", "moments", "list", "bit_and", "bit_or", "bit_xor"]


@dataclass(frozen=True)
class Accumulator:
    function: Function
    argument: Column | None
    output: Column
    distinct: bool = False

    @property
    def fingerprint(self) -> tuple[str, str]:
        return self.function, self.argument.fingerprint if self.argument else ""


@dataclass(frozen=True, eq=False)
class GroupAggregate(Relation):
    """It is never narrowed, so that what is done with its results cannot change its state."""

    keys: tuple[Column, ...]
    accumulators: tuple[Accumulator, ...] = ()
    group_by: str = ""
    """Names the GROUP BY that it is a part of, if that was split into several aggregates."""

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return (*self.keys, *(accumulator.output for accumulator in self.accumulators))

    def _fingerprint(self) -> str:
        return digest("group", self.input.fingerprint, sorted(key.fingerprint for key in self.keys))

    def _own_retractions(self) -> str | None:
        return "an aggregate that no watermark closes" if self.accumulators else None

    def reads(self, needed: Set[Column]) -> Set[Column]:
        return {*self.keys, *(each.argument for each in self.accumulators if each.argument)}
