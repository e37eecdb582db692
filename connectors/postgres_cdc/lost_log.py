"""Checks that a server still has the log that was read. A failover or restore can replace its end.

The server does not object: it would skip every commit below the LSN that it is asked for.
"""

import struct

import psycopg

from tailrace.connectors.postgres_cdc.pgoutput import EPOCH_US
from tailrace.connectors.postgres_cdc.position import Commit, Place, Position, lsn_text
from tailrace.connectors.postgres_cdc.replication import Replication
from tailrace.connectors.postgres_cdc.server import Connection, quoted
from tailrace.connectors.postgres_cdc.subscription import Subscription

# A transaction's first message is B, and then its commit's LSN and time.
_LAST_COMMIT_BEFORE = """
SELECT substr(data, 2, 16) FROM pg_logical_slot_peek_binary_changes(
  %(slot)s, %(end)s::pg_lsn, NULL, 'proto_version', '1', 'publication_names', %(publication)s)
WHERE substr(data, 1, 1) = 'B' AND substr(data, 2, 8) < int8send(%(end_lsn)s::int8)
ORDER BY 1 DESC LIMIT 1
"""


def is_past_the_log(position: Position, replication: Replication) -> bool:
    """Whether a position is past the log's end, or past where the server left its timeline."""
    identity = replication.identify()
    if position.timeline in (None, identity.timeline):
        return position.place > Place(identity.end_lsn)
    return position.place > Place(replication.forks(identity.timeline).get(position.timeline, 0))


def has_other_commits(
    position: Position, subscription: Subscription, connection: Connection
) -> bool:
    """Whether the slot's last commit before the position differs from the one that was read.

    A restored disk keeps its timeline, and its log may have grown past the position since.
    """
    last = position.last_commit
    slot_lsn, end_lsn = subscription.slot_lsn(connection), max(position.place.lsn, last.lsn + 1)
    if slot_lsn >= end_lsn:
        return False
    if last.lsn >= slot_lsn and last.time_us is None:
        return True  # What a snapshot saw cannot be compared.
    arguments = {
        "slot": subscription.slot,
        "publication": quoted(subscription.publication),
        "end": lsn_text(end_lsn),
        "end_lsn": end_lsn,
    }
    try:
        row = subscription.once_slot_is_free(
            lambda: connection.execute(_LAST_COMMIT_BEFORE, arguments).fetchone()
        )
    except psycopg.errors.UndefinedObject:
        return True  # A backfill made the publication, and the slot's log begins before that.
    if row is None:
        return last.lsn >= slot_lsn
    lsn, time_us = struct.unpack(">qq", row[0])
    return Commit(lsn, time_us + EPOCH_US) != last
