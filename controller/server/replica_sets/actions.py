"""Carrying out one replica's reconcile action. Each step is safe to repeat after a takeover."""

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from tailrace.controller.driver.driver import Driver
from tailrace.controller.protocol.events import Restart, Start, Stop
from tailrace.controller.protocol.pipeline import Pipeline
from tailrace.controller.protocol.records import Intent, RowTotals, Status
from tailrace.controller.protocol.replicas import Action, Replica
from tailrace.controller.replicas.plans import plan_of_replica
from tailrace.controller.replicas.rejects import keep_rejects
from tailrace.controller.server.api.requests import REQUEST_SETTINGS, UpdateOptions
from tailrace.controller.server.pipelines import deletion, savepoints, updating
from tailrace.controller.server.pipelines.dispatch import drain, order, wait
from tailrace.controller.server.pipelines.registry import PipelineRegistry
from tailrace.controller.store.rows import StoredPipeline
from tailrace.dataflow.errors import ConflictError
from tailrace.dataflow.process.threads import run_in_own_thread

_POLL_SECONDS = 0.2
# A source may be handed its first barrier before it has tried to listen, but not its second.
_HEALTHY_CHECKPOINTS = 2
_VERSIONED = (*REQUEST_SETTINGS, "query", "variables", "version", "origin", "created_at")


class OutdatedError(Exception):
    """A later command has changed what the replica must do."""


@dataclass(frozen=True)
class ActionRunner:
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
        options = UpdateOptions(
            dry_run=False, allow_state_loss=desired.allow_state_loss, keep_state=desired.keep_state
        )
        await updating.adopt(self.driver, changes, options)

    async def _until_healthy(self) -> None:
        """Wait for checkpoints: a Running replica may still fail to listen or to commit."""
        driver, passed = self.driver, list[int]()
        while passed.count(driver.state.attempts_begun) < _HEALTHY_CHECKPOINTS:
            await self._until(lambda s: s.status is Status.RUNNING or s.intent is not Intent.RUN)
            self._check_not_failed()
            if driver.state.intent is not Intent.RUN:
                raise OutdatedError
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
                    f"It cannot be drained. {driver.state.error} Mend the cause and restart it, "
                    f"or give its events up with `delete {driver.name} --force`."
                )

    async def _until_stopped(self) -> None:
        await self._until(lambda state: state.is_terminal or state.intent is Intent.RUN)
        if not self.driver.state.is_terminal:  # A user has restarted it.
            raise OutdatedError

    async def _until(self, condition: Callable[[Pipeline], object]) -> None:
        while not await wait(self.driver, condition, _POLL_SECONDS):
            if not self.is_current():
                raise OutdatedError

    def _check_not_failed(self) -> None:
        if self.driver.state.has_failed:
            raise ConflictError(self.driver.state.error or "It has failed.")
