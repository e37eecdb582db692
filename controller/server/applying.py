"""Brings one pipeline into line with its script, for `apply` and `serve --pipelines`."""

from dataclasses import replace
from typing import Any, Literal

from pydantic import BaseModel, Field

from tailrace.controller.checkpoints.state_folder import check_name
from tailrace.controller.protocol.records import TERMINAL_STATUSES, Intent, Settings, Status
from tailrace.controller.replicas.plans import check_replicable
from tailrace.controller.server import targets
from tailrace.controller.server.api.requests import (
    ApplyRequest,
    Script,
    SettingsRequest,
    StartRequest,
    Submission,
    Update,
    UpdateOptions,
)
from tailrace.controller.server.compilation.compiler import Compiler
from tailrace.controller.server.pipelines.commands import Commands
from tailrace.controller.server.pipelines.registry import DEFAULT_MAX_RESTARTS
from tailrace.controller.server.pipelines.updating import Effect
from tailrace.controller.server.replica_sets.reconciler import Reconciler
from tailrace.controller.store.loads import Load, last_load, note_load
from tailrace.controller.store.rows import StoredPipeline
from tailrace.controller.views.status import FullStatus
from tailrace.dataflow.errors import ConflictError, NotFoundError
from tailrace.dataflow.process.threads import run_in_own_thread
from tailrace.dataflow.scripts.flags import Flags

# What a setting returns to when a script no longer gives it. Parallelism and replicas stay.
_DEFAULTS: dict[str, Any] = {
    "checkpoint_interval": Settings.checkpoint_interval,
    "keep_checkpoints": Settings.keep_checkpoints,
    "max_restarts": DEFAULT_MAX_RESTARTS,
    "memory": 0,
    "schedule": "none",
    "timezone": "UTC",
    "autoscale": "off",
    "autoscale_window": Settings.autoscale_window,
}

Action = Literal["submit", "update", "stop", "start", "await", "leave"]


class Applied(BaseModel):
    """What applying a script did to its pipeline, or in a dry run would do."""

    action: Action
    changed: list[str] = Field(default=[], description="The files and settings that differ.")
    notes: list[str] = []
    effect: Effect | None = Field(default=None, description="What an update does to the state.")
    status: FullStatus | None = Field(default=None, description="Null if it does not exist yet.")


async def apply(reconciler: Reconciler, name: str, request: ApplyRequest) -> Applied:
    """Submit, update, stop, start or leave a pipeline, so that it is what its script says."""
    check_name(name)
    registry, is_disabled = reconciler.registry, Flags.of(request.query, request.filename).disabled
    database = registry.controller.folder.database
    try:
        stored = await registry.stored(name)
    except NotFoundError:
        if is_disabled:
            return Applied(action="leave", notes=["It is disabled."])
        applied, load = await _submit(reconciler, name, request), Load()
    else:
        found = await run_in_own_thread(last_load, database, name)
        load, target = found or Load(), await targets.commands_for(reconciler, name)
        applied = await (
            _disable(target, request)
            if is_disabled
            else _update(target, stored, load, request, registry.compiler)
        )
        if request.folder not in (None, load.folder):
            origin = f"from {load.folder}" if load.folder else "over"
            applied.notes.append(f"This folder takes it {origin}.")
        applied.status = await target.status()
    if not request.dry_run:
        noted = replace(
            load,
            given=load.given if is_disabled else sorted(_given(request)),
            has_stopped_it=is_disabled and (load.has_stopped_it or applied.action == "stop"),
            folder=request.folder or load.folder,
        )
        await run_in_own_thread(note_load, database, name, noted)
    return applied


async def _submit(reconciler: Reconciler, name: str, request: ApplyRequest) -> Applied:
    if request.expected_version:
        raise ConflictError(f"The pipeline {name} has been deleted. Apply the script again.")
    submission = Submission.model_construct(name=name, **_given(request), **_part(request, Script))
    if not request.dry_run:
        return Applied(action="submit", status=await targets.create(reconciler, submission))
    settings = await reconciler.registry.settings_for(submission)
    await reconciler.registry.check_name_is_free(name)
    if submission.replicas:
        check_replicable(settings, submission.replicas)
    return Applied(action="submit")


async def _disable(target: Commands, request: ApplyRequest) -> Applied:
    is_running = (await target.status()).status not in (Status.STOPPING, *TERMINAL_STATUSES)
    if is_running and not request.dry_run:
        await target.stop(Intent.STOP)
    return Applied(action="stop" if is_running else "leave", notes=["It is disabled."])


async def _update(
    target: Commands, stored: StoredPipeline, load: Load, request: ApplyRequest, compiler: Compiler
) -> Applied:
    update, changed = await _update_for(stored, load, request, compiler)
    applied = Applied(action="update" if changed else "leave", changed=changed)
    if changed:
        applied.effect = await target.update(update)
    elif backfill := (await target.status()).backfill:
        applied.action = "leave" if backfill.stage == "paused" else "await"
        applied.notes.append(f"Its backfill to version {backfill.version} has not yet switched.")
    if load.has_stopped_it:
        applied.action = "update" if changed else "start"
        applied.notes.append("It is no longer disabled.")
        if not request.dry_run:
            await target.start(StartRequest())
    return applied


async def _update_for(
    stored: StoredPipeline, load: Load, request: ApplyRequest, compiler: Compiler
) -> tuple[Update, list[str]]:
    """Return the update that a pipeline needs, and in words what differs."""
    record, backfill = stored.record, stored.record.backfill
    # A backfill's version is the one that will run, so it is the one that must match.
    now = backfill.settings if backfill and backfill.outcome is None else record.settings
    now = replace(now, parallelism=record.rescale_to or now.parallelism)
    edited = _edited_parts(now, request, await compiler.seal(request))
    wanted = {name: _DEFAULTS[name] for name in load.given if name in _DEFAULTS} | _given(request)
    if now.autoscale and wanted.get("autoscale") not in ("off", "none"):
        wanted.pop("parallelism", None)  # It only said where the autoscaler was to start.

    def differs(name: str, value: Any) -> bool:
        if name == "replicas":
            return not stored.desired_state or len(stored.desired.staying) != value
        changes = SettingsRequest.model_construct(**{name: value}).changes()
        return any(getattr(now, field) != new for field, new in changes.items())

    settings = {name: value for name, value in wanted.items() if differs(name, value)}
    # An unchanged script is not compiled again, since a newer compiler may give another plan.
    script: dict[str, Any] = _part(request, Script) | {"keep_variables": False} if edited else {}
    update = Update.model_construct(**settings, **script, **_part(request, UpdateOptions))
    return update, [*edited, *(f"--{name.replace('_', '-')}" for name in settings)]


def _edited_parts(now: Settings, request: ApplyRequest, sealed: dict[str, Any]) -> list[str]:
    """Equal secrets are sealed alike, so sealed texts can be compared."""
    before = {
        "the script": now.query,
        **now.includes,
        **{file.name: file.source for file in now.plan.udf_files},
        **{f"${{{name}}}": value for name, value in now.variables.items()},
    }
    after = {
        "the script": sealed["query"],
        **sealed["includes"],
        **{file.name: file.source for file in request.udfs},
        **{f"${{{name}}}": value for name, value in sealed["variables"].items()},
    }
    return [name for name in after | before if before.get(name) != after.get(name)]


def _given(request: ApplyRequest) -> dict[str, Any]:
    return request.model_dump(
        include={*SettingsRequest.model_fields, "replicas"}, exclude_none=True
    )


def _part(request: ApplyRequest, model: type[BaseModel]) -> dict[str, Any]:
    return {name: getattr(request, name) for name in model.model_fields}
