"""Checks that a plan can have replicas, and gives each replica its ports."""

from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import TypeAdapter

from tailrace.controller.protocol.records import Settings
from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.network.rpc import host_and_port
from tailrace.dataflow.secrets import references
from tailrace.protos.plan_pb2 import ConnectorTable, Plan
from tailrace.workflows.definition import workflows_of

if TYPE_CHECKING:
    from tailrace.connectors import ListeningSource

_LAST_PORT = 65_535
_EVERY_HOST = ("0.0.0.0", "::")
_NUMBER = TypeAdapter(int)


class _Listener(NamedTuple):
    table: ConnectorTable
    kind: "type[ListeningSource[Any]]"

    @property
    def port(self) -> int:
        return _NUMBER.validate_python(references.expand(self.table.options[self.kind.port_option]))


def check_replicable(settings: Settings, count: int) -> None:
    """Raise UsageError, with the reason, unless a pipeline can run as `count` replicas."""
    if workflows_of(settings.plan):
        raise UsageError(
            "A pipeline with a workflow cannot have replicas. Add consumers, or use --parallelism."
        )
    plan = settings.plan
    if not (listeners := sorted(_listeners(plan), key=lambda each: each.port)):
        raise UsageError(
            "--replicas needs a table with connector = 'http' to read: only its senders can divide "
            "the input among copies. To share other input among subtasks, use --parallelism."
        )
    if settings.schedule is not None:
        raise UsageError("Replicas cannot have a schedule: between runs, none would listen.")
    for table in (node.source.table for node in plan.nodes if node.HasField("source")):
        if all(table.name != listener.table.name for listener in listeners):
            raise UsageError(
                f"Every replica would read all of table {table.name}, and repeat its rows. Read "
                "it in a pipeline of its own, or through a lookup join."
            )
    for sink in _keyed_sinks_behind_state(plan):
        raise UsageError(
            f"Each replica's state has only its own events, so their results for a key of table "
            f"{sink.name} would overwrite each other. Append them to a table with no PRIMARY KEY."
        )
    for low, high in pairwise(listeners):
        if low.port + count > high.port:
            raise UsageError(
                f"Replica i listens on a table's port + i, so the ports of tables {low.table.name} "
                f"and {high.table.name} must be at least {count} apart."
            )
    if (last := listeners[-1].port + count - 1) > _LAST_PORT:
        raise UsageError(
            f"The last of {count} replicas would listen on port {last} for table "
            f"{listeners[-1].table.name}, but ports end at {_LAST_PORT}."
        )


def plan_of_replica(plan: Plan, index: int) -> Plan:
    """Copy a plan, with the replica's index added to each port that it listens on."""
    copy = Plan()
    copy.CopyFrom(plan)
    for listener in _listeners(copy):
        listener.table.options[listener.kind.port_option] = str(listener.port + index)
    return copy


def ports_of(plan: Plan) -> set[int]:
    """Return the ports that a plan's sources listen on."""
    return {listener.port for listener in _listeners(plan)}


def addresses_of(plan: Plan, worker_hosts: dict[str, str]) -> dict[str, str]:
    """Return each listening table's URL. A wildcard host becomes its worker's, if that is known."""
    addresses = {}
    for listener in _listeners(plan):
        name = listener.table.name
        scheme, host = listener.kind.listening_address(listener.table.options)
        if (host := references.expand(host, required=False)) in _EVERY_HOST:
            host = worker_hosts.get(name, host)
        addresses[name] = f"{scheme}://{host_and_port(host, listener.port)}"
    return addresses


def _listeners(plan: Plan) -> list[_Listener]:
    # Connectors bring Arrow with them, so a server imports them only once it has a replica set.
    from tailrace.connectors import ListeningSource
    from tailrace.connectors.api.registry import sources_of_kind

    found = sources_of_kind(plan, ListeningSource)  # type: ignore[type-abstract]
    return [_Listener(source.table, kind) for source, kind in found]


def _keyed_sinks_behind_state(plan: Plan) -> Iterator[ConnectorTable]:
    behind_state: set[str] = set()
    for node in plan.nodes:
        # State that only tracks a changelog table's own rows computes nothing from them.
        is_copy = node.state.spec.retracts_by_key or node.state.spec.passes_through
        has_state = node.HasField("state") and not is_copy
        if has_state or any(edge.node in behind_state for edge in node.inputs):
            behind_state.add(node.id)
            if node.sink.table.primary_key:
                yield node.sink.table
