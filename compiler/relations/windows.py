"""The relations of time windows: assignment, sessions, late rows and window aggregates."""

import math
from collections.abc import Mapping, Set
from dataclasses import astuple, dataclass, replace
from functools import cached_property

from tailrace.compiler.relations.aggregates import Accumulator
from tailrace.compiler.relations.base import Passing, Relation, Retention, only
from tailrace.compiler.relations.identity import Known, unordered
from tailrace.compiler.relations.stateless import Extension, Project, pass_through, varying
from tailrace.compiler.scalars import Column, Scalar, combine, digest
from tailrace.compiler.scalars.types import TIMESTAMP
from tailrace.dataflow.kernels.zones import zone_called
from tailrace.dataflow.times import DAY_US


@dataclass(frozen=True)
class Window:
    """The shape of a window, with the fields of the plan's Window. A session's size is its gap."""

    size_us: int
    slide_us: int
    offset_us: int
    size_months: int = 0
    slide_months: int = 0
    offset_months: int = 0
    zone: str = ""
    cumulates: bool = False
    is_session: bool = False

    @property
    def tumbles(self) -> bool:
        is_one_slide = (self.size_us, self.size_months) == (self.slide_us, self.slide_months)
        return is_one_slide and not self.is_session

    @property
    def is_even(self) -> bool:
        """Whether all its windows have one length."""
        return not (self.size_months or self.zone or self.cumulates or self.is_session)

    @property
    def is_arithmetic(self) -> bool:
        """Whether a row's bounds are plain expressions of its time."""
        return self.tumbles and self.is_even

    @property
    def pane_us(self) -> int:
        """The length of a pane. Every bound is the offset plus a multiple of it, in local time."""
        return math.gcd(self.size_us or DAY_US, self.slide_us or DAY_US)

    @property
    def longest_us(self) -> int | None:
        if self.is_session:
            return None
        repeated_us = zone_called(self.zone).spread_us if self.zone else 0
        return self.size_us + self.size_months * 31 * DAY_US + repeated_us

    @property
    def fingerprint(self) -> tuple[object, ...]:
        return astuple(self)[:3] if self.is_even else astuple(self)

    def simplified(self) -> "Window":
        """The window with an offset in place of its zone, if the clocks change by whole periods."""
        period_us = self.size_us if self.cumulates else self.slide_us
        if not (self.zone and 0 < period_us < DAY_US):
            return self
        ahead_us = zone_called(self.zone).steady_offset_us(period_us)
        if ahead_us is None:
            return self
        return replace(self, zone="", offset_us=(self.offset_us - ahead_us) % period_us)

    def is_made_of(self, inner: "Window") -> bool:
        """Whether none of this window's bounds cuts one of the `inner` windows."""
        if not inner.tumbles or inner.zone != self.zone:
            return False
        shift_us = self.offset_us - inner.offset_us
        if not inner.size_months:
            return math.gcd(self.pane_us, shift_us) % inner.size_us == 0
        shift = self.offset_months - inner.offset_months
        months = math.gcd(self.size_months, self.slide_months, shift)
        return bool(self.slide_months) and not shift_us and months % inner.size_months == 0


@dataclass(frozen=True)
class Windowing:
    """Windows over a time column, and the columns that hold their bounds."""

    window: Window
    time: Column
    start: Column
    end: Column
    lag_us: int = 0
    """How far the time may be behind the watermark."""
    partition: tuple[Column, ...] | None = ()
    """The keys that each have their own sessions. None until GROUP BY has said which."""

    @classmethod
    def instants(cls, time: Column, lag_us: int) -> "Windowing":
        """A window for each microsecond, which is final once the watermark has passed it."""
        start, end = (
            Column(digest(n, time.fingerprint), n, TIMESTAMP) for n in ("instant", "next")
        )
        return cls(Window(1, 1, 0), time, start, end, lag_us)

    def identity(self, known: Known) -> object:
        return known(self.time), self.window.fingerprint, unordered(self.partition or (), known)

    def bounds(self, rows: str) -> dict[Column, str]:
        """The fingerprints of the start and the end, given that of the rows that have them."""
        return {self.start: digest(rows, "start"), self.end: digest(rows, "end")}


@dataclass(frozen=True, eq=False)
class AssignWindows(Relation):
    """A row for each window that holds an input row."""

    windowing: Windowing

    retention = Retention.NOTHING
    keeps_order = True

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return (*self.input.columns, self.windowing.start, self.windowing.end)

    def _fingerprint(self) -> str:
        return digest("assign", self.input.fingerprint, self.windowing.end.fingerprint)

    def operation(self, known: Known) -> tuple[object, ...]:
        return "assign", self.windowing.identity(known)

    def added(self, known: Known, rows: str) -> Mapping[Column, str]:
        return self.windowing.bounds(rows)

    def reads(self, needed: Set[Column]) -> Set[Column]:
        return (needed - {self.windowing.start, self.windowing.end}) | {self.windowing.time}


@dataclass(frozen=True, eq=False)
class AssignSessions(Passing):
    """Each row with its session's bounds, once that has ended."""

    windowing: Windowing

    retention = Retention.UNTIL_WATERMARK

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return (*self.passed, self.windowing.start, self.windowing.end)

    def _fingerprint(self) -> str:
        return digest("sessions", self.input.fingerprint, self.windowing.end.fingerprint)

    def operation(self, known: Known) -> tuple[object, ...]:
        return "assign", self.windowing.identity(known)

    def added(self, known: Known, rows: str) -> Mapping[Column, str]:
        return self.windowing.bounds(rows)

    def reads(self, needed: Set[Column]) -> Set[Column]:
        return {*only(self.passed, needed), *(self.windowing.partition or ()), self.windowing.time}


@dataclass(frozen=True, eq=False)
class RejectLate(Relation):
    """Takes out the rows whose window has closed."""

    windowing: Windowing

    retention = Retention.NOTHING
    keeps_order = True

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.input.columns

    def operation(self, known: Known) -> tuple[object, ...]:
        return ()

    def reads(self, needed: Set[Column]) -> Set[Column]:
        return needed | {self.windowing.time}


@dataclass(frozen=True, eq=False)
class WindowAggregate(Relation):
    """GROUP BY a window. It is never narrowed, so that later SQL cannot change its state."""

    windowing: Windowing
    keys: tuple[Column, ...]
    accumulators: tuple[Accumulator, ...]
    state_name: str = ""
    group_by: str = ""
    """Names the GROUP BY that it is a part of, if that was split into several aggregates."""

    retention = Retention.UNTIL_WATERMARK

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        outputs = (accumulator.output for accumulator in self.accumulators)
        return (self.windowing.start, self.windowing.end, *self.keys, *outputs)

    def _fingerprint(self) -> str:
        partition = (key.fingerprint for key in self.windowing.partition or ())
        windows = self.windowing.time.fingerprint, self.windowing.window.fingerprint, *partition
        return digest(
            "group", self.input.fingerprint, windows, sorted(key.fingerprint for key in self.keys)
        )

    def operation(self, known: Known) -> tuple[object, ...]:
        return "windows", unordered(self.keys, known), self.windowing.identity(known)

    def added(self, known: Known, rows: str) -> Mapping[Column, str]:
        totals = {each.output: digest(rows, each.identity(known)) for each in self.accumulators}
        computed = self.windowing.bounds(rows) | totals
        return {column: own for column, own in computed.items() if column not in self.keys}

    def is_unique(self, columns: Set[Column]) -> bool:
        has_start = self.windowing.start in columns and not self.windowing.window.cumulates
        has_window = has_start or self.windowing.end in columns
        return has_window and columns >= varying(self.keys, self.input)

    def reads(self, needed: Set[Column]) -> Set[Column]:
        arguments = (each.argument for each in self.accumulators if each.argument)
        return {self.windowing.time, *self.keys, *arguments}


def group_by_window_end(aggregate: WindowAggregate, lag_us: int = 0) -> Relation:
    """Rebuild a window aggregate over rows that already carry their window's end.

    Ends are one slide apart, so each has a tumbling window to itself, which closes when it does.
    """
    window, end = aggregate.windowing.window, aggregate.windowing.end

    def before_end(length_us: int) -> Scalar:
        return combine(f"{end.value.template} - to_microseconds({length_us})", TIMESTAMP, end.value)

    timed = Extension(aggregate.input)
    time = timed.column_for(before_end(1), "window_last")
    slide_start = Column(digest("slide", end.fingerprint), "slide_start", TIMESTAMP)
    if not window.is_even:  # The ends follow no rule, and say nothing of the starts.
        instants = Windowing(Window(1, 1, 0), time, slide_start, end, lag_us)
        keys = (*aggregate.keys, aggregate.windowing.start)
        return replace(aggregate, inputs=(timed.relation,), windowing=instants, keys=keys)
    slides = Window(
        window.slide_us, window.slide_us, (window.offset_us + window.size_us) % window.slide_us
    )
    tumbling = Windowing(slides, time, slide_start, end, lag_us)
    by_slide = replace(aggregate, inputs=(timed.relation,), windowing=tumbling)
    start = slide_start.value if window.tumbles else before_end(window.size_us)
    return Project(
        (by_slide,), pass_through(aggregate.columns) | {aggregate.windowing.start: start}
    )
