"""Constant lengths of time."""

import re

import pyarrow as pa
from sqlglot import exp

from tailrace.compiler import limits
from tailrace.compiler.bind.expressions.typing import constant
from tailrace.compiler.errors import SqlError
from tailrace.compiler.syntax.nodes import start_of
from tailrace.dataflow.times import DAY_US


def interval_us(written: exp.Expr, what: str) -> int:
    months, length_us = interval_parts(written, what)
    if months:
        raise SqlError(
            f"{what.capitalize()} cannot be in months or years, which vary in length.",
            start_of(written),
            "Give it in days.",
        )
    return length_us


def interval_parts(written: exp.Expr, what: str) -> tuple[int, int]:
    """Months, and microseconds."""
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
