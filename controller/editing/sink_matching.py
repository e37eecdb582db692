"""Which sink of an edited plan writes to where an earlier one wrote."""

from tailrace.controller.editing.plan_graph import PlanGraph, fields_of
from tailrace.protos.plan_pb2 import Node

# The options that say where rows go, each with its other spellings. A cluster's addresses are not
# among them: they change while its topics stay.
_PLACES = (
    ("topic",),
    ("subject",),
    ("table", "table-name", "table_name"),
    ("url", "address", "endpoint"),
    ("target.key_prefix", "key_prefix"),
)


def match_sinks(old: PlanGraph, new: PlanGraph) -> dict[str, Node]:
    """By a new sink's id. A table that was renamed is still the same, if nothing else claims it."""
    matched: dict[str, Node] = {}
    left = {node.id: (destination_of(old, node), node) for node in old.sinks}
    for needs_name in (True, False):
        for node in (each for each in new.sinks if each.id not in matched):
            wanted, name = destination_of(new, node), node.sink.table.name.lower()
            for destination, earlier in left.values():
                is_named = earlier.sink.table.name.lower() == name
                if destination == wanted and (is_named or not needs_name):
                    matched[node.id] = left.pop(earlier.id)[1]
                    break
    return matched


def key_of(sink: Node) -> list[str]:
    """Its primary key's columns, in the order in which they are hashed."""
    key = sink.sink.table.primary_key
    return [f"{field.name} {field.type}" for field in fields_of(sink) if field.name in key]


def destination_of(graph: PlanGraph, sink: Node) -> tuple[str, ...]:
    from tailrace.connectors import Table  # With Arrow, which a server may never need.
    from tailrace.dataflow.schemas import schema_from_bytes

    table = sink.sink.table
    places = [
        next((table.options[n] for n in names if n in table.options), "") for names in _PLACES
    ]
    if path := table.options.get("path", ""):
        folder = "" if path.startswith("${") else graph.plan.base_folder
        path = Table(table.name, schema_from_bytes(table.schema), folder).resolve(path)
    return table.connector, path.rstrip("/"), *places
