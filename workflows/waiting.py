"""The consumers' polls that are waiting for a task."""

import asyncio
import contextlib
from collections.abc import Iterator


class WaitingPolls:
    """The waiting polls, by workflow and stage in lower case. A task wakes one of them."""

    def __init__(self) -> None:
        self._wakeups: dict[tuple[str, str], list[asyncio.Event]] = {}

    @contextlib.contextmanager
    def register(self, workflow: str, stage: str) -> Iterator[asyncio.Event]:
        wakeup, wakeups = asyncio.Event(), self._wakeups.setdefault((workflow, stage), [])
        wakeups.append(wakeup)
        try:
            yield wakeup
        finally:
            wakeups.remove(wakeup)
            if not wakeups:
                del self._wakeups[workflow, stage]

    def stages(self) -> dict[str, list[str]]:
        """The stages that are waited for, by workflow."""
        found: dict[str, list[str]] = {}
        for workflow, stage in self._wakeups:
            found.setdefault(workflow, []).append(stage)
        return found

    def wake_next(self, workflow: str, stage: str) -> None:
        for wakeup in self._wakeups.get((workflow, stage), ()):
            if not wakeup.is_set():
                wakeup.set()
                return

    def wake_all(self) -> None:
        for wakeups in self._wakeups.values():
            for wakeup in wakeups:
                wakeup.set()
