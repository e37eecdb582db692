"""Operations on the cluster as a whole."""

import asyncio
import contextlib
from functools import partial
from importlib.metadata import version
from typing import Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from tailrace.controller.protocol import ownership
from tailrace.controller.protocol.replicas import set_of
from tailrace.controller.server.api.pages import DEFAULT_LIMIT, Limit, Page, page_of
from tailrace.controller.server.api.requests import Script, Submission
from tailrace.controller.server.cluster.relay import RELAYED_HEADER, Relay
from tailrace.controller.server.dependencies import Peers, Served, snapshot_of, unattended
from tailrace.controller.server.pipelines import Pipelines
from tailrace.controller.server.replica_sets.snapshots import ask_owner, status_of
from tailrace.controller.server.routes import PREFIX
from tailrace.controller.store.finding import find_pipelines
from tailrace.controller.views.replica_sets import FullStatus
from tailrace.controller.views.status import PipelineSummary, StatusSnapshot
from tailrace.controller.views.workers import Worker
from tailrace.dataflow.errors import NotFoundError
from tailrace.dataflow.process.threads import run_in_own_thread

router = APIRouter()


class Validated(BaseModel):
    valid: Literal[True] = True
    plan: str


class ControllerView(BaseModel):
    id: str
    url: str
    grpc_address: str = Field(description="Where workers attach.")
    live: bool = Field(description="Its lease has not run out.")
    load: int = Field(description="Its pipelines that are not Stopped, Finished or Failed.")
    pipelines: list[str]


class Cluster(BaseModel):
    version: str
    controller: str = Field(description="The one that is answering.")
    grpc_port: int = Field(description="Where workers attach to it.")
    controllers: list[ControllerView]


@router.get("/pipelines")
async def list_pipelines(
    request: Request,
    pipelines: Served,
    peers: Peers,
    after: str | None = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[PipelineSummary]:
    """A replica set is listed once, and its replicas are not."""
    drivers = [driver for driver in pipelines.all() if not set_of(driver.name)]
    known = {driver.name: PipelineSummary.of(snapshot_of(driver)) for driver in drivers}
    if pipelines.membership.is_shared and RELAYED_HEADER not in request.headers:
        pages = await peers.gather(f"{PREFIX}/pipelines", after=after, limit=limit)
        theirs = (PipelineSummary(**item) for page in pages for item in page["items"])
        told = {(each.name, each.controller): each for each in (*known.values(), *theirs)}
        rows = await run_in_own_thread(
            partial(find_pipelines, pipelines.controller.folder.database)
        )
        half_deleted = [each.name for each in drivers if each.is_being_deleted]
        known = {name: known[name] for name in half_deleted if name in known} | {
            row.name: told.get((row.name, row.controller))
            or PipelineSummary.of(unattended(StatusSnapshot.of(row)))
            for row in rows
            if row.is_served and row.desired_state is None and not set_of(row.name)
        }
    if RELAYED_HEADER not in request.headers:
        names = [name for name in pipelines.sets.reconciler.names() if name > (after or "")]
        if pipelines.membership.is_shared:
            names = [row.name for row in rows if row.desired_state and row.name > (after or "")]
        summaries = (_summary_of_set(name, pipelines, peers) for name in sorted(names)[: limit + 1])
        known |= {each.name: each for each in await asyncio.gather(*summaries) if each}
    return page_of(known.values(), lambda summary: summary.name, after, limit)


@router.post("/pipelines", status_code=201)
async def submit(submission: Submission, pipelines: Served, peers: Peers) -> FullStatus:
    """Compile a script and start it. One that does not compile creates nothing."""
    stored = await pipelines.submit(submission)
    return await (status_of if stored.desired_state else ask_owner)(stored, pipelines, peers)


@router.post("/validate")
async def validate(script: Script, pipelines: Served) -> Validated:
    """Compile a script, and run nothing."""
    plan = await pipelines.compiler.compile(script)
    return Validated(plan=await pipelines.compiler.explain(plan))


@router.get("/workers")
async def list_workers(
    request: Request,
    pipelines: Served,
    peers: Peers,
    after: str | None = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[Worker]:
    controller = pipelines.controller
    names = {driver.id: driver.name for driver in controller.drivers.values()}
    views = [Worker.of(member, names) for member in controller.scheduler.members()]
    if RELAYED_HEADER not in request.headers:
        pages = await peers.gather(f"{PREFIX}/workers", after=after, limit=min(limit + 1, 1000))
        views += [Worker(**item) for page in pages for item in page["items"]]
    workers: dict[tuple[str, str, int], Worker] = {}
    for view in views:  # A standing worker is attached to every controller.
        first = workers.setdefault((view.id, view.host, view.pid), view)
        first.pipelines = sorted({*first.pipelines, *view.pipelines})
    return page_of(workers.values(), lambda worker: worker.id, after, limit)


@router.get("/cluster")
async def cluster(pipelines: Served) -> Cluster:
    """The controllers of this database, and which has which pipeline."""
    membership = pipelines.membership
    peers = await membership.controllers()
    assignments = await run_in_own_thread(membership.roster.assignments)
    loads = ownership.loads(peers, assignments)
    controllers = [
        ControllerView(
            id=peer.id,
            url=peer.url,
            grpc_address=peer.grpc_address,
            live=peer.is_live,
            load=loads[peer.id].active,
            pipelines=sorted(each.name for each in assignments if each.controller == peer.id),
        )
        for peer in peers
    ]
    return Cluster(
        version=version("tailrace"),
        controller=membership.id,
        grpc_port=pipelines.controller.service.port,
        controllers=controllers,
    )


async def _summary_of_set(name: str, pipelines: Pipelines, peers: Relay) -> PipelineSummary | None:
    with contextlib.suppress(NotFoundError):  # It has just been deleted.
        return PipelineSummary(
            **dict(await status_of(await pipelines.stored(name), pipelines, peers))
        )
    return None
