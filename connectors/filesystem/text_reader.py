"""Reads a byte range of a JSON, CSV or raw file."""

import codecs
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from zlib_ng.zlib_ng import crc32

from tailrace.connectors import Chunk, Indices, NoRows, Problems, RowRecords, TailraceError
from tailrace.connectors.filesystem.content import Content
from tailrace.connectors.filesystem.files import Status
from tailrace.connectors.filesystem.position import Position
from tailrace.connectors.filesystem.reader import FileReader
from tailrace.connectors.formats.layout import FormatError, Layout, count_lines, line_ends
from tailrace.connectors.formats.values.arrays import concat_text, cut, printable
from tailrace.connectors.formats.values.faults import Decoded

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


class TextReader(FileReader[Buffer]):
    def poll(self, max_records: int) -> Chunk | NoRows:
        while True:
            if self._work is None or self._work.bounds is None:
                outcome = self._refill(max_records)
            else:
                outcome = self._next_chunk(self._work, max_records)
            if isinstance(outcome, NoRows):
                self._work = None
            if outcome is not None:
                return outcome

    def _refill(self, max_records: int) -> Chunk | NoRows | None:
        """Take one step towards buffered records. None means that there is more to do."""
        if self._is_past_end():
            return NoRows.ENDED
        if self._is_still_caught_up():
            return NoRows.CAUGHT_UP
        status = self._verified_status()
        if status is None:
            return self._no_more_for_now()
        buffer = self._work
        if buffer is None or buffer.status != status:
            layout = self._inputs.layout(self._name, status)
            if layout is None:
                return self._reach_end(drained=not status.size)
            buffer = Buffer(status, self._inputs.content(self._name, status), layout)
            self._work = buffer
        if not self._position.started:
            return self._start(buffer)
        if self._position.skipping:
            return self._skip_line(buffer)
        return self._read_records(buffer, max_records)

    def _start(self, buffer: Buffer) -> NoRows | None:
        position, layout, content = self._position, buffer.layout, buffer.content
        if not layout.by_lines:  # It was replaced since it was listed, by a file that has no parts.
            if position.begin:
                return NoRows.ENDED
            position = replace(position, end=None)
        if position.begin > buffer.status.size:
            return self._reach_end(drained=True)
        resume = -1
        if position.begin > layout.data_start:
            resume = layout.resume_point(content.read, position.begin)
        if resume >= layout.data_start:
            position = replace(position, start=resume, offset=resume, skipping=True)
        self._position = replace(position, started=True)
        if not position.skipping:
            self._advance(buffer, content.read(0, layout.data_start))
        return None

    def _skip_line(self, buffer: Buffer) -> NoRows | None:
        data = buffer.content.read(self._position.offset, _MIN_READ_BYTES)
        if not data:
            return self._reach_end(drained=True)
        end = data.find(buffer.layout.newline) + 1
        self._position = replace(self._position, skipping=not end)
        self._advance(buffer, data[:end] if end else data)
        return None

    def _read_records(self, buffer: Buffer, max_records: int) -> Chunk | NoRows | None:
        position, limit = self._position, self._inputs.options.max_record_size
        length = self._read_length(max_records)
        while True:
            data = buffer.content.read(position.offset, length)
            at_end = len(data) < length
            if not at_end and (blank := self._blank_lines(buffer.layout, data)):
                self._advance(buffer, data[:blank])
                return None
            try:
                ends = buffer.layout.record_ends(
                    data, at_end and self._inputs.is_final(buffer.content)
                )
            except FormatError as error:
                raise self._failure(buffer, data, str(error)) from None
            if len(ends) or at_end or len(data) > limit:
                break
            length = min(length * 8, limit + 1)
        if (ends[0] if len(ends) else len(data)) > limit:
            return self._refuse_oversized(buffer, data[:limit])
        if not len(ends):
            return self._reach_end(drained=not data.strip())
        bounds = np.append(0, ends)
        if len(oversized := np.flatnonzero(np.diff(bounds) > limit)):
            bounds = bounds[: oversized[0] + 1]
        if position.end is not None:
            bounds = bounds[: np.searchsorted(bounds, position.end - position.offset) + 1]
        if position.offset < position.begin:  # These records belong to the split before.
            first = np.searchsorted(bounds[:-1], position.begin - position.offset)
            self._advance(buffer, data[: bounds[first]])
        else:
            buffer.data, buffer.bounds = data, bounds
        return None

    def _blank_lines(self, layout: Layout, data: bytes) -> int:
        """A small compressed file can hold billions, which are not worth decoding."""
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

    def _next_chunk(self, buffer: Buffer, max_records: int) -> Chunk | None:
        assert buffer.bounds is not None
        data, bounds, before = buffer.data, buffer.bounds[: max_records + 1], self._position
        records = cut(data, bounds)
        decoded = buffer.layout.decode(records, self._columns)
        buffer.bounds = buffer.bounds[len(records) :]
        if len(buffer.bounds) == 1:
            buffer.data, buffer.bounds = b"", None
        elif bounds[-1] > len(data) // 2:  # An idle reader should not hold what it has returned.
            buffer.data, buffer.bounds = data[bounds[-1] :], buffer.bounds - bounds[-1]
        consumed = memoryview(data)[bounds[0] : bounds[-1]]
        self._advance(buffer, consumed, buffer.layout.line_count(consumed, len(records)))
        if not len(decoded.records):
            return None
        return self._chunk(buffer, decoded, records, bounds - bounds[0], consumed, before)

    def _refuse_oversized(self, buffer: Buffer, data: bytes) -> Chunk | None:
        """Report a record by its start, without looking for its end."""
        reason = f"the record is longer than {len(data):,} bytes; raise the option max_record_size"
        if not buffer.layout.by_lines:
            raise self._failure(buffer, data, f"{reason}, or look for an unmatched bracket")
        before = self._position
        self._position = replace(before, skipping=True)
        self._advance(buffer, data)
        if before.offset < before.begin:
            return None
        first = np.zeros(1, np.int64)
        no_rows = buffer.layout.decode(pa.array([], pa.binary()), self._columns)
        changes = no_rows.changes and replace(no_rows.changes, row_records=RowRecords(first[:0], 1))
        decoded = Decoded(no_rows.batch, Problems(first, pa.array([reason])), first, changes)
        shown = pa.array([data[:_OVERSIZED_BYTES_SHOWN] + b"..."])
        return self._chunk(buffer, decoded, shown, first, b"", before)

    def _chunk(
        self,
        buffer: Buffer,
        decoded: Decoded,
        records: pa.Array,
        starts: Indices,
        data: bytes | memoryview,
        before: Position,
    ) -> Chunk:
        layout, numbers = buffer.layout, decoded.records

        def describe(wanted: Indices) -> tuple[pa.Array, pa.Array]:
            raw = records.take(numbers[wanted])
            ends = line_ends(bytes(data), layout.newline, False)
            lines = np.searchsorted(ends, starts[numbers[wanted]], side="right")
            lines += layout.leading_lines(raw) + self._line_at(buffer, before)
            prefix = f"{self._inputs.url_of(self._name)} line "
            places = concat_text(prefix, pa.array(lines).cast(pa.string()))
            return places, printable(layout.trim(raw))

        batch = self._completed(decoded.batch, decoded.changes)
        row_records = decoded.changes.row_records if decoded.changes else None
        return Chunk(batch, describe, decoded.problems, row_records)

    def _advance(self, buffer: Buffer, data: bytes | memoryview, lines: int | None = None) -> None:
        position, layout = self._position, buffer.layout
        offset = position.offset + len(data)
        is_unended = data not in (b"", codecs.BOM_UTF8) and data[-1] != layout.newline[0]
        self._position = replace(
            position,
            offset=offset,
            count=position.count + (count_lines(data, layout.newline) if lines is None else lines),
            checksum=crc32(data, position.checksum),
            open_line=is_unended and layout.by_lines and not position.skipping,
            drained=buffer.content.ends_at(offset) or offset >= (position.end or offset + 1),
            caught_up=False,
        )
        buffer.content.release(offset)

    def _line_at(self, buffer: Buffer, position: Position) -> int:
        newline = buffer.layout.newline
        above = self._inputs.lines_before(self._name, buffer.status, position.start, newline)
        return above + position.count + 1

    def _failure(self, buffer: Buffer, data: bytes, reason: str) -> TailraceError:
        blank_lines = data.count(b"\n", 0, len(data) - len(data.lstrip()))
        line = self._line_at(buffer, self._position) + blank_lines
        url = self._inputs.url_of(self._name)
        return TailraceError(f"Cannot read {url} line {line}: {reason}.")
