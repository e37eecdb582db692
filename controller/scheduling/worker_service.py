"""Where workers attach: the gRPC port, or a socket for each that is started on this machine."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, Protocol

import grpc

from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.network.rpc import (
    FRAME_HEADER,
    GRPC_OPTIONS,
    HEARTBEAT_SECONDS,
    LOOPBACK,
    Endpoint,
    framed,
    host_and_port,
    is_authorized,
)
from tailrace.dataflow.process.machine import open_file_limit
from tailrace.dataflow.process.threads import spawn
from tailrace.dataflow.process.timers import next_tick
from tailrace.protos import control_pb2_grpc
from tailrace.protos.control_pb2 import Hello, Order, Pulse, Report, ReservationTable, WorkerMessage

# Counted in beats, not seconds, so that a controller that was itself suspended blames no one.
MAX_MISSED_HEARTBEATS = 14
_STOP_SECONDS = 1.0
_ALLOW_KEEPALIVES = ("grpc.http2.max_ping_strikes", 0)
# A connection with no call is idle. A client that was only resting connects again.
_TIMEOUTS = (("grpc.server_handshake_timeout_ms", 5000), ("grpc.max_connection_idle_ms", 10_000))


class Listener(Protocol):
    def worker_joined(self, hello: Hello) -> str | None: ...
    def worker_reported(self, worker: str, report: Report) -> None: ...
    def worker_leaving(self, worker: str) -> None: ...
    def worker_left(self, worker: str, reason: str) -> None: ...


class _Link:
    def __init__(self, hello: Hello) -> None:
        self.worker = hello.worker
        self.address = hello.address
        self.on_reservations: Callable[[ReservationTable], None] = lambda table: None
        self.orders: asyncio.Queue[Order | None] = asyncio.Queue()
        self.missed_heartbeats = 0


class WorkerService:
    def __init__(self, endpoint: Endpoint, token: str, listener: Listener) -> None:
        self.token = token
        self.patience_seconds: float | None = None
        """How long workers wait for a silent controller, where another could take its place."""
        self._listener = listener
        self._links: dict[str, _Link] = {}
        self._local_streams: set[asyncio.Task[None]] = set()
        # The API may take half of the open files, and pipelines need the rest.
        cap = ("grpc.max_allowed_incoming_connections", open_file_limit() // 4)
        self.server = grpc.aio.server(options=(*GRPC_OPTIONS, _ALLOW_KEEPALIVES, *_TIMEOUTS, cap))
        control_pb2_grpc.add_ControllerServicer_to_server(self, self.server)
        self.port = self._bind(endpoint)
        self.address = host_and_port(endpoint.host, self.port)

    def open_local_port(self) -> None:
        """For the workflows of workers on this machine, which have no use for TLS."""
        self.address = host_and_port(LOOPBACK, self._bind(Endpoint()))

    def open_local_stream(self) -> socket.socket:
        """Return the socket over which one worker on this machine may attach, with no token."""
        ours, theirs = socket.socketpair()
        spawn(self._attach_locally(ours), self._local_streams)
        return theirs

    async def start(self) -> None:
        await self.server.start()
        self._watchdog = asyncio.create_task(self._watch_heartbeats())

    async def stop(self) -> None:
        self._watchdog.cancel()
        # gRPC prints a traceback for each stream that it has to cancel.
        for worker in list(self._links):
            self.dismiss(worker, "the server is stopping")
        await self.server.stop(grace=_STOP_SECONDS)
        for stream in self._local_streams:
            stream.cancel()

    def send(self, worker: str, order: Order) -> None:
        """Orders reach a worker in this order, or it is lost."""
        if link := self._links.get(worker):
            link.orders.put_nowait(order)

    def follow_reservations(
        self, worker: str, on_reservations: Callable[[ReservationTable], None]
    ) -> None:
        """For as long as this shared worker stays attached."""
        self._links[worker].on_reservations = on_reservations

    def dismiss(self, worker: str, reason: str) -> None:
        """End a worker's stream once it has had its orders. It then drops what they began."""
        if link := self._links.pop(worker, None):
            link.orders.put_nowait(None)
            self._listener.worker_left(worker, reason)

    async def Attach(self, messages: AsyncIterator[WorkerMessage], context: Any) -> None:
        if not is_authorized(dict(context.invocation_metadata()).get("authorization"), self.token):
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "A valid token is required.")
        hello = (await anext(messages, WorkerMessage())).hello
        if (earlier := self._links.get(hello.worker)) and earlier.address != hello.address:
            # Or the two streams would displace each other for ever.
            news = f"It is the controller at {earlier.address}"
            await context.abort(grpc.StatusCode.ALREADY_EXISTS, news)
        if refusal := self._admit(link := _Link(hello), hello):
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, refusal)
        with self._listening(link, messages):
            await context.send_initial_metadata([("accepted", "true")])
            while (order := await link.orders.get()) is not None:
                await context.write(order)

    async def _attach_locally(self, connection: socket.socket) -> None:
        reader, writer = await asyncio.open_unix_connection(sock=connection)
        messages = _messages_from(reader)
        with contextlib.closing(writer), contextlib.suppress(StopAsyncIteration, ConnectionError):
            hello = (await anext(messages)).hello
            if self._admit(link := _Link(hello), hello):
                return
            with self._listening(link, messages):
                while (order := await link.orders.get()) is not None:
                    writer.write(framed(order.SerializeToString()))
                    await writer.drain()

    def _admit(self, link: _Link, hello: Hello) -> str | None:
        """Say why not, if the worker is not wanted."""
        self.dismiss(link.worker, "it attached again")
        self._links[link.worker] = link
        self._pulse(link)
        if refusal := self._listener.worker_joined(hello):
            del self._links[link.worker]
        return refusal

    @contextlib.contextmanager
    def _listening(self, link: _Link, messages: AsyncIterator[WorkerMessage]) -> Iterator[None]:
        listening = asyncio.create_task(self._listen(link, messages))
        try:
            yield
        finally:
            listening.cancel()
            self._closed(link)

    def _bind(self, endpoint: Endpoint) -> int:
        address, certificate = host_and_port(endpoint.host, endpoint.port), endpoint.certificate
        try:
            if certificate is None:
                return int(self.server.add_insecure_port(address))
            pair = (certificate.key.read_bytes(), certificate.chain.read_bytes())
            return int(self.server.add_secure_port(address, grpc.ssl_server_credentials([pair])))
        except RuntimeError:
            raise TailraceError(f"Cannot listen for workers on {address}. Is it in use?") from None

    async def _listen(self, link: _Link, messages: AsyncIterator[WorkerMessage]) -> None:
        try:
            async for message in messages:
                if self._links.get(link.worker) is not link:
                    break
                link.missed_heartbeats = 0
                if message.HasField("report"):
                    self._listener.worker_reported(link.worker, message.report)
                elif message.HasField("reservations"):
                    link.on_reservations(message.reservations)
                elif message.HasField("leaving"):
                    self._listener.worker_leaving(link.worker)
        finally:
            self._closed(link)

    def _closed(self, link: _Link) -> None:
        if self._links.get(link.worker) is link:
            self.dismiss(link.worker, "its connection closed")

    def _pulse(self, link: _Link) -> None:
        if self.patience_seconds is not None:
            link.orders.put_nowait(Order(pulse=Pulse(patience_seconds=self.patience_seconds)))

    async def _watch_heartbeats(self) -> None:
        while True:
            await next_tick(HEARTBEAT_SECONDS)
            for worker, link in list(self._links.items()):
                self._pulse(link)
                link.missed_heartbeats += 1
                if link.missed_heartbeats > MAX_MISSED_HEARTBEATS:
                    silence = MAX_MISSED_HEARTBEATS * HEARTBEAT_SECONDS
                    self.dismiss(worker, f"it sent no heartbeat for {silence:.0f} s")


async def _messages_from(reader: asyncio.StreamReader) -> AsyncIterator[WorkerMessage]:
    with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            (size,) = FRAME_HEADER.unpack(await reader.readexactly(FRAME_HEADER.size))
            yield WorkerMessage.FromString(await reader.readexactly(size))
