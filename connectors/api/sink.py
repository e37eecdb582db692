"""A sink writes rows, prepares tickets for them at a checkpoint, and commits the tickets."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from typing import Any, ClassVar, Generic, Protocol, TypeVar, runtime_checkable

import pyarrow as pa

from tailrace.connectors.api.runtime import Runtime, Scope
from tailrace.connectors.api.table import Options, Table

OptionsT = TypeVar("OptionsT", bound=Options)


class Writer(ABC):
    """Writes one task's rows, on one thread."""

    @abstractmethod
    def write(self, batch: pa.RecordBatch) -> None:
        """Take rows with the table's schema, and then WEIGHT if `table.changes`."""

    def prepare(self, checkpoint: int) -> list[bytes]:
        """Make the rows since the last call durable, and return the tickets that publish them.

        An exactly-once sink keeps the rows unseen until then. An at-least-once sink flushes
        and returns no ticket. Checkpoints store tickets, so they must hold no option's value.
        """
        return []

    def deferred(self) -> list[bytes]:
        """Tickets for rows that are durable but held back, as in a file that has not rolled yet.

        Asked after each `prepare`. They are committed only if the pipeline stops at that
        checkpoint or recovers from it. Otherwise this writer's later tickets must cover the rows.
        """
        return []

    @property
    def is_full(self) -> bool:
        """Whether enough rows await a commit that the engine should checkpoint early.

        The engine also holds rows back during a commit, so that a slow destination slows the
        sources.
        """
        return False

    def room(self) -> int | None:
        """The writer's credit: how many more rows it wants for now, or None. Must be thread-safe.

        At 0, this worker's sources that feed it pause, while checkpoints go on.
        """
        return None

    def close(self) -> None:
        """Release everything, and drop the rows that were not prepared."""


@runtime_checkable
class SupportsCommit(Protocol):
    """A sink whose writers prepare tickets. It is enough to have the method."""

    def commit(self, ticket: bytes) -> None:
        """Publish a ticket's rows, once the checkpoint that holds it is complete.

        Must be safe to repeat, from any process, at the same time or much later. Raise if the
        rows are neither staged nor provably committed.
        """


@runtime_checkable
class SupportsReconcile(Protocol):
    """A keyed sink that takes the option `reconcile`. It is enough to have the method."""

    def list_keys(self) -> Generator[pa.RecordBatch, None, None]:
        """Yield the keys of the destination's committed rows, as batches of the key's columns.

        Keys may come in any order, and more than once. Give NULL for one that this table could not
        have written. The engine retracts those that the query lacks, with NULL in all other
        columns, even NOT NULL ones. It calls this in every task, between two writes.
        """


class SinkIdentity:
    """The optional members by which an edit tells whether a sink is still the same one."""

    identity_options: ClassVar[Sequence[str]] = ("path", "topic", "subject", "table", "url")
    """The options that say where rows go. If one changes, the sink is a new one."""
    address_options: ClassVar[Sequence[str]] = ()
    """The options that name a server which may have moved or may be another one.

    If one changes, the sink is a new one too. But a pending commit is tried at the new address
    first, and then at the earlier one.
    """
    ticket_options: ClassVar[Sequence[str]] = ()
    """The options that say how to read a ticket or its staged rows, such as their format.

    A pending commit keeps their earlier values, and gets the edited values of all others.
    """


class SinkCommitHooks:
    """The optional members that a sink with a `commit` may use around it."""

    keep_alive: Callable[[], None] = staticmethod(lambda: None)
    """Set by the engine. Call it as `commit` progresses: a commit fails after 10 silent minutes."""

    def expect(self, tickets: Sequence[bytes]) -> None:
        """Receive the tickets that `commit` is about to get, in case they must go together."""

    def discard_staged(self, scope: Scope) -> None:
        """Drop what this owner's earlier attempts staged. Their last tickets are committed."""


class SinkCleanup:
    """The optional members that serve `--fresh`, `--overwrite` and the deletion of a pipeline."""

    def earlier_output(self, scope: Scope) -> str | None:
        """Say where this owner's other lineages have committed rows, if they have any."""
        return None

    def check_removal(self, scope: Scope) -> None:
        """Raise if `remove_earlier_output` would. Asked while the earlier state still exists."""

    def remove_earlier_output(self, scope: Scope) -> None:
        """Remove what `earlier_output` finds, and nothing else. Must be safe to repeat."""

    def forget(self) -> None:
        """Remove the markers of a pipeline that has been deleted. Its rows stay."""


class Sink(SinkIdentity, SinkCommitHooks, SinkCleanup, ABC, Generic[OptionsT]):
    """The writing side of a connector. It needs `options_model` and `open`.

    For exactly once it also has a `commit`, as in `SupportsCommit`. Each base is an optional
    ability. The compiler and every task that writes build their own instance, so the constructor
    must do no I/O.
    """

    options_model: ClassVar[type[Options]]
    single_writer: ClassVar[bool] = False
    """Whether all rows must pass through one writer."""
    needs_unique_keys: ClassVar[bool] = False
    """Whether it appends rows whatever their key. A PRIMARY KEY is then refused, unless the
    compiler can prove that the query gives each key once."""
    prints_rows: ClassVar[bool] = False
    """Whether it writes to `results_descriptor()`, which the engine then keeps free for it."""
    runtime: Runtime
    """Set by the engine once the sink is built, but not by the compiler."""
    reject: Callable[[pa.RecordBatch, pa.Array], None]
    """Set by the engine. Call it with rows that the destination will never take, and the reasons.

    It raises an error that names the first, unless the table's `bad_data` says to go on without
    them. In a commit, call it before the ticket is marked as done: it is safe to repeat.
    """

    def __init__(self, options: OptionsT, table: Table) -> None:
        """Raise OptionError for options that do not fit each other or the table."""
        self.options = options
        self.table = table

    @property
    def accepts_changes(self) -> bool:
        """Whether it takes an updating query. `table.changes` says whether it was given one.

        With a primary key, a batch holds at most one retraction and one insertion of a key, in
        either order, and the two are never in different batches.
        """
        return False

    @property
    def shows_rows_early(self) -> bool:
        """Whether rows are seen as they are written, so that the engine should not hold them."""
        return not isinstance(self, SupportsCommit)

    def check(self) -> None:
        """Raise if the destination cannot take this table's rows. It must change nothing there.

        An update calls it while the earlier version still runs, and is refused if it raises.
        """

    def check_keys(self, keys: pa.RecordBatch) -> None:
        """Raise if `list_keys` would spell one of these keys differently, and so have it deleted.

        It is given all the query's keys, in batches, before a table is reconciled.
        """

    @abstractmethod
    def open(self, scope: Scope, writer: int) -> Writer:
        """Start a writer, whose number no other writer of any sink in this attempt has."""

    def room(self) -> int | None:
        """The sink's credit, as in `Writer.room`, on a worker that has none of its writers."""
        return None

    def close(self) -> None:
        """Release connections, after this instance's writers have closed."""


def commit(sink: Sink[Any], ticket: bytes) -> None:
    """Commit a ticket as the engine does."""
    if not isinstance(sink, SupportsCommit):
        raise NotImplementedError(f"{type(sink).__name__} prepares tickets but has no commit()")
    sink.commit(ticket)
