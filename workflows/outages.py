"""Detects the controller's own outages, during which consumers could not renew leases."""

import contextlib
import time
from collections.abc import Iterator

from tailrace.dataflow.errors import RetryableError

_SHORTEST_SECONDS = 2.0
# Time enough for every living consumer to connect again and send a heartbeat.
_GRACE_SECONDS = 5.0


class Outages:
    """Knows when the last outage ended. Thread-safe.

    An outage ends when the process starts or thaws, and when the database answers again.
    """

    def __init__(self) -> None:
        self._ended_at = self._awake_at = time.monotonic()

    def tick(self) -> None:
        """Notice a freeze of this process. Call it several times a second."""
        now = time.monotonic()
        if now > self._awake_at + _SHORTEST_SECONDS:
            self._ended_at = now
        self._awake_at = now

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Count a transient database error within the block as an outage."""
        try:
            yield
        except RetryableError:
            self._ended_at = time.monotonic()
            raise

    def is_recent(self, asked_at: float) -> bool:
        """Whether an outage has just ended. The caller's query took from `asked_at` until now."""
        self.tick()
        if self._awake_at > asked_at + _SHORTEST_SECONDS:
            self._ended_at = self._awake_at
        return self._awake_at < self._ended_at + _GRACE_SECONDS
