"""Turns relations into plan nodes. Each module here registers lowerings with `lower_relation`."""

import importlib
import pkgutil
from collections.abc import Sequence

from tailrace.compiler import limits
from tailrace.compiler.errors import SqlError
from tailrace.compiler.lower.expiry import note_expiry
from tailrace.compiler.lower.placement import mark_placed
from tailrace.compiler.lower.streams import Lowering, Stream, lower_relation
from tailrace.compiler.relations.base import Relation, inputs_first
from tailrace.compiler.relations.stateless import Write
from tailrace.protos import plan_pb2 as pb

# Importing a module registers its lowerings.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")


def lower(sinks: Sequence[Relation]) -> list[pb.Node]:
    """Lower every relation behind the sinks, inputs first, and return the plan's nodes."""
    lowering = Lowering()
    streams: dict[Relation, Stream] = {}
    for sink in sinks:
        for relation in inputs_first([sink]):
            if relation not in streams:
                inputs = [streams[upstream] for upstream in relation.inputs]
                first = len(lowering.nodes)
                streams[relation] = lower_relation(relation, lowering, *inputs)
                for node in lowering.nodes[first:]:
                    if relation.expiry and node.HasField("state"):
                        note_expiry(relation.expiry, node, lowering)
        if len(lowering.nodes) > limits.PLAN_NODES:
            assert isinstance(sink, Write)
            raise SqlError(
                f"The plan has more than {limits.PLAN_NODES:,} operators.",
                sink.at,
                "Split the script into several pipelines.",
            )
    mark_placed(lowering.nodes)
    return lowering.nodes
