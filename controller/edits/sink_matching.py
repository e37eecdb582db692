"""Which sink of an edited plan writes to where an earlier one wrote."""

from tailrace.controller.edits.plan_graph import PlanGraph
from tailrace.dataflow.plan.queries import fields_of
from tailrace.protos.plan_pb2 import Node


def match_sinks(old: PlanGraph, new: PlanGraph) -> dict[str, Node]:
    """By a new sink's id. A table that was renamed is still the same, if nothing else claims it."""
    matched: dict[str, Node] = {}
    left = {node.id: node for node in old.sinks}
    for needs_name in (True, False):
        for node in (each for each in new.sinks if each.id not in matched):
            for earlier in left.values():
                is_named = earlier.sink.table.name.lower() == node.sink.table.name.lower()
                if (is_named or not needs_name) and _is_same_place(old, earlier, new, node):
                    matched[node.id] = left.pop(earlier.id)
                    break
    return matched


def key_of(sink: Node) -> list[str]:
    """Its primary key's columns, in the order in which they are hashed."""
    key = sink.sink.table.primary_key
    return [f"{field.name} {field.type}" for field in fields_of(sink) if field.name in key]


def _is_same_place(old: PlanGraph, earlier: Node, new: PlanGraph, sink: Node) -> bool:
    before, after = earlier.sink.table, sink.sink.table
    if before.connector != after.connector:
        return False
    if (before.options, old.plan.base_folder) == (after.options, new.plan.base_folder):
        return True
    from tailrace.connectors.api.destinations import destination_of  # A server may never need one.

    place = destination_of(before, old.plan.base_folder)
    return place == destination_of(after, new.plan.base_folder)
