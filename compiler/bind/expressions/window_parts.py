"""A window that rows have been put in, as the values that a query can ask for."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import pyarrow as pa

from tailrace.compiler.relations.windows import Windowing
from tailrace.compiler.scalars import Column, Scalar, cast, combine
from tailrace.compiler.types import TIMESTAMP
from tailrace.dataflow.times import DAY_US, FOREVER


@dataclass(frozen=True)
class WindowParts:
    """The start, end and time of the window that a query's rows are in."""

    TIME_BEFORE_END_US: ClassVar = 1000

    windowing: Windowing
    lag_us: int | None
    """How far the end may be behind the watermark. None if the watermark says nothing of it."""
    may_be_missing: bool = False
    at: int = field(default=0, compare=False)

    def _shown(self, bound: Scalar) -> Scalar:
        return cast(bound, self.windowing.time.type)

    @cached_property
    def start(self) -> Scalar:
        return self._shown(self.windowing.start.value)

    @cached_property
    def end(self) -> Scalar:
        return self._shown(self.windowing.end.value)

    @cached_property
    def time(self) -> Scalar:
        end = self.windowing.end.value
        return self._shown(combine(f"{end.template} - to_milliseconds(1)", TIMESTAMP, end))

    @cached_property
    def struct(self) -> Scalar:
        template = f"{{'start': {self.start.template}, 'end': {self.end.template}}}"
        if self.may_be_missing:
            template = f"CASE WHEN {self.end.operand} IS NOT NULL THEN {template} END"
        kind = pa.struct([("start", self.start.type), ("end", self.end.type)])
        return combine(template, kind, self.start, self.end)

    @property
    def bounds(self) -> tuple[Column, Column]:
        return self.windowing.end, self.windowing.start

    def __contains__(self, value: object) -> bool:
        return value in (self.start, self.end, self.time, self.struct)

    def is_identified_by(self, values: Collection[Scalar | None]) -> bool:
        """Whether rows that agree in these values are in the same window."""
        window, partition = self.windowing.window, self.windowing.partition
        has_start, has_end = self.start in values, self.end in values or self.time in values
        if self.struct in values or (has_start and has_end):
            return True
        if window.cumulates:
            return has_end
        if window.zone and not window.tumbles and 0 < window.slide_us < DAY_US:
            return False  # Bounds that the clocks skip fall on one instant.
        return (has_start or has_end) and all(key.value in values for key in partition or ())

    def lag_of(self, part: Scalar) -> int | None:
        if self.lag_us is None or self.lag_us == FOREVER:
            return self.lag_us
        if part != self.start:
            return self.lag_us + self._least_before_end_us(part)
        longest_us = self.windowing.window.longest_us
        return None if longest_us is None else self.lag_us + longest_us

    def lagging(self, part: Scalar, lag_us: int) -> "WindowParts":
        return replace(self, lag_us=lag_us - self._least_before_end_us(part))

    def renamed(self, copies: Mapping[Column, Column], may_be_missing: bool) -> "WindowParts":
        start, end = (copies.get(each, each) for each in (self.windowing.start, self.windowing.end))
        partition = tuple(copies.get(key, key) for key in self.windowing.partition or ())
        windowing = replace(self.windowing, start=start, end=end, partition=partition)
        return WindowParts(windowing, self.lag_us, self.may_be_missing or may_be_missing)

    def _least_before_end_us(self, part: Scalar) -> int:
        window = self.windowing.window
        shortest_us = window.size_us if window.is_even else 1
        return {self.start: shortest_us, self.time: self.TIME_BEFORE_END_US}.get(part, 0)
