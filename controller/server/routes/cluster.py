"""Operations on the cluster as a whole."""

from functools import partial
from importlib.metadata import version
from typing import Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from tailrace.compiler import explain
from tailrace.controller.protocol import ownership
from tailrace.controller.server.dependencies import Peers, Served, sight_of, unattended
from tailrace.controller.server.pages import DEFAULT_LIMIT, Limit, Page, page_of
from tailrace.controller.server.relay import RELAYED_HEADER
from tailrace.controller.server.requests import Script, Submission
from tailrace.controller.server.routes import PREFIX
from tailrace.controller.store.pipelines import find_pipelines
from tailrace.controller.threads import run_in_own_thread
from tailrace.controller.views import PipelineStatus, PipelineSummary, Sight, Worker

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
    known = {driver.name: PipelineSummary.of(sight_of(driver)) for driver in pipelines.all()}
    if pipelines.membership.is_shared and RELAYED_HEADER not in request.headers:
        pages = await peers.gather(f"{PREFIX}/pipelines", after=after, limit=limit)
        theirs = (PipelineSummary(**item) for page in pages for item in page["items"])
        told = {(each.name, each.controller): each for each in (*known.values(), *theirs)}
        rows = await run_in_own_thread(
            partial(find_pipelines, pipelines.controller.folder.database)
        )
        half_deleted = [each.name for each in pipelines.all() if each.is_being_deleted]
        known = {name: known[name] for name in half_deleted if name in known} | {
            row.name: told.get((row.name, row.controller))
            or PipelineSummary.of(unattended(Sight.of(row)))
            for row in rows
            if row.is_served
        }
    return page_of(known.values(), lambda summary: summary.name, after, limit)


@router.post("/pipelines", status_code=201)
async def submit(submission: Submission, pipelines: Served, peers: Peers) -> PipelineStatus:
    """Compile a script and start it. One that does not compile creates nothing."""
    stored = await pipelines.submit(submission)
    if driver := pipelines.find(stored.name):
        return PipelineStatus.of(sight_of(driver))
    for peer in await pipelines.membership.peers():
        path = f"{PREFIX}/pipelines/{stored.name}"
        if peer.id == stored.controller and (status := await peers.ask(peer, path)):
            return PipelineStatus(**status)
    return PipelineStatus.of(unattended(Sight.of(stored)))


@router.post("/validate")
async def validate(script: Script, pipelines: Served) -> Validated:
    """Compile a script, and run nothing."""
    return Validated(plan=explain(await pipelines.compiler.compile(script)))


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
    peers = await membership.peers()
    holdings = await run_in_own_thread(membership.roster.holdings)
    loads = ownership.loads(peers, holdings)
    controllers = [
        ControllerView(
            id=peer.id,
            url=peer.url,
            grpc_address=peer.grpc_address,
            live=peer.is_live,
            load=loads[peer.id].active,
            pipelines=sorted(each.name for each in holdings if each.controller == peer.id),
        )
        for peer in peers
    ]
    return Cluster(
        version=version("tailrace"),
        controller=membership.id,
        grpc_port=pipelines.controller.service.port,
        controllers=controllers,
    )
