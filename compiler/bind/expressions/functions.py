"""Classifies function names, by DuckDB's own catalogue and the dialects' names."""

import enum
import re
from functools import cache

from tailrace.compiler.dialects import translation
from tailrace.compiler.scalars import udfs
from tailrace.dataflow.kernels import duck


class Kind(enum.IntEnum):
    """The kind of a function. A macro has the highest kind among the functions that it calls."""

    SCALAR = enum.auto()
    VOLATILE = enum.auto()
    AGGREGATE = enum.auto()
    RANKING = enum.auto()
    SET_RETURNING = enum.auto()
    INTERNAL = enum.auto()
    """About the embedded database itself, which is not the user's."""


GROUPING = ("grouping", "grouping_id")
CLOCKS = (
    *("now", "today", "current_date", "current_localtime", "current_localtimestamp", "ago"),
    *("get_current_time", "get_current_timestamp", "transaction_timestamp"),
)
# The catalogue leaves out what DuckDB's parser handles, and marks clocks as it does time zones.
_OVERRIDES = {
    Kind.SCALAR: ("coalesce", "ifnull", "if", "try", "array", "date"),
    Kind.VOLATILE: CLOCKS,
    Kind.AGGREGATE: GROUPING,
    Kind.SET_RETURNING: ("unnest", "unlist", "explode"),
    Kind.INTERNAL: (
        *("nextval", "currval", "setval", "setseed", "sleep_ms", "write_log", "stats", "alias"),
        *("vector_type", "getvariable", "current_setting", "current_query", "current_query_id"),
        *("current_connection_id", "current_transaction_id", "txid_current"),
    ),
}


@cache
def _catalogue() -> tuple[dict[str, Kind], dict[str, str]]:
    """The kind of each function, and the definitions of those that are macros."""
    listed = duck.connection().sql(
        "SELECT DISTINCT lower(function_name), function_type, stability, macro_definition "
        "FROM duckdb_functions() WHERE function_type <> 'pragma'"
    )
    kinds: dict[str, Kind] = {}
    macros: dict[str, str] = {}
    for name, function_type, stability, definition in listed.fetchall():
        if function_type in ("table", "table_macro"):
            kinds.setdefault(name, Kind.SET_RETURNING)
        elif function_type == "aggregate":
            kinds[name] = Kind.AGGREGATE
        elif function_type == "window":
            kinds[name] = Kind.RANKING
        else:
            kinds[name] = Kind.VOLATILE if stability == "VOLATILE" else Kind.SCALAR
            if definition:
                macros[name] = f"{macros.get(name, '')} {definition}"
    kinds |= {name: kind for kind, names in _OVERRIDES.items() for name in names}
    return kinds, macros


def kind_of(name: str) -> Kind | None:
    """The kind of the function with this name, or None if there is no such function."""
    if udf := udfs.called(name):
        return Kind.AGGREGATE if udf.signature.is_aggregate else Kind.SCALAR
    if name in ("count", "sum", "min", "max", "avg"):  # Most scripts then need no catalogue.
        return Kind.AGGREGATE
    kinds, macros = _catalogue()
    if name in translation.FORMS and name not in kinds:
        return Kind.VOLATILE if name in translation.VOLATILE else Kind.SCALAR
    called = [name]
    for caller in called:
        found = re.findall(r'(\w+)"?\(', macros.get(caller, "").lower())
        called += [callee for callee in dict.fromkeys(found) if callee not in called]
    return max(kinds.get(each, Kind.SCALAR) for each in called) if name in kinds else None


def in_duckdb(name: str) -> bool:
    """Whether DuckDB has a function of this name."""
    return name in _catalogue()[0]


def callable_names() -> list[str]:
    """The names of all the functions that a script may call, for suggestions."""
    kinds, _ = _catalogue()
    own = [name for name, kind in kinds.items() if kind <= Kind.AGGREGATE and name[0].isalpha()]
    return [*own, *translation.FORMS, *udfs.by_name()]
