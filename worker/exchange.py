"""The channels of one attempt on one worker, and the routing of rows onto them."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from tailrace.dataflow.hashing import hash_keys, subtask_of
from tailrace.dataflow.schemas import batch_of, schema_from_bytes
from tailrace.dataflow.times import held_back
from tailrace.protos.control_pb2 import Deploy
from tailrace.protos.plan_pb2 import Input
from tailrace.worker.inbox import Barrier, Channel, Inbox, Waiting, Watermark
from tailrace.worker.topology import TaskId, Topology

if TYPE_CHECKING:
    from tailrace.worker.flight import FlightService, Subscription


class Outlet:
    """One task's channels to every subtask of a shuffle's receiver."""

    def __init__(self, channels: Sequence[Channel], schema: pa.Schema, lag_us: int) -> None:
        self._channels = channels
        self._lag_us = lag_us
        self._schema = schema

    def send(self, batch: pa.RecordBatch, keys: Sequence[str], waiting: Waiting) -> None:
        # The branches of a union may differ in what is nullable; a channel has one schema.
        batch = batch_of(batch.columns, self._schema, batch.num_rows)
        if len(self._channels) == 1:
            self._channels[0].put(batch, waiting)
            return
        hashes = hash_keys([batch.column(key) for key in keys], batch.num_rows)
        subtasks = subtask_of(hashes, len(self._channels))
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
    """Queues between tasks of this worker, and Flight streams to and from the others."""

    def __init__(
        self,
        attempt_name: str,
        topology: Topology,
        slots: Sequence[Deploy.Slot],
        is_local: Callable[[TaskId], bool],
        flight: "FlightService | None",
    ) -> None:
        self.inboxes: dict[TaskId, Inbox] = {}
        self.subscriptions: list[Subscription] = []
        self._topology = topology
        self._flight = flight
        self._outboxes: dict[str, Inbox] = {}
        self._channels: dict[tuple[TaskId, int, TaskId], Channel] = {}
        for receiver in topology.tasks():
            senders = topology.senders_to(receiver.head)
            if senders and is_local(receiver):
                self.inboxes[receiver] = Inbox([port for _, port in senders])
            for index, (sender, port) in enumerate(senders):
                name = f"{attempt_name}/{sender}/{port}/{receiver}"
                if is_local(sender) and is_local(receiver):
                    self._channels[sender, port, receiver] = Channel(self.inboxes[receiver], index)
                elif is_local(sender):
                    assert flight is not None
                    outbox = self._outboxes[name] = Inbox()
                    self._channels[sender, port, receiver] = Channel(outbox, 0)
                    flight.offer(name, outbox, self._schema_into(receiver.head, port))
                elif is_local(receiver):
                    assert flight is not None
                    url = slots[sender.subtask].flight_url
                    channel = Channel(self.inboxes[receiver], index)
                    self.subscriptions.append(flight.subscribe(url, name, channel))

    def outlet(self, sender: TaskId, head: str, edge: Input) -> Outlet:
        channels = [self._channels[sender, edge.port, t] for t in self._topology.tasks_of(head)]
        return Outlet(channels, self._schema_into(head, edge.port), edge.lag_us)

    def cancel(self) -> None:
        for inbox in (*self.inboxes.values(), *self._outboxes.values()):
            inbox.cancel()
        for subscription in self.subscriptions:
            subscription.cancel()
        if self._flight is not None:
            for name in self._outboxes:
                self._flight.withdraw(name)

    def _schema_into(self, head: str, port: int) -> pa.Schema:
        schema = schema_from_bytes(
            self._topology.inputs_of(self._topology.nodes[head])[port].schema
        )
        return pa.schema([field.with_nullable(True) for field in schema])
