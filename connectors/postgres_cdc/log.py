"""Reads a table's changes from the replication stream, and tracks the LSN and time reached."""

import time

import numpy as np

from tailrace.connectors import Indices
from tailrace.connectors.postgres_cdc.pgoutput import (
    RELATION,
    TRUNCATE,
    Messages,
    Relation,
    Transaction,
)
from tailrace.connectors.postgres_cdc.position import Commit, Place, Position, lsn_of
from tailrace.connectors.postgres_cdc.replication import Replication
from tailrace.connectors.postgres_cdc.server import Connection


class Log:
    """A cursor over the replication stream, which skips the changes that were read before."""

    def __init__(self, replication: Replication, position: Position, end_lsn: int) -> None:
        """Reading advances `position` in place. `end_lsn` is the current end of the log."""
        self._end_lsn = end_lsn
        self._known_end = Place(end_lsn)
        self._replication = replication
        self._position = position
        self._transaction = Transaction()
        self._next = self._count = 0
        self._has_drained = False

    @property
    def is_caught_up(self) -> bool:
        return self._has_drained and not self.holds_messages and not self._is_behind

    @property
    def holds_messages(self) -> bool:
        """Whether messages have been received that `next` has yet to return."""
        return self._next < self._count

    @property
    def _is_behind(self) -> bool:
        """Whether the log's known end is still ahead. A server is silent while it decodes, too."""
        return self._position.place < self._known_end

    def expect(self, place: Place) -> None:
        """Learn that the log goes on to this place, so that it is not caught up before it."""
        self._known_end = max(self._known_end, place)

    def next(self, count: int) -> Relation | Indices:
        """The next Relation, or the numbers in `messages` of changes. A truncate comes alone."""
        if not self.holds_messages and not self._receive(count):
            return np.empty(0, np.int64)
        start, messages = self._next, self.messages
        stop = int(self._stops[self._stops.searchsorted(start)])
        self._next = end = min(stop, start + count) if stop > start else start + 1
        self._position.place = max(self._position.place, messages.place_after(start, end))
        if lsn := int(messages.lsns[end - 1]):
            self._position.last_commit = Commit(lsn, int(messages.times_us[end - 1]))
        self._replication.read_lsn = self._position.place.lsn
        if messages.kinds[start] == RELATION:
            return messages.relation(start)
        return start + np.flatnonzero(self._is_unread[start:end])

    def is_backlog(self, numbers: Indices) -> bool:
        """Whether the first of these changes was committed before this log was opened."""
        return bool(self.messages.lsns[numbers[0]] < self._end_lsn)

    def truncates(self, numbers: Indices) -> bool:
        return bool(self.messages.kinds[numbers[0]] == TRUNCATE)

    def _receive(self, count: int) -> bool:
        if self._has_drained and self._is_behind:
            self._replication.await_input()
        raw, self._has_drained = self._replication.receive(count)
        if raw:
            self.messages = messages = Messages(raw, self._position.relation, self._transaction)
            self._transaction = messages.last_transaction
            self._is_unread = messages.changes_after(self._position.place)
            stands_alone = np.isin(messages.kinds, [RELATION, TRUNCATE])
            self._stops = np.append(np.flatnonzero(stands_alone), len(raw))
            self._next, self._count = 0, len(raw)
        return bool(raw)


_ASKING_SECONDS = 0.5
# A commit is stamped before it is logged, and an asynchronous one is flushed up to 0.6 s later.
_LOGGING_US = 1_000_000
# A standby may be any time behind, so it speaks only for the last commit that it has replayed.
_NOW = """
SELECT (extract(epoch FROM CASE WHEN pg_is_in_recovery() THEN pg_last_xact_replay_timestamp()
                                ELSE statement_timestamp() END) * 1e6)::bigint,
       CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
            ELSE pg_current_wal_flush_lsn() END::text
"""


def end_of_log(connection: Connection) -> int:
    """The LSN up to which the server can send its log now."""
    [(_, lsn)] = connection.execute(_NOW)
    return lsn_of(lsn)


class LogClock:
    """The source of watermarks: it notes the log's end at a time, and gives that time once read."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._mark: tuple[int, int] | None = None
        self._ask_at = 0.0

    def mark(self) -> None:
        """Ask the server, unless the last answer is recent or has yet to be reached."""
        if self._mark is None and (now := time.monotonic()) >= self._ask_at:
            self._ask_at = now + _ASKING_SECONDS
            [(time_us, lsn)] = self._connection.execute(_NOW)
            self._mark = None if time_us is None else (time_us - _LOGGING_US, lsn_of(lsn))

    def reached(self, lsn: int) -> int | None:
        """A new time before which every commit has been read, given that those below `lsn` have."""
        if self._mark is None or lsn < self._mark[1]:
            return None
        (time_us, _), self._mark = self._mark, None
        return time_us
