"""The commit protocol of the Delta and Iceberg sinks.

Every change is decided on one version of the table, and is committed on that version or decided
again.
"""

import contextlib
import logging
from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, TypeVar

import pyarrow as pa

from tailrace.connectors import (
    START_OVER,
    RetryableError,
    RetryPolicy,
    Scope,
    Sink,
    Table,
    Writer,
    failing_at_first_start,
)
from tailrace.connectors.lake import markers
from tailrace.connectors.lake.columns import matching_columns, new_columns_for, stored_schema
from tailrace.connectors.lake.destination import Conflict, Destination, Incompatible, NewColumns
from tailrace.connectors.lake.layout import TableLayout
from tailrace.connectors.lake.markers import Author, Deliveries, Delivery, Ticket
from tailrace.connectors.lake.options import LakeOptions
from tailrace.connectors.lake.partitions import OPTION, parse_fields
from tailrace.connectors.lake.writer import LakeWriter

logger = logging.getLogger(__name__)

OptionsT = TypeVar("OptionsT", bound=LakeOptions)

_REMOVING = "remove this pipeline's earlier output from"
CONFLICT_RETRY = RetryPolicy(60.0, first_pause=0.02, longest_pause=1.0, quiet=True)


class LakeSink(Sink[OptionsT]):
    """Appends rows to a table in a lake format, exactly once."""

    format_name: ClassVar[str]
    needs_unique_keys = True

    def __init__(self, options: OptionsT, table: Table) -> None:
        super().__init__(options, table)
        self.new_schema = stored_schema(table.schema, self.stored_type, self.format_name)
        self.partitioning = parse_fields(options.partition_fields, self.new_schema)
        self._connected: Destination | None = None

    @abstractmethod
    def stored_type(self, kind: pa.DataType) -> pa.DataType | None:
        """The format's type for one that is not nested, or None if it has none."""

    @abstractmethod
    def connect(self) -> Destination:
        """A handle on the table. This does no I/O yet."""

    @property
    def _destination(self) -> Destination:
        self._connected = self._connected or self.connect()
        return self._connected

    @property
    def _deliveries(self) -> Deliveries:
        return Deliveries(self.runtime.folder)

    def check(self) -> None:
        with (
            contextlib.closing(self.connect()) as destination,
            failing_at_first_start(),
            destination.naming_errors("write to"),
        ):
            self._check_table(destination, destination.peek())

    def open(self, scope: Scope, writer: int) -> Writer:
        destination = self._destination
        self._change("write to", self._prepare_table)
        with destination.naming_errors("write to"):
            layout = destination.layout()
            columns = matching_columns(self.table.schema, layout.schema)
            found = destination.counter(markers.marker_name(scope.owner, writer))
            author, size = Author.succeeding(found, scope, writer), self.options.buffer_size
            return LakeWriter(
                destination, layout, columns, self._deliveries, author, size, self.reject
            )

    def commit(self, ticket: bytes) -> None:
        due = Ticket.of(ticket)
        self._change("commit to", lambda: self._add(due))
        for number in due.numbers:
            self._deliveries.forget(due.author, number)

    def discard_staged(self, scope: Scope) -> None:
        if left := self._deliveries.left_by_attempts_before(scope.attempt):
            self._change("clean up", lambda: self._discard(left, scope))

    def earlier_output(self, scope: Scope) -> str | None:
        with failing_at_first_start(), self._destination.naming_errors("open"):
            removable, _, is_mixed = self._own_files(scope)
        return self._destination.place if removable or is_mixed else None

    def check_removal(self, scope: Scope) -> None:
        with failing_at_first_start(), self._destination.naming_errors(_REMOVING):
            self._removable(scope)

    def remove_earlier_output(self, scope: Scope) -> None:
        self.discard_staged(scope)  # First, so that no late commit adds files behind our back.
        self._change(_REMOVING, lambda: self._remove(scope))

    def close(self) -> None:
        if self._connected:
            self._connected.close()

    def _change(self, action: str, step: Callable[[], None]) -> None:
        """Run a step that changes the table, and repeat it while other writers commit first."""
        with self._destination.naming_errors(action):
            try:
                CONFLICT_RETRY.call(step, Conflict)
            except Conflict as conflict:
                raise RetryableError(
                    f"Cannot {action} {self._destination.place}: other writers kept committing "
                    f"first, for {CONFLICT_RETRY.seconds:.0f} seconds."
                ) from conflict

    def _prepare_table(self) -> None:
        destination = self._destination
        new_columns = self._check_table(destination, destination.refresh())
        if new_columns is None:
            destination.create(self.new_schema, self.partitioning)
        elif new_columns.added:
            destination.extend(new_columns)
        self._recover_lost_commits()

    def _check_table(self, destination: Destination, exists: bool) -> NewColumns | None:
        """The columns to add, or None if there is no table. Raises if the table is incompatible."""
        destination.check_access(exists)
        if not exists:
            return None
        layout, evolution = destination.layout(), self.options.schema_evolution
        new_columns = new_columns_for(self.new_schema, layout.schema)
        may_add = evolution == "add_columns" or (evolution is None and destination.made_by_us())
        for path, field in new_columns.added.items():
            if not field.nullable:
                advice = "Existing rows would be NULL in it, so declare it without NOT NULL."
            elif may_add:
                continue
            else:
                advice = (
                    f"Its columns are: {', '.join(layout.schema.names)}. To add the column, give "
                    "the sink schema_evolution = 'add_columns'."
                )
            raise Incompatible(f"it has no column '{'.'.join(path)}'. {advice}")
        columns = matching_columns(self.table.schema, new_columns.schema)
        self._check_partitioning(layout, pa.schema(columns.values()))
        return new_columns

    def _recover_lost_commits(self) -> None:
        destination, scope = self._destination, self.runtime.scope
        restores = self.options.on_rollback == "restore"
        if count := destination.redo_overwritten(scope, may_give_up=not restores):
            logger.warning(
                "Another writer overwrote a commit to %s. Its %d files were added again.",
                destination.place,
                count,
            )
        if restores and (count := destination.undo_rollback(scope)):
            logger.warning(
                "%s was rolled back past %d files of this pipeline, which were added again. To "
                "remove rows, delete them instead, or give the sink on_rollback = 'ignore'.",
                destination.place,
                count,
            )

    def _check_partitioning(self, layout: TableLayout, written: pa.Schema) -> None:
        fields = layout.partitioning
        theirs = ", ".join(str(field) for field in fields if field.transform != "void")
        ours = ", ".join(map(str, self.partitioning))
        if ours and ours.lower() != theirs.lower():
            raise Incompatible(
                f"it is partitioned by {theirs or 'nothing'}, not by {ours}. "
                f"Without {OPTION}, the sink follows the table."
            )
        for field in fields:
            if field.column not in written.names:
                raise Incompatible(f"it is partitioned by {field}, which this sink lacks.")
            if not field.applies_to(written.field(field.column).type):
                raise Incompatible(f"it is partitioned by {field}, which this sink cannot write.")
        if len(fields) == len(written) and not layout.files_hold_partition_columns:
            raise Incompatible("it is partitioned by every column of this sink.")

    def _committed(self, author: Author) -> int | None:
        return author.committed_by(self._destination.counter(author.marker_name))

    def _add(self, ticket: Ticket) -> None:
        destination, author = self._destination, ticket.author
        if not destination.refresh():
            raise Incompatible(f"it no longer exists. Put it back, or {START_OVER}.")
        self._recover_lost_commits()
        committed = self._committed(author)
        if committed == ticket.first - 1:
            self.append_files(ticket)
        elif committed is None or committed < ticket.last:
            raise Incompatible(
                f"its marker {author.marker_name} does not say whether it holds the rows of this "
                "checkpoint. The table or the pipeline's state was replaced, or a later run has "
                f"taken over. Put back what was replaced, or {START_OVER}."
            )
        destination.make_durable()

    def append_files(self, ticket: Ticket) -> None:
        """Add a ticket's files to the table, and advance its writer's marker in the same commit."""
        destination, author = self._destination, ticket.author
        read = [self._deliveries.read(author, number) for number in ticket.numbers]
        deliveries = [delivery for delivery in read if delivery]
        files = [file for delivery in deliveries for file in delivery.files]
        lost = [file.path for file in files if destination.size_of(file.path) != file.size]
        if lost or None in read:
            if destination.refresh() and self._committed(author) != ticket.first - 1:
                raise Conflict  # Someone else has just committed them.
            what = f"its data file {lost[0]}" if lost else f"a file in {self.runtime.folder.url}"
            raise Incompatible(
                f"{what} is gone or damaged, and was never committed. Put it back, or {START_OVER}."
            )
        count = markers.file_count_name(author.owner)
        counters = {
            author.marker_name: author.base + ticket.last,
            count: (destination.counter(count) or 0) + len(files),
        }
        destination.append(files, deliveries[0].layout_id, counters, author.lineage)

    def _discard(self, left: list[Delivery], scope: Scope) -> None:
        """Delete the files that are provably uncommitted. Others stay, for the table's vacuum."""
        destination, dead = self._destination, []
        if destination.refresh():
            counts = {author: self._committed(author) for author in {d.author for d in left}}
            dead = [d for d in left if (held := counts[d.author]) is not None and held < d.number]
        # A fresh start abandons complete checkpoints, which a frozen process may yet commit.
        if fenced := {d.author.marker_name for d in dead if d.author.lineage != scope.lineage}:
            destination.remove(set(), {name: markers.unused_marker() for name in fenced})
        destination.make_durable()
        for delivery in dead:
            self._deliveries.discard(delivery, destination)
        for delivery in left:
            self._deliveries.forget(delivery.author, delivery.number)

    def _own_files(self, scope: Scope) -> tuple[set[str], int, bool]:
        """The earlier lineages' files, how many this one has, and whether some of the pipeline's
        rows may have moved into files that are not its own."""
        destination = self._destination
        added = destination.refresh() and destination.counter(markers.file_count_name(scope.owner))
        if not added:
            return set(), 0, False
        live, owner = destination.live_files(), scope.owner
        own = {
            path for path, is_whole in live.items() if is_whole and markers.is_named(path, owner)
        }
        earlier = {path for path in own if not markers.is_named(path, owner, scope.lineage)}
        return earlier, len(own) - len(earlier), len(own) < min(added, len(live))

    def _removable(self, scope: Scope) -> tuple[set[str], int]:
        """As `_own_files`, if removing the earlier ones is allowed and removes all their rows."""
        earlier, kept, is_mixed = self._own_files(scope)
        if is_mixed:
            raise Incompatible(
                "its files were compacted, updated or deleted, so this pipeline's rows cannot be "
                "told from others. No row was removed. Empty the table, or use another one."
            )
        if earlier:
            self._destination.check_removals_allowed()
        return earlier, kept

    def _remove(self, scope: Scope) -> None:
        earlier, kept = self._removable(scope)
        if earlier:
            self._destination.remove(earlier, {markers.file_count_name(scope.owner): kept})
            self._destination.make_durable()
