"""Tracks the commit time up to which the log has been read, for watermarks on a quiet table."""

import time

from tailrace.connectors.postgres_cdc.position import lsn_of
from tailrace.connectors.postgres_cdc.server import Connection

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


class LogClock:
    """Notes where the server's log ends at some time, and gives that time once it is reached."""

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
