"""The gRPC port that workers attach to."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, Protocol

import grpc

from tailrace.dataflow.rpc import GRPC_OPTIONS, HEARTBEAT_SECONDS, is_authorized
from tailrace.protos import control_pb2_grpc
from tailrace.protos.control_pb2 import Hello, Order, Report, WorkerMessage

# Counted in beats, not seconds, so that a controller that was itself suspended blames no one.
MAX_MISSED_HEARTBEATS = 16


class Listener(Protocol):
    def worker_joined(self, hello: Hello) -> None: ...
    def worker_reported(self, worker: str, report: Report) -> None: ...
    def worker_left(self, worker: str, reason: str) -> None: ...


class _Link:
    def __init__(self) -> None:
        self.orders: asyncio.Queue[Order | None] = asyncio.Queue()
        self.missed_heartbeats = 0


class WorkerService:
    def __init__(self, token: str, listener: Listener) -> None:
        self._token = token
        self._listener = listener
        self._links: dict[str, _Link] = {}
        self._server = grpc.aio.server(options=GRPC_OPTIONS)
        control_pb2_grpc.add_ControllerServicer_to_server(self, self._server)
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"

    async def start(self) -> None:
        await self._server.start()
        self._watchdog = asyncio.create_task(self._watch_heartbeats())

    async def stop(self) -> None:
        self._watchdog.cancel()
        await self._server.stop(grace=None)

    def send(self, worker: str, order: Order) -> None:
        """Orders reach a worker in this order, or it is lost."""
        if link := self._links.get(worker):
            link.orders.put_nowait(order)

    def dismiss(self, worker: str, reason: str) -> None:
        """End a worker's stream once it has had its orders. It then drops all its work."""
        if link := self._links.pop(worker, None):
            link.orders.put_nowait(None)
            self._listener.worker_left(worker, reason)

    async def Attach(self, messages: AsyncIterator[WorkerMessage], context: Any) -> None:
        if not is_authorized(dict(context.invocation_metadata()).get("authorization"), self._token):
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "A valid token is required.")
        hello = (await anext(messages, WorkerMessage())).hello
        if not hello.worker or hello.worker in self._links:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "A worker needs its own id.")
        link = self._links[hello.worker] = _Link()
        self._listener.worker_joined(hello)
        listening = asyncio.create_task(self._listen(hello.worker, link, messages))
        try:
            while (order := await link.orders.get()) is not None:
                await context.write(order)
        finally:
            listening.cancel()
            self.dismiss(hello.worker, "its connection closed")

    async def _listen(
        self, worker: str, link: _Link, messages: AsyncIterator[WorkerMessage]
    ) -> None:
        try:
            async for message in messages:
                link.missed_heartbeats = 0
                if message.HasField("report") and self._links.get(worker) is link:
                    self._listener.worker_reported(worker, message.report)
        finally:
            self.dismiss(worker, "its connection closed")

    async def _watch_heartbeats(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            for worker, link in list(self._links.items()):
                link.missed_heartbeats += 1
                if link.missed_heartbeats > MAX_MISSED_HEARTBEATS:
                    silence = MAX_MISSED_HEARTBEATS * HEARTBEAT_SECONDS
                    self.dismiss(worker, f"it sent no heartbeat for {silence:.0f} s")
