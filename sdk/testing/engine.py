"""A controller and a worker on threads of this process, driven a step at a time."""

import asyncio
import contextlib
import json
import tempfile
import threading
from collections.abc import Callable, Coroutine
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from tailrace.controller.protocol.coordinator import Waiting
from tailrace.controller.protocol.events import CheckpointNow, Command, Reconfigure, Restart
from tailrace.controller.protocol.execution import Execution
from tailrace.controller.protocol.records import Settings, Status
from tailrace.controller.protocol.tables import Table
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.protos.plan_pb2 import Plan
from tailrace.runtime.local import RunRequest, local_run
from tailrace.testing.doubles import World
from tailrace.testing.errors import PipelineFailedError

_Result = TypeVar("_Result")

_STEP_SECONDS = 60.0
_NEVER_SECONDS = 1e7


class Engine:
    """Its own event loop, so that it works under any test's, and outlives a breakpoint."""

    def __init__(self, plan: Plan, parallelism: int, world: World) -> None:
        self._world = world
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._stack = contextlib.AsyncExitStack()
        self._taken = asyncio.Event()
        world.on_taken = self._wake
        settings = Settings(
            plan, parallelism=parallelism, checkpoint_interval=_NEVER_SECONDS, max_restarts=0
        )
        try:
            self._call(self._start(settings))
        except BaseException:
            self.close()
            raise

    @property
    def plan(self) -> Plan:
        return self._driver.state.settings.plan

    def take(self) -> None:
        """Until the sources have read all that they were given. Nothing is committed."""
        self._call(self._take())

    def commit(self) -> Manifest | None:
        """Until the sinks hold all that follows from it. There is no manifest once it finished."""
        return self._call(self._commit())

    def crash(self) -> None:
        self._call(self._start_again(Restart(force=True)))

    def reconfigure(self, **changes: Any) -> None:
        if (settings := replace(before := self._driver.state.settings, **changes)) != before:
            self._call(self._start_again(Reconfigure(settings)))

    def rejects(self) -> list[dict[str, str]]:
        return [json.loads(line) for line in self._driver.storage.reject_lines()]

    def close(self) -> None:
        try:
            self._call(self._stack.aclose())
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _call(self, work: Coroutine[None, None, _Result]) -> _Result:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _wake(self) -> None:
        with contextlib.suppress(RuntimeError):  # A reader's last poll may follow the loop's end.
            self._loop.call_soon_threadsafe(self._taken.set)

    async def _start(self, settings: Settings) -> None:
        folder = tempfile.TemporaryDirectory(prefix="tailrace-test-", ignore_cleanup_errors=True)
        request = RunRequest("test", settings, Path(self._stack.enter_context(folder)), workers=0)
        self._driver = (await self._stack.enter_async_context(local_run(request))).driver
        self._stack.callback(self._driver.abandon)
        await self._take()

    async def _until(self, condition: Callable[[Execution], object]) -> Execution | None:
        """None if the pipeline finishes first."""

        def holds(_: object = None) -> bool:
            state = self._driver.state
            running = state.attempt
            is_steady = isinstance(running, Execution) and running.ending is None
            return state.is_terminal or bool(is_steady and condition(running))  # type: ignore[arg-type]

        deadline = self._loop.time() + _STEP_SECONDS
        while not holds():
            if (left := deadline - self._loop.time()) <= 0:
                awaited = self._driver.state.waiting_for or "the rows to be processed"
                raise PipelineFailedError(f"Waited {_STEP_SECONDS:.0f} s for {awaited}.")
            self._taken.clear()
            waits = [*map(asyncio.ensure_future, (self._driver.until(holds), self._taken.wait()))]
            await asyncio.wait(waits, timeout=left, return_when=asyncio.FIRST_COMPLETED)
            for each in waits:
                each.cancel()
        state = self._driver.state
        if state.terminal_status is Status.FAILED:
            raise PipelineFailedError(state.error)
        return state.attempt if isinstance(state.attempt, Execution) else None

    async def _take(self) -> Execution | None:
        def has_taken(table: Table, attempt: int) -> bool:
            feed = self._world.feeds.get(table.spec.table.name.lower())
            if feed is None or feed.is_ended:
                return table.ended
            return feed.taken.get(attempt) == len(feed.log)

        return await self._until(
            lambda running: all(has_taken(t, running.attempt) for t in running.tables.values())
        )

    async def _commit(self) -> Manifest | None:
        if not await self._take() or not (manifest := await self._checkpoint()):
            return None
        # A watermark goes by way of the controller, so the barrier may have overtaken it.
        if not (due := _watermarks_due(manifest)):
            return manifest
        await self._until(
            lambda running: all(running.tables[t].progress.watermark_us >= due[t] for t in due)
        )
        return await self._checkpoint()

    async def _checkpoint(self) -> Manifest | None:
        if not (before := await self._until(_is_between_checkpoints)):
            return None
        number = before.checkpoints.latest.checkpoint
        self._driver.command(CheckpointNow())
        after = await self._until(
            lambda now: _is_between_checkpoints(now) and now.checkpoints.latest.checkpoint > number
        )
        return after.checkpoints.latest if after else None

    async def _start_again(self, command: Command) -> None:
        if before := await self._take():
            self._driver.command(command)
            await self._until(lambda running: running.attempt > before.attempt)
            await self._take()


def _is_between_checkpoints(running: Execution) -> bool:
    return isinstance(running.checkpoints.phase, Waiting)


def _watermarks_due(manifest: Manifest) -> dict[str, int]:
    """By state name, those that a split had reached but its table's subtasks had not."""
    parts = manifest.snapshot.sources
    reached = {
        part.state_name: split.watermark_us
        for part in parts
        for split in part.splits
        if not split.finished
    }
    clocked = {
        n.source.state_name for n in manifest.plan.nodes if n.source.event_time.follows_clock
    }
    return {
        name: reached[name]
        for part in parts
        if (name := part.state_name) in reached.keys() - clocked
        and part.watermark_us < reached[name]
    }
