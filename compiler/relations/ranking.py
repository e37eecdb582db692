"""The relations that order rows: OVER, top-N, LIMIT and the final table of a bare SELECT."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import pyarrow as pa

from tailrace.compiler.relations.aggregates import Accumulator, Function
from tailrace.compiler.relations.base import Passing, Relation, Retention, only
from tailrace.compiler.relations.identity import Fingerprints, Known, after, of_value, unordered
from tailrace.compiler.relations.windows import Windowing
from tailrace.compiler.scalars import Column, Scalar, digest
from tailrace.dataflow.kernels.rows import Order
from tailrace.protos import plan_pb2 as pb

Ranking = Literal["row_number", "rank", "dense_rank"]
Mode = Literal["updating", "closing", "by_time", "by_arrival"]
Reach = Literal["this_row", "last_peer", "first_peer", "distinct_peers"]
BY_POSITION = " ORDER BY __row"
"""In a window call that tells a row from those that tie with it."""


@dataclass(frozen=True)
class Partitioning:
    """A PARTITION BY and its ORDER BY."""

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

    def identity(self, known: Known) -> object:
        orders = [(known(column), *order) for column, order in self.orders]
        return unordered(self.keys, known), orders


@dataclass(frozen=True)
class Fold:
    """A value of a frame, as plan.proto's `Over.Fold` describes it."""

    kind: str
    argument: Scalar | None
    output: Column
    function: Function = "count"
    distinct: bool = False
    skips_nulls: bool = False

    @classmethod
    def of(cls, kind: str, argument: Scalar | None = None, *, skips_nulls: bool = False) -> "Fold":
        """A first or last value, or a count."""
        result_type = argument.type if argument and kind != "accumulator" else pa.int64()
        output = Column(digest("fold", kind), kind, result_type)
        return cls(kind, argument, output, skips_nulls=skips_nulls)


@dataclass(frozen=True)
class Method:
    """How a call with OVER is computed, as plan.proto's `Over.Method` describes it."""

    frame: pb.Over.Frame = field(default_factory=pb.Over.Frame)
    folds: tuple[Fold, ...] = ()
    result: Scalar | None = None


def counted_frame(unit: str, start: int | None, end: int | None) -> pb.Over.Frame:
    """A frame of ROWS or GROUPS between two offsets, of which None is unbounded."""
    edges = (None if n is None else pb.Over.Edge(unit=unit, offset=n) for n in (start, end))
    return pb.Over.Frame(**dict(zip(("start", "end"), edges, strict=True)))


@dataclass(frozen=True, eq=False)
class Over(Passing):
    """Appends to each row the results of functions with one OVER clause."""

    partitioning: Partitioning
    mode: Mode
    calls: Mapping[Column, Scalar]
    """Each is a whole DuckDB window call."""
    running: tuple[tuple[Accumulator, Reach], ...] = ()
    timing: Windowing | None = None
    history_rows: int | None = None
    history_us: int = 0
    ranking: Ranking | None = None
    """Set if that is all that it computes."""
    methods: Mapping[Column, Method] = field(default_factory=dict)
    """For each call. They give the same results, and so are in no fingerprint."""
    limit: int | None = None
    """Set if the filter after this ranking keeps no later rank. It is then run as a top-N."""

    keeps_uniqueness = True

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

    def operation(self, known: Known) -> tuple[object, ...]:
        time = self.timing and known(self.timing.time)
        return "over", self.partitioning.identity(known), self.mode, time

    def added(self, known: Known, rows: str) -> Mapping[Column, str]:
        calls = {column: digest(rows, of_value(call, known)) for column, call in self.calls.items()}
        return calls | {
            each.output: digest(rows, (each.identity(known), reach)) for each, reach in self.running
        }

    def emitted_and_stored(self, rows: Fingerprints) -> tuple[Fingerprints, Fingerprints]:
        return rows, after([rows], self.history_rows, self.history_us)

    @property
    def retention(self) -> Retention:
        forgets = self.mode == "by_time" and not self.running and self.history_rows == 0
        is_bounded = forgets or self.mode == "closing"
        return Retention.UNTIL_WATERMARK if is_bounded else Retention.UNBOUNDED

    @property
    def state_keys(self) -> list[Column]:
        return list(self.partitioning.keys)

    def is_unique(self, columns: Set[Column]) -> bool:
        if self.ranking == "row_number" and columns >= set(self.partitioning.keys):
            # Such a TopN stands under a ranking only where a later filter keeps rank 1 alone.
            below = self.input
            is_first = isinstance(below, TopN) and below.is_local and below.limit == 1
            if is_first or not columns.isdisjoint(self.results):
                return True
        return super().is_unique(columns)

    def _own_retractions(self) -> str | None:
        is_updating = self.mode == "updating"
        return "a function with OVER that later rows can change" if is_updating else None

    def reads(self, needed: Set[Column]) -> Set[Column]:
        arguments = [column for call in self.calls.values() for column in call.reads]
        arguments += [each.argument for each, _ in self.running if each.argument]
        return {*only(self.passed, needed), *self.partitioning.columns, *arguments}


@dataclass(frozen=True, eq=False)
class TopN(Passing):
    """The first rows of each key, perhaps with their ranks."""

    partitioning: Partitioning
    ranking: Ranking
    limit: int
    rank: Column | None = None
    is_local: bool = False
    """It only saves work, by taking out some of the rows that a later operator would."""
    sink: str = ""
    """The sink whose primary key it must check, since the query may give a key several rows."""

    keeps_uniqueness = True

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return (*self.passed, *filter(None, [self.rank]))

    def _fingerprint(self) -> str:
        rule = (self.partitioning.fingerprint, self.ranking, self.limit, self.is_local)
        return digest("top", self.input.fingerprint, rule)

    def operation(self, known: Known) -> tuple[object, ...]:
        return "top", self.partitioning.identity(known), self.ranking, self.is_local

    def added(self, known: Known, rows: str) -> Mapping[Column, str]:
        return {self.rank: digest(rows, "rank")} if self.rank else {}

    def emitted_and_stored(self, rows: Fingerprints) -> tuple[Fingerprints, Fingerprints]:
        return after([rows], self.limit), rows

    @property
    def retention(self) -> Retention:
        return Retention.NOTHING if self.is_local else Retention.UNBOUNDED

    @property
    def state_keys(self) -> list[Column]:
        return list(self.partitioning.keys)

    @property
    def keeps_order(self) -> bool:
        return self.is_local

    def is_unique(self, columns: Set[Column]) -> bool:
        keeps_one = self.ranking == "row_number" and self.limit == 1 and not self.is_local
        return (keeps_one and columns >= set(self.state_keys)) or super().is_unique(columns)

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

    retention = Retention.NOTHING

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.input.columns

    @cached_property
    def bounded(self) -> bool:
        """Updating rows are shown as they come, since there may never be enough."""
        return not self.updating

    def operation(self, known: Known) -> tuple[object, ...]:
        return ()


@dataclass(frozen=True, eq=False)
class FinalTable(Passing):
    """The rows that are left at the end of input, in order."""

    orders: tuple[tuple[Column, Order], ...]

    retention = Retention.UNTIL_WATERMARK

    def operation(self, known: Known) -> tuple[object, ...]:
        return ()

    @cached_property
    def retractions(self) -> None:
        return None

    def reads(self, needed: Set[Column]) -> Set[Column]:
        return {*only(self.passed, needed), *(column for column, _ in self.orders)}
