"""Which times a window can be on, and how long it must wait for them."""

import math

from sqlglot import exp

from tailrace.compiler import types
from tailrace.compiler.bind.expressions.names import resolve, scalar_of
from tailrace.compiler.bind.expressions.scope import Scope
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.processing_time import is_unnested
from tailrace.compiler.relations.windows import Window
from tailrace.compiler.scalars import Scalar
from tailrace.compiler.syntax.nodes import start_of
from tailrace.dataflow.times import FOREVER

_DECLARE_WATERMARK = "Add WATERMARK FOR ts AS ts - INTERVAL '5' SECOND to its columns."
_GIVE_THE_ZONE = "For local time, end the window's arguments with a zone such as 'Europe/Berlin'."
_SECOND_US = 1_000_000


def named_time(written: exp.Expr, scope: Scope) -> Scalar:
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
    check_event_time(scope, time, start_of(written))
    return time


def check_event_time(scope: Scope, time: Scalar | None, at: int) -> None:
    if scope.clock.any_column or scope.clock.is_derived or _lag_of(scope, time) is not None:
        return
    if not scope.clock.default:
        raise SqlError(
            "These rows have no watermark, so no window over them would ever close.",
            at,
            f"Each table that they come from needs an event time. {_DECLARE_WATERMARK}",
        )
    visible = [each.name for each in scope.fields if scope.lag_of(each.value) is not None]
    advice = (
        f"Use '{visible[0]}', or declare the WATERMARK on the column that you want."
        if visible
        else f"Select the table's event time ('{scope.clock.default.name}') unchanged and use it, "
        "or declare a WATERMARK on the column that you want."
    )
    raise SqlError(
        "A window must be on the event time, which the watermark follows.",
        at,
        f"{advice} {_GIVE_THE_ZONE}",
    )


def _lag_of(scope: Scope, time: Scalar | None) -> int | None:
    """The items of a record's array share its watermark, so their times need a delay to match."""
    lag_us, clock = scope.lag_of(time), scope.clock
    if lag_us is None and time and time.column and clock.default and not clock.is_derived:
        is_followed = scope.lag_of(clock.default.value) == 0
        return 0 if is_followed and is_unnested(scope.relation, time.column) else None
    return lag_us


def closing_lag(scope: Scope, time: Scalar, window: Window) -> int | None:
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
