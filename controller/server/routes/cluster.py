"""Routes for the cluster as a whole: its pipelines, workers and controllers."""

import asyncio
import contextlib
import secrets
from collections.abc import Mapping
from importlib.metadata import version
from typing import Literal, Self

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from tailrace.controller.protocol import ownership
from tailrace.controller.protocol.records import Record
from tailrace.controller.protocol.replicas import set_of
from tailrace.controller.scheduling.scheduler import Member
from tailrace.controller.server.api.pages import DEFAULT_LIMIT, Limit, Page, page_of
from tailrace.controller.server.api.requests import Script, Submission
from tailrace.controller.server.cluster.relay import RELAYED_HEADER
from tailrace.controller.server.pipelines.commands import PipelineCommands
from tailrace.controller.server.pipelines.registry import snapshot_of, unattended
from tailrace.controller.server.replica_sets.commands import ReplicaSetCommands
from tailrace.controller.server.replica_sets.reconciler import Reconciler
from tailrace.controller.server.routes.dependencies import Registry, SetReconciler, commands_for
from tailrace.controller.store.pipelines import find_pipelines
from tailrace.controller.views.status import FullStatus, PipelineSummary, StatusSnapshot
from tailrace.dataflow.errors import NotFoundError
from tailrace.dataflow.process.threads import run_in_own_thread


class Worker(BaseModel):
    """A worker that is connected to a controller."""

    id: str
    host: str
    pid: int
    slots: int
    free_slots: int
    memory_bytes: int
    free_memory_bytes: int
    pipelines: list[str]
    leaving: bool = Field(description="It is handing its work over.")

    @classmethod
    def of(cls, member: Member, names_by_id: Mapping[str, str]) -> Self:
        return cls(
            id=member.hello.worker,
            host=member.hello.host,
            pid=member.hello.pid,
            slots=member.slots,
            free_slots=member.free_slots,
            memory_bytes=member.hello.memory_bytes,
            free_memory_bytes=member.free_memory_bytes,
            pipelines=sorted(names_by_id[each] for each in member.pipelines if each in names_by_id),
            leaving=member.is_leaving,
        )


router = APIRouter()


class Validated(BaseModel):
    """The plan of a script that compiles."""

    valid: Literal[True] = True
    plan: str


class ControllerView(BaseModel):
    """A controller of the cluster."""

    id: str
    url: str
    grpc_address: str = Field(description="Where workers connect.")
    live: bool = Field(description="Its lease has not run out.")
    load: int = Field(description="How many of its pipelines are not Stopped, Finished or Failed.")
    pipelines: list[str]


class Cluster(BaseModel):
    """The controllers that share a metadata database."""

    version: str
    controller: str = Field(description="The controller that is answering.")
    grpc_port: int = Field(description="Where workers connect to it.")
    controllers: list[ControllerView]


@router.get("/pipelines")
async def list_pipelines(
    request: Request,
    registry: Registry,
    reconciler: SetReconciler,
    after: str | None = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[PipelineSummary]:
    """List the pipelines. A replica set is listed once, and its replicas are not."""
    drivers = [driver for driver in registry.all() if not set_of(driver.name)]
    known = {driver.name: PipelineSummary.of(snapshot_of(driver)) for driver in drivers}
    if registry.membership.is_shared and RELAYED_HEADER not in request.headers:
        theirs = [PipelineSummary(**i) for i in await registry.relay.gather(request, after, limit)]
        told = {(each.name, each.controller): each for each in (*known.values(), *theirs)}
        rows = await run_in_own_thread(find_pipelines, registry.controller.folder.database)
        half_deleted = [each.name for each in drivers if each.is_being_deleted]
        known = {name: known[name] for name in half_deleted if name in known} | {
            row.name: told.get((row.name, row.controller))
            or PipelineSummary.of(unattended(StatusSnapshot.of(row)))
            for row in rows
            if row.is_served and row.desired_state is None and not set_of(row.name)
        }
    if RELAYED_HEADER not in request.headers:
        names = [name for name in reconciler.names() if name > (after or "")]
        if registry.membership.is_shared:
            names = [row.name for row in rows if row.desired_state and row.name > (after or "")]
        summaries = (_summary_of_set(name, reconciler) for name in sorted(names)[: limit + 1])
        known |= {each.name: each for each in await asyncio.gather(*summaries) if each}
    return page_of(known.values(), lambda summary: summary.name, after, limit)


@router.post("/pipelines", status_code=201)
async def submit(
    submission: Submission, registry: Registry, reconciler: SetReconciler
) -> FullStatus:
    """Compile a script and start it. One that does not compile creates nothing."""
    name, record = submission.name, Record(await registry.settings_for(submission))
    if count := submission.replicas:
        return await (await ReplicaSetCommands.create(reconciler, name, record, count)).status()
    stored = await registry.create(name, secrets.token_hex(5), record)
    return await PipelineCommands(registry, name).status_from_owner(stored)


@router.post("/validate")
async def validate(script: Script, registry: Registry) -> Validated:
    """Compile a script, and run nothing."""
    plan = await registry.compiler.compile(script)
    return Validated(plan=await registry.compiler.explain(plan))


@router.get("/workers")
async def list_workers(
    request: Request, registry: Registry, after: str | None = None, limit: Limit = DEFAULT_LIMIT
) -> Page[Worker]:
    """List the workers of all controllers."""
    controller = registry.controller
    names = {driver.id: driver.name for driver in controller.drivers.values()}
    views = [Worker.of(member, names) for member in controller.scheduler.members()]
    views += [Worker(**item) for item in await registry.relay.gather(request, after, limit)]
    workers: dict[tuple[str, str, int], Worker] = {}
    for view in views:  # A standing worker is connected to every controller.
        first = workers.setdefault((view.id, view.host, view.pid), view)
        first.pipelines = sorted({*first.pipelines, *view.pipelines})
    return page_of(workers.values(), lambda worker: worker.id, after, limit)


@router.get("/cluster")
async def cluster(registry: Registry) -> Cluster:
    """The controllers of this database, and which has which pipeline."""
    membership = registry.membership
    infos = await membership.controllers()
    assignments = await run_in_own_thread(membership.roster.assignments)
    loads = ownership.loads(infos, assignments)
    controllers = [
        ControllerView(
            id=info.id,
            url=info.url,
            grpc_address=info.grpc_address,
            live=info.is_live,
            load=loads[info.id].active,
            pipelines=sorted(each.name for each in assignments if each.controller == info.id),
        )
        for info in infos
    ]
    return Cluster(
        version=version("tailrace"),
        controller=membership.id,
        grpc_port=registry.controller.service.port,
        controllers=controllers,
    )


async def _summary_of_set(name: str, reconciler: Reconciler) -> PipelineSummary | None:
    with contextlib.suppress(NotFoundError):  # It has just been deleted.
        replica_set = await commands_for(name, reconciler)
        return PipelineSummary(**dict(await replica_set.status()))
    return None
