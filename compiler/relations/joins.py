"""Joins. Their two sides have no column in common."""

from collections.abc import Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import pyarrow as pa

from tailrace.compiler.relations.base import Relation, only
from tailrace.compiler.relations.windows import Windowing
from tailrace.compiler.scalars import Column, Scalar, digest

Kind = Literal["inner", "left", "right", "full", "semi", "anti", "mark"]


@dataclass(frozen=True)
class JoinKey:
    left: Column
    right: Column
    nulls_match: bool = False


@dataclass(frozen=True)
class Interval:
    """The right side's time less the left side's is in this closed range."""

    left: Windowing
    right: Windowing
    lower_us: int
    upper_us: int


@dataclass(frozen=True, eq=False)
class Join(Relation):
    kind: Kind
    keys: tuple[JoinKey, ...]
    outputs: tuple[Column, ...]
    condition: Scalar | None = None
    interval: Interval | None = None

    @cached_property
    def mark(self) -> Column:
        """Of a mark join: whether the left row has a match."""
        return Column(digest("mark", self.rows), "has_match", pa.bool_())

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return (*self.outputs, self.mark) if self.kind == "mark" else self.outputs

    @property
    def times(self) -> list[Column]:
        return [self.interval.left.time, self.interval.right.time] if self.interval else []

    def _describe_rows(self) -> str:
        return digest(
            self.kind,
            [side.rows for side in self.inputs],
            sorted((key.left.meaning, key.right.meaning, key.nulls_match) for key in self.keys),
            self.condition and self.condition.template,
            [time.meaning for time in self.times],
            self.interval and (self.interval.lower_us, self.interval.upper_us),
        )

    def _own_retractions(self) -> str | None:
        if self.interval or self.kind in ("inner", "semi"):
            return None
        if self.kind in ("anti", "mark"):
            return "a test for rows that may yet arrive, such as NOT EXISTS, NOT IN or EXCEPT"
        return f"a {self.kind.upper()} JOIN that sets no bounds between two event times"

    def reads(self, needed: Set[Column]) -> Set[Column]:
        keys = [column for key in self.keys for column in (key.left, key.right)]
        tested = self.condition.reads if self.condition else ()
        return {*only(self.outputs, needed), *keys, *tested, *self.times}

    def narrowed(self, needed: Set[Column]) -> "Join":
        return replace(self, outputs=only(self.outputs, needed))
