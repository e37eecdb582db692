"""Commands to a replica set, and to one of its replicas.

Any controller can check a command to a set, and store it as the set's desired state.
"""

import asyncio
import secrets
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

from tailrace.controller.checkpoints.state_folder import StateFolder, no_such_pipeline
from tailrace.controller.driver.driver import Driver
from tailrace.controller.edits.assessment import Edit
from tailrace.controller.edits.effects import assess
from tailrace.controller.protocol import replicas
from tailrace.controller.protocol.execution import Execution
from tailrace.controller.protocol.records import TERMINAL_STATUSES, Intent, Record, Settings, Status
from tailrace.controller.protocol.replicas import DesiredState, Replica, replica_name, set_of
from tailrace.controller.replicas.plans import check_replicable, plan_of_replica, ports_of
from tailrace.controller.replicas.status import status_of_replica, status_of_set
from tailrace.controller.replicas.store import Change, change_set, find_replicas
from tailrace.controller.server.api import PREFIX
from tailrace.controller.server.api.requests import (
    RebuildRequest,
    RollbackRequest,
    StartRequest,
    Update,
    UpdateOptions,
)
from tailrace.controller.server.pipelines import checking, savepoints, updating
from tailrace.controller.server.pipelines.commands import Commands, PipelineCommands
from tailrace.controller.server.pipelines.dispatch import REQUEST_SECONDS, being_deleted
from tailrace.controller.server.pipelines.updating import Effect
from tailrace.controller.server.replica_sets.reconciler import Reconciler
from tailrace.controller.store.loads import note_stop_by_user
from tailrace.controller.store.pipelines import FencedError
from tailrace.controller.store.rows import StoredPipeline
from tailrace.controller.views.history import (
    KeptCheckpoint,
    ReplicaCheckpoint,
    RunView,
    SetSavepoint,
)
from tailrace.controller.views.status import FullStatus, StatusSnapshot
from tailrace.dataflow.errors import ConflictError
from tailrace.dataflow.process.threads import run_in_own_thread
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.protos.plan_pb2 import Plan

_POLL_SECONDS = 0.1


class ReplicaSetCommands(Commands):
    """Commands to a replica set. They change its desired state, which reconcilers then pursue."""

    def __init__(self, reconciler: Reconciler, stored: StoredPipeline) -> None:
        self._reconciler = reconciler
        self._registry = reconciler.registry
        self._folder = reconciler.registry.controller.folder
        self._stored = stored

    @classmethod
    async def create(cls, reconciler: Reconciler, name: str, record: Record, count: int) -> Self:
        """Store a new set. Reconcilers then create its replicas."""
        await reconciler.registry.check_name_is_free(name)
        check_replicable(record.settings, count)
        desired = replicas.with_count(DesiredState(), count, _new_ids())
        store = reconciler.registry.controller.folder.store(next(_new_ids()), owner="")
        create = partial(store.create, name, record, is_served=True, desired_state=desired)
        reconciler.notice(stored := await run_in_own_thread(create))
        return cls(reconciler, stored)

    async def status(self) -> FullStatus:
        stored = await self._registry.stored(self._stored.name)  # A command may have changed it.
        rows = await run_in_own_thread(find_replicas, self._folder.database, stored)
        statuses = await asyncio.gather(
            *(ReplicaCommands(self._reconciler, r.name).status_from_owner(r) for r in rows.values())
        )
        return status_of_set(stored, dict(zip(rows, statuses, strict=True)))

    async def update(self, update: Update) -> Effect:
        before, compiler = self._stored.record.settings, self._registry.compiler
        changes = await updating.changes_of_update(before, update, compiler, before.plan)
        return await self._revise(changes, update, "update", update.replicas)

    async def rollback(self, request: RollbackRequest) -> Effect:
        stored, number = self._stored, request.version
        store, settings = self._folder.store(stored.id), stored.record.settings
        earlier = await updating.version_of(stored.name, store, settings, number)
        compiler = self._registry.compiler
        changes = await updating.changes_of_rollback(earlier, compiler, earlier.plan)
        return await self._revise(changes, request, f"rollback to {number}", None)

    async def rebuild(self, request: RebuildRequest) -> Effect:
        raise _no_backfill(self._stored)

    async def cancel_backfill(self) -> None:
        raise _no_backfill(self._stored)

    async def stop(self, intent: Intent) -> None:
        await self._pursue(intent)
        await run_in_own_thread(note_stop_by_user, self._folder.database, self._stored.name)

    async def start(self, request: StartRequest) -> list[str]:
        if request.from_checkpoint is not None:
            raise ConflictError(
                "A replica set cannot be rewound: each replica has checkpoints of its own, and its "
                "source has deleted the events that they cover."
            )
        await self._pursue(Intent.RUN)
        return []

    async def restart(self, *, force: bool) -> None:
        def change(now: StoredPipeline) -> tuple[Settings, DesiredState]:
            desired = replicas.commanded(now.desired)
            if desired.goal is Intent.RUN:
                serial = desired.serial
                desired = replace(desired, changed_at=serial, restarted_at=serial, force=force)
            elif not desired.is_deleting:
                desired = replicas.with_goal(desired, Intent.RUN)
            return now.record.settings, desired

        await self._command(change, "Asked to restart.")

    async def rescale(self, parallelism: int) -> None:
        def change(now: StoredPipeline) -> tuple[Settings, DesiredState]:
            _check_not_being_deleted(now)
            desired = replicas.commanded(now.desired)
            settings = now.record.settings.with_changes({"parallelism": parallelism})
            return settings, replace(desired, changed_at=desired.serial, resized_at=desired.serial)

        await self._command(change, f"Asked to rescale to {parallelism}.")

    async def trigger(self, run_in_doubt: int | None) -> RunView:
        name = self._stored.name
        raise ConflictError(f"{name} is a replica set, which has no schedule and no runs.")

    async def savepoint(self, *, wait: bool) -> SetSavepoint:
        async def pin(name: str) -> ReplicaCheckpoint:
            if driver := self._registry.find(name):
                number = (await savepoints.pin(driver, await savepoints.begin(driver))).number
            else:
                path = f"{PREFIX}/pipelines/{name}/savepoint"
                number = (await self._registry.relay.tell(name, path))["number"]
            return ReplicaCheckpoint(name=name, number=number)

        rows = await run_in_own_thread(find_replicas, self._folder.database, self._stored)
        names = [rows[each.id].name for each in self._stored.desired.staying if each.id in rows]
        return SetSavepoint(replicas=await asyncio.gather(*map(pin, names)))

    async def release_savepoint(self, number: int) -> KeptCheckpoint:
        raise one_replica_needed(self._stored)

    async def delete(self, *, force: bool, wait: bool) -> None:
        await self._pursue(Intent.FORCE_DELETE if force else Intent.DELETE)
        if wait:
            await self._until_deleted()

    async def _pursue(self, intent: Intent) -> None:
        def change(now: StoredPipeline) -> tuple[Settings, DesiredState]:
            desired = replicas.with_goal(replicas.commanded(now.desired), intent)
            if not desired.is_deleting:
                _check_not_being_deleted(now)
            if intent is Intent.DRAIN and now.desired.goal not in (Intent.RUN, Intent.DRAIN):
                raise ConflictError(
                    f"The pipeline {now.name} is stopped. Only a running pipeline can be drained."
                )
            return now.record.settings, desired

        await self._command(change, f"Asked to {intent}.")

    async def _until_deleted(self) -> None:
        stored, deadline = self._stored, time.monotonic() + REQUEST_SECONDS
        while time.monotonic() < deadline:
            now = await run_in_own_thread(self._folder.find, stored.name)
            if now is None or now.id != stored.id:
                return
            if now.desired.replicas and all(each.trouble for each in now.desired.replicas):
                first = now.desired.replicas[0]
                name = replica_name(now.name, first.index)
                raise ConflictError(f"The replica {name} was not deleted. {first.trouble}")
            await asyncio.sleep(_POLL_SECONDS)
        raise ConflictError(
            f"The replicas of {stored.name} have not all stopped, and will be deleted when they "
            "have. See its status, or delete it with --force."
        )

    async def _revise(
        self, changes: Mapping[str, Any], options: UpdateOptions, origin: str, count: int | None
    ) -> Effect:
        """Check new settings or a new number of replicas, and make them the desired state."""
        stored = self._stored
        before, earlier = stored.record.settings, stored.desired
        updating.check_version(stored.name, before.version, options)
        plan = changes.get("plan", before.plan)
        edit = await run_in_own_thread(assess, before.plan, plan, keep_state=options.keep_state)
        plan = edit.plan
        settings = before.with_changes({**changes, "plan": plan})
        if plan == before.plan:  # The earlier flags still hold for replicas that lack this plan.
            options = UpdateOptions(
                dry_run=options.dry_run,
                allow_state_loss=options.allow_state_loss or earlier.allow_state_loss,
                keep_state=options.keep_state or earlier.keep_state,
            )
        staying = len(stored.desired.staying)
        if count is not None:
            _check_not_being_deleted(stored)
        check_replicable(settings, count or max(staying, 1))
        edit = await run_in_own_thread(
            _assess_replicas, self._folder, stored, settings.plan, count, options
        )
        await self._check_sinks(settings.plan)
        changed = before.differences(settings)
        news = []
        if changed:
            version = before.version + 1
            settings = replace(settings, version=version, origin=origin, created_at=time.time())
            news.append(f"Rolling out version {settings.version}.")
        if count not in (None, staying):
            changed.append("replicas")
            news.append(f"Going from {staying} replicas to {count}.")

        def change(now: StoredPipeline) -> tuple[Settings, DesiredState]:
            seen = (now.record.settings, now.desired.goal, len(now.desired.staying))
            if seen != (before, earlier.goal, staying):
                raise ConflictError(f"Another command changed {now.name} meanwhile. Try again.")
            desired = replicas.commanded(now.desired)
            desired = replace(
                desired, allow_state_loss=options.allow_state_loss, keep_state=options.keep_state
            )
            if settings != before:
                resized_at = desired.serial if "parallelism" in changes else desired.resized_at
                desired = replace(desired, changed_at=desired.serial, resized_at=resized_at)
            return settings, replicas.with_count(desired, count or staying, _new_ids())

        if not options.dry_run:
            await self._command(change, " ".join(news))
        return Effect.of(edit, changed)

    async def _check_sinks(self, plan: Plan) -> None:
        """Check through one running replica that is here. Each checks again in its own turn."""
        for replica in self._stored.desired.staying:
            driver = self._registry.find(replica_name(self._stored.name, replica.index))
            if driver is not None and driver.state.status is Status.RUNNING:
                await checking.check_sinks(driver, plan_of_replica(plan, replica.index))
                break

    async def _command(self, change: Change, message: str) -> None:
        """Store a change to the desired state, log it, and wake this controller's reconciler."""
        stored = self._stored
        try:
            await run_in_own_thread(change_set, self._folder.database, stored.id, change)
        except FencedError:
            raise no_such_pipeline(stored.name, (), "on this server") from None
        if message:
            await self._reconciler.note(stored, message)
        self._reconciler.wake()


class ReplicaCommands(PipelineCommands):
    """Commands to a replica: a pipeline that refuses whatever would set it apart from its set."""

    def __init__(self, reconciler: Reconciler, name: str) -> None:
        super().__init__(reconciler.registry, name)
        self._reconciler = reconciler

    async def restart(self, *, force: bool) -> None:
        stored, replica = await self._membership()
        # One that ran while its set is stopped would never be stopped.
        if stored and replica and stored.desired.goal is not Intent.RUN and not replica.is_leaving:
            raise ConflictError(f"The set {stored.name} is stopped. Start it as a whole.")
        await super().restart(force=force)
        if stored and replica:  # The reconciler tries its failed action again.
            await self._reconciler.record(stored, replica.id, trouble=None)

    async def delete(self, *, force: bool, wait: bool) -> None:
        _, replica = await self._membership()
        if replica and not (force and replica.is_leaving):  # One that cannot drain may be given up.
            raise ConflictError(
                f"{self._name} is a replica. Remove it with "
                f"`update {set_of(self._name)} --replicas N`, or delete the whole set."
            )
        await super().delete(force=force, wait=wait)

    async def _driver_to_change(self) -> Driver:
        name = self._name
        raise ConflictError(f"{name} is a replica. Give this command to its set, {set_of(name)}.")

    def _view(self, snapshot: StatusSnapshot) -> FullStatus:
        return status_of_replica(snapshot, self._listening_hosts())

    async def _membership(self) -> tuple[StoredPipeline | None, Replica | None]:
        """The set's row, and this replica's entry in it. A stray replica has no entry."""
        driver, find = await self._driver(), self._registry.controller.folder.find
        stored = await run_in_own_thread(find, set_of(self._name) or "")
        return stored, stored.desired.find(driver.id) if stored and stored.desired_state else None

    def _listening_hosts(self) -> dict[str, str]:
        """By table, the host of the worker that reads it."""
        if not (self._found and isinstance(attempt := self._found.state.attempt, Execution)):
            return {}
        members = self._registry.controller.scheduler.members()
        hosts = {member.hello.worker: member.hello.host for member in members}
        readers = {t.spec.table.name: attempt.readers[name] for name, t in attempt.tables.items()}
        workers = {s.table: readers[s.table][s.subtask] for s in self._found.progress.splits()}
        return {table: hosts[worker] for table, worker in workers.items() if worker in hosts}


def one_replica_needed(replica_set: StoredPipeline) -> ConflictError:
    """The refusal of a request that only a single pipeline can answer."""
    return ConflictError(
        f"{replica_set.name} is a replica set, and each replica has checkpoints and state of its "
        f"own. Name one, as in {replica_name(replica_set.name, 0)}."
    )


def _new_ids() -> Iterator[str]:
    return iter(partial(secrets.token_hex, 5), None)


def _check_not_being_deleted(stored: StoredPipeline) -> None:
    if stored.desired.is_deleting:
        raise being_deleted(stored.name)


def _assess_replicas(
    folder: StateFolder,
    stored: StoredPipeline,
    plan: Plan,
    count: int | None,
    options: UpdateOptions,
) -> Edit:
    """Assess a plan against each replica that would take it, and merge the results. Blocks."""
    rows, edits = find_replicas(folder.database, stored), []
    for replica in stored.desired.replicas:
        row = rows.get(replica.id)
        is_leaving = replica.is_leaving or replica.index >= (count or replicas.MAX_REPLICAS)
        if row is None or (is_leaving and row.record.status is not Status.FAILED):
            continue
        own = plan_of_replica(plan, replica.index)
        if stored.desired.goal is Intent.RUN:
            _check_ports_are_free(row, own, rows)
        current = row.record.settings.plan
        before = own if own == current else _state_of(folder, row, stored.desired)
        edits.append(assess(before, own, keep_state=options.keep_state, current=current))
        updating.check_state_loss(row.name, edits[-1], options)
    if not edits:
        edits.append(assess(Manifest(plan=stored.record.settings.plan), plan))
    kinds = ("kept", "new", "dropped", "losses")
    lines = ([line for edit in edits for line in getattr(edit, kind)] for kind in kinds)
    kept, new, dropped, losses = (list(dict.fromkeys(each)) for each in lines)
    return Edit(plan, kept, new, dropped, losses)


def _state_of(folder: StateFolder, row: StoredPipeline, desired: DesiredState) -> Manifest | Plan:
    status, plan = row.record.status, row.record.settings.plan
    may_read = status not in TERMINAL_STATUSES or desired.goal is Intent.RUN
    if may_read and status is not Status.FAILED:
        return plan
    return folder.archive(row).read(row.latest) if row.latest else Manifest(plan=plan)


def _check_ports_are_free(
    row: StoredPipeline, plan: Plan, rows: Mapping[str, StoredPipeline]
) -> None:
    wanted = ports_of(plan) - ports_of(row.record.settings.plan)
    for other in rows.values():
        is_listening = other.id != row.id and other.record.status not in TERMINAL_STATUSES
        if wanted and is_listening and (taken := wanted & ports_of(other.record.settings.plan)):
            raise ConflictError(
                f"{row.name} would move to port {min(taken)} while {other.name} has it. Pick ports "
                "that the set does not use, or stop it first. Nothing was changed."
            )


def _no_backfill(stored: StoredPipeline) -> ConflictError:
    return ConflictError(
        f"The replica set {stored.name} cannot be backfilled: its replicas keep no history of the "
        "events that were posted to them."
    )
