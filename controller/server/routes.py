"""The REST API's operations. Their docstrings are its OpenAPI descriptions."""

import asyncio
from collections.abc import Iterator
from importlib.metadata import version
from itertools import chain, islice
from typing import Annotated, Any, Literal, TypeVar

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPBearer
from pydantic import BaseModel, Field

from tailrace.compiler import explain
from tailrace.controller.driver import Driver
from tailrace.controller.protocol.events import Restart, Start, Stop, StopMode
from tailrace.controller.server import savepoints
from tailrace.controller.server.errors import ErrorBody
from tailrace.controller.server.pages import DEFAULT_LIMIT, Limit, Page, page_of
from tailrace.controller.server.pipelines import UNATTENDED_SECONDS, Pipelines, order
from tailrace.controller.server.requests import (
    MAX_CHECKPOINT,
    RescaleRequest,
    RestartRequest,
    Script,
    StartRequest,
    StopRequest,
    Submission,
    Update,
)
from tailrace.controller.threads import run_in_own_thread
from tailrace.controller.views import (
    KeptCheckpoint,
    LogLine,
    PipelineStatus,
    PipelineSummary,
    Worker,
)

_LINES_AT_A_TIME = 1000
_BEGUN: dict[int | str, dict[str, Any]] = {
    202: {"description": "Begun. Should it fail, that is among the pipeline's `errors`."}
}

router = APIRouter(
    prefix="/api/v1",
    dependencies=[Depends(HTTPBearer())],  # For the OpenAPI document: the guard checks it.
    responses={
        "4XX": {"model": ErrorBody, "description": "Refused. Nothing was changed."},
        503: {"model": ErrorBody, "description": "The database or storage is not answering."},
    },
    generate_unique_id_function=lambda route: route.name,
)


async def _pipelines(request: Request) -> Pipelines:
    pipelines: Pipelines = request.app.state.pipelines
    return pipelines


Served = Annotated[Pipelines, Depends(_pipelines)]


async def _named(name: str, pipelines: Served) -> Driver:
    return pipelines.named(name)


Named = Annotated[Driver, Depends(_named)]
Number = Annotated[int, Path(ge=0, le=MAX_CHECKPOINT)]
Wait = Annotated[bool, Query(description="If false, the answer is 202 once it has begun.")]
View = TypeVar("View", bound=PipelineSummary)


class Started(PipelineStatus):
    notes: list[str] = Field([], description="After a rewind: what the sinks will see again.")


class Validated(BaseModel):
    valid: Literal[True] = True
    plan: str


class Cluster(BaseModel):
    version: str
    grpc_port: int = Field(description="Where workers attach.")


def _view(driver: Driver, kind: type[View]) -> View:
    progress, now = driver.progress, asyncio.get_running_loop().time()
    waiting_for = progress.obstacle(driver.state, now) or progress.slowest_split()
    return kind.of(driver.name, driver.state.record, progress, waiting_for)


@router.get("/pipelines")
async def list_pipelines(
    pipelines: Served, after: str | None = None, limit: Limit = DEFAULT_LIMIT
) -> Page[PipelineSummary]:
    summaries = (_view(driver, PipelineSummary) for driver in pipelines.all())
    return page_of(summaries, lambda summary: summary.name, after, limit)


@router.post("/pipelines", status_code=201)
async def submit(submission: Submission, pipelines: Served) -> PipelineStatus:
    """Compile a script and start it. One that does not compile creates nothing."""
    return _view(await pipelines.submit(submission), PipelineStatus)


@router.get("/pipelines/{name}")
async def status(driver: Named) -> PipelineStatus:
    return _view(driver, PipelineStatus)


@router.patch("/pipelines/{name}")
async def update(update: Update, driver: Named, pipelines: Served) -> PipelineStatus:
    """Change the query or the settings. This also starts a Failed pipeline again."""
    await pipelines.update(driver, update)
    return _view(driver, PipelineStatus)


@router.delete("/pipelines/{name}", status_code=204, responses=_BEGUN)
async def delete(
    driver: Named, pipelines: Served, force: bool = False, wait: Wait = True
) -> Response:
    """Stop it gracefully, or at once with `force`, then delete its checkpoints, rejects and log."""
    await pipelines.stop_for_deletion(driver, force=force)
    if wait:
        await pipelines.delete_once_stopped(driver, force=force)
        return Response(status_code=204)
    deleting = pipelines.delete_once_stopped(driver, UNATTENDED_SECONDS, force=force)
    pipelines.carry_on(driver, "delete", deleting)
    return Response(status_code=202)


@router.post("/pipelines/{name}/stop")
async def stop(driver: Named, how: StopRequest | None = None) -> PipelineStatus:
    mode = StopMode.GRACEFUL
    if how and (how.immediate or how.drain):
        mode = StopMode.IMMEDIATE if how.immediate else StopMode.DRAIN
    await order(driver, Stop(mode))
    return _view(driver, PipelineStatus)


@router.post("/pipelines/{name}/start")
async def start(driver: Named, how: StartRequest | None = None) -> Started:
    """Resume from the latest checkpoint, or rewind to an earlier one."""
    notes = []
    if how is None or how.from_checkpoint is None:
        await order(driver, Start())
    else:
        number, allow_state_loss = how.from_checkpoint, how.allow_state_loss
        notes = await savepoints.rewind(driver, number, allow_state_loss=allow_state_loss)
    return _view(driver, Started).model_copy(update={"notes": notes})


@router.post("/pipelines/{name}/restart")
async def restart(driver: Named, how: RestartRequest | None = None) -> PipelineStatus:
    await order(driver, Restart(force=how is not None and how.force))
    return _view(driver, PipelineStatus)


@router.post("/pipelines/{name}/rescale")
async def rescale(to: RescaleRequest, driver: Named, pipelines: Served) -> PipelineStatus:
    """Without the capacity for it, the pipeline returns to Running at its old parallelism."""
    await pipelines.rescale(driver, to.parallelism)
    return _view(driver, PipelineStatus)


@router.post("/pipelines/{name}/savepoint", response_model=KeptCheckpoint, responses=_BEGUN)
async def savepoint(
    driver: Named, pipelines: Served, wait: Wait = True
) -> KeptCheckpoint | Response:
    """Take a checkpoint and pin it. A pipeline at rest has its latest one pinned."""
    first = await savepoints.begin(driver)
    if wait or first is None:  # At rest, there is nothing to wait for.
        return KeptCheckpoint.of(await savepoints.pin(driver, first))
    pipelines.carry_on(driver, "savepoint", savepoints.pin(driver, first, UNATTENDED_SECONDS))
    return Response(status_code=202)


@router.get("/pipelines/{name}/checkpoints")
async def list_checkpoints(
    driver: Named, after: int | None = None, limit: Limit = DEFAULT_LIMIT
) -> Page[KeptCheckpoint]:
    kept = map(KeptCheckpoint.of, await run_in_own_thread(driver.store.checkpoints))
    return page_of(kept, lambda checkpoint: checkpoint.number, after, limit)


@router.delete("/pipelines/{name}/checkpoints/{number}/pin")
async def release_savepoint(driver: Named, number: Number) -> KeptCheckpoint:
    """Leave a savepoint to retention again."""
    return KeptCheckpoint.of(await savepoints.release(driver, number))


@router.get("/pipelines/{name}/logs")
async def list_logs(
    driver: Named, after: int | None = None, limit: Limit = DEFAULT_LIMIT
) -> Page[LogLine]:
    await driver.chores.flush_log(timeout=1)
    lines = map(LogLine.of, await run_in_own_thread(driver.store.log))
    return page_of(lines, lambda line: line.id, after, limit)


@router.get(
    "/pipelines/{name}/rejects",
    response_class=StreamingResponse,
    responses={200: {"content": {"application/x-ndjson": {}}}},
)
async def list_rejects(driver: Named) -> StreamingResponse:
    """The committed rejects, as JSON lines."""
    lines = driver.archive.reject_lines()
    blocks: Iterator[bytes] = iter(lambda: b"".join(islice(lines, _LINES_AT_A_TIME)), b"")
    first = await run_in_own_thread(lambda: next(blocks, b""))  # While an error can still be told.
    return StreamingResponse(chain([first], blocks), media_type="application/x-ndjson")


@router.post("/validate")
async def validate(script: Script, pipelines: Served) -> Validated:
    """Compile a script, and run nothing."""
    return Validated(plan=explain(await pipelines.compiler.compile(script)))


@router.get("/workers")
async def list_workers(
    pipelines: Served, after: str | None = None, limit: Limit = DEFAULT_LIMIT
) -> Page[Worker]:
    names = {driver.id: driver.name for driver in pipelines.all()}
    workers = (Worker.of(member, names) for member in pipelines.controller.scheduler.members())
    return page_of(workers, lambda worker: worker.id, after, limit)


@router.get("/cluster")
async def cluster(pipelines: Served) -> Cluster:
    return Cluster(version=version("tailrace"), grpc_port=pipelines.controller.service.port)
