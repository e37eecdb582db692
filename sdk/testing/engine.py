"""Steps a pipeline under test along, waiting until each step has had its full effect."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tailrace.controller.driver.driver import Driver, RunningAttempt
from tailrace.controller.protocol.events import CheckpointNow, Command, Reconfigure, Restart
from tailrace.controller.protocol.records import Settings, Status
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.protos.plan_pb2 import Plan
from tailrace.runtime.blocking import BlockingRuntime
from tailrace.testing.doubles import Fixtures
from tailrace.testing.errors import PipelineFailedError

_STEP_SECONDS = 60.0
_NEVER_SECONDS = 1e7


class Engine:
    """A plan on the local runtime, which takes a checkpoint only when it is asked to."""

    def __init__(self, plan: Plan, parallelism: int, fixtures: Fixtures) -> None:
        self._fixtures = fixtures
        settings = Settings(
            plan, parallelism=parallelism, checkpoint_interval=_NEVER_SECONDS, max_restarts=0
        )
        self._runtime = BlockingRuntime("test", settings, restarts=True)
        fixtures.on_taken = self._runtime.recheck
        self._runtime.start()
        try:
            self.take()
        except BaseException:
            self.close()
            raise

    @property
    def plan(self) -> Plan:
        return self._driver.state.settings.plan

    def take(self) -> None:
        """Wait until the sources have read all that they were given. Nothing is committed."""
        self._runtime.call(self._take())

    def commit(self) -> Manifest | None:
        """Commit all that follows from the input. Return the checkpoint, unless it has finished."""
        return self._runtime.call(self._commit())

    def crash(self) -> None:
        """Restart from the last checkpoint."""
        self._runtime.call(self._start_again(Restart(force=True)))

    def reconfigure(self, **changes: Any) -> None:
        """Restart with these fields of the Settings changed, if any differs."""
        if (settings := replace(before := self._driver.state.settings, **changes)) != before:
            self._runtime.call(self._start_again(Reconfigure(settings)))

    def rejects(self) -> list[dict[str, str]]:
        return [json.loads(line) for line in self._driver.storage.reject_lines()]

    def close(self) -> None:
        self._runtime.stop()
        self._runtime.join()

    @property
    def _driver(self) -> Driver:
        return self._runtime.driver

    async def _until(self, condition: Callable[[RunningAttempt], object]) -> RunningAttempt | None:
        """Return the attempt once it meets the condition, or None if the pipeline finishes."""
        driver = self._driver

        def holds() -> object:
            return (running := driver.running_attempt()) and condition(running)

        try:
            async with asyncio.timeout(_STEP_SECONDS):
                await driver.until(lambda state: state.is_terminal or holds())
        except TimeoutError:
            awaited = driver.state.waiting_for or "the rows to be processed"
            raise PipelineFailedError(f"Waited {_STEP_SECONDS:.0f} s for {awaited}.") from None
        if driver.state.status is Status.FAILED:
            raise PipelineFailedError(driver.state.error)
        return driver.running_attempt()

    async def _take(self) -> RunningAttempt | None:
        def has_taken(running: RunningAttempt, table: str) -> bool:
            feed = self._fixtures.feeds.get(table.lower())
            if feed is None or feed.is_ended:
                return running.has_ended[table]
            return feed.taken.get(running.number) == len(feed.log)

        return await self._until(lambda now: all(has_taken(now, table) for table in now.has_ended))

    async def _commit(self) -> Manifest | None:
        if not await self._take() or not (manifest := await self._checkpoint()):
            return None
        # A watermark goes by way of the controller, so the barrier may have overtaken it.
        if not (due := _watermarks_due(manifest)):
            return manifest
        await self._until(lambda now: all(now.watermarks_us[table] >= due[table] for table in due))
        return await self._checkpoint()

    async def _checkpoint(self) -> Manifest | None:
        before = await self._until(lambda now: now.checkpoint)
        if not (before and before.checkpoint):
            return None
        number = before.checkpoint.checkpoint
        self._driver.command(CheckpointNow())
        after = await self._until(lambda now: now.checkpoint and now.checkpoint.checkpoint > number)
        return after.checkpoint if after else None

    async def _start_again(self, command: Command) -> None:
        if before := await self._take():
            self._driver.command(command)
            await self._until(lambda now: now.number > before.number)
            await self._take()


def _watermarks_due(manifest: Manifest) -> dict[str, int]:
    """Return the watermarks that a split had reached but its table had not, by state name."""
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
