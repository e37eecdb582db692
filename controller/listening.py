"""A controller's gRPC port. Only this module of a local run needs gRPC, so it is imported late."""

from collections.abc import AsyncIterator
from typing import Any, Self

import grpc

from tailrace.controller.checkpoints.state_folder import StateFolder
from tailrace.controller.controller import Controller, SchedulerFactory
from tailrace.controller.driver.driver import Echo
from tailrace.controller.scheduling.worker_service import WorkerStream
from tailrace.controller.workflows import WorkflowHost
from tailrace.dataflow.errors import ConflictError, TailraceError
from tailrace.dataflow.network import rpc
from tailrace.dataflow.process.machine import open_file_limit
from tailrace.protos import control_pb2_grpc
from tailrace.protos.control_pb2 import Order, WorkerMessage

_STOP_SECONDS = 1.0
_OPTIONS = (
    *rpc.GRPC_OPTIONS,
    ("grpc.http2.max_ping_strikes", 0),  # Allows the workers' keepalives.
    ("grpc.server_handshake_timeout_ms", 5000),
    # A connection with no call is idle. A client that still wants it connects again.
    ("grpc.max_connection_idle_ms", 10_000),
)


class ListeningController(Controller):
    """A controller with a gRPC port, on which it takes remote workers and serves workflows."""

    def __init__(
        self,
        folder: StateFolder,
        endpoint: rpc.Endpoint,
        token: str,
        make_scheduler: SchedulerFactory,
        echo: Echo,
        only: str | None = None,
    ) -> None:
        """`only` is the id of the one pipeline that it will have, if it is no server."""
        super().__init__(folder, token, make_scheduler, echo)
        # The API may take half of the open files, and pipelines need the rest.
        cap = ("grpc.max_allowed_incoming_connections", open_file_limit() // 4)
        self._server = grpc.aio.server(options=(*_OPTIONS, cap))
        control_pb2_grpc.add_ControllerServicer_to_server(self, self._server)
        self.service.port = self._bind(endpoint)
        self.service.address = rpc.host_and_port(endpoint.host, self.service.port)
        self.workflows = WorkflowHost(folder.database, token, self.drivers, only)
        self.workflows.service.add_to(self._server)

    async def __aenter__(self) -> Self:
        await self._server.start()
        return await super().__aenter__()

    async def __aexit__(self, *_: object) -> None:
        self.workflows.close()
        # This ends the workers' streams. gRPC prints a traceback for each that it has to cancel.
        await super().__aexit__()
        await self._server.stop(grace=_STOP_SECONDS)

    def open_local_port(self) -> None:
        """Listen on loopback too, without TLS, for the workflows of workers on this machine."""
        self.service.address = rpc.host_and_port(rpc.LOOPBACK, self._bind(rpc.Endpoint()))

    async def Attach(self, messages: AsyncIterator[WorkerMessage], context: Any) -> None:
        """Serve a worker that has called the port."""
        authorization = dict(context.invocation_metadata()).get("authorization")
        if not rpc.is_authorized(authorization, self.service.token):
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "A valid token is required.")
        try:
            await self.service.serve(_GrpcStream(messages, context))
        except ConflictError as error:
            await context.abort(grpc.StatusCode.ALREADY_EXISTS, str(error))
        except TailraceError as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))

    def _bind(self, endpoint: rpc.Endpoint) -> int:
        address, certificate = rpc.host_and_port(endpoint.host, endpoint.port), endpoint.certificate
        try:
            if certificate is None:
                return int(self._server.add_insecure_port(address))
            pair = (certificate.key.read_bytes(), certificate.chain.read_bytes())
            return int(self._server.add_secure_port(address, grpc.ssl_server_credentials([pair])))
        except RuntimeError:
            raise TailraceError(f"Cannot listen for workers on {address}. Is it in use?") from None


class _GrpcStream(WorkerStream):
    def __init__(self, messages: AsyncIterator[WorkerMessage], context: Any) -> None:
        self._messages, self._context = messages, context

    def messages(self) -> AsyncIterator[WorkerMessage]:
        return self._messages

    async def send(self, order: Order) -> None:
        await self._context.write(order)

    async def accept(self) -> None:
        await self._context.send_initial_metadata([("accepted", "true")])
