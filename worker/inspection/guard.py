"""Which SQL a query of state may be, judged on DuckDB's own parse of it."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

import duckdb

from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.text import shorten, suggest

_ONLY_SELECT = "A query of state must be one SELECT, which changes nothing."
_READING_NODES = ("SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE")
_TABLE_FUNCTIONS = ("generate_series", "json_each", "json_tree", "range", "unnest")
# They read settings or the catalog, or bind SQL that they are given as text.
_PRYING = re.compile(r"current_setting|get_block_size|write_log|json_serialize_plan|pg_get_\w+")


def check_query(database: duckdb.DuckDBPyConnection, sql: str, tables: Collection[str]) -> None:
    """Raises duckdb.Error for bad syntax."""
    database.extract_statements(sql)
    ((serialized,),) = database.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
    try:
        parsed = json.loads(serialized)
    except RecursionError:
        raise UsageError("The query is nested too deeply.") from None
    if parsed["error"] or len(parsed["statements"]) != 1:
        raise UsageError(_ONLY_SELECT)
    nodes = list(_objects(parsed))
    defined = {e["key"].lower() for node in nodes for e in node.get("cte_map", {}).get("map", ())}
    # Outside the scope of its WITH, such a name would be DuckDB's own view again.
    own_views = database.execute("SELECT view_name FROM duckdb_views() WHERE internal").fetchall()
    defined -= {name for (name,) in own_views}
    for node in nodes:
        kind = node.get("type")
        if isinstance(kind, str) and kind.endswith("_NODE") and kind not in _READING_NODES:
            raise UsageError(_ONLY_SELECT)
        if kind == "SHOW_REF" and not node["query"]:
            raise UsageError(f"{_ONLY_SELECT} Without a query, the tables are listed.")
        if kind == "BASE_TABLE":
            name = ".".join(node["qualified_name"]["path"]).lower()
            if name not in tables and (name not in defined or name != node["table_name"].lower()):
                advice = suggest(name[:100], tables, "tables") if tables else "It has none."
                raise UsageError(f"The state has no table '{shorten(name)}'. {advice}")
        if kind == "TABLE_FUNCTION":
            name = node["function"].get("function_name", "").lower()
            if name not in _TABLE_FUNCTIONS:
                raise _refused(name)
        if kind == "FUNCTION" and _PRYING.fullmatch(name := node["function_name"].lower()):
            raise _refused(name)


def _refused(function: str) -> UsageError:
    return UsageError(
        f"A query of state cannot call {shorten(function)}: it has no access to files, the "
        "network, extensions or settings."
    )


def _objects(tree: object) -> Iterator[dict[str, Any]]:
    pending = [tree]
    while pending:
        each = pending.pop()
        if isinstance(each, dict):
            yield each
            pending += each.values()
        elif isinstance(each, list):
            pending += each
