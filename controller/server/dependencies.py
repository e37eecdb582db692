"""What the REST API's operations are given, and how they reach a pipeline's controller."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from fastapi.routing import APIRoute

from tailrace.controller.driver.driver import Driver
from tailrace.controller.protocol.records import TERMINAL_STATUSES, Status
from tailrace.controller.protocol.replicas import set_of
from tailrace.controller.server.cluster.relay import Relay
from tailrace.controller.server.pipelines import Pipelines, one_replica_needed
from tailrace.controller.store.rows import StoredPipeline
from tailrace.controller.views.status import StatusSnapshot
from tailrace.dataflow.errors import ConflictError
from tailrace.dataflow.process.threads import run_in_own_thread


class OwnersRoute(APIRoute):
    """Answered by the controller that has the pipeline."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def answer(request: Request) -> Response:
            relay: Relay = request.app.state.relay
            return await relay.answer(request.path_params["name"], request, handle)

        return answer


async def _pipelines(request: Request) -> Pipelines:
    pipelines: Pipelines = request.app.state.pipelines
    return pipelines


async def _relay(request: Request) -> Relay:
    relay: Relay = request.app.state.relay
    return relay


Served = Annotated[Pipelines, Depends(_pipelines)]
Peers = Annotated[Relay, Depends(_relay)]


async def _named(name: str, pipelines: Served) -> Driver:
    return await pipelines.named(name)


async def _target(name: str, pipelines: Served) -> Driver | StoredPipeline:
    return await pipelines.target(name)


async def _whole(name: str, pipelines: Served) -> Driver | StoredPipeline:
    target = await pipelines.target(name)
    if set_name := set_of(name):
        raise ConflictError(f"{name} is a replica. Give this command to its set, {set_name}.")
    return target


async def _stored_or_set(name: str, pipelines: Served) -> StoredPipeline:
    return await pipelines.stored(name)


async def _stored(name: str, pipelines: Served) -> StoredPipeline:
    if (stored := await pipelines.stored(name)).desired_state is not None:
        raise one_replica_needed(stored)
    return stored


async def _seen(name: str, pipelines: Served) -> StatusSnapshot:
    if driver := pipelines.find(name):
        return snapshot_of(driver)
    stored = await pipelines.stored(name)
    store = pipelines.controller.folder.store(stored.id)
    return unattended(await run_in_own_thread(partial(StatusSnapshot.of, stored, store)))


Named = Annotated[Driver, Depends(_named)]
"""For a command, on an OwnersRoute."""
Target = Annotated[Driver | StoredPipeline, Depends(_target)]
"""For a command that a replica set takes too."""
Whole = Annotated[Driver | StoredPipeline, Depends(_whole)]
"""For one that a set takeovers, but not a replica by itself."""
Seen = Annotated[StatusSnapshot, Depends(_seen)]
"""For a status, on an OwnersRoute."""
Stored = Annotated[StoredPipeline, Depends(_stored)]
"""For what any controller can read from the database and storage."""
StoredOrSet = Annotated[StoredPipeline, Depends(_stored_or_set)]


def snapshot_of(driver: Driver) -> StatusSnapshot:
    state, progress, now = driver.state, driver.progress, asyncio.get_running_loop().time()
    waiting_for = progress.obstacle(state, now) or progress.slowest_split()
    return StatusSnapshot(
        driver.id, driver.name, driver.controller, state.record, progress, waiting_for
    )


def unattended(snapshot: StatusSnapshot) -> StatusSnapshot:
    """Its controller is not answering, so it cannot be said to be running."""
    status = snapshot.record.status
    if status in TERMINAL_STATUSES:
        return snapshot
    is_unchanged = status in (Status.CREATED, Status.WAITING, Status.STOPPING)
    record = snapshot.record if is_unchanged else replace(snapshot.record, status=Status.RECOVERING)
    waiting_for = f"controller {snapshot.controller} to answer, or another to take its place"
    return replace(snapshot, record=record, waiting_for=waiting_for)
