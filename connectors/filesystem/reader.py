"""What every reader of a file does before it reads: make sure it is still the same file."""

import logging
from collections.abc import Hashable, Sequence
from typing import Generic, TypeVar

from tailrace.connectors import Chunk, FetchingReader, NoRows, Split, Undecoded
from tailrace.connectors.filesystem.decoding import Part, PartDecoder
from tailrace.connectors.filesystem.inputs import Inputs, Shelf
from tailrace.connectors.filesystem.position import Position, file_name
from tailrace.connectors.filesystem.status import Status

logger = logging.getLogger(__name__)
WorkT = TypeVar("WorkT")


class FileReader(FetchingReader, Generic[WorkT]):
    """The base of the readers of each format, which keeps the position in one file."""

    def __init__(
        self,
        inputs: Inputs,
        split: Split,
        columns: Sequence[str],
        metadata: Sequence[str],
        shelf: Shelf[WorkT],
    ) -> None:
        self._inputs = inputs
        self._name = file_name(split)
        self._position = Position.of(split)
        self._columns = list(columns)
        self._decode = PartDecoder(inputs, tuple(columns), tuple(metadata))
        self._status: Status | None = None
        """As last seen. None if the file is gone."""
        self._shelf = shelf
        self._work = shelf.take(self._shelf_key)
        """What is open or read ahead. A reader that is reopened here takes it off the shelf."""

    def poll(self, max_records: int) -> Chunk | NoRows:
        while True:
            polled = super().poll(max_records)
            if isinstance(polled, NoRows) or polled.record_count:  # Blank lines are no records.
                return polled

    def position(self) -> bytes:
        return self._position.to_bytes()

    def close(self) -> None:
        if self._work is not None:
            self._shelf.put(self._shelf_key, self._work)
            self._work = None

    @property
    def _shelf_key(self) -> Hashable:
        return self._name, self._position

    def _verified_status(self) -> Status | None:
        """None if the file is gone, and no row is lost with it."""
        inputs, position = self._inputs, self._position
        status = self._status = inputs.files.status(self._name)
        if status is None:
            is_untouched = not position.started and (position.begin, position.end) == (0, None)
            if not (position.drained or is_untouched):
                raise inputs.vanished(self._name)
            if not position.drained:
                logger.warning("%s was removed before it was read.", inputs.url_of(self._name))
                self._position = position._replace(drained=True)
        elif not status.unchanged_since(position.stamp):
            verified = inputs.verify(self._name, status, position, may_defer=True)
            if (position.drained or position.caught_up) and status.size > position.offset > 0:
                inputs.dormancy.note_growth(self._name)
            stamp = status.stamp if verified else position.stamp
            self._position = position._replace(stamp=stamp, caught_up=False)
        return status

    def _undecoded(self, part: Part, byte_count: int, *, is_last: bool) -> Undecoded[Part]:
        """`is_last`: no whole record followed these when the file was read."""
        # A quiet file is polled once more instead, so that its reader is closed at once.
        rests = is_last and self._position.end is None and self._inputs.options.watch
        caught_up = rests and not self._is_quiet()
        return Undecoded(part, len(part.records), byte_count, self._decode, caught_up)

    def _is_past_end(self) -> bool:
        position = self._position
        return position.started and position.end is not None and position.offset >= position.end

    def _is_still_caught_up(self) -> bool:
        if not (self._position.caught_up and self._inputs.options.watch):
            return False
        status = self._status = self._inputs.files.recent_status(self._name)
        if status is None:
            return self._position.drained
        return status.unchanged_since(self._position.stamp)

    def _reach_end(self, *, drained: bool) -> NoRows:
        self._position = self._position._replace(drained=drained, caught_up=True)
        return self._no_more_for_now()

    def _no_more_for_now(self) -> NoRows:
        if not self._inputs.options.watch:
            return NoRows.ENDED
        return NoRows.DORMANT if self._is_quiet() else NoRows.CAUGHT_UP

    def _is_quiet(self) -> bool:
        if (status := self._status) is None:
            return True
        is_verified = status.unchanged_since(self._position.stamp)
        return is_verified and self._inputs.dormancy.is_quiet(self._name, status)
