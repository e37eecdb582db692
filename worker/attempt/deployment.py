"""The tasks of one attempt on one worker."""

import queue
import threading
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from tailrace.connectors import Sink
from tailrace.connectors.api.pruning import row_filter_of
from tailrace.connectors.api.registry import prints_rows, source_of
from tailrace.dataflow.plan.counts import total_counts
from tailrace.dataflow.plan.queries import sink_id, sources_behind
from tailrace.dataflow.process import machine
from tailrace.dataflow.process.standard_output import reserve_for_results
from tailrace.protos.control_pb2 import Cancel, Deploy, Deployed, Order, Report, Statistics
from tailrace.worker.attempt.enumerator import watch_for_splits
from tailrace.worker.attempt.sink_orders import check_edit
from tailrace.worker.exchange.channels import Exchange
from tailrace.worker.exchange.topology import TaskId, Topology
from tailrace.worker.sources.linger import urgency_of
from tailrace.worker.sources.task import ProgressReporter, SourceOrder, SourceTask
from tailrace.worker.sources.watermarks import closed_until_us
from tailrace.worker.state.limits import Budget, Limits
from tailrace.worker.tasks.chain import Chain, receive
from tailrace.worker.tasks.checkpointer import Checkpointer
from tailrace.worker.tasks.sinks import Sinks
from tailrace.worker.tasks.supervisor import Supervisor

if TYPE_CHECKING:
    from tailrace.worker.exchange.flight import FlightService

# The rest is for rows on their way, merges and uploads.
_SHARE_FOR_STATE = 0.4
# Working on them takes about ten times their size.
_SHARE_FOR_HELD_ROWS, _FEWEST_HELD_BYTES = 0.03, 1 << 20
# A backlog is applied a small part at a time, so more of it may wait than of a mini-batch.
_STAGED_PER_HELD_BYTE = 3
_AWAITED_STEP_BYTES = 3 << 20


class Deployment:
    """Runs one attempt's tasks on this worker, and passes the controller's orders to them.

    Its methods return at once, because they run on the thread that listens to the controller.
    """

    def __init__(
        self, deploy: Deploy, worker: str, flight: "FlightService | None", supervisor: Supervisor
    ) -> None:
        plan = deploy.job.plan
        if plan.udf_files and prints_rows(plan):
            reserve_for_results()
        self._deploy = deploy
        self._supervisor = supervisor
        self._is_first = deploy.slots[0].worker == worker
        self._topology = topology = Topology(deploy)
        self._tasks = [t for t in topology.tasks() if topology.slot_of(t).worker == worker]
        attempt_name = f"{supervisor.pipeline}/{supervisor.attempt}"
        self._exchange = Exchange(attempt_name, topology, worker, flight)
        sinks = Sinks(deploy.job, supervisor.attempt, supervisor.controller)
        self._checkpointer = Checkpointer(self._tasks, sinks, self._acknowledge, supervisor)
        self._source_orders: dict[TaskId, queue.SimpleQueue[SourceOrder]] = {
            task: queue.SimpleQueue() for task in self._tasks if task not in self._exchange.inboxes
        }
        share = sum(slot.worker == worker for slot in deploy.slots) / len(deploy.slots)
        memory_bytes = share * (deploy.memory_bytes or machine.memory_bytes())
        receiver_count = max(len(self._exchange.inboxes), 1)
        held_bytes = int(memory_bytes * _SHARE_FOR_HELD_ROWS / receiver_count)
        staged_bytes = min(_STAGED_PER_HELD_BYTE * held_bytes, Limits.staged_bytes)
        self._limits = Limits(
            budget=Budget(memory_bytes * _SHARE_FOR_STATE),
            held_bytes=min(max(held_bytes, _FEWEST_HELD_BYTES), Limits.held_bytes),
            staged_bytes=staged_bytes,
            unsorted_bytes=staged_bytes // 2 if plan.bare_select else 0,
        )
        self._chains: list[Chain] = []
        self._sources: list[SourceTask] = []
        sources = [node.source for node in plan.nodes if node.HasField("source")]
        is_live = any(source.rate_limit or not source.bounded for source in sources)
        self._is_awaited = is_live and bool(deploy.traits.early_sinks)
        """Whether anyone could see a result sooner for its being worked out before a barrier."""
        worker_count = len({slot.worker for slot in deploy.slots})
        self._progress = ProgressReporter(supervisor.report, worker_count)
        self._lock = threading.Lock()
        self._threads = [supervisor.spawn(str(t), partial(self._run, t)) for t in self._tasks]

    def obey(self, order: Order) -> None:
        match order.WhichOneof("kind"):
            case "begin":
                self._begin()
                self._tell(self._source_orders, order.begin)
            case "add_splits":
                readers = self._readers_of(order.add_splits.state_name)
                chosen = (task for task in readers if task.subtask == order.add_splits.subtask)
                self._tell(chosen, order.add_splits)
            case "drop_splits":
                self._tell(self._readers_of(order.drop_splits.state_name), order.drop_splits)
            case "read_up_to":
                self._tell(self._readers_of(order.read_up_to.state_name), order.read_up_to)
            case "read_now":
                self._tell(self._source_orders, order.read_now)
            case "table_progress":
                name, nodes = order.table_progress.state_name, self._topology.nodes
                times = ((t, nodes[t.head].source.event_time) for t in self._source_orders)
                versioned = [task for task, time in times if name in time.joined_to]
                self._tell([*self._readers_of(name), *versioned], order.table_progress)
            case "barrier":
                self._checkpointer.skips_state = order.barrier.skips_state
                self._checkpointer.expect(order.barrier.checkpoint, is_last=order.barrier.halt)
                self._tell(self._source_orders, order.barrier)
            case "check_edit":
                arguments = (order.check_edit, self._deploy.job, self._supervisor)
                self._supervisor.spawn("check", partial(check_edit, *arguments))
            case "commit":
                self._checkpointer.commit(order.commit.checkpoint)

    def report_statistics(self) -> None:
        chains = list(self._chains)
        statistics = Statistics(
            counts=total_counts(part for chain in chains for part in list(chain.counts.values())),
            state_bytes=sum(chain.store.size_bytes for chain in chains),
            splits=[split for source in list(self._sources) for split in source.split_statuses()],
            unsaved_tasks=[
                f"subtask {t.subtask} of {t.head}" for t in self._checkpointer.unsaved_tasks()
            ],
            tasks=[chain.statistics() for chain in chains],
        )
        if chains:
            self._supervisor.report(Report(statistics=statistics))

    def cancel(self) -> threading.Thread:
        """Stop the tasks, and return a thread that ends when all is cleaned up."""
        self._tell(self._source_orders, Cancel())
        self._exchange.cancel()
        return self._supervisor.spawn("cancel", self._clean_up)

    def _clean_up(self) -> None:
        for thread in self._threads:
            thread.join()
        self._checkpointer.close()
        for source in self._sources:
            source.close()

    def _acknowledge(self) -> None:
        for source in self._sources:
            source.acknowledge()

    def _begin(self) -> None:
        for subscription in self._exchange.subscriptions:
            self._supervisor.spawn("receive", subscription.run)
        plan = self._deploy.job.plan
        for node in plan.nodes:
            is_watched = not (node.source.bounded or node.source.is_replayed)
            if self._is_first and node.HasField("source") and is_watched:
                arguments = (node.source, self._deploy.job, self._deploy.known, self._supervisor)
                self._supervisor.spawn("discover", partial(watch_for_splits, *arguments))

    def _fed_elsewhere(self, state_name: str, sinks: Sinks) -> list[Sink[Any]]:
        """The sinks behind a source whose only writer is on another worker."""
        plan, here = self._deploy.job.plan, {task.head for task in self._tasks}
        chains = (chain for head, chain in self._topology.chains.items() if head not in here)
        nodes = (node for chain in chains for node in chain if node.HasField("sink"))
        return [
            sinks.named(sink_id(n.sink)) for n in nodes if state_name in sources_behind(plan, n)
        ]

    def _credit_for(self, state_name: str, elsewhere: list[Sink[Any]]) -> int | None:
        writers = (each for chain in self._chains for each in chain.writer_credits)
        credits = [ask() for ask, sources in writers if state_name in sources]
        credits += [sink.room() for sink in elsewhere]
        return min((each for each in credits if each is not None), default=None)

    def _readers_of(self, state_name: str) -> list[TaskId]:
        nodes = self._topology.nodes
        return [t for t in self._source_orders if nodes[t.head].source.state_name == state_name]

    def _tell(self, tasks: Iterable[TaskId], order: SourceOrder) -> None:
        for task in tasks:
            self._source_orders[task].put(order)

    def _run(self, task: TaskId) -> None:
        # A source's chain neither holds rows nor merges state.
        is_source = task in self._source_orders
        is_awaited = not is_source and self._is_awaited
        small_steps = replace(self._limits, merge_step_bytes=_AWAITED_STEP_BYTES)
        chain = Chain(
            task,
            self._supervisor.attempt,
            self._deploy,
            self._topology,
            self._exchange,
            self._checkpointer,
            small_steps if is_awaited else self._limits,
            self._supervisor.controller,
        )
        sinks = Sinks(self._deploy.job, self._supervisor.attempt, self._supervisor.controller)
        try:
            if is_source:
                spec, supervisor = chain.head.source, self._supervisor
                job, elsewhere = self._deploy.job, self._fed_elsewhere(spec.state_name, sinks)
                credit = partial(self._credit_for, spec.state_name, elsewhere)
                built = source_of(spec.table, job, supervisor.attempt, supervisor.controller)
                if spec.HasField("wanted"):
                    built.wanted = row_filter_of(spec.wanted, built.table.schema)
                orders = self._source_orders[task]
                closed_us = closed_until_us(self._deploy.job.plan, chain.head, self._deploy.states)
                urgency = urgency_of(
                    job, spec, built.longest_rest_seconds, is_awaited=self._is_awaited
                )
                source = SourceTask(
                    *(chain, built, orders, self._progress, urgency, closed_us, credit),
                    accepts_gaps=job.backfill.accepts_gaps,
                )
                self._sources.append(source)
                work = source.run
            else:
                work = partial(receive, self._exchange.inboxes[task], chain, is_awaited)
            with self._lock:
                self._chains.append(chain)
                if len(self._chains) == len(self._tasks):
                    self._supervisor.report(Report(deployed=Deployed()))
            # Guarded here, so that an error in closing cannot hide the one that caused it.
            self._supervisor.guard(work)
        finally:
            chain.close()
            sinks.close()
