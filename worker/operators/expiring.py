"""What a plan says about the expiry of a node's state."""

import logging

from tailrace.protos.plan_pb2 import Expiry, Node, Plan

logger = logging.getLogger(__name__)


def expiry_of(node: Node, plan: Plan) -> Expiry:
    """A server may hold a plan that has only one TTL. That expires what is safe by itself."""
    if not (plan.state_ttl_us and node.HasField("state") and node.inputs[0].keys):
        return node.state.expiry
    feeds_state = node.HasField("group_aggregate") and _feeds_state(node, plan)
    if node.updating or node.join.as_of.has_deletions or feeds_state:
        fed_by = {edge.node for edge in node.inputs}
        return Expiry(is_unmet=not any(n.updating for n in plan.nodes if n.id in fed_by))
    return Expiry(ttl_us=[plan.state_ttl_us])


def warn_of_unmet_ttl(node: Node, plan: Plan) -> None:
    """Say in the pipeline's log if a node's state will grow although a TTL is set."""
    if not expiry_of(node, plan).is_unmet:
        return
    if plan.state_ttl_us:
        why = "an earlier version compiled it. Run tailrace update with the same script"
    else:
        why = node.state.lifetime
    logger.warning("A TTL is set, but the state of %s still grows: %s.", node.id, why)


def _feeds_state(node: Node, plan: Plan) -> bool:
    reached = {node.id}
    for each in plan.nodes:
        if any(edge.node in reached for edge in each.inputs):
            if each.HasField("state"):
                return True
            reached.add(each.id)
    return False
