"""Pinning a checkpoint, and rewinding to one."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tailrace.controller.checkpoints.storage import kept_checkpoint
from tailrace.controller.driver.driver import Driver
from tailrace.controller.edits.effects import assess, refuse_losses
from tailrace.controller.edits.rewinding import corrected_tables
from tailrace.controller.protocol.events import CheckpointNow, Start
from tailrace.controller.protocol.instructions import Log
from tailrace.controller.protocol.pipeline import Pipeline
from tailrace.controller.protocol.records import Branch, Status
from tailrace.controller.server.pipelines.dispatch import REQUEST_SECONDS, order, wait
from tailrace.controller.store.rows import Checkpoint
from tailrace.dataflow.errors import ConflictError, DamagedCheckpointError
from tailrace.dataflow.plan.counts import total_counts
from tailrace.dataflow.process.threads import run_in_own_thread
from tailrace.dataflow.text import count_rows
from tailrace.protos.checkpoint_pb2 import Manifest


async def begin(driver: Driver) -> int | None:
    """Ask for a checkpoint, and give its lowest possible number. None if it is not to run now."""
    if driver.state.is_terminal or driver.state.status is Status.WAITING:
        return None
    first = (await run_in_own_thread(driver.store.read)).next_checkpoint
    if driver.state.status is not Status.RUNNING:
        raise _not_taken(driver)
    driver.command(CheckpointNow())
    return first


async def pin(driver: Driver, first: int | None, seconds: float = REQUEST_SECONDS) -> Checkpoint:
    """Pin the latest checkpoint, once the one that `begin` asked for is committed."""
    await until_taken(driver, first, seconds)
    if pinned := await pin_latest(driver, partial(driver.store.pin, is_pinned=True)):
        return pinned
    raise ConflictError(f"The pipeline {driver.name} has no checkpoint to pin.")


async def pin_latest(driver: Driver, pin: Callable[[int], bool]) -> Checkpoint | None:
    """Pin the latest checkpoint with the function given. None if there is none to pin."""
    tried = None
    # With a short interval, retention may remove one before it is pinned.
    while (latest := driver.progress.latest) is not None and latest != tried:
        if await run_in_own_thread(pin, latest.number):
            return replace(latest, is_pinned=True)
        tried = latest
    return None


async def release(driver: Driver, number: int) -> Checkpoint:
    """Unpin a savepoint, so that clean-up may delete it."""
    checkpoint = await run_in_own_thread(kept_checkpoint, driver.name, driver.store, number)
    await run_in_own_thread(driver.store.pin, number, is_pinned=False)
    return replace(checkpoint, is_pinned=False)


async def rewind(driver: Driver, number: int, *, allow_state_loss: bool) -> list[str]:
    """Start from an earlier checkpoint, and say what the sinks will see again."""
    checkpoint = await run_in_own_thread(kept_checkpoint, driver.name, driver.store, number)
    manifest = await run_in_own_thread(driver.storage.read, checkpoint)
    if not allow_state_loss:
        edit = await run_in_own_thread(assess, manifest, driver.state.settings.plan)
        advice = f"To rewind to checkpoint {number} without that state, add --allow-state-loss."
        refuse_losses(driver.name, edit.losses, advice)
    latest = (await run_in_own_thread(driver.store.read)).latest or checkpoint
    corrected = await run_in_own_thread(_corrected, driver, manifest, latest)
    await order(driver, Start(Branch(latest.lineage, number)))
    notes = [
        f"Table {table.table} "
        + (
            "has its rows changed back to those of"
            if table.table in corrected
            else f"keeps the {count_rows(table.written)} that it got after"
        )
        + f" checkpoint {number}, and will get all that follows that checkpoint again."
        for table in total_counts(latest.counts, less=checkpoint.counts)
        if table.written
    ] or [f"No sink has got rows since checkpoint {number}, so none will see any again."]
    for note in notes:
        driver.housekeeping.log(Log("warning", note))
    return notes


def _corrected(driver: Driver, restored: Manifest, latest: Checkpoint) -> set[str]:
    try:
        return corrected_tables(restored, driver.storage.read(latest), driver.state.settings.plan)
    except DamagedCheckpointError:
        return set()


async def until_taken(driver: Driver, first: int | None, seconds: float) -> None:
    """Wait for the checkpoint that `begin` asked for. Raises ConflictError if it does not come."""
    await wait(driver, partial(is_over, driver, first), seconds)
    if not is_taken(driver, first):
        raise _not_taken(driver)


def is_taken(driver: Driver, first: int | None) -> bool:
    """Whether a checkpoint numbered `first` or higher is committed."""
    latest = driver.progress.latest
    if first is None:
        return True
    return latest is not None and latest.number >= first and not driver.state.has_pending_commit


def is_over(driver: Driver, first: int | None, state: Pipeline) -> bool:
    """Whether the wait for a checkpoint has ended, because it is taken or will not be."""
    return is_taken(driver, first) or state.status is not Status.RUNNING


def _not_taken(driver: Driver) -> ConflictError:
    state = driver.state
    awaited = f", waiting for {state.waiting_for}" if state.waiting_for else ""
    return ConflictError(
        f"No savepoint was taken: the pipeline {driver.name} is {state.status}{awaited}."
    )
