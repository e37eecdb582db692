"""Routes for the cluster as a whole: its pipelines, workers and controllers."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Literal, Self

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from tailrace.controller.driver.keys import pipeline_of
from tailrace.controller.protocol import ownership
from tailrace.controller.scheduling.scheduler import Member
from tailrace.controller.server import targets
from tailrace.controller.server.api.requests import ScriptRequest, Submission
from tailrace.controller.server.api.responses import ByName, Page
from tailrace.controller.server.routes.dependencies import Registry, SetReconciler
from tailrace.controller.views.status import FullStatus, PipelineSummary
from tailrace.dataflow.process.threads import run_in_own_thread

router = APIRouter()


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
        ids = map(pipeline_of, member.pipelines)
        return cls(
            id=member.hello.worker,
            host=member.hello.host,
            pid=member.hello.pid,
            slots=member.slots,
            free_slots=member.free_slots,
            memory_bytes=member.hello.memory_bytes,
            free_memory_bytes=member.free_memory_bytes,
            pipelines=sorted({names_by_id[each] for each in ids if each in names_by_id}),
            leaving=member.is_leaving,
        )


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
    request: Request, reconciler: SetReconciler, paging: ByName
) -> Page[PipelineSummary]:
    """List the pipelines. A replica set is listed once, and its replicas are not."""
    return paging.page(await targets.summaries(reconciler, request, paging), lambda each: each.name)


@router.post("/pipelines", status_code=201)
async def submit(submission: Submission, reconciler: SetReconciler) -> FullStatus:
    """Compile a script and start it. One that does not compile creates nothing."""
    return await targets.create(reconciler, submission)


@router.post("/validate")
async def validate(script: ScriptRequest, registry: Registry) -> Validated:
    """Compile a script, and run nothing."""
    plan = await registry.compiler.compile(script)
    return Validated(plan=await registry.compiler.explain(plan))


@router.get("/workers")
async def list_workers(request: Request, registry: Registry, paging: ByName) -> Page[Worker]:
    """List the workers of all controllers."""
    controller = registry.controller
    names = {driver.id: driver.name for driver in controller.drivers.values()}
    views = [Worker.of(member, names) for member in controller.scheduler.members()]
    views += [Worker(**item) for item in await registry.relay.gather(request, paging)]
    workers: dict[tuple[str, str, int], Worker] = {}
    for view in views:  # A fleet's worker is connected to every controller.
        first = workers.setdefault((view.id, view.host, view.pid), view)
        first.pipelines = sorted({*first.pipelines, *view.pipelines})
    return paging.page(workers.values(), lambda worker: worker.id)


@router.get("/cluster")
async def cluster(registry: Registry) -> Cluster:
    """The controllers of this database, and which has which pipeline."""
    membership = registry.membership
    infos = await membership.controllers()
    assignments = await run_in_own_thread(membership.cluster_store.assignments)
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
