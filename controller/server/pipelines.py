"""A server's pipelines by name: finding, submitting and deleting them."""

import asyncio
import secrets
import time
from collections.abc import Coroutine
from functools import partial

from tailrace.controller.checkpoints.deletion import (
    count_unread_events,
    push_sources_of,
    refuse_held_back_rows,
    refuse_unread_events,
    remove_remains,
)
from tailrace.controller.checkpoints.state_folder import check_name, no_such_pipeline
from tailrace.controller.controller import Controller
from tailrace.controller.driver.driver import Driver
from tailrace.controller.protocol.events import Reconfigure, Stop, Suspend
from tailrace.controller.protocol.instructions import Log
from tailrace.controller.protocol.records import Intent, Record, Settings, Status
from tailrace.controller.protocol.replicas import replica_name, set_of
from tailrace.controller.server.api.requests import Submission
from tailrace.controller.server.cluster.membership import Membership
from tailrace.controller.server.commands.dispatch import (
    REQUEST_SECONDS,
    STORE_SECONDS,
    check_not_being_deleted,
    drain,
    order,
    wait,
)
from tailrace.controller.server.commands.settings import reconciled, settings_given
from tailrace.controller.server.compilation.compiler import Compiler
from tailrace.controller.server.replica_sets.commands import ReplicaSets
from tailrace.controller.store.rows import StoredPipeline
from tailrace.controller.workflows import check_workflow_names
from tailrace.dataflow.errors import ConflictError, MovedError
from tailrace.dataflow.failures import failure_of
from tailrace.dataflow.process.threads import run_in_own_thread, spawn

DEFAULT_MAX_RESTARTS = 20

_AT_WORK = (Status.RUNNING, Status.RESTARTING, Status.RESCALING)


class Pipelines:
    def __init__(
        self, controller: Controller, membership: Membership, checkpoint_url: str | None
    ) -> None:
        self.controller = controller
        self.membership = membership
        self.compiler = Compiler()
        self._folder = controller.folder
        self._checkpoint_url = checkpoint_url
        # Each submission sees the load that the one before it added.
        self._placing = asyncio.Lock()
        self._unattended: set[asyncio.Task[None]] = set()
        self.sets = ReplicaSets(self)

    def all(self) -> list[Driver]:
        """Those that this controller has."""
        drivers = (each for each in self.controller.drivers.values() if not each.is_closed)
        return sorted(drivers, key=lambda driver: driver.name)

    def find(self, name: str) -> Driver | None:
        drivers = self.controller.drivers.values()
        return next((each for each in drivers if each.name == name and not each.is_closed), None)

    async def named(self, name: str) -> Driver:
        found = await self.target(name)
        if isinstance(found, StoredPipeline):
            raise one_replica_needed(found)
        return found

    async def target(self, name: str) -> Driver | StoredPipeline:
        """A pipeline's driver, or a replica set, which has none."""
        if self.find(name) is None:
            if (stored := await self.stored(name)).desired_state is not None:
                return stored
            await self.membership.sync()  # The database's answer to its submission was lost.
        if (driver := self.find(name)) is None:
            raise MovedError(name)
        return driver

    async def stored(self, name: str) -> StoredPipeline:
        """Whichever controller has it."""
        stored = await run_in_own_thread(partial(self._folder.find, name))
        if stored is None or not stored.is_served:
            assignments = await run_in_own_thread(self.membership.roster.assignments)
            known = {n for each in assignments for n in (each.name, set_of(each.name)) if n}
            raise no_such_pipeline(name, known, "on this server")
        return stored

    async def submit(self, submission: Submission) -> StoredPipeline:
        check_name(submission.name)
        settings = Settings(
            await self.compiler.compile_pipeline(submission),
            **await self.compiler.seal(submission),
            checkpoint_url=self._checkpoint_url,
            max_restarts=DEFAULT_MAX_RESTARTS,
            origin="submit",
            created_at=time.time(),
        )
        settings = reconciled(settings, settings_given(submission))
        check = partial(check_workflow_names, self._folder.database, submission.name, settings.plan)
        await run_in_own_thread(check)
        if submission.replicas is None:
            return await self.create(submission.name, settings)
        await self._check_free(submission.name)
        return await self.sets.create(submission.name, settings, submission.replicas)

    async def create(self, name: str, settings: Settings) -> StoredPipeline:
        return await self.place(name, secrets.token_hex(5), Record(settings))

    async def place(self, name: str, pipeline_id: str, record: Record) -> StoredPipeline:
        """For the least loaded controller, which takes it when it next looks or is asked."""
        if (driver := self.find(name)) and driver.is_being_deleted:
            async with driver.locked():  # The name may be free in a moment.
                pass
        async with self._placing:
            await self._check_free(name)
            controller = await self.membership.least_loaded()
            store = self._folder.store(pipeline_id, owner="")
            create = partial(store.create, is_served=True, controller=controller)
            created = await run_in_own_thread(partial(create, name, record))
        if controller == self.membership.id:
            await self.membership.sync()
        return created

    async def _check_free(self, name: str) -> None:
        if driver := self.find(name):
            check_not_being_deleted(driver)
        if (stored := await run_in_own_thread(partial(self._folder.find, name))) is None:
            return
        if not stored.is_served:
            raise ConflictError(
                f"`tailrace run` keeps a pipeline named {name} in this server's state folder. "
                "Pick another name."
            )
        await self.membership.sync()
        raise ConflictError(f"There is already a pipeline named {name}. Use `update`.")

    async def rescale(self, driver: Driver, parallelism: int) -> None:
        settings = reconciled(driver.state.settings, {"parallelism": parallelism})
        await order(driver, Reconfigure(settings))

    def carry_on(self, driver: Driver, what: str, work: Coroutine[None, None, object]) -> None:
        """Finish a request after its answer. A failure goes to the pipeline's errors."""

        async def finish() -> None:
            try:
                await work
            except Exception as error:
                if driver.id in self.controller.drivers:
                    driver.log(Log("error", f"The {what} failed. {failure_of(error).message}"))

        spawn(finish(), self._unattended)

    async def stop_for_deletion(self, driver: Driver, *, force: bool) -> None:
        if driver.is_being_deleted:
            return
        if not force and await self._may_hold_events(driver):
            await drain(driver)
        else:
            await order(driver, Stop(Intent.FORCE_DELETE if force else Intent.DELETE))

    async def _may_hold_events(self, driver: Driver) -> bool:
        """Ones that it has acknowledged, and that only a drain reads to the last."""
        push_sources = await run_in_own_thread(partial(push_sources_of, driver.state.settings.plan))
        state = driver.state
        if state.terminal_status is Status.FAILED or not push_sources:
            return False
        if state.status in _AT_WORK or state.intent is Intent.DRAIN:
            return True
        count = partial(count_unread_events, state.settings, driver.storage, driver.store)
        return bool(await run_in_own_thread(count))

    async def delete_once_stopped(
        self, driver: Driver, seconds: float = REQUEST_SECONDS, *, force: bool
    ) -> None:
        await wait(driver, lambda s: s.is_terminal or s.intent is Intent.RUN, seconds)
        async with driver.locked():
            kept = await run_in_own_thread(driver.store.checkpoints)
            self._check_deletable(driver, force=force)
            if not force:
                check = partial(refuse_held_back_rows, driver.name, driver.storage, kept)
                await run_in_own_thread(check)
                if not driver.is_being_deleted:
                    held = (driver.name, driver.state.settings, driver.storage, driver.store)
                    await run_in_own_thread(partial(refuse_unread_events, *held))
                self._check_deletable(driver, force=force)
            await driver.delete_rows(STORE_SECONDS)
            # Last, so that a pipeline whose row may remain is listed, and can be deleted again.
            self.controller.remove(driver)
        remains = (driver.name, driver.id, driver.state.settings, driver.storage, kept)
        await run_in_own_thread(partial(remove_remains, *remains))

    def _check_deletable(self, driver: Driver, *, force: bool) -> None:
        if driver.id not in self.controller.drivers:  # Another request has deleted it.
            raise no_such_pipeline(driver.name, (), "on this server")
        state = driver.state
        if not state.is_terminal:
            raise ConflictError(
                f"The pipeline {driver.name} has not stopped, but is {state.status}. "
                "Try again, or delete it with --force."
            )
        if state.has_pending_commit and not (force or driver.is_being_deleted):
            raise ConflictError(
                f"The last checkpoint of {driver.name} is not committed to its sinks: "
                f"{state.error or 'no worker is free to do so.'} "
                "Try again, or give those rows up with --force."
            )

    async def suspend(self) -> None:
        """Bring every pipeline to a checkpoint, for the next server to resume from."""
        self.membership.is_leaving = True
        drivers = self.all()
        for driver in drivers:
            driver.command(Suspend())
        for driver in drivers:
            await driver.until(lambda state: state.attempt is None and not state.saving.in_flight)
        if self._unattended:  # The next server would not know of them.
            await asyncio.wait(self._unattended, timeout=STORE_SECONDS)


def one_replica_needed(replica_set: StoredPipeline) -> ConflictError:
    return ConflictError(
        f"{replica_set.name} is a replica set, and each replica has checkpoints and state of its "
        f"own. Name one, as in {replica_name(replica_set.name, 0)}."
    )
