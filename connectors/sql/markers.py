"""A row for each writer, with the number of its last parcel, kept beside the data."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from tailrace.connectors import Parcel, Runtime, TailraceError
from tailrace.connectors.sql.catalog import TableName
from tailrace.connectors.sql.database import Database

DEFAULT_NAME = "tailrace_commits"
# Another lineage of our owner may be alive: the same pipeline at the same path on another machine.
_OTHER_LINEAGES_KEPT = timedelta(days=30)


class Markers:
    """Only a writer that opens adds a marker, so a commit that outlives its marker cannot pass."""

    def __init__(self, database: Database, name: TableName) -> None:
        self._database = database
        self._name = name
        self._table = sa.Table(
            name.name,
            sa.MetaData(),
            sa.Column("writer", sa.Text, primary_key=True),
            sa.Column("parcel", sa.BigInteger, nullable=False),
            sa.Column("pipeline", sa.Text, nullable=False),
            sa.Column("owner", sa.Text, nullable=False),
            sa.Column("lineage", sa.Text, nullable=False),
            sa.Column("attempt", sa.BigInteger, nullable=False),
            sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
            schema=name.schema,
        )

    def add(self, writer: str, runtime: Runtime) -> None:
        if not self._exists():
            self._database.wait_to_create()
            self._table.create(self._database.connection, checkfirst=True)
        scope = runtime.scope
        self._remove_spent(runtime)
        if self.last_parcel(writer) is None:  # This may repeat a commit whose answer was lost.
            insert = self._table.insert().values(
                writer=writer,
                parcel=0,
                pipeline=runtime.pipeline,
                owner=scope.owner,
                lineage=scope.lineage,
                attempt=scope.attempt,
                updated_at=datetime.now(UTC),
            )
            self._database.connection.execute(insert)

    def advance(self, parcel: Parcel) -> bool:
        """Whether this transaction is the one to publish the parcel. A rival waits for its end."""
        update = self._table.update().filter_by(writer=parcel.writer, parcel=parcel.number - 1)
        update = update.values(parcel=parcel.number, updated_at=datetime.now(UTC))
        if self._database.connection.execute(update).rowcount:
            return True
        if (self.last_parcel(parcel.writer) or 0) >= parcel.number:
            return False
        raise TailraceError(
            f"Cannot commit parcel {parcel.number} of the writer {parcel.writer}: the table "
            f"{self._name} in {self._database.address} has no record of what came before it. "
            "Was the database replaced, or restored from a backup? Nothing was changed."
        )

    def last_parcel(self, writer: str) -> int | None:
        query = sa.select(self._table.c.parcel).filter_by(writer=writer)
        number: int | None = self._database.connection.scalar(query)
        return number

    def _exists(self) -> bool:
        return sa.inspect(self._database.connection).has_table(self._name.name, self._name.schema)

    def _remove_spent(self, runtime: Runtime) -> None:
        """A recovery asks only about the last attempt that published anything."""
        scope, marker, connection = runtime.scope, self._table.c, self._database.connection
        is_ours = marker.owner == scope.owner
        is_earlier = (marker.lineage == scope.lineage) & (marker.attempt < scope.attempt)
        published = sa.select(sa.func.max(marker.attempt)).where(marker.parcel > 0)
        needed = connection.scalar(published.where(is_ours, is_earlier)) or 0
        is_spent = is_earlier & ((marker.attempt < needed) | (marker.parcel == 0))
        is_old = marker.updated_at < datetime.now(UTC) - _OTHER_LINEAGES_KEPT
        is_abandoned = (marker.lineage != scope.lineage) & is_old
        connection.execute(self._table.delete().where(is_ours, is_spent | is_abandoned))
