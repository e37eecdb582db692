"""Moves messages from the broker into the write-ahead log, and then acknowledges them.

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
from tailrace.connectors.mqtt.options import MqttSourceOptions
from tailrace.connectors.mqtt.session_log import SCHEMA, SessionLog, new_receiver_name
from tailrace.connectors.support.brokers import RETRY

if TYPE_CHECKING:
    from tailrace.connectors.mqtt.connection import Connection

_SEGMENT_BYTES = 4 << 20
_BYTES_PER_MESSAGE = 512
_GATHER_SECONDS = 0.05
# This many and then a lull may be a broker that waits for our acknowledgements.
_SMALLEST_WINDOW, _LULL_SECONDS = 10, 0.001
_IDLE_SECONDS = 0.1


class Receiver:
    """Fills a session's log. It has its own thread, so that the broker's queue cannot overflow."""

    def __init__(
        self, options: MqttSourceOptions, table: Table, log: SessionLog, attempt: int
    ) -> None:
        self._options, self._table, self._log = options, table, log
        self.warnings = deque[str](maxlen=100)
        """Warnings for the reader to log, since this thread's logging misses the pipeline's log."""
        self.has_caught_up = False
        self.stopping = threading.Event()
        self._name = new_receiver_name(attempt)
        self._pending: list[tuple[bytes, bytes, int]] = []
        """Each message's topic, payload and packet id."""
        self._pending_bytes = 0

    def begin_session(self) -> None:
        """Subscribe, so that the broker keeps messages from now on, and store the retained ones."""
        with self._connected() as connection:
            self._subscribe_anew(connection)

    def _subscribe_anew(self, connection: "Connection") -> None:
        # Retained messages follow the first answer, so the second says that all have been sent.
        for _ in range(2):
            connection.subscribe(self._options.topic, self._options.qos)
        self._store_and_acknowledge(connection)

    def run(self) -> None:
        backoff = Backoff(RETRY, self.warnings.append)
        self._log.enqueue_stored()
        while not self.stopping.is_set():
            if self._is_full:
                self.stopping.wait(_IDLE_SECONDS)
                continue
            try:
                with self._connected() as connection:
                    self._report_lost_session(connection)
                    connection.subscribe(self._options.topic, self._options.qos)
                    backoff.reset()
                    self._receive(connection)
            except OutageError as outage:
                self.has_caught_up = False
                self.stopping.wait(backoff.pause_after(outage))

    @property
    def _is_full(self) -> bool:
        return self._log.free_bytes < 0

    @contextlib.contextmanager
    def _connected(self) -> Iterator["Connection"]:
        from tailrace.connectors.mqtt.connection import Connection

        options = self._options
        connection = Connection(
            options,
            self._table,
            self._log.session,
            expiry_seconds=int(options.session_expiry.total_seconds()),
            on_message=self._gather,
        )
        with contextlib.closing(connection):
            try:
                # Whatever another receiver acknowledged was stored before we took its session.
                self._log.enqueue_stored()
                yield connection
            except OutageError:
                self._store()  # The broker may not be able to send them again.
                raise

    def _report_lost_session(self, connection: "Connection") -> None:
        if connection.has_session:
            return
        loss = (
            f"Table {self._table.name} has missed any messages since it was last connected: "
            f"{connection.name} has lost its session."
        )
        self.warnings.append(f"{loss} It subscribes again.")
        if self._options.qos and self._options.on_data_loss == "fail":
            # Subscribe first, so that the broker keeps messages while the pipeline is down.
            self._subscribe_anew(connection)
            raise TailraceError(
                f"{loss} To go on without them, run or restart the pipeline again. To always go "
                "on, set 'source.on_data_loss' = 'skip'."
            )

    def _gather(
        self, connection: "Connection", topic: bytes, payload: bytes, packet_id: int
    ) -> None:
        self._pending.append((topic, payload, packet_id))
        self._pending_bytes += len(topic) + len(payload) + _BYTES_PER_MESSAGE
        if self._pending_bytes > _SEGMENT_BYTES:
            self._store_and_acknowledge(connection)

    def _receive(self, connection: "Connection") -> None:
        stored_at = 0.0
        while not self.stopping.is_set() and not self._is_full:
            count = len(self._pending)
            connection.turn(_LULL_SECONDS if count else _IDLE_SECONDS)
            is_lull = len(self._pending) == count
            if not self._pending:
                self.has_caught_up = True
            elif (
                is_lull and count >= _SMALLEST_WINDOW
            ) or time.monotonic() > stored_at + _GATHER_SECONDS:
                self._store_and_acknowledge(connection)
                if stored_at and count < _SMALLEST_WINDOW and not self.has_caught_up:
                    # A steady trickle leaves no lull, but a backlog would come before this answer.
                    connection.subscribe(self._options.topic, self._options.qos)
                    self.has_caught_up = not self._pending
                stored_at = time.monotonic()
        self._store_and_acknowledge(connection)
        self.has_caught_up = False
        if self._is_full:
            self.warnings.append(
                f"Table {self._table.name} has more unread messages than source.max_backlog, so "
                f"the next ones wait in {connection.name}, which drops them if its queue is full."
            )

    def _store_and_acknowledge(self, connection: "Connection") -> None:
        for packet_id in filter(None, self._store()):
            connection.client.ack(packet_id, 1)

    def _store(self) -> Sequence[int]:
        """Write the pending messages to the log, and return their packet ids."""
        if not self._pending:
            return ()
        topics, payloads, packet_ids = zip(*self._pending, strict=True)
        self._pending, self._pending_bytes = [], 0
        times = np.full(len(topics), time.time_ns() // 1000, "datetime64[us]")
        columns = [printable(pa.array(topics, pa.binary())), payloads, times]
        self._log.append(self._name, pa.record_batch(columns, schema=SCHEMA))
        return packet_ids
