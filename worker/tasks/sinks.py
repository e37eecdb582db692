"""A job's sinks, the one that keeps its rejects included."""

import contextlib
import hashlib
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from tailrace.connectors import Scope, Sink, Writer
from tailrace.connectors.api.registry import build_sink, runtime_of
from tailrace.connectors.api.sink import commit
from tailrace.connectors.formats.encoders import JsonEncoder
from tailrace.connectors.support.part_names import published_name
from tailrace.dataflow.network.rpc import Link
from tailrace.dataflow.plan.queries import sink_id
from tailrace.dataflow.plan.schemas import schema_to_bytes
from tailrace.dataflow.storage import paths
from tailrace.dataflow.storage.folder import Folder
from tailrace.dataflow.text import count_rows
from tailrace.protos import plan_pb2
from tailrace.protos.checkpoint_pb2 import Ticket
from tailrace.protos.control_pb2 import Job, Report, StillCommitting
from tailrace.protos.plan_pb2 import ConnectorTable, Source
from tailrace.worker.rejects.policy import REJECTS_SCHEMA, derived_rejects, fail_for

logger = logging.getLogger(__name__)

REJECTS_SINK = ""
_SIGN_OF_LIFE_SECONDS = 10.0

SetAside = Callable[[str, "Source.BadData", pa.RecordBatch, pa.Array], None]
"""Takes a sink's name and policy, and rows that it refused with a reason for each."""


def sinks_in(plan: plan_pb2.Plan) -> dict[str, plan_pb2.Sink]:
    """A plan's sinks, the retired ones last, by the names that their tickets have."""
    sinks = [node.sink for node in plan.nodes if node.HasField("sink")]
    return {sink_id(each): each for each in (*sinks, *plan.retired_sinks)}


class Sinks:
    """Builds each sink on first use. One thread uses an instance."""

    def __init__(
        self,
        job: Job,
        attempt: int,
        controller: Link | None = None,
        set_aside: SetAside | None = None,
    ) -> None:
        """`set_aside` takes the rows that writers refuse, and defaults to that for commits."""
        self.scope = Scope(job.owner, job.lineage, attempt)
        self._job = job
        self._controller = controller
        self._rejects = paths.rejects(Folder(job.url))
        rejects = ConnectorTable(
            name=REJECTS_SINK,
            connector="filesystem",
            options={"path": self._rejects.url, "format": "json"},
            schema=schema_to_bytes(REJECTS_SCHEMA),
        )
        sinks = sinks_in(job.plan)
        self._tables = {name: each.table for name, each in sinks.items()} | {REJECTS_SINK: rejects}
        self._bad_data = {name: each.bad_data for name, each in sinks.items()}
        self._set_aside = set_aside or self.set_aside_at_commit
        self._built: dict[str, Sink[Any]] = {}
        self._committing = Ticket()
        self._refusals_seen: Counter[bytes] = Counter()
        self._report: Callable[[Report], None] = lambda _: None
        self._reported_at = 0.0

    def named(self, name: str) -> Sink[Any]:
        if name not in self._built:
            job = self._job
            self._built[name] = sink = build_sink(self._tables[name], job.plan.base_folder)
            attempt, controller = self.scope.attempt, self._controller
            sink.runtime = runtime_of(job, attempt, "sink", self._tables[name].name, controller)
            sink.reject, sink.keep_alive = partial(self._reject, name), self._keep_alive
        return self._built[name]

    def all(self) -> list[Sink[Any]]:
        return [self.named(name) for name in self._tables]

    def open(self, name: str, task_number: int) -> Writer:
        writer_number = task_number * len(self._tables) + list(self._tables).index(name)
        return self.named(name).open(self.scope, writer_number)

    def commit(self, tickets: Iterable[Ticket], report: Callable[[Report], None]) -> None:
        self._report, self._reported_at = report, time.monotonic()
        due = sorted(tickets, key=lambda each: (each.checkpoint, each.deferred))
        for name in {ticket.sink for ticket in due}:
            self.named(name).expect([ticket.payload for ticket in due if ticket.sink == name])
        for ticket in due:
            self._committing, self._refusals_seen = ticket, Counter()
            commit(self.named(ticket.sink), ticket.payload)
            self._keep_alive()

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            for sink in self._built.values():
                closing.callback(sink.close)

    def _keep_alive(self) -> None:
        if time.monotonic() > self._reported_at + _SIGN_OF_LIFE_SECONDS:
            self._report(Report(still_committing=StillCommitting()))
            self._reported_at = time.monotonic()

    def _reject(self, name: str, rows: pa.RecordBatch, details: pa.Array) -> None:
        if not rows.num_rows:
            return
        if self._bad_data[name] == Source.FAIL:
            fail_for(name, rows, details)
        self._set_aside(name, self._bad_data[name], rows, details)

    def set_aside_at_commit(
        self, name: str, policy: "Source.BadData", rows: pa.RecordBatch, details: pa.Array
    ) -> None:
        """Write rows that a commit refused straight to the rejects, or drop them."""
        ticket = self._committing
        if policy == Source.REJECT:
            kept = derived_rejects(ticket.sink, "bad_data", rows, details)
            # The file's name depends only on the ticket and the rows, so a repeated commit adds
            # nothing. Equal rows may come again within one commit, so those are counted.
            digest = hashlib.sha256(ticket.payload)
            digest.update(b"".join(JsonEncoder(rows.schema).encode(rows)))
            self._refusals_seen[digest.digest()] += 1
            digest.update(b"%d" % self._refusals_seen[digest.digest()])
            number = int.from_bytes(digest.digest()[:8])
            file = published_name(replace(self.scope, attempt=0), ticket.checkpoint, number, "json")
            self._rejects.write(file, JsonEncoder(REJECTS_SCHEMA).encode(kept))
        fate = "kept among the rejects" if policy == Source.REJECT else "dropped"
        logger.warning("Table %s refused %s, now %s.", ticket.sink, count_rows(len(rows)), fate)
