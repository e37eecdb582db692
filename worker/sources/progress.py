"""Reports the progress of a worker's sources, at a rate that rows and subtasks cannot raise."""

import math
import threading
import time
from collections.abc import Callable

from tailrace.protos.control_pb2 import Report, SourceProgress, WorkerProgress

# Between two reports. The controller answers each to every worker, so more workers report less.
SHORTEST_SECONDS, _SECONDS_PER_WORKER = 0.02, 0.01
# Likewise, for progress that only shows in the status.
_UNHURRIED_SECONDS = 0.75
# Subtasks end their lingers together, so that one report can serve them all.
_BATCHING_SECONDS = 0.05


class ProgressReporter:
    """Sends the progress of all of a worker's source tasks in one message. Thread-safe."""

    def __init__(self, report: Callable[[Report], None], worker_count: int) -> None:
        self._report = report
        self._shortest_seconds = max(SHORTEST_SECONDS, worker_count * _SECONDS_PER_WORKER)
        self._lock = threading.Lock()
        self._unsent: dict[tuple[str, int], SourceProgress] = {}
        self._sent_at, self._due_at = -math.inf, math.inf

    def offer(self, progress: SourceProgress, *, is_urgent: bool) -> float:
        """Queue a task's progress, and return when the caller must call `send_if_due`."""
        if is_urgent:
            due_at = self._sent_at + self._shortest_seconds
        else:
            due_at = max(self._sent_at + _UNHURRIED_SECONDS, time.monotonic() + _BATCHING_SECONDS)
        with self._lock:
            self._unsent[progress.state_name, progress.subtask] = progress
            self._due_at = min(self._due_at, due_at)
            return self._due_at

    def send_if_due(self) -> None:
        with self._lock:  # Reports must leave in order.
            if (now := time.monotonic()) >= self._due_at:
                self._report(Report(progress=WorkerProgress(sources=self._unsent.values())))
                self._unsent, self._sent_at, self._due_at = {}, now, math.inf
