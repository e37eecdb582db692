"""Where one task's time goes. It reads the clock for each batch, never for a row."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Literal

from tailrace.protos.control_pb2 import TaskStatistics

_Activity = Literal["idle", "busy", "blocked"]


class Meter:
    """Counts a task's rows, and its idle, busy and blocked time. Any thread may read it."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.rows_in = 0
        self.rows_out = 0
        self._clock = clock
        self._lock = threading.Lock()
        self._counted_until = clock()
        self._activity: _Activity = "idle"
        self._seconds: dict[_Activity, float] = {"idle": 0.0, "busy": 0.0, "blocked": 0.0}
        self._is_behind = False
        self._behind_seconds = 0.0

    def busy(self) -> AbstractContextManager[None]:
        return self._doing("busy")

    def blocked(self) -> AbstractContextManager[None]:
        return self._doing("blocked")

    def was_busy_since(self, start: float) -> None:
        """Count the time since `start` as busy: a poll is known to be work only afterwards."""
        with self._lock:
            self._count()
            if self._activity == "idle":
                self._seconds["idle"] -= self._counted_until - start
                self._seconds["busy"] += self._counted_until - start

    def set_behind(self, is_behind: bool) -> None:
        with self._lock:
            self._count()
            self._is_behind = is_behind

    def read(self) -> TaskStatistics:
        with self._lock:
            self._count()
            return TaskStatistics(
                elapsed_seconds=sum(self._seconds.values()),
                busy_seconds=self._seconds["busy"],
                blocked_seconds=self._seconds["blocked"],
                behind_seconds=self._behind_seconds,
                rows_in=self.rows_in,
                rows_out=self.rows_out,
            )

    @contextlib.contextmanager
    def _doing(self, activity: _Activity) -> Iterator[None]:
        before = self._switch(activity)
        try:
            yield
        finally:
            self._switch(before)

    def _switch(self, activity: _Activity) -> _Activity:
        with self._lock:
            self._count()
            before, self._activity = self._activity, activity
            return before

    def _count(self) -> None:
        now = self._clock()
        passed, self._counted_until = now - self._counted_until, now
        self._seconds[self._activity] += passed
        if self._is_behind:
            self._behind_seconds += passed
