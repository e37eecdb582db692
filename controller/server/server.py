"""A server's life: its ports, its controller, and a shutdown that loses no work."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from tailrace.controller.autoscaling.loop import autoscale
from tailrace.controller.checkpoints.resealing import reseal_pipelines
from tailrace.controller.checkpoints.state_folder import StateFolder
from tailrace.controller.controller import SchedulerFactory
from tailrace.controller.driver.driver import Driver
from tailrace.controller.listening import ListeningController
from tailrace.controller.protocol.instructions import Log
from tailrace.controller.server.cluster.membership import Membership, MembershipOptions
from tailrace.controller.server.metrics import sample_trends
from tailrace.controller.server.pipelines.registry import PipelineRegistry
from tailrace.controller.server.replica_sets.reconciler import Reconciler
from tailrace.controller.server.web import http
from tailrace.controller.server.web.app import create_app
from tailrace.controller.server.web.auth import Credentials
from tailrace.dataflow.network.rpc import Endpoint, host_and_port

logger = logging.getLogger(__name__)

_SUSPEND_SECONDS = 25.0


@dataclass(frozen=True)
class ServerOptions:
    """What `tailrace serve` was told by its flags."""

    http: Endpoint
    grpc: Endpoint
    token: str
    make_scheduler: SchedulerFactory
    state_dir: Path
    database_url: str | None
    checkpoint_url: str | None
    membership: MembershipOptions
    pipelines_dir: Path | None
    has_local_workers: bool


@dataclass(frozen=True)
class Access:
    """How to reach a server that has started."""

    url: str
    grpc: str
    credentials: Credentials


@contextlib.asynccontextmanager
async def serving(options: ServerOptions) -> AsyncIterator[Access]:
    """Serve until the block ends, then bring the pipelines to a checkpoint."""
    folder = StateFolder(options.state_dir, create=True, database_url=options.database_url)
    with contextlib.closing(folder), folder.serving(), http.listen(options.http) as listener:
        reseal_pipelines(folder)
        scheme, port = "https" if options.http.certificate else "http", listener.getsockname()[1]
        arguments = (folder, options.grpc, options.token, options.make_scheduler, _echo)
        controller = ListeningController(*arguments)
        if options.has_local_workers and options.grpc != Endpoint(port=options.grpc.port):
            controller.open_local_port()
        async with controller:
            membership = Membership(controller, options.membership, scheme, port)
            storage = options.checkpoint_url or folder.checkpoint_url
            # Another controller may have another state folder.
            checkpoint_url = storage if membership.is_shared else options.checkpoint_url
            registry = PipelineRegistry(controller, membership, options.token, checkpoint_url)
            answering = _answering(registry, options, listener)
            async with membership.joined(storage), answering as credentials:
                url = f"{scheme}://{host_and_port(options.http.host, port)}"
                yield Access(url, controller.service.address, credentials)


@contextlib.asynccontextmanager
async def _answering(
    registry: PipelineRegistry, options: ServerOptions, listener: socket.socket
) -> AsyncIterator[Credentials]:
    registry.compiler.warm_up()
    reconciler = Reconciler(registry)
    app = create_app(registry, reconciler, options.token)
    async with http.answering(app, options.http, listener):
        scaling = asyncio.create_task(autoscale(registry.controller.drivers))
        reconciling = asyncio.create_task(reconciler.run())
        sampling = asyncio.create_task(sample_trends(registry.controller.drivers))
        try:
            if options.pipelines_dir is not None:
                from tailrace.controller.server.script_folder import load_scripts  # With httpx.

                database = registry.controller.folder.database
                await load_scripts(options.pipelines_dir, app, options.token, database)
            yield app.state.credentials
        finally:
            scaling.cancel()
            sampling.cancel()
            reconciling.cancel()
            # First, since a worker that the same signal reached must not be replaced.
            suspending = asyncio.create_task(registry.suspend())
    registry.compiler.close()
    await asyncio.wait([suspending], timeout=_SUSPEND_SECONDS)
    if suspending.cancel():
        logger.warning("Some pipelines took no last checkpoint, and will repeat work.")
    await registry.relay.close()


def _echo(driver: Driver, line: Log) -> None:
    level = logging.getLevelNamesMapping()[line.level.upper()]
    logger.log(level, "%s: %s", driver.name, line.message)
