"""Reads a table's files of changes one after another, each from start to end."""

import time
from collections import deque
from collections.abc import Sequence

from tailrace.connectors import Chunk, NoRows, Reader, Split, Table, UsageError
from tailrace.connectors.filesystem.files import natural_key
from tailrace.connectors.filesystem.source.options import FileSourceOptions
from tailrace.connectors.filesystem.source.readers.text import TextReader
from tailrace.connectors.filesystem.source.tracking.change_log import ChangeLog
from tailrace.connectors.filesystem.source.tracking.inputs import Inputs, Shelf
from tailrace.connectors.filesystem.source.tracking.position import Position, split_id

_SHORTEST_LISTING_PAUSE_SECONDS = 0.1
_LISTING_SHARE_OF_TIME = 0.1


class ChangeReader(Reader):
    """The reader of the one split of a table of changes, which finds new files by itself."""

    def __init__(
        self,
        options: FileSourceOptions,
        table: Table,
        split: Split,
        columns: Sequence[str],
        metadata: Sequence[str],
    ) -> None:
        if metadata and not table.primary_key:
            raise UsageError(
                f"The table {table.name} needs a PRIMARY KEY to use the metadata '{metadata[0]}', "
                "which differs between the event that adds a row and the one that removes it."
            )
        self._inputs = Inputs(options, table)
        # A file is whole once a later one exists, even if its last line has no line end.
        self._whole_inputs = Inputs(options.model_copy(update={"watch": False}), table)
        self._columns, self._metadata = columns, metadata
        self._log = ChangeLog.after(self._inputs, [split])
        self._queue: deque[str] = deque()
        """The file being read, then those that wait."""
        self._reader: TextReader | None = None
        self._next_listing = 0.0
        self._listing = self._inputs.files.listing()
        self._empty_files: list[str] = []

    def poll(self, max_records: int) -> Chunk | NoRows:
        if not self._next_listing:
            self._look_for_files()
        while True:
            polled = self._poll_file(max_records) if self._queue else NoRows.CAUGHT_UP
            if isinstance(polled, Chunk):
                return polled
            if len(self._queue) > 1:
                self._queue.popleft()
                self._reader = None
            elif not self._inputs.options.watch:
                return NoRows.ENDED
            elif time.monotonic() < self._next_listing or not self._look_for_files():
                return NoRows.CAUGHT_UP

    def position(self) -> bytes:
        return self._log.to_bytes()

    def _poll_file(self, max_records: int) -> Chunk | NoRows:
        name = self._queue[0]
        if self._reader is None:
            inputs = self._whole_inputs if len(self._queue) > 1 else self._inputs
            start = self._log.positions.get(name, Position())
            split = Split(split_id(name, 0), start.to_bytes())
            self._reader = TextReader(inputs, split, self._columns, self._metadata, Shelf(0))
        polled = self._reader.poll(max_records)
        self._log.positions[name] = Position.of(Split(name, self._reader.position()))
        return polled

    def _look_for_files(self) -> bool:
        """Queue the new ones, and say whether there are any."""
        started = time.monotonic()
        has_new = self._may_have_changed() and self._queue_files()
        pause = (time.monotonic() - started) / _LISTING_SHARE_OF_TIME
        self._next_listing = started + max(pause, _SHORTEST_LISTING_PAUSE_SECONDS)
        return has_new

    def _may_have_changed(self) -> bool:
        files = self._inputs.files
        if not files.is_local or self._listing.refresh() or not self._next_listing:
            return True
        return any(status and status.size for status in map(files.status, self._empty_files))

    def _queue_files(self) -> bool:
        files = self._inputs.files
        listing = files.list()
        self._empty_files = [name for name, status in listing.items() if not status.size]
        if new := self._log.new_files(listing):
            # A listing is no snapshot: it can show a file and miss one that came just before.
            last = natural_key(new[-1])
            new = [name for name in self._log.new_files(files.list()) if natural_key(name) <= last]
        current = self._log.last_file
        self._queue = deque(new if current is None else [current, *new])
        if new:
            self._reader = None
        return bool(new)
