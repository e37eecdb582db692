"""A plan on real chains, channels and state, in one thread, so that a test decides every step."""

import itertools
from collections import defaultdict
from functools import partial

import pyarrow as pa

from tailrace.connectors import Chunk, Writer
from tailrace.connectors.formats.value_text import reject_json
from tailrace.dataflow.changes.changelog import WEIGHT
from tailrace.dataflow.plan.schemas import batch_of
from tailrace.dataflow.times import BEGINNING, END
from tailrace.protos.control_pb2 import Deploy, Job
from tailrace.worker.exchange.channels import Exchange
from tailrace.worker.exchange.inbox import Barrier, Watermark
from tailrace.worker.exchange.topology import TaskId, Topology
from tailrace.worker.rejects.policy import Rejects
from tailrace.worker.sources.chunks import ChunkProcessor
from tailrace.worker.tasks.chain import Chain
from tailrace.worker.tasks.sinks import REJECTS_SINK

CONSTANTS = "(constants)"


class _Collector(Writer):
    def __init__(self, batches):
        self._batches = batches

    def write(self, batch):
        self._batches.append(batch)


class _CollectingSinks:
    """Stands in for a chain's Sinks, and adds each sink's batches to a list."""

    def __init__(self, batches, *_):
        self._batches = batches

    def open(self, name, writer):
        return _Collector(self._batches[name])

    def close(self):
        pass


class Engine:
    """Each table is one split. A restart returns to the last checkpoint, sinks included."""

    is_behind = False
    """Whether its barriers say that the sources have a backlog."""

    def __init__(self, plan, folder, parallelism=1, first_attempt=1):
        self.plan, self._folder = plan, folder
        self._sources = {n.source.table.name: n for n in plan.nodes if n.HasField("source")}
        self._attempts, self._checkpoints = itertools.count(first_attempt), itertools.count(1)
        self._states, self._saved_watermarks = [], {}
        self.committed = defaultdict(list)
        """The batches of each sink, by its name."""
        self.restart(parallelism)
        if CONSTANTS in self._sources:
            self.feed(CONSTANTS, pa.record_batch({"counter": [0]}))
            self.checkpoint()

    @property
    def tables(self):
        return [name for name in self._sources if name != CONSTANTS]

    @property
    def rejects(self):
        return [row for batch in self.committed[REJECTS_SINK] for row in batch.to_pylist()]

    @property
    def state_bytes(self):
        return sum(chain.store.size_bytes for chain in self._chains.values())

    def restart(self, parallelism):
        self._parallelism, self._turns = parallelism, itertools.count()
        self._pending, self._watermarks = defaultdict(list), dict(self._saved_watermarks)
        job = Job(plan=self.plan, owner="0", lineage="0", url=str(self._folder))
        slots = [Deploy.Slot(cores=parallelism)] * parallelism
        deploy = Deploy(job=job, slots=slots, states=self._states)
        topology, attempt = Topology(deploy), next(self._attempts)
        self._exchange = Exchange("", topology, "", None)
        sinks = partial(_CollectingSinks, self._pending)
        self._chains = {
            task: Chain(task, attempt, deploy, topology, self._exchange, self, make_sinks=sinks)
            for task in topology.tasks()
        }
        for name, watermark_us in self._watermarks.items():
            self._advance(name, watermark_us)

    def feed(self, table, rows):
        """A batch with all the table's columns, and for a table of changes a weight."""
        node = self._sources[table]
        # The changes of a table are in order, so one subtask reads them all.
        subtask = 0 if node.updating else next(self._turns) % self._parallelism
        chain = self._chains[TaskId(node.id, subtask)]
        names = [*node.source.columns, *(each.key for each in node.source.metadata)]
        read = rows.select(names + [WEIGHT.name] * node.updating)
        read = batch_of(read.columns, read.schema, rows.num_rows)

        def describe(records):
            return pa.array([f"{table} row" for _ in records]), reject_json(rows.take(records))

        counts = chain.counts_of(table)
        processor = ChunkProcessor(node, Rejects(node.source, chain.rejects, counts), counts)
        before_us = self._watermarks.get(table, BEGINNING)
        admitted, self._watermarks[table] = processor.process(Chunk(read, describe), before_us)
        chain.push(admitted)
        self._advance(table, END if table == CONSTANTS else self._watermarks[table])

    def flush(self, chosen=lambda task: True):
        """Have some tasks work out what they hold, as they do when someone awaits results."""
        for task, chain in self._chains.items():
            if chosen(task):
                chain.flush(is_consistent=False)
                self._deliver()

    def end(self):
        """The end of input, and its last checkpoint. A restart may then bring more."""
        for name in self._sources:
            self._advance(name, END)
        self.checkpoint()

    def checkpoint(self):
        number, self._states = next(self._checkpoints), []
        for task, chain in self._chains.items():
            if task not in self._exchange.inboxes:
                chain.checkpoint(Barrier(number, is_behind=self.is_behind))
        self._deliver()
        self._saved_watermarks = self._watermarks | dict.fromkeys(
            {CONSTANTS} & {*self._sources}, END
        )
        for name, batches in self._pending.items():
            self.committed[name] += batches
            batches.clear()

    skips_state = False

    def save(self, task, checkpoint, part, tickets, state):
        """What a chain calls on its worker's checkpointer."""
        self._states += state.upload()

    def _advance(self, table, watermark_us):
        for subtask in range(self._parallelism):
            self._chains[TaskId(self._sources[table].id, subtask)].advance(watermark_us)
        self._deliver()

    def _deliver(self):
        for task, inbox in self._exchange.inboxes.items():  # Senders come before their receivers.
            while items := inbox.take(timeout=0):
                for item in items:
                    if isinstance(item, Watermark):
                        self._chains[task].advance(item.time_us)
                    elif isinstance(item, Barrier):
                        self._chains[task].checkpoint(item)
                    else:
                        self._chains[task].push(item)
