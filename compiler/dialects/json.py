"""Templates for Flink's and Arroyo's JSON functions. In both, text that is not JSON gives NULL."""

import re
from collections.abc import Callable

from sqlglot import exp

from tailrace.compiler.dialects.calls import DialectCall, Forms, text

_MODE = re.compile(r"\s*(lax|strict)\s+", re.IGNORECASE)
_STEP = re.compile(
    r"""\.?\[(?P<index>-?\d+|\*)\] | \.?\[(?P<quote>['"])(?P<quoted>[^'"\\*]+)(?P=quote)\]
        | \.(?P<name>[^.\[\]*"'()\s]+) | \.\*""",
    re.VERBOSE,
)
_SCALARS = "'VARCHAR', 'BIGINT', 'UBIGINT', 'DOUBLE', 'BOOLEAN'"


def _path(call: DialectCall, *, wildcards: bool = False) -> tuple[str, bool]:
    """The second argument as DuckDB's path, and whether it can match several values."""
    written = _MODE.sub("", call.literal(1, "path"), count=1).strip()
    steps = list(_STEP.finditer(written, 1))
    is_plural = any("*" in step[0] for step in steps)
    if "$" + "".join(step[0] for step in steps) != written or (is_plural and not wildcards):
        raise call.error(
            f"This JSON path is not supported in {call.node.name}.",
            "Write $, then steps such as .name, ['a name'] and [0]"
            + (", or the wildcards .* and [*]." if wildcards else "."),
            1,
        )
    path = "$"
    for step in steps:
        name = step["quoted"] or step["name"]
        path += f'."{name}"' if name else f"[{step['index']}]" if step["index"] else ".*"
    return text(path), is_plural


def _matches(call: DialectCall) -> str:
    path, is_plural = _path(call, wildcards=True)
    found = f"json_extract({{0}}, {path})"
    if not is_plural:
        found = f"list_filter([{found}], lambda {{x}}: {{x}} IS NOT NULL)"
    return f"CASE WHEN json_valid({{0}}) THEN CAST({found} AS TEXT[]) END"


def _typed(path: str, kinds: str) -> str:
    """The text of the value at a path, if it is of one of these kinds."""
    return (
        f"CASE WHEN json_valid({{0}}) THEN CASE WHEN json_type({{0}}, {path}) IN ({kinds}) "
        f"THEN json_extract_string({{0}}, {path}) END END"
    )


def _first_string(call: DialectCall) -> str:
    path, is_plural = _path(call, wildcards=True)
    if not is_plural:
        return _typed(path, "'VARCHAR'")
    first = f"({_matches(call)})[1]"
    return f"CASE WHEN json_type({first}) = 'VARCHAR' THEN json_extract_string({first}, '$') END"


def _pointer(call: DialectCall) -> str:
    """The arguments after the first are keys and indexes."""
    steps = (
        f"'/' || replace(replace(CAST({{{number}}} AS TEXT), '~', '~0'), '/', '~1')"
        for number in range(1, len(call.types))
    )
    return " || ".join(steps) or "'$'"


def _getter(kinds: str, type_name: str) -> Callable[[DialectCall], str]:
    return lambda call: f"CAST({_typed(_pointer(call), kinds)} AS {type_name})"


def _at_keys(function: str) -> Callable[[DialectCall], str]:
    return lambda call: f"CASE WHEN json_valid({{0}}) THEN {function}({{0}}, {_pointer(call)}) END"


def _get(call: DialectCall) -> str:
    holder = call.node.parent
    is_cast = isinstance(holder, exp.Cast)
    return _at_keys("json_extract_string" if is_cast else "json_extract")(call)


def _length(call: DialectCall) -> str:
    found = f"{{0}}, {_pointer(call)}"
    return (
        f"CASE WHEN json_valid({{0}}) THEN CASE json_type({found}) "
        f"WHEN 'ARRAY' THEN CAST(json_array_length({found}) AS BIGINT) "
        f"WHEN 'OBJECT' THEN len(json_keys({found})) END END"
    )


def _mode(call: DialectCall) -> str:
    written = _MODE.match(call.node.expressions[1].name)
    return written[1].lower() if written else ""


def _value_or_default(call: DialectCall) -> str:
    """The last two arguments are the values ON EMPTY and ON ERROR."""
    found = _typed(_path(call)[0], _SCALARS)
    if _mode(call) != "lax":  # Then a missing value is an error.
        return f"CASE WHEN {{0}} IS NOT NULL THEN coalesce({found}, CAST({{3}} AS TEXT)) END"
    return (
        f"CASE WHEN json_valid({{0}}) THEN coalesce({found}, CAST({{2}} AS TEXT)) "
        "WHEN {0} IS NOT NULL THEN CAST({3} AS TEXT) END"
    )


def _is_json(call: DialectCall) -> str:
    kinds = {"object": "'OBJECT'", "array": "'ARRAY'", "scalar": f"{_SCALARS}, 'NULL'"}
    wanted = call.choice(1, "kind", {**kinds, "value": ", ".join(kinds.values())})
    return f"CASE WHEN json_valid({{0}}) THEN json_type({{0}}) IN ({wanted}) ELSE false END"


FORMS: Forms = {
    "extract_json|get_json_objects(text, text)": _matches,
    "get_first_json_object(text, text)": lambda call: f"({_matches(call)})[1]",
    "extract_json_string(text, text)": _first_string,
    "json_get(text, scalar...)": _get,
    "json_get_json(text, scalar...)": lambda call: (
        f"CAST({_at_keys('json_extract')(call)} AS TEXT)"
    ),
    "json_as_text(text, scalar...)": _at_keys("json_extract_string"),
    "json_get_str(text, scalar...)": _getter("'VARCHAR'", "TEXT"),
    "json_get_int(text, scalar...)": _getter("'BIGINT', 'UBIGINT'", "BIGINT"),
    "json_get_float(text, scalar...)": _getter("'BIGINT', 'UBIGINT', 'DOUBLE'", "DOUBLE"),
    "json_get_bool(text, scalar...)": _getter("'BOOLEAN'", "BOOLEAN"),
    "json_length(scalar...)": _length,
    "json_object_keys(scalar...)": lambda call: (
        f"json_keys({_typed(_pointer(call), text('OBJECT'))})"
    ),
    "json_value(text, text)": lambda call: _typed(_path(call)[0], _SCALARS) if _mode(call) else "",
    "json_value(text, text, any, any)": _value_or_default,
    "json_exists(text, text)": lambda call: (
        f"CASE WHEN json_valid({{0}}) THEN json_exists({{0}}, {_path(call)[0]}) "
        "WHEN {0} IS NOT NULL THEN false END"
        if _mode(call)
        else ""
    ),
    "json_query(text, text)": lambda call: _typed(_path(call)[0], "'OBJECT', 'ARRAY'"),
    "json_string(any)": "CASE WHEN {0} IS NOT NULL THEN CAST(to_json({0}) AS TEXT) END",
    "json_unquote(text)": "coalesce(" + _typed("'$'", "'VARCHAR'") + ", {0})",
    "is_json(text, text)": _is_json,
}
