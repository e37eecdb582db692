"""Tumbling and hopping windows, in Flink's spelling and Arroyo's."""

import re
from collections.abc import Iterable
from dataclasses import replace

import pyarrow as pa
from sqlglot import exp

from tailrace.compiler import limits, types
from tailrace.compiler.bind.expressions import constant
from tailrace.compiler.bind.names import is_window_call, resolve, scalar_of
from tailrace.compiler.bind.scope import Field, Scope
from tailrace.compiler.bind.window_parts import WindowParts
from tailrace.compiler.errors import Mistake
from tailrace.compiler.relations import Extension, Project, Relation, pass_through
from tailrace.compiler.relations.windows import AssignWindows, Window, Windowing
from tailrace.compiler.scalars import Column, Scalar, cast, combine, digest
from tailrace.compiler.syntax.nodes import WindowTable, start_of
from tailrace.dataflow.times import FOREVER

_DAY_US = 86_400_000_000
_DECLARE_WATERMARK = "Add WATERMARK FOR ts AS ts - INTERVAL '5' SECOND to its columns."
_NAME_THE_COLUMN = "FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE))"


def interval_us(written: exp.Expr, what: str) -> int:
    value = constant(written, what)
    for part in written.find_all(exp.Interval):
        amount, unit = part.this.name, part.text("unit")
        # DuckDB would drop the fraction.
        if unit and not unit.endswith("SECOND") and re.fullmatch(r"-?\d*\.\d*[1-9]\d*", amount):
            raise Mistake(
                f"The number before {unit} must be whole.",
                start_of(written),
                f"Write INTERVAL '{amount} {unit.lower()}s'.",
            )
    if value.type == pa.string():
        value = constant(exp.Cast(this=written.copy(), to=exp.DataType.build("INTERVAL")), what)
    if not pa.types.is_interval(value.type) or not value.is_valid:
        raise Mistake(
            f"{what.capitalize()} must be an interval.",
            start_of(written),
            "Write one like INTERVAL '1' MINUTE.",
        )
    months, days, nanoseconds = value.as_py()
    if months:
        raise Mistake(
            f"{what.capitalize()} cannot be in months or years, which vary in length.",
            start_of(written),
            "Give it in days.",
        )
    length_us: int = days * _DAY_US + nanoseconds // 1000
    if abs(length_us) > limits.WINDOW_DAYS * _DAY_US:
        raise Mistake(
            f"{what.capitalize()} is longer than {limits.WINDOW_DAYS:,} days.", start_of(written)
        )
    return length_us


def bind_window_table(table: WindowTable, scope: Scope) -> Scope:
    """`TABLE(TUMBLE(...))` over the scope of its table."""
    _check_not_windowed(scope, start_of(table))
    written = table.args["time"]
    time = scalar_of(resolve(written, scope))
    if time is None or not types.is_time(time.type):
        found = f"is {types.sql_name(time.type)}" if time else "is not a column"
        raise Mistake(
            f"A window needs a TIMESTAMP or DATE column, but this {found}.",
            start_of(written),
            "Compute one among the table's columns, as in ts AS to_timestamp(seconds).",
        )
    _check_event_time(scope, time, start_of(written))
    windowed = _assign(scope, time, _window(table.args["kind"], table.expressions))
    parts = windowed.window
    assert parts
    added = {"window_start": parts.start, "window_end": parts.end, "window_time": parts.time}
    for name in added:
        if scope.find(name, start_of(table)):
            raise Mistake(
                f"The window adds a column '{name}', but its table already has one.",
                start_of(table),
                "Rename that column in a view.",
            )
    fields = (*scope.fields, *(Field(name, value) for name, value in added.items()))
    return replace(windowed, fields=fields)


def apply_window_calls(clauses: Iterable[exp.Expr], scope: Scope) -> Scope:
    """Put the rows into the window that `tumble(...)` or `hop(...)` in these clauses asks for."""
    calls = [
        node
        for clause in clauses
        for node in clause.dfs(prune=_is_subquery)
        if is_window_call(node)
    ]
    if not calls:
        return scope
    window, at = _called_window(calls[0]), start_of(calls[0])
    for call in calls:
        if _called_window(call) != window:
            raise Mistake(
                "A query can have only one window, and this differs from the first.",
                start_of(call),
                "Write a query for each, and join them with UNION ALL.",
            )
        call.meta["applied"] = True
    _check_not_windowed(scope, at)
    return _assign(scope, _default_time(scope, at).value, window)


def _is_subquery(node: exp.Expr) -> bool:
    return isinstance(node, exp.Query)


def _called_window(call: exp.Expr) -> Window:
    kind, arguments = call.name.lower(), call.expressions
    lengths = ["size"] if kind == "tumble" else ["slide", "size"]
    if arguments and isinstance(arguments[0], exp.Column):
        raise Mistake(
            f"{kind}(...) takes no column here.",
            start_of(arguments[0]),
            f"Write {kind}({', '.join(lengths)}), or name the column with {_NAME_THE_COLUMN}.",
        )
    if len(arguments) - len(lengths) not in (0, 1):
        raise Mistake(
            f"{kind}(...) has the wrong number of arguments.",
            start_of(call),
            f"Write {kind}({', '.join(lengths)} [, offset]), each like INTERVAL '1' MINUTE.",
        )
    return _window(kind, arguments)


def _window(kind: str, intervals: list[exp.Expr]) -> Window:
    names = ["size"] if kind == "tumble" else ["slide", "size"]
    lengths = []
    for name, written in zip(names, intervals, strict=False):
        lengths.append(interval_us(written, f"a window's {name}"))
        if lengths[-1] <= 0:
            raise Mistake(f"A window's {name} must be longer than zero.", start_of(written))
    slide_us, size_us = lengths[0], lengths[-1]
    if size_us > slide_us * limits.WINDOWS_PER_ROW:
        raise Mistake(
            f"Each row would be in more than {limits.WINDOWS_PER_ROW:,} windows.",
            start_of(intervals[0]),
            "Make the slide longer or the size shorter.",
        )
    has_offset = len(intervals) > len(names)
    offset_us = interval_us(intervals[-1], "a window's offset") if has_offset else 0
    return Window(size_us, slide_us, offset_us % slide_us)


def _check_not_windowed(scope: Scope, at: int) -> None:
    if scope.window:
        raise Mistake(
            "A window over rows that are already in windows is not supported.",
            at,
            "Aggregate by the first window, and put this one on the result's window_time.",
        )


def _check_event_time(scope: Scope, time: Scalar | None, at: int) -> None:
    if scope.clock.any_column or scope.clock.is_derived or scope.lag_of(time) is not None:
        return
    if not scope.clock.default:
        raise Mistake(
            "These rows have no watermark, so no window over them would ever close.",
            at,
            f"Each table that they come from needs an event time. {_DECLARE_WATERMARK}",
        )
    visible = [each.name for each in scope.fields if scope.lag_of(each.value) is not None]
    raise Mistake(
        "A window must be on the event time, which the watermark follows.",
        at,
        f"Use '{visible[0]}', or declare the WATERMARK on the column that you want."
        if visible
        else f"Select the table's event time ('{scope.clock.default.name}') unchanged and use it, "
        "or declare a WATERMARK on the column that you want.",
    )


def sole_time(fields: Iterable[Field]) -> Column | None:
    """The only timestamp column, or with none of those, the only date."""
    times = {
        each.value.column for each in fields if each.value.column and types.is_time(each.value.type)
    }
    candidates = {column for column in times if column.type != pa.date32()} or times
    return candidates.pop() if len(candidates) == 1 else None


def _default_time(scope: Scope, at: int) -> Column:
    if scope.clock.default:
        return scope.clock.default
    _check_event_time(scope, None, at)
    if column := sole_time(scope.fields):
        return column
    times = [each.name for each in scope.fields if types.is_time(each.value.type)]
    raise Mistake(
        f"It is not clear which column this window is on: {' or '.join(times)}."
        if times
        else "There is no TIMESTAMP or DATE column for this window to be on.",
        at,
        f"Declare a WATERMARK FOR the table's time column, or name it with {_NAME_THE_COLUMN}.",
    )


def as_timestamp(time: Scalar) -> Scalar:
    return cast(time, types.TIMESTAMP) if time.type == pa.date32() else time


def _assign(scope: Scope, written_time: Scalar, window: Window) -> Scope:
    timed = Extension(scope.relation)
    time = timed.column_for(as_timestamp(written_time), written_time.reads[0].name)
    start, end = (
        Column(digest(name, time.meaning, window.meaning), name, types.TIMESTAMP)
        for name in ("window_start", "window_end")
    )
    lag_us = scope.lag_of(written_time)
    windowing = Windowing(window, time, start, end, lag_us or 0)
    relation: Relation
    if window.tumbles:
        bounds = {start: _tumble(time, window, 0), end: _tumble(time, window, window.size_us)}
        relation = Project((timed.relation,), pass_through(timed.relation.columns) | bounds)
    else:
        relation = AssignWindows((timed.relation,), windowing)
    return replace(
        scope,
        relation=relation,
        window=WindowParts(
            windowing, lag_us if lag_us in (None, FOREVER) else windowing.lag_us - 1
        ),
    )


def _tumble(time: Column, window: Window, shift_us: int) -> Scalar:
    """The start of the window that holds `time`, plus a shift. DuckDB's % keeps a minus sign."""
    now, size = f"epoch_us({time.value.template})", window.size_us
    since_start = f"(({now} - {window.offset_us}) % {size} + {size}) % {size}"
    shift = f" + {shift_us}" if shift_us else ""
    return combine(f"make_timestamp({now} - {since_start}{shift})", types.TIMESTAMP, time.value)
