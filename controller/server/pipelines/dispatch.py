"""Giving a pipeline a command, and waiting for what follows."""

import asyncio
import contextlib
from collections.abc import Callable

from tailrace.controller.driver.driver import Driver
from tailrace.controller.protocol.events import Command, Restart, Stop
from tailrace.controller.protocol.pipeline import Pipeline
from tailrace.controller.protocol.records import Intent
from tailrace.dataflow.errors import ConflictError, MovedError, RetryableError

# How long a request waits for a pipeline to do something.
REQUEST_SECONDS = 60.0
# How long the rest of a request that has been answered already does.
BACKGROUND_SECONDS = 600.0
STORE_SECONDS = 10.0


async def order(driver: Driver, command: Command) -> None:
    """Give a command, and return once a restarted server would pursue it too."""
    give(driver, command)
    await until_stored(driver)


async def drain(driver: Driver) -> None:
    """Order a drain. A pipeline with a terminal status is restarted for it."""
    if driver.state.is_terminal:
        give(driver, Restart())
    await order(driver, Stop(Intent.DRAIN))


def give(driver: Driver, command: Command) -> None:
    """Give a command, without waiting for it to be stored."""
    check_not_being_deleted(driver)
    driver.command(command)


async def until_stored(driver: Driver) -> None:
    """Wait until the metadata database has the last command, or raise RetryableError."""
    if not await wait(driver, lambda state: state.is_stored, STORE_SECONDS):
        raise RetryableError(
            "The command is being carried out, but the metadata database has not stored it yet. "
            "A server that restarted now would forget it."
        )


async def wait(
    driver: Driver, condition: Callable[[Pipeline], object], seconds: float = REQUEST_SECONDS
) -> bool:
    """Wait for a condition on a pipeline's state. Returns False if the time ran out."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await driver.until(condition)
            if driver.is_closed and not driver.is_being_deleted:
                raise MovedError(driver.name)
            return True
    return False


def check_not_being_deleted(driver: Driver) -> None:
    """Refuse a command to a pipeline whose deletion has begun."""
    if driver.is_being_deleted:
        raise being_deleted(driver.name)


def being_deleted(name: str) -> ConflictError:
    """The refusal of a command to a pipeline or a replica set that is being deleted."""
    return ConflictError(f"The pipeline {name} is being deleted. If that failed, delete it again.")
