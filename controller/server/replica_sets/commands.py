"""Commands to a replica set. Any controller checks one and stores it in the set's wish."""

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
from tailrace.controller.protocol.records import AT_REST, Record, Settings, Status
from tailrace.controller.protocol.replicas import Goal, Wish
from tailrace.controller.replicas.plans import check_replicable, plan_of_replica, ports_of
from tailrace.controller.server.api.requests import Consent, Update
from tailrace.controller.server.commands import updating
from tailrace.controller.server.commands.dispatch import REQUEST_SECONDS, being_deleted
from tailrace.controller.server.commands.settings import differences, reconciled, settings_given
from tailrace.controller.server.commands.sink_checks import check_sinks
from tailrace.controller.server.replica_sets.reconciler import Follower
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
        self.follower = Follower(pipelines)
        self._folder = pipelines.controller.folder
        self._compiler = pipelines.compiler
        self._find = pipelines.find

    async def create(self, name: str, settings: Settings, count: int) -> StoredPipeline:
        check_replicable(settings, count)
        wish = replicas.with_count(Wish(), count, _new_ids())
        create = self._folder.store(next(_new_ids()), owner="").create
        stored = await run_in_own_thread(
            partial(create, name, Record(settings), is_served=True, wish=wish)
        )
        self.follower.notice(stored)
        return stored

    async def update(self, stored: StoredPipeline, update: Update) -> updating.Outcome:
        settings, changes = stored.record.settings, settings_given(update)
        if script := updating.script_after(settings, update):
            changes |= await updating.compiled(script, self._compiler, settings.plan.inferred)
        return await self._revise(stored, changes, update, "update", update.replicas)

    async def rollback(
        self, stored: StoredPipeline, number: int, consent: Consent
    ) -> updating.Outcome:
        store, settings = self._folder.store(stored.id), stored.record.settings
        earlier = await updating.version_of(stored.name, store, settings, number)
        changes = await updating.changes_to(earlier, self._compiler, earlier.plan.inferred)
        return await self._revise(stored, changes, consent, f"rollback to {number}", None)

    async def pursue(self, stored: StoredPipeline, goal: Goal) -> None:
        def change(now: StoredPipeline) -> tuple[Settings, Wish]:
            wish = replicas.with_goal(replicas.commanded(now.wished), goal)
            if not wish.is_deleting:
                _check_not_being_deleted(now)
            if goal is Goal.DRAIN and now.wished.goal not in (Goal.RUN, Goal.DRAIN):
                raise ConflictError(
                    f"The pipeline {now.name} is stopped. Only a running pipeline can be drained."
                )
            return now.record.settings, wish

        await self._command(stored, change, f"Asked to {goal}.")

    async def restart(self, stored: StoredPipeline, *, force: bool) -> None:
        def change(now: StoredPipeline) -> tuple[Settings, Wish]:
            wish = replicas.commanded(now.wished)
            if wish.goal is Goal.RUN:
                wish = replace(wish, changed_at=wish.serial, restarted_at=wish.serial, force=force)
            elif not wish.is_deleting:
                wish = replicas.with_goal(wish, Goal.RUN)
            return now.record.settings, wish

        await self._command(stored, change, "Asked to restart.")

    async def rescale(self, stored: StoredPipeline, parallelism: int) -> None:
        def change(now: StoredPipeline) -> tuple[Settings, Wish]:
            _check_not_being_deleted(now)
            wish = replicas.commanded(now.wished)
            settings = reconciled(now.record.settings, {"parallelism": parallelism})
            return settings, replace(wish, changed_at=wish.serial, resized_at=wish.serial)

        await self._command(stored, change, f"Asked to rescale to {parallelism}.")

    async def until_deleted(self, stored: StoredPipeline) -> None:
        deadline = time.monotonic() + REQUEST_SECONDS
        while time.monotonic() < deadline:
            now = await run_in_own_thread(partial(self._folder.find, stored.name))
            if now is None or now.id != stored.id:
                return
            if now.wished.replicas and all(each.trouble for each in now.wished.replicas):
                first = now.wished.replicas[0]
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
            if stored.wished.goal is not Goal.RUN and not replica.is_leaving:
                raise ConflictError(f"The set {stored.name} is stopped. Start it as a whole.")

    async def forgive(self, name: str, pipeline_id: str) -> None:
        """A replica that a user has restarted tries its duty again."""
        if found := await self._replica(name, pipeline_id):
            await self.follower.record(found[0], pipeline_id, trouble=None)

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
        replica = stored.wish.find(pipeline_id) if stored and stored.wish else None
        return (stored, replica) if stored and replica else None

    async def _revise(
        self,
        stored: StoredPipeline,
        changes: Mapping[str, Any],
        consent: Consent,
        origin: str,
        count: int | None,
    ) -> updating.Outcome:
        before, earlier = stored.record.settings, stored.wished
        plan = changes.get("plan", before.plan)
        compare = partial(assess, before.plan, plan, keep_state=consent.keep_state)
        plan = (await run_in_own_thread(compare)).plan
        settings = reconciled(before, {**changes, "plan": plan})
        if plan == before.plan:  # What was agreed to holds for replicas that have yet to get it.
            consent = Consent(
                dry_run=consent.dry_run,
                allow_state_loss=consent.allow_state_loss or earlier.allow_state_loss,
                keep_state=consent.keep_state or earlier.keep_state,
            )
        staying = len(stored.wished.staying)
        if count is not None:
            _check_not_being_deleted(stored)
        check_replicable(settings, count or max(staying, 1))
        edit = await run_in_own_thread(partial(self._weigh, stored, settings.plan, count, consent))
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

        def change(now: StoredPipeline) -> tuple[Settings, Wish]:
            seen = (now.record.settings, now.wished.goal, len(now.wished.staying))
            if seen != (before, earlier.goal, staying):
                raise ConflictError(f"Another command changed {now.name} meanwhile. Try again.")
            wish = replicas.commanded(now.wished)
            wish = replace(
                wish, allow_state_loss=consent.allow_state_loss, keep_state=consent.keep_state
            )
            if settings != before:
                resized_at = wish.serial if "parallelism" in changes else wish.resized_at
                wish = replace(wish, changed_at=wish.serial, resized_at=resized_at)
            return settings, replicas.with_count(wish, count or staying, _new_ids())

        if not consent.dry_run:
            await self._command(stored, change, " ".join(news))
        return updating.Outcome(edit, changed)

    async def _check_sinks(self, stored: StoredPipeline, plan: Plan) -> None:
        """Through one running replica that this controller has. Each checks again in its turn."""
        for replica in stored.wished.staying:
            driver = self._find(replicas.replica_name(stored.name, replica.index))
            if driver is not None and driver.state.status is Status.RUNNING:
                await check_sinks(driver, plan_of_replica(plan, replica.index))
                break

    def _weigh(
        self, stored: StoredPipeline, plan: Plan, count: int | None, consent: Consent
    ) -> Edit:
        """Against each replica that would take the plan, whatever version it has now."""
        rows, edits = find_replicas(self._folder.database, stored), []
        for replica in stored.wished.replicas:
            row = rows.get(replica.id)
            is_leaving = replica.is_leaving or replica.index >= (count or replicas.MAX_REPLICAS)
            if row is None or (is_leaving and row.record.status is not Status.FAILED):
                continue
            own = plan_of_replica(plan, replica.index)
            if stored.wished.goal is Goal.RUN:
                _check_ports_are_free(row, own, rows)
            before = own if own == row.record.settings.plan else self._state_of(row, stored.wished)
            edits.append(
                assess(before, own, keep_state=consent.keep_state, current=row.record.settings.plan)
            )
            updating.check_consent(row.name, edits[-1], consent)
        if not edits:
            edits.append(assess(Manifest(plan=stored.record.settings.plan), plan))
        kinds = ("kept", "new", "dropped", "losses")
        lines = ([line for edit in edits for line in getattr(edit, kind)] for kind in kinds)
        return Edit(plan, *(list(dict.fromkeys(each)) for each in lines))

    def _state_of(self, row: StoredPipeline, wish: Wish) -> Manifest | Plan:
        status, plan = row.record.status, row.record.settings.plan
        if status is not Status.FAILED and (status not in AT_REST or wish.goal is Goal.RUN):
            return plan
        return self._folder.archive(row).read(row.latest) if row.latest else Manifest(plan=plan)

    async def _command(self, stored: StoredPipeline, change: Change, news: str) -> None:
        try:
            await run_in_own_thread(partial(change_set, self._folder.database, stored.id, change))
        except FencedError:
            raise no_such_pipeline(stored.name, (), "on this server") from None
        if news:
            await self.follower.note(stored, news)
        self.follower.wake()


def _new_ids() -> Iterator[str]:
    return iter(partial(secrets.token_hex, 5), None)


def _check_not_being_deleted(stored: StoredPipeline) -> None:
    if stored.wished.is_deleting:
        raise being_deleted(stored.name)


def _check_ports_are_free(
    row: StoredPipeline, plan: Plan, rows: Mapping[str, StoredPipeline]
) -> None:
    wanted = ports_of(plan) - ports_of(row.record.settings.plan)
    for other in rows.values():
        is_listening = other.id != row.id and other.record.status not in AT_REST
        if wanted and is_listening and (taken := wanted & ports_of(other.record.settings.plan)):
            raise ConflictError(
                f"{row.name} would move to port {min(taken)} while {other.name} has it. Pick ports "
                "that the set does not use, or stop it first. Nothing was changed."
            )
