"""Finds the file that a split has read, and the position from which a backfill reads it again."""

from tailrace.connectors import History, Runtime, Split
from tailrace.connectors.filesystem.source.readers.changes import number_of, positions_in
from tailrace.connectors.filesystem.source.tracking.inputs import Inputs
from tailrace.connectors.filesystem.source.tracking.position import Position, file_name
from tailrace.connectors.filesystem.source.tracking.rotation import Rotation, Successor
from tailrace.connectors.filesystem.source.tracking.superseded import SupersededSplits


class FileHistory:
    """The history of a table's splits. That of an edited file is its present content."""

    def __init__(self, inputs: Inputs, superseded: SupersededSplits) -> None:
        self._inputs, self._superseded = inputs, superseded
        self._rotation = Rotation(inputs)

    def of(self, split: Split) -> History:
        inputs, origin, end = self._inputs, file_name(split), Position.of(split)
        if (file := self._locate(split, origin, end)) is None:
            return self._of_lost_file(split, origin, end)
        start, missing = end.rewound(), None
        if end.started:
            start = start._replace(stamp=file.status.stamp, file_id=file.status.file_id)
        if not file.status.unchanged_since(end.stamp) and self._may_be_continued(split, end):
            start = start._replace(end=end.reached, grown=True)
        if file.name != origin:
            start = start._replace(rotated=True)
            inputs.dormancy.rotated_names[split.id, start.head_checksum] = file.name
            is_same = file.status.unchanged_since(end.stamp)
            if not is_same and self._rotation.ends_before(*file, end.offset):
                missing = (
                    f"The last lines that were read of {inputs.url_of(origin)} are not in its "
                    f"rotated copy {inputs.url_of(file.name)}."
                )
        elif not (file.status.unchanged_since(end.stamp) or self._rotation.has_head(*file, end)):
            headless = start._replace(head_length=0, head_checksum=0)
            start = self._rotation.with_head(*file, headless) or headless
        return History(start.to_bytes(), missing)

    def _locate(self, split: Split, origin: str, end: Position) -> Successor | None:
        """The split's file, under its own name or a rotated one."""
        inputs, rotation = self._inputs, self._rotation
        status = inputs.files.known_status(origin)
        in_place = Successor(origin, status) if status else None
        if (status and status.unchanged_since(end.stamp)) or not rotation.applies_to(origin):
            return in_place
        is_replaced = status is not None and (
            rotation.is_replaceable(origin, end) or self._superseded.is_replaced(split)
        )
        if not (is_replaced or inputs.rotated_files.of(inputs.files.path_of(origin))):
            return in_place
        if in_place and rotation.holds(*in_place, end):
            return in_place
        return rotation.find(origin, end, ()) or (None if is_replaced else in_place)

    def _of_lost_file(self, split: Split, origin: str, end: Position) -> History:
        """The start is a position at which the pipeline does not miss the file."""
        if not end.started and (split.finished or end.drained or end.is_untouched):
            return History(split.position)
        is_rotated = end.rotated or self._inputs.files.known_status(origin) is not None
        event = "was rotated, and is gone or has changed" if is_rotated else "was deleted"
        start = end.given_up()._replace(rotated=is_rotated)
        return History(start.to_bytes(), f"The file {self._inputs.url_of(origin)} {event}.")

    def _may_be_continued(self, split: Split, end: Position) -> bool:
        """Whether a later split may own a part of this one's range."""
        if not (split.finished and end.is_short):
            return False
        if self._inputs.format_of(file_name(split)) == "parquet":
            return False
        return not end.recorded or self._superseded.is_continued(split)


class ReplayedChanges:
    """The ends up to which a backfill replays a changelog, kept in the table's folder.

    A later run of the pipeline replaces the changelog's split. The backfill then reads the new
    split from the last end of the old one.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._folder, self._prefix = runtime.folder, f"backfill-{runtime.backfill}-"

    def note(self, end: Split) -> None:
        self._folder.write(f"{self._prefix}{number_of(end)}", [end.position])

    def before(self, split: Split) -> dict[str, Position]:
        """How far each file is replayed by the splits that this one replaces."""
        earlier = [number for number in self._numbers() if number < number_of(split)]
        stored = self._folder.read(f"{self._prefix}{max(earlier)}") if earlier else None
        return positions_in(Split(split.id, stored)) if stored else {}

    def delete(self) -> None:
        for number in self._numbers():
            self._folder.delete(f"{self._prefix}{number}")

    def _numbers(self) -> list[int]:
        suffixes = (name.removeprefix(self._prefix) for name in self._folder.names())
        return [int(suffix) for suffix in suffixes if suffix.isdecimal()]
