"""The loop in which a controller brings its replicas to their sets' desired states.

Each step of an action is safe to repeat after a takeover.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tailrace.controller.checkpoints.deletion import remove_leftovers
from tailrace.controller.driver.driver import Driver
from tailrace.controller.protocol import replicas
from tailrace.controller.protocol.events import Restart, Start, Stop
from tailrace.controller.protocol.instructions import Log
from tailrace.controller.protocol.ownership import Assignment
from tailrace.controller.protocol.pipeline import Pipeline
from tailrace.controller.protocol.records import Intent, Record, RowTotals, Status
from tailrace.controller.protocol.replicas import Action, DesiredState, Replica
from tailrace.controller.replicas.plans import plan_of_replica
from tailrace.controller.replicas.store import change_set, keep_rejects, revisions_of_sets
from tailrace.controller.server.api.requests import REQUEST_SETTINGS, UpdateOptions
from tailrace.controller.server.pipelines import deletion, savepoints, updating
from tailrace.controller.server.pipelines.dispatch import BACKGROUND_SECONDS, drain, order, wait
from tailrace.controller.server.pipelines.registry import PipelineRegistry
from tailrace.controller.store.pipelines import FencedError, SupersededError
from tailrace.controller.store.rows import LogEntry, StoredPipeline, UnreadableError
from tailrace.dataflow.errors import ConflictError, NotFoundError, RetryableError
from tailrace.dataflow.failures import failure_of
from tailrace.dataflow.process.threads import run_in_own_thread

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_RETRY_SECONDS = 1.0
_ACTION_POLL_SECONDS = 0.2
# A source may be handed its first barrier before it has tried to listen, but not its second.
_HEALTHY_CHECKPOINTS = 2
_VERSIONED = (
    *REQUEST_SETTINGS,
    "query",
    "variables",
    "includes",
    "version",
    "origin",
    "created_at",
)


class Reconciler:
    """Polls the replica sets, and starts the next action of each replica that is here."""

    def __init__(self, registry: PipelineRegistry) -> None:
        self.registry = registry
        self._membership = registry.membership
        self._folder = registry.controller.folder
        self._sets: dict[str, StoredPipeline] = {}
        self._actions: dict[Driver, asyncio.Task[None]] = {}
        self._woken = asyncio.Event()
        self._last_warning = ""

    def wake(self) -> None:
        """Reconcile now, without waiting for the next poll."""
        self._woken.set()

    def names(self) -> list[str]:
        """Return the names of the sets that it last saw, without asking the database."""
        return [stored.name for stored in self._sets.values()]

    def notice(self, created: StoredPipeline) -> None:
        """Learn of a set that was just created."""
        self._sets = {**self._sets, created.id: created}
        self.wake()

    async def run(self) -> None:
        """Reconcile until cancelled."""
        try:
            while True:
                self._woken.clear()
                try:
                    await self._reconcile()
                    may_change = bool(self._sets) or self._membership.is_shared
                except Exception as error:
                    self._warn(error)
                    may_change = True
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(
                        self._woken.wait(), _POLL_SECONDS if may_change else None
                    )
        finally:
            for action in self._actions.values():
                action.cancel()

    async def amend(
        self, stored: StoredPipeline, change: Callable[[DesiredState], DesiredState]
    ) -> None:
        """Change a set's desired state, without counting that as a command."""
        await run_in_own_thread(
            lambda: change_set(
                self._folder.database, stored.id, lambda s: (s.record.settings, change(s.desired))
            )
        )
        self.wake()

    async def record(self, stored: StoredPipeline, replica_id: str, **values: Any) -> None:
        """Store fields of a replica's entry."""
        await self.amend(stored, partial(_with_fields, replica_id, values))

    async def note(self, stored: StoredPipeline, message: str, level: str = "info") -> None:
        """Add a line to the set's own log."""
        logger.log(logging.getLevelNamesMapping()[level.upper()], "%s: %s", stored.name, message)
        entries = [LogEntry(time.time(), level, message)]
        await run_in_own_thread(self._folder.store(stored.id).write_log, entries)

    def _warn(self, error: Exception) -> None:
        if self._sets and (reason := failure_of(error).message) != self._last_warning:
            self._last_warning = reason
            logger.warning("Changes to replica sets are held up. %s", reason)

    async def _reconcile(self) -> None:
        # Before the sets are read, or a new replica could be taken for one that no set wants.
        drivers = [each for each in self.registry.all() if replicas.set_of(each.name)]
        # Likewise, or an action that has just ended could be begun again.
        self._actions = {d: task for d, task in self._actions.items() if not task.done()}
        known = self._sets
        found, unreadable = await run_in_own_thread(self._read_sets)
        self._sets = {id: each for id, each in self._sets.items() if id not in known} | found
        for driver in drivers:
            is_skipped = driver.is_closed or replicas.set_of(driver.name) in unreadable
            if not (driver in self._actions or is_skipped):
                self._begin_action(driver)
        unreconciled = [
            stored
            for stored in self._sets.values()
            if stored.desired.is_deleting
            or not all(map(stored.desired.is_reconciled, stored.desired.replicas))
        ]
        if not unreconciled:
            return
        rows = await run_in_own_thread(self._membership.cluster_store.assignments)
        fresh = {each.id for each in await self._membership.controllers() if each.is_fresh}
        statuses = {row.pipeline: row.status for row in rows if row.controller in fresh}
        for stored in unreconciled:
            with contextlib.suppress(FencedError, SupersededError):  # Another controller was first.
                await self._reconcile_set(stored, rows, statuses)

    def _read_sets(self) -> tuple[dict[str, StoredPipeline], set[str]]:
        """Return the sets by id, and the names of unreadable ones, whose replicas stay."""
        found, unreadable = {}, set()
        for set_id, revision in revisions_of_sets(self._folder.database).items():
            known = self._sets.get(set_id)
            try:
                is_known = known is not None and known.owner == revision
                found[set_id] = known if known and is_known else self._folder.store(set_id).read()
            except FencedError:
                pass
            except UnreadableError as error:
                unreadable.add(error.name)
        return found, unreadable

    async def _reconcile_set(
        self, stored: StoredPipeline, rows: list[Assignment], statuses: Mapping[str, Status]
    ) -> None:
        """Create replicas, grant turns and delete the set. Any controller may do these."""
        desired, ids, names = stored.desired, {r.pipeline for r in rows}, {r.name for r in rows}
        for replica in (each for each in desired.replicas if each.id not in ids):
            name = replicas.replica_name(stored.name, replica.index)
            if replica.is_leaving:
                await self.amend(stored, partial(_forget, replica.id))
            elif name not in names:
                await self._create(stored, replica, name)
        if desired.is_deleting and not desired.replicas:
            await run_in_own_thread(self._folder.store(stored.id, stored.owner).delete)
            remains = (stored.record.settings, self._folder.archive(stored), ())
            await run_in_own_thread(remove_leftovers, stored.name, stored.id, *remains)
        elif chosen := replicas.next_turn(desired, statuses):
            granted = replicas.with_turn(desired, chosen)
            await self.amend(stored, lambda now: granted if now == desired else now)

    async def _create(self, stored: StoredPipeline, replica: Replica, name: str) -> None:
        settings = stored.record.settings
        record = Record(replace(settings, plan=plan_of_replica(settings.plan, replica.index)))
        if stored.desired.goal is not Intent.RUN:
            record = replace(record, intent=Intent.STOP, status=Status.STOPPED)
        with contextlib.suppress(ConflictError):
            await self.registry.create(name, replica.id, record)
        self.wake()

    def _begin_action(self, driver: Driver) -> None:
        for stored in self._sets.values():
            if replica := stored.desired.find(driver.id):
                if action := stored.desired.action_of(replica):
                    work = self._carry_out(driver, stored, replica, action)
                    self._actions[driver] = asyncio.create_task(work)
                return
        self._actions[driver] = asyncio.create_task(self._remove_stray(driver))

    async def _carry_out(
        self, driver: Driver, stored: StoredPipeline, replica: Replica, action: Action
    ) -> None:
        def is_asked_by(desired: DesiredState) -> bool:
            now = desired.find(replica.id)
            return now is not None and (desired.serial, desired.action_of(now)) == (serial, action)

        def is_current() -> bool:
            return stored.id in self._sets and is_asked_by(self._sets[stored.id].desired)

        def with_trouble(reason: str, desired: DesiredState) -> DesiredState:
            if not is_asked_by(desired):
                return desired
            return _with_fields(replica.id, {"trouble": reason}, desired)

        serial, record = stored.desired.serial, partial(self.record, stored, replica.id)
        runner = _ActionRunner(self.registry, driver, stored, replica, is_current, record)
        try:
            try:
                await runner.run(action)
            except (_OutdatedError, RetryableError, SupersededError, NotFoundError):
                raise
            except Exception as error:
                reason = failure_of(error).message
                await self.amend(stored, partial(with_trouble, reason))
                await self.note(stored, f"{driver.name} blocks its replica set. {reason}", "error")
            else:
                if action is Action.LEAVE and not stored.desired.is_deleting:
                    await self.note(stored, f"{driver.name} is drained and deleted.")
        except _OutdatedError:
            pass
        except Exception as error:  # The database or storage is away, or the replica has moved.
            if not driver.is_closed:
                self._warn(error)
            await asyncio.sleep(_RETRY_SECONDS)
        self.wake()

    async def _remove_stray(self, driver: Driver) -> None:
        """Delete a replica that a slow controller made for an outdated desired state."""
        try:
            await deletion.stop_for_deletion(driver, force=False)
            await deletion.delete_once_stopped(
                self.registry.controller, driver, BACKGROUND_SECONDS, force=False
            )
        except Exception as error:
            if not driver.is_closed:
                reason = failure_of(error).message
                driver.log(Log("error", f"No set has this replica, but it remains. {reason}"))
                await driver.until(lambda _: False)


class _OutdatedError(Exception):
    """A later command has changed what the replica must do."""


@dataclass(frozen=True)
class _ActionRunner:
    """Carries out one reconcile action on a replica that this controller drives."""

    registry: PipelineRegistry
    driver: Driver
    replica_set: StoredPipeline
    replica: Replica
    is_current: Callable[[], bool]
    record: Callable[..., Awaitable[None]]
    """Stores fields of the replica."""

    async def run(self, action: Action) -> None:
        serial = self.replica_set.desired.serial
        match action:
            case Action.START_OR_STOP:
                await self._start_or_stop()
                await self.record(obeyed=serial)
            case Action.CHANGE:
                await self._change()
                await self.record(obeyed=serial, changed=serial)
            case Action.LEAVE:
                await self._leave()

    async def _start_or_stop(self) -> None:
        driver, intent = self.driver, self.replica_set.desired.goal
        if intent is Intent.RUN:
            await order(driver, Restart() if driver.state.has_failed else Start())
            await self._until_healthy()
        elif intent is not Intent.DRAIN or not driver.state.is_terminal:
            await order(driver, Stop(intent))
            await self._until_stopped()

    async def _change(self) -> None:
        driver, desired = self.driver, self.replica_set.desired
        wanted = self.replica_set.record.settings
        await self._adopt()
        is_resized = wanted.autoscale is None or self.replica.changed < desired.resized_at
        if is_resized:
            await updating.rescale(driver, wanted.parallelism)
        if desired.goal is Intent.RUN and self.replica.changed < desired.restarted_at:
            await order(driver, Restart(force=desired.force))
        await self._start_or_stop()
        self._check_not_failed()
        if wanted.autoscale is None and driver.state.settings.parallelism != wanted.parallelism:
            reasons = [each.message for each in driver.progress.errors]
            raise ConflictError(reasons[-1] if reasons else "It could not be rescaled.")

    async def _adopt(self) -> None:
        desired, wanted = self.replica_set.desired, self.replica_set.record.settings
        if self.driver.state.settings.version >= wanted.version:
            return
        changes = {name: getattr(wanted, name) for name in _VERSIONED}
        changes["plan"] = plan_of_replica(wanted.plan, self.replica.index)
        if wanted.autoscale is not None and self.replica.changed >= desired.resized_at:
            del changes["parallelism"]
        flags = {"allow_state_loss": desired.allow_state_loss, "keep_state": desired.keep_state}
        async with self.driver.locked():
            await updating.make_version(
                self.driver, changes, UpdateOptions(**flags), changes["origin"]
            )

    async def _until_healthy(self) -> None:
        """Wait for checkpoints: a Running replica may still fail to listen or to commit."""
        driver, passed = self.driver, list[int]()
        while passed.count(driver.state.attempts_begun) < _HEALTHY_CHECKPOINTS:
            await self._until(lambda s: s.status is Status.RUNNING or s.intent is not Intent.RUN)
            self._check_not_failed()
            if driver.state.intent is not Intent.RUN:
                raise _OutdatedError
            attempt = driver.state.attempts_begun
            with contextlib.suppress(ConflictError):  # It is no longer running.
                first = await savepoints.begin(driver)
                await self._until(partial(savepoints.is_over, driver, first))
                if first is not None and savepoints.is_taken(driver, first):
                    passed = [*passed[-_HEALTHY_CHECKPOINTS:], attempt]

    async def _leave(self) -> None:
        driver, desired = self.driver, self.replica_set.desired
        force = desired.goal is Intent.FORCE_DELETE
        if not (force or driver.is_being_deleted):
            if driver.state.has_failed:  # An update may be what lets it drain.
                await self._adopt()
            await self._drain()
        await deletion.stop_for_deletion(driver, force=force)
        await self._until_stopped()
        if not (desired.is_deleting or driver.is_being_deleted):
            folder = self.registry.controller.folder
            await run_in_own_thread(keep_rejects, folder, self.replica_set, driver.id)
            await self.record(rows=RowTotals.of(driver.progress.counts()))
        await deletion.delete_once_stopped(self.registry.controller, driver, force=force)

    async def _drain(self) -> None:
        """Drain a replica. A set that lives on wants even a stopped replica's open windows."""
        driver, desired = self.driver, self.replica_set.desired
        is_running = driver.state.status is Status.RUNNING or driver.state.is_opening
        has_windows = driver.progress.has_read() and not desired.is_deleting
        if is_running or has_windows or await deletion.has_unread_events(driver):
            await drain(driver)
            await self._until_stopped()
            if driver.state.has_failed:
                raise ConflictError(
                    f"It cannot be drained. {driver.state.error} Fix the cause and restart it, "
                    f"or give its events up with `delete {driver.name} --force`."
                )

    async def _until_stopped(self) -> None:
        await self._until(lambda state: state.is_terminal or state.intent is Intent.RUN)
        if not self.driver.state.is_terminal:  # A user has restarted it.
            raise _OutdatedError

    async def _until(self, condition: Callable[[Pipeline], object]) -> None:
        while not await wait(self.driver, condition, _ACTION_POLL_SECONDS):
            if not self.is_current():
                raise _OutdatedError

    def _check_not_failed(self) -> None:
        if self.driver.state.has_failed:
            raise ConflictError(self.driver.state.error or "It has failed.")


def _with_fields(replica_id: str, values: Mapping[str, Any], desired: DesiredState) -> DesiredState:
    replica = desired.find(replica_id)
    return replicas.with_replica(desired, replace(replica, **values)) if replica else desired


def _forget(replica_id: str, desired: DesiredState) -> DesiredState:
    return replicas.without(desired, replica) if (replica := desired.find(replica_id)) else desired
