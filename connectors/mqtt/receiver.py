"""Moves messages from the broker into the journal, and acknowledges them once they are durable.

Acknowledging at checkpoints instead would allow only one in-flight window for each checkpoint.
"""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from tailrace.connectors import Backoff, OutageError, Table, TailraceError
from tailrace.connectors.formats.arrays import printable
from tailrace.connectors.mqtt.journal import SCHEMA, Journal, Segment, new_receiver_name
from tailrace.connectors.mqtt.options import MqttSourceOptions
from tailrace.connectors.support.backlog import BacklogLimit
from tailrace.connectors.support.brokers import RETRY

if TYPE_CHECKING:
    from tailrace.connectors.mqtt.link import Link

_SEGMENT_BYTES = 4 << 20
_BYTES_PER_MESSAGE = 512
_GATHER_SECONDS = 0.05
# This many and then a lull may be a broker that waits for our acknowledgements.
_SMALLEST_WINDOW, _LULL_SECONDS = 10, 0.001
_IDLE_SECONDS = 0.1


class Receiver:
    """`run` has its own thread, so that a slow pipeline does not overflow the broker's queue."""

    def __init__(
        self,
        options: MqttSourceOptions,
        table: Table,
        journal: Journal,
        attempt: int,
        limit: BacklogLimit,
    ) -> None:
        self._options, self._table, self._journal = options, table, journal
        self.limit = limit
        self.segments = deque[Segment]()
        """For the reader to take, those of earlier receivers too."""
        self.warnings = deque[str](maxlen=100)
        """For the reader to log, since this thread's logging does not reach the pipeline's."""
        self.bytes_read = 0
        """Kept by the reader."""
        self.has_caught_up = False
        self.stopping = threading.Event()
        self._name = new_receiver_name(attempt)
        self._pending: list[tuple[bytes, bytes, int]] = []
        """Each message's topic, payload and packet id."""
        self._pending_bytes = self._stored = self._bytes_offered = 0
        self._offered_until: dict[str, int] = {}

    def begin_session(self) -> None:
        """Subscribe, so that the broker keeps messages from now on, and store the retained ones."""
        with self._connected() as link:
            self._subscribe_anew(link)

    def _subscribe_anew(self, link: "Link") -> None:
        # Retained messages follow the first answer, so the second says that all have been sent.
        for _ in range(2):
            link.subscribe(self._options.topic, self._options.qos)
        self._store_and_acknowledge(link)

    def run(self) -> None:
        backoff = Backoff(RETRY, self.warnings.append)
        self._offer_what_others_stored()
        while not self.stopping.is_set():
            if self._is_full:
                self.stopping.wait(_IDLE_SECONDS)
                continue
            try:
                with self._connected() as link:
                    self._report_lost_session(link)
                    link.subscribe(self._options.topic, self._options.qos)
                    backoff.reset()
                    self._receive(link)
            except OutageError as outage:
                self.has_caught_up = False
                self.stopping.wait(backoff.pause_after(outage))

    @property
    def _is_full(self) -> bool:
        return self._bytes_offered - self.bytes_read > self.limit.allowed_bytes

    @contextlib.contextmanager
    def _connected(self) -> Iterator["Link"]:
        from tailrace.connectors.mqtt.link import Link

        options = self._options
        link = Link(
            options,
            self._table,
            self._journal.session,
            expiry_seconds=int(options.session_expiry.total_seconds()),
            on_message=self._gather,
        )
        with contextlib.closing(link):
            try:
                # Whatever another receiver acknowledged was stored before we took its session.
                self._offer_what_others_stored()
                yield link
            except OutageError:
                self._store()  # The broker may not be able to send them again.
                raise

    def _report_lost_session(self, link: "Link") -> None:
        if link.has_session:
            return
        loss = (
            f"Table {self._table.name} has missed any messages since it was last connected: "
            f"{link.name} has lost its session."
        )
        self.warnings.append(f"{loss} It subscribes again.")
        if self._options.qos and self._options.on_data_loss == "fail":
            self._subscribe_anew(link)  # So that the broker keeps what comes while it is down.
            raise TailraceError(
                f"{loss} To go on without them, run or restart the pipeline again. To always go "
                "on, set 'source.on_data_loss' = 'skip'."
            )

    def _gather(self, link: "Link", topic: bytes, payload: bytes, packet_id: int) -> None:
        self._pending.append((topic, payload, packet_id))
        self._pending_bytes += len(topic) + len(payload) + _BYTES_PER_MESSAGE
        if self._pending_bytes > _SEGMENT_BYTES:
            self._store_and_acknowledge(link)

    def _receive(self, link: "Link") -> None:
        stored_at = 0.0
        while not self.stopping.is_set() and not self._is_full:
            count = len(self._pending)
            link.turn(_LULL_SECONDS if count else _IDLE_SECONDS)
            is_lull = len(self._pending) == count
            if not self._pending:
                self.has_caught_up = True
            elif (
                is_lull and count >= _SMALLEST_WINDOW
            ) or time.monotonic() > stored_at + _GATHER_SECONDS:
                self._store_and_acknowledge(link)
                if stored_at and count < _SMALLEST_WINDOW and not self.has_caught_up:
                    # A steady trickle leaves no lull, but a backlog would come before this answer.
                    link.subscribe(self._options.topic, self._options.qos)
                    self.has_caught_up = not self._pending
                stored_at = time.monotonic()
        self._store_and_acknowledge(link)
        self.has_caught_up = False
        if self._is_full:
            self.warnings.append(
                f"Table {self._table.name} has more unread messages than source.max_backlog, so "
                f"the next ones wait in {link.name}, which drops them if its queue is full."
            )

    def _store_and_acknowledge(self, link: "Link") -> None:
        for packet_id in filter(None, self._store()):
            link.client.ack(packet_id, 1)

    def _store(self) -> Sequence[int]:
        """Returns the packet ids."""
        if not self._pending:
            return ()
        topics, payloads, packet_ids = zip(*self._pending, strict=True)
        self._pending, self._pending_bytes = [], 0
        times = np.full(len(topics), time.time_ns() // 1000, "datetime64[us]")
        columns = [printable(pa.array(topics, pa.binary())), payloads, times]
        batch = pa.record_batch(columns, schema=SCHEMA)
        self._offer(self._journal.append(self._name, self._stored, batch))
        self._stored += len(batch)
        return packet_ids

    def _offer_what_others_stored(self) -> None:
        for segment in self._journal.segments():
            if segment.end > self._offered_until.get(segment.receiver, 0):
                self._offer(segment)

    def _offer(self, segment: Segment) -> None:
        self._offered_until[segment.receiver] = segment.end
        self.limit.note_stored(segment.size)
        self._bytes_offered += segment.size
        self.segments.append(segment)
