"""The controller's end of its workers' streams, which carry orders out and reports back.

`WorkerService.serve` serves every worker, through a `WorkerStream` of one of three forms: queues
for a worker in this process (`runtime/embedded.py`), a socket for a child process
(`processes.py`), and gRPC for any other (`controller/listening.py`).
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from typing import Protocol

from tailrace.dataflow.errors import ConflictError, TailraceError
from tailrace.dataflow.network.rpc import HEARTBEAT_SECONDS
from tailrace.dataflow.process.timers import next_tick
from tailrace.protos.control_pb2 import Hello, Order, Pulse, Report, ReservationTable, WorkerMessage

# Counted in beats, not seconds, so that a controller that was itself suspended blames no one.
MAX_MISSED_HEARTBEATS = 14


class WorkerStream(ABC):
    """The controller's end of a stream to one worker."""

    @abstractmethod
    def messages(self) -> AsyncIterator[WorkerMessage]:
        """Yield the worker's messages, starting with its Hello, until it ends the stream."""

    @abstractmethod
    async def send(self, order: Order) -> None:
        """Send the worker an order."""

    async def accept(self) -> None:
        """Tell the worker that it was accepted, if it waits to hear that."""


class Listener(Protocol):
    """What a WorkerService tells of its workers. `worker_joined` may return a reason to refuse."""

    def worker_joined(self, hello: Hello) -> str | None: ...
    def worker_reported(self, worker: str, report: Report) -> None: ...
    def worker_leaving(self, worker: str) -> None: ...
    def worker_left(self, worker: str, reason: str) -> None: ...


class _Session:
    def __init__(self, hello: Hello) -> None:
        self.worker = hello.worker
        self.address = hello.address
        self.on_reservations: Callable[[ReservationTable], None] = lambda table: None
        self.orders: asyncio.Queue[Order | None] = asyncio.Queue()
        self.missed_heartbeats = 0


class WorkerService:
    """The workers that are attached to a controller. It drops those that fall silent."""

    listener: Listener
    """The scheduler, which is made after the service."""

    def __init__(self, token: str) -> None:
        self.token = token
        self.address, self.port = "", 0
        """The controller's gRPC port, if it has one. Workers on its machine use the address."""
        self.patience_seconds: float | None = None
        """How long workers wait for a silent controller, where another could take its place."""
        self._sessions: dict[str, _Session] = {}

    def start(self) -> None:
        self._watchdog = asyncio.create_task(self._watch_heartbeats())

    def stop(self) -> None:
        self._watchdog.cancel()
        for worker in list(self._sessions):
            self.dismiss(worker, "the server is stopping")

    async def serve(self, stream: WorkerStream) -> None:
        """Serve one worker until it is dismissed or ends its stream.

        Raise ConflictError if it is attached by another address, and TailraceError if unwanted.
        """
        messages = stream.messages()
        session = self._admit((await anext(messages, WorkerMessage())).hello)
        listening = asyncio.create_task(self._listen(session, messages))
        try:
            await stream.accept()
            while (order := await session.orders.get()) is not None:
                await stream.send(order)
        finally:
            listening.cancel()
            self._closed(session)

    def send(self, worker: str, order: Order) -> None:
        """Queue an order. A worker gets its orders in sequence, or else is reported as lost."""
        if session := self._sessions.get(worker):
            session.orders.put_nowait(order)

    def follow_reservations(self, worker: str, tell: Callable[[ReservationTable], None]) -> None:
        """Pass each change of a shared worker's reservations to `tell`, while it is attached."""
        self._sessions[worker].on_reservations = tell

    def dismiss(self, worker: str, reason: str) -> None:
        """End a worker's stream once it has had its orders. It then drops what they began."""
        if session := self._sessions.pop(worker, None):
            session.orders.put_nowait(None)
            self.listener.worker_left(worker, reason)

    def _admit(self, hello: Hello) -> _Session:
        if (earlier := self._sessions.get(hello.worker)) and earlier.address != hello.address:
            # Or the two streams would displace each other for ever.
            raise ConflictError(f"It is the controller at {earlier.address}")
        self.dismiss(hello.worker, "it attached again")
        session = self._sessions[hello.worker] = _Session(hello)
        self._pulse(session)
        if refusal := self.listener.worker_joined(hello):
            del self._sessions[hello.worker]
            raise TailraceError(refusal)
        return session

    async def _listen(self, session: _Session, messages: AsyncIterator[WorkerMessage]) -> None:
        try:
            async for message in messages:
                if self._sessions.get(session.worker) is not session:
                    break
                session.missed_heartbeats = 0
                if message.HasField("report"):
                    self.listener.worker_reported(session.worker, message.report)
                elif message.HasField("reservations"):
                    session.on_reservations(message.reservations)
                elif message.HasField("leaving"):
                    self.listener.worker_leaving(session.worker)
        finally:
            self._closed(session)

    def _closed(self, session: _Session) -> None:
        if self._sessions.get(session.worker) is session:
            self.dismiss(session.worker, "its connection closed")

    def _pulse(self, session: _Session) -> None:
        if self.patience_seconds is not None:
            session.orders.put_nowait(Order(pulse=Pulse(patience_seconds=self.patience_seconds)))

    async def _watch_heartbeats(self) -> None:
        while True:
            await next_tick(HEARTBEAT_SECONDS)
            for worker, session in list(self._sessions.items()):
                self._pulse(session)
                session.missed_heartbeats += 1
                if session.missed_heartbeats > MAX_MISSED_HEARTBEATS:
                    silence = MAX_MISSED_HEARTBEATS * HEARTBEAT_SECONDS
                    self.dismiss(worker, f"it sent no heartbeat for {silence:.0f} s")
