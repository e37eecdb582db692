"""Deleting a served pipeline: stop it, check that no rows would be lost, and remove it."""

import contextlib

from tailrace.controller.checkpoints.deletion import (
    count_unread_events,
    push_sources_of,
    refuse_held_back_rows,
    refuse_unread_events,
    remove_leftovers,
)
from tailrace.controller.checkpoints.state_folder import no_such_pipeline
from tailrace.controller.controller import Controller
from tailrace.controller.driver.driver import Driver
from tailrace.controller.protocol.events import CancelBackfill, Stop
from tailrace.controller.protocol.pipeline import Stage
from tailrace.controller.protocol.records import Intent, Status
from tailrace.controller.server.pipelines import dispatch
from tailrace.dataflow.errors import ConflictError
from tailrace.dataflow.process.threads import run_in_own_thread

_AT_WORK = (Status.RUNNING, Status.RESTARTING, Status.RESCALING)


async def stop_for_deletion(driver: Driver, *, force: bool) -> None:
    """Order the stop that precedes a deletion: a drain, if a push source has unread events."""
    if driver.is_being_deleted:
        return
    if driver.state.active_backfill:
        await dispatch.wait(driver, lambda s: s.backfilling.stage is not Stage.SWITCHING)
        with contextlib.suppress(ConflictError):  # It has switched.
            await dispatch.order(driver, CancelBackfill())
    if not force and await _may_hold_events(driver):
        await dispatch.drain(driver)
    else:
        await dispatch.order(driver, Stop(Intent.FORCE_DELETE if force else Intent.DELETE))


async def _may_hold_events(driver: Driver) -> bool:
    """Whether a push source may hold acknowledged events, which only a drain reads to the end."""
    push_sources = await run_in_own_thread(push_sources_of, driver.state.settings.plan)
    state = driver.state
    if state.has_failed or not push_sources:
        return False
    if state.status in _AT_WORK or state.intent is Intent.DRAIN:
        return True
    return await has_unread_events(driver)


async def has_unread_events(driver: Driver) -> bool:
    """Whether a push source has acknowledged events that no checkpoint covers."""
    settings = driver.state.settings
    return await run_in_own_thread(count_unread_events, settings, driver.storage, driver.store) > 0


async def delete_once_stopped(
    controller: Controller,
    driver: Driver,
    seconds: float = dispatch.REQUEST_SECONDS,
    *,
    force: bool,
) -> None:
    """Wait for the stop, then delete the pipeline. Only `force` gives up rows that it holds."""
    await dispatch.wait(driver, lambda s: s.is_terminal or s.intent is Intent.RUN, seconds)
    await dispatch.wait(driver, lambda state: state.backfill is None, dispatch.STORE_SECONDS)
    async with driver.locked():
        kept = await run_in_own_thread(driver.store.checkpoints)
        _check_deletable(controller, driver, force=force)
        if not force:
            await run_in_own_thread(refuse_held_back_rows, driver.name, driver.storage, kept)
            if not driver.is_being_deleted:
                held = (driver.name, driver.state.settings, driver.storage, driver.store)
                await run_in_own_thread(refuse_unread_events, *held)
            _check_deletable(controller, driver, force=force)
        await driver.delete_rows(dispatch.STORE_SECONDS)
        # Last, so that a pipeline whose row may remain is listed, and can be deleted again.
        controller.remove(driver)
    remains = (driver.name, driver.id, driver.state.settings, driver.storage, kept)
    await run_in_own_thread(remove_leftovers, *remains)


def _check_deletable(controller: Controller, driver: Driver, *, force: bool) -> None:
    if driver.id not in controller.drivers:  # Another request has deleted it.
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
