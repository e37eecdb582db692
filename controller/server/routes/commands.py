"""Operations that change a pipeline."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import BaseModel, Field

from tailrace.controller.driver.driver import Driver
from tailrace.controller.protocol.events import Restart, Start, Stop, Trigger
from tailrace.controller.protocol.records import Intent
from tailrace.controller.server.api.requests import (
    MAX_CHECKPOINT,
    RescaleRequest,
    RestartRequest,
    RollbackRequest,
    StartRequest,
    StopRequest,
    Update,
)
from tailrace.controller.server.cluster.relay import run_in_doubt
from tailrace.controller.server.commands import savepoints, updating
from tailrace.controller.server.commands.dispatch import (
    UNATTENDED_SECONDS,
    give,
    order,
    until_stored,
)
from tailrace.controller.server.dependencies import (
    Named,
    OwnersRoute,
    Peers,
    Served,
    Target,
    Whole,
    snapshot_of,
)
from tailrace.controller.server.replica_sets.snapshots import pin_all, status_of
from tailrace.controller.store.loads import note_stop_by_user
from tailrace.controller.views.history import KeptCheckpoint, RunView
from tailrace.controller.views.replica_sets import FullStatus, SetSavepoint
from tailrace.dataflow.errors import ConflictError
from tailrace.dataflow.process.threads import run_in_own_thread

router = APIRouter(prefix="/pipelines/{name}", route_class=OwnersRoute)

_BEGUN: dict[int | str, dict[str, Any]] = {
    202: {"description": "Begun. Should it fail, that is among the pipeline's `errors`."}
}

Number = Annotated[int, Path(ge=0, le=MAX_CHECKPOINT)]
Wait = Annotated[bool, Query(description="If false, the answer is 202 once it has begun.")]


class Started(FullStatus):
    notes: list[str] = Field([], description="After a rewind: what the sinks will see again.")


class Effect(BaseModel):
    changed: list[str] = Field(description="The settings that differ. If none, no version is made.")
    kept: list[str]
    new: list[str]
    dropped: list[str]
    losses: list[str] = Field(description="What needs `allow_state_loss`.")


class Updated(FullStatus):
    effect: Effect | None = Field(None, description="On the pipeline's settings and state.")


@router.patch("")
async def update(update: Update, target: Whole, pipelines: Served, peers: Peers) -> Updated:
    """Change the query or the settings. This also starts a Failed pipeline again."""
    if isinstance(target, Driver):
        outcome = await updating.update(target, update, pipelines.compiler)
    else:
        outcome = await pipelines.sets.update(target, update)
    return _updated(await status_of(target, pipelines, peers), outcome)


@router.post("/rollback")
async def rollback(to: RollbackRequest, target: Whole, pipelines: Served, peers: Peers) -> Updated:
    """Make a new version of an earlier one's SQL, variables, UDFs and settings."""
    if isinstance(target, Driver):
        outcome = await updating.rollback(target, to.version, to, pipelines.compiler)
    else:
        outcome = await pipelines.sets.rollback(target, to.version, to)
    return _updated(await status_of(target, pipelines, peers), outcome)


@router.delete("", status_code=204, responses=_BEGUN)
async def delete(
    target: Target, pipelines: Served, force: bool = False, wait: Wait = True
) -> Response:
    """Stop it gracefully, or at once with `force`, then delete its checkpoints, rejects and log."""
    if isinstance(target, Driver):
        await pipelines.sets.check_deletable(target.name, target.id, force=force)
        await pipelines.stop_for_deletion(target, force=force)
        if wait:
            await pipelines.delete_once_stopped(target, force=force)
        else:
            deleting = pipelines.delete_once_stopped(target, UNATTENDED_SECONDS, force=force)
            pipelines.carry_on(target, "delete", deleting)
    else:
        await pipelines.sets.pursue(target, Intent.FORCE_DELETE if force else Intent.DELETE)
        if wait:
            await pipelines.sets.until_deleted(target)
    return Response(status_code=204 if wait else 202)


@router.post("/stop")
async def stop(
    target: Whole, pipelines: Served, peers: Peers, how: StopRequest | None = None
) -> FullStatus:
    goal = Intent.STOP
    if how and (how.immediate or how.drain):
        goal = Intent.STOP_IMMEDIATELY if how.immediate else Intent.DRAIN
    if isinstance(target, Driver):
        await order(target, Stop(goal))
    else:
        await pipelines.sets.pursue(target, goal)
    database = pipelines.controller.folder.database
    await run_in_own_thread(partial(note_stop_by_user, database, target.name))
    return await status_of(target, pipelines, peers)


@router.post("/start")
async def start(
    target: Whole, pipelines: Served, peers: Peers, how: StartRequest | None = None
) -> Started:
    """Resume from the latest checkpoint, or rewind to an earlier one."""
    notes = []
    if how is not None and how.from_checkpoint is not None:
        if not isinstance(target, Driver):
            raise ConflictError(
                "A replica set cannot be rewound: each replica has checkpoints of its own, and its "
                "log has dropped the events that they cover."
            )
        number, allow_state_loss = how.from_checkpoint, how.allow_state_loss
        notes = await savepoints.rewind(target, number, allow_state_loss=allow_state_loss)
    elif isinstance(target, Driver):
        await order(target, Start())
    else:
        await pipelines.sets.pursue(target, Intent.RUN)
    return Started(**dict(await status_of(target, pipelines, peers)), notes=notes)


@router.post("/restart")
async def restart(
    target: Target, pipelines: Served, peers: Peers, how: RestartRequest | None = None
) -> FullStatus:
    force = how is not None and how.force
    if isinstance(target, Driver):
        await pipelines.sets.check_restartable(target.name, target.id)
        await order(target, Restart(force=force))
        await pipelines.sets.forgive(target.name, target.id)
    else:
        await pipelines.sets.restart(target, force=force)
    return await status_of(target, pipelines, peers)


@router.post("/rescale")
async def rescale(to: RescaleRequest, target: Whole, pipelines: Served, peers: Peers) -> FullStatus:
    """Without the capacity for it, the pipeline returns to Running at its old parallelism."""
    if isinstance(target, Driver):
        await pipelines.rescale(target, to.parallelism)
    else:
        await pipelines.sets.rescale(target, to.parallelism)
    return await status_of(target, pipelines, peers)


@router.post("/trigger")
async def trigger(target: Whole, request: Request) -> RunView:
    """Start a run now, or else when the one under way ends. This also starts a Failed pipeline."""
    if not isinstance(target, Driver):
        raise ConflictError(f"{target.name} is a replica set, which has no schedule and no runs.")
    if (number := run_in_doubt(request)) and number < target.state.runs.next_id:
        runs = await run_in_own_thread(partial(RunView.all, snapshot_of(target), target.store))
        if begun := next((run for run in runs if run.id == number), None):
            return begun
    give(target, Trigger())
    run = RunView.current(snapshot_of(target))[-1]
    await until_stored(target)
    return run


@router.post("/savepoint", response_model=KeptCheckpoint | SetSavepoint, responses=_BEGUN)
async def savepoint(
    target: Target, pipelines: Served, peers: Peers, wait: Wait = True
) -> KeptCheckpoint | SetSavepoint | Response:
    """Take a checkpoint and pin it. A pipeline that is not running has its latest one pinned.

    A replica set takes one of each replica, and always waits for them.
    """
    if not isinstance(target, Driver):
        return await pin_all(target, pipelines, peers)
    first = await savepoints.begin(target)
    if wait or first is None:  # There is nothing to wait for.
        return KeptCheckpoint.of(await savepoints.pin(target, first))
    pipelines.carry_on(target, "savepoint", savepoints.pin(target, first, UNATTENDED_SECONDS))
    return Response(status_code=202)


@router.delete("/checkpoints/{number}/pin")
async def release_savepoint(driver: Named, number: Number) -> KeptCheckpoint:
    """Leave a savepoint to retention again."""
    return KeptCheckpoint.of(await savepoints.release(driver, number))


def _updated(status: FullStatus, outcome: updating.Outcome) -> Updated:
    edit = outcome.edit
    effect = Effect(
        changed=outcome.changed,
        kept=edit.kept,
        new=edit.new,
        dropped=edit.dropped,
        losses=edit.losses,
    )
    return Updated(**dict(status), effect=effect)
