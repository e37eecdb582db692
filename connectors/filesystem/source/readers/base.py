"""What every reader of a file does before it reads: make sure it is still the same file."""

import logging
from collections.abc import Hashable, Sequence
from typing import Generic, TypeVar

from tailrace.connectors import Chunk, FetchingReader, NoRows, Split, Undecoded
from tailrace.connectors.filesystem.source.readers.decoding import Part, PartDecoder
from tailrace.connectors.filesystem.source.tracking.inputs import FileChangedError, Inputs, Shelf
from tailrace.connectors.filesystem.source.tracking.position import Position, file_name
from tailrace.connectors.filesystem.source.tracking.rotation import Rotation
from tailrace.connectors.filesystem.status import GONE, Status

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
        self._split_id, self._origin = split.id, file_name(split)
        self._position = Position.of(split)
        self._name = inputs.dormancy.name_of(split, self._position)
        self._is_over = False
        """Its file was rotated, and nothing more can come."""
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
        inputs = self._inputs
        status = self._status = self._located_status()
        position = self._position
        if status is None:
            is_untouched = not position.started and (position.begin, position.end) == (0, None)
            if not (position.drained or is_untouched):
                raise inputs.vanished(self._name)
            if not position.drained:
                logger.warning("%s was removed before it was read.", inputs.url_of(self._name))
            self._position = position._replace(drained=True, stamp=GONE)
        elif not status.unchanged_since(position.stamp):
            try:
                verified = inputs.verify(self._name, status, position, may_defer=True)
            except FileChangedError:
                if not self._follow():
                    raise
                return self._verified_status()
            if (position.drained or position.caught_up) and status.size > position.offset > 0:
                inputs.dormancy.note_growth(self._name)
            stamp = status.stamp if verified else position.stamp
            self._position = position._replace(stamp=stamp, file_id=status.file_id, caught_up=False)
        return status

    def _located_status(self) -> Status | None:
        """Follows a file that is gone or starts differently. Other changes fail `verify`."""
        if self._is_over:
            return None
        position, status = self._position, self._inputs.files.status(self._name)
        if status is not None and (
            position.has_read_head or status.unchanged_since(position.stamp)
        ):
            return status
        rotation = Rotation(self._inputs)
        if status is not None and rotation.has_head(self._name, status, position):
            return status
        return self._located_status() if self._follow() else status

    def _follow(self) -> bool:
        """Go on in the file that this one was rotated to. False if it was not rotated."""
        rotation, position = Rotation(self._inputs), self._position
        if not rotation.applies_to(self._origin):
            return False
        names, key = self._inputs.dormancy.rotated_names, (self._split_id, position.head_checksum)
        names.pop(key, None)
        successor = rotation.find(self._origin, position, [self._name])
        if successor is None:
            self._is_over = rotation.is_replaceable(self._origin, position)
            return self._is_over
        self._work, self._position = None, position._replace(rotated=True, caught_up=False)
        if rotation.ends_before(*successor, position.offset):
            self._is_over, self._position = True, self._position._replace(drained=True)
        else:
            self._name = names[key] = successor.name
            self._position = self._position._replace(stamp=successor.status.stamp)
            self._inputs.discard_old_line_counts(*successor)
        return True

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
            return self._position.drained and self._position.stamp == GONE
        return status.unchanged_since(self._position.stamp)

    def _reach_end(self, *, drained: bool) -> NoRows:
        self._position = self._position._replace(drained=drained, caught_up=True)
        return self._no_more_for_now()

    def _no_more_for_now(self) -> NoRows:
        if self._is_over or not self._inputs.options.watch:
            return NoRows.ENDED
        return NoRows.DORMANT if self._is_quiet() else NoRows.CAUGHT_UP

    def _is_quiet(self) -> bool:
        if (status := self._status) is None:
            return True
        is_verified = status.unchanged_since(self._position.stamp)
        return is_verified and self._inputs.dormancy.is_quiet(self._name, status)
