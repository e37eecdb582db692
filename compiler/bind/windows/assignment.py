"""Assigns rows to windows, and checks that the watermark will close those windows.

A window is written as a table function, `TABLE(TUMBLE(...))`, or as a call in SELECT or GROUP BY:
Flink's `TUMBLE(ts, size)` or Arroyo's `tumble(size)`.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import pyarrow as pa
from sqlglot import exp

from tailrace.compiler.bind.expressions.names import (
    WINDOW_PLACE,
    is_processing_time_call,
    is_window_call,
    resolve,
    scalar_of,
)
from tailrace.compiler.bind.expressions.scope import Field, Scope, WindowParts
from tailrace.compiler.bind.expressions.typing import to_scalar
from tailrace.compiler.bind.windows.sessions import in_sessions
from tailrace.compiler.bind.windows.shapes import window_shape
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.base import Relation, by_fingerprint
from tailrace.compiler.relations.processing_time import is_unnested
from tailrace.compiler.relations.stateless import Extension, Project, pass_through
from tailrace.compiler.relations.windows import AssignWindows, Window, Windowing
from tailrace.compiler.scalars import Column, Scalar, cast, combine, digest, types
from tailrace.compiler.syntax.nodes import WindowTable, start_of
from tailrace.dataflow.times import FOREVER

_NAME_THE_COLUMN = "FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE))"
_DECLARE_WATERMARK = "Add WATERMARK FOR ts AS ts - INTERVAL '5' SECOND to its columns."
_GIVE_THE_ZONE = "For local time, end the window's arguments with a zone such as 'Europe/Berlin'."
_SECOND_US = 1_000_000


def bind_window_table(table: WindowTable, scope: Scope) -> Scope:
    """Bind `TABLE(TUMBLE(...))` or the like, over the scope of its table."""
    at = start_of(table)
    time = _named_time(table.args["time"], scope)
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
    calls = _window_calls(clauses)
    if not calls:
        return scope
    select, at = calls[0].find_ancestor(exp.Select), start_of(calls[0])
    assert select
    calls += _window_calls(map(select.args.get, ("having", "qualify", "order")))
    window, time = _sole_window(calls, scope)
    # As in Arroyo, asking for the window that the rows are already in means that window.
    shapes = [parts.windowing.window for parts in scope.windows]
    is_repeated = time is None and window.simplified() in shapes
    for call in calls:
        call.meta[WINDOW_PLACE] = shapes.index(window.simplified()) if is_repeated else 0
    if is_repeated:
        return scope
    if window.is_session and not select.args.get("group"):
        raise SqlError(
            "session(...) needs GROUP BY, whose other keys partition the sessions.",
            at,
            "Group by it, or write FROM TABLE(SESSION(TABLE t PARTITION BY k, ...)).",
        )
    return _assign(scope, time or _default_time(scope, at), window, None, at)


def as_timestamp(time: Scalar) -> Scalar:
    """Cast a DATE to TIMESTAMP, and leave any other time as it is."""
    return cast(time, types.TIMESTAMP) if time.type == pa.date32() else time


def _assign(
    scope: Scope, written_time: Scalar, window: Window, keys: Sequence[Scalar] | None, at: int
) -> Scope:
    """Add each row's window bounds. `keys` partition a session, or if None, GROUP BY does."""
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
    lag_us = _closing_lag(scope, written_time, window)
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


def _window_calls(clauses: Iterable[exp.Expr | None]) -> list[exp.Expr]:
    return [
        node
        for clause in filter(None, clauses)
        for node in clause.dfs(prune=lambda each: isinstance(each, exp.Query))
        if is_window_call(node)
    ]


def _sole_window(calls: list[exp.Expr], scope: Scope) -> tuple[Window, Scalar | None]:
    """The window that all the calls describe, and its time if any of them names one."""
    window, time = _called_window(calls[0], scope)
    for call in calls[1:]:
        other, other_time = _called_window(call, scope)
        if other != window or len({time, other_time} - {None}) > 1:
            raise SqlError(
                "A query can have only one window, and this differs from the first.",
                start_of(call),
                "Write a query for each, and join them with UNION ALL.",
            )
        time = time or other_time
    return window, time


def _called_window(call: exp.Expr, scope: Scope) -> tuple[Window, Scalar | None]:
    kind, arguments, time = call.name.lower().partition("_")[0], call.expressions, None
    for first in arguments[:1]:
        is_length = isinstance(first, exp.Interval | exp.Kwarg | exp.PropertyEQ)
        if is_processing_time_call(first) or (first.find(exp.Column) and not is_length):
            time, arguments = _named_time(first, scope), arguments[1:]
    return window_shape(kind, arguments, start_of(call)), time


def _default_time(scope: Scope, at: int) -> Scalar:
    """The time for a window that names none."""
    times = scope.times
    if scope.windows and times.default not in times.lags:
        return min((parts.time for parts in scope.windows), key=lambda t: scope.lag_of(t) is None)
    if times.default:
        return times.default.value
    if times.arrival and any(each.value.column == times.arrival for each in scope.fields):
        return times.arrival.value
    _check_event_time(scope, None, at)
    if column := sole_time(scope.fields):
        return column.value
    names = [each.name for each in scope.fields if types.is_time(each.value.type)]
    raise SqlError(
        f"It is not clear which column this window is on: {' or '.join(names)}."
        if names
        else "There is no TIMESTAMP or DATE column for this window to be on.",
        at,
        f"Declare a WATERMARK FOR the table's time column, or name it with {_NAME_THE_COLUMN}.",
    )


def sole_time(fields: Iterable[Field]) -> Column | None:
    """The only timestamp column, or with none of those, the only date."""
    times = {
        each.value.column for each in fields if each.value.column and types.is_time(each.value.type)
    }
    candidates = {column for column in times if column.type != pa.date32()} or times
    return candidates.pop() if len(candidates) == 1 else None


def _named_time(written: exp.Expr, scope: Scope) -> Scalar:
    time = scalar_of(resolve(written, scope))
    if time is None or not types.is_time(time.type):
        found = f"is {types.sql_name(time.type)}" if time else "is not a column"
        raise SqlError(
            f"A window needs a TIMESTAMP or DATE column, but this {found}.",
            start_of(written),
            _GIVE_THE_ZONE
            if written.find(exp.AtTimeZone)
            else "Compute one among the table's columns, as in ts AS to_timestamp(seconds).",
        )
    _check_event_time(scope, time, start_of(written))
    return time


def _check_event_time(scope: Scope, time: Scalar | None, at: int) -> None:
    if scope.times.any_column or scope.times.is_derived or _lag_of(scope, time) is not None:
        return
    if not scope.times.default:
        raise SqlError(
            "These rows have no watermark, so no window over them would ever close.",
            at,
            f"Each table that they come from needs an event time. {_DECLARE_WATERMARK}",
        )
    visible = [each.name for each in scope.fields if scope.lag_of(each.value) is not None]
    advice = (
        f"Use '{visible[0]}', or declare the WATERMARK on the column that you want."
        if visible
        else f"Select the table's event time ('{scope.times.default.name}') unchanged and use it, "
        "or declare a WATERMARK on the column that you want."
    )
    raise SqlError(
        "A window must be on the event time, which the watermark follows.",
        at,
        f"{advice} {_GIVE_THE_ZONE}",
    )


def _lag_of(scope: Scope, time: Scalar | None) -> int | None:
    """The items of a record's array share its watermark, so their times need a delay to match."""
    lag_us, times = scope.lag_of(time), scope.times
    if lag_us is None and time and time.column and times.default and not times.is_derived:
        is_followed = scope.lag_of(times.default.value) == 0
        return 0 if is_followed and is_unnested(scope.relation, time.column) else None
    return lag_us


def _closing_lag(scope: Scope, time: Scalar, window: Window) -> int | None:
    """How far the watermark must pass a window's end. None if it closes no window on this time.

    The bounds of earlier windows take only certain values. So the wait is for the last of those
    before the end, and not for the microsecond before it.
    """
    lag_us, parts = _lag_of(scope, time), scope.window_of(time)
    if lag_us is None or lag_us == FOREVER or lag_us <= 0 or not parts or parts.lag_us is None:
        return lag_us
    inner = parts.windowing.window
    if inner.is_session or window.is_session:
        return lag_us
    if time == parts.start and window.is_made_of(inner):
        return parts.lag_us + 1
    spacing_us = math.gcd(inner.pane_us, window.pane_us)
    if inner.zone or window.zone:
        spacing_us = math.gcd(spacing_us, _SECOND_US)
    phase_us = inner.offset_us - (parts.TIME_BEFORE_END_US if time == parts.time else 0)
    margin_us = (window.offset_us - phase_us) % spacing_us or spacing_us
    return max(lag_us + 1 - margin_us, 0)
