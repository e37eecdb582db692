"""The `postgres_cdc` source. Modules that import psycopg are imported where first needed."""

import contextlib
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa

from tailrace.connectors import (
    History,
    OptionError,
    Reader,
    RetryableError,
    Source,
    Split,
    Table,
    TailraceError,
    failing_at_first_start,
    require,
)
from tailrace.connectors.formats.errors import type_name
from tailrace.connectors.formats.sampling import INFERRED
from tailrace.connectors.postgres_cdc.options import (
    SLOT_NAMES,
    TABLE_NAMES,
    PostgresCdcOptions,
    parameters_of,
)
from tailrace.connectors.postgres_cdc.position import Place, Position
from tailrace.connectors.postgres_cdc.values import is_readable

if TYPE_CHECKING:
    from tailrace.connectors.postgres_cdc.catalog import TableInfo
    from tailrace.connectors.postgres_cdc.reader import TableReader
    from tailrace.connectors.postgres_cdc.server import Connection
    from tailrace.connectors.postgres_cdc.subscription import Subscription

_METADATA = {
    "commit_time": pa.timestamp("us", "UTC"),
    "lsn": pa.int64(),
    "txid": pa.int64(),
    "op": pa.string(),
}


class PostgresCdcSource(Source[PostgresCdcOptions]):
    """Reads a PostgreSQL table as one split of row edits."""

    options_model = PostgresCdcOptions
    identity_options = (*TABLE_NAMES, *SLOT_NAMES)
    metadata_types = _METADATA
    polls_block = False
    can_replay = True
    gives_watermarks = True
    has_history = True

    def __init__(self, options: PostgresCdcOptions, table: Table) -> None:
        super().__init__(options, table)
        require("psycopg", "postgres", "The connector 'postgres_cdc'")
        if "${env:" not in options.url:
            parameters_of(options)
        for field in table.schema:
            if not is_readable(field.type):
                raise OptionError(
                    "",
                    f'The column "{field.name}" cannot be read as {type_name(field.type)}. '
                    "Declare it as TEXT, and cast it in a computed column.",
                )
        self._reader: TableReader | None = None
        self._confirmed_lsn = 0

    @property
    def bounded(self) -> bool:
        return False

    @property
    def emits_edits(self) -> bool:
        return True

    @cached_property
    def _subscription(self) -> "Subscription":
        from tailrace.connectors.postgres_cdc.subscription import Subscription

        return Subscription(self.options, self.table.name, self.runtime)

    def infer_schema(self) -> pa.Schema:
        from tailrace.connectors.postgres_cdc.catalog import find_table
        from tailrace.connectors.postgres_cdc.server import Server

        server = Server(self.options)
        with server.naming_errors(f"read {self.options.table}"), server.connect() as connection:
            table = find_table(connection, self.options.table, server)
        return pa.schema(
            pa.field(name, table.type_of(name).nearest, metadata={INFERRED: ""})
            for name, column in table.columns.items()
            if not column.is_generated
        )

    def splits(self, known: Sequence[Split] | None) -> list[Split]:
        if known is not None:
            return []
        action = f"read {self.options.table}"
        with failing_at_first_start(), self._subscription.server.naming_errors(action):
            return [Split("table", self._set_up().to_bytes())]

    def _set_up(self) -> Position:
        """Check the server and the table, and only then create the publication and the slot."""
        subscription = self._subscription
        with subscription.server.connect() as connection:
            start, table, names = self._check(connection, was_read=False)
            if subscription.keeps_slot:
                # The slot goes first, so that one which is in use keeps its publication.
                try:
                    subscription.drop_slots(connection)
                except RetryableError as error:
                    raise RetryableError(
                        f"{error} To backfill an edit of the option 'table', give the table "
                        f"{self.table.name} another name in the script too."
                    ) from None
                subscription.publish(connection, table)
                try:
                    subscription.check_publication(connection, table, names)
                    if subscription.slot_loss(connection):
                        subscription.create_slot(connection)
                except TailraceError:
                    subscription.unpublish(connection)
                    raise
                if subscription.find_unbounded_log(connection):
                    subscription.warn_of_unbounded_log()
        return start

    def history_of(self, split: Split) -> History:
        """A new snapshot, of the table that the options lead to now."""
        from tailrace.connectors.postgres_cdc.server import NoWalSenderError

        subscription = self._subscription
        with (
            failing_at_first_start(outage=NoWalSenderError),
            subscription.server.naming_errors(f"read {self.options.table}"),
            subscription.server.connect() as connection,
        ):
            start, table, names = self._check(connection, was_read=True)
            if subscription.is_published(connection, table):
                subscription.check_publication(connection, table, names)
            subscription.check_room_for_backfill(connection)
        return History(start.to_bytes())

    def _check(
        self, connection: "Connection", *, was_read: bool
    ) -> tuple[Position, "TableInfo", list[str]]:
        """Check that the table can be read. Give a first position, the table and its columns."""
        from tailrace.connectors.postgres_cdc.chunks import Chunks
        from tailrace.connectors.postgres_cdc.replication import Replication
        from tailrace.connectors.postgres_cdc.snapshot import query_of

        subscription = self._subscription
        subscription.check_server(connection)
        with contextlib.closing(Replication(subscription.server)) as replication:
            system = replication.identify().system
        table = subscription.table(connection, was_read=was_read)
        names = Chunks(table, self.table.schema, ()).names
        connection.execute(f"{query_of(table, names)} LIMIT 0")
        return Position(system=system, relation=table.oid), table, names

    def open(self, split: Split, columns: Sequence[str], metadata: Sequence[str]) -> Reader:
        from tailrace.connectors.postgres_cdc.backfill import BackfillReader
        from tailrace.connectors.postgres_cdc.reader import TableReader

        kind = BackfillReader if self.runtime.backfill else TableReader
        schema = pa.schema(map(self.table.schema.field, columns))
        position = Position.model_validate_json(split.position)
        self._reader = kind(self._subscription, position, schema, metadata, self.vet)
        return self._reader

    def position_of_new_copy(self, position: bytes, *, keeps_history: bool) -> bytes:
        start = Position.model_validate_json(position)
        start.basis = None
        if not keeps_history:
            start.place = Place()
        return start.to_bytes()

    def acknowledge(self, splits: Sequence[Split]) -> None:
        position = Position.model_validate_json(splits[0].position)
        if self._reader and self._reader.follows(position):
            self._confirmed_lsn = position.place.lsn
            self._reader.confirm(self._confirmed_lsn)

    def forget(self) -> None:
        subscription = self._subscription
        what = "slot" if self.runtime.backfill else "slot and publication"
        with (
            subscription.server.naming_errors(f"drop the {what} {subscription.slot}"),
            subscription.server.connect() as connection,
        ):
            subscription.drop_slots(connection)
            if not self.runtime.backfill:
                subscription.unpublish(connection)

    def close(self) -> None:
        # A connection that closes may take the last confirmation with it.
        if self._confirmed_lsn and self._subscription.keeps_slot:
            self._subscription.advance_slot(self._confirmed_lsn)
        if self._reader:
            self._subscription.warn_of_unbounded_log()
