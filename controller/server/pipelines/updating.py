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
from tailrace.controller.edits.assessment import Edit
from tailrace.controller.edits.effects import Rebuild, advice_on, assess, refuse_losses
from tailrace.controller.protocol.commands import during_backfill
from tailrace.controller.protocol.events import BeginBackfill, CancelBackfill, Reconfigure
from tailrace.controller.protocol.pipeline import Pipeline
from tailrace.controller.protocol.records import Backfill, Settings, Status
from tailrace.controller.protocol.stored_plans import has_same_script, to_plan_anew
from tailrace.controller.server.api.requests import (
    REQUEST_SETTINGS,
    RebuildRequest,
    RollbackRequest,
    Script,
    UdfFile,
    Update,
    UpdateOptions,
)
from tailrace.controller.server.compilation.compiler import Compiler
from tailrace.controller.server.pipelines import savepoints
from tailrace.controller.server.pipelines.checking import check_sinks, history_gaps
from tailrace.controller.server.pipelines.dispatch import (
    STORE_SECONDS,
    check_not_being_deleted,
    order,
    wait,
)
from tailrace.controller.store.pipelines import PipelineStore
from tailrace.controller.store.rows import Version
from tailrace.controller.workflows import check_workflow_names
from tailrace.dataflow.errors import ConflictError, NotFoundError
from tailrace.dataflow.process.threads import run_in_own_thread
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.protos.plan_pb2 import Plan

# An update may be what fixes a pipeline that cannot checkpoint, so an older one will do.
_CHECKPOINT_SECONDS = 5.0


class Effect(BaseModel):
    """What an update or a rollback does to a pipeline's settings and state."""

    changed: list[str] = Field(description="The settings that differ. If none, no version is made.")
    kept: list[str]
    new: list[str]
    dropped: list[str]
    losses: list[str] = Field(description="What needs `allow_state_loss`.")
    advice: str | None = Field(description="How to go on, if there are losses.")
    backfills: list[str] = Field(description="The sources that a backfill reads first, if any.")

    @classmethod
    def of(cls, edit: Edit, changed: list[str]) -> Self:
        nodes = edit.backfill.nodes if edit.backfill else ()
        read = [node.source.table.name for node in nodes if node.HasField("source")]
        advice = _advice(edit) if edit.losses else None
        own = {"changed": changed, "advice": advice, "backfills": read}
        return cls.model_validate(vars(edit) | own)


async def update(driver: Driver, update: Update, compiler: Compiler) -> Effect:
    """Compile an update if need be, check it, and make it the pipeline's next version."""
    if update.replicas is not None:
        raise ConflictError(
            f"The pipeline {driver.name} was not submitted with --replicas, and cannot become a "
            "set. Submit one under another name, or delete this one first."
        )
    async with driver.locked():
        before = driver.state.settings
        changes = await changes_of_update(before, update, compiler, _if_read(driver, before.plan))
        return await make_version(driver, changes, update, "update")


async def rollback(driver: Driver, request: RollbackRequest, compiler: Compiler) -> Effect:
    """Make the pipeline's next version from an earlier one."""
    async with driver.locked():
        current = _wanted(driver.state)
        earlier = await version_of(driver.name, driver.store, current, request.version)
        changes = await changes_of_rollback(earlier, compiler, _if_read(driver, earlier.plan))
        return await make_version(driver, changes, request, f"rollback to {request.version}")


async def rebuild(driver: Driver, request: RebuildRequest, compiler: Compiler) -> Effect:
    """Compile the pipeline's script anew, and backfill all its state as the next version."""
    async with driver.locked():
        current = driver.state.settings
        followed = _if_read(driver, to_plan_anew(current.plan))
        changes = await _compiled(script_of(current), compiler, followed)
        options = UpdateOptions(**dict(request))
        return await make_version(driver, changes, options, "rebuild", Rebuild.EVERYTHING)


async def cancel_backfill(driver: Driver) -> None:
    """Give up the pipeline's backfill, and wait a little for what it held to be released."""
    await order(driver, CancelBackfill())
    await wait(driver, lambda state: state.backfill is None, STORE_SECONDS)


async def rescale(driver: Driver, parallelism: int) -> None:
    """Change the parallelism, which makes no version."""
    settings = driver.state.settings.with_changes({"parallelism": parallelism})
    await order(driver, Reconfigure(settings))


async def changes_of_update(
    before: Settings, update: Update, compiler: Compiler, followed: Plan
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
    changes = await _compiled(script, compiler, followed)
    if has_same_script(before, replace(before, **changes)):
        changes["plan"] = before.plan
    return update.changes() | changes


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
    earlier: Settings, compiler: Compiler, followed: Plan
) -> dict[str, Any]:
    """Return the changes that bring back an earlier version, compiled anew."""
    tuned = {name: getattr(earlier, name) for name in REQUEST_SETTINGS}
    return tuned | await _compiled(script_of(earlier), compiler, followed)


async def _compiled(script: Script, compiler: Compiler, followed: Plan) -> dict[str, Any]:
    """Compile a script, and return the settings that come from it."""
    plan = await compiler.compile_pipeline(script, followed)
    return {"plan": plan, **await compiler.seal(script)}


def check_state_loss(name: str, edit: Edit, options: UpdateOptions) -> None:
    """Refuse an edit that loses state, unless that is allowed or this is a dry run."""
    if not (options.allow_state_loss or options.dry_run):
        refuse_losses(name, edit.losses, _advice(edit))


def check_version(name: str, current: int, options: RebuildRequest) -> None:
    """Refuse a change whose author has not seen the latest version."""
    if options.expected_version not in (None, current):
        raise ConflictError(
            f"The pipeline {name} is at version {current}, but this change was made to version "
            f"{options.expected_version}. Nothing was changed. See what is new with `tailrace "
            f"versions {name} --json`, and make the change again."
        )


def _advice(edit: Edit) -> str:
    others = "accept this with --allow-state-loss, or submit the script as a new pipeline."
    return advice_on(edit, others)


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


def _if_read(driver: Driver, followed: Plan) -> Plan:
    """The plan whose inferred columns and choices to keep. Until a row is read, all are new."""
    return followed if driver.progress.has_read() else Plan()


async def make_version(
    driver: Driver,
    changes: Mapping[str, Any],
    options: UpdateOptions,
    origin: str,
    rebuild: Rebuild = Rebuild.NOTHING,
) -> Effect:
    """Check the changes, and switch to a new version or begin its backfill. Needs the lock."""
    check_not_being_deleted(driver)
    await wait(driver, lambda s: s.active_backfill or not s.backfill, STORE_SECONDS)
    check_version(driver.name, driver.state.settings.version, options)
    rebuild = Rebuild.WHAT_IT_NEEDS if options.backfill else rebuild
    plan, attempts = changes.get("plan", driver.state.settings.plan), driver.state.attempts_begun
    await run_in_own_thread(check_workflow_names, driver.store.database, driver.name, plan)
    before = await _state_to_keep(driver) if "plan" in changes else plan
    edit = await _assess(driver, before, plan, options, rebuild)
    effect, settings = _preview(driver, edit, changes)
    if driver.state.active_backfill:
        raise ConflictError(
            f"The pipeline {driver.name} cannot be changed now. {during_backfill(driver.state)}"
        )
    check_state_loss(driver.name, edit, options)
    await check_sinks(driver, plan)
    if edit.backfill is not None:
        settings = _numbered(driver, settings, changes, origin)
        return await _begin_backfill(driver, edit, settings, effect.changed, options)
    if options.dry_run or not effect.changed:
        return effect
    outgoing = _wanted(driver.state)
    pinned = await _pin(driver, outgoing.version + 1)
    await run_in_own_thread(driver.store.keep_version, Version(outgoing, pinned))
    if driver.state.attempts_begun != attempts:  # It may have read rows meanwhile.
        edit = await _assess(driver, driver.state.settings.plan, plan, options, rebuild)
        if edit.backfill is not None:
            return await make_version(driver, changes, options, origin, rebuild)
        check_state_loss(driver.name, edit, options)
    effect, settings = _preview(driver, edit, changes)
    await order(driver, Reconfigure(_numbered(driver, settings, changes, origin)))
    return effect


async def _begin_backfill(
    driver: Driver, edit: Edit, settings: Settings, changed: list[str], options: UpdateOptions
) -> Effect:
    assert edit.backfill is not None
    await wait(driver, lambda state: driver.progress.latest or state.is_terminal, STORE_SECONDS)
    branch, latest = driver.state.settings.branch, driver.progress.latest
    if latest is None or (branch and branch.lineage == latest.lineage):
        raise ConflictError(
            f"The pipeline {driver.name} has yet to take its first checkpoint, up to which a "
            "backfill would read. Try again once it is running."
        )
    backfill = Backfill(secrets.token_hex(4), settings, edit.backfill, options.allow_state_loss)
    edit.lose_history(await history_gaps(driver, backfill))
    check_state_loss(driver.name, edit, options)
    if not options.dry_run:
        await order(driver, BeginBackfill(backfill))
    return Effect.of(edit, changed or ["state"])


def _numbered(
    driver: Driver, settings: Settings, changes: Mapping[str, Any], origin: str
) -> Settings:
    """The settings as the next version. A replica takes its set's number and time."""
    version = changes.get("version", driver.state.settings.version + 1)
    created_at = changes.get("created_at", time.time())
    return replace(settings, version=version, origin=origin, created_at=created_at)


async def _assess(
    driver: Driver, before: Manifest | Plan, plan: Plan, options: UpdateOptions, rebuild: Rebuild
) -> Edit:
    current, keep_state = driver.state.settings.plan, options.keep_state
    return await run_in_own_thread(
        assess, before, plan, keep_state=keep_state, current=current, rebuild=rebuild
    )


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
