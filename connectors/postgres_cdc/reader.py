"""Copies a table, follows its log, and copies it again whenever the log lacks a change."""

import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import psycopg
import pyarrow as pa

from tailrace.connectors import (
    REBUILD,
    Chunk,
    NoRows,
    Problems,
    Reader,
    RetryableError,
    TailraceError,
)
from tailrace.connectors.postgres_cdc.catalog import TableInfo
from tailrace.connectors.postgres_cdc.chunks import Chunks, Stamps
from tailrace.connectors.postgres_cdc.log import Log, LogClock
from tailrace.connectors.postgres_cdc.lost_log import has_other_commits, is_past_the_log
from tailrace.connectors.postgres_cdc.pgoutput import Relation
from tailrace.connectors.postgres_cdc.position import Basis, Commit, Place, Position
from tailrace.connectors.postgres_cdc.replication import Replication
from tailrace.connectors.postgres_cdc.server import Connection
from tailrace.connectors.postgres_cdc.snapshot import Snapshot
from tailrace.connectors.postgres_cdc.subscription import Subscription

logger = logging.getLogger(__name__)

CATALOG_SECONDS = 1.0
# Looking at the catalog takes at most this share of the time.
CATALOG_LOAD = 0.05
_LOST_LOG = "the server may lack changes that were read, as after a failover or a restore"


class TableReader(Reader):
    """Reads one table as row edits: a snapshot, then the changes from its replication slot."""

    _connection: Connection
    _table: TableInfo
    _chunks: Chunks

    def __init__(
        self,
        subscription: Subscription,
        position: Position,
        schema: pa.Schema,
        metadata: Sequence[str],
        vet: Callable[[Chunk], Problems | None] | None,
    ) -> None:
        """`vet` finds the records of a chunk that would fail the pipeline."""
        self._validate = vet
        self._has_copied = False
        self._subscription = subscription
        self._position = position
        self._schema, self._metadata = schema, metadata
        self._closing = contextlib.ExitStack()
        self._replication: Replication | None = None
        self._input: Snapshot | Log | None = None
        self._catalog_due_at = 0.0
        self._awaits_partition = False
        self._followed_from: int | None = None
        self._clock: LogClock | None = None

    def poll(self, max_records: int) -> Chunk | NoRows:
        with self._subscription.server.naming_errors(f"read {self._subscription.options.table}"):
            if self._input is None:
                self._open()
            if isinstance(self._input, Snapshot):
                return self._poll_snapshot(self._input, max_records)
            assert self._input is not None
            log = self._input
            if self._clock:
                self._clock.mark()
            while True:
                polled = self._poll_log(log, max_records)
                # A poll without rows would leave the changes behind it to a later checkpoint.
                is_empty = isinstance(polled, Chunk) and not polled.record_count
                if not (is_empty and log is self._input and log.holds_messages):
                    return self._with_watermark(polled) if log is self._input else polled

    def position(self) -> bytes:
        return self._position.to_bytes()

    def follows(self, position: Position) -> bool:
        """Whether a position is in the log that the slot has, and not in one that was lost."""
        first = self._followed_from
        return bool(position.basis and first is not None and position.generation >= first)

    def confirm(self, lsn: int) -> None:
        if replication := self._replication:
            replication.confirm(lsn)

    def close(self) -> None:
        self._closing.close()
        self._input = None

    def _open(self) -> None:
        subscription, position = self._subscription, self._position
        self._replication = Replication(subscription.server)
        self._closing.callback(self._replication.close)
        identity = self._replication.identify()
        if identity.system != position.system:
            raise TailraceError(
                f"{subscription.server.name} is not the server that this pipeline has been "
                "reading: its system identifier differs. Check the option 'url'. To read this "
                f"server instead, {REBUILD}."
            )
        self._connect()
        subscription.drop_abandoned_publications(self._connection)
        self._table = subscription.table(self._connection)
        if self._table.oid != position.relation:
            position.relation = self._table.oid
            self._copy_again("another table has taken its name")
        [(started,)] = self._connection.execute("SELECT pg_postmaster_start_time()::text")
        if subscription.keeps_slot:
            self._check_log(self._replication, position.server_started not in (None, started))
            self._configure_slot(self._replication)
        else:
            subscription.publish_for_session(self._connection, self._table)
            self._closing.callback(subscription.try_to_unpublish)
            position.basis = None
        position.timeline, position.server_started = identity.timeline, started
        if position.basis:
            self._follow()
        else:
            self._begin_snapshot()

    def _check_log(self, replication: Replication, has_restarted: bool) -> None:
        """Decide on a new snapshot, unless the slot has every change since the position."""
        subscription, position, connection = self._subscription, self._position, self._connection
        loss = subscription.repair(connection, self._table)
        if not position.basis:
            return
        if loss:
            self._copy_again(loss)
        elif subscription.slot_lsn(connection) > position.place.lsn:
            self._copy_again("its replication slot is ahead of the checkpoint")
        elif is_past_the_log(position, replication):
            self._copy_again(_LOST_LOG)
        elif not self._log_still_applies(position.basis):
            return
        elif has_restarted and has_other_commits(position, subscription, connection):
            self._copy_again(_LOST_LOG)

    def _configure_slot(self, replication: Replication) -> None:
        subscription = self._subscription
        if subscription.lacks_failover(self._connection):
            subscription.once_slot_is_free(lambda: replication.enable_failover(subscription.slot))
        # The first start has warned as it made the slot.
        if subscription.find_unbounded_log(self._connection) and self._position.generation:
            subscription.warn_of_unbounded_log()

    def _connect(self) -> None:
        self._connection = self._subscription.server.connect()
        self._closing.callback(self._connection.close)

    def _read_catalog(self) -> Basis:
        """Describe the table again, and schedule the next look at the catalog."""
        started = time.monotonic()
        self._table = self._subscription.table(self._connection)
        if self._table.oid != self._position.relation:
            raise RetryableError(f"Another table has taken the name {self._table.name}.")
        self._chunks = Chunks(self._table, self._schema, self._metadata)
        version = self._subscription.publication_version(self._connection, self._table)
        self._catalog_due_at = started + max(
            CATALOG_SECONDS, (time.monotonic() - started) / CATALOG_LOAD
        )
        return self._table.basis(self._chunks.names, version)

    def _log_still_applies(self, basis: Basis) -> bool:
        """Whether the log still leads from the rows read to the table as it is."""
        self._position.basis = now = self._read_catalog()
        if change := self._table.unlogged_change(basis, now):
            self._copy_again(change)
        return change is None

    def _copy_again(self, reason: str) -> None:
        logger.warning("%s is copied again, since %s.", self._table.name, reason)
        self._position.basis = None

    def _begin_snapshot(self) -> None:
        assert self._replication
        now = self._read_catalog()
        self._subscription.check_publication(self._connection, self._table, self._chunks.names)
        name, lsn = self._replication.export_snapshot()
        self._connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        self._connection.execute(f"SET TRANSACTION SNAPSHOT '{name}'")
        self._connection.execute(f"LOCK {self._table.name} IN ACCESS SHARE MODE")
        # TRUNCATE and ALTER TABLE hide rows from a snapshot that was taken before them.
        with self._subscription.server.connect() as outside:
            locked = self._subscription.table(outside)
        if self._read_catalog() != now or locked.basis(self._chunks.names, now.publication) != now:
            raise RetryableError(f"{self._table.name} was altered just as its snapshot began.")
        if self._subscription.keeps_slot:
            self._replication.drop_temporary_slot()
        # The first rows stand for all the time before them.
        time_us = time.time_ns() // 1000 if self._position.place.lsn else 0
        self._snapshot_basis, self._snapshot_at = now, (lsn, time_us)
        self._position.generation += 1
        self._position.basis, self._has_copied = None, True
        self._input = Snapshot(self._connection, self._table, self._chunks.names)

    def _poll_snapshot(self, snapshot: Snapshot, count: int) -> Chunk | NoRows:
        position = self._position
        if not snapshot.has_ended:
            texts, count = snapshot.read(count)
            stamps = Stamps.of_snapshot(count, *self._snapshot_at)
            return self._chunks.of_rows(texts, stamps, position.generation)
        self._connection.execute("COMMIT")
        position.basis, position.place = self._snapshot_basis, Place(self._snapshot_at[0])
        # The snapshot saw every commit below its LSN.
        position.last_commit = Commit(position.place.lsn - 1)
        if self._subscription.keeps_slot:
            # No recovery needs the log before a snapshot. A confirmation alone could be undone by
            # the server's restart, which would then look like a restore.
            self._subscription.advance_slot(position.place.lsn)
        self._follow()
        if position.generation == 1:
            return self.poll(count)
        stamps = Stamps.of_snapshot(1, *self._snapshot_at)
        return self._chunks.clearing(stamps, position.generation)

    def _follow(self) -> None:
        subscription, replication, lsn = (
            self._subscription,
            self._replication,
            self._position.place.lsn,
        )
        assert replication
        slot = subscription.slot if subscription.keeps_slot else replication.temporary_slot
        if "commit_time" in self._metadata:
            self._clock = LogClock(self._connection)
            self._clock.mark()  # First, so that it is reached by when the log has caught up.
        end_lsn = replication.identify().end_lsn
        subscription.once_slot_is_free(
            lambda: replication.start(slot, subscription.publication, lsn)
        )
        # Nobody else can move it now. The server would silently skip to where it is.
        if subscription.keeps_slot and subscription.slot_lsn(self._connection) > lsn:
            raise RetryableError(f"Something else has read from the replication slot {slot}.")
        if self._followed_from is None:
            self._followed_from = self._position.generation
        self._input = Log(replication, self._position, end_lsn)

    def _with_watermark(self, polled: Chunk | NoRows) -> Chunk | NoRows:
        position = self._position
        time_us = self._clock.reached(position.place.lsn) if self._clock else None
        if time_us is None or not position.basis:
            return polled
        if isinstance(polled, NoRows):
            polled = replace(self._chunks.nothing(position.generation), caught_up=True)
        return replace(polled, watermark_us=time_us)

    def _poll_log(self, log: Log, count: int) -> Chunk | NoRows:
        position = self._position
        if position.basis and time.monotonic() >= self._catalog_due_at:
            self._log_still_applies(position.basis)
        if not position.basis:
            self.close()
            return self.poll(count)
        try:
            found = log.next(count)
        except psycopg.errors.UndefinedObject:
            raise self._subscription.publication_gone() from None
        match found:
            case Relation() as relation:
                self._handle_relation(relation)
                chunk = self._chunks.nothing(position.generation)
            case numbers if not len(numbers):
                if log.is_caught_up:
                    return NoRows.CAUGHT_UP
                chunk = self._chunks.nothing(position.generation)
            case numbers if log.truncates(numbers):
                position.generation += 1
                stamps = Stamps.of_changes(log.messages, numbers)
                chunk = self._chunks.clearing(stamps, position.generation)
            case numbers:
                chunk = self._chunks.of_changes(
                    log.messages, numbers, self._relation, position.generation
                )
                if log.is_backlog(numbers) and self._may_have_failed_before(chunk):
                    self._copy_again("its log holds a bad value, which may have been fixed since")
                    chunk = self._chunks.nothing(position.generation)
        return replace(chunk, caught_up=log.is_caught_up)

    def _may_have_failed_before(self, chunk: Chunk) -> bool:
        """Whether the chunk has a bad value that may have failed an earlier attempt.

        Fixing the row leaves the bad value in the log, so only a new snapshot gets past it.
        """
        return bool(not self._has_copied and self._validate and self._validate(chunk))

    def _handle_relation(self, relation: Relation) -> None:
        """Check a Relation message, which precedes a table's first change and follows any DDL.

        A partition's message comes right after its table's.
        """
        is_ours = relation.oid == self._position.relation
        is_partition = self._awaits_partition and not is_ours
        self._awaits_partition = is_ours and self._table.is_partitioned
        assert self._position.basis
        if not (is_ours or is_partition) or not self._log_still_applies(self._position.basis):
            return
        if relation.oid not in self._table.files:
            self._copy_again("a partition has come and gone")
        elif is_partition and self._table.may_have_created(relation.transaction, relation.oid):
            self._copy_again("a partition was filled by the transaction that created it")
        elif is_ours and not self._chunks.can_read(relation):
            self._copy_again("it had other columns for a while")
        elif is_ours:
            self._relation = relation
