"""Tracks the partitions' end offsets, to know when a reader has really caught up.

A consumer is equally silent when there is nothing to read, when its fetch is slow, and when the
broker is out of reach. So a thread keeps asking where the partitions end.
"""

import logging
import threading
import time

from tailrace.connectors import RetryableError
from tailrace.connectors.kafka.cluster import Cluster
from tailrace.connectors.kafka.source.splits import same_topic

logger = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.5
SLOWEST_ANSWER_SECONDS = 2.5


class EndOffsets:
    """Knows where a task's partitions ended a moment ago, and whether the brokers answer."""

    def __init__(self, cluster: Cluster, topic_id: str | None, rest_seconds: float) -> None:
        """The thread asks once in `rest_seconds`, since partitions are polled no more often."""
        self._pause = max(rest_seconds, _PAUSE_SECONDS)
        self._cluster = cluster
        self._topic_id = topic_id
        self.partition_count = 0
        self._partitions: frozenset[int] = frozenset()
        self._ends: dict[int, int] = {}
        self._dated_ends: tuple[float, dict[int, int]] = (0, {})
        self._asked_at = time.monotonic()
        self._failure: Exception | None = None
        self._has_warned = self._is_closed = False
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._run, name="kafka-watch", daemon=True)
        self._thread.start()

    def add(self, partition: int) -> None:
        self._partitions |= {partition}
        self._wake.set()

    @property
    def is_in_touch(self) -> bool:
        return self._failure is None

    def has_reached_end(self, partition: int, offset: int) -> bool:
        """Whether a recent answer puts the offset at the end. An open transaction is more data."""
        is_fresh = (
            self.is_in_touch
            and time.monotonic() - self._asked_at < self._pause + SLOWEST_ANSWER_SECONDS
        )
        return is_fresh and offset >= self._ends.get(partition, offset + 1)

    def end_of(self, partition: int) -> tuple[float, int] | None:
        """A time by the wall clock, and where the partition ended just after it."""
        moment, ends = self._dated_ends
        return (moment, ends[partition]) if partition in ends else None

    def check(self) -> None:
        """Warn of an outage, and raise if it is permanent or has lasted too long."""
        failure, silence = self._failure, time.monotonic() - self._asked_at - self._pause
        if failure is not None:
            if not isinstance(failure, RetryableError) or silence > self._cluster.timeout_seconds:
                raise failure
            if not self._has_warned:
                logger.warning("%s Trying again.", failure)
        self._has_warned = failure is not None

    def close(self) -> None:
        self._is_closed = True
        self._wake.set()
        self._cluster.cancel()
        self._thread.join()

    def _run(self) -> None:
        while not self._is_closed:
            self._wake.clear()
            try:
                self.partition_count = len(same_topic(self._cluster, self._topic_id).partitions)
                started, moment = time.monotonic(), time.time()
                self._ends = self._cluster.latest(self._partitions, committed=False)
                self._dated_ends = moment, self._ends
                self._asked_at, self._failure = started, None
            except Exception as failure:
                self._failure = failure
                if not isinstance(failure, RetryableError):
                    return
            self._wake.wait(self._pause if self.is_in_touch else _PAUSE_SECONDS)
