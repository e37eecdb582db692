"""The `sql` sink. It commits each staged batch in one transaction with its writer's marker."""

import hashlib
import logging
from collections.abc import Generator, Mapping, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from tailrace.connectors import (
    Folder,
    Parcel,
    ParcelWriter,
    Scope,
    StagedSink,
    Table,
    TailraceError,
    Writer,
)
from tailrace.connectors.formats.arrays import as_mask
from tailrace.connectors.formats.errors import error_where, first_error
from tailrace.connectors.formats.replay import upserts
from tailrace.connectors.formats.row_keys import last_of_each_key, others_with_the_same_keys
from tailrace.connectors.sql.catalog import MARKER_TABLE, TableName
from tailrace.connectors.sql.database import Database, RefusedError, RolledBackError
from tailrace.connectors.sql.dialects import database_of
from tailrace.connectors.sql.options import SqlSinkOptions
from tailrace.connectors.sql.sink.checkpoint_notes import (
    CheckpointNotingWriter,
    delete_note,
    parcels_due_with,
)
from tailrace.connectors.sql.sink.keys import StoredKeys
from tailrace.connectors.sql.sink.markers import Markers
from tailrace.connectors.sql.sink.row_by_row import ChangedRows, RowByRowWriter
from tailrace.connectors.sql.sink.row_counts import RowCounts
from tailrace.connectors.sql.sink.target import Target
from tailrace.connectors.support.reconciling import RECONCILE_ADVICE

logger = logging.getLogger(__name__)

# The staged flag has no name, which every declared column has.
_IS_DELETED = ""
_MOST_ROLLBACKS = 100


class SqlSink(StagedSink[SqlSinkOptions]):
    """Writes a table in PostgreSQL or SQLite, exactly once."""

    options_model = SqlSinkOptions
    identity_options = ("table",)
    address_options = ("url",)
    ticket_options = ("marker_table",)
    parcel_rows = 1 << 18

    def __init__(self, options: SqlSinkOptions, table: Table) -> None:
        super().__init__(options, table)
        self._database = database_of(options, table)
        self._name = TableName.parse(options.table, "table")
        written = options.marker_table
        self._marker_name = TableName.parse(written, "marker_table") if written else None
        self._purpose = f"write the table {self._name}"
        self._due: Sequence[bytes] = ()

    @property
    def accepts_changes(self) -> bool:
        return bool(self.table.primary_key)

    def check(self) -> None:
        database = self._database.for_dry_run()
        database.is_first_start = True

        def start() -> None:
            self._prepare(database, self._fit(database))

        try:
            database.run(self._purpose, start, writes=True, commits=False)
        finally:
            database.close()

    def open(self, scope: Scope, writer: int) -> Writer:
        self._database.is_first_start = self.runtime.is_first_start
        target, markers = self._target, self._markers
        name = f"{self.writer_name(scope, writer)}-{_tag(target.relation.name)}"

        def prepare() -> None:
            self._prepare(self._database, target)
            markers.add(name, self.runtime)

        self._lineages.write(scope.lineage, [])
        self._database.run(self._purpose, prepare, writes=True)
        _ = self._counts  # So that those of an emptied table go before any row comes.
        self._database.close()  # Writers only stage, so they need not each hold a connection.
        return (CheckpointNotingWriter if target.rows_interact else ParcelWriter)(self, name)

    def encode(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if not self.table.primary_key:
            return self._without_bad_rows(batch)
        if self.table.changes:
            rows, is_deleted = upserts(batch, self.table)
            written, deleted = rows.filter(~is_deleted), rows.filter(is_deleted)
        else:
            written, deleted = batch, batch[:0]
        # A key that its column cannot hold was refused when it came, and has no row to delete.
        if len(deleted) and (errors := self._key_errors(deleted)) is not None:
            deleted = deleted.filter(errors.is_null())
        rows = pa.concat_batches([deleted, self._without_bad_rows(written)])
        return rows.append_column(_IS_DELETED, pa.array(np.arange(len(rows)) < len(deleted)))

    def expect(self, tickets: Sequence[bytes]) -> None:
        self._due = tickets

    def commit(self, ticket: bytes) -> None:
        if "_target" not in vars(self):
            self._check_is_known(Parcel.of(ticket))
        super().commit(ticket)
        if self._target.rows_interact:
            delete_note(self.runtime.folder, Parcel.of(ticket))

    def publish(self, parcel: Parcel, rows: pa.Table) -> None:
        [staged] = rows.combine_chunks().to_batches()
        steps, markers, counts = self._steps(staged), self._markers, self._counts

        def load() -> None:
            if markers.advance(parcel):
                for step in steps:
                    self._database.loader(step.change).load(step.batch)
                if counts:
                    counts.add(self.runtime.scope, len(staged))

        try:
            self._database.run(self._purpose, load, writes=True)
        except RefusedError:
            # What makes room for a row may be in any parcel of the checkpoint.
            others = {other: self.staged_rows(other) for other in self._parcels_due_with(parcel)}
            waiting = {other: held for other, held in others.items() if held is not None}
            self._publish_what_is_taken(waiting | {parcel: rows})

    def is_published(self, parcel: Parcel) -> bool:
        markers = self._markers
        last = self._database.run(self._purpose, lambda: markers.last_parcel(parcel.writer))
        return (last or 0) >= parcel.number

    def check_keys(self, keys: pa.RecordBatch) -> None:
        self._stored_keys.check(keys)

    def list_keys(self) -> Generator[pa.RecordBatch, None, None]:
        return self._stored_keys.listed()

    def earlier_output(self, scope: Scope) -> str | None:
        if self.table.primary_key:  # To repeat upserts adds no rows.
            self._warn_of_rows(scope)
            return None
        if not self._has_earlier_rows(scope):
            return None
        return f"the table {self._name} in {self._database.address}"

    def check_removal(self, scope: Scope) -> None:
        if self.earlier_output(scope):
            self._database.run(
                self._purpose, lambda: self._remove_rows(scope), writes=True, commits=False
            )

    def remove_earlier_output(self, scope: Scope) -> None:
        if not self.table.primary_key and self._has_earlier_rows(scope):
            self._database.run(self._purpose, lambda: self._remove_rows(scope), writes=True)

    def forget(self) -> None:
        database, scope = self._database, self.runtime.scope
        lineages = [scope.lineage, *self._lineages.names()]

        def remove_markers() -> None:
            relation = database.describe(self._name)
            name = self._markers_beside(relation.name if relation else self._name)
            Markers(database, name).forget(scope.owner, lineages)

        if database.exists:
            database.run(self._purpose, remove_markers, writes=True)

    def close(self) -> None:
        self._database.close()

    @property
    def _lineages(self) -> Folder:
        """A folder with an empty file for each lineage that this pipeline has had.

        The same owner may have other lineages, on another machine.
        """
        return Folder(f"{self.runtime.folder_url}-lineages")

    @cached_property
    def _target(self) -> Target:
        return self._database.run(self._purpose, lambda: self._fit(self._database), writes=True)

    @cached_property
    def _stored_keys(self) -> StoredKeys:
        target = self._target
        return self._database.run(self._purpose, lambda: _keys_of(self._database, target))

    @cached_property
    def _markers(self) -> Markers:
        return Markers(self._database, self._markers_beside(self._target.relation.name))

    @cached_property
    def _counts(self) -> RowCounts | None:
        if self.table.primary_key:
            return None
        name = self._target.relation.name
        counts = RowCounts(self._database, self._markers_beside(name), name)
        return counts if self._database.run(self._purpose, counts.prepare, writes=True) else None

    def _check_is_known(self, parcel: Parcel) -> None:
        """Raise if the database is not the parcel's, before anything is created in it."""
        database = self._database
        beside = Markers(database, self._markers_beside(self._name))

        def is_known() -> bool:
            return database.describe(self._name) is not None or beside.has(parcel.writer)

        if not (database.exists and database.run(self._purpose, is_known)):
            raise beside.no_record_of(parcel)

    def _parcels_due_with(self, parcel: Parcel) -> set[Parcel]:
        """The other parcels to write in the same transaction, if rows can depend on each other.

        A parcel from before the table's constraint has no note, but a recovery lists it in
        `expect`.
        """
        if not self._target.rows_interact:
            return set()
        return {*parcels_due_with(self.runtime.folder, parcel), *map(Parcel.of, self._due)} - {
            parcel
        }

    def _markers_beside(self, table: TableName) -> TableName:
        return self._marker_name or TableName(table.schema, MARKER_TABLE)

    def _fit(self, database: Database) -> Target:
        return Target(database, self._name, self.table, self.options.schema_evolution)

    def _prepare(self, database: Database, target: Target) -> None:
        target.check_privileges(database, self.table)
        if self.table.reconcile:
            _keys_of(database, target)
        Markers(database, self._markers_beside(target.relation.name)).prepare()

    def _warn_of_rows(self, scope: Scope) -> None:
        """Say at a start from nothing that a keyed table has rows, which may never be replaced."""
        database, advice = self._database, ""
        database.is_first_start = self.runtime.is_first_start

        def has_rows() -> bool:
            found = database.describe(self._name)
            return bool(found and database.select(f"SELECT 1 FROM {found.name.sql} LIMIT 1"))

        if self.table.reconcile or not database.exists:
            return
        if self.table.changes:
            has_some, advice = database.run(self._purpose, has_rows), f" {RECONCILE_ADVICE}"
        else:
            has_some = self._has_earlier_rows(scope)
        if has_some:
            message = (
                "Earlier rows in the table %s in %s stay, unless their keys are written again.%s"
            )
            logger.warning(message, self._name, database.address, advice)

    def _has_earlier_rows(self, scope: Scope) -> bool:
        database = self._database
        database.is_first_start = self.runtime.is_first_start
        return database.exists and bool(
            database.run(self._purpose, lambda: self._earlier_counts(scope))
        )

    def _earlier_counts(self, scope: Scope) -> RowCounts | None:
        """The table's counts, if it may hold rows of this owner's other lineages."""
        if (relation := self._database.describe(self._name)) is None:
            return None
        markers = self._markers_beside(relation.name)
        counts = RowCounts(self._database, markers, relation.name)
        has_written = counts.split(scope)[0] or self._earlier_writers(scope, relation.name)
        return counts if has_written and not counts.is_empty() else None

    def _earlier_writers(self, scope: Scope, table: TableName) -> list[str]:
        """The table's writers in other lineages, and the untagged ones of version 0.1."""
        writers = Markers(self._database, self._markers_beside(table)).of_other_lineages(scope)
        return [name for name in writers if name.split("-")[5:] in ([], [_tag(table)])]

    def _remove_rows(self, scope: Scope) -> None:
        if (counts := self._earlier_counts(scope)) is None:
            return
        table = self._database.existing(self._name).name
        if writers := self._earlier_writers(scope, table):  # First, to stop a late commit.
            Markers(self._database, self._markers_beside(table)).remove(writers)
        own, others = counts.split(scope)
        if others or not own or not counts.delete_rows(own):
            raise TailraceError(
                f"Cannot remove this pipeline's earlier output from the table {self._name} in "
                f"{self._database.address}: its rows cannot be told from others, or the database "
                "will not delete them. No row was removed. Empty the table, write to another, "
                "or give the pipeline another name to add to the rows that are there."
            )

    def _without_bad_rows(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        errors = first_error([self._null_key_errors(rows), self._target.row_checks.errors(rows)])
        if errors is None:
            return rows
        self.reject(rows.filter(errors.is_valid()), errors.drop_null())
        return rows.filter(errors.is_null())

    def _key_errors(self, rows: pa.RecordBatch) -> pa.Array | None:
        keys = rows.select(list(self.table.primary_key))
        return first_error([self._null_key_errors(keys), self._target.key_checks.errors(keys)])

    def _null_key_errors(self, rows: pa.RecordBatch) -> pa.Array | None:
        return first_error(
            error_where(as_mask(rows[name].is_null()), f'the key\'s column "{name}" is NULL')
            for name in self.table.primary_key
            if rows[name].null_count
        )

    def _steps(self, staged: pa.RecordBatch) -> list[ChangedRows]:
        if not self.table.primary_key:
            return [ChangedRows(self._target.writing, staged, np.arange(len(staged)))]
        last = last_of_each_key(staged, self.table.primary_key)
        is_deleted = as_mask(staged.columns[-1])[last]
        steps = [
            ChangedRows(self._target.deleting, staged, last[is_deleted]),
            ChangedRows(self._target.writing, staged, last[~is_deleted]),
        ]
        return [step for step in steps if len(step.numbers)]

    def _publish_what_is_taken(self, parcels: Mapping[Parcel, pa.Table]) -> None:
        fatal: dict[int, str] = {}
        """Rows that make the database end the transaction, which then starts without them."""
        due: list[Parcel] = []

        def publish() -> None:
            # In one order everywhere, so that a rival waits and does not deadlock.
            in_order = sorted(parcels, key=lambda each: (each.writer, each.number))
            if (found := [each for each in in_order if self._markers.advance(each)]) != due:
                due[:] = found
                fatal.clear()
            if due:
                [staged] = pa.concat_tables(map(parcels.get, due)).combine_chunks().to_batches()
                self._write_what_is_taken(staged, fatal)

        while len(fatal) <= _MOST_ROLLBACKS:
            try:
                return self._database.run(self._purpose, publish, writes=True)
            except RolledBackError as error:
                fatal[error.row] = error.reason
        raise TailraceError(
            f"Cannot {self._purpose}: over {_MOST_ROLLBACKS} rows each ended the transaction, with "
            f"'{fatal.popitem()[1]}'. Write ABORT for ROLLBACK in its trigger or constraint."
        )

    def _write_what_is_taken(self, staged: pa.RecordBatch, fatal: dict[int, str]) -> None:
        writer = RowByRowWriter(self._database, self._target.constraints)
        refused = writer.write([step.without(fatal) for step in self._steps(staged)])
        if self.table.primary_key and not self.table.changes and (refused or fatal):
            # A key's earlier row counts if its last is refused.
            numbers = others_with_the_same_keys(staged, self.table.primary_key, [*refused, *fatal])
            found = writer.in_order(
                ChangedRows(self._target.writing, staged, numbers).without(fatal)
            )
            refused |= {row: why.reason for row, why in found.items()}
        refused |= fatal
        if order := sorted(refused, key=lambda row: (row in writer.blocked, row)):
            rows = staged.select(range(len(self.table.schema))).take(order)
            self.reject(rows, pa.array([refused[row] for row in order]))
        if self._counts:
            self._counts.add(self.runtime.scope, len(staged) - len(refused))


def _keys_of(database: Database, target: Target) -> StoredKeys:
    return StoredKeys(database, target.relation, target.deleting.bindings)


def _tag(table: TableName) -> str:
    """The suffix of a table's writer names, since one marker table serves many tables."""
    return hashlib.sha256(table.sql.encode()).hexdigest()[:8]
