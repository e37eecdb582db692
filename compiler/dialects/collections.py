"""Templates for Flink's and Arroyo's functions of arrays, structs and maps."""

import pyarrow as pa

from tailrace.compiler.dialects.calls import DialectCall, Forms, text

_IS_SOUGHT = "{x} IS NOT DISTINCT FROM {1}"
_POSITIONS = (
    f"list_filter(list_transform({{0}}, lambda {{x}}, {{i}}: if({_IS_SOUGHT}, {{i}}, NULL)), "
    "lambda {x}: {x} IS NOT NULL)"
)
_FIRST_OF_ITS_VALUE = "list_position(%s, {x}) = {i}"
_BOTH = "list_concat({0}, {1})"


def _among_first(count: str) -> str:
    return f"list_contains({_POSITIONS}[:greatest({count}, 0)], {{i}})"


def _replaced(condition: str) -> str:
    return f"list_transform({{0}}, lambda {{x}}, {{i}}: if({condition}, {{2}}, {{x}}))"


def _named_struct(call: DialectCall) -> str:
    if len(call.types) % 2:
        raise call.error("named_struct takes a name before each value.")
    members = (
        f"{text(call.literal(number, 'name'))}: {{{number + 1}}}"
        for number in range(0, len(call.types), 2)
    )
    return "{{" + ", ".join(members) + "}}"


def _make_map(call: DialectCall) -> str:
    if len(call.types) % 2:
        raise call.error("A map takes a key before each value.", "Write MAP['a', 1, 'b', 2].")
    places = [f"{{{number}}}" for number in range(len(call.types))]
    return f"map([{', '.join(places[::2])}], [{', '.join(places[1::2])}])"


def _dimensions(call: DialectCall) -> list[str]:
    lengths, kind, first = [], call.types[0], "{0}"
    if kind is None or not pa.types.is_list(kind):
        raise call.error("The type of this array is not known here.", "CAST it to its type.", 0)
    while pa.types.is_list(kind):
        lengths.append(f"len({first})")
        kind, first = kind.value_type, f"{first}[1]"
    return lengths


def _ambiguous_remove(call: DialectCall) -> str:
    raise call.error(
        f"{call.node.name} removes the first match in Arroyo, but every match in Flink.",
        "Write array_remove_n(array, value, 1) or array_remove_all(array, value).",
    )


FORMS: Forms = {
    "make_array|make_list()": "[]",
    "make_array|make_list(any...)": "[{all}]",
    "array_element(array, integer)": "list_extract({0}, {1})",
    "array_empty|list_empty|empty(array)": "len({0}) = 0",
    "array_max(array)": "list_max({0})",
    "array_min(array)": "list_min({0})",
    "array_any_value(array)": "list_any_value({0})",
    "array_join|list_join|list_to_string(array, text)": "array_to_string({0}, {1})",
    "array_join|list_join|list_to_string|array_to_string(array, text, text)": (
        "array_to_string(list_transform({0}, lambda {x}: coalesce(CAST({x} AS TEXT), {2})), {1})"
    ),
    "string_to_list(text, text)": "string_split({0}, {1})",
    "string_to_list|string_to_array(text, text, text)": (
        "list_transform(string_split({0}, {1}), lambda {x}: nullif({x}, {2}))"
    ),
    "array_positions|list_positions(array, any)": _POSITIONS,
    "array_remove(array, any)": _ambiguous_remove,
    "list_remove(array, any)": f"list_filter({{0}}, lambda {{x}}, {{i}}: NOT {_among_first('1')})",
    "array_remove_n|list_remove_n(array, any, integer)": (
        f"list_filter({{0}}, lambda {{x}}, {{i}}: NOT {_among_first('{2}')})"
    ),
    "array_remove_all|list_remove_all(array, any)": (
        "list_filter({0}, lambda {x}: {x} IS DISTINCT FROM {1})"
    ),
    "array_replace|list_replace(array, any, any)": _replaced(_among_first("1")),
    "array_replace_n|list_replace_n(array, any, any, integer)": _replaced(_among_first("{3}")),
    "array_replace_all|list_replace_all(array, any, any)": _replaced(_IS_SOUGHT),
    "array_repeat|list_repeat(any, integer)": "repeat([{0}], {1})",
    "array_union|list_union(array, array)": (
        "CASE WHEN {0} IS NOT NULL AND {1} IS NOT NULL "
        f"THEN list_filter({_BOTH}, lambda {{x}}, {{i}}: {_FIRST_OF_ITS_VALUE % _BOTH}) END"
    ),
    "array_except|list_except(array, array)": (
        "CASE WHEN {1} IS NOT NULL THEN list_filter({0}, lambda {x}, {i}: "
        f"{_FIRST_OF_ITS_VALUE % '{0}'} AND list_position({{1}}, {{x}}) IS NULL) END"
    ),
    "array_dims|list_dims(array)": lambda call: (
        f"CASE WHEN len({{0}}) > 0 THEN [{', '.join(_dimensions(call))}] END"
    ),
    "array_ndims|list_ndims(array)": lambda call: (
        f"CASE WHEN {{0}} IS NOT NULL THEN {len(_dimensions(call))} END"
    ),
    "array_prepend(array, scalar)": lambda call: (
        "" if pa.null() in call.types else "list_prepend({1}, {0})"
    ),
    "array_sort(array, boolean)": (
        "if({1}, list_sort({0}, 'ASC', 'NULLS FIRST'), list_sort({0}, 'DESC', 'NULLS LAST'))"
    ),
    "element(array)": (
        "CASE WHEN len({0}) > 1 THEN error('ELEMENT was given more than one item') ELSE {0}[1] END"
    ),
    "named_struct(text, any...)": _named_struct,
    "get_field(any, text)": "{0}[{1}]",
    "make_map(any...)": _make_map,
    "map_from_arrays(array, array)": "map({0}, {1})",
    "map_union(any...)": "map_concat({all})",
}
