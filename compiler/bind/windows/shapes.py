"""Binds constant intervals, and a window's lengths, offset and time zone."""

import difflib
import re
from collections.abc import Sequence

import pyarrow as pa
from sqlglot import exp

from tailrace.compiler import limits
from tailrace.compiler.bind.expressions.typing import constant
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.windows import Window
from tailrace.compiler.syntax.nodes import WINDOW_LENGTHS, start_of, window_parameters
from tailrace.dataflow.kernels import zones
from tailrace.dataflow.times import DAY_US

_ZONE_PARAMETERS = ("time_zone", "timezone", "zone", "tz")
_LOOKS_LIKE_A_ZONE = re.compile(r"[A-Za-z].*|[+-]\d\d?(:\d\d)?|")


def window_shape(kind: str, arguments: Sequence[exp.Expr], at: int) -> Window:
    """Read the arguments of a TUMBLE, HOP, CUMULATE or SESSION, other than its table and time."""
    given = _by_name(kind, arguments, at)
    if kind == "session":
        gap_us = interval_us(given["gap"], "a session's gap")
        if gap_us <= 0:
            raise SqlError("A session's gap must be longer than zero.", start_of(given["gap"]))
        return Window(gap_us, gap_us, 0, is_session=True)
    names = WINDOW_LENGTHS[kind]
    lengths = [_length(given[name], name) for name in names]
    (slide_months, slide_us), (size_months, size_us) = lengths[0], lengths[-1]
    offset_months, offset_us = 0, 0
    if "offset" in given:
        offset_months, offset_us = _interval_parts(given["offset"], "a window's offset")
    if offset_months and not size_months:
        raise SqlError(
            "Only a window of months can have an offset in months.",
            start_of(given["offset"]),
            "Give it in days.",
        )
    if size_months:
        offset_months %= size_months if kind == "cumulate" else slide_months or 1
    else:
        offset_us %= size_us if kind == "cumulate" else slide_us
    window = Window(
        size_us,
        slide_us,
        offset_us,
        size_months,
        slide_months,
        offset_months,
        zone=_zone(given["time_zone"]) if "time_zone" in given else "",
        cumulates=kind == "cumulate" and lengths[0] != lengths[-1],
    )
    _check_slide(window, names[0], start_of(given[names[0]]))
    return window


def _by_name(kind: str, arguments: Sequence[exp.Expr], at: int) -> dict[str, exp.Expr]:
    lengths = WINDOW_LENGTHS[kind]
    allowed = lengths if kind == "session" else (*lengths, "offset", "time_zone")
    usage = f"It takes {window_parameters(kind)}. Write each length like INTERVAL '1' MINUTE."
    given: dict[str, exp.Expr] = {}
    for argument in arguments:
        if isinstance(argument, exp.Kwarg | exp.PropertyEQ):
            name, argument = argument.this.name.lower(), argument.expression
            name = "time_zone" if name in _ZONE_PARAMETERS else name
        elif missing := [each for each in lengths if each not in given]:
            name = missing[0]
        else:
            is_zone = argument.is_string and _LOOKS_LIKE_A_ZONE.fullmatch(argument.name)
            name = "time_zone" if is_zone else "offset"
        if name in given or name not in allowed:
            raise SqlError(
                f"This argument of {kind}(...) is unknown or repeated.", start_of(argument), usage
            )
        given[name] = argument
    if any(name not in given for name in lengths):
        raise SqlError(f"{kind}(...) has the wrong number of arguments.", at, usage)
    return given


def _length(written: exp.Expr, name: str) -> tuple[int, int]:
    months, length_us = _interval_parts(written, f"a window's {name}")
    if months and length_us:
        raise SqlError(
            f"A window's {name} cannot mix months with shorter units.",
            start_of(written),
            "Give it in whole months, or in days.",
        )
    if months + length_us <= 0:
        raise SqlError(f"A window's {name} must be longer than zero.", start_of(written))
    return months, length_us


def _zone(written: exp.Expr) -> str:
    value = constant(written, "a window's time zone")
    text = str(value.as_py())
    if value.type == pa.string() and (name := zones.canonical_name(text)):
        return name
    names = zones.zone_names()
    close = difflib.get_close_matches(text.lower(), names, n=1)
    raise SqlError(
        f"There is no time zone '{text}'.",
        start_of(written),
        f"Did you mean '{names[close[0]]}'?" if close else "Write 'Europe/Berlin' or '+05:30'.",
    )


def _check_slide(window: Window, name: str, at: int) -> None:
    if window.cumulates:
        whole = window.size_months if window.slide_months else window.size_us or DAY_US
        if not whole or whole % (window.slide_months or window.slide_us):
            raise SqlError(
                "A cumulating window's size must be a whole number of steps.",
                at,
                "Choose a step that divides it. Months take a step of months, or of up to a day.",
            )
    elif bool(window.size_months) != bool(window.slide_months):
        raise SqlError(
            "A window's slide and size must both be in months, or neither.",
            at,
            "Give both in days, or use CUMULATE for the month so far.",
        )
    size_us = window.size_us + window.size_months * 31 * DAY_US
    if window.slide_us and size_us > window.slide_us * limits.WINDOWS_PER_ROW:
        raise SqlError(
            f"Each row would be in more than {limits.WINDOWS_PER_ROW:,} windows.",
            at,
            f"Make the {name} longer or the size shorter.",
        )


def interval_us(written: exp.Expr, what: str) -> int:
    """The microseconds of a constant interval. Refuses months, which vary in length."""
    months, length_us = _interval_parts(written, what)
    if months:
        raise SqlError(
            f"{what.capitalize()} cannot be in months or years, which vary in length.",
            start_of(written),
            "Give it in days.",
        )
    return length_us


def _interval_parts(written: exp.Expr, what: str) -> tuple[int, int]:
    """The months and the microseconds of a constant interval."""
    value = constant(written, what)
    for part in written.find_all(exp.Interval):
        amount, unit = part.this.name, part.text("unit")
        # DuckDB would drop the fraction.
        if unit and not unit.endswith("SECOND") and re.fullmatch(r"-?\d*\.\d*[1-9]\d*", amount):
            raise SqlError(
                f"The number before {unit} must be whole.",
                start_of(written),
                f"Write INTERVAL '{amount} {unit.lower()}s'.",
            )
    if value.type == pa.string():
        value = constant(exp.Cast(this=written.copy(), to=exp.DataType.build("INTERVAL")), what)
    if not pa.types.is_interval(value.type) or not value.is_valid:
        raise SqlError(
            f"{what.capitalize()} must be an interval.",
            start_of(written),
            "Write one like INTERVAL '1' MINUTE.",
        )
    months, days, nanoseconds = value.as_py()
    length_us: int = days * DAY_US + nanoseconds // 1000
    if abs(length_us) + abs(months) * 30 * DAY_US > limits.WINDOW_DAYS * DAY_US:
        raise SqlError(
            f"{what.capitalize()} is longer than {limits.WINDOW_DAYS:,} days.", start_of(written)
        )
    return months, length_us
