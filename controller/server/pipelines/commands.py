"""The command interface behind the REST routes, and its implementation for one pipeline."""

from functools import partial
from typing import Protocol

from tailrace.controller.driver.driver import Driver
from tailrace.controller.protocol.events import Restart, Start, Stop, Trigger
from tailrace.controller.protocol.records import Intent
from tailrace.controller.server.api import PREFIX
from tailrace.controller.server.api.requests import (
    RebuildRequest,
    RollbackRequest,
    StartRequest,
    Update,
)
from tailrace.controller.server.pipelines import deletion, dispatch, savepoints, updating
from tailrace.controller.server.pipelines.registry import PipelineRegistry, snapshot_of
from tailrace.controller.server.pipelines.updating import Effect
from tailrace.controller.store.loads import note_stop_by_user
from tailrace.controller.store.rows import StoredPipeline
from tailrace.controller.views.history import KeptCheckpoint, RunView, SetSavepoint
from tailrace.controller.views.status import FullStatus, StatusSnapshot
from tailrace.dataflow.process.threads import run_in_own_thread


class Commands(Protocol):
    """What a user can tell a pipeline or a replica set to do. One is made for each request.

    A command returns once it is stored, so that a restarted server would pursue it too. One that
    does not apply raises ConflictError.
    """

    async def status(self) -> FullStatus:
        """Return the current status."""

    async def update(self, update: Update) -> Effect:
        """Make a new version, with another script or other settings."""

    async def rollback(self, request: RollbackRequest) -> Effect:
        """Make a new version from an earlier one."""

    async def rebuild(self, request: RebuildRequest) -> Effect:
        """Backfill all the state with unchanged SQL, as a new version."""

    async def cancel_backfill(self) -> None:
        """Give up the backfill that is under way."""

    async def stop(self, intent: Intent) -> None:
        """Stop, in the way that the intent says."""

    async def start(self, request: StartRequest) -> list[str]:
        """Resume, or rewind. Return notes on what the sinks will see again."""

    async def restart(self, *, force: bool) -> None:
        """Begin a new attempt, after a last checkpoint unless forced."""

    async def rescale(self, parallelism: int) -> None:
        """Change the parallelism."""

    async def trigger(self, run_in_doubt: int | None) -> RunView:
        """Start a scheduled run. A repeated request names the run that it may have started."""

    async def savepoint(self, *, wait: bool) -> KeptCheckpoint | SetSavepoint | None:
        """Take a checkpoint and pin it. None if it is still being taken."""

    async def release_savepoint(self, number: int) -> KeptCheckpoint:
        """Unpin a checkpoint."""

    async def delete(self, *, force: bool, wait: bool) -> None:
        """Stop, and then delete all that is stored."""


class PipelineCommands(Commands):
    """Commands to one pipeline, through its driver. Only `status` works on another controller."""

    def __init__(self, registry: PipelineRegistry, name: str) -> None:
        self._registry = registry
        self._name = name
        self._found = registry.find(name)

    async def status(self) -> FullStatus:
        if self._found:
            return self._view(snapshot_of(self._found))
        stored = await self._registry.stored(self._name)
        return self._view(await self._registry.stored_snapshot(stored))

    async def status_from_owner(self, row: StoredPipeline) -> FullStatus:
        """Ask the controller that the row names, for a request that was not relayed to it."""
        if self._found and row.owner in ("", self._found.owner):
            return await self.status()
        relay, path = self._registry.relay, f"{PREFIX}/pipelines/{row.name}"
        for controller in await self._registry.membership.controllers():
            if controller.id == row.controller and (status := await relay.ask(controller, path)):
                return FullStatus(**status)
        return self._view(await self._registry.stored_snapshot(row))

    async def update(self, update: Update) -> Effect:
        driver = await self._driver_to_change()
        return await updating.update(driver, update, self._registry.compiler)

    async def rollback(self, request: RollbackRequest) -> Effect:
        driver = await self._driver_to_change()
        return await updating.rollback(driver, request, self._registry.compiler)

    async def rebuild(self, request: RebuildRequest) -> Effect:
        driver = await self._driver_to_change()
        return await updating.rebuild(driver, request, self._registry.compiler)

    async def cancel_backfill(self) -> None:
        await updating.cancel_backfill(await self._driver_to_change())

    async def stop(self, intent: Intent) -> None:
        driver = await self._driver_to_change()
        await dispatch.order(driver, Stop(intent))
        await run_in_own_thread(note_stop_by_user, driver.store.database, self._name)

    async def start(self, request: StartRequest) -> list[str]:
        driver, number = await self._driver_to_change(), request.from_checkpoint
        if number is None:
            await dispatch.order(driver, Start())
            return []
        return await savepoints.rewind(driver, number, allow_state_loss=request.allow_state_loss)

    async def restart(self, *, force: bool) -> None:
        await dispatch.order(await self._driver(), Restart(force=force))

    async def rescale(self, parallelism: int) -> None:
        await updating.rescale(await self._driver_to_change(), parallelism)

    async def trigger(self, run_in_doubt: int | None) -> RunView:
        driver = await self._driver_to_change()
        if run_in_doubt and run_in_doubt < driver.state.runs.next_id:
            runs = await run_in_own_thread(RunView.all, snapshot_of(driver), driver.store)
            if begun := next((run for run in runs if run.id == run_in_doubt), None):
                return begun
        dispatch.give(driver, Trigger())
        run = RunView.current(snapshot_of(driver))[-1]
        await dispatch.until_stored(driver)
        return run

    async def savepoint(self, *, wait: bool) -> KeptCheckpoint | None:
        driver = await self._driver()
        first = await savepoints.begin(driver)
        if wait or first is None:  # There is nothing to wait for.
            return KeptCheckpoint.of(await savepoints.pin(driver, first))
        pinning = savepoints.pin(driver, first, dispatch.BACKGROUND_SECONDS)
        self._registry.finish_in_background(driver, "savepoint", pinning)
        return None

    async def release_savepoint(self, number: int) -> KeptCheckpoint:
        return KeptCheckpoint.of(await savepoints.release(await self._driver(), number))

    async def delete(self, *, force: bool, wait: bool) -> None:
        driver = await self._driver()
        await deletion.stop_for_deletion(driver, force=force)
        delete = partial(deletion.delete_once_stopped, self._registry.controller, driver)
        if wait:
            await delete(force=force)
        else:
            self._registry.finish_in_background(
                driver, "delete", delete(dispatch.BACKGROUND_SECONDS, force=force)
            )

    async def _driver(self) -> Driver:
        self._found = self._found or await self._registry.driver(self._name)
        return self._found

    async def _driver_to_change(self) -> Driver:
        """The driver, for a command that changes what should run. A replica refuses those."""
        return await self._driver()

    def _view(self, snapshot: StatusSnapshot) -> FullStatus:
        return FullStatus.of(snapshot)
