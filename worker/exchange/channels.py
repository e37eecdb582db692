"""The channels of one attempt on one worker, and the routing of rows onto them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from tailrace.dataflow.kernels.hashing import hash_keys, subtask_of
from tailrace.dataflow.plan.schemas import batch_of, schema_from_bytes
from tailrace.dataflow.times import held_back
from tailrace.protos.plan_pb2 import Input
from tailrace.worker.exchange.inbox import Barrier, Channel, Inbox, Waiting, Watermark
from tailrace.worker.exchange.topology import TaskId, Topology

if TYPE_CHECKING:
    from tailrace.worker.exchange.flight import FlightService, Subscription


class Outlet:
    """One task's channels to every subtask of a shuffle's receiver."""

    def __init__(self, channels: Sequence[Channel], schema: pa.Schema, edge: Input) -> None:
        self._channels = channels
        self._keys = list(edge.keys)
        self._lag_us, self._broadcasts_null_keys = edge.lag_us, edge.broadcasts_null_keys
        self._schema = schema

    def send(self, batch: pa.RecordBatch, waiting: Waiting) -> None:
        # The branches of a union may differ in what is nullable; a channel has one schema.
        batch = batch_of(batch.columns, self._schema, batch.num_rows)
        if len(self._channels) == 1:
            self._channels[0].put(batch, waiting)
            return
        hashes = hash_keys([batch.column(key) for key in self._keys], batch.num_rows)
        subtasks = subtask_of(hashes, len(self._channels))
        if self._broadcasts_null_keys and (first_key := batch.column(self._keys[0])).null_count:
            is_for_all = np.asarray(first_key.is_null())
            for subtask, channel in enumerate(self._channels):
                channel.put(batch.filter(is_for_all | (subtasks == subtask)), waiting)
            return
        counts = np.bincount(subtasks).tolist()
        if counts[-1] == batch.num_rows:  # As when the last shuffle had the same key.
            self._channels[len(counts) - 1].put(batch, waiting)
            return
        # A stable sort of 16-bit numbers is a radix sort, and keeps each key's rows in order.
        grouped = batch.take(np.argsort(subtasks.astype(np.uint16), kind="stable"))
        start = 0
        for channel, count in zip(self._channels, counts, strict=False):
            if count:
                channel.put(grouped.slice(start, count), waiting)
            start += count

    def broadcast(self, signal: Watermark | Barrier) -> None:
        if isinstance(signal, Watermark):
            signal = Watermark(held_back(signal.time_us, self._lag_us))
        for channel in self._channels:
            channel.put(signal)


class Exchange:
    """Queues between tasks of this worker, and Flight streams to and from the others.

    All of a worker's senders share one stream to each port of a remote task. Its outbox joins their
    batches and lines up their watermarks and barriers, as an inbox does.
    """

    def __init__(
        self, attempt_name: str, topology: Topology, worker: str, flight: "FlightService | None"
    ) -> None:
        self.inboxes: dict[TaskId, Inbox] = {}
        self.subscriptions: list[Subscription] = []
        self._topology = topology
        self._flight = flight
        self._outboxes: dict[str, Inbox] = {}
        self._channels: dict[tuple[TaskId, int, TaskId], Channel] = {}
        for head in topology.chains:
            # By worker, its Flight URL, and port.
            senders: dict[tuple[str, str, int], list[TaskId]] = defaultdict(list)
            for sender, port in topology.senders_to(head):
                slot = topology.slot_of(sender)
                senders[slot.worker, slot.flight_url, port].append(sender)
            local = [(t, port) for (at, _, port), ts in senders.items() if at == worker for t in ts]
            remote = [place for place in senders if place[0] != worker]
            for receiver in topology.tasks_of(head) if senders else ():
                name = f"{attempt_name}/{receiver}"
                if topology.slot_of(receiver).worker == worker:
                    self._connect_inbox(name, receiver, local, remote)
                else:
                    self._connect_outboxes(f"{name}/{worker}", receiver, local)

    def outlet(self, sender: TaskId, head: str, edge: Input) -> Outlet:
        channels = [self._channels[sender, edge.port, t] for t in self._topology.tasks_of(head)]
        return Outlet(channels, self._schema_into(head, edge.port), edge)

    def cancel(self) -> None:
        for inbox in (*self.inboxes.values(), *self._outboxes.values()):
            inbox.cancel()
        for subscription in self.subscriptions:
            subscription.cancel()
        if self._flight is not None:
            for name in self._outboxes:
                self._flight.withdraw(name)

    def _connect_inbox(
        self,
        name: str,
        receiver: TaskId,
        local: Sequence[tuple[TaskId, int]],
        remote: Sequence[tuple[str, str, int]],
    ) -> None:
        ports = [port for _, port in local] + [port for _, _, port in remote]
        inbox = self.inboxes[receiver] = Inbox(ports)
        for index, (sender, port) in enumerate(local):
            self._channels[sender, port, receiver] = Channel(inbox, index)
        for index, (worker, url, port) in enumerate(remote, len(local)):
            assert self._flight is not None
            stream, channel = f"{name}/{worker}/{port}", Channel(inbox, index)
            self.subscriptions.append(self._flight.subscribe(url, stream, channel))

    def _connect_outboxes(
        self, name: str, receiver: TaskId, local: Sequence[tuple[TaskId, int]]
    ) -> None:
        for port in sorted({port for _, port in local}):
            assert self._flight is not None
            senders = [sender for sender, its_port in local if its_port == port]
            outbox = self._outboxes[f"{name}/{port}"] = Inbox([port] * len(senders))
            for index, sender in enumerate(senders):
                self._channels[sender, port, receiver] = Channel(outbox, index)
            self._flight.offer(f"{name}/{port}", outbox, self._schema_into(receiver.head, port))

    def _schema_into(self, head: str, port: int) -> pa.Schema:
        feeder = self._topology.inputs_of(self._topology.nodes[head])[port]
        return pa.schema([field.with_nullable(True) for field in schema_from_bytes(feeder.schema)])
