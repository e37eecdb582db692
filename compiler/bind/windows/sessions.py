"""Binds session windows, whose bounds depend on the other rows of a partition."""

from collections.abc import Sequence
from dataclasses import replace

from tailrace.compiler.bind.expressions.scope import Scope, WindowParts
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.aggregates import Accumulator, Function, GroupAggregate
from tailrace.compiler.relations.base import Relation, by_fingerprint, inputs_first
from tailrace.compiler.relations.ranking import Fold, Method, Over, Partitioning, counted_frame
from tailrace.compiler.relations.stateless import Project
from tailrace.compiler.relations.windows import (
    AssignSessions,
    RejectLate,
    WindowAggregate,
    Windowing,
)
from tailrace.compiler.scalars import Column, cast, combine, digest
from tailrace.compiler.scalars.types import TIMESTAMP
from tailrace.dataflow.kernels.rows import ASCENDING
from tailrace.dataflow.times import FOREVER


def in_sessions(scope: Scope, windowing: Windowing, *, closes: bool) -> Scope:
    """Give each row the bounds of its session. `closes` says whether a watermark ends sessions."""
    if closes:
        rows = RejectLate((scope.relation,), Windowing.instants(windowing.time, windowing.lag_us))
        relation: Relation = AssignSessions((rows,), rows.columns, windowing)
    else:
        relation = _updating_sessions(scope.relation, windowing)
    lag_us = None if not closes else FOREVER if windowing.lag_us == FOREVER else -1
    return replace(scope.after(relation), window=WindowParts(windowing, lag_us))


def group_by_session(
    scope: Scope, parts: WindowParts, keys: Sequence[Column], accumulators: Sequence[Accumulator]
) -> Scope:
    """Aggregate by a session in GROUP BY, which forms after WHERE for each of the other keys."""
    rows, bounds = scope.relation, set(parts.bounds)
    used = {*keys, *(each.argument for each in accumulators)}
    for step in inputs_first([rows]):
        if isinstance(step, Project):
            used |= step.reads(set(step.columns)) - set(step.input.columns)
    if used & bounds:
        raise SqlError(
            "A session's bounds are not known before its rows are grouped.",
            parts.at,
            "Use them in HAVING, or write FROM TABLE(SESSION(TABLE t PARTITION BY k, ...)).",
        )
    windowing = replace(parts.windowing, partition=tuple(by_fingerprint(keys)))
    formed = replace(parts, windowing=windowing, lag_us=None if rows.updating else parts.lag_us)
    others = tuple(each for each in scope.windows if each is not parts)
    scope = replace(scope, window=None, earlier_windows=(formed, *others))
    if formed.lag_us is None:
        sessions = _updating_sessions(rows, windowing)
        return scope.after(GroupAggregate((sessions,), (*parts.bounds, *keys), tuple(accumulators)))
    aggregate = WindowAggregate((rows,), windowing, tuple(keys), tuple(accumulators))
    return scope.after(aggregate, formed.end, lag_us=-1)


def _updating_sessions(rows: Relation, windowing: Windowing) -> Relation:
    """Mark the first row and the last of each session, then hand the marks to the rows between."""
    time, gap = cast(windowing.time.value, TIMESTAMP), windowing.window.size_us
    partitioning = Partitioning(windowing.partition or ())
    if windowing.time not in partitioning.keys:
        partitioning = replace(partitioning, orders=((windowing.time, ASCENDING),))
    now, over = time.template, "OVER (PARTITION BY __partition ORDER BY __row"
    reach = f"{now} + to_microseconds({gap})"
    first, last = (
        Column(digest(n, windowing.end.fingerprint), n, TIMESTAMP) for n in ("from", "to")
    )
    marks = {
        first: ("lag", reach, f"CASE WHEN {{}} > {now} THEN NULL ELSE {now} END"),
        last: ("lead", now, f"CASE WHEN {{}} < {reach} THEN NULL ELSE {reach} END"),
    }
    calls, methods = {}, {}
    for mark, (function, argument, sql) in marks.items():
        calls[mark] = combine(sql.format(f"{function}({argument}) {over})"), TIMESTAMP, time)
        fold = Fold.of("first", combine(argument, TIMESTAMP, time))
        step = -1 if function == "lag" else 1
        result = combine(sql.format(fold.output.value.template), TIMESTAMP, time, fold.output.value)
        methods[mark] = Method(counted_frame("ROWS", step, step), (fold,), result)
    marked = Over((rows,), rows.columns, partitioning, "updating", calls, methods=methods)

    by_time = f"OVER (PARTITION BY __partition ORDER BY {now}"
    onwards = " RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING"
    bounds: dict[Column, tuple[Function, Column, str]] = {
        windowing.start: ("max", first, ""),
        windowing.end: ("min", last, onwards),
    }
    calls, methods, sql = {}, {}, f"CASE WHEN {now} IS NOT NULL THEN {{}} END"
    for bound, (extreme, mark, frame) in bounds.items():
        call = f"{extreme}({mark.value.template}) {by_time}{frame})"
        calls[bound] = combine(sql.format(call), TIMESTAMP, time, mark.value)
        fold = replace(Fold.of("first", mark.value), kind="accumulator", function=extreme)
        result = combine(sql.format(fold.output.value.template), TIMESTAMP, time, fold.output.value)
        edges = (0, None) if frame else (None, 0)
        methods[bound] = Method(counted_frame("GROUPS", *edges), (fold,), result)
    return Over((marked,), rows.columns, partitioning, "updating", calls, methods=methods)
