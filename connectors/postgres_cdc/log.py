"""Reads a table's changes from the replication stream, and tracks the place in the log."""

import numpy as np

from tailrace.connectors import Indices
from tailrace.connectors.postgres_cdc.pgoutput import (
    RELATION,
    TRUNCATE,
    Messages,
    Relation,
    Transaction,
)
from tailrace.connectors.postgres_cdc.position import Commit, Position
from tailrace.connectors.postgres_cdc.replication import Replication


class Log:
    """A cursor over the replication stream, which skips the changes that were read before."""

    def __init__(self, replication: Replication, position: Position, end_lsn: int) -> None:
        """It moves the position's place. `end_lsn` is where the server's log ended just now."""
        self._end_lsn = end_lsn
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
        """Whether some have been received that `next` has yet to give."""
        return self._next < self._count

    @property
    def _is_behind(self) -> bool:
        """A server is silent also while it works through its log."""
        return self._position.place.lsn < self._end_lsn

    def next(self, count: int) -> Relation | Indices:
        """A table's columns, or the numbers in `messages` of changes. A truncation comes alone."""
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
