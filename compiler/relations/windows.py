"""Windows of time."""

import math
from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property

from tailrace.compiler.relations.aggregates import Accumulator
from tailrace.compiler.relations.base import Relation
from tailrace.compiler.scalars import Column, digest
from tailrace.compiler.types import TIMESTAMP


@dataclass(frozen=True)
class Window:
    size_us: int
    slide_us: int
    offset_us: int

    @property
    def tumbles(self) -> bool:
        return self.size_us == self.slide_us

    @property
    def pane_us(self) -> int:
        return math.gcd(self.size_us, self.slide_us)

    @property
    def meaning(self) -> tuple[int, int, int]:
        return self.size_us, self.slide_us, self.offset_us


@dataclass(frozen=True)
class Windowing:
    """Windows over a time column, and the columns that hold their bounds."""

    window: Window
    time: Column
    start: Column
    end: Column
    lag_us: int = 0
    """How far the time may be behind the watermark."""

    @classmethod
    def instants(cls, time: Column, lag_us: int) -> "Windowing":
        """A window for each microsecond, which is final once the watermark has passed it."""
        start, end = (Column(digest(n, time.meaning), n, TIMESTAMP) for n in ("instant", "next"))
        return cls(Window(1, 1, 0), time, start, end, lag_us)


@dataclass(frozen=True, eq=False)
class AssignWindows(Relation):
    """A row for each hopping window that holds an input row."""

    windowing: Windowing

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return (*self.input.columns, self.windowing.start, self.windowing.end)

    def _describe_rows(self) -> str:
        return digest("assign", self.input.rows, self.windowing.end.meaning)

    def reads(self, needed: Set[Column]) -> Set[Column]:
        return (needed - {self.windowing.start, self.windowing.end}) | {self.windowing.time}


@dataclass(frozen=True, eq=False)
class RejectLate(Relation):
    windowing: Windowing

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.input.columns

    def _describe_rows(self) -> str:
        return self.input.rows

    def reads(self, needed: Set[Column]) -> Set[Column]:
        return needed | {self.windowing.time}


@dataclass(frozen=True, eq=False)
class WindowAggregate(Relation):
    """It is never narrowed, so that what is done with its results cannot change its state."""

    windowing: Windowing
    keys: tuple[Column, ...]
    accumulators: tuple[Accumulator, ...]
    state_name: str = ""

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        outputs = (accumulator.output for accumulator in self.accumulators)
        return (self.windowing.start, self.windowing.end, *self.keys, *outputs)

    def _describe_rows(self) -> str:
        windows = self.windowing.time.meaning, self.windowing.window.meaning
        return digest("group", self.input.rows, windows, sorted(key.meaning for key in self.keys))

    def reads(self, needed: Set[Column]) -> Set[Column]:
        arguments = (each.argument for each in self.accumulators if each.argument)
        return {self.windowing.time, *self.keys, *arguments}
