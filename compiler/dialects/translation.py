"""Chooses the template for a call, by its name and the types of its arguments."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from tailrace.compiler.dialects import collections, json, numbers, strings, times
from tailrace.compiler.dialects.calls import DialectCall
from tailrace.compiler.scalars import types

VOLATILE = ("rand", "rand_integer", "current_row_timestamp")
# DuckDB's names for which a call's spelling, not its types, shows that it is Flink's.
_TOLD_BY_SPELLING = ("json_value", "json_exists", "floor", "ceil", "ceiling")

_KINDS: dict[str, Callable[[pa.DataType], bool]] = {
    "any": lambda kind: True,
    "text": pa.types.is_string,
    "bytes": pa.types.is_binary,
    "boolean": pa.types.is_boolean,
    # A column holds HUGEINT, which signed and unsigned integers add up to, as a DECIMAL.
    "integer": lambda kind: pa.types.is_integer(kind) or kind == types.WIDE_INTEGER,
    "number": lambda kind: (
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    ),
    "timestamp": types.is_time,
    "time": pa.types.is_time,
    "array": pa.types.is_list,
    "scalar": lambda kind: not pa.types.is_nested(kind),
}


@dataclass(frozen=True)
class _Form:
    parameters: str
    template: str | Callable[[DialectCall], str]

    def fits(self, call: DialectCall) -> bool:
        kinds = self.parameters.removesuffix("...").replace(",", " ").split()
        if self.parameters.endswith("..."):
            kinds += kinds[-1:] * (len(call.types) - len(kinds))
        return len(kinds) == len(call.types) and all(
            given is None or pa.types.is_null(given) or _KINDS[kind](given)
            for kind, given in zip(kinds, call.types, strict=True)
        )


def _forms_by_name() -> dict[str, list[_Form]]:
    by_name: dict[str, list[_Form]] = {}
    for module in (collections, json, numbers, strings, times):
        for signature, template in module.FORMS.items():
            names, _, parameters = signature.removesuffix(")").partition("(")
            for name in names.split("|"):
                by_name.setdefault(name, []).append(_Form(parameters, template))
    return by_name


FORMS = _forms_by_name()


def template_for(call: DialectCall, *, in_duckdb: bool) -> str:
    """The template for a call, or "" if the call is DuckDB's own.

    A name that DuckDB also has is given only the forms that DuckDB lacks.
    """
    name = call.node.name
    fitting = [form for form in FORMS[name] if form.fits(call)]
    if in_duckdb and not fitting:
        return ""
    if not fitting:
        given = ", ".join(types.sql_name(kind) if kind else "?" for kind in call.types)
        usages = ", ".join(f"{name}({form.parameters})" for form in FORMS[name])
        raise call.error(f"The function {name} does not take ({given}).", f"Write {usages}.")
    if None in call.types and len(fitting) > 1 and not in_duckdb:
        raise call.error(
            f"What {name} does depends on the type of this argument, which is not known here.",
            "CAST it to its type.",
            call.types.index(None),
        )
    if None in call.types and in_duckdb and name not in _TOLD_BY_SPELLING:
        return ""
    template = fitting[0].template
    return template if isinstance(template, str) else template(call)
