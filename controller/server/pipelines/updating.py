"""Updates and rollbacks: checking a new version of a pipeline, and switching to it."""

import contextlib
import secrets
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

from pydantic import BaseModel, Field

from tailrace.controller.driver.driver import Driver
from tailrace.controller.edits.effects import Edit, assess, refuse_losses
from tailrace.controller.protocol.events import Reconfigure
from tailrace.controller.protocol.execution import Execution
from tailrace.controller.protocol.pipeline import Pipeline
from tailrace.controller.protocol.records import Settings, Status
from tailrace.controller.server.api.requests import (
    REQUEST_SETTINGS,
    RollbackRequest,
    Script,
    UdfFile,
    Update,
    UpdateOptions,
)
from tailrace.controller.server.compilation.compiler import Compiler
from tailrace.controller.server.pipelines import savepoints
from tailrace.controller.server.pipelines.dispatch import check_not_being_deleted, order, wait
from tailrace.controller.store.pipelines import PipelineStore
from tailrace.controller.store.rows import Version
from tailrace.controller.workflows import check_workflow_names
from tailrace.dataflow.errors import ConflictError, NotFoundError
from tailrace.dataflow.process.threads import run_in_own_thread
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.protos.control_pb2 import CheckSinks, Order
from tailrace.protos.plan_pb2 import Plan

# An update may be what fixes a pipeline that cannot checkpoint, so an older one will do.
_CHECKPOINT_SECONDS = 5.0
_SINK_CHECK_SECONDS = 40.0


class Effect(BaseModel):
    """What an update or a rollback does to a pipeline's settings and state."""

    changed: list[str] = Field(description="The settings that differ. If none, no version is made.")
    kept: list[str]
    new: list[str]
    dropped: list[str]
    losses: list[str] = Field(description="What needs `allow_state_loss`.")

    @classmethod
    def of(cls, edit: Edit, changed: list[str]) -> Self:
        return cls.model_validate(vars(edit) | {"changed": changed})


async def update(driver: Driver, update: Update, compiler: Compiler) -> Effect:
    """Compile an update if need be, check it, and make it the pipeline's next version."""
    if update.replicas is not None:
        raise ConflictError(
            f"The pipeline {driver.name} was not submitted with --replicas, and cannot become a "
            "set. Submit one under another name, or delete this one first."
        )
    async with driver.locked():
        before = driver.state.settings
        changes = await changes_of_update(before, update, compiler, _inferred(driver, before))
        return await make_version(driver, changes, update, "update")


async def rollback(driver: Driver, request: RollbackRequest, compiler: Compiler) -> Effect:
    """Make the pipeline's next version from an earlier one."""
    async with driver.locked():
        current = _wanted(driver.state)
        earlier = await version_of(driver.name, driver.store, current, request.version)
        changes = await changes_of_rollback(earlier, compiler, _inferred(driver, earlier))
        return await make_version(driver, changes, request, f"rollback to {request.version}")


async def rescale(driver: Driver, parallelism: int) -> None:
    """Change the parallelism, which makes no version."""
    settings = driver.state.settings.with_changes({"parallelism": parallelism})
    await order(driver, Reconfigure(settings))


async def changes_of_update(
    before: Settings, update: Update, compiler: Compiler, inferred: Mapping[str, bytes]
) -> dict[str, Any]:
    """Return the settings that an update changes, with a new plan if it touches the script."""
    given = update.model_dump(include={"query", "includes", "base_folder"}, exclude_none=True)
    if update.udfs is not None:
        given["udfs"] = update.udfs
    if not (given or update.variables) and update.keep_variables:
        return update.changes()
    kept = before.variables if update.keep_variables else {}
    given |= {"variables": {**kept, **update.variables}, "filename": update.filename}
    script = script_of(before).model_copy(update=given)
    return update.changes() | await _compiled(script, compiler, inferred)


async def version_of(name: str, store: PipelineStore, current: Settings, number: int) -> Settings:
    """Return the settings of the current or an earlier version, or raise NotFoundError."""
    kept = await run_in_own_thread(store.earlier_versions)
    known = {each.settings.version: each.settings for each in kept} | {current.version: current}
    if number not in known:
        raise NotFoundError(
            f"The pipeline {name} has no version {number}. "
            f"Its versions are {min(known)} to {max(known)}."
        )
    return known[number]


async def changes_of_rollback(
    earlier: Settings, compiler: Compiler, inferred: Mapping[str, bytes]
) -> dict[str, Any]:
    """Return the changes that bring back an earlier version, compiled anew."""
    tuned = {name: getattr(earlier, name) for name in REQUEST_SETTINGS}
    return tuned | await _compiled(script_of(earlier), compiler, inferred)


async def _compiled(
    script: Script, compiler: Compiler, inferred: Mapping[str, bytes]
) -> dict[str, Any]:
    """Compile a script, and return the settings that come from it."""
    plan = await compiler.compile_pipeline(script, inferred)
    return {"plan": plan, **await compiler.seal(script)}


def check_state_loss(name: str, edit: Edit, options: UpdateOptions) -> None:
    """Refuse an edit that loses state, unless that is allowed or this is a dry run."""
    if not (options.allow_state_loss or options.dry_run):
        advice = "Accept this with --allow-state-loss, or submit the script as a new pipeline."
        refuse_losses(name, edit.losses, advice)


async def check_sinks(driver: Driver, plan: Plan) -> None:
    """Refuse a plan if one of its new or changed sinks could not start.

    A worker of the running version checks, since the server may lack its network, files and
    secrets.
    """
    running, current = driver.state.attempt, driver.state.settings.plan
    known = [node.sink.table for node in current.nodes if node.HasField("sink")]
    tables = [node.sink.table for node in plan.nodes if node.HasField("sink")]
    is_elsewhere = plan.base_folder != current.base_folder
    changed = [table.name for table in tables if is_elsewhere or table not in known]
    if not (changed and isinstance(running, Execution)):
        return
    check = CheckSinks(number=secrets.randbits(63), plan=plan, tables=changed)
    attempts = driver.state.attempts_begun
    driver.send(running.workers[0], Order(attempt=running.attempt, check_sinks=check))

    def is_answered() -> bool:
        return driver.sinks_checked.number == check.number

    def is_over(_: object) -> bool:
        state = driver.state
        return is_answered() or state.attempt is None or state.attempts_begun != attempts

    if not await wait(driver, is_over, _SINK_CHECK_SECONDS):
        problems = [f"{', '.join(changed)}: There was no answer in {_SINK_CHECK_SECONDS:.0f} s."]
    else:  # An attempt that has ended needs no protection.
        problems = list(driver.sinks_checked.problems) if is_answered() else []
    if problems:
        listed = "".join(f"  - {problem}\n" for problem in problems)
        raise ConflictError(
            f"The new version of {driver.name} could not write to its sinks.\n{listed}"
            "Nothing was changed, and the earlier version runs on. If the check fails only because "
            "that version is running, stop the pipeline and then update it."
        )


def script_of(settings: Settings) -> Script:
    """Return the script that a version was compiled from."""
    return Script(
        query=settings.query,
        variables=dict(settings.variables),
        includes=dict(settings.includes),
        udfs=[UdfFile(name=each.name, source=each.source) for each in settings.plan.udf_files],
        base_folder=settings.plan.base_folder,
        filename=f"<version {settings.version}>",
    )


def _inferred(driver: Driver, earlier: Settings) -> Mapping[str, bytes]:
    """The inferred columns to keep. Until a row is read, they are inferred anew."""
    return earlier.plan.inferred if driver.progress.has_read() else {}


async def make_version(
    driver: Driver, changes: Mapping[str, Any], options: UpdateOptions, origin: str
) -> Effect:
    """Check the changes, pin a checkpoint, and switch to a new version. Needs the driver's lock."""
    check_not_being_deleted(driver)
    plan, attempts = changes.get("plan", driver.state.settings.plan), driver.state.attempts_begun
    await run_in_own_thread(check_workflow_names, driver.store.database, driver.name, plan)
    before = await _state_to_keep(driver) if "plan" in changes else plan
    edit = await _assess(driver, before, plan, options)
    await check_sinks(driver, plan)
    effect, _ = _preview(driver, edit, changes)
    if options.dry_run or not effect.changed:
        return effect
    outgoing = _wanted(driver.state)
    pinned = await _pin(driver, outgoing.version + 1)
    await run_in_own_thread(driver.store.keep_version, Version(outgoing, pinned))
    if driver.state.attempts_begun != attempts:  # It may have read rows meanwhile.
        edit = await _assess(driver, driver.state.settings.plan, plan, options)
    effect, settings = _preview(driver, edit, changes)
    # A replica takes its set's number and time.
    version = changes.get("version", outgoing.version + 1)
    created_at = changes.get("created_at", time.time())
    settings = replace(settings, version=version, origin=origin, created_at=created_at)
    await order(driver, Reconfigure(settings))
    return effect


async def _assess(
    driver: Driver, before: Manifest | Plan, plan: Plan, options: UpdateOptions
) -> Edit:
    current, keep_state = driver.state.settings.plan, options.keep_state
    edit = await run_in_own_thread(assess, before, plan, keep_state=keep_state, current=current)
    check_state_loss(driver.name, edit, options)
    return edit


def _preview(driver: Driver, edit: Edit, changes: Mapping[str, Any]) -> tuple[Effect, Settings]:
    wanted = _wanted(driver.state)
    settings = wanted.with_changes({**changes, "plan": edit.plan} if "plan" in changes else changes)
    return Effect.of(edit, wanted.differences(settings)), settings


async def _state_to_keep(driver: Driver) -> Manifest | Plan:
    state, latest = driver.state, driver.progress.latest
    is_still = state.is_terminal or state.status is Status.WAITING or state.capacity.lacking
    if state.attempt is not None or not is_still:
        return state.settings.plan
    if latest is None:
        return Manifest(plan=state.settings.plan)
    return await run_in_own_thread(driver.storage.read, latest)


async def _pin(driver: Driver, version: int) -> int | None:
    if driver.state.status is Status.RUNNING:
        with contextlib.suppress(ConflictError):
            first = await savepoints.begin(driver)
            await savepoints.until_taken(driver, first, _CHECKPOINT_SECONDS)
    pin = partial(driver.store.pin_for_update, version=version)
    pinned = await savepoints.pin_latest(driver, pin)
    return pinned.number if pinned else None


def _wanted(state: Pipeline) -> Settings:
    return replace(state.settings, parallelism=state.rescale_to or state.settings.parallelism)
