"""Reads a table's files of change events as one log, each file from start to end.

Changes only make sense in order, so the whole table is one split.
"""

import bisect
import json
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Self

from tailrace.connectors import (
    REBUILD,
    Chunk,
    History,
    NoRows,
    Reader,
    Split,
    Table,
    TailraceError,
    UsageError,
)
from tailrace.connectors.filesystem.files import natural_key
from tailrace.connectors.filesystem.listing import GONE, Status
from tailrace.connectors.filesystem.source.options import FileSourceOptions
from tailrace.connectors.filesystem.source.readers.text import TextReader
from tailrace.connectors.filesystem.source.tracking.inputs import Inputs
from tailrace.connectors.filesystem.source.tracking.position import Position, split_id
from tailrace.connectors.support.part_names import are_independent

# No file's split has such an id: theirs all hold a '#'.
_ID_PREFIX = "changes-"
# A later run's split replaces the earlier ones. Release 0.1 kept them, under the plain prefix.
_FIRST_ID, _LATER_ID_PREFIX = "changes-0", "changes-to-"
_FILES_NAMED = 3
_SHORTEST_LISTING_PAUSE_SECONDS = 0.1
_LISTING_SHARE_OF_TIME = 0.1


def number_of(split: Split) -> int:
    """How many runs had splits of a changelog before this one's."""
    return int(split.id.rpartition("-")[2])


def positions_in(split: Split) -> dict[str, Position]:
    """The position in each file that the split of a changelog has begun to read."""
    stored = json.loads(split.position)
    return {name: Position.of(Split(name, bytes.fromhex(each))) for name, each in stored.items()}


class ChangeLog:
    """How far each file of a changelog has been read, and which files come next."""

    def __init__(self, inputs: Inputs, positions: dict[str, Position]) -> None:
        self._inputs = inputs
        self.positions = positions
        """Of the files begun, in the order of reading. Only the last may have more to give."""

    @classmethod
    def after(cls, inputs: Inputs, splits: Sequence[Split]) -> Self:
        """The log as these splits left it. Each later run continues it in a new split."""
        if not all(split.id.startswith(_ID_PREFIX) and "#" not in split.id for split in splits):
            raise TailraceError(
                f"The files in {inputs.files.url} were read in another format before. "
                "Put the format back, or give the table another name, so that they are read again."
            )
        latest = max(splits, key=lambda split: natural_key(split.id), default=None)
        return cls(inputs, positions_in(latest) if latest else {})

    def as_split(self, known: Sequence[Split]) -> Split:
        """The split that goes on from the known ones, and replaces them."""
        number = max((number_of(split) + 1 for split in known), default=0)
        return Split(f"{_LATER_ID_PREFIX}{number}" if number else _FIRST_ID, self.to_bytes())

    def history(self, split: Split, earlier_end: bytes | None) -> History:
        """The history of the split that has read this log, from a backfill's earlier end."""
        if not (split.id == _FIRST_ID or split.id.startswith(_LATER_ID_PREFIX)):
            return History(
                None,
                f"The changes that later runs of release 0.1 read from {self._inputs.files.url} "
                "cannot be replayed in order until the pipeline has run once more.",
            )
        replayed = positions_in(Split(split.id, earlier_end or b"{}"))
        lost = {
            name: position.given_up()
            for name, position in self.positions.items()
            if position.offset > replayed.get(name, Position()).offset
            and self._inputs.files.known_status(name) is None
        }
        names = ", ".join(map(self._inputs.url_of, list(lost)[:_FILES_NAMED]))
        more = f" and {len(lost) - _FILES_NAMED:,} more" if len(lost) > _FILES_NAMED else ""
        missing = (
            f"The files {names}{more} were deleted."
            if len(lost) > 1
            else f"The file {names} was deleted."
        )
        # The lost files go first, since only the last file is read on.
        start = ChangeLog(self._inputs, lost | replayed | lost)
        return History(start.to_bytes(), missing if lost else None)

    def replay_order(self, listing: Mapping[str, Status]) -> list[str]:
        """The files begun, and in their places those that have appeared too late to be applied."""
        order, begun = list(self.positions), sorted(self.positions, key=natural_key)
        for name in self._unseen(listing):
            if later := set(_applied_after(name, begun)):
                order.insert(next(n for n, each in enumerate(order) if each in later), name)
        return order

    def to_bytes(self) -> bytes:
        stored = {name: position.to_bytes().hex() for name, position in self.positions.items()}
        return json.dumps(stored, separators=(",", ":")).encode()

    @property
    def last_file(self) -> str | None:
        return next(reversed(self.positions), None)

    def has_more(self, listing: Mapping[str, Status]) -> bool:
        new_files, last = self.new_files(listing), self.last_file
        has_grown = last is not None and last in listing and self._has_grown(last, listing[last])
        return has_grown or bool(new_files)

    def new_files(self, listing: Mapping[str, Status]) -> list[str]:
        """The files not yet begun, in order. Raises for changes that come too late to apply."""
        for name in (self.positions.keys() & listing.keys()) - {self.last_file}:
            if self._has_grown(name, listing[name]):
                raise self._out_of_order(name, "has grown", str(self.last_file))
            self.positions[name] = self.positions[name]._replace(stamp=listing[name].stamp)
        new = self._unseen(listing)
        begun = sorted(self.positions, key=natural_key) if new else []
        for name in new:
            for later in _applied_after(name, begun):
                raise self._out_of_order(name, "has appeared", later)
        return new

    def _unseen(self, listing: Mapping[str, Status]) -> list[str]:
        return [n for n, status in listing.items() if status.size and n not in self.positions]

    def _has_grown(self, name: str, status: Status) -> bool:
        position = self.positions[name]
        if status.unchanged_since(position.stamp) and position.drained:
            return False
        self._inputs.verify(name, status, position, may_defer=False)
        return self._inputs.has_grown(name, status, position)

    def _out_of_order(self, name: str, event: str, later: str) -> TailraceError:
        return TailraceError(
            f"The file {self._inputs.url_of(name)} {event} since {self._inputs.url_of(later)} was "
            "read, but changes are applied in the order of their files' names. Move the new "
            f"changes to a file whose name sorts last, or {REBUILD}."
        )


def _applied_after(name: str, begun: Sequence[str]) -> Iterator[str]:
    """Those of the sorted files whose changes must follow this one's."""
    later = begun[bisect.bisect(begun, natural_key(name), key=natural_key) :]
    return (each for each in later if not are_independent(name, each))


class ChangeReader(Reader):
    """The reader of the one split of a table of changes, which finds new files by itself."""

    def __init__(
        self,
        options: FileSourceOptions,
        table: Table,
        split: Split,
        columns: Sequence[str],
        metadata: Sequence[str],
        on_stop: Callable[[Split], None],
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
        self._on_stop = on_stop
        self._stop: ChangeLog | None = None
        """In a backfill: how far the pipeline had read."""
        self._is_stop_final = False

    def stop_at(self, end: Split) -> None:
        self._on_stop(end)
        self._stop, self._is_stop_final = ChangeLog.after(self._inputs, [end]), end.finished
        order, begun = self._stop.replay_order(self._inputs.files.list()), self._log.positions
        self._queue = deque(name for name in order if name not in begun)
        if (current := self._log.last_file) is not None and begun[current].stamp != GONE:
            self._queue.appendleft(current)
        if self._reader is not None and len(self._queue) == 1:
            self._stop_in(self._queue[0], self._reader)
        else:
            self._reader = None

    def poll(self, max_records: int) -> Chunk | NoRows:
        if not (self._next_listing or self._stop):
            self._look_for_files()
        while True:
            polled = self._poll_file(max_records) if self._queue else NoRows.CAUGHT_UP
            if isinstance(polled, Chunk):
                return polled
            if len(self._queue) > 1:
                self._queue.popleft()
                self._reader = None
            elif self._stop or not self._inputs.options.watch:
                return NoRows.ENDED
            elif time.monotonic() < self._next_listing or not self._look_for_files():
                return NoRows.CAUGHT_UP

    def position(self) -> bytes:
        return self._log.to_bytes()

    def _poll_file(self, max_records: int) -> Chunk | NoRows:
        name = self._queue[0]
        if self._reader is None:
            last = self._stop.last_file if self._stop else self._queue[-1]
            inputs = self._inputs if name == last else self._whole_inputs
            start = self._log.positions.get(name, Position())
            split = Split(split_id(name, 0), start.to_bytes())
            self._reader = TextReader(inputs, split, self._columns, self._metadata)
            self._stop_in(name, self._reader)
        polled = self._reader.poll(max_records)
        position = self._log.positions[name] = Position.of(Split(name, self._reader.position()))
        wanted = self._stop.positions.get(name, position) if self._stop else position
        if position.stamp == GONE and position.offset < wanted.offset:
            raise self._inputs.vanished(name)
        return polled

    def _stop_in(self, name: str, reader: TextReader) -> None:
        """Give a backfill's stop to the reader of the last file. The others are read whole."""
        if self._stop and name == self._stop.last_file:
            reader.stop_at(Split(name, self._stop.positions[name].to_bytes(), self._is_stop_final))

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
