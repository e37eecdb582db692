"""Runs an async function's calls, a bounded number at a time."""

import asyncio
import threading
import weakref
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any

from tailrace.dataflow.udfs.declaration import (
    DEFAULT_CONCURRENCY,
    DEFAULT_TIMEOUT_SECONDS,
    Declaration,
)

Numbered = tuple[int, tuple[Any, ...]]
"""A row's number and its arguments."""


class CallTimedOut(Exception):
    """Raised when an async function passes its timeout, with the limit in words."""


class Awaiter:
    """One event loop for all of a worker's tasks, so that a class can keep connections open."""

    def __init__(self, declaration: Declaration) -> None:
        self._concurrency = declaration.concurrency or DEFAULT_CONCURRENCY
        self._timeout_seconds = declaration.timeout_seconds or DEFAULT_TIMEOUT_SECONDS
        self._turns = asyncio.Semaphore(self._concurrency)
        self._loop = loop = asyncio.new_event_loop()
        threading.Thread(target=_serve, args=(loop,), name="udf", daemon=True).start()
        weakref.finalize(self, loop.call_soon_threadsafe, loop.stop)

    def on_loop(self, build: Callable[[], Any]) -> Any:
        async def built() -> Any:
            return build()

        return asyncio.run_coroutine_threadsafe(built(), self._loop).result()

    def call_each(
        self,
        call: Callable[..., Awaitable[Any]],
        rows: Iterable[Numbered],
        on_result: Callable[[int, Any], None],
        on_error: Callable[[int, BaseException], bool],
    ) -> None:
        """`on_error` says whether to go on. If not, calls in progress are cancelled."""
        callers: list[asyncio.Task[None]] = []
        is_over = False

        async def call_in_turn(waiting: Iterator[Numbered]) -> None:
            nonlocal is_over
            for row, arguments in waiting:
                try:
                    on_result(row, await self._call(call, arguments))
                except BaseException as error:  # A function may cancel itself, or exit.
                    if not is_over and not on_error(row, error):
                        is_over = True
                        for caller in callers:
                            caller.cancel()
                if is_over:
                    return

        async def call_all(listed: list[Numbered]) -> None:
            waiting, count = iter(listed), min(self._concurrency, len(listed))
            callers.extend(asyncio.create_task(call_in_turn(waiting)) for _ in range(count))
            await asyncio.gather(*callers, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(call_all(list(rows)), self._loop).result()

    async def _call(self, call: Callable[..., Awaitable[Any]], arguments: tuple[Any, ...]) -> Any:
        async with self._turns:
            limit = asyncio.timeout(self._timeout_seconds)
            try:
                async with limit:
                    return await call(*arguments)
            except TimeoutError:
                if limit.expired():
                    raise CallTimedOut(f"{self._timeout_seconds:g} s") from None
                raise


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        try:
            loop.run_forever()
        except SystemExit:  # It passes through the loop, but also reaches whoever awaits the task.
            continue
        loop.close()
        return
