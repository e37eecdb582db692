"""A window that rows have been put in, as the values that a query can ask for."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from tailrace.compiler.relations.windows import Windowing
from tailrace.compiler.scalars import Column, Scalar, cast, combine
from tailrace.compiler.types import TIMESTAMP
from tailrace.dataflow.times import FOREVER


@dataclass(frozen=True)
class WindowParts:
    windowing: Windowing
    lag_us: int | None
    """How far the end may be behind the watermark. None if the watermark says nothing of it."""
    may_be_missing: bool = False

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
        return any(value in self for value in values)

    def lag_of(self, part: Scalar) -> int | None:
        if self.lag_us is None or self.lag_us == FOREVER:
            return self.lag_us
        return self.lag_us + self._before_end_us(part)

    def lagging(self, part: Scalar, lag_us: int) -> "WindowParts":
        return replace(self, lag_us=lag_us - self._before_end_us(part))

    def renamed(self, copies: Mapping[Column, Column], may_be_missing: bool) -> "WindowParts":
        start, end = (copies.get(each, each) for each in (self.windowing.start, self.windowing.end))
        windowing = replace(self.windowing, start=start, end=end)
        return WindowParts(windowing, self.lag_us, self.may_be_missing or may_be_missing)

    def _before_end_us(self, part: Scalar) -> int:
        return {self.start: self.windowing.window.size_us, self.time: 1000}.get(part, 0)
