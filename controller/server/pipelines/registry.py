"""A server's pipelines by name: finding them, creating them and reading their status."""

import asyncio
import time
from collections.abc import Coroutine
from dataclasses import replace
from functools import partial

from tailrace.controller.checkpoints.state_folder import check_name, no_such_pipeline
from tailrace.controller.driver.driver import Driver
from tailrace.controller.listening import ListeningController
from tailrace.controller.protocol.events import Suspend
from tailrace.controller.protocol.instructions import Log
from tailrace.controller.protocol.records import TERMINAL_STATUSES, Record, Settings, Status
from tailrace.controller.protocol.replicas import set_of
from tailrace.controller.server.api.requests import Submission
from tailrace.controller.server.cluster.membership import Membership
from tailrace.controller.server.cluster.relay import Relay
from tailrace.controller.server.compilation.compiler import Compiler
from tailrace.controller.server.pipelines.dispatch import STORE_SECONDS, check_not_being_deleted
from tailrace.controller.store.rows import StoredPipeline
from tailrace.controller.views.status import StatusSnapshot
from tailrace.controller.workflows import check_workflow_names
from tailrace.dataflow.errors import ConflictError, MovedError
from tailrace.dataflow.failures import failure_of
from tailrace.dataflow.process.threads import run_in_own_thread, spawn

DEFAULT_MAX_RESTARTS = 20


class PipelineRegistry:
    """A server's pipelines by name, with the services that commands to them need."""

    def __init__(
        self,
        controller: ListeningController,
        membership: Membership,
        token: str,
        checkpoint_url: str | None,
    ) -> None:
        self.controller = controller
        self.membership = membership
        self.relay = Relay(membership, self.find, token)
        self.compiler = Compiler()
        self._folder = controller.folder
        self._checkpoint_url = checkpoint_url
        # Each submission sees the load that the one before it added.
        self._placing = asyncio.Lock()
        self._background: set[asyncio.Task[None]] = set()

    def all(self) -> list[Driver]:
        """The drivers of this controller's pipelines, ordered by name."""
        drivers = (each for each in self.controller.drivers.values() if not each.is_closed)
        return sorted(drivers, key=lambda driver: driver.name)

    def find(self, name: str) -> Driver | None:
        """The driver of a pipeline, if this controller has it."""
        drivers = self.controller.drivers.values()
        return next((each for each in drivers if each.name == name and not each.is_closed), None)

    async def driver(self, name: str) -> Driver:
        """The driver of a pipeline that should be this controller's. Raises MovedError if not."""
        if self.find(name) is None:
            await self.membership.sync()  # The database's answer to its submission was lost.
        if (driver := self.find(name)) is None:
            raise MovedError(name)
        return driver

    async def stored_snapshot(self, stored: StoredPipeline) -> StatusSnapshot:
        """The status of a pipeline whose controller does not answer, from the database."""
        store = self._folder.store(stored.id)
        return without_controller(await run_in_own_thread(StatusSnapshot.of, stored, store))

    async def stored(self, name: str) -> StoredPipeline:
        """The row of a pipeline or a replica set, whichever controller has it."""
        stored = await run_in_own_thread(self._folder.find, name)
        if stored is None or not stored.is_served:
            assignments = await run_in_own_thread(self.membership.cluster_store.assignments)
            known = {n for each in assignments for n in (each.name, set_of(each.name)) if n}
            raise no_such_pipeline(name, known, "on this server")
        return stored

    async def settings_for(self, submission: Submission) -> Settings:
        """Compile and check a submission, and return the settings of its first version."""
        check_name(submission.name)
        settings = Settings(
            await self.compiler.compile_pipeline(submission),
            **await self.compiler.seal(submission),
            checkpoint_url=self._checkpoint_url,
            max_restarts=DEFAULT_MAX_RESTARTS,
            origin="submit",
            created_at=time.time(),
        )
        settings = settings.with_changes(submission.changes())
        await run_in_own_thread(
            check_workflow_names, self._folder.database, submission.name, settings.plan
        )
        return settings

    async def create(self, name: str, pipeline_id: str, record: Record) -> StoredPipeline:
        """Store a new pipeline for the least loaded controller, which takes it at its next sync."""
        if (driver := self.find(name)) and driver.is_being_deleted:
            async with driver.locked():  # The name may be free in a moment.
                pass
        async with self._placing:
            await self.check_name_is_free(name)
            controller = await self.membership.least_loaded()
            store = self._folder.store(pipeline_id, owner="")
            create = partial(store.create, is_served=True, controller=controller)
            created = await run_in_own_thread(create, name, record)
        if controller == self.membership.id:
            await self.membership.sync()
        return created

    async def check_name_is_free(self, name: str) -> None:
        """Raise ConflictError if a pipeline or a replica set has the name."""
        if driver := self.find(name):
            check_not_being_deleted(driver)
        if (stored := await run_in_own_thread(self._folder.find, name)) is None:
            return
        if not stored.is_served:
            raise ConflictError(
                f"`tailrace run` keeps a pipeline named {name} in this server's state folder. "
                "Pick another name."
            )
        await self.membership.sync()
        raise ConflictError(f"There is already a pipeline named {name}. Use `update`.")

    def finish_in_background(
        self, driver: Driver, what: str, work: Coroutine[None, None, object]
    ) -> None:
        """Finish a request after its answer. A failure goes to the pipeline's errors."""

        async def finish() -> None:
            try:
                await work
            except Exception as error:
                if driver.id in self.controller.drivers:
                    driver.log(Log("error", f"The {what} failed. {failure_of(error).message}"))

        spawn(finish(), self._background)

    async def suspend(self) -> None:
        """Bring every pipeline to a checkpoint, for the next server to resume from."""
        self.membership.is_leaving = True
        drivers = self.all()
        for driver in drivers:
            driver.command(Suspend())
        for driver in drivers:
            await driver.until(lambda state: state.is_idle)
        if self._background:  # The next server would not know of them.
            await asyncio.wait(self._background, timeout=STORE_SECONDS)


def snapshot_of(driver: Driver) -> StatusSnapshot:
    """The status of a pipeline that this controller drives."""
    state, progress, now = driver.state, driver.progress, asyncio.get_running_loop().time()
    waiting_for = progress.obstacle(state, now) or progress.slowest_split()
    return StatusSnapshot(
        driver.id,
        driver.name,
        driver.controller,
        state.record,
        progress,
        waiting_for,
        driver.backfill_view(),
    )


def without_controller(snapshot: StatusSnapshot) -> StatusSnapshot:
    """Adjust a stored status for a controller that does not answer: it cannot be Running."""
    status = snapshot.record.status
    if status in TERMINAL_STATUSES:
        return snapshot
    is_unchanged = status in (Status.CREATED, Status.WAITING, Status.STOPPING)
    record = snapshot.record if is_unchanged else replace(snapshot.record, status=Status.RECOVERING)
    waiting_for = f"controller {snapshot.controller} to answer, or another to take its place"
    return replace(snapshot, record=record, waiting_for=waiting_for)
