"""Work on the event loop that nobody awaits."""

import asyncio
from collections.abc import Coroutine


def spawn(work: Coroutine[None, None, None], running: set[asyncio.Task[None]]) -> None:
    """It is in `running` until it ends, since the loop keeps only a weak reference."""
    task = asyncio.create_task(work)
    running.add(task)
    task.add_done_callback(running.discard)
