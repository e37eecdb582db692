"""Finds the shuffles that would move no row, because an earlier one went by the same keys."""

from collections.abc import Mapping, Sequence

from tailrace.dataflow.plan.queries import feeders_of, fields_of
from tailrace.protos import plan_pb2 as pb

_Placement = list[set[str]]
"""For each key that rows were last shuffled by, in order, the columns that still hold it."""

_CHAINABLE = ("group_aggregate", "window_aggregate", "top_n", "over", "final_table")
_WHOLE_PORTS = {pb.Join.INNER: (0, 1), pb.Join.RIGHT: (1,), pb.Join.FULL: ()}


def mark_placed(nodes: Sequence[pb.Node]) -> None:
    """Set `is_placed` on the only input of each node whose rows are already where it needs them."""
    by_id = {node.id: node for node in nodes}
    placements: dict[str, _Placement] = {}
    for node in (each for each in nodes if each.inputs):
        edge = node.inputs[0]
        before = placements.get(edge.node) if len(node.inputs) == 1 else None
        if edge.routing == pb.Input.HASH:
            is_same = before is not None and len(before) == len(edge.keys)
            if is_same and node.WhichOneof("operator") in _CHAINABLE and not edge.lag_us:
                edge.is_placed = all(map(set.__contains__, before or [], edge.keys))
            before = None if edge.broadcasts_null_keys else [{key} for key in edge.keys]
        if before is not None:
            copies = _copies(node, by_id)
            placements[node.id] = [{new for old, new in copies if old in held} for held in before]


def _copies(node: pb.Node, nodes: Mapping[str, pb.Node]) -> list[tuple[str, str]]:
    """Pairs of an input column and an output column that has its values."""
    given = [field.name for field in fields_of(feeders_of(node, nodes)[0])]
    emitted = [field.name for field in fields_of(node)]
    kind = node.WhichOneof("operator") or ""
    match kind:
        case "project":
            picks = zip(node.project.columns, emitted, strict=False)
            return [(each.input, name) for each, name in picks if each.input and not each.members]
        case "reject_late" | "local_top_n":
            return list(zip(given, emitted, strict=True))
        case "partial_aggregate":
            return list(zip(node.partial_aggregate.keys, emitted, strict=False))
        case "pane_aggregate":
            return list(zip(node.pane_aggregate.keys, emitted[1:], strict=False))
        case "window_aggregate":
            return list(
                zip(given[1:], emitted[2:][: node.window_aggregate.key_count], strict=False)
            )
        case "group_aggregate" | "top_n" | "over" | "upsert":
            return list(zip(given, emitted[: getattr(node, kind).key_count], strict=False))
        case "join" if not node.join.HasField("lookup"):
            ports, key_count = _WHOLE_PORTS.get(node.join.kind, (0,)), len(node.join.nulls_match)
            keys = next(edge.keys for edge in node.inputs if edge.port == 0)
            outputs = zip(node.join.outputs, emitted, strict=False)
            return [
                (keys[c.place], name)
                for c, name in outputs
                if c.port in ports and c.place < key_count
            ]
    return []
