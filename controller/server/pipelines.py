"""A server's pipelines by name: submitting, changing and deleting them."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Callable, Coroutine
from dataclasses import replace
from functools import partial

from tailrace.controller.controller import Controller
from tailrace.controller.deletion import refuse_held_back_rows, remove_remains
from tailrace.controller.driver import Driver
from tailrace.controller.edits import describe_losses, live_state_losses, state_losses
from tailrace.controller.progress import KEPT_ERRORS
from tailrace.controller.protocol.events import Command, Reconfigure, Stop, StopMode, Suspend
from tailrace.controller.protocol.instructions import Log
from tailrace.controller.protocol.pipeline import Pipeline
from tailrace.controller.protocol.records import Intent, Record, Settings
from tailrace.controller.server.compiling import Compiler
from tailrace.controller.server.requests import Script, Submission, UdfFile, Update
from tailrace.controller.state_folder import check_name, no_such_pipeline
from tailrace.controller.store.pipelines import find_pipelines
from tailrace.controller.threads import run_in_own_thread
from tailrace.dataflow.errors import ConflictError, RetryableError
from tailrace.dataflow.failures import failure_of
from tailrace.protos.plan_pb2 import Plan

logger = logging.getLogger(__name__)

DEFAULT_MAX_RESTARTS = 20
# How long a request waits for a pipeline to do something.
REQUEST_SECONDS = 60.0
# How long the rest of a request that has been answered already does.
UNATTENDED_SECONDS = 600.0
_STORE_SECONDS = 10.0


class Pipelines:
    def __init__(self, controller: Controller, checkpoint_url: str | None) -> None:
        self.controller = controller
        self.compiler = Compiler()
        self._folder = controller.folder
        self._checkpoint_url = checkpoint_url
        # A name's row and its driver come and go in two steps, which others must see as one.
        self._naming = asyncio.Lock()
        self._unattended: set[asyncio.Task[None]] = set()

    def load(self) -> None:
        for stored in find_pipelines(self._folder.database):
            if stored.is_served:
                store = self._folder.store(stored.id)
                driver = self.controller.add(store.take_over())
                driver.progress.errors.extend(store.log("error", KEPT_ERRORS))

    def all(self) -> list[Driver]:
        return sorted(self.controller.drivers.values(), key=lambda driver: driver.name)

    def named(self, name: str) -> Driver:
        drivers = {driver.name: driver for driver in self.controller.drivers.values()}
        if name not in drivers:
            raise no_such_pipeline(name, drivers, "on this server")
        return drivers[name]

    async def submit(self, submission: Submission) -> Driver:
        check_name(name := submission.name)
        settings = Settings(
            await self.compiler.compile_pipeline(submission),
            submission.query,
            submission.variables,
            checkpoint_url=self._checkpoint_url,
            max_restarts=DEFAULT_MAX_RESTARTS,
        )
        record = Record(replace(settings, **submission.settings()))
        async with self._naming:
            return await self._create(name, record)

    async def _create(self, name: str, record: Record) -> Driver:
        for driver in self.controller.drivers.values():
            if driver.name == name:
                _check_not_being_deleted(driver)
                raise ConflictError(f"There is already a pipeline named {name}. Use `update`.")
        if stored := await run_in_own_thread(partial(self._folder.find, name)):
            if not stored.is_served:
                raise ConflictError(
                    f"`tailrace run` keeps a pipeline named {name} in this server's state folder. "
                    "Pick another name."
                )
            self.controller.add(stored)  # The database's answer to its submission was lost.
        store = self._folder.store(secrets.token_hex(5))
        created = await run_in_own_thread(partial(store.create, name, record, is_served=True))
        return self.controller.drivers.get(created.id) or self.controller.add(created)

    async def update(self, driver: Driver, update: Update) -> None:
        before, changes = driver.state.settings, update.settings()
        is_rewritten = update.query is not None or update.udfs is not None
        if is_rewritten or update.variables or update.base_folder:
            files = [UdfFile(name=each.name, source=each.source) for each in before.plan.udf_files]
            script = Script(
                query=before.query if update.query is None else update.query,
                variables={**before.variables, **update.variables},
                udfs=files if update.udfs is None else update.udfs,
                base_folder=update.base_folder or before.plan.base_folder,
                filename=update.filename,
            )
            plan = await self.compiler.compile_pipeline(script)
            if not update.allow_state_loss:
                await _check_state_is_kept(driver, plan)
            changes |= {"plan": plan, "query": script.query, "variables": script.variables}
        if driver.state.settings.version != before.version:
            raise ConflictError(f"The pipeline {driver.name} was updated meanwhile. Try again.")
        wanted = _wanted_settings(driver.state)
        if (changed := replace(wanted, **changes)) != wanted:
            await order(driver, Reconfigure(replace(changed, version=wanted.version + 1)))

    async def rescale(self, driver: Driver, parallelism: int) -> None:
        await order(driver, Reconfigure(replace(driver.state.settings, parallelism=parallelism)))

    def carry_on(self, driver: Driver, what: str, work: Coroutine[None, None, object]) -> None:
        """Finish a request after its answer. A failure goes to the pipeline's errors."""

        async def finish() -> None:
            try:
                await work
            except Exception as error:
                if driver.id in self.controller.drivers:
                    driver.log(Log("error", f"The {what} failed. {failure_of(error).message}"))

        task = asyncio.create_task(finish())
        self._unattended.add(task)
        task.add_done_callback(self._unattended.discard)

    async def stop_for_deletion(self, driver: Driver, *, force: bool) -> None:
        if not driver.is_being_deleted:
            await order(driver, Stop(StopMode.IMMEDIATE if force else StopMode.FOR_DELETION))

    async def delete_once_stopped(
        self, driver: Driver, seconds: float = REQUEST_SECONDS, *, force: bool
    ) -> None:
        await wait(driver, lambda s: s.rest is not None or s.intent is Intent.RUN, seconds)
        async with self._naming:
            kept = await run_in_own_thread(driver.store.checkpoints)
            self._check_deletable(driver, force=force)
            if not force:
                check = partial(refuse_held_back_rows, driver.name, driver.archive, kept)
                await run_in_own_thread(check)
            driver.is_being_deleted = True
            await driver.chores.finish(_STORE_SECONDS)
            await run_in_own_thread(driver.store.delete)
            # Last, so that a pipeline whose row may remain is listed, and can be deleted again.
            self.controller.remove(driver)
        remains = (driver.name, driver.id, driver.state.settings, driver.archive, kept)
        await run_in_own_thread(partial(remove_remains, *remains))

    def _check_deletable(self, driver: Driver, *, force: bool) -> None:
        if driver.id not in self.controller.drivers:  # Another request has deleted it.
            raise no_such_pipeline(driver.name, (), "on this server")
        state = driver.state
        if state.rest is None:
            raise ConflictError(
                f"The pipeline {driver.name} has not stopped, but is {state.status}. "
                "Try again, or delete it with --force."
            )
        if state.owes_commit and not (force or driver.is_being_deleted):
            raise ConflictError(
                f"The last checkpoint of {driver.name} is not committed to its sinks: "
                f"{state.error or 'no worker is free to do so.'} "
                "Try again, or give those rows up with --force."
            )

    async def suspend(self) -> None:
        """Bring every pipeline to a checkpoint, for the next server to resume from."""
        drivers = self.all()
        for driver in drivers:
            driver.command(Suspend())
        for driver in drivers:
            await driver.until(lambda state: state.attempt is None and not state.saving.in_flight)
        if self._unattended:  # The next server would not know of them.
            await asyncio.wait(self._unattended, timeout=_STORE_SECONDS)


async def order(driver: Driver, command: Command) -> None:
    """Return once a restarted server would pursue the command too."""
    _check_not_being_deleted(driver)
    driver.command(command)
    if not await wait(driver, lambda state: state.is_stored, _STORE_SECONDS):
        raise RetryableError(
            "The command is being carried out, but the metadata database has not stored it yet. "
            "A server that restarted now would forget it."
        )


async def wait(
    driver: Driver, condition: Callable[[Pipeline], object], seconds: float = REQUEST_SECONDS
) -> bool:
    """False if the time ran out."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await driver.until(condition)
            return True
    return False


def _check_not_being_deleted(driver: Driver) -> None:
    if driver.is_being_deleted:
        raise ConflictError(
            f"The pipeline {driver.name} is being deleted. If that failed, delete it again."
        )


def _wanted_settings(state: Pipeline) -> Settings:
    return replace(state.settings, parallelism=state.rescale_to or state.settings.parallelism)


async def _check_state_is_kept(driver: Driver, plan: Plan) -> None:
    latest, state = driver.progress.latest, driver.state
    if state.attempt is not None or (state.rest is None and state.capacity.lacking is None):
        losses = live_state_losses(state.settings.plan, plan)
    elif latest is not None:
        losses = state_losses(await run_in_own_thread(partial(driver.archive.read, latest)), plan)
    else:
        losses = []
    if losses:
        raise ConflictError(
            f"{describe_losses(driver.name, losses)} "
            "Go on without that state with --allow-state-loss."
        )
