"""The frame of a function with OVER, as it is written and as a plan has it."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Self

import pyarrow as pa
from sqlglot import exp

from tailrace.compiler.bind.expressions.names import columns_read
from tailrace.compiler.bind.expressions.typing import constant, to_scalar
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.ranking import Partitioning
from tailrace.compiler.syntax.nodes import start_of
from tailrace.dataflow.times import DAY_US
from tailrace.protos import plan_pb2 as pb

_UNBOUNDED, CURRENT = "UNBOUNDED", "CURRENT ROW"
FURTHEST = 2**60
"""No edge of a planned frame is further away, so that adding its offset cannot overflow."""


@dataclass(frozen=True)
class FrameBound:
    """One end of a frame."""

    offset: exp.Expr | str
    side: str = ""

    @property
    def sql(self) -> str:
        if isinstance(self.offset, str):
            return f"{self.offset} {self.side}".strip()
        return f"{to_scalar(self.offset, 'a frame').operand} {self.side}".strip()


@dataclass(frozen=True)
class Frame:
    """The rows around the current one that a function with OVER reads."""

    unit: str = "RANGE"
    start: FrameBound = FrameBound(_UNBOUNDED, "PRECEDING")
    end: FrameBound = FrameBound(CURRENT)
    excluded: str = ""

    @classmethod
    def of(cls, window: exp.Expr) -> Self:
        if not (spec := window.args.get("spec")):
            return cls()
        edges = []
        for name in ("start", "end"):
            offset = spec.args.get(name) or CURRENT
            if not isinstance(offset, str):
                _check_distance(offset)
            side = spec.text(f"{name}_side").upper()
            edges.append(FrameBound(offset.upper() if isinstance(offset, str) else offset, side))
        return cls(spec.text("kind").upper(), edges[0], edges[1], spec.text("exclude").upper())

    @property
    def sql(self) -> str:
        if self == Frame():
            return ""
        excluded = f" EXCLUDE {self.excluded}" if self.excluded else ""
        return f" {self.unit} BETWEEN {self.start.sql} AND {self.end.sql}{excluded}"

    @property
    def is_running(self) -> bool:
        """Whether the frame runs from the partition's start to the current row."""
        return self == Frame(self.unit)


def planned_frame(frame: Frame, partitioning: Partitioning) -> pb.Over.Frame | None:
    """The frame without its EXCLUDE. None if only DuckDB can find its edges, as for a month."""
    edges = {}
    for name, bound in (("start", frame.start), ("end", frame.end)):
        if bound.offset == _UNBOUNDED:
            continue
        if isinstance(bound.offset, str):
            if frame.unit == "ROWS" or partitioning.orders:  # Otherwise all rows are peers.
                edges[name] = pb.Over.Edge(unit="ROWS" if frame.unit == "ROWS" else "GROUPS")
        elif edge := _edge(frame.unit, bound.offset, bound.side, partitioning):
            edges[name] = edge
        else:
            return None
    return pb.Over.Frame(**edges)


def _edge(unit: str, offset: exp.Expr, side: str, by: Partitioning) -> pb.Over.Edge | None:
    sign = -1 if side == "PRECEDING" else 1
    distance: int | Decimal | None = None
    if unit != "RANGE":
        distance = row_count(offset)
    elif by.orders:
        kind, value = by.orders[0][0].type, constant(offset, "a frame's bound").as_py()
        if kind == pa.float64() and isinstance(value, int | float | Decimal):
            return pb.Over.Edge(unit=unit, real_offset=sign * float(value))
        distance = _in_stored_unit(value, kind)
    if distance is None or not 0 <= distance <= FURTHEST or distance % 1:
        return None
    return pb.Over.Edge(unit=unit, offset=sign * int(distance))


def _in_stored_unit(distance: object, kind: pa.DataType) -> int | Decimal | None:
    if isinstance(distance, pa.MonthDayNano) and not distance.months:
        length_us = Decimal(distance.days * DAY_US + distance.nanoseconds // 1000)
        if kind == pa.date32():
            return length_us / DAY_US
        return length_us if pa.types.is_timestamp(kind) and kind.unit == "us" else None
    if not isinstance(distance, int | Decimal):
        return None
    if pa.types.is_decimal(kind) and kind.precision <= 18:
        return Decimal(distance).scaleb(kind.scale)
    return distance if pa.types.is_integer(kind) and kind != pa.uint64() else None


def _check_distance(offset: exp.Expr) -> None:
    if columns_read(offset):
        raise SqlError("The bounds of a frame must be constants.", start_of(offset))
    value = constant(offset, "a frame's bound").as_py()
    parts = value if isinstance(value, tuple) else [value]  # An interval has three.
    is_numeric = all(isinstance(each, int | float | Decimal) for each in parts)
    if value is None or (is_numeric and min(parts) < 0 and max(parts) <= 0):
        raise SqlError(
            "A frame's bound cannot be negative or NULL.",
            start_of(offset),
            "Give its direction with PRECEDING or FOLLOWING.",
        )


def row_count(offset: exp.Expr) -> int | None:
    """The value of an offset, if it is a constant count."""
    if columns_read(offset):
        return None
    value = constant(offset, "an offset")
    is_count = pa.types.is_integer(value.type) and value.is_valid and value.as_py() >= 0
    return value.as_py() if is_count else None
