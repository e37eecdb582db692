"""Commands to a replica set. Any controller checks one and stores it in the set's desired."""

import asyncio
import secrets
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from tailrace.controller.checkpoints.state_folder import no_such_pipeline
from tailrace.controller.edits.effects import Edit, assess
from tailrace.controller.protocol import replicas
from tailrace.controller.protocol.records import TERMINAL_STATUSES, Intent, Record, Settings, Status
from tailrace.controller.protocol.replicas import DesiredState
from tailrace.controller.replicas.plans import check_replicable, plan_of_replica, ports_of
from tailrace.controller.server.api.requests import Update, UpdateOptions
from tailrace.controller.server.commands import updating
from tailrace.controller.server.commands.dispatch import REQUEST_SECONDS, being_deleted
from tailrace.controller.server.commands.settings import differences, reconciled, settings_given
from tailrace.controller.server.commands.sink_checks import check_sinks
from tailrace.controller.server.replica_sets.reconciler import Reconciler
from tailrace.controller.store.finding import find_replicas
from tailrace.controller.store.pipelines import FencedError
from tailrace.controller.store.replica_sets import Change, change_set
from tailrace.controller.store.rows import StoredPipeline
from tailrace.dataflow.errors import ConflictError
from tailrace.dataflow.process.threads import run_in_own_thread
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.protos.plan_pb2 import Plan

if TYPE_CHECKING:
    from tailrace.controller.server.pipelines import Pipelines

_LOOK_SECONDS = 0.1


class ReplicaSets:
    def __init__(self, pipelines: "Pipelines") -> None:
        self.reconciler = Reconciler(pipelines)
        self._folder = pipelines.controller.folder
        self._compiler = pipelines.compiler
        self._find = pipelines.find

    async def create(self, name: str, settings: Settings, count: int) -> StoredPipeline:
        check_replicable(settings, count)
        desired = replicas.with_count(DesiredState(), count, _new_ids())
        create = self._folder.store(next(_new_ids()), owner="").create
        stored = await run_in_own_thread(
            partial(create, name, Record(settings), is_served=True, desired_state=desired)
        )
        self.reconciler.notice(stored)
        return stored

    async def update(self, stored: StoredPipeline, update: Update) -> updating.Outcome:
        settings, changes = stored.record.settings, settings_given(update)
        if script := updating.script_after(settings, update):
            changes |= await updating.compiled(script, self._compiler, settings.plan.inferred)
        return await self._revise(stored, changes, update, "update", update.replicas)

    async def rollback(
        self, stored: StoredPipeline, number: int, options: UpdateOptions
    ) -> updating.Outcome:
        store, settings = self._folder.store(stored.id), stored.record.settings
        earlier = await updating.version_of(stored.name, store, settings, number)
        changes = await updating.changes_to(earlier, self._compiler, earlier.plan.inferred)
        return await self._revise(stored, changes, options, f"rollback to {number}", None)

    async def pursue(self, stored: StoredPipeline, goal: Intent) -> None:
        def change(now: StoredPipeline) -> tuple[Settings, DesiredState]:
            desired = replicas.with_goal(replicas.commanded(now.desired), goal)
            if not desired.is_deleting:
                _check_not_being_deleted(now)
            if goal is Intent.DRAIN and now.desired.goal not in (Intent.RUN, Intent.DRAIN):
                raise ConflictError(
                    f"The pipeline {now.name} is stopped. Only a running pipeline can be drained."
                )
            return now.record.settings, desired

        await self._command(stored, change, f"Asked to {goal}.")

    async def restart(self, stored: StoredPipeline, *, force: bool) -> None:
        def change(now: StoredPipeline) -> tuple[Settings, DesiredState]:
            desired = replicas.commanded(now.desired)
            if desired.goal is Intent.RUN:
                desired = replace(
                    desired, changed_at=desired.serial, restarted_at=desired.serial, force=force
                )
            elif not desired.is_deleting:
                desired = replicas.with_goal(desired, Intent.RUN)
            return now.record.settings, desired

        await self._command(stored, change, "Asked to restart.")

    async def rescale(self, stored: StoredPipeline, parallelism: int) -> None:
        def change(now: StoredPipeline) -> tuple[Settings, DesiredState]:
            _check_not_being_deleted(now)
            desired = replicas.commanded(now.desired)
            settings = reconciled(now.record.settings, {"parallelism": parallelism})
            return settings, replace(desired, changed_at=desired.serial, resized_at=desired.serial)

        await self._command(stored, change, f"Asked to rescale to {parallelism}.")

    async def until_deleted(self, stored: StoredPipeline) -> None:
        deadline = time.monotonic() + REQUEST_SECONDS
        while time.monotonic() < deadline:
            now = await run_in_own_thread(partial(self._folder.find, stored.name))
            if now is None or now.id != stored.id:
                return
            if now.desired.replicas and all(each.trouble for each in now.desired.replicas):
                first = now.desired.replicas[0]
                name = replicas.replica_name(now.name, first.index)
                raise ConflictError(f"The replica {name} was not deleted. {first.trouble}")
            await asyncio.sleep(_LOOK_SECONDS)
        raise ConflictError(
            f"The replicas of {stored.name} have not all stopped, and will be deleted when they "
            "have. See its status, or delete it with --force."
        )

    async def check_restartable(self, name: str, pipeline_id: str) -> None:
        """Of any pipeline. A replica that does not run with its set would never be stopped."""
        if found := await self._replica(name, pipeline_id):
            stored, replica = found
            if stored.desired.goal is not Intent.RUN and not replica.is_leaving:
                raise ConflictError(f"The set {stored.name} is stopped. Start it as a whole.")

    async def forgive(self, name: str, pipeline_id: str) -> None:
        """A replica that a user has restarted tries its action again."""
        if found := await self._replica(name, pipeline_id):
            await self.reconciler.record(found[0], pipeline_id, trouble=None)

    async def check_deletable(self, name: str, pipeline_id: str, *, force: bool) -> None:
        """Of any pipeline. A replica that cannot be drained may be given up."""
        found = await self._replica(name, pipeline_id)
        if found and not (force and found[1].is_leaving):
            raise ConflictError(
                f"{name} is a replica. Remove it with `update {found[0].name} --replicas N`, "
                "or delete the whole set."
            )

    async def _replica(
        self, name: str, pipeline_id: str
    ) -> tuple[StoredPipeline, replicas.Replica] | None:
        if (set_name := replicas.set_of(name)) is None:
            return None
        stored = await run_in_own_thread(partial(self._folder.find, set_name))
        replica = (
            stored.desired_state.find(pipeline_id) if stored and stored.desired_state else None
        )
        return (stored, replica) if stored and replica else None

    async def _revise(
        self,
        stored: StoredPipeline,
        changes: Mapping[str, Any],
        options: UpdateOptions,
        origin: str,
        count: int | None,
    ) -> updating.Outcome:
        before, earlier = stored.record.settings, stored.desired
        plan = changes.get("plan", before.plan)
        compare = partial(assess, before.plan, plan, keep_state=options.keep_state)
        plan = (await run_in_own_thread(compare)).plan
        settings = reconciled(before, {**changes, "plan": plan})
        if plan == before.plan:  # What was agreed to holds for replicas that have yet to get it.
            options = UpdateOptions(
                dry_run=options.dry_run,
                allow_state_loss=options.allow_state_loss or earlier.allow_state_loss,
                keep_state=options.keep_state or earlier.keep_state,
            )
        staying = len(stored.desired.staying)
        if count is not None:
            _check_not_being_deleted(stored)
        check_replicable(settings, count or max(staying, 1))
        edit = await run_in_own_thread(partial(self._weigh, stored, settings.plan, count, options))
        await self._check_sinks(stored, settings.plan)
        changed = differences(before, settings)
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
            await self._command(stored, change, " ".join(news))
        return updating.Outcome(edit, changed)

    async def _check_sinks(self, stored: StoredPipeline, plan: Plan) -> None:
        """Through one running replica that this controller has. Each checks again in its turn."""
        for replica in stored.desired.staying:
            driver = self._find(replicas.replica_name(stored.name, replica.index))
            if driver is not None and driver.state.status is Status.RUNNING:
                await check_sinks(driver, plan_of_replica(plan, replica.index))
                break

    def _weigh(
        self, stored: StoredPipeline, plan: Plan, count: int | None, options: UpdateOptions
    ) -> Edit:
        """Against each replica that would take the plan, whatever version it has now."""
        rows, edits = find_replicas(self._folder.database, stored), []
        for replica in stored.desired.replicas:
            row = rows.get(replica.id)
            is_leaving = replica.is_leaving or replica.index >= (count or replicas.MAX_REPLICAS)
            if row is None or (is_leaving and row.record.status is not Status.FAILED):
                continue
            own = plan_of_replica(plan, replica.index)
            if stored.desired.goal is Intent.RUN:
                _check_ports_are_free(row, own, rows)
            before = own if own == row.record.settings.plan else self._state_of(row, stored.desired)
            edits.append(
                assess(before, own, keep_state=options.keep_state, current=row.record.settings.plan)
            )
            updating.check_state_loss(row.name, edits[-1], options)
        if not edits:
            edits.append(assess(Manifest(plan=stored.record.settings.plan), plan))
        kinds = ("kept", "new", "dropped", "losses")
        lines = ([line for edit in edits for line in getattr(edit, kind)] for kind in kinds)
        return Edit(plan, *(list(dict.fromkeys(each)) for each in lines))

    def _state_of(self, row: StoredPipeline, desired: DesiredState) -> Manifest | Plan:
        status, plan = row.record.status, row.record.settings.plan
        if status is not Status.FAILED and (
            status not in TERMINAL_STATUSES or desired.goal is Intent.RUN
        ):
            return plan
        return self._folder.archive(row).read(row.latest) if row.latest else Manifest(plan=plan)

    async def _command(self, stored: StoredPipeline, change: Change, news: str) -> None:
        try:
            await run_in_own_thread(partial(change_set, self._folder.database, stored.id, change))
        except FencedError:
            raise no_such_pipeline(stored.name, (), "on this server") from None
        if news:
            await self.reconciler.note(stored, news)
        self.reconciler.wake()


def _new_ids() -> Iterator[str]:
    return iter(partial(secrets.token_hex, 5), None)


def _check_not_being_deleted(stored: StoredPipeline) -> None:
    if stored.desired.is_deleting:
        raise being_deleted(stored.name)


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
