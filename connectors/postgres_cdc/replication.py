"""Speaks PostgreSQL's replication protocol.

psycopg2 has a class for this, but it confirms positions by itself when a keepalive comes, which
could let the server drop changes that no checkpoint holds yet.
"""

import contextlib
import math
import re
import secrets
import struct
import threading
import time
from typing import NamedTuple

import psycopg

from tailrace.connectors import NoRows, RetryableError
from tailrace.connectors.postgres_cdc.pgoutput import EPOCH_US
from tailrace.connectors.postgres_cdc.position import lsn_of, lsn_text
from tailrace.connectors.postgres_cdc.server import Server, has_input, quoted, receive, start_copy
from tailrace.connectors.postgres_cdc.subscription import SLOT_ADVICE

# The server hangs up on a reader that is silent for wal_sender_timeout.
_TIMEOUT = "SELECT setting::float8 / 1000 FROM pg_settings WHERE name = 'wal_sender_timeout'"
_STATUSES_PER_TIMEOUT = 8
# A server that is shutting down waits for a status.
_LONGEST_SILENCE_SECONDS = 1.0
_WAIT_MS = 20


class Identity(NamedTuple):
    """A server's system identifier, its timeline, and where its log ends."""

    system: str
    timeline: int
    end_lsn: int


class Replication:
    """A replication connection: it exports snapshots, streams changes and confirms positions."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._connection = server.connect(replication=True)
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._is_streaming = False
        self.temporary_slot = f"tailrace_snapshot_{secrets.token_hex(8)}"
        self.read_lsn = 0
        """How far the reader has read. Reporting it confirms nothing, but lets a server stop."""

    def identify(self) -> Identity:
        (found,) = self._connection.execute("IDENTIFY_SYSTEM")
        return Identity(str(found.systemid), int(found.timeline), lsn_of(found.xlogpos))

    def forks(self, timeline: int) -> dict[int, int]:
        """The timelines that led to this one, each with the LSN at which it was left."""
        if timeline == 1:
            return {}
        result = self._connection.execute(f"TIMELINE_HISTORY {timeline}").pgresult
        assert result
        lines = re.findall(rb"(?m)^(\d+)\t(\S+)", result.get_value(0, 1) or b"")
        return {int(earlier): lsn_of(lsn.decode()) for earlier, lsn in lines}

    def export_snapshot(self) -> tuple[str, int]:
        """A snapshot, which lasts until the next command, and the LSN of the changes after it."""
        with self._server.naming_errors("create a slot for a snapshot", SLOT_ADVICE):
            (slot,) = self._connection.execute(
                f"CREATE_REPLICATION_SLOT {self.temporary_slot} "
                "TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT"
            )
        return slot.snapshot_name, lsn_of(slot.consistent_point)

    def drop_temporary_slot(self) -> None:
        self._connection.execute(f"DROP_REPLICATION_SLOT {self.temporary_slot}")

    def enable_failover(self, slot: str) -> None:
        self._connection.execute(f"ALTER_REPLICATION_SLOT {quoted(slot)} (FAILOVER)")

    def start(self, slot: str, publication: str, lsn: int) -> None:
        names = quoted(publication).replace("'", "''")
        timeout = self._connection.execute(_TIMEOUT).fetchall()[0][0] or math.inf
        pause = min(timeout / _STATUSES_PER_TIMEOUT, _LONGEST_SILENCE_SECONDS)
        start_copy(
            self._connection,
            f"START_REPLICATION SLOT {quoted(slot)} LOGICAL {lsn_text(lsn)} "
            f"(proto_version '1', publication_names '{names}')",
        )
        self._is_streaming = True
        threading.Thread(
            target=self._keep_alive, args=[pause], name="postgres status", daemon=True
        ).start()

    def receive(self, count: int) -> tuple[list[memoryview], bool]:
        """Up to `count` messages, and whether they are all that have come."""
        with self._lock:
            messages, outcome = receive(self._connection, count)
        if outcome is NoRows.ENDED:
            raise RetryableError(f"{self._server.name} has stopped sending changes.")
        return messages, outcome is NoRows.CAUGHT_UP

    def await_input(self) -> None:
        has_input(self._connection, _WAIT_MS)

    def confirm(self, lsn: int) -> None:
        """Tell the server that it may drop the log before `lsn`. 0 is a heartbeat. Thread-safe."""
        now_us = time.time_ns() // 1000 - EPOCH_US
        status = struct.pack(">cQQQq?", b"r", self.read_lsn, lsn, lsn, now_us, False)
        # The next poll reports a broken connection.
        with self._lock, contextlib.suppress(psycopg.Error):
            if self._is_streaming:
                self._connection.pgconn.put_copy_data(status)
                self._connection.pgconn.flush()

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            self._is_streaming = False
            self._connection.close()

    def _keep_alive(self, pause: float) -> None:
        """Send heartbeats, since there are no polls during a linger or under backpressure."""
        while not self._closed.wait(pause):
            self.confirm(0)
