"""Finds the file that a split has read, and the position from which a backfill reads it again."""

from tailrace.connectors import History, Split, TailraceError
from tailrace.connectors.filesystem.listing import Status
from tailrace.connectors.filesystem.source.tracking.backfill_notes import BackfillNotes
from tailrace.connectors.filesystem.source.tracking.inputs import Inputs
from tailrace.connectors.filesystem.source.tracking.mended_lines import end_of_read
from tailrace.connectors.filesystem.source.tracking.position import Position, file_name
from tailrace.connectors.filesystem.source.tracking.rotation import Rotation, Successor
from tailrace.connectors.filesystem.source.tracking.superseded import SupersededSplits

_BINARY = ("parquet", "avro")


class MendedFiles:
    """Finds the edited files in which the rows that were read cannot be told from later ones."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._edited: set[str] = set()
        self._read_in_part: set[str] = set()

    def doubt(self, name: str, status: Status, end: Position, *, is_finished: bool) -> str | None:
        """Say what is wrong, going by this split and those of its file that were given before."""
        inputs, is_whole = self._inputs, is_finished or end.drained or end.caught_up
        is_edited = end.started and not inputs.holds(name, status, end, Position())
        if is_edited:
            self._edited.add(name)
        if not is_whole and (end.begin, end.end) != (0, None):
            self._read_in_part.add(name)
        is_doubtful = name in self._edited & self._read_in_part
        if is_edited and end.end is None and not is_doubtful:
            is_doubtful = not self._has_certain_end(name, status, end, is_whole)
        if not is_doubtful:
            return None
        return (
            f"The file {inputs.url_of(name)} was edited so that the rows that were read cannot be "
            "told from later ones, and an append-only sink could miss or repeat a row. To avoid "
            "that, mend values in place, and rebuild before you append to the file."
        )

    def _has_certain_end(self, name: str, status: Status, end: Position, is_whole: bool) -> bool:
        inputs = self._inputs
        content, is_text = inputs.content(name, status), inputs.format_of(name) not in _BINARY
        if is_text and (layout := inputs.layout(content, status)) and layout.by_lines:
            return end_of_read(content, layout.newline, end, is_whole=is_whole).is_certain
        return is_whole


class FileHistory:
    """The history of a table's splits. That of an edited file is its present content."""

    def __init__(
        self,
        inputs: Inputs,
        superseded: SupersededSplits,
        notes: BackfillNotes,
        mended: MendedFiles | None,
    ) -> None:
        """With `mended`, an edit that could make a sink miss or repeat a row counts as a gap."""
        self._mended = mended
        self._inputs, self._superseded, self._notes = inputs, superseded, notes
        self._rotation = Rotation(inputs)

    def of(self, split: Split) -> History:
        """Where to read a split again, in a form that is valid for the file as it is now."""
        inputs, origin, end = self._inputs, file_name(split), Position.of(split)
        if (file := self._locate(split, origin, end)) is None:
            return self._of_lost_file(split, origin, end)
        if self._notes.was_renamed_meanwhile(split, file.status):
            raise TailraceError(
                f"A file was renamed to {inputs.url_of(origin)} during the backfill, so its rows "
                "could be counted twice. Start the backfill again."
            )
        start, missing = end.rewound(), None
        is_same = file.status.unchanged_since(end.stamp)
        if end.started:
            start = start._replace(stamp=file.status.stamp, file_id=file.status.file_id)
        if not is_same and self._may_be_continued(split, end):
            start = start.closed_at(end.reached)
        if file.name != origin:
            start = start._replace(rotated=True)
            inputs.dormancy.rotated_names[split.id, start.head_checksum] = file.name
            if not is_same and self._rotation.ends_before(*file, end.offset):
                missing = (
                    f"The last lines that were read of {inputs.url_of(origin)} are not in its "
                    f"rotated copy {inputs.url_of(file.name)}."
                )
        elif not (is_same or self._rotation.has_head(*file, end)):
            headless = start._replace(head_length=0, head_checksum=0)
            start = self._rotation.with_head(*file, headless) or headless
        if not (is_same or missing) and self._mended is not None:
            missing = self._mended.doubt(*file, end, is_finished=split.finished)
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
