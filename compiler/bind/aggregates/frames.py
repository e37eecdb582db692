"""The frame of a function with OVER, and how far back it looks."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Self

import pyarrow as pa
from sqlglot import exp

from tailrace.compiler.bind.aggregates.functions import LAST
from tailrace.compiler.bind.expressions.calls import Call
from tailrace.compiler.bind.expressions.names import columns_read
from tailrace.compiler.bind.expressions.typing import constant, to_scalar
from tailrace.compiler.bind.windows.shapes import interval_us
from tailrace.compiler.errors import SqlError
from tailrace.compiler.syntax.nodes import start_of

_UNBOUNDED, _CURRENT = "UNBOUNDED", "CURRENT ROW"
_WHOLE_PARTITION = ("lead", "ntile", "percent_rank", "cume_dist", "fill")


@dataclass(frozen=True)
class Edge:
    """One end of a frame."""

    offset: exp.Expr | str
    side: str = ""

    @property
    def sql(self) -> str:
        offset = (
            self.offset
            if isinstance(self.offset, str)
            else to_scalar(self.offset, "a frame").operand
        )
        return f"{offset} {self.side}".strip()


@dataclass(frozen=True)
class Frame:
    """The rows around the current one that a function with OVER reads."""

    unit: str = "RANGE"
    start: Edge = Edge(_UNBOUNDED, "PRECEDING")
    end: Edge = Edge(_CURRENT)
    excluded: str = ""

    @classmethod
    def of(cls, window: exp.Expr) -> Self:
        if not (spec := window.args.get("spec")):
            return cls()
        edges = []
        for name in ("start", "end"):
            offset = spec.args.get(name) or _CURRENT
            if not isinstance(offset, str) and columns_read(offset):
                raise SqlError("The bounds of a frame must be constants.", start_of(offset))
            if not isinstance(offset, str):
                _check_distance(offset)
            side = spec.text(f"{name}_side").upper()
            edges.append(Edge(offset.upper() if isinstance(offset, str) else offset, side))
        return cls(spec.text("kind").upper(), edges[0], edges[1], spec.text("exclude").upper())

    @property
    def sql(self) -> str:
        if self == Frame():
            return ""
        excluded = f" EXCLUDE {self.excluded}" if self.excluded else ""
        return f" {self.unit} BETWEEN {self.start.sql} AND {self.end.sql}{excluded}"

    @property
    def is_running(self) -> bool:
        """From the partition's start to the current row."""
        return self == Frame(self.unit)


@dataclass(frozen=True)
class Lookback:
    """How far before the current row some frames reach, in rows and in time."""

    rows: int | None = 0
    """None is all of them."""
    span_us: int = 0

    def __or__(self, other: "Lookback") -> "Lookback":
        rows = None if self.rows is None or other.rows is None else max(self.rows, other.rows)
        return Lookback(rows, max(self.span_us, other.span_us))


def lookback_of(call: Call, frame: Frame) -> Lookback | None:
    """For rows in order of time. None if the call may look ahead."""
    if call.name == "lag":
        steps = call.arguments[1] if len(call.arguments) > 1 else exp.Literal.number(1)
        rows = None if call.order else _row_count(steps)
        return None if rows is None else Lookback(None if call.ignores_nulls else rows)
    if call.name in _WHOLE_PARTITION or "FOLLOWING" in (frame.start.side, frame.end.side):
        return None
    offset = frame.start.offset
    takes_last_row = call.name in LAST and not (call.ignores_nulls or call.order)
    if offset == _CURRENT or (takes_last_row and frame.is_running):
        return Lookback()
    if isinstance(offset, str) or frame.unit == "GROUPS":
        return Lookback(None)
    if frame.unit == "ROWS":
        return Lookback(_row_count(offset))
    try:
        return Lookback(0, max(interval_us(offset, "a frame's start"), 0))
    except SqlError:  # Such as a month.
        return Lookback(None)


def _check_distance(offset: exp.Expr) -> None:
    value = constant(offset, "a frame's bound").as_py()
    parts = value if isinstance(value, tuple) else [value]  # An interval has three.
    is_numeric = all(isinstance(each, int | float | Decimal) for each in parts)
    if value is None or (is_numeric and min(parts) < 0 and max(parts) <= 0):
        raise SqlError(
            "A frame's bound cannot be negative or NULL.",
            start_of(offset),
            "Give its direction with PRECEDING or FOLLOWING.",
        )


def _row_count(offset: exp.Expr) -> int | None:
    if columns_read(offset):
        return None
    value = constant(offset, "an offset")
    is_count = pa.types.is_integer(value.type) and value.is_valid and value.as_py() >= 0
    return value.as_py() if is_count else None


def with_named_windows_written_out(select: exp.Expr) -> exp.Expr:
    """A copy in which each OVER holds what the WINDOW clause says of the name that it uses."""

    def own_windows(query: exp.Expr) -> list[exp.Expr]:
        return [w for w in query.find_all(exp.Window) if w.find_ancestor(exp.Select) is query]

    if not any(window.args.get("alias") for window in own_windows(select)):
        return select
    select = select.copy()
    definitions = select.args.get("windows") or []
    defined: dict[str, exp.Expr] = {}
    for window in [*definitions, *(w for w in own_windows(select) if w.arg_key != "windows")]:
        if name := window.args.get("alias"):
            if name.name.lower() not in defined:
                advice = "Define it with WINDOW name AS (PARTITION BY ... ORDER BY ...)."
                raise SqlError(f"There is no window '{name.name}'.", start_of(name), advice)
            inherited = defined[name.name.lower()].copy()
            for part in ("partition_by", "order", "spec"):
                window.set(part, window.args.get(part) or inherited.args.get(part))
            window.set("alias", None)
        if window.arg_key == "windows":
            defined[window.name.lower()] = window
    return select
