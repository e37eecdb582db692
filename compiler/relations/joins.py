"""Joins. Their two sides have no column in common."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import pyarrow as pa

from tailrace.compiler.relations.base import Relation, only
from tailrace.compiler.relations.windows import Windowing
from tailrace.compiler.scalars import Column, Scalar, digest
from tailrace.protos import plan_pb2

Kind = Literal["inner", "left", "right", "full", "semi", "anti", "mark"]


@dataclass(frozen=True)
class JoinKey:
    left: Column
    right: Column
    nulls_match: bool = False


@dataclass(frozen=True)
class Timed:
    """The event time of each side."""

    left: Windowing
    right: Windowing


@dataclass(frozen=True)
class Interval(Timed):
    """The right side's time less the left side's is in this closed range."""

    lower_us: int
    upper_us: int


@dataclass(frozen=True)
class AsOf(Timed):
    """A left row meets the latest right row up to its own time."""

    is_strict: bool
    exists: Column | None


@dataclass(frozen=True)
class Lookup:
    """The join has no right input, but fetches these columns by their stored names."""

    source: plan_pb2.Source
    columns: Mapping[Column, str]
    row_key: tuple[Column, ...] = ()
    """Tells updating left rows apart, so that each is looked up when it comes."""


@dataclass(frozen=True, eq=False)
class Join(Relation):
    kind: Kind
    keys: tuple[JoinKey, ...]
    outputs: tuple[Column, ...]
    condition: Scalar | None = None
    timing: Interval | AsOf | Lookup | None = None
    marked_fingerprint: str = ""
    """Its fingerprint when it was bound. Rules change that, but must not change `mark`."""

    def __post_init__(self) -> None:
        if self.kind == "mark" and not self.marked_fingerprint:
            object.__setattr__(self, "marked_fingerprint", self.fingerprint)

    @cached_property
    def mark(self) -> Column:
        """Of a mark join: whether the left row has a match."""
        return Column(digest("mark", self.marked_fingerprint), "has_match", pa.bool_())

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return (*self.outputs, self.mark) if self.kind == "mark" else self.outputs

    @cached_property
    def routes(self) -> int:
        return self.input.routes if isinstance(self.timing, Lookup) else 1

    @property
    def stored_keys(self) -> tuple[JoinKey, ...]:
        """In an order that the spelling of a query does not change."""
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
        return digest(
            self.kind,
            [side.fingerprint for side in self.inputs],
            sorted(
                (key.left.fingerprint, key.right.fingerprint, key.nulls_match) for key in self.keys
            ),
            self.condition and self.condition.template,
            [time.fingerprint for time in self.times],
            self.timing_fingerprint,
        )

    def _own_retractions(self) -> str | None:
        if self.timing or self.kind in ("inner", "semi"):
            return None
        if self.kind in ("anti", "mark"):
            return "a test for rows that may yet arrive, such as NOT EXISTS, NOT IN or EXCEPT"
        return f"a {self.kind.upper()} JOIN that sets no bounds between two event times"

    def reads(self, needed: Set[Column]) -> Set[Column]:
        keys = [column for key in self.keys for column in (key.left, key.right)]
        tested = self.condition.reads if self.condition else ()
        return {
            *only(self.outputs, needed),
            *keys,
            *tested,
            *self.times,
            *self.exists,
            *self.row_key,
        }

    def narrowed(self, needed: Set[Column]) -> "Join":
        return replace(self, outputs=only(self.outputs, needed))


@dataclass(frozen=True, eq=False)
class Versions(Relation):
    """A table's changes as append-only rows, each of which starts or ends a version."""

    passed: tuple[Column, ...]
    time: Column
    times_deletions: bool
    """Whether a retraction's time is that of the change, rather than of the row that it ends."""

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

    def reads(self, needed: Set[Column]) -> Set[Column]:
        return {*only(self.passed, needed), self.time}

    def narrowed(self, needed: Set[Column]) -> "Versions":
        return replace(self, passed=only(self.passed, needed))
