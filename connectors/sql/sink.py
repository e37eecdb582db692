"""Inserts, upserts and deletions, each parcel in one transaction with its writer's marker."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from tailrace.connectors import Indices, Parcel, StagedSink, Table, TailraceError
from tailrace.connectors.formats.replay import upserts
from tailrace.connectors.formats.values.arrays import as_mask
from tailrace.connectors.formats.values.faults import fault_where, first_fault
from tailrace.connectors.sql.catalog import TableName
from tailrace.connectors.sql.database import Change, RefusedError, RolledBackError
from tailrace.connectors.sql.dialects import database_of
from tailrace.connectors.sql.markers import DEFAULT_NAME, Markers
from tailrace.connectors.sql.options import SqlSinkOptions
from tailrace.connectors.sql.target import Target

# The staged flag has no name, which every declared column has.
_IS_DELETED = ""
# A refused row may be taken once another has gone in, as a child is after its parent.
_SIFTING_PASSES = 4
_MOST_ROLLBACKS = 100


@dataclass(frozen=True)
class _Step:
    change: Change
    rows: pa.RecordBatch
    numbers: Indices
    """Which of the rows it is for."""

    def without(self, numbers: Indices) -> "_Step":
        return replace(self, numbers=np.setdiff1d(self.numbers, numbers))

    @property
    def batch(self) -> pa.RecordBatch:
        rows = self.rows.select([each.field.name for each in self.change.bindings])
        return rows if len(self.numbers) == len(rows) else rows.take(self.numbers)


class SqlSink(StagedSink[SqlSinkOptions]):
    options_model = SqlSinkOptions
    identity_options = ("table",)
    address_options = ("url",)
    parcel_rows = 1 << 18

    def __init__(self, options: SqlSinkOptions, table: Table) -> None:
        super().__init__(options, table)
        self._database = database_of(options, table)
        self._name = TableName.parse(options.table, "table")
        written = options.marker_table
        self._marker_name = TableName.parse(written, "marker_table") if written else None
        self._purpose = f"write the table {self._name}"

    @property
    def accepts_changes(self) -> bool:
        return bool(self.table.primary_key)

    def begin(self, writer: str) -> None:
        self._database.is_first_start = self.runtime.is_first_start
        target, markers = self._target, self._markers

        def prepare() -> None:
            target.rehearse(self._database, self.table)
            markers.add(writer, self.runtime)

        self._database.run(self._purpose, prepare, writes=True)
        self._database.close()  # Writers only stage, so they need not each hold a connection.

    def encode(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if not self.table.primary_key:
            return self._without_bad_rows(batch)
        if self.table.changes:
            rows, is_deleted = upserts(batch, self.table)
            written, deleted = rows.filter(~is_deleted), rows.filter(is_deleted)
        else:
            written, deleted = batch, batch[:0]
        # A key that its column cannot hold was refused when it came, and has no row to delete.
        if len(deleted) and (faults := self._key_faults(deleted)) is not None:
            deleted = deleted.filter(faults.is_null())
        rows = pa.concat_batches([deleted, self._without_bad_rows(written)])
        return rows.append_column(_IS_DELETED, pa.array(np.arange(len(rows)) < len(deleted)))

    def publish(self, parcel: Parcel, rows: pa.Table) -> None:
        [staged] = rows.combine_chunks().to_batches()
        steps, markers = self._steps(staged), self._markers

        def load() -> None:
            if markers.advance(parcel):
                for step in steps:
                    self._database.loader(step.change).load(step.batch)

        try:
            self._database.run(self._purpose, load, writes=True)
        except RefusedError:
            if self.table.changes or len(steps[0].rows) == len(staged):
                self._publish_what_is_taken(parcel, steps, _SIFTING_PASSES)
            else:  # A key's earlier row counts if its last is refused, so all go once, in order.
                every = staged.select(range(len(self.table.schema)))
                in_order = _Step(self._target.writing, every, np.arange(len(every)))
                self._publish_what_is_taken(parcel, [in_order], 1)

    def is_published(self, parcel: Parcel) -> bool:
        markers = self._markers
        last = self._database.run(self._purpose, lambda: markers.last_parcel(parcel.writer))
        return (last or 0) >= parcel.number

    def close(self) -> None:
        self._database.close()

    @cached_property
    def _target(self) -> Target:
        database = self._database
        return database.run(
            self._purpose, lambda: Target(database, self._name, self.table), writes=True
        )

    @cached_property
    def _markers(self) -> Markers:
        beside = TableName(self._target.relation.name.schema, DEFAULT_NAME)
        return Markers(self._database, self._marker_name or beside)

    def _without_bad_rows(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        faults = first_fault([self._null_key_faults(rows), self._target.row_checks.faults(rows)])
        if faults is None:
            return rows
        self.reject(rows.filter(faults.is_valid()), faults.drop_null())
        return rows.filter(faults.is_null())

    def _key_faults(self, rows: pa.RecordBatch) -> pa.Array | None:
        keys = rows.select(list(self.table.primary_key))
        return first_fault([self._null_key_faults(keys), self._target.key_checks.faults(keys)])

    def _null_key_faults(self, rows: pa.RecordBatch) -> pa.Array | None:
        return first_fault(
            fault_where(as_mask(rows[name].is_null()), f'the key\'s column "{name}" is NULL')
            for name in self.table.primary_key
            if rows[name].null_count
        )

    def _steps(self, staged: pa.RecordBatch) -> list[_Step]:
        if not self.table.primary_key:
            return [_Step(self._target.writing, staged, np.arange(len(staged)))]
        # Each key's last row, be it a deletion or not.
        latest, _ = upserts(staged, replace(self.table, schema=staged.schema, changes=False))
        rows = latest.select(range(len(self.table.schema)))
        is_deleted = as_mask(latest.columns[-1])
        steps = [
            _Step(self._target.deleting, rows, np.flatnonzero(is_deleted)),
            _Step(self._target.writing, rows, np.flatnonzero(~is_deleted)),
        ]
        return [step for step in steps if len(step.numbers)]

    def _publish_what_is_taken(self, parcel: Parcel, steps: list[_Step], passes: int) -> None:
        fatal: dict[int, str] = {}
        """Rows that make the database end the transaction, which then starts without them."""

        def sift() -> None:
            if self._markers.advance(parcel):
                others = [step.without(np.fromiter(fatal, np.int64)) for step in steps]
                if refused := dict(sorted((self._sift(others, passes) | fatal).items())):
                    self.reject(steps[0].rows.take(list(refused)), pa.array(refused.values()))

        while len(fatal) <= _MOST_ROLLBACKS:
            try:
                return self._database.run(self._purpose, sift, writes=True)
            except RolledBackError as error:
                fatal[error.row] = error.reason
        raise TailraceError(
            f"Cannot {self._purpose}: over {_MOST_ROLLBACKS} rows each ended the transaction, with "
            f"'{fatal.popitem()[1]}'. Write ABORT for ROLLBACK in its trigger or constraint."
        )

    def _sift(self, steps: list[_Step], passes: int) -> dict[int, str]:
        for _ in range(passes):
            refused, left = dict[int, str](), []
            for step in steps:
                try:
                    found = self._database.loader(step.change).sift(step.batch)
                except RolledBackError as error:
                    raise RolledBackError(int(step.numbers[error.row]), error.reason) from None
                left.append(replace(step, numbers=step.numbers[list(found)]))
                refused |= dict(zip(left[-1].numbers.tolist(), found.values(), strict=True))
            if len(refused) in (0, sum(len(step.numbers) for step in steps)):
                break
            steps = left
        return refused
