"""Functions with OVER, and the first rows of each key."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from tailrace.compiler.relations.aggregates import Accumulator
from tailrace.compiler.relations.base import Relation, only
from tailrace.compiler.relations.windows import Windowing
from tailrace.compiler.scalars import Column, Scalar, digest
from tailrace.dataflow.kernels.rows import Order

Ranking = Literal["row_number", "rank", "dense_rank"]
Mode = Literal["updating", "closing", "by_time", "by_arrival"]
Reach = Literal["this_row", "last_peer", "first_peer", "distinct_peers"]
BY_POSITION = " ORDER BY __row"
"""In a window call that tells a row from those that tie with it."""


@dataclass(frozen=True)
class Partitioning:
    keys: tuple[Column, ...] = ()
    orders: tuple[tuple[Column, Order], ...] = ()
    """None of these columns is a key, or is here twice."""

    @property
    def columns(self) -> tuple[Column, ...]:
        return (*self.keys, *(column for column, _ in self.orders))

    @property
    def fingerprint(self) -> object:
        keys = [key.fingerprint for key in self.keys]
        return keys, [(column.fingerprint, *order) for column, order in self.orders]


@dataclass(frozen=True, eq=False)
class Over(Relation):
    partitioning: Partitioning
    passed: tuple[Column, ...]
    mode: Mode
    calls: Mapping[Column, Scalar]
    """Each is a whole DuckDB window call."""
    running: tuple[tuple[Accumulator, Reach], ...] = ()
    timing: Windowing | None = None
    history_rows: int | None = None
    history_us: int = 0
    ranking: Ranking | None = None
    """Set if that is all that it computes."""

    @property
    def results(self) -> tuple[Column, ...]:
        return (*self.calls, *(accumulator.output for accumulator, _ in self.running))

    @property
    def goes_by_position(self) -> bool:
        """Whether the order of rows that tie has a bearing on its results."""
        has_call = any(BY_POSITION in call.template for call in self.calls.values())
        return has_call or any(reach == "this_row" for _, reach in self.running)

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return (*self.passed, *self.results)

    def _fingerprint(self) -> str:
        return digest("over", self.input.fingerprint, self.partitioning.fingerprint, self.mode)

    def _own_retractions(self) -> str | None:
        return (
            "a function with OVER that later rows can change" if self.mode == "updating" else None
        )

    def reads(self, needed: Set[Column]) -> Set[Column]:
        arguments = [column for call in self.calls.values() for column in call.reads]
        arguments += [each.argument for each, _ in self.running if each.argument]
        return {*only(self.passed, needed), *self.partitioning.columns, *arguments}

    def narrowed(self, needed: Set[Column]) -> "Over":
        return replace(self, passed=only(self.passed, needed))


@dataclass(frozen=True, eq=False)
class TopN(Relation):
    partitioning: Partitioning
    passed: tuple[Column, ...]
    ranking: Ranking
    limit: int
    rank: Column | None = None
    is_local: bool = False
    """It only saves work, by taking out some of the rows that a later step would."""
    sink: str = ""
    """The sink whose primary key it must check, since the query may give a key several rows."""

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return (*self.passed, *filter(None, [self.rank]))

    def _fingerprint(self) -> str:
        rule = (self.partitioning.fingerprint, self.ranking, self.limit, self.is_local)
        return digest("top", self.input.fingerprint, rule)

    def _own_retractions(self) -> str | None:
        return None if self.is_local else "a ranking or LIMIT that later rows can change"

    def reads(self, needed: Set[Column]) -> Set[Column]:
        return {*only(self.passed, needed), *self.partitioning.columns}

    def narrowed(self, needed: Set[Column]) -> "TopN":
        rank = self.rank if self.rank in needed else None
        return replace(self, passed=only(self.passed, needed), rank=rank)


@dataclass(frozen=True, eq=False)
class Limit(Relation):
    """Ends the reading of a bare SELECT's endless input once a LIMIT has given this many rows."""

    count: int

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.input.columns

    @cached_property
    def bounded(self) -> bool:
        """Updating rows are shown as they come, since there may never be enough."""
        return not self.updating

    def _fingerprint(self) -> str:
        return self.input.fingerprint
