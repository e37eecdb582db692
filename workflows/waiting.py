"""The polls that are waiting for a task."""

import asyncio
import contextlib
from collections.abc import Iterator


class WaitingRoom:
    """Workflows and stages are named in lower case. A task wakes one poll, however many wait."""

    def __init__(self) -> None:
        self._bells: dict[tuple[str, str], list[asyncio.Event]] = {}

    @contextlib.contextmanager
    def seat(self, workflow: str, stage: str) -> Iterator[asyncio.Event]:
        bell, bells = asyncio.Event(), self._bells.setdefault((workflow, stage), [])
        bells.append(bell)
        try:
            yield bell
        finally:
            bells.remove(bell)
            if not bells:
                del self._bells[workflow, stage]

    def stages(self) -> dict[str, list[str]]:
        """Those that are waited for, by workflow."""
        found: dict[str, list[str]] = {}
        for workflow, stage in self._bells:
            found.setdefault(workflow, []).append(stage)
        return found

    def wake_next(self, workflow: str, stage: str) -> None:
        for bell in self._bells.get((workflow, stage), ()):
            if not bell.is_set():
                bell.set()
                return

    def wake_all(self) -> None:
        for bells in self._bells.values():
            for bell in bells:
                bell.set()
