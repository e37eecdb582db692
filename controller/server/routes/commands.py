"""Operations that change a pipeline."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Response
from pydantic import BaseModel, Field

from tailrace.controller.driver import Driver
from tailrace.controller.protocol.events import Restart, Start, Stop, StopMode, Trigger
from tailrace.controller.server import savepoints, updating
from tailrace.controller.server.dependencies import Named, OwnersRoute, Served, sight_of
from tailrace.controller.server.ordering import UNATTENDED_SECONDS, give, order, until_stored
from tailrace.controller.server.requests import (
    MAX_CHECKPOINT,
    RescaleRequest,
    RestartRequest,
    RollbackRequest,
    StartRequest,
    StopRequest,
    Update,
)
from tailrace.controller.views import KeptCheckpoint, PipelineStatus, RunView

router = APIRouter(prefix="/pipelines/{name}", route_class=OwnersRoute)

_BEGUN: dict[int | str, dict[str, Any]] = {
    202: {"description": "Begun. Should it fail, that is among the pipeline's `errors`."}
}

Number = Annotated[int, Path(ge=0, le=MAX_CHECKPOINT)]
Wait = Annotated[bool, Query(description="If false, the answer is 202 once it has begun.")]


class Started(PipelineStatus):
    notes: list[str] = Field([], description="After a rewind: what the sinks will see again.")


class Effect(BaseModel):
    changed: list[str] = Field(description="The settings that differ. If none, no version is made.")
    kept: list[str]
    new: list[str]
    dropped: list[str]
    losses: list[str] = Field(description="What needs `allow_state_loss`.")


class Updated(PipelineStatus):
    effect: Effect | None = Field(None, description="On the pipeline's settings and state.")


@router.patch("")
async def update(update: Update, driver: Named, pipelines: Served) -> Updated:
    """Change the query or the settings. This also starts a Failed pipeline again."""
    return _updated(driver, await updating.update(driver, update, pipelines.compiler))


@router.post("/rollback")
async def rollback(to: RollbackRequest, driver: Named, pipelines: Served) -> Updated:
    """Make a new version of an earlier one's SQL, variables, UDFs and settings."""
    return _updated(driver, await updating.rollback(driver, to.version, to, pipelines.compiler))


@router.delete("", status_code=204, responses=_BEGUN)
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


@router.post("/stop")
async def stop(driver: Named, how: StopRequest | None = None) -> PipelineStatus:
    mode = StopMode.GRACEFUL
    if how and (how.immediate or how.drain):
        mode = StopMode.IMMEDIATE if how.immediate else StopMode.DRAIN
    await order(driver, Stop(mode))
    return PipelineStatus.of(sight_of(driver))


@router.post("/start")
async def start(driver: Named, how: StartRequest | None = None) -> Started:
    """Resume from the latest checkpoint, or rewind to an earlier one."""
    notes = []
    if how is None or how.from_checkpoint is None:
        await order(driver, Start())
    else:
        number, allow_state_loss = how.from_checkpoint, how.allow_state_loss
        notes = await savepoints.rewind(driver, number, allow_state_loss=allow_state_loss)
    return Started.of(sight_of(driver)).model_copy(update={"notes": notes})


@router.post("/restart")
async def restart(driver: Named, how: RestartRequest | None = None) -> PipelineStatus:
    await order(driver, Restart(force=how is not None and how.force))
    return PipelineStatus.of(sight_of(driver))


@router.post("/rescale")
async def rescale(to: RescaleRequest, driver: Named, pipelines: Served) -> PipelineStatus:
    """Without the capacity for it, the pipeline returns to Running at its old parallelism."""
    await pipelines.rescale(driver, to.parallelism)
    return PipelineStatus.of(sight_of(driver))


@router.post("/trigger")
async def trigger(driver: Named) -> RunView:
    """Start a run now, or else when the one under way ends. This also starts a Failed pipeline."""
    give(driver, Trigger())
    run = RunView.current(sight_of(driver))[-1]
    await until_stored(driver)
    return run


@router.post("/savepoint", response_model=KeptCheckpoint, responses=_BEGUN)
async def savepoint(
    driver: Named, pipelines: Served, wait: Wait = True
) -> KeptCheckpoint | Response:
    """Take a checkpoint and pin it. A pipeline that is not running has its latest one pinned."""
    first = await savepoints.begin(driver)
    if wait or first is None:  # There is nothing to wait for.
        return KeptCheckpoint.of(await savepoints.pin(driver, first))
    pipelines.carry_on(driver, "savepoint", savepoints.pin(driver, first, UNATTENDED_SECONDS))
    return Response(status_code=202)


@router.delete("/checkpoints/{number}/pin")
async def release_savepoint(driver: Named, number: Number) -> KeptCheckpoint:
    """Leave a savepoint to retention again."""
    return KeptCheckpoint.of(await savepoints.release(driver, number))


def _updated(driver: Driver, outcome: updating.Outcome) -> Updated:
    edit = outcome.edit
    effect = Effect(
        changed=outcome.changed,
        kept=edit.kept,
        new=edit.new,
        dropped=edit.dropped,
        losses=edit.losses,
    )
    return Updated.of(sight_of(driver)).model_copy(update={"effect": effect})
