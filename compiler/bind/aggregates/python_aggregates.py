"""Spells a Python aggregate as a call on the results of list(...)."""

from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa

from tailrace.compiler import types, udfs
from tailrace.compiler.bind.expressions.calls import Call
from tailrace.compiler.bind.expressions.names import bound
from tailrace.compiler.bind.expressions.python_calls import (
    fitted,
    fitted_type,
    parameters_for,
    python_call,
)
from tailrace.compiler.bind.expressions.typing import to_scalar
from tailrace.compiler.errors import SqlError
from tailrace.compiler.scalars import LAMBDA_PREFIX, Scalar, cast, combine, storable
from tailrace.compiler.syntax.nodes import start_of
from tailrace.protos.udf_pb2 import PythonShape

_GROUP, _ROW = f"{LAMBDA_PREFIX}group", f"{LAMBDA_PREFIX}group_row"
_ANY_VALUE = PythonShape(kind="any", is_optional=True)


def python_aggregate(call: Call, aggregate: Callable[[Call], Scalar]) -> Scalar | None:
    """None if the call is of another aggregate. `aggregate` computes one that is built in."""
    if not (udf := udfs.called(call.name)):
        return None
    parameters = parameters_for(udf, call.arguments, call.at)
    values = [to_scalar(each, "another aggregate") for each in call.arguments]
    arguments: dict[int, Scalar] = {}
    items: dict[int, PythonShape] = {}
    for place, (parameter, value) in enumerate(zip(parameters, values, strict=True)):
        if parameter.kind in ("list", "arrow"):
            items[place] = parameter.members[0] if parameter.members else _ANY_VALUE
        elif value.reads or value.volatile:
            raise SqlError(
                f"'{parameter.name}' of {udf.name} is not a list, so it takes a constant.",
                start_of(call.arguments[place]),
            )
        else:
            arguments[place] = fitted(udf, parameter, value, call.arguments[place])
    if not items:
        raise SqlError(f"{udf.name} needs a column to aggregate.", call.at)

    row = _row_of([storable(values[place]) for place in items])
    leaf = bound(row, call.arguments[0])
    rows = aggregate(replace(call, name="list", arguments=[leaf]))
    members = {p: _ROW if len(items) == 1 else f"{_ROW}.m{n}" for n, p in enumerate(items)}
    listed = rows.operand
    if tests := [f"{members[p]} IS NOT NULL" for p, item in items.items() if not item.is_optional]:
        listed = f"list_filter({listed}, lambda {_ROW}: {' AND '.join(tests)})"
    for place, item in items.items():
        value, at = storable(values[place]), start_of(call.arguments[place])
        kind = fitted_type(udf, parameters[place].name, item, value, at)
        member = cast(Scalar(members[place], value.type), kind).template
        column = f"list_transform({_GROUP}, lambda {_ROW}: {member})"
        # An empty group gives NULL. The outer lambda names its rows, to sort them only once.
        unless_empty = f"lambda {_GROUP}: CASE WHEN len({_GROUP}) > 0 THEN {column} END"
        template = f"list_transform([{listed}], {unless_empty})[1]"
        arguments[place] = combine(template, pa.list_(kind), rows)
    return python_call(udf, [arguments[place] for place in sorted(arguments)], call.at)


def _row_of(values: list[Scalar]) -> Scalar:
    if len(values) == 1:
        return values[0]
    members = ", ".join(f"'m{place}': {each.template}" for place, each in enumerate(values))
    kind = pa.struct((f"m{place}", each.type) for place, each in enumerate(values))
    return combine(f"CAST({{{members}}} AS {types.sql_name(kind)})", kind, *values)
