"""Stores the number of each writer's last committed parcel beside the data, for exactly once."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from tailrace.connectors import START_OVER, Parcel, Runtime, Scope, TailraceError
from tailrace.connectors.sql.catalog import TableName
from tailrace.connectors.sql.database import Database

# Another lineage of our owner may be alive: the same pipeline at the same path on another machine.
_OTHER_LINEAGES_KEPT = timedelta(days=30)


class Markers:
    """The database's table of commit markers, with a row for each writer.

    Only a writer that opens adds a marker, so a commit that outlives its marker cannot pass.
    """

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

    def prepare(self) -> None:
        create_or_try(self._database, self._table)

    def add(self, writer: str, runtime: Runtime) -> None:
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
        """Advance the marker, and return False if the parcel is already published.

        A concurrent commit of the same parcel waits for this transaction to end.
        """
        update = self._table.update().filter_by(writer=parcel.writer, parcel=parcel.number - 1)
        update = update.values(parcel=parcel.number, updated_at=datetime.now(UTC))
        if self._database.connection.execute(update).rowcount:
            return True
        if (self.last_parcel(parcel.writer) or 0) >= parcel.number:
            return False
        raise self.no_record_of(parcel)

    def has(self, writer: str) -> bool:
        return has_table(self._database, self._table) and self.last_parcel(writer) is not None

    def no_record_of(self, parcel: Parcel) -> TailraceError:
        return TailraceError(
            f"Cannot commit a checkpoint's rows ({parcel.id}): the table {self._name} in "
            f"{self._database.address} has no record of the commits before them. Was the database "
            "replaced, or restored from a backup? Nothing was changed. Point the sink at the "
            f"right database, or {START_OVER}."
        )

    def last_parcel(self, writer: str) -> int | None:
        query = sa.select(self._table.c.parcel).filter_by(writer=writer)
        number: int | None = self._database.connection.scalar(query)
        return number

    def of_other_lineages(self, scope: Scope) -> list[str]:
        """This owner's writers that have published anything in another lineage."""
        if not has_table(self._database, self._table):
            return []
        marker = self._table.c
        query = sa.select(marker.writer).where(marker.lineage != scope.lineage, marker.parcel > 0)
        return list(self._database.connection.scalars(query.filter_by(owner=scope.owner)))

    def remove(self, writers: Collection[str]) -> None:
        removal = self._table.delete().where(self._table.c.writer.in_(writers))
        self._database.connection.execute(removal)

    def forget(self, owner: str, lineages: Collection[str]) -> None:
        if has_table(self._database, self._table):
            is_dead = self._table.c.lineage.in_(lineages) | self._is_old()
            self._database.connection.execute(
                self._table.delete().filter_by(owner=owner).where(is_dead)
            )

    def _is_old(self) -> sa.ColumnElement[bool]:
        return self._table.c.updated_at < datetime.now(UTC) - _OTHER_LINEAGES_KEPT

    def _remove_spent(self, runtime: Runtime) -> None:
        """Delete the markers that no recovery needs: it asks only about the last that published."""
        scope, marker, connection = runtime.scope, self._table.c, self._database.connection
        is_ours = marker.owner == scope.owner
        is_earlier = (marker.lineage == scope.lineage) & (marker.attempt < scope.attempt)
        published = sa.select(sa.func.max(marker.attempt)).where(marker.parcel > 0)
        needed = connection.scalar(published.where(is_ours, is_earlier)) or 0
        is_spent = is_earlier & ((marker.attempt < needed) | (marker.parcel == 0))
        is_abandoned = (marker.lineage != scope.lineage) & self._is_old()
        connection.execute(self._table.delete().where(is_ours, is_spent | is_abandoned))


def has_table(database: Database, table: sa.Table) -> bool:
    """Whether one of the sink's own tables exists."""
    return sa.inspect(database.connection).has_table(table.name, table.schema)


def create_or_try(database: Database, table: sa.Table) -> None:
    """Create one of our own tables, or have the database check our privileges on it."""
    if not has_table(database, table):
        database.wait_to_create()
        table.create(database.connection, checkfirst=True)
    nothing, first = sa.false(), table.c[0]
    for statement in (
        table.insert().from_select(list(table.c), sa.select(table).where(nothing)),
        table.update().values({first: first}).where(nothing),
        table.delete().where(nothing),
    ):
        database.connection.execute(statement)
