"""Finds the aggregates that need only a few places of their group's sorted values."""

import re
from fractions import Fraction

import pyarrow as pa
from sqlglot import exp

from tailrace.compiler.bind.expressions.calls import Call

# DuckDB takes such a literal as a DECIMAL, and so finds a discrete quantile's place exactly.
_FRACTION = re.compile(r"0?\.\d{1,6}|[01](\.0*)?")


def quantiles_of(call: Call, kind: pa.DataType) -> frozenset[Fraction]:
    """The quantiles that a call asks of values of this type, or none if it needs every value."""
    if call.name == "median":
        return frozenset([Fraction(1, 2)])
    if call.name not in ("quantile_cont", "quantile_disc", "approx_quantile"):
        return frozenset()
    asked = call.arguments[1]
    literals = asked.expressions if isinstance(asked, exp.Array) else [asked]
    if not all(each.is_number and _FRACTION.fullmatch(each.sql()) for each in literals):
        return frozenset()
    quantiles = frozenset(Fraction(each.sql()) for each in literals)
    # DuckDB truncates a decimal or a time that lies between two values. Unless a double holds the
    # fraction exactly, the last digit then depends on the length of the list.
    is_rounded = call.name == "quantile_cont" and not (
        pa.types.is_integer(kind) or pa.types.is_floating(kind)
    )
    return frozenset() if is_rounded and any(q != float(q) for q in quantiles) else quantiles
