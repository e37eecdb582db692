"""Writes what `plan_expiry` decided into the plan."""

from tailrace.compiler.lower.streams import UNBOUNDED, Lowering, Stream, lower_relation
from tailrace.compiler.relations.base import Expiry
from tailrace.compiler.relations.expiry import LastSeen
from tailrace.protos import plan_pb2 as pb


@lower_relation.register
def _last_seen(timer: LastSeen, lowering: Lowering, rows: Stream) -> Stream:
    assert timer.expiry
    rows = lowering.pick(rows, [*timer.keys, *(c for c in timer.passed if c not in timer.keys)])
    expiry = pb.Expiry(ttl_us=timer.expiry.ttls_us, group=timer.expiry.group)
    return lowering.emit(
        rows.hashed(timer.keys), rows.columns, last_seen=pb.LastSeen(expiry=expiry)
    )


def note_expiry(expiry: Expiry, node: pb.Node, lowering: Lowering) -> None:
    """Put an expiry on its node. If it has a key, the node's state starts with its output."""
    state, stored = node.state, lowering.columns[node.id]
    planned = pb.Expiry(
        ttl_us=expiry.ttls_us,
        group=expiry.group,
        key=[stored.index(column) for column in expiry.key],
        retracts=expiry.retracts,
        resent_ports=expiry.resent_ports,
        ignores_repeats=expiry.ignores_repeats,
        is_unmet=expiry.is_unmet,
    )
    state.expiry.CopyFrom(planned)
    if state.lifetime == UNBOUNDED:
        state.lifetime = expiry.summary
    for timer in (each.last_seen for each in lowering.nodes if expiry.is_anchor and expiry.group):
        if timer.expiry.group == expiry.group:
            timer.state_name = state.name
