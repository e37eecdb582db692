"""The interface that each dialect implements: a connection, its transactions and its errors."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import pyarrow as pa
import sqlalchemy as sa

from tailrace.connectors import RetryableError, RetryPolicy, TailraceError
from tailrace.connectors.formats.value_text import as_text
from tailrace.connectors.sql.catalog import (
    Binding,
    Column,
    Constraints,
    Family,
    Relation,
    TableName,
)

T = TypeVar("T")
Row = Sequence[Any]

LOCK_WAIT_SECONDS = 30
RETRY = RetryPolicy(5.0, first_pause=0.1, longest_pause=1.0, quiet=True)


class RefusedError(TailraceError):
    """The database refused a row, as for a constraint."""


class RolledBackError(Exception):
    """The database answered one row by ending the whole transaction."""

    def __init__(self, row: int, reason: str) -> None:
        self.row, self.reason = row, reason


class Refusal(NamedTuple):
    """Why the database will not take a row."""

    reason: str
    is_duplicate: bool = False
    """Whether another row holds one of its unique values."""


Vacate = Callable[[pa.RecordBatch], None]
"""Makes the stored rows with these rows' keys give up the unique values that are to change."""


@dataclass(frozen=True)
class Change:
    """A statement that inserts rows, or with a key upserts or deletes them."""

    relation: Relation
    bindings: Sequence[Binding]
    key: Sequence[Column] = ()
    deletes: bool = False

    def non_key_bindings(self, names: Set[str]) -> list[Binding]:
        """The bindings of the named columns, without those of the key."""
        return [b for b in self.bindings if b.column.name in names and b.column not in self.key]

    @property
    def insert_sql(self) -> str:
        names = ", ".join(each.column.sql for each in self.bindings)
        return f"INSERT INTO {self.relation.name.sql} ({names})"

    @property
    def conflict_sql(self) -> str:
        if not self.key:
            return ""
        others = [each.column.sql for each in self.bindings if each.column not in self.key]
        updates = ", ".join(f"{name} = excluded.{name}" for name in others)
        action = f"UPDATE SET {updates}" if others else "NOTHING"
        return f"ON CONFLICT ({', '.join(column.sql for column in self.key)}) DO {action}"


class Loader(ABC):
    """Runs a `Change` for a batch of rows that have its columns, inside a transaction."""

    def __init__(self, change: Change, driver: Any) -> None:
        self.change = change
        self.driver = driver

    @abstractmethod
    def load(self, rows: pa.RecordBatch) -> None:
        """Write all the rows, or raise an error that aborts the transaction."""

    @abstractmethod
    def load_each(self, rows: pa.RecordBatch) -> dict[int, Refusal]:
        """Write the rows that the database takes. Return the others' numbers, with reasons."""

    @abstractmethod
    def ways_to_vacate(self, constraints: Constraints) -> list[Vacate]:
        """Ways to free the unique values that upserts swap, best first. Any of them may fail."""


class Database(ABC):
    """One connection to a database, and the SQL that differs between dialects.

    Building one does no I/O. Methods that run SQL belong inside a transaction.
    """

    address: str
    """The database's name for messages. It holds no secret."""
    is_first_start = False
    """Whether to fail at once if the server has never answered: the address is probably wrong."""

    def __init__(self) -> None:
        self._connection: sa.Connection | None = None
        self._has_connected = False

    @property
    def connection(self) -> sa.Connection:
        assert self._connection is not None
        return self._connection

    @property
    def driver(self) -> Any:
        """The client library's own connection, for what SQLAlchemy would do row by row."""
        return self.connection.connection.driver_connection

    @property
    def exists(self) -> bool:
        """Whether the database exists. If not, connecting to write would create it."""
        return True

    def for_dry_run(self) -> Self:
        """This database, or an empty stand-in if it has yet to be created."""
        return self

    def run(
        self, purpose: str, work: Callable[[], T], *, writes: bool = False, commits: bool = True
    ) -> T:
        """Run `work` in a transaction, and retry it after a deadlock or a lost connection."""

        def once() -> T:
            with self.transaction(purpose, writes=writes, commits=commits):
                return work()

        return RETRY.call(once, RetryableError, only_if=lambda _: self._has_connected)

    @contextlib.contextmanager
    def transaction(
        self, purpose: str, *, writes: bool = False, commits: bool = True
    ) -> Iterator[None]:
        """A transaction whose errors name the database. A read-only one sees one snapshot."""
        try:
            if self._connection is None:
                self._connection = self._connect(writes)
                self._has_connected = True
            self.connection.begin()
            self._begin(writes)
            yield
            if commits:
                self.connection.commit()
            else:
                self.connection.rollback()
        except TailraceError:
            self.close()
            raise
        except BaseException as error:
            self.close()
            if (cause := self._drivers_error(error)) is None:
                raise
            kind, reason = self._classify(cause)
            raise kind(f"Cannot {purpose} in {self.address}: {reason}") from None

    def attempt(self, work: Callable[[], object]) -> bool:
        """Do the work, and undo it if it returns False or the database refuses it for good."""
        self.driver.execute("SAVEPOINT attempt")
        try:
            is_done = work() is not False
        except Exception as error:
            cause = self._drivers_error(error)
            if cause is None or self._classify(cause)[0] is RetryableError:
                raise
            is_done = False
        if not is_done:
            self.driver.execute("ROLLBACK TO attempt")
        self.driver.execute("RELEASE attempt")
        return is_done

    def _drivers_error(self, error: BaseException) -> BaseException | None:
        cause = error.orig if isinstance(error, sa.exc.DBAPIError) else error
        return cause if isinstance(cause, self._engine.dialect.loaded_dbapi.Error) else None

    def close(self) -> None:
        """Drop the connection, and with it any open transaction, without waiting for the server."""
        if self._connection is not None:
            connection, self._connection = self._connection, None
            connection.invalidate()
            connection.close()

    def existing(self, name: TableName) -> Relation:
        if relation := self.describe(name):
            return relation
        raise TailraceError(f"There is no table {name} in {self.address}.")

    @cached_property
    def _engine(self) -> sa.Engine:
        return self._create_engine()

    @abstractmethod
    def _create_engine(self) -> sa.Engine: ...

    @abstractmethod
    def _connect(self, writes: bool) -> sa.Connection: ...

    @abstractmethod
    def _begin(self, writes: bool) -> None: ...

    @abstractmethod
    def _classify(self, error: Any) -> tuple[type[TailraceError], str]:
        """What a driver's error means for the pipeline, and its reason."""

    @abstractmethod
    def describe(self, name: TableName) -> Relation | None: ...

    @abstractmethod
    def constraints(self, relation: Relation) -> Constraints: ...

    def wait_to_create(self) -> None:
        """Keep other writers from creating or altering tables until this transaction ends."""

    @abstractmethod
    def create_table(self, name: TableName, definitions: str) -> None:
        """Create a table, marked so that `made_by_us` recognises it."""

    @abstractmethod
    def made_by_us(self, relation: Relation) -> bool: ...

    def add_column(self, name: TableName, definition: str) -> None:
        self.driver.execute(f"ALTER TABLE {name.sql} ADD COLUMN {definition}")

    @abstractmethod
    def type_for(self, kind: pa.DataType) -> str:
        """The SQL type of a new column that must hold every value of this Arrow type."""

    @abstractmethod
    def loader(self, change: Change) -> Loader: ...

    def infer_schema(self, relation: Relation) -> pa.Schema:
        return pa.schema((column.name, column.type.inferred) for column in relation.columns)

    @abstractmethod
    def has_no_nulls(self, relation: Relation, column: Column) -> bool: ...

    @abstractmethod
    def compares_text_exactly(self, relation: Relation, column: Column) -> bool:
        """Whether different texts are different keys in a column, but for `respelt_text`."""

    def respelt_text(self, column: Column) -> tuple[str, str] | None:
        """If a column respells text: patterns for all that it takes, and for what it gives back."""
        return None

    def stored_text(self, values: pa.Array, column: Column) -> pa.Array | None:
        """The text that a column stores for values of another type, or None if it stores none."""
        is_spelt = column.type.family is Family.TEXT and not pa.types.is_string(values.type)
        return as_text(values) if is_spelt else None

    @abstractmethod
    def placeholder(self, number: int) -> str:
        """The placeholder of a statement's parameter. Parameters come in order, from 1."""

    @abstractmethod
    def selected(self, column: Column, kind: pa.DataType) -> str:
        """SQL for a column of the table `t`, in a form that can be decoded as `kind`."""

    @abstractmethod
    def select(self, sql: str, parameters: Row = ()) -> list[Row]: ...

    @abstractmethod
    def select_key(self, sql: str, parameters: Row) -> Row | None:
        """Select one key, in a form that equals the stored key when sent back as parameters."""

    @abstractmethod
    def stream(self, sql: str, page_rows: Callable[[], int]) -> Generator[list[Row], None, None]:
        """Run a query, and yield its rows a page at a time."""

    @abstractmethod
    def matching(self, key: Sequence[Binding], keys: pa.RecordBatch) -> tuple[str, Row]:
        """A condition that holds for at least the rows of `t` with these keys, and its values."""
