"""Counts the rows that each pipeline has inserted into a table, which a fresh start must know."""

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from tailrace.connectors import Scope
from tailrace.connectors.sql.catalog import TableName
from tailrace.connectors.sql.database import Database
from tailrace.connectors.sql.sink.markers import create_or_try, has_table


class RowCounts:
    """The row counts of one table, kept beside the markers if the role may do so.

    Inserted rows carry no mark, so only counts can tell whose they are.
    """

    def __init__(self, database: Database, markers: TableName, target: TableName) -> None:
        self._database, self._target_name = database, target.sql
        self._target = sa.table(
            sa.quoted_name(target.name, quote=True),
            schema=target.schema and sa.quoted_name(target.schema, quote=True),
        )
        self._table = sa.Table(
            f"{markers.name}_rows",
            sa.MetaData(),
            sa.Column("target", sa.Text, primary_key=True),
            sa.Column("owner", sa.Text, primary_key=True),
            sa.Column("lineage", sa.Text, primary_key=True),
            sa.Column("row_count", sa.BigInteger, nullable=False),
            schema=markers.schema,
        )

    def prepare(self) -> bool:
        """Whether counts can be kept. Those of a table that has been emptied are dropped."""
        is_usable = self._database.attempt(lambda: create_or_try(self._database, self._table))
        self._database.attempt(self._drop_if_empty)
        return is_usable

    def add(self, scope: Scope, count: int) -> None:
        connection, counts = self._database.connection, self._table
        dialect = sqlite if connection.dialect.name == "sqlite" else postgresql
        insert = dialect.insert(counts).values(
            target=self._target_name, owner=scope.owner, lineage=scope.lineage, row_count=count
        )
        total = {"row_count": counts.c.row_count + count}
        connection.execute(insert.on_conflict_do_update(index_elements=counts.c[:3], set_=total))

    def split(self, scope: Scope) -> tuple[int, int]:
        """How many rows this owner's other lineages have inserted, and how many anyone else has."""
        rows: list[sa.Row[tuple[str, str, str, int]]] = []
        if has_table(self._database, self._table):
            query = sa.select(self._table).filter_by(target=self._target_name)
            self._database.attempt(lambda: rows.extend(self._database.connection.execute(query)))
        earlier = [r for r in rows if r.owner == scope.owner and r.lineage != scope.lineage]
        own = sum(row.row_count for row in earlier)
        return own, sum(row.row_count for row in rows) - own

    def is_empty(self) -> bool:
        """Whether the table surely has no rows. A role may have the right to insert alone."""
        query = sa.select(~self._any_row())
        return self._database.attempt(lambda: bool(self._database.connection.scalar(query)))

    def delete_rows(self, count: int) -> bool:
        """Empty the table, if it has just so many rows and the database allows it."""
        connection = self._database.connection

        def delete() -> bool:
            if connection.scalar(sa.select(sa.func.count()).select_from(self._target)) != count:
                return False
            deleted = connection.execute(self._target.delete()).rowcount
            self._drop_if_empty()
            return deleted == count  # More may have come meanwhile.

        return self._database.attempt(delete)

    def _drop_if_empty(self) -> None:
        removal = self._table.delete().filter_by(target=self._target_name)
        self._database.connection.execute(removal.where(~self._any_row()))

    def _any_row(self) -> sa.Exists:
        return sa.select(sa.literal_column("1")).select_from(self._target).exists()
