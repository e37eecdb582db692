"""Limits how many requests do costly work at once."""

import asyncio
from contextlib import ExitStack

from tailrace.dataflow.errors import RetryableError


async def take_turn(turns: asyncio.Semaphore, seconds: float, busy_with: str) -> ExitStack:
    """Wait for a turn, and return a context manager that gives it back.

    Raises RetryableError, which says what the server is `busy_with`, if none comes in time.
    """
    try:
        await asyncio.wait_for(turns.acquire(), seconds)
    except TimeoutError:
        raise RetryableError(f"The server is already {busy_with}. Try again.") from None
    turn = ExitStack()
    turn.callback(turns.release)
    return turn
