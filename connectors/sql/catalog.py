"""Describes a database's tables, in the same terms for every dialect."""

import enum
import re
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from tailrace.connectors import OptionError, TailraceError
from tailrace.connectors.formats.errors import FormatError
from tailrace.connectors.formats.values import fold, locate

MARKER_TABLE = "tailrace_commits"

CREATED_COMMENT = "Created by Tailrace"
"""The table comment that marks a table as created by a sink, which may then add columns."""
_PART = r'"(?:[^"\0]|"")+"|[^."\0][^.\0]*'


def quote(name: str) -> str:
    """A name as a quoted SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


@dataclass(frozen=True)
class TableName:
    """A table's name, with its schema if one was given."""

    schema: str | None
    name: str

    @classmethod
    def parse(cls, written: str, option: str) -> Self:
        found = re.fullmatch(rf"(?:({_PART})\.)?({_PART})", written)
        if not found:
            raise OptionError(
                option, "Write a name or schema.name, with double quotes around one that has a dot."
            )
        return cls(found[1] and _unquoted(found[1]), _unquoted(found[2]))

    @property
    def sql(self) -> str:
        return ".".join(quote(part) for part in (self.schema, self.name) if part)

    def __str__(self) -> str:
        return ".".join(part for part in (self.schema, self.name) if part)


def _unquoted(part: str) -> str:
    return part[1:-1].replace('""', '"') if part.startswith('"') else part


class Family(enum.Enum):
    """A group of database types that take the same values."""

    BOOLEAN = enum.auto()
    INTEGER = enum.auto()
    DECIMAL = enum.auto()
    FLOAT = enum.auto()
    TEXT = enum.auto()
    BYTES = enum.auto()
    DATE = enum.auto()
    TIME = enum.auto()
    TIMESTAMP = enum.auto()
    INTERVAL = enum.auto()
    JSON = enum.auto()
    ARRAY = enum.auto()
    PARSED = enum.auto()
    """A type that only the database can read from text, such as uuid or an enum."""
    NUMBER = enum.auto()
    """SQLite's numeric type: a 64-bit integer or a float."""
    NUMBER_IF_POSSIBLE = enum.auto()
    """SQLite's type that takes anything, but turns text that looks like a number into one."""
    ANY = enum.auto()


@dataclass(frozen=True)
class ColumnType:
    """A column's type in the database, its limits, and the type that is inferred for it."""

    sql: str
    family: Family
    inferred: pa.DataType
    size: int | None = None
    """Bits of an integer or a float, characters of text, or digits of a decimal."""
    scale: int | None = None
    """Digits after the point, of a decimal or of seconds."""
    item: "ColumnType | None" = None
    base: str = ""
    """The type without its limits or its domain."""
    holds_nul: bool = False


@dataclass(frozen=True)
class Column:
    """A column of a table in the database."""

    name: str
    type: ColumnType
    refuses_null: bool = False
    has_default: bool = False
    is_generated: bool = False
    denied_sequence: str | None = None
    """The sequence behind its default, if we may not use it."""
    is_computed: bool = False
    """Whether it is generated from other columns, and not from a sequence."""

    @property
    def sql(self) -> str:
        return quote(self.name)


@dataclass(frozen=True)
class Relation:
    """A table or view in the database."""

    name: TableName
    columns: Sequence[Column]
    unique_keys: Sequence[Sequence[str]]
    """The unique keys that an upsert can name, the primary key first."""
    is_plain: bool = True
    """False if rules, policies or a view's definition stand between a statement and the rows."""
    has_child_tables: bool = False
    """Whether it shows rows of other tables, which its keys do not cover."""

    def lacks(self, name: str) -> bool:
        return all(fold(column.name) != fold(name) for column in self.columns)

    def column(self, name: str) -> Column:
        try:
            return self.columns[locate(name, [column.name for column in self.columns])]
        except FormatError as error:
            raise TailraceError(f"Cannot use the database's table {self.name}: {error}") from None


@dataclass(frozen=True)
class Constraints:
    """How a table's rows depend on each other and on other tables, by the names of its columns."""

    unique: Set[str]
    """The columns that the table's unique indexes and exclusion constraints read."""
    referring: Set[str]
    """The columns of its foreign keys."""
    referenced: Set[str]
    """The columns that any table's foreign keys point at."""
    refers_to_itself: bool
    deletes_quietly: bool = False
    """Whether deleting a row and inserting it again sets off no trigger, rule or cascade."""


@dataclass(frozen=True)
class Binding:
    """A declared column, paired with the database's column for it."""

    field: pa.Field
    column: Column


def bind(schema: pa.Schema, relation: Relation) -> list[Binding]:
    """Pair each declared column with the database's column, or raise if there is none."""
    return [Binding(field, relation.column(field.name)) for field in schema]
