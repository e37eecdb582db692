"""Reads a byte range of a JSON, CSV or raw file."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from zlib_ng.zlib_ng import crc32

from tailrace.connectors import (
    Indices,
    NoRows,
    Problems,
    RowRecords,
    Split,
    TailraceError,
    Undecoded,
)
from tailrace.connectors.filesystem.content import Content
from tailrace.connectors.filesystem.listing import Status
from tailrace.connectors.filesystem.source.readers.base import NO_LIMIT, FileReader, Part
from tailrace.connectors.filesystem.source.tracking.inputs import Inputs
from tailrace.connectors.filesystem.source.tracking.mended_lines import (
    end_of_read,
    last_line_checksum,
)
from tailrace.connectors.filesystem.source.tracking.position import Position
from tailrace.connectors.formats.arrays import bytes_of, concat_text, cut, printable
from tailrace.connectors.formats.errors import Decoded, FormatError
from tailrace.connectors.formats.layout import (
    SAMPLE_BYTES,
    Layout,
    bom_length,
    count_lines,
    line_ends,
    with_encoding_advice,
)

_MIN_READ_BYTES = 64 << 10
_MAX_READ_BYTES = 16 << 20
_FIRST_RECORD_BYTES = 128
_OVERSIZED_BYTES_SHOWN = 1024


@dataclass
class Buffer:
    """Records that were read from the file and not yet returned. It outlives its reader."""

    status: Status
    content: Content
    layout: Layout
    data: bytes = b""
    bounds: Indices | None = None
    """Where the records start and end in `data`. The first starts at the reader's offset."""
    is_last: bool = False
    """Whether the file had no whole record after them."""


@dataclass(eq=False)
class TextPart(Part):
    """Records of a text file, each with what ends it."""

    status: Status
    layout: Layout
    before: Position

    @property
    def kind(self) -> Hashable:
        return self.layout.kind

    def decode(self, parts: Sequence[Self], columns: Sequence[str]) -> Decoded:
        records = self.layout.join([part.records for part in parts])
        return with_encoding_advice(self.layout.decode(records, columns))

    def describe(self, wanted: Indices) -> tuple[pa.Array, pa.Array]:
        layout, raw = self.layout, self.records.take(wanted)
        starts = np.cumsum(np.append(0, pc.binary_length(self.records)))
        ends = line_ends(bytes_of(self.records).tobytes(), layout.newline, False)
        lines = np.searchsorted(ends, starts[wanted], side="right") + layout.leading_lines(raw)
        lines += _line_at(self.inputs, self.name, self.status, layout, self.before)
        prefix = f"{self.inputs.url_of(self.name)} line "
        return concat_text(prefix, pa.array(lines).cast(pa.string())), printable(layout.trim(raw))


@dataclass(eq=False)
class OversizedPart(TextPart):
    """The start of one record that is too long to be read."""

    reason: str

    @property
    def kind(self) -> Hashable:
        return self

    def decode(self, parts: Sequence[Self], columns: Sequence[str]) -> Decoded:
        first = np.zeros(1, np.int64)
        no_rows = self.layout.decode(pa.array([], pa.binary()), columns)
        changes = no_rows.changes and replace(no_rows.changes, row_records=RowRecords(first[:0], 1))
        return Decoded(no_rows.batch, Problems(first, pa.array([self.reason])), first, changes)


class TextReader(FileReader[Buffer]):
    """Cuts a byte range of a text file into records."""

    _settled_layout: Layout | None = None

    def fetch(self, max_records: int) -> Undecoded[Part] | NoRows:
        while not self._is_at_stop():
            if self._work is not None and self._work.bounds is not None:
                return self._next_part(self._work, max_records)
            outcome = self._refill_unless_replaced(max_records)
            if isinstance(outcome, NoRows):
                self._work = None
            if outcome is not None:
                return outcome
        return self._stopped()

    def stop_at(self, end: Split) -> None:
        super().stop_at(end)
        if self._work is not None:  # The next refill places the stop.
            self._work.data, self._work.bounds = b"", None

    def _limit_of(self, stop: Position) -> tuple[int, int]:
        return stop.offset, 0

    def _limit_after_edit(self, stop: Position, status: Status) -> tuple[int, int]:
        """After the last line that was read. Later ones are left to the pipeline's sinks."""
        assert self._work is not None
        layout, is_whole = self._work.layout, self._was_read_whole(stop)
        # No change of an earlier file may come late.
        has_changes = self._inputs.options.format == "debezium_json"
        is_in_parts = (stop.begin, stop.end) != (0, None)
        if not layout.by_lines or (is_whole and (has_changes or is_in_parts)):
            return super()._limit_after_edit(stop, status)
        content, moved = self._inputs.content(self._name, status), self._position.start
        end = end_of_read(content, layout.newline, stop._replace(start=moved), is_whole=is_whole)
        return NO_LIMIT if end.offset is None else (end.offset, 0)

    def _refill_unless_replaced(self, max_records: int) -> Undecoded[Part] | NoRows | None:
        """Refill, and undo that if a rotation gave the file's name to another meanwhile."""
        before, self._status = (self._name, self._position), None
        try:
            outcome = self._refill(max_records)
        except TailraceError:
            if not self._is_replaced():
                raise
        else:
            is_idle = self._position == before[1] and isinstance(outcome, NoRows)
            if is_idle or not self._is_replaced():
                return outcome
        (self._name, self._position), self._work, self._limit = before, None, None
        return None

    def _is_replaced(self) -> bool:
        seen, files = self._status, self._inputs.files
        if seen is None or not files.is_local:
            return False
        now = files.status(self._name)
        return now is None or now.inode != seen.inode or now.size < seen.size

    def _refill(self, max_records: int) -> Undecoded[Part] | NoRows | None:
        """Take one step towards buffered records. None means that there is more to do."""
        if isinstance(status := self._status_to_read(), NoRows):
            return status
        buffer, position = self._work, self._position
        if buffer is None or buffer.status != status:
            content = self._inputs.content(self._name, status)
            layout = self._settled_layout or self._inputs.layout(content, status)
            if layout is None:
                return self._reach_end(drained=not status.size)
            # All that decides the layout has been read, and so may not change.
            if not position.start and position.offset > layout.data_start + 2 * SAMPLE_BYTES:
                self._settled_layout = layout
            if not position.skipping:
                layout = layout.at(content.read, position.offset)
            buffer = self._work = Buffer(status, content, layout)
        if not self._position.started:
            if (outcome := self._start(buffer)) is not None:
                return outcome
            if self._is_past_end():
                return NoRows.ENDED
        if self._find_limit(status):
            return None
        if self._position.skipping:
            return self._skip_line(buffer)
        return self._read_records(buffer, max_records)

    def _start(self, buffer: Buffer) -> NoRows | None:
        position, layout, content = self._position, buffer.layout, buffer.content
        # It was replaced since it was listed, by a file that has no parts.
        if not (layout.by_lines or position.grown):
            if position.begin:
                return NoRows.ENDED
            position = position._replace(end=None)
        if position.begin and not content.read(position.begin - 1, 1):
            return self._reach_end(drained=True)
        self._inputs.discard_old_line_counts(self._name, buffer.status)
        if position.begin > layout.data_start:
            if not layout.by_lines:  # Unless its start is still known, all before it is scanned.
                start = position.begin if self._starts_as_before(buffer.status) else 0
                position = position._replace(start=start, offset=start)
            elif (resume := layout.resume_point(content.read, position.begin)) >= layout.data_start:
                position = position._replace(start=resume, offset=resume, skipping=True)
        self._position = position._replace(started=True)
        if not (position.skipping or position.start):
            header = content.read(0, layout.data_start) if layout.data_start else b""
            self._advance(buffer, header)
        return None

    def _starts_as_before(self, status: Status) -> bool:
        """Whether the first read began exactly at the range's start, on unchanged bytes."""
        position, stop = self._position, self._stop
        if stop is None or not position.begin == stop.start < stop.offset:
            return False
        return self._inputs.holds(self._name, status, stop, position)

    def _skip_line(self, buffer: Buffer) -> NoRows | None:
        data = buffer.content.read(self._position.offset, _MIN_READ_BYTES)
        if not data:
            return self._reach_end(drained=True)
        end = data.find(buffer.layout.newline) + 1
        self._position = self._position._replace(skipping=not end)
        self._advance(buffer, data[:end] if end else data)
        return None

    def _read_records(self, buffer: Buffer, max_records: int) -> Undecoded[Part] | NoRows | None:
        position, limit = self._position, self._inputs.options.max_record_size
        length = self._read_length(max_records)
        while True:
            data = buffer.content.read(position.offset, length)
            if not data:
                return self._reach_end(drained=True)
            at_end = len(data) < length
            if not at_end and (blank := self._blank_lines(buffer.layout, data)):
                self._advance(buffer, data[:blank])
                return None
            try:
                ends = buffer.layout.record_ends(data, at_end and self._is_final(buffer.content))
            except FormatError as error:
                raise self._failure(buffer, data, str(error)) from None
            if len(ends) or at_end or len(data) > limit:
                break
            length = min(length * 8, limit + 1)
        if (ends[0] if len(ends) else len(data)) > limit:
            return self._refuse_oversized(buffer, data[:limit])
        if not len(ends):
            return self._reach_end(drained=not data.strip())
        bounds = np.concatenate(([0], ends))
        if len(data) > limit and len(oversized := np.flatnonzero(np.diff(bounds) > limit)):
            bounds = bounds[: oversized[0] + 1]
        if position.end is not None:
            bounds = bounds[: np.searchsorted(bounds, position.end - position.offset) + 1]
        if position.offset < position.begin:  # These records belong to the split before.
            first = np.searchsorted(bounds[:-1], position.begin - position.offset)
            self._advance(buffer, data[: bounds[first]])
        else:
            buffer.data, buffer.bounds = data, bounds
            buffer.is_last = at_end and len(data) <= limit
        return None

    def _is_final(self, content: Content) -> bool:
        # A last line with no line end may have been read before the table was watched.
        return self._inputs.is_final(content) or bool(self._stop and self._stop.open_line)

    def _blank_lines(self, layout: Layout, data: bytes) -> int:
        """The bytes to skip if the data is only blank lines.

        A compressed file can hold billions.
        """
        if not (layout.by_lines and layout.skips_blank_lines) or data.lstrip(b" \r\n"):
            return 0
        return data.rfind(layout.newline) + 1

    def _read_length(self, max_records: int) -> int:
        """About as much as is asked for, so that little stays buffered between polls."""
        position = self._position
        record_bytes: float = _FIRST_RECORD_BYTES
        if position.count > 1:
            record_bytes = (position.offset - position.start) / position.count
        length = min(int(max_records * record_bytes * 0.98), _MAX_READ_BYTES)
        if position.end is not None:
            length = min(length, position.end - position.offset + _MIN_READ_BYTES)
        return max(length, _MIN_READ_BYTES)

    def _next_part(self, buffer: Buffer, max_records: int) -> Undecoded[Part]:
        assert buffer.bounds is not None
        data, bounds, before = buffer.data, buffer.bounds[: max_records + 1], self._position
        if self._limit is not None:
            bounds = bounds[
                : np.searchsorted(bounds - bounds[0], self._limit[0] - before.offset) + 1
            ]
        records = cut(data, bounds)
        buffer.bounds = buffer.bounds[len(records) :]
        if len(buffer.bounds) == 1:
            buffer.data, buffer.bounds = b"", None
        elif bounds[-1] > len(data) // 2:  # An idle reader should not hold what it has returned.
            buffer.data, buffer.bounds = data[bounds[-1] :], buffer.bounds - bounds[-1]
        consumed = memoryview(data)[bounds[0] : bounds[-1]]
        self._advance(buffer, consumed, buffer.layout.line_count(consumed, len(records)))
        part = TextPart(self._inputs, self._name, records, buffer.status, buffer.layout, before)
        is_last = buffer.is_last and buffer.bounds is None
        return self._undecoded(part, len(consumed), is_last=is_last)

    def _refuse_oversized(self, buffer: Buffer, data: bytes) -> Undecoded[Part] | None:
        """Report a record by its start, without looking for its end."""
        reason = f"the record is longer than {len(data):,} bytes; raise the option max_record_size"
        if not buffer.layout.by_lines:
            raise self._failure(buffer, data, f"{reason}, or look for an unmatched bracket")
        before = self._position
        self._position = before._replace(skipping=True)
        self._advance(buffer, data)
        if before.offset < before.begin:
            return None
        shown = pa.array([data[:_OVERSIZED_BYTES_SHOWN] + b"..."])
        part = OversizedPart(
            self._inputs, self._name, shown, buffer.status, buffer.layout, before, reason
        )
        return self._undecoded(part, len(data), is_last=False)

    def _advance(self, buffer: Buffer, data: bytes | memoryview, lines: int | None = None) -> None:
        position, layout = self._position, buffer.layout
        offset = position.offset + len(data)
        is_unended = len(data) > bom_length(data) and data[-1] != layout.newline[0]
        self._position = position._replace(
            offset=offset,
            count=position.count + (count_lines(data, layout.newline) if lines is None else lines),
            checksum=crc32(data, position.checksum),
            last_line=last_line_checksum(data, layout.newline) if layout.by_lines else 0,
            open_line=is_unended and layout.by_lines and not position.skipping,
            drained=buffer.content.ends_at(offset) or offset >= (position.end or offset + 1),
            caught_up=False,
        )
        buffer.content.release(offset)

    def _failure(self, buffer: Buffer, data: bytes, reason: str) -> TailraceError:
        blank_lines = data.count(b"\n", 0, len(data) - len(data.lstrip()))
        line = _line_at(self._inputs, self._name, buffer.status, buffer.layout, self._position)
        url = self._inputs.url_of(self._name)
        return TailraceError(f"Cannot read {url} line {line + blank_lines}: {reason}.")


def _line_at(inputs: Inputs, name: str, status: Status, layout: Layout, position: Position) -> int:
    return inputs.lines_before(name, status, position.start, layout.newline) + position.count + 1
