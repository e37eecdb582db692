"""Serving an application on a port, inside a program that has its own signals."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Iterator
from email.utils import formatdate

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tailrace.controller.server.api.responses import error_response
from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.network import listening
from tailrace.dataflow.network.rpc import Endpoint, host_and_port

_REQUEST_GRACE_SECONDS = 2
_IDLE_SECONDS = 5


@contextlib.asynccontextmanager
async def answering(
    app: ASGIApp, endpoint: Endpoint, listener: socket.socket
) -> AsyncIterator[None]:
    """Serve an application on a listening socket during the block."""
    server = _HttpServer(_configure(app, endpoint))
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.stop()
        await asyncio.wait([serving], timeout=2 * _REQUEST_GRACE_SECONDS)


class _HttpServer(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self._stopped = asyncio.Event()

    def stop(self) -> None:
        self._stopped.set()

    async def main_loop(self) -> None:
        await self._stopped.wait()  # uvicorn's wakes ten times a second, to renew the Date header.

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # They belong to the command.


def _answering_when_cut_short(app: ASGIApp) -> ASGIApp:
    """Answer 503 to the requests that a shutdown cancels, which uvicorn would take for crashes."""

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        has_begun = False

        async def send_and_note(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            if message["type"] == "http.response.start":
                date = (b"date", formatdate(usegmt=True).encode())
                message = {**message, "headers": [*message.get("headers", ()), date]}
            await send(message)

        try:
            await app(scope, receive, send_and_note)
        except asyncio.CancelledError:
            if not has_begun:
                news = "The server is stopping, and has not finished this request."
                await error_response(503, news)(scope, receive, send_and_note)

    return answer


def _configure(app: ASGIApp, endpoint: Endpoint) -> uvicorn.Config:
    certificate = endpoint.certificate
    return uvicorn.Config(
        _answering_when_cut_short(app),
        ssl_certfile=certificate.chain if certificate else None,
        ssl_keyfile=certificate.key if certificate else None,
        lifespan="off",
        http=listening.TimeoutProtocol,
        timeout_keep_alive=_IDLE_SECONDS,
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_REQUEST_GRACE_SECONDS,
    )


def listen(endpoint: Endpoint) -> socket.socket:
    """Open the HTTP port, or raise an error that names it."""
    try:
        return listening.listen(endpoint.host, endpoint.port)
    except OSError as error:
        address = host_and_port(endpoint.host, endpoint.port)
        raise TailraceError(f"Cannot listen on {address}: {error.strerror}.") from None
