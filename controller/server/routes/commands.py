"""Routes that give a command to a pipeline or a replica set."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import Field

from tailrace.controller.protocol.records import Intent
from tailrace.controller.server.api import requests
from tailrace.controller.server.cluster.relay import run_in_doubt
from tailrace.controller.server.pipelines.updating import Effect
from tailrace.controller.server.routes.dependencies import OwnersRoute, Target
from tailrace.controller.views.history import KeptCheckpoint, RunView, SetSavepoint
from tailrace.controller.views.status import FullStatus

router = APIRouter(prefix="/pipelines/{name}", route_class=OwnersRoute)

_BEGUN: dict[int | str, dict[str, Any]] = {
    202: {"description": "Begun. Should it fail, that is among the pipeline's `errors`."}
}

Number = Annotated[int, Path(ge=0, le=requests.MAX_CHECKPOINT)]
Wait = Annotated[bool, Query(description="If false, the answer is 202 once it has begun.")]


class Started(FullStatus):
    """The status after a start."""

    notes: list[str] = Field([], description="After a rewind: what the sinks will see again.")


class Updated(FullStatus):
    """The status after an update or a rollback."""

    effect: Effect | None = Field(None, description="What it does to the settings and the state.")


@router.patch("")
async def update(update: requests.Update, target: Target) -> Updated:
    """Change the query or the settings. This also starts a Failed pipeline again."""
    effect = await target.update(update)
    return Updated(**dict(await target.status()), effect=effect)


@router.post("/rollback")
async def rollback(to: requests.RollbackRequest, target: Target) -> Updated:
    """Make a new version of an earlier one's SQL, variables, UDFs and settings."""
    effect = await target.rollback(to)
    return Updated(**dict(await target.status()), effect=effect)


@router.post("/rebuild")
async def rebuild(target: Target, how: requests.RebuildRequest | None = None) -> Updated:
    """Begin a backfill of all the state, with the same SQL. The status then has `backfill`."""
    effect = await target.rebuild(how or requests.RebuildRequest())
    return Updated(**dict(await target.status()), effect=effect)


@router.delete("/backfill")
async def cancel_backfill(target: Target) -> FullStatus:
    """Give up the backfill that is under way. The running version stays."""
    await target.cancel_backfill()
    return await target.status()


@router.delete("", status_code=204, responses=_BEGUN)
async def delete(target: Target, force: bool = False, wait: Wait = True) -> Response:
    """Stop it gracefully, or at once with `force`, then delete its checkpoints, rejects and log."""
    await target.delete(force=force, wait=wait)
    return Response(status_code=204 if wait else 202)


@router.post("/stop")
async def stop(target: Target, how: requests.StopRequest | None = None) -> FullStatus:
    """Stop after a last checkpoint, or at once, or after closing every window."""
    await target.stop(how.intent if how else Intent.STOP)
    return await target.status()


@router.post("/start")
async def start(target: Target, how: requests.StartRequest | None = None) -> Started:
    """Resume from the latest checkpoint, or rewind to an earlier one."""
    notes = await target.start(how or requests.StartRequest())
    return Started(**dict(await target.status()), notes=notes)


@router.post("/restart")
async def restart(target: Target, how: requests.RestartRequest | None = None) -> FullStatus:
    """Take a checkpoint and start again from it. This also starts a Failed pipeline again."""
    await target.restart(force=how is not None and how.force)
    return await target.status()


@router.post("/rescale")
async def rescale(to: requests.RescaleRequest, target: Target) -> FullStatus:
    """Change the parallelism. Without the capacity for it, the pipeline keeps its old one."""
    await target.rescale(to.parallelism)
    return await target.status()


@router.post("/trigger")
async def trigger(target: Target, request: Request) -> RunView:
    """Start a run now, or else when the one under way ends. This also starts a Failed pipeline."""
    return await target.trigger(run_in_doubt(request))


@router.post("/savepoint", response_model=KeptCheckpoint | SetSavepoint, responses=_BEGUN)
async def savepoint(target: Target, wait: Wait = True) -> KeptCheckpoint | SetSavepoint | Response:
    """Take a checkpoint and pin it. A pipeline that is not running has its latest one pinned.

    A replica set takes one of each replica, and always waits for them.
    """
    return await target.savepoint(wait=wait) or Response(status_code=202)


@router.delete("/checkpoints/{number}/pin")
async def release_savepoint(target: Target, number: Number) -> KeptCheckpoint:
    """Leave a savepoint to retention again."""
    return await target.release_savepoint(number)
