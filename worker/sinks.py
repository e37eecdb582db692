"""A job's sinks, the one that keeps its rejects included."""

from collections.abc import Iterable
from typing import Any

from tailrace.connectors import Scope, Sink, Writer
from tailrace.connectors.registry import build_sink
from tailrace.dataflow import layout
from tailrace.dataflow.schemas import schema_to_bytes
from tailrace.dataflow.storage import Folder
from tailrace.protos.checkpoint_pb2 import Ticket
from tailrace.protos.control_pb2 import Job
from tailrace.protos.plan_pb2 import ConnectorTable
from tailrace.worker.rejects import REJECTS_SCHEMA

REJECTS_SINK = ""


class Sinks:
    """Builds each sink on first use. One thread uses an instance."""

    def __init__(self, job: Job, attempt: int) -> None:
        self.scope = Scope(job.owner, job.lineage, attempt)
        self._base_folder = job.plan.base_folder
        rejects = ConnectorTable(
            name=REJECTS_SINK,
            connector="filesystem",
            options={"path": layout.rejects(Folder(job.url)).url, "format": "json"},
            schema=schema_to_bytes(REJECTS_SCHEMA),
        )
        tables = [node.sink.table for node in job.plan.nodes if node.HasField("sink")]
        self._tables = {table.name: table for table in (*tables, rejects)}
        self._built: dict[str, Sink[Any]] = {}

    def named(self, name: str) -> Sink[Any]:
        if name not in self._built:
            self._built[name] = build_sink(self._tables[name], self._base_folder)
        return self._built[name]

    def all(self) -> list[Sink[Any]]:
        return [self.named(name) for name in self._tables]

    def show_rows_early(self) -> bool:
        """Whether any shows rows as they are written, rather than at a commit."""
        return any(type(sink).commit is Sink.commit for sink in self.all())

    def open(self, name: str, task_number: int) -> Writer:
        writer_number = task_number * len(self._tables) + list(self._tables).index(name)
        return self.named(name).open(self.scope, writer_number)

    def commit(self, tickets: Iterable[Ticket]) -> None:
        for ticket in sorted(tickets, key=lambda ticket: ticket.checkpoint):
            self.named(ticket.sink).commit(ticket.payload)
