"""Which plans can be copied, and where each copy listens."""

from collections.abc import Iterator
from itertools import pairwise

from pydantic import TypeAdapter

from tailrace.controller.protocol.records import Settings
from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.network.rpc import LOOPBACK, host_and_port
from tailrace.dataflow.secrets import references
from tailrace.protos.plan_pb2 import ConnectorTable, Plan
from tailrace.workflows.definition import workflows_of

_LISTENER = "http"
_LAST_PORT = 65_535
_EVERY_HOST = ("0.0.0.0", "::")
_NUMBER = TypeAdapter(int)


def check_replicable(settings: Settings, count: int) -> None:
    if workflows_of(settings.plan):
        raise UsageError(
            "A pipeline with a workflow cannot have replicas. Add consumers, or use --parallelism."
        )
    plan = settings.plan
    if not (tables := sorted(_listeners(plan), key=_port_of)):
        raise UsageError(
            "--replicas needs a table with connector = 'http' to read: only its senders can divide "
            "the input among copies. To share other input among subtasks, use --parallelism."
        )
    if settings.schedule is not None:
        raise UsageError("Replicas cannot have a schedule: between runs, none would listen.")
    for table in (node.source.table for node in plan.nodes if node.HasField("source")):
        if table.connector != _LISTENER:
            raise UsageError(
                f"Every replica would read all of table {table.name}, and repeat its rows. Read "
                "it in a pipeline of its own, or through a lookup join."
            )
    for sink in _keyed_sinks_behind_state(plan):
        raise UsageError(
            f"Each replica's state has only its own events, so their results for a key of table "
            f"{sink.name} would overwrite each other. Append them to a table with no PRIMARY KEY."
        )
    for low, high in pairwise(tables):
        if _port_of(low) + count > _port_of(high):
            raise UsageError(
                f"Replica i listens on a table's port + i, so the ports of tables {low.name} and "
                f"{high.name} must be at least {count} apart."
            )
    if (last := _port_of(tables[-1]) + count - 1) > _LAST_PORT:
        raise UsageError(
            f"The last of {count} replicas would listen on port {last} for table "
            f"{tables[-1].name}, but ports end at {_LAST_PORT}."
        )


def plan_of_replica(plan: Plan, index: int) -> Plan:
    copy = Plan()
    copy.CopyFrom(plan)
    for table in _listeners(copy):
        table.options["port"] = str(_port_of(table) + index)
    return copy


def ports_of(plan: Plan) -> set[int]:
    return set(map(_port_of, _listeners(plan)))


def addresses_of(plan: Plan, worker_hosts: dict[str, str]) -> dict[str, str]:
    """By table. One that listens on every address is given its worker's host, if that is known."""
    addresses = {}
    for table in _listeners(plan):
        host = references.expand(table.options.get("host", LOOPBACK), required=False)
        if host in _EVERY_HOST:
            host = worker_hosts.get(table.name, host)
        scheme = "https" if "tls.cert_file" in table.options else "http"
        addresses[table.name] = f"{scheme}://{host_and_port(host, _port_of(table))}"
    return addresses


def _listeners(plan: Plan) -> list[ConnectorTable]:
    return [node.source.table for node in plan.nodes if node.source.table.connector == _LISTENER]


def _port_of(table: ConnectorTable) -> int:
    return _NUMBER.validate_python(references.expand(table.options["port"]))


def _keyed_sinks_behind_state(plan: Plan) -> Iterator[ConnectorTable]:
    behind_state: set[str] = set()
    for node in plan.nodes:
        has_state = node.HasField("state") and node.WhichOneof("operator") not in (
            "upsert",
            "tally",
        )
        if has_state or any(edge.node in behind_state for edge in node.inputs):
            behind_state.add(node.id)
            if node.sink.table.primary_key:
                yield node.sink.table
