"""Checks the arguments of a call to a Python function against its annotations."""

from collections.abc import Sequence

import pyarrow as pa
from sqlglot import exp

from tailrace.compiler.errors import SqlError
from tailrace.compiler.scalars import Scalar, cast, combine, storable, templates, types
from tailrace.compiler.scalars.udfs import Udf
from tailrace.compiler.syntax.nodes import start_of
from tailrace.dataflow.udfs.annotations import PLAIN_TYPES
from tailrace.protos.udf_pb2 import PythonShape

_USUAL_TYPES = {kind.__name__: arrow_type for kind, arrow_type in PLAIN_TYPES.items()}
_TIMES = ("datetime", "date", "time")


def parameters_for(udf: Udf, arguments: Sequence[exp.Expr], at: int) -> list[PythonShape]:
    """The UDF's parameter for each argument. Refuses a wrong number of arguments."""
    signature, count = udf.signature, len(arguments)
    declared, least = list(signature.parameters), signature.required_count
    for argument in arguments:
        if isinstance(argument, exp.PropertyEQ | exp.Kwarg):
            raise SqlError(f"{udf.name} takes no named arguments.", start_of(argument))
    if count < least or (count > len(declared) and not signature.is_variadic):
        counts = f"{least} to {len(declared)}" if least < len(declared) else str(least)
        counts = f"at least {least}" if signature.is_variadic else counts
        raise SqlError(
            f"{udf.name} takes {counts} argument{'s' * (counts != '1')}, but is given {count}.",
            at,
            _definition(udf),
        )
    return [declared[min(place, len(declared) - 1)] for place in range(count)]


def coerced_type(udf: Udf, name: str, shape: PythonShape, value: Scalar, at: int) -> pa.DataType:
    """The type to cast an argument to for the parameter `name`. Refuses one that does not fit."""
    if (kind := _fit(shape, value.type)) is None:
        raise SqlError(
            f"{udf.name} takes {_spelled(shape)} for '{name}', but this is "
            f"{types.sql_name(value.type)}.",
            at,
            f"CAST it, or change the annotation. {_definition(udf)}",
        )
    return kind


def coerced(udf: Udf, parameter: PythonShape, value: Scalar, written: exp.Expr) -> Scalar:
    """Cast an argument to the type that its parameter is annotated with."""
    if written.is_string and parameter.kind in _TIMES:
        return cast(value, _USUAL_TYPES[parameter.kind])
    kind = coerced_type(udf, parameter.name, parameter, value, start_of(written))
    return storable(cast(value, kind))


def python_call(udf: Udf, arguments: Sequence[Scalar], at: int) -> Scalar:
    """The scalar for a call of a UDF. `lift_python_calls` later makes it an operator."""
    call = templates.call_template(udf.name, [each.operand for each in arguments])
    udf.calls[call] = at
    # The cast puts the type into the names of any state that the result reaches.
    template = f"CAST({call} AS {types.sql_name(udf.result_type)})"
    return combine(template, udf.result_type, *arguments)


def _fit(shape: PythonShape, given: pa.DataType) -> pa.DataType | None:
    is_null, is_integer = pa.types.is_null(given), pa.types.is_integer(given)
    match shape.kind:
        case "any" | "arrow":
            return given
        case _ if is_null:
            return _USUAL_TYPES.get(shape.kind, given)
        case "int" if is_integer or given == types.WIDE_INTEGER:
            return given if is_integer else pa.int64()
        case "float" if is_integer or pa.types.is_floating(given) or pa.types.is_decimal(given):
            return pa.float64()
        case "Decimal" if is_integer or pa.types.is_decimal(given):
            return types.WIDE_INTEGER if is_integer else given
        case "datetime" if types.is_time(given):
            return types.TIMESTAMP if given == pa.date32() else given
        case "json" if given == pa.string() or isinstance(given, pa.StructType | pa.MapType):
            return given
        case "list" if pa.types.is_list(given):
            item = _fit(shape.members[0], given.value_type)
            return None if item is None else given if item == given.value_type else pa.list_(item)
        case "map" if pa.types.is_map(given):
            key, item = map(_fit, shape.members, (given.key_type, given.item_type))
            return None if key is None or item is None else pa.map_(key, item)
        case "struct" if pa.types.is_struct(given):
            return _fit_members(shape, {member.name.lower(): member.type for member in given})
    return given if given == _USUAL_TYPES.get(shape.kind) else None


def _fit_members(shape: PythonShape, given: dict[str, pa.DataType]) -> pa.DataType | None:
    fields = []
    for member in shape.members:
        name = member.name.lower()
        if name not in given or (kind := _fit(member, given[name])) is None:
            return None
        fields.append((member.name, kind))
    return pa.struct(fields)


def _spelled(shape: PythonShape) -> str:
    members = ", ".join(f"{m.name}: " * bool(m.name) + _spelled(m) for m in shape.members)
    if shape.kind == "struct":
        return f"{{{members}}}"
    kind = {"map": "dict", "json": "dict", "arrow": "pa.Array"}.get(shape.kind, shape.kind)
    return f"{kind}[{members}]" if members else kind


def _definition(udf: Udf) -> str:
    listed = ", ".join(f"{each.name}: {_spelled(each)}" for each in udf.signature.parameters)
    return f"It is {udf.name}({listed}), at {udf.signature.place}."
