"""The relations for joins. The two sides of a join have no column in common."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import pyarrow as pa

from tailrace.compiler.relations.base import Passing, Relation, Retention, only
from tailrace.compiler.relations.identity import Identity, Known, after, of_value
from tailrace.compiler.relations.windows import Windowing
from tailrace.compiler.scalars import Column, Scalar, digest
from tailrace.protos import plan_pb2

JoinKind = Literal["inner", "left", "right", "full", "semi", "anti", "mark"]


@dataclass(frozen=True)
class JoinKey:
    """One equality of a join's condition."""

    left: Column
    right: Column
    nulls_match: bool = False


@dataclass(frozen=True)
class Timed:
    """The timing of a join that waits for watermarks: the event time of each side."""

    left: Windowing
    right: Windowing


@dataclass(frozen=True)
class Interval(Timed):
    """The timing of an interval join: the closed range of the right time minus the left."""

    lower_us: int
    upper_us: int


@dataclass(frozen=True)
class AsOf(Timed):
    """The timing of a temporal join: a left row meets the latest right row up to its own time."""

    is_strict: bool
    exists: Column | None


@dataclass(frozen=True)
class Lookup:
    """The timing of a lookup join, which has no right input and fetches `columns` by name."""

    source: plan_pb2.Source
    columns: Mapping[Column, str]
    row_key: tuple[Column, ...] = ()
    """Tells updating left rows apart, so that each is looked up when it comes."""


@dataclass(frozen=True, eq=False)
class Join(Relation):
    """A join of two inputs, or of one with itself or with a table that it looks up."""

    kind: JoinKind
    keys: tuple[JoinKey, ...]
    outputs: tuple[Column, ...]
    condition: Scalar | None = None
    timing: Interval | AsOf | Lookup | None = None
    marked_fingerprint: str = ""
    """Its fingerprint when it was bound. Rules change that, but must not change `mark`."""
    mirrors: Mapping[Column, Column] = field(default_factory=dict)
    """For a self-join with one input: the input column that each right column is read from."""

    def __post_init__(self) -> None:
        if self.kind == "mark" and not self.marked_fingerprint:
            object.__setattr__(self, "marked_fingerprint", self.fingerprint)

    @cached_property
    def mark(self) -> Column:
        """The column of a mark join that says whether the left row has a match."""
        return Column(digest("mark", self.marked_fingerprint), "has_match", pa.bool_())

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return (*self.outputs, self.mark) if self.kind == "mark" else self.outputs

    @cached_property
    def routes(self) -> int:
        return self.input.routes if isinstance(self.timing, Lookup) else 1

    @property
    def stored_keys(self) -> tuple[JoinKey, ...]:
        """The keys, in an order that the spelling of a query does not change."""
        return tuple(
            sorted(self.keys, key=lambda key: (key.left.fingerprint, key.right.fingerprint))
        )

    @property
    def times(self) -> list[Column]:
        timing = self.timing
        return [timing.left.time, timing.right.time] if isinstance(timing, Timed) else []

    @property
    def exists(self) -> list[Column]:
        return [self.timing.exists] if isinstance(self.timing, AsOf) and self.timing.exists else []

    @property
    def row_key(self) -> tuple[Column, ...]:
        return self.timing.row_key if isinstance(self.timing, Lookup) else ()

    @property
    def timing_fingerprint(self) -> object:
        match self.timing:
            case Interval(lower_us=lower_us, upper_us=upper_us):
                return lower_us, upper_us
            case AsOf(is_strict=is_strict):
                return "as of", is_strict
            case Lookup(source):
                return source.state_name
        return None

    def _fingerprint(self) -> str:
        keys = [(key.left.fingerprint, key.right.fingerprint, key.nulls_match) for key in self.keys]
        sides = [side.fingerprint for side in self.inputs]
        times = [time.fingerprint for time in self.times]
        condition = self.condition and self.condition.template
        return digest(self.kind, sides, sorted(keys), condition, times, self.timing_fingerprint)

    def identify(self, inputs: Sequence[Identity]) -> Identity:
        sides = [each.outputs for each in inputs]
        if isinstance(self.timing, Lookup):
            sides.append({c: digest(name, str(c.type)) for c, name in self.timing.columns.items()})
        if self.mirrors:
            sides.append({c: sides[0][own] for c, own in self.mirrors.items() if own in sides[0]})
        known = {c: digest(port, own) for port, side in enumerate(sides) for c, own in side.items()}
        rows = after(
            [each.rows for each in inputs] * (2 if self.mirrors else 1),
            self.kind,
            sorted((known[key.left], known[key.right], key.nulls_match) for key in self.keys),
            self.condition and of_value(self.condition, known.__getitem__),
            [known[time] for time in self.times],
            self.timing_fingerprint,
        )
        outputs = {column: known.get(column) or digest(rows.unfiltered) for column in self.columns}
        if self.mirrors:
            return Identity(rows, after([rows], "shared"), sides[:1], outputs)
        return Identity(rows, rows, sides, outputs)

    @property
    def retention(self) -> Retention:
        if isinstance(self.timing, Lookup) and not self.memoizes:
            return Retention.NOTHING
        is_bounded = isinstance(self.timing, Interval)
        return Retention.UNTIL_WATERMARK if is_bounded else Retention.UNBOUNDED

    @property
    def state_keys(self) -> list[Column]:
        return [key.left for key in self.stored_keys]

    @property
    def memoizes(self) -> bool:
        return isinstance(self.timing, Lookup) and self.input.updating

    @property
    def keeps_order(self) -> bool:
        return isinstance(self.timing, Lookup)

    def _own_retractions(self) -> str | None:
        if self.timing or self.kind in ("inner", "semi"):
            return None
        if self.kind in ("anti", "mark"):
            return "a test for rows that may yet arrive, such as NOT EXISTS, NOT IN or EXCEPT"
        return f"a {self.kind.upper()} JOIN that sets no bounds between two event times"

    def reads(self, needed: Set[Column]) -> Set[Column]:
        keys = [column for key in self.keys for column in (key.left, key.right)]
        tested = self.condition.reads if self.condition else ()
        for_timing = [*self.times, *self.exists, *self.row_key]
        read = {*only(self.outputs, needed), *keys, *tested, *for_timing}
        return {self.mirrors.get(column, column) for column in read}

    def narrowed(self, needed: Set[Column]) -> "Join":
        return replace(self, outputs=only(self.outputs, needed))


@dataclass(frozen=True, eq=False)
class Versions(Passing):
    """A table's changes as append-only rows, each of which starts or ends a version."""

    time: Column
    times_deletions: bool
    """Whether a retraction's time is that of the change, rather than of the row that it ends."""

    retention = Retention.NOTHING

    @cached_property
    def since(self) -> Column:
        return Column(digest("since", self.time.fingerprint), self.time.name, self.time.type)

    @cached_property
    def exists(self) -> Column:
        return Column(digest("exists", self.fingerprint), "exists", pa.bool_())

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return (*self.passed, self.since, self.exists)

    @cached_property
    def retractions(self) -> None:
        return None

    def _fingerprint(self) -> str:
        return digest("versions", self.input.fingerprint)

    def operation(self, known: Known) -> tuple[object, ...]:
        return "versions", known(self.time), self.times_deletions

    def added(self, known: Known, rows: str) -> Mapping[Column, str]:
        return {self.since: digest(rows, "since"), self.exists: digest(rows, "exists")}

    def reads(self, needed: Set[Column]) -> Set[Column]:
        return {*only(self.passed, needed), self.time}
