"""One task's operators, sinks and outlets as calls on its thread, and the loop that feeds them."""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

import pyarrow as pa

from tailrace.connectors import Writer
from tailrace.connectors.api.registry import source_of
from tailrace.dataflow.kernels.hashing import hash_range
from tailrace.dataflow.network.rpc import Link
from tailrace.dataflow.plan.placement import feeds_waiting_step
from tailrace.dataflow.plan.queries import is_shuffled, sink_id, sources_behind
from tailrace.dataflow.plan.schemas import batch_of, schema_from_bytes
from tailrace.dataflow.storage import paths
from tailrace.dataflow.storage.folder import Folder
from tailrace.dataflow.times import BEGINNING, END
from tailrace.protos.checkpoint_pb2 import Snapshot, SourceSnapshot, TableCounts, Ticket
from tailrace.protos.control_pb2 import Deploy, TaskStatistics
from tailrace.protos.plan_pb2 import Node, Source
from tailrace.worker.exchange.channels import Exchange
from tailrace.worker.exchange.inbox import Barrier, Inbox, Watermark, WatermarkPacer
from tailrace.worker.exchange.topology import TaskId, Topology
from tailrace.worker.operators.base import Context, Rows
from tailrace.worker.operators.catalog import build_operator
from tailrace.worker.rejects.policy import derived_rejects
from tailrace.worker.state.expiry import warn_of_unmet_ttl
from tailrace.worker.state.limits import DEFAULT_LIMITS, Limits
from tailrace.worker.state.store import StateStore
from tailrace.worker.tasks.checkpointer import Checkpointer
from tailrace.worker.tasks.meter import Meter
from tailrace.worker.tasks.reconciler import Reconciler
from tailrace.worker.tasks.sinks import REJECTS_SINK, Sinks

_SHORTEST_HOLD_SECONDS = 0.005
_RECENT_STEPS = 3
# Small steps make short kernel calls, between which threads lose time in handing over the GIL.
_LINGER_SECONDS = 0.1


class Chain:
    """One task's operators, through which rows, watermarks and barriers pass in order."""

    def __init__(
        self,
        task: TaskId,
        attempt: int,
        deploy: Deploy,
        topology: Topology,
        exchange: Exchange,
        checkpointer: Checkpointer,
        limits: Limits = DEFAULT_LIMITS,
        controller: Link | None = None,
        make_sinks: Callable[..., Sinks] = Sinks,
    ) -> None:
        """Build the operators and restore their state, which may take a while."""
        self.task = task
        self.head = topology.nodes[task.head]
        self.counts: dict[str, TableCounts] = {}
        self._consumers = topology.consumers
        self._checkpointer = checkpointer
        self._number = topology.numbers[task]
        self._watermark_us = BEGINNING
        self._has_asked_for_checkpoint = False
        nodes = topology.chains[task.head]
        self.store = StateStore(
            paths.state(Folder(deploy.job.url), deploy.job.lineage),
            f"{attempt}-{self._number}",
            hash_range(task.subtask, len(topology.tasks_of(task.head))),
            deploy.states,
            limits,
        )

        def context_of(node: Node) -> Context:
            is_slowed = feeds_waiting_step(deploy.job.plan, node, deploy.traits)
            return Context(
                deploy.job.plan,
                topology.inputs_of(node),
                self.store,
                deploy.states,
                partial(self._reject, node.id),
                partial(source_of, job=deploy.job, attempt=attempt),
                limits.held_bytes,
                report_limit=lambda: checkpointer.report_limit(node.id),
                is_scheduled=deploy.job.is_scheduled,
                staged_bytes=0 if is_slowed else limits.staged_bytes,
            )

        self._operators = {
            node.id: build_operator(node, context_of(node))
            for node in nodes
            if node.WhichOneof("operator") not in ("source", "sink")
        }
        is_paced = any(operator.prefers_few_watermarks for operator in self._operators.values())
        is_paced = is_paced and not feeds_waiting_step(deploy.job.plan, self.head, deploy.traits)
        self.paced_bytes = limits.staged_bytes // 4 if is_paced else 0
        """How much of a backlog may come between two watermarks."""
        self._outlets = {
            (consumer.id, edge.port): exchange.outlet(task, consumer.id, edge)
            for node in nodes
            for consumer, edge in self._consumers[node.id]
            if is_shuffled(consumer, edge)
        }
        self._sinks = make_sinks(deploy.job, attempt, controller, self._set_aside)
        sink_nodes = [node for node in nodes if node.HasField("sink")]
        self._sink_schemas = {node.id: schema_from_bytes(node.schema) for node in sink_nodes}
        self._writers = {
            sink_id(node.sink): self._sinks.open(sink_id(node.sink), self._number)
            for node in sink_nodes
        }
        self._reconcilers = [
            (node, Reconciler(node, sink, topology.state_before(node), self.store))
            for node in sink_nodes
            if node.sink.table.reconcile and not node.sink.is_retired
            for sink in [self._sinks.named(sink_id(node.sink))]
        ]
        self.writer_credits = [
            (self._writers[sink_id(node.sink)].room, sources_behind(deploy.job.plan, node))
            for node in sink_nodes
        ]
        """How to ask each writer for its credit, and the sources that feed it."""
        self._node_ids = [node.id for node in nodes]
        self.meter = Meter()
        for node in nodes if task.subtask == 0 else ():
            warn_of_unmet_ttl(node, deploy.job.plan)

    def statistics(self) -> TaskStatistics:
        """Row counts and busy time of this task. Thread-safe."""
        statistics = self.meter.read()
        statistics.nodes.extend(self._node_ids)
        statistics.subtask = self.task.subtask
        return statistics

    def counts_of(self, table: str) -> TableCounts:
        if table not in self.counts:
            self.counts[table] = TableCounts(table=table)
        return self.counts[table]

    def rejects(self) -> Writer:
        if REJECTS_SINK not in self._writers:
            self._writers[REJECTS_SINK] = self._sinks.open(REJECTS_SINK, self._number)
        return self._writers[REJECTS_SINK]

    def push(self, rows: Rows) -> None:
        """Take rows that the head read, if it is a source, or that were sent to it."""
        self.meter.rows_in += rows.batch.num_rows
        if self.head.HasField("source"):
            self._emit(self.head.id, [rows])
        else:
            self._feed(self.head, rows)

    @property
    def holds_rows(self) -> bool:
        return any(operator.holds_rows for operator in self._operators.values())

    def flush(self, *, is_consistent: bool) -> None:
        for node_id, operator in self._operators.items():
            self._emit(node_id, operator.flush(is_consistent=is_consistent))

    def advance(self, watermark_us: int) -> None:
        if watermark_us > self._watermark_us:
            self._watermark_us = watermark_us
            for node_id, operator in self._operators.items():
                if watermark_us == END:
                    self._emit(node_id, operator.flush(is_consistent=True))
                self._emit(node_id, operator.on_watermark(watermark_us))
            for outlet in self._outlets.values():
                outlet.broadcast(Watermark(watermark_us))

    def checkpoint(self, barrier: Barrier, sources: Iterable[SourceSnapshot] = ()) -> None:
        """Flush the operators, pass the barrier on, prepare the sinks and freeze the state."""
        checkpoint, expired = barrier.checkpoint, set(barrier.expired)
        for node_id, operator in self._operators.items():
            self._emit(node_id, operator.flush(is_consistent=True))
            self._emit(node_id, operator.expire(expired))
            if not barrier.is_behind:
                operator.on_caught_up()
        for node, reconciler in [] if barrier.is_behind else self._reconcilers:
            for rows in reconciler.deletions():
                self._feed(node, rows)
        for outlet in self._outlets.values():
            outlet.broadcast(Barrier(checkpoint, frozenset(expired), barrier.is_behind))
        names = [name for name in self._writers if name != REJECTS_SINK]
        tickets = [ticket for name in names for ticket in self._prepare(name, checkpoint)]
        if REJECTS_SINK in self._writers:  # Last, since the others may refuse rows as they prepare.
            tickets += self._prepare(REJECTS_SINK, checkpoint)
        self._has_asked_for_checkpoint = False
        part = Snapshot(sources=sources, counts=self.counts.values())
        state = None if self._checkpointer.skips_state else self.store.freeze(checkpoint)
        self._checkpointer.save(self.task, checkpoint, part, tickets, state)

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            closing.callback(self._sinks.close)
            for writer in self._writers.values():
                closing.callback(writer.close)
            for operator in self._operators.values():
                closing.callback(operator.close)

    def _prepare(self, name: str, checkpoint: int) -> list[Ticket]:
        writer, ticket = self._writers[name], partial(Ticket, sink=name, checkpoint=checkpoint)
        due = [ticket(payload=payload) for payload in writer.prepare(checkpoint)]
        return due + [ticket(payload=payload, deferred=True) for payload in writer.deferred()]

    def _set_aside(
        self, sink: str, policy: "Source.BadData", rows: pa.RecordBatch, details: pa.Array
    ) -> None:
        counts = self.counts_of(sink)
        counts.written -= min(rows.num_rows, counts.written)
        if policy == Source.DROP:
            counts.bad_dropped += rows.num_rows
        else:
            self._reject(sink, "bad_data", rows, details)

    def _reject(self, name: str, reason: str, rows: pa.RecordBatch, details: pa.Array) -> None:
        """Write rows to the rejects, under the name of the operator or sink that refused them."""
        self.rejects().write(derived_rejects(name, reason, rows, details))
        if reason == "late":
            self.counts_of(name).late += rows.num_rows
        else:
            self.counts_of(name).bad_rejected += rows.num_rows

    def _feed(self, node: Node, rows: Rows) -> None:
        if node.id in self._operators:
            self._emit(node.id, self._operators[node.id].on_rows(rows))
        else:
            name, row_count = sink_id(node.sink), rows.batch.num_rows
            batch = batch_of(rows.batch.columns, self._sink_schemas[node.id], row_count)
            self.counts_of(node.sink.table.name).written += row_count
            self.meter.rows_out += row_count
            self._writers[name].write(batch)
            if self._writers[name].is_full:
                if not self._has_asked_for_checkpoint:
                    self._has_asked_for_checkpoint = True
                    self._checkpointer.ask_for_checkpoint()
                with self.meter.blocked():
                    self._checkpointer.await_commit()

    def _emit(self, node_id: str, results: Iterable[Rows]) -> None:
        for rows in results:
            if not rows.batch.num_rows:
                continue
            for consumer, edge in self._consumers[node_id]:
                if is_shuffled(consumer, edge):
                    self.meter.rows_out += rows.batch.num_rows
                    outlet = self._outlets[consumer.id, edge.port]
                    outlet.send(rows.batch, self.meter.blocked)
                else:
                    self._feed(consumer, rows)


def receive(inbox: Inbox, chain: Chain, is_awaited: bool) -> None:
    """Feed a chain from its inbox, until the attempt is cancelled.

    Unless results are awaited, rows gather in the inbox and in operators until a barrier, or until
    they are many. Awaited rows wait as long as a flush takes, so that costly flushes are fewer and
    larger. The measure is the quickest recent flush, since one that did some merging says nothing
    of the next.
    """
    flush_at: float | None = None
    costs = deque([0.0], _RECENT_STEPS)
    pacer = WatermarkPacer(0 if is_awaited else chain.paced_bytes)
    while True:
        if not is_awaited:
            inbox.linger(_LINGER_SECONDS)
        for item in pacer.paced(inbox.take(flush_at and max(flush_at - time.monotonic(), 0))):
            with chain.meter.busy():
                if isinstance(item, Watermark):
                    chain.advance(item.time_us)
                elif isinstance(item, Barrier):
                    chain.checkpoint(item)
                else:
                    chain.push(item)
        now = time.monotonic()
        if not (is_awaited and chain.holds_rows):
            flush_at = None
        elif flush_at is None:
            flush_at = now + max(min(costs), _SHORTEST_HOLD_SECONDS)
        elif now >= flush_at:
            with chain.meter.busy():
                chain.flush(is_consistent=False)
            costs.append(time.monotonic() - now)
            flush_at = None
