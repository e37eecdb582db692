"""Functions that read a plan, shared by the compiler, the controller and the worker."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.protos.plan_pb2 import Input, Join, Node, Over, Plan, Sink, TopN
from tailrace.protos.udf_pb2 import PythonCall

if TYPE_CHECKING:
    import pyarrow as pa

# The table of one record from which a script's VALUES are made.
CONSTANTS = "(constants)"
# The name and the fingerprint of the column in which a ranking numbers its rows.
ARRIVAL = "__arrival"


def chains_of(plan: Plan) -> dict[str, list[Node]]:
    """Cut a plan into chains, keyed by the id of each one's head: a source or a shuffle's receiver.

    A chain has all the nodes that forward edges reach, so a node after a UNION ALL is in several.
    That is sound because such a node keeps no state, and it keeps a source's rows in the source's
    thread. A stateful node heads a chain, unless it `is_chained`.
    """
    chains: dict[str, list[Node]] = {}
    heads: dict[str, list[str]] = {}
    for node in plan.nodes:
        fused_to = [edge.node for edge in node.inputs if not is_shuffled(node, edge)]
        reached_from = dict.fromkeys(head for upstream in fused_to for head in heads[upstream])
        heads[node.id] = list(reached_from) or [node.id]
        for head in heads[node.id]:
            chains.setdefault(head, []).append(node)
    return chains


def is_chained(node: Node) -> bool:
    """Whether a node needs its rows by key, and gets them so with no shuffle.

    An edit's correction is a second input, so for that attempt the node has its shuffle back.
    """
    return len(node.inputs) == 1 and node.inputs[0].is_placed


def is_shuffled(node: Node, edge: Input) -> bool:
    """Whether the rows of one of a node's inputs cross from one chain to another."""
    return edge.routing == Input.HASH and not is_chained(node)


def feeders_of(node: Node, nodes: Mapping[str, Node]) -> list[Node]:
    """Pick, for each port of a node, one of the nodes that feed it. Those all have one schema."""
    by_port = {edge.port: nodes[edge.node] for edge in node.inputs}
    return [by_port[port] for port in sorted(by_port)]


def fields_of(node: Node) -> list["pa.Field"]:
    """The columns that a node emits, without the weight."""
    from tailrace.dataflow.plan.schemas import schema_from_bytes  # A server seldom needs Arrow.

    fields = list(schema_from_bytes(node.schema))
    return fields[: len(fields) - node.updating]


def plan_of_state(checkpoint: Manifest) -> Plan:
    """The plan that wrote a checkpoint's state. Until edited SQL has run, it is the earlier one."""
    return checkpoint.earlier_plan if checkpoint.HasField("earlier_plan") else checkpoint.plan


def sources_behind(plan: Plan, node: Node) -> set[str]:
    """The state names of the sources whose rows reach a node."""
    reached = {node.id}
    for each in reversed(plan.nodes):
        if each.id in reached:
            reached.update(edge.node for edge in each.inputs)
    return {each.source.state_name for each in plan.nodes if each.id in reached} - {""}


def sources_in_order(plan: Plan) -> set[str]:
    """The state names of the sources whose order decides a tie: of ranks, or of versions."""
    ids = {e.node for n in plan.nodes for e in n.inputs if e.port in n.state.spec.ordered_ports}
    return {name for node in plan.nodes if node.id in ids for name in sources_behind(plan, node)}


def sources_cut_off(plan: Plan, full_limits: Collection[str]) -> set[str]:
    """The state names of the sources whose rows all end at these Limit nodes, or at a LIMIT 0."""
    read = {edge.node for node in plan.nodes for edge in node.inputs}
    needed = {node.id for node in plan.nodes} - read
    for each in reversed(plan.nodes):
        is_full = each.HasField("limit") and (each.id in full_limits or not each.limit.count)
        if each.id in needed and not is_full:
            needed.update(edge.node for edge in each.inputs)
    return {each.source.state_name for each in plan.nodes if each.id not in needed} - {""}


def sources_awaited(plan: Plan) -> set[str]:
    """The state names of the sources for whose watermarks some result waits."""
    waiting = (node for node in plan.nodes if node.state.spec.awaits_watermark)
    return {name for node in waiting for name in sources_behind(plan, node)}


def arrival_place(ranking: TopN | Over) -> int | None:
    """The place of the column in which a ranking numbers its rows, if it has one."""
    return ranking.key_count + len(ranking.orders) if ranking.HasField("arrival") else None


def lookup_of(node: Node) -> Join.Lookup | None:
    """What the node looks up, by itself or in order to memoize it."""
    join = node.remember.body.join if node.HasField("remember") else node.join
    return join.lookup if join.HasField("lookup") else None


def python_call_of(node: Node) -> PythonCall | None:
    """The Python function that the node calls, by itself or in order to memoize its result."""
    body = node.remember.body if node.HasField("remember") else node
    return body.python_call if body.HasField("python_call") else None


def state_names(plan: Plan) -> set[str]:
    """The names under which a plan's sources and operators store state."""
    return {n.source.state_name or n.state.name for n in plan.nodes} - {""}


def sink_id(sink: Sink) -> str:
    """The name by which tickets refer to a sink."""
    return f"{sink.table.name} (before the edit)" if sink.is_retired else sink.table.name
