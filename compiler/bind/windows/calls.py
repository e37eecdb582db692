"""Windows that are written as calls: Arroyo's `tumble(size)` and Flink's `TUMBLE(ts, size)`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import pyarrow as pa
from sqlglot import exp

from tailrace.compiler import types
from tailrace.compiler.bind.expressions.names import is_processing_time_call, is_window_call
from tailrace.compiler.bind.expressions.scope import Field, Scope
from tailrace.compiler.bind.windows.shapes import window_shape
from tailrace.compiler.bind.windows.times import check_event_time, named_time
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.windows import Window
from tailrace.compiler.scalars import Column, Scalar
from tailrace.compiler.syntax.nodes import start_of

_NAME_THE_COLUMN = "FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE))"


@dataclass(frozen=True)
class CalledWindow:
    """The window that a call describes, and its time argument if it has one."""

    window: Window
    time: Scalar | None
    """None if the call names no column."""


def window_calls(clauses: Iterable[exp.Expr | None]) -> list[exp.Expr]:
    return [
        node
        for clause in filter(None, clauses)
        for node in clause.dfs(prune=lambda each: isinstance(each, exp.Query))
        if is_window_call(node)
    ]


def sole_window(calls: list[exp.Expr], scope: Scope) -> CalledWindow:
    first = _called_window(calls[0], scope)
    for call in calls[1:]:
        called = _called_window(call, scope)
        if called.window != first.window or len({first.time, called.time} - {None}) > 1:
            raise SqlError(
                "A query can have only one window, and this differs from the first.",
                start_of(call),
                "Write a query for each, and join them with UNION ALL.",
            )
        first = replace(first, time=first.time or called.time)
    return first


def _called_window(call: exp.Expr, scope: Scope) -> CalledWindow:
    kind, arguments, time = call.name.lower().partition("_")[0], call.expressions, None
    for first in arguments[:1]:
        is_length = isinstance(first, exp.Interval | exp.Kwarg | exp.PropertyEQ)
        if is_processing_time_call(first) or (first.find(exp.Column) and not is_length):
            time, arguments = named_time(first, scope), arguments[1:]
    return CalledWindow(window_shape(kind, arguments, start_of(call)), time)


def default_time(scope: Scope, at: int) -> Scalar:
    """The time for a window that names none."""
    clock = scope.clock
    if scope.windows and clock.default not in clock.lags:
        return min((parts.time for parts in scope.windows), key=lambda t: scope.lag_of(t) is None)
    if clock.default:
        return clock.default.value
    if clock.arrival and any(each.value.column == clock.arrival for each in scope.fields):
        return clock.arrival.value
    check_event_time(scope, None, at)
    if column := sole_time(scope.fields):
        return column.value
    times = [each.name for each in scope.fields if types.is_time(each.value.type)]
    raise SqlError(
        f"It is not clear which column this window is on: {' or '.join(times)}."
        if times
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
