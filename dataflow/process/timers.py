"""Periodic work on an event loop, timed so that it shares wake-ups."""

import asyncio


async def next_tick(seconds: float) -> None:
    """Sleep until the loop's clock is a multiple of `seconds`.

    Waking an idle process costs more than most periodic work, so loops that use this wake together.
    """
    await asyncio.sleep(seconds - asyncio.get_running_loop().time() % seconds)
