"""Binds functions with OVER: their partitions, frames and the history that they need."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import get_args

import duckdb
import pyarrow as pa
from sqlglot import exp

from tailrace.compiler.bind.aggregates.frames import CURRENT, Frame, row_count
from tailrace.compiler.bind.aggregates.functions import (
    FIRST,
    LAST,
    RUNNING,
    Aggregates,
    order_of,
    python_aggregate,
)
from tailrace.compiler.bind.aggregates.methods import StoredCall, method_of
from tailrace.compiler.bind.expressions.calls import Call, WindowCall
from tailrace.compiler.bind.expressions.names import bound, refuse_inside
from tailrace.compiler.bind.expressions.sampled_uses import with_sample
from tailrace.compiler.bind.expressions.scope import Scope
from tailrace.compiler.bind.expressions.typing import constant, to_predicate, to_scalar
from tailrace.compiler.bind.windows.shapes import interval_us
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.aggregates import Accumulator
from tailrace.compiler.relations.base import by_fingerprint
from tailrace.compiler.relations.ranking import (
    BY_POSITION,
    Method,
    Mode,
    Over,
    Partitioning,
    Ranking,
    Reach,
)
from tailrace.compiler.relations.stateless import Extension
from tailrace.compiler.relations.windows import RejectLate, Windowing
from tailrace.compiler.scalars import (
    Column,
    Scalar,
    combine,
    computed_type,
    digest,
    storable,
    types,
)
from tailrace.compiler.scalars.templates import CALL_MARK
from tailrace.compiler.syntax.nodes import other_parts, start_of
from tailrace.dataflow.kernels import duck
from tailrace.dataflow.kernels.rows import Order
from tailrace.dataflow.times import FOREVER

_RANKINGS: dict[str, Ranking] = {name: name for name in get_args(Ranking)}
_RANK_REACHES: dict[str, Reach] = {
    "row_number": "this_row",
    "rank": "first_peer",
    "dense_rank": "distinct_peers",
}
# These go by a row's position, so ties must be broken the same way each time.
_POSITIONAL = ("row_number", "lag", "lead", "ntile")
# These tell ties from other rows, whatever their frame.
_OF_PEERS = ("rank", "dense_rank", "percent_rank", "cume_dist")
_WHOLE_PARTITION = ("lead", "ntile", "percent_rank", "cume_dist", "fill")


@dataclass(frozen=True)
class OverSpec:
    """The bound PARTITION BY and ORDER BY of an OVER clause."""

    keys: tuple[Scalar, ...] = ()
    orders: tuple[tuple[Scalar, Order], ...] = ()


@dataclass(frozen=True)
class Lookback:
    """How far before the current row some frames reach, in rows and in time."""

    rows: int | None = 0
    """None is all of them."""
    span_us: int = 0

    def __or__(self, other: "Lookback") -> "Lookback":
        rows = None if self.rows is None or other.rows is None else max(self.rows, other.rows)
        return Lookback(rows, max(self.span_us, other.span_us))


def lift_windows(scope: Scope, trees: Sequence[exp.Expr]) -> tuple[Scope, list[exp.Expr]]:
    """Compute every function with OVER, and return the trees with a leaf in place of each."""
    holders = [exp.Paren(this=tree.copy()) for tree in trees]
    by_spec: dict[OverSpec, list[exp.Window]] = {}
    for window in (window for holder in holders for window in holder.find_all(exp.Window)):
        for name, at in other_parts(window, ("this", "partition_by", "order", "spec", "over")):
            raise SqlError(f"{name.upper()} is not supported in OVER.", at, "Leave it out.")
        for part in window.iter_expressions():
            refuse_inside(part, "another OVER")
        if not window.find(WindowCall):
            raise SqlError("OVER must follow the call of a function.", start_of(window))
        order = window.args.get("order")
        keys = tuple(_value(key) for key in window.args.get("partition_by") or [])
        spec = OverSpec(keys, _order_keys(order.expressions if order else []))
        by_spec.setdefault(spec, []).append(window)
    for spec, windows in by_spec.items():
        calls = [(Call.of(window.this), Frame.of(window)) for window in windows]
        scope, values = compute_over(scope, spec, calls)
        for window, value in zip(windows, values, strict=True):
            window.replace(bound(with_sample(value, window), window))
    return scope, [holder.this for holder in holders]


def compute_over(
    scope: Scope, spec: OverSpec, calls: Sequence[tuple[Call, Frame]]
) -> tuple[Scope, list[Scalar]]:
    """Compute calls that share one OVER clause. Returns the new scope and each call's value."""
    builder = _Builder(scope, spec, calls)
    values = [builder.add(call, frame) for call, frame in calls]
    return builder.scope(), values


class _Builder:
    def __init__(self, scope: Scope, spec: OverSpec, calls: Sequence[tuple[Call, Frame]]) -> None:
        self._scope, self._spec = scope, spec
        self._inputs = Extension(scope.relation)
        # A call with an ORDER BY of its own, as in rank(ORDER BY v), is no plain ranking.
        self._names = {"" if call.order else call.name for call, _ in calls}
        self._mode, self._time = self._choose_mode(calls)
        self._partitioning = self._partition()
        self._tag = digest(
            "over", scope.relation.fingerprint, self._partitioning.fingerprint, self._mode
        )
        self._calls: dict[Column, Scalar] = {}
        self._methods: dict[Column, Method] = {}
        self._running: dict[Accumulator, Reach] = {}
        self._lookback = Lookback()

    def add(self, call: Call, frame: Frame) -> Scalar:
        if in_python := python_aggregate(call, lambda listing: self.add(listing, frame)):
            return in_python
        value, stored = self._direct(call, frame)  # This also checks the call.
        if self._mode in ("by_time", "by_arrival") and (reach := _reach(call, frame)):
            aggregates = Aggregates(self._inputs, digest(self._tag, reach))
            result = self._from_totals(call, reach, aggregates)
            self._running |= dict.fromkeys(aggregates.accumulators.values(), reach)
            return result
        if self._mode == "by_time":
            self._lookback |= _lookback_of(call, frame) or Lookback()
        column = Column(digest(self._tag, value.template), call.name, value.type)
        self._calls[column] = value
        self._methods[column] = method_of(stored, frame, self._partitioning, self._inputs.relation)
        return column.value

    def scope(self) -> Scope:
        rows, timing = self._inputs.relation, None
        if self._time:
            place = 0 if self._mode == "closing" else len(self._partitioning.keys)
            time = self._partitioning.columns[place]
            timing = Windowing.instants(time, self._scope.lag_of(self._time) or 0)
            rows = RejectLate((rows,), timing)
        is_single = len(self._calls) + len(self._running) == 1
        over = Over(
            (rows,),
            rows.columns,
            self._partitioning,
            self._mode,
            {column: self._calls[column] for column in by_fingerprint(self._calls)},
            tuple(sorted(self._running.items(), key=lambda pair: pair[0].output.fingerprint)),
            timing,
            self._lookback.rows,
            self._lookback.span_us,
            _RANKINGS.get(min(self._names)) if is_single else None,
            self._methods,
        )
        return self._scope.after(over, self._time)

    def _from_totals(self, call: Call, reach: Reach, aggregates: Aggregates) -> Scalar:
        if call.name in _RANKINGS:
            return aggregates.count()
        if call.name not in (*FIRST, *LAST):
            return aggregates.result(call)
        own = _value(call.arguments[0])
        found = aggregates.first_or_last(call, own, self._spec.orders)
        if call.name in FIRST or reach == "last_peer":
            return found
        # The frame ends at this row, even if it ties with earlier ones.
        return combine(f"coalesce({own.template}, {found.template})", own.type, own, found)

    def _choose_mode(self, calls: Sequence[tuple[Call, Frame]]) -> tuple[Mode, Scalar | None]:
        """How the operator is to run, and the time that it waits for, if any."""
        scope, spec = self._scope, self._spec
        if scope.relation.updating:
            return "updating", None
        for parts in scope.windows:
            if parts.is_identified_by(spec.keys) and scope.lag_of(parts.end) is not None:
                return "closing", parts.end
        if not spec.orders:
            return "by_arrival" if self._names == {"row_number"} else "updating", None
        time, order = spec.orders[0]
        lag_us = scope.lag_of(time)
        if (
            time.type in (types.TIMESTAMP, types.TIMESTAMPTZ)
            and not (order.descending or time in spec.keys or lag_us is None)
            and (lag_us != FOREVER or scope.window_of(time))
            and all(_lookback_of(call, frame) for call, frame in calls)
        ):
            return "by_time", time
        return "updating", None

    def _partition(self) -> Partitioning:
        values, bounds = list(self._spec.keys), list[Column]()
        if self._mode == "closing" and (parts := self._scope.window_of(self._time)):
            values, bounds = [each for each in values if each not in parts], list(parts.bounds)
        others = [self._inputs.column_for(each, "key") for each in values]
        others += self._scope.correlated
        keys = tuple(dict.fromkeys([*bounds, *by_fingerprint(others)]))
        orders: dict[Column, Order] = {}
        for value, order in self._spec.orders:
            if (column := self._inputs.column_for(value, "order")) not in keys:
                orders.setdefault(column, order)
        return Partitioning(keys, tuple(orders.items()))

    def _direct(self, call: Call, frame: Frame) -> tuple[Scalar, StoredCall]:
        """The call as DuckDB would compute it, and its parts."""
        used: list[Scalar] = []

        def written(value: Scalar) -> str:
            if value.reads or value.volatile:
                value = self._inputs.column_for(value, "argument").value
            used.append(value)
            return value.template

        def ordered(keys: Sequence[tuple[Scalar, Order]]) -> str:
            listed = ", ".join(f"{written(value)} {order.sql}" for value, order in keys)
            return f" ORDER BY {listed}" if listed else ""

        name, distinct = call.name, call.distinct
        if name == "ntile" and call.arguments:
            _check_buckets(call.arguments[0])
        if name == "approx_count_distinct":
            name, distinct = "count", True
        arguments = ", ".join(written(to_scalar(each, "OVER")) for each in call.arguments)
        arguments += ordered(_order_keys(call.order))
        sql = f"{name}({'DISTINCT ' * distinct}{arguments}{' IGNORE NULLS' * call.ignores_nulls})"
        if call.condition:
            sql += f" FILTER (WHERE {written(to_predicate(call.condition, 'FILTER'))})"
        condition = used[-1] if call.condition else None
        needs_peers = name in _OF_PEERS or frame.excluded in ("GROUP", "TIES")
        by_position = name in _POSITIONAL or (frame.unit == "ROWS" and not needs_peers)
        order = BY_POSITION if by_position else ordered(self._spec.orders)
        value = combine(
            f"{sql} OVER (PARTITION BY __partition{order}{frame.sql})", pa.null(), *used
        )
        kind = _type_of(value, call)
        if name in ("sum", "count_if") and pa.types.is_decimal(kind):
            is_wide = used[0].type == pa.uint64() or pa.types.is_decimal(used[0].type)
            kind = kind if is_wide else pa.int64()
        plain = replace(call, name=name, distinct=distinct)
        stored = StoredCall(plain, used[: len(call.arguments)], condition, kind)
        return combine(f"CAST({value.template} AS {types.sql_name(kind)})", kind, value), stored


def _check_buckets(count: exp.Expr) -> None:
    """Refuse NTILE(0) now, since DuckDB would refuse it only when the first row arrives."""
    value = to_scalar(count, "OVER")
    if not (value.reads or value.volatile or CALL_MARK in value.template):
        buckets = constant(exp.cast(count, exp.DType.BIGINT), "NTILE").as_py()
        if buckets is not None and buckets < 1:
            raise SqlError("NTILE needs at least one bucket.", start_of(count))


def _reach(call: Call, frame: Frame) -> Reach | None:
    """Which earlier rows a call totals, if a running total is all that it needs."""
    if call.name in _RANK_REACHES and not call.order:
        return _RANK_REACHES[call.name]
    if not frame.is_running or call.distinct or call.order:
        return None
    if call.name == "avg" and pa.types.is_temporal(_value(call.arguments[0]).type):
        return None  # It is computed from a list of the values.
    if call.name in (*RUNNING, *FIRST) or (call.name in LAST and call.ignores_nulls):
        return "this_row" if frame.unit == "ROWS" else "last_peer"
    return None


def _order_keys(ordered: Sequence[exp.Expr]) -> tuple[tuple[Scalar, Order], ...]:
    return tuple((_value(each.this), order_of(each)) for each in ordered)


def _value(resolved: exp.Expr) -> Scalar:
    return storable(to_scalar(resolved, "OVER"))


def _type_of(value: Scalar, call: Call) -> pa.DataType:
    numbers = [(name, pa.int64()) for name in ("__partition", "__row")]
    try:
        return types.column_type(computed_type(value, *numbers))
    except (duckdb.Error, types.UnsupportedType) as error:
        reason = duck.plain_message(error) if isinstance(error, duckdb.Error) else str(error)
        raise SqlError(f"{reason.splitlines()[0].rstrip('.')}.", call.at) from None


def _lookback_of(call: Call, frame: Frame) -> Lookback | None:
    """How far back a call reads, if rows are in order of time. None if it may read ahead."""
    if call.name == "lag":
        steps = call.arguments[1] if len(call.arguments) > 1 else exp.Literal.number(1)
        rows = None if call.order else row_count(steps)
        return None if rows is None else Lookback(None if call.ignores_nulls else rows)
    if call.name in _WHOLE_PARTITION or "FOLLOWING" in (frame.start.side, frame.end.side):
        return None
    offset = frame.start.offset
    takes_last_row = call.name in LAST and not (call.ignores_nulls or call.order)
    if offset == CURRENT or (takes_last_row and frame.is_running):
        return Lookback()
    if isinstance(offset, str) or frame.unit == "GROUPS":
        return Lookback(None)
    if frame.unit == "ROWS":
        return Lookback(row_count(offset))
    try:
        return Lookback(0, max(interval_us(offset, "a frame's start"), 0))
    except SqlError:  # Such as a month.
        return Lookback(None)


def inline_named_windows(select: exp.Expr) -> exp.Expr:
    """Copy a SELECT, with each OVER that names a WINDOW given that window's definition."""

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
