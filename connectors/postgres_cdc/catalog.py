"""Describes a table from PostgreSQL's catalog. No query here waits for a lock on the table."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import psycopg

from tailrace.connectors import TailraceError
from tailrace.connectors.formats.errors import FormatError
from tailrace.connectors.formats.values import locate
from tailrace.connectors.postgres_cdc.position import CENTS_SCALE, Basis, Definition
from tailrace.connectors.postgres_cdc.server import Connection, Server
from tailrace.connectors.postgres_cdc.values import SourceType

_SUBTRANSACTION_REACH = 1024
_EXACTLY_NAMED = """
SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relname = %(name)s::name AND pg_table_is_visible(c.oid)
   OR relname = substr(%(name)s, length(nspname) + 2)::name
      AND starts_with(%(name)s, nspname || '.')
"""
# A partition's first column is as old as its system columns, unless ATTACH has updated it.
_MEMBERS = """
WITH RECURSIVE tree (oid, depth) AS (
  SELECT %s::oid, 0
  UNION SELECT inhrelid, depth + 1 FROM pg_inherits JOIN tree ON inhparent = tree.oid)
SELECT c.oid, format('%%I.%%I', nspname, relname) AS name, relkind AS kind, relfilenode AS file,
  relpersistence = 'p' AS is_logged, relreplident AS identity,
  ARRAY(
    SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid
    WHERE indrelid = c.oid AND attnum = ANY ((indkey::int2[])[:indnkeyatts - 1])
      AND indimmediate AND indisvalid AND relreplident <> 'n'
      AND CASE relreplident WHEN 'i' THEN indisreplident ELSE indisprimary END
    ORDER BY attname) AS key,
  (SELECT oid FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p') AS key_constraint,
  relfilenode IN (0, c.oid) AND (
    SELECT count(DISTINCT (xmin::text, cmin::text)) = 1 FROM pg_attribute
    WHERE attrelid = c.oid AND attnum IN (-1, 1)) AS began_empty,
  (SELECT xmin::text::int8 FROM pg_attribute WHERE attrelid = c.oid AND attnum = -1) AS creator
FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace ORDER BY depth
"""
_COLUMNS = """
SELECT attname AS name, attnum AS number, atttypid AS type, a.xmin::text::int8 AS version,
  attgenerated <> '' AS is_generated, attgenerated = 'v' AS is_virtual, base.*,
  ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = base.oid ORDER BY oid) AS labels
FROM pg_attribute a, LATERAL (
  WITH RECURSIVE layers (oid, modifier, dimensions, depth) AS (
    SELECT atttypid, atttypmod, 0, 0
    UNION ALL
    SELECT greatest(typbasetype, typelem), greatest(modifier, typtypmod),
      CASE typtype WHEN 'd' THEN dimensions ELSE greatest(attndims, 1) END, depth + 1
    FROM layers JOIN pg_type USING (oid)
    WHERE typtype = 'd' OR typinput = 'array_in'::regproc AND typdelim = ',')
  SELECT oid, typname AS base, modifier, dimensions
  FROM layers JOIN pg_type USING (oid) ORDER BY depth DESC LIMIT 1) base
WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""


class UnreplicableError(TailraceError):
    """A table's changes cannot be followed, and publishing it may make its updates fail."""


def find_table(
    connection: Connection, name: str, server: Server, *, was_read: bool = False
) -> "TableInfo":
    """The table of that name, if its changes can be followed."""
    found = _find_relation(connection, name)
    members = connection.execute(_MEMBERS, [found]).fetchall()
    if was_read and not members:
        raise TailraceError(
            f"The table {name} in {server.name} has been dropped or renamed. Give it its name "
            "back or create it again, and run again. To read another table, name that in the "
            "script, and apply the edit with --backfill."
        )
    if not members:
        raise TailraceError(f"There is no table {name} in {server.name}.")
    columns = {each.name: each for each in connection.execute(_COLUMNS, [found])}
    table = TableInfo(members, columns, server.money_scale)
    table.check_replicable()
    return table


def _find_relation(connection: Connection, name: str) -> int | None:
    """The table that is spelt just so, or else the one that the name means in SQL."""
    if exact := connection.execute(_EXACTLY_NAMED, {"name": name}).fetchone():
        return int(exact.oid)
    with contextlib.suppress(psycopg.errors.InvalidName, psycopg.errors.SyntaxError):
        found: int | None = connection.execute("SELECT to_regclass(%s)::oid", [name]).fetchall()[0][
            0
        ]
        return found
    return None


@dataclass(frozen=True)
class TableInfo:
    """A table's columns, key and partitions, and the checks that it can be replicated."""

    members: Sequence[Any]
    """The catalog rows of the table, and then of its partitions."""
    columns: dict[str, Any]
    money_scale: int

    @property
    def name(self) -> str:
        """The table's quoted name, with its schema."""
        return str(self.members[0].name)

    @property
    def oid(self) -> int:
        return int(self.members[0].oid)

    @property
    def is_partitioned(self) -> bool:
        return bool(self.members[0].kind == "p")

    @property
    def key(self) -> tuple[str, ...]:
        """The columns that tell rows apart. With none, the log has all of each old row."""
        return tuple(self.members[0].key)

    @property
    def files(self) -> dict[int, int]:
        return {each.oid: each.file for each in self.members}

    def type_of(self, name: str) -> SourceType:
        column = self.columns[name]
        modifier = self.money_scale if column.base == "money" else column.modifier
        return SourceType(column.base, modifier, column.dimensions)

    def may_have_created(self, transaction: int, partition: int) -> bool:
        """Whether a transaction may have created a partition, and so truncated it unlogged.

        The ids of its subtransactions follow its own.
        """
        return any(
            each.oid == partition and (each.creator - transaction) % 2**32 < _SUBTRANSACTION_REACH
            for each in self.members
        )

    def check_replicable(self) -> None:
        for each in self.members:
            if each.kind not in "rp" or not each.is_logged:
                raise UnreplicableError(
                    f"{each.name} has no changes in PostgreSQL's log: it is a view, or a foreign, "
                    "unlogged or temporary table."
                )
        if len(self.members) > 1 and not self.is_partitioned:
            raise UnreplicableError(
                f"{self.name} has tables that inherit from it. Declare a source for each of those."
            )
        is_full = any(each.identity == "f" for each in self.members)
        if is_full and any(column.is_virtual for column in self.columns.values()):
            raise UnreplicableError(
                f"{self.name} has both REPLICA IDENTITY FULL and a virtual generated column, so "
                "PostgreSQL would refuse its updates once it is published. Give it a primary key "
                "and the default replica identity."
            )
        if lacking := [each.name for each in self.members if not self._identifies_rows(each)]:
            commands = " ".join(f"ALTER TABLE {name} REPLICA IDENTITY FULL;" for name in lacking)
            raise UnreplicableError(
                f"{lacking[0]} has no replica identity that says which row a change is to, and "
                "PostgreSQL refuses to update or delete from a published table without one. "
                f"Give it a primary key and the default replica identity, or run: {commands}"
            )

    def check_publishable(self) -> None:
        """Refuse a partitioned table with no primary key: new partitions inherit no identity."""
        if self.is_partitioned and not self.members[0].key_constraint:
            raise TailraceError(
                f"{self.name} is partitioned and has no primary key. Once it is published, "
                "PostgreSQL would refuse updates to each new partition that lacks a replica "
                "identity. Give it a primary key, or publish it yourself and name that in the "
                "option 'publication'."
            )

    def _identifies_rows(self, member: Any) -> bool:
        return bool(member.identity == "f" or (self.key and set(self.key) <= set(member.key)))

    def own_names(self, declared: Sequence[str]) -> list[str]:
        """The table's own names for these columns."""
        available = list(self.columns)
        try:
            names = [available[locate(name, available)] for name in declared]
        except FormatError as error:
            raise TailraceError(
                f"Cannot read {self.name}: {error} If it was dropped or renamed, change either "
                "table to match the other."
            ) from None
        for name in (*names, *self.key):
            if self.columns[name].is_generated:
                raise TailraceError(
                    f'The column "{name}" of {self.name} is generated, and PostgreSQL leaves those '
                    "out of its changes. Declare it as a computed column: name AS expression."
                )
        return names

    def basis(self, names: Sequence[str], publication: str) -> Basis:
        columns = {
            name: Definition(each.number, each.type, each.version, tuple(each.labels))
            for name, each in self.columns.items()
            if name in names
        }
        has_money = any(self.columns[name].base == "money" for name in columns)
        return Basis(
            key=self.key,
            key_constraint=self.members[0].key_constraint,
            columns=columns,
            files=self.files,
            publication=publication,
            money_scale=self.money_scale if has_money else CENTS_SCALE,
        )

    def unlogged_change(self, old: Basis, new: Basis) -> str | None:
        """Describe any DDL between two bases that may have changed rows without logging them."""
        if old.publication != new.publication:
            return "its publication was altered"
        if old.money_scale != new.money_scale:
            return "its money has another number of decimals"
        if (old.key, old.key_constraint) != (new.key, new.key_constraint):
            return "its key changed"
        if not new.key and old.columns.keys() != new.columns.keys():
            return "it has no key, and its rows are now told apart by other columns"
        for name in old.columns.keys() & new.columns.keys():
            was, now = old.columns[name], new.columns[name]
            is_rewritten = was.version != now.version and old.files != new.files
            is_relabelled = was.labels != now.labels[: len(was.labels)]
            if (was.number, was.type) != (now.number, now.type) or is_rewritten or is_relabelled:
                return f'its column "{name}" was altered'
        is_attached = any(not (each.oid in old.files or each.began_empty) for each in self.members)
        if self.is_partitioned and (is_attached or not old.files.items() <= new.files.items()):
            return "a partition was attached, removed or rewritten"
        return None
