"""Manages what a pipeline holds in PostgreSQL for one table: a publication and a slot."""

import contextlib
import hashlib
import logging
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import psycopg

from tailrace.connectors import RetryableError, RetryPolicy, Runtime, TailraceError
from tailrace.connectors.postgres_cdc.catalog import TableInfo, UnreplicableError, find_table
from tailrace.connectors.postgres_cdc.options import PostgresCdcOptions
from tailrace.connectors.postgres_cdc.position import lsn_of, lsn_text
from tailrace.connectors.postgres_cdc.server import Connection, Server, quoted

logger = logging.getLogger(__name__)
T = TypeVar("T")

# How long the server may take to notice that a slot's last reader has gone.
SLOT_WAIT_SECONDS = 10.0
SLOT_ADVICE = (
    "A new slot waits for transactions that are writing to end, and needs room under "
    "max_replication_slots."
)

# A table may be published through its schema, or through a table that it is a partition of.
_PUBLICATION_VERSION = """
WITH tables (id) AS (SELECT %(table)s::oid UNION SELECT pg_partition_ancestors(%(table)s::oid))
SELECT concat(oid, ' ', xmin, ' ', (
  SELECT string_agg(oid::text, ',' ORDER BY oid) FROM pg_publication_rel
  WHERE prpubid = p.oid AND prrelid IN (TABLE tables)), {})
FROM pg_publication p WHERE pubname = %(name)s
"""
_PUBLISHED_SCHEMAS = """(
SELECT string_agg(' ' || oid, '' ORDER BY oid) FROM pg_publication_namespace WHERE pnpubid = p.oid
  AND pnnspid IN (SELECT relnamespace FROM pg_class WHERE oid IN (TABLE tables)))
"""
# Servers before version 15 have neither row filters nor column lists.
_PUBLISHES_ALL = """
SELECT FROM pg_publication JOIN pg_publication_tables t USING (pubname), to_jsonb(t) AS fields
WHERE pubname = %s AND format('%%I.%%I', schemaname, tablename) = %s
  AND pubinsert AND pubupdate AND pubdelete AND pubtruncate AND fields ->> 'rowfilter' IS NULL
  AND coalesce(fields -> 'attnames' ?& %s::text[], true)
"""
_LISTS_TABLE = """
SELECT FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
WHERE pubname = %s AND prrelid = %s::oid
"""
_SLOT = """
SELECT confirmed_flush_lsn::text AS lsn, wal_status = 'lost' AS is_lost,
  plugin = 'pgoutput' AND database = current_database() AS fits,
  to_jsonb(s) ->> 'failover' = 'false' AND NOT pg_is_in_recovery() AS lacks_failover
FROM pg_replication_slots s WHERE slot_name = %s
"""
_ADVANCE = """
SELECT pg_replication_slot_advance(slot_name, %(lsn)s::pg_lsn) FROM pg_replication_slots
WHERE slot_name = %(slot)s AND confirmed_flush_lsn < %(lsn)s::pg_lsn
"""
_DROP_SLOT = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots \
WHERE slot_name = %s"
_SLOTS_FROM = "SELECT slot_name FROM pg_replication_slots WHERE starts_with(slot_name, %s)"
_END_READER = """
SELECT pg_terminate_backend(pid) FROM pg_replication_slots JOIN pg_stat_activity ON pid = active_pid
WHERE slot_name = %s AND usename = session_user
"""
_FREE_SLOTS = """
SELECT current_setting('max_replication_slots')::int - count(*) FROM pg_replication_slots
"""
_KEEPS_LOG_WITHOUT_BOUND = """
SELECT current_setting('max_slot_wal_keep_size') = '-1'
  AND coalesce(current_setting('idle_replication_slot_timeout', true), '0') = '0'
"""
# No publication can be temporary. So that of a bare SELECT has a name that no pipeline's has, and
# its reader's session holds a lock on that name.
_TEMPORARY_PREFIX = "tailrace-select-"
_HOLD = "SELECT pg_advisory_lock_shared(hashtextextended(%s, 0))"
_IS_ABANDONED = "SELECT pg_try_advisory_xact_lock(hashtextextended(%s, 0))"
_TAKE_TURN = "SELECT pg_advisory_xact_lock(hashtextextended(%s, 1))"
_TEMPORARY_PUBLICATIONS = """
SELECT pubname FROM pg_publication
WHERE starts_with(pubname, %s) AND pg_has_role(pubowner, 'USAGE')
"""


class Subscription:
    """One table's publication and replication slot, which it creates, repairs and drops.

    It plays the part of a PostgreSQL subscription, but runs no CREATE SUBSCRIPTION. A backfill's
    has a slot of its own, and shares the pipeline's publication.
    """

    def __init__(self, options: PostgresCdcOptions, table: str, runtime: Runtime) -> None:
        """`table` is the name in the script, which may read one table under several."""
        self.server = Server(options)
        self.options = options
        self.keeps_slot = runtime.keeps_state
        mark = hashlib.sha256(f"{runtime.scope.owner} {table.lower()}".encode()).hexdigest()[:16]
        label = re.sub("[^a-z0-9]+", "_", f"{runtime.pipeline}_{table}".lower())[:36]
        own_name = f"tailrace_{label}_{mark}" if self.keeps_slot else _TEMPORARY_PREFIX + mark
        self.slot = options.slot or own_name
        self.publication = options.publication or own_name
        self._is_log_unbounded = False
        self._table, self._runtime = table, runtime
        self._backfill_prefix = f"tailrace_backfill_{mark}_"
        if runtime.backfill:  # A slot's name has at most 63 characters.
            self.slot = self._backfill_prefix + runtime.backfill[-28:]

    def of_pipeline(self) -> "Subscription":
        """The subscription of the pipeline beside which this one's backfill runs."""
        return Subscription(self.options, self._table, replace(self._runtime, backfill=None))

    def check_server(self, connection: Connection) -> None:
        if connection.info.server_version < 130000:
            raise TailraceError(f"{self.server.name} is older than version 13.")
        if (level := connection.execute("SHOW wal_level").fetchall()[0][0]) != "logical":
            raise TailraceError(
                f"{self.server.name} has wal_level = {level}, which logs no changes to rows. "
                "Run ALTER SYSTEM SET wal_level = logical, and restart it."
            )

    def check_room_for_backfill(self, connection: Connection) -> None:
        """Refuse a server that cannot hold the missing slots, and a snapshot's temporary one."""
        needed = 1 + sum(not each._find_slot(connection) for each in (self, self.of_pipeline()))
        if (free := connection.execute(_FREE_SLOTS).fetchall()[0][0]) < needed:
            raise TailraceError(
                f"{self.server.name} has too few free replication slots for a backfill of "
                f"{self.options.table}: it needs {needed}, and has {free}. Drop slots that are no "
                "longer used, or raise max_replication_slots and restart the server."
            )

    def find_unbounded_log(self, connection: Connection) -> bool:
        """Check whether the slot's log is unbounded. True only if that was not known before."""
        if self._runtime.backfill:  # The pipeline has warned of its own slot.
            return False
        was_known = self._is_log_unbounded
        [(self._is_log_unbounded,)] = connection.execute(_KEEPS_LOG_WITHOUT_BOUND)
        return self._is_log_unbounded and not was_known

    def warn_of_unbounded_log(self) -> None:
        if self._is_log_unbounded:
            logger.warning(
                "While this pipeline is stopped, its slot %s makes %s keep all of its log, which "
                "can fill the disk. Set max_slot_wal_keep_size there, and delete the pipeline when "
                "you are done with it.",
                self.slot,
                self.server.name,
            )

    def table(self, connection: Connection, *, was_read: bool = True) -> TableInfo:
        try:
            return find_table(connection, self.options.table, self.server, was_read=was_read)
        except UnreplicableError:
            # While it is published, PostgreSQL refuses the application's updates and deletes.
            self.try_to_unpublish()
            raise

    def publish_for_session(self, connection: Connection, table: TableInfo) -> None:
        """Create a bare SELECT's publication, with a lock that shows its reader to be alive."""
        connection.execute(_HOLD, [self.publication])
        self.publish(connection, table)

    def drop_abandoned_publications(self, connection: Connection) -> None:
        for (name,) in connection.execute(_TEMPORARY_PUBLICATIONS, [_TEMPORARY_PREFIX]).fetchall():
            # Another reader may be dropping it too, and a standby can drop nothing.
            with contextlib.suppress(psycopg.Error), connection.transaction():
                if connection.execute(_IS_ABANDONED, [name]).fetchall()[0][0]:
                    connection.execute(f"DROP PUBLICATION IF EXISTS {quoted(name)}")

    def publish(self, connection: Connection, table: TableInfo) -> None:
        advice = "The table's owner can create one: name it in the option 'publication'."
        settings = "publish_via_partition_root"
        if connection.info.server_version >= 180000:  # Or a full identity makes updates fail.
            settings += ", publish_generated_columns = stored"
        with self.server.naming_errors(f"publish {table.name}", advice), connection.transaction():
            self.unpublish(connection)
            if not self._find_publication(connection, table):
                table.check_publishable()
                connection.execute(
                    f"CREATE PUBLICATION {quoted(self.publication)} FOR TABLE ONLY {table.name} "
                    f"WITH ({settings})"
                )

    def unpublish(self, connection: Connection) -> None:
        if not self.options.publication:
            connection.execute(f"DROP PUBLICATION IF EXISTS {quoted(self.publication)}")

    def try_to_unpublish(self) -> None:
        if self._runtime.backfill:
            return
        with contextlib.suppress(psycopg.Error, TailraceError), self.server.connect() as connection:
            self.unpublish(connection)

    def is_published(self, connection: Connection, table: TableInfo) -> bool:
        """Whether the publication exists. The pipeline's own counts only if it has this table."""
        if self.options.publication:
            return bool(self._find_publication(connection, table))
        return bool(connection.execute(_LISTS_TABLE, [self.publication, table.oid]).rowcount)

    def publication_version(self, connection: Connection, table: TableInfo) -> str:
        if found := self._find_publication(connection, table):
            return str(found[0])
        raise self.publication_gone()

    def publication_gone(self) -> RetryableError:
        """The error for a dropped publication. It is retryable, as a recovery creates it again."""
        return RetryableError(
            f"The publication {self.publication} was dropped from {self.server.name}."
        )

    def _find_publication(self, connection: Connection, table: TableInfo) -> Any:
        schemas = _PUBLISHED_SCHEMAS if connection.info.server_version >= 150000 else "NULL"
        arguments = {"table": table.oid, "name": self.publication}
        return connection.execute(_PUBLICATION_VERSION.format(schemas), arguments).fetchone()

    def check_publication(self, connection: Connection, table: TableInfo, names: list[str]) -> None:
        if not connection.execute(_PUBLISHES_ALL, [self.publication, table.name, names]).rowcount:
            raise TailraceError(
                f"The publication {self.publication} leaves out changes of {table.name}. It must "
                "publish every insert, update, delete and truncate, of all rows and the columns "
                "read, and for a partitioned table have publish_via_partition_root."
            )

    def slot_loss(self, connection: Connection) -> str | None:
        """Why the slot has to be created, or None if it can be read."""
        if (slot := self._find_slot(connection)) is None:
            return "its replication slot was gone"
        if slot.is_lost:
            return "its replication slot was invalidated, as by max_slot_wal_keep_size"
        return None

    def _find_slot(self, connection: Connection) -> Any:
        slot = connection.execute(_SLOT, [self.slot]).fetchone()
        if slot and not slot.fits:
            raise TailraceError(
                f"The replication slot {self.slot} in {self.server.name} is not a pgoutput slot "
                "of this database. Name another in the option 'slot'."
            )
        return slot

    def create_slot(self, connection: Connection) -> None:
        """Create the slot. An invalidated one is useless, so it is replaced even if user-named."""
        drop_if_lost = f"{_DROP_SLOT} AND wal_status = 'lost'"
        self.once_slot_is_free(lambda: connection.execute(drop_if_lost, [self.slot]))
        # Only a primary's slot can be copied to its standbys.
        has_failover = connection.info.server_version >= 170000
        failover = ", failover => NOT pg_is_in_recovery()" if has_failover else ""
        with self.server.naming_errors(f"create the slot {self.slot}", SLOT_ADVICE):
            create = f"SELECT pg_create_logical_replication_slot(%s, 'pgoutput'{failover})"
            # A backfill creates the pipeline's lost slot too, and either may come first.
            with contextlib.suppress(psycopg.errors.DuplicateObject):
                connection.execute(create, [self.slot])

    def lacks_failover(self, connection: Connection) -> bool:
        """Whether standbys could keep a copy of the slot, but have not been asked to."""
        slot = connection.execute(_SLOT, [self.slot]).fetchone()
        return bool(slot and slot.lacks_failover)

    def repair(self, connection: Connection, table: TableInfo) -> str | None:
        """Replace a lost publication or slot, and say which, since changes were lost with it."""
        with connection.transaction():
            connection.execute(_TAKE_TURN, [self.publication])  # With a backfill that shares it.
            if lacks_publication := not self.is_published(connection, table):
                self.publish(connection, table)
        if loss := self.slot_loss(connection):
            self.create_slot(connection)
        return "its publication was gone" if lacks_publication else loss

    def drop_slots(self, connection: Connection) -> None:
        """Drop a backfill's slot, or the pipeline's own and any that its backfills left behind."""
        if self._runtime.backfill:
            self._drop_backfill_slot(connection, self.slot)
            return
        for (name,) in connection.execute(_SLOTS_FROM, [self._backfill_prefix]).fetchall():
            self._drop_backfill_slot(connection, name)
        if not self.options.slot:
            self.once_slot_is_free(lambda: connection.execute(_DROP_SLOT, [self.slot]))

    def _drop_backfill_slot(self, connection: Connection, name: str) -> None:
        """The backfill is over, so a reader that still holds its slot is disconnected."""

        def drop() -> None:
            connection.execute(_END_READER, [name])
            # A slot that was still being created goes with its connection.
            with contextlib.suppress(psycopg.errors.UndefinedObject):
                connection.execute(_DROP_SLOT, [name])

        self.once_slot_is_free(drop)

    def slot_lsn(self, connection: Connection) -> int:
        """The LSN from which the slot can still send changes."""
        slot = connection.execute(_SLOT, [self.slot]).fetchone()
        if not (slot and slot.lsn):
            raise RetryableError(f"The slot {self.slot} is gone from {self.server.name}.")
        return lsn_of(slot.lsn)

    def advance_slot(self, lsn: int) -> None:
        """Try to advance the slot. A failure only keeps more of the log until the next start."""
        with contextlib.suppress(psycopg.Error, TailraceError), self.server.connect() as connection:
            arguments = {"slot": self.slot, "lsn": lsn_text(lsn)}
            self.once_slot_is_free(lambda: connection.execute(_ADVANCE, arguments))

    def once_slot_is_free(self, action: Callable[[], T]) -> T:
        policy = RetryPolicy(SLOT_WAIT_SECONDS, first_pause=0.05, longest_pause=0.1, quiet=True)
        try:
            return policy.call(action, psycopg.errors.ObjectInUse)
        except psycopg.errors.ObjectInUse as error:
            raise RetryableError(
                f"In {self.server.name}, {error.diag.message_primary}. A slot serves one table of "
                "one pipeline at a time."
            ) from None
