"""Starting background work: a blocking call on a thread of its own, or a task on the event loop.

asyncio is imported only where a loop runs already, since the client starts sooner without it.
"""

import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import TYPE_CHECKING, ParamSpec, TypeVar

if TYPE_CHECKING:
    import asyncio

P = ParamSpec("P")
Result = TypeVar("Result")


def in_own_thread(work: Callable[[], Result]) -> Future[Result]:
    """Call `work` on a new daemon thread, so that a hang blocks no pool and delays no exit."""
    outcome: Future[Result] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


async def run_in_own_thread(work: Callable[P, Result], *args: P.args, **kwargs: P.kwargs) -> Result:
    """Await `in_own_thread`. Use it instead of asyncio.to_thread for a call that may hang."""
    import asyncio

    return await asyncio.wrap_future(in_own_thread(lambda: work(*args, **kwargs)))


def spawn(
    work: Coroutine[None, None, None], running: "set[asyncio.Task[None]]"
) -> "asyncio.Task[None]":
    """Start a task that nobody awaits. `running` holds it, since the loop refers to it weakly."""
    import asyncio

    task = asyncio.create_task(work)
    running.add(task)
    task.add_done_callback(running.discard)
    return task
