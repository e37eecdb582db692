"""Putting rows into windows, in Flink's spellings and Arroyo's."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import pyarrow as pa
from sqlglot import exp

from tailrace.compiler import types
from tailrace.compiler.bind.expressions.intervals import interval_us
from tailrace.compiler.bind.expressions.names import WINDOW_PLACE, resolve
from tailrace.compiler.bind.expressions.scope import Field, Scope
from tailrace.compiler.bind.expressions.typing import to_scalar
from tailrace.compiler.bind.expressions.window_parts import WindowParts
from tailrace.compiler.bind.windows.calls import default_time, sole_window, window_calls
from tailrace.compiler.bind.windows.sessions import in_sessions
from tailrace.compiler.bind.windows.shapes import window_shape
from tailrace.compiler.bind.windows.times import closing_lag, named_time
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations import Extension, Project, Relation, by_fingerprint, pass_through
from tailrace.compiler.relations.windows import AssignWindows, Window, Windowing
from tailrace.compiler.scalars import Column, Scalar, cast, combine, digest
from tailrace.compiler.syntax.nodes import WindowTable, start_of
from tailrace.dataflow.times import FOREVER

__all__ = ["apply_window_calls", "as_timestamp", "bind_window_table", "interval_us"]


def bind_window_table(table: WindowTable, scope: Scope) -> Scope:
    """`TABLE(TUMBLE(...))` over the scope of its table."""
    at = start_of(table)
    time = named_time(table.args["time"], scope)
    window = window_shape(table.args["kind"], table.expressions, at)
    keys = [to_scalar(resolve(key, scope), "PARTITION BY") for key in table.args["partition"]]
    windowed = _assign(scope, time, window, keys, at)
    parts = windowed.window
    assert parts
    added = {"window_start": parts.start, "window_end": parts.end, "window_time": parts.time}
    # The columns of an earlier window give way, so that windows can cascade.
    kept = (each for each in scope.fields if each.name.lower() not in added)
    return replace(windowed, fields=(*kept, *(Field(name, part) for name, part in added.items())))


def apply_window_calls(clauses: Iterable[exp.Expr], scope: Scope) -> Scope:
    """Put the rows into the window that calls such as `tumble(...)` in these clauses ask for."""
    calls = window_calls(clauses)
    if not calls:
        return scope
    select, at = calls[0].find_ancestor(exp.Select), start_of(calls[0])
    assert select
    calls += window_calls(map(select.args.get, ("having", "qualify", "order")))
    called = sole_window(calls, scope)
    # As in Arroyo, asking for the window that the rows are already in means that window.
    shapes = [parts.windowing.window for parts in scope.windows]
    is_repeated = called.time is None and called.window.simplified() in shapes
    for call in calls:
        call.meta[WINDOW_PLACE] = shapes.index(called.window.simplified()) if is_repeated else 0
    if is_repeated:
        return scope
    if called.window.is_session and not select.args.get("group"):
        raise SqlError(
            "A session here needs GROUP BY, whose other keys say whose session it is.",
            at,
            "Group by it, or write FROM TABLE(SESSION(TABLE t PARTITION BY k, ...)).",
        )
    return _assign(scope, called.time or default_time(scope, at), called.window, None, at)


def as_timestamp(time: Scalar) -> Scalar:
    return cast(time, types.TIMESTAMP) if time.type == pa.date32() else time


def _assign(
    scope: Scope, written_time: Scalar, window: Window, keys: Sequence[Scalar] | None, at: int
) -> Scope:
    """`keys` partition a session. None leaves that to GROUP BY."""
    if scope.window:
        raise SqlError(
            "A window over rows that are already in windows is not supported.",
            at,
            "Aggregate by the first window, and put this one on the result's window_time.",
        )
    if window.zone and written_time.type == pa.date32():
        raise SqlError("A DATE is in no time zone.", at, "Leave the zone out.")
    columns = Extension(scope.relation)
    instant = cast(written_time, types.TIMESTAMPTZ) if window.zone else as_timestamp(written_time)
    time = columns.column_for(instant, next((each.name for each in instant.reads), "time"))
    partition = by_fingerprint(columns.column_for(key, "key") for key in keys or ())
    window = window.simplified()
    fingerprint = (time.fingerprint, window.fingerprint, *(key.fingerprint for key in partition))
    start, end = (
        Column(digest(name, *fingerprint), name, types.TIMESTAMP)
        for name in ("window_start", "window_end")
    )
    lag_us = closing_lag(scope, written_time, window)
    windowing = Windowing(window, time, start, end, lag_us or 0, tuple(partition))
    relation: Relation = columns.relation
    if window.is_session and keys is not None:
        return in_sessions(replace(scope, relation=relation), windowing, closes=lag_us is not None)
    if window.is_session:
        windowing = replace(windowing, partition=None)
    elif window.is_arithmetic:
        bounds = {start: _tumble(time, window, 0), end: _tumble(time, window, window.size_us)}
        relation = Project((relation,), pass_through(relation.columns) | bounds)
    else:
        relation = AssignWindows((relation,), windowing)
    end_lag_us = lag_us if lag_us in (None, FOREVER) else windowing.lag_us - 1
    return replace(scope, relation=relation, window=WindowParts(windowing, end_lag_us, at=at))


def _tumble(time: Column, window: Window, shift_us: int) -> Scalar:
    """The start of the window that holds `time`, plus a shift. DuckDB's % keeps a minus sign."""
    now, size = f"epoch_us({time.value.template})", window.size_us
    since_start = f"(({now} - {window.offset_us}) % {size} + {size}) % {size}"
    shift = f" + {shift_us}" if shift_us else ""
    return combine(f"make_timestamp({now} - {since_start}{shift})", types.TIMESTAMP, time.value)
