"""Spells each SQL aggregate with the four accumulators that workers keep."""

from typing import Literal

import pyarrow as pa
from sqlglot import exp

from tailrace.compiler import types
from tailrace.compiler.bind.expressions import to_predicate, to_scalar
from tailrace.compiler.errors import Mistake
from tailrace.compiler.relations import Accumulator, Extension
from tailrace.compiler.scalars import Column, Scalar, cast, combine, digest, storable
from tailrace.compiler.syntax.nodes import start_of

_SUPPORTED = ("count", "sum", "min", "max", "avg", "count_if")
_SYNONYMS = {"mean": "avg", "countif": "count_if", "count_star": "count"}
_TRUE = Scalar("TRUE", pa.bool_())


class Aggregates:
    """Collects the accumulators of one GROUP BY, and adds their arguments to its input."""

    def __init__(self, arguments: Extension, groups: str) -> None:
        """`groups` is a digest of the rows and how they are grouped."""
        self._arguments = arguments
        self._groups = groups
        self.accumulators: dict[Column, Accumulator] = {}

    def result(self, node: exp.Expr) -> Scalar:
        """The value of a resolved call, with its FILTER, in terms of accumulators."""
        call = node.this if isinstance(node, exp.Filter) else node
        name = _SYNONYMS.get(call.name, call.name)
        if name not in _SUPPORTED:
            raise Mistake(
                f"The aggregate {call.name} is not supported.",
                start_of(node),
                "The aggregates are COUNT, SUM, MIN, MAX, AVG and COUNT_IF.",
            )
        argument, distinct = _argument(name, call)
        if isinstance(node, exp.Filter):
            condition = to_predicate(node.expression.this, "FILTER")
            kept = argument or _TRUE
            template = f"CASE WHEN {condition.template} THEN {kept.template} END"
            argument = combine(template, kept.type, condition, kept)
        if argument is None:
            return self._add("count", None, pa.int64())

        if name == "sum" and argument.type == pa.bool_():
            argument = cast(argument, pa.int8())
        column = self._arguments.column_for(argument, f"{name}_argument")
        if name == "count":
            return self._add("count", column, pa.int64(), distinct)
        if name in ("min", "max"):
            return self._add("min" if name == "min" else "max", column, column.type)
        total = self._add("sum", column, _sum_type(name, column.type, start_of(call)), distinct)
        if name == "avg":
            return _mean(total, self._add("count", column, pa.int64(), distinct))
        narrow = pa.types.is_integer(column.type) and column.type != pa.uint64()
        return cast(total, pa.int64()) if narrow else total

    def _add(
        self,
        function: Literal["count", "sum", "min", "max"],
        argument: Column | None,
        result_type: pa.DataType,
        distinct: bool = False,
    ) -> Scalar:
        meaning = digest(function, self._groups, argument and argument.meaning, distinct)
        named = argument and not argument.name.endswith("_argument")
        name = f"{function}_{argument.name}" if argument and named else function
        output = Column(meaning, name, result_type)
        self.accumulators.setdefault(output, Accumulator(function, argument, output, distinct))
        return output.value


def _argument(name: str, call: exp.Expr) -> tuple[Scalar | None, bool]:
    """What a call aggregates (None for every row), and whether only its distinct values."""
    arguments = call.expressions
    distinct = bool(arguments) and isinstance(arguments[0], exp.Distinct)
    if distinct:
        arguments = [*arguments[0].expressions, *arguments[1:]]
    elif name == "count" and (
        not arguments or (len(arguments) == 1 and isinstance(arguments[0], exp.Star | exp.Literal))
    ):
        return None, False
    if len(arguments) != 1:
        advice = "For distinct combinations, write count(DISTINCT (a, b))." if distinct else ""
        raise Mistake(f"{name.upper()} takes one argument.", start_of(call), advice)
    if name == "count_if":
        # A sum, not a count: as in DuckDB, it is NULL where every condition is.
        return cast(to_predicate(arguments[0], "COUNT_IF"), pa.int8()), distinct
    return storable(to_scalar(arguments[0], "another aggregate")), distinct


def _sum_type(name: str, argument: pa.DataType, at: int) -> pa.DataType:
    if pa.types.is_integer(argument):
        return types.WIDE_INTEGER
    if pa.types.is_decimal(argument):
        return pa.decimal128(38, argument.scale)
    if pa.types.is_floating(argument):
        return pa.float64()
    raise Mistake(
        f"{name.upper()} needs a number, but this is {types.sql_name(argument)}.",
        at,
        "Cast it to a number, or use epoch(...) for a time or interval.",
    )


def _mean(total: Scalar, count: Scalar) -> Scalar:
    dividend, divisor = cast(total, pa.float64()).template, f"nullif({count.template}, 0)"
    if pa.types.is_decimal(total.type) and (scale := total.type.scale):
        # Dividing whole numbers rounds once, as DuckDB's AVG does.
        dividend, divisor = f"round({dividend} * 1e{scale})", f"({divisor} * 1e{scale})"
    return combine(f"{dividend} / {divisor}", pa.float64(), total, count)
