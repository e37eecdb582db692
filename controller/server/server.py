"""A server's life: its ports, its controller, and a shutdown that loses no work."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tailrace.controller.controller import Controller, SchedulerFactory
from tailrace.controller.driver import Driver
from tailrace.controller.protocol.instructions import Log
from tailrace.controller.server.app import create_app
from tailrace.controller.server.errors import error_response
from tailrace.controller.server.membership import Membership, MembershipOptions
from tailrace.controller.server.pipelines import Pipelines
from tailrace.controller.server.relay import Relay
from tailrace.controller.server.scaling import autoscale
from tailrace.controller.state_folder import StateFolder
from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.rpc import Endpoint, host_and_port

logger = logging.getLogger(__name__)

_REQUEST_GRACE_SECONDS = 2
_SUSPEND_SECONDS = 25.0


@dataclass(frozen=True)
class ServerOptions:
    http: Endpoint
    grpc: Endpoint
    token: str
    make_scheduler: SchedulerFactory
    state_dir: Path
    database_url: str | None
    checkpoint_url: str | None
    membership: MembershipOptions
    pipelines_dir: Path | None


@dataclass(frozen=True)
class Addresses:
    url: str
    grpc: str


@contextlib.asynccontextmanager
async def serving(options: ServerOptions) -> AsyncIterator[Addresses]:
    """Serve until the block ends, then bring the pipelines to a checkpoint."""
    folder = StateFolder(options.state_dir, create=True, database_url=options.database_url)
    with contextlib.closing(folder), folder.serving(), _listen(options.http) as listener:
        scheme, port = "https" if options.http.certificate else "http", listener.getsockname()[1]
        arguments = (folder, options.grpc, options.token, options.make_scheduler, _echo)
        async with Controller(*arguments) as controller:
            membership = Membership(controller, options.membership, scheme, port)
            storage = options.checkpoint_url or folder.checkpoint_url
            # Another controller may have another state folder.
            checkpoint_url = storage if membership.is_shared else options.checkpoint_url
            pipelines = Pipelines(controller, membership, checkpoint_url)
            async with membership.joined(storage), _answering(pipelines, options, listener):
                url = f"{scheme}://{host_and_port(options.http.host, port)}"
                yield Addresses(url, controller.service.address)


@contextlib.asynccontextmanager
async def _answering(
    pipelines: Pipelines, options: ServerOptions, listener: socket.socket
) -> AsyncIterator[None]:
    relay = Relay(pipelines.membership, pipelines.find, options.token)
    http = _HttpServer(_configure(create_app(pipelines, relay, options.token), options))
    answering = asyncio.create_task(http.serve([listener]))
    scaling = asyncio.create_task(autoscale(pipelines.controller.drivers))
    try:
        yield
    finally:
        scaling.cancel()
        # First, since a worker that the same signal reached must not be replaced.
        suspending = asyncio.create_task(pipelines.suspend())
        http.should_exit = True
        await asyncio.wait([answering, suspending], timeout=_SUSPEND_SECONDS)
        if suspending.cancel():
            logger.warning("Some pipelines took no last checkpoint, and will repeat work.")
        await relay.close()


class _HttpServer(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # They belong to the command.


def _answering_when_cut_short(app: ASGIApp) -> ASGIApp:
    """A shutdown cancels the requests that are still waiting, which uvicorn takes for crashes."""

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        has_begun = False

        async def send_and_note(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            await send(message)

        try:
            await app(scope, receive, send_and_note)
        except asyncio.CancelledError:
            if not has_begun:
                news = "The server is stopping, and has not finished this request."
                await error_response(503, news)(scope, receive, send)

    return answer


def _configure(app: ASGIApp, options: ServerOptions) -> uvicorn.Config:
    certificate = options.http.certificate
    return uvicorn.Config(
        _answering_when_cut_short(app),
        ssl_certfile=certificate.chain if certificate else None,
        ssl_keyfile=certificate.key if certificate else None,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_REQUEST_GRACE_SECONDS,
    )


def _listen(endpoint: Endpoint) -> socket.socket:
    family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
    try:
        listener = socket.create_server((endpoint.host, endpoint.port), family=family)
    except OSError as error:
        address = host_and_port(endpoint.host, endpoint.port)
        raise TailraceError(f"Cannot listen on {address}: {error.strerror}.") from None
    # Connections inherit it. Without it, a body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _echo(driver: Driver, line: Log) -> None:
    level = logging.getLevelNamesMapping()[line.level.upper()]
    logger.log(level, "%s: %s", driver.name, line.message)
