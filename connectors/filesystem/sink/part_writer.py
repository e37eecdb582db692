"""Writes one task's part files, and decides when they roll.

A file that spans checkpoints gains a piece at each. Pieces never change, so a writer that wakes
late can spoil nothing, and no store needs to append. The commit joins them.
"""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Folder, Scope, Writer, naming_errors
from tailrace.connectors.filesystem.sink.options import FileSinkOptions
from tailrace.connectors.filesystem.sink.part_format import PartFormat
from tailrace.connectors.filesystem.sink.partitioning import Partitioning
from tailrace.connectors.filesystem.sink.spool import Spool
from tailrace.connectors.filesystem.sink.staging import (
    Entry,
    Sealer,
    StagedFile,
    for_each,
    to_tickets,
)
from tailrace.connectors.formats.encoders import Encoder
from tailrace.connectors.support import part_names

# Flink's. They bound how long rows stay unseen, and how much one commit copies.
_DEFAULT_FILE_SIZE = 128 << 20
_DEFAULT_INTERVAL = timedelta(minutes=30)

# Aim a little past the size, or a file would end in ever smaller row groups.
_AIM = 1.03
# Bytes of file for each byte of Arrow data: a first guess, and the least that is believed.
_FIRST_EXPANSION, _LEAST_EXPANSION = 16.0, 1 / 32
MOST_UNFINISHED_FILES = 10_000


@dataclass(frozen=True)
class RollingPolicy:
    """The size, age and idle time at which a part file that spans checkpoints is finished."""

    file_size: int
    interval: timedelta
    inactivity_interval: timedelta

    @classmethod
    def of(cls, options: FileSinkOptions) -> Self | None:
        """The policy that the options give, or None if files roll at every checkpoint."""
        size, interval, silence = options.file_size, options.interval, options.inactivity_interval
        if not (size or interval or silence):
            return None
        return cls(
            size or _DEFAULT_FILE_SIZE, interval or _DEFAULT_INTERVAL, silence or timedelta.max
        )

    def is_due(self, size: int, age_seconds: float, silent_seconds: float) -> bool:
        return (
            size >= self.file_size
            or age_seconds >= self.interval.total_seconds()
            or silent_seconds >= self.inactivity_interval.total_seconds()
        )


class SizeEstimator:
    """Estimates how many rows fill a file, since measuring its size takes a flush."""

    def __init__(self) -> None:
        self._expansion = _FIRST_EXPANSION
        self._unmeasured_bytes = 0.0
        self._piece_size = 0

    def restart(self) -> None:
        """Begin measuring another piece."""
        self._piece_size = 0

    def take(self, rows: pa.RecordBatch, measured_size: int, limit: int) -> int:
        """How many rows like these to write before measuring, which may be more than there are."""
        bytes_left = (limit * _AIM - measured_size) / self._expansion - self._unmeasured_bytes
        row_bytes = max(rows.nbytes, 1) / rows.num_rows
        count = min(max(math.ceil(bytes_left / row_bytes), 1), rows.num_rows + 1)
        self._unmeasured_bytes += rows[:count].nbytes
        return int(count)

    def measure(self, piece_size: int) -> int:
        """Learn from the size of the flushed piece, and return what it has grown by."""
        growth, self._piece_size = piece_size - self._piece_size, piece_size
        if self._unmeasured_bytes:
            self._expansion = max(growth / self._unmeasured_bytes, _LEAST_EXPANSION)
            self._unmeasured_bytes = 0
        return growth


@dataclass(frozen=True)
class Output:
    """The folder, format, partitioning and rolling policy of a sink's part files."""

    folder: Folder
    format: PartFormat
    partitioning: Partitioning | None
    rolling: RollingPolicy | None


@dataclass
class _Part:
    partition: str
    """Such as 'day=2024-03-04/', or empty."""
    number: int
    first_row_at: float
    last_row_at: float = 0.0
    pieces: int = 0
    size: int = 0


@dataclass(frozen=True)
class _Piece:
    part: _Part
    file: StagedFile
    encoder: Encoder


class FileWriter(Writer):
    """The writer of one task. It stages rows as hidden files, and returns tickets for them."""

    def __init__(
        self,
        output: Output,
        scope: Scope,
        writer: int,
        reject: Callable[[pa.RecordBatch, pa.Array], None],
    ) -> None:
        self._output = output
        self._scope = scope
        self._writer = writer
        self._reject = reject
        self._spool = Spool()
        self._spooled_between = math.inf, 0.0
        self._estimator = SizeEstimator()
        self._sealer = Sealer(output.folder)
        self._piece: _Piece | None = None
        self._unfinished: dict[str, _Part] = {}
        """By partition, the one that has gone longest without a row first."""
        self._finished: list[_Part] = []
        self._unprepared_names: list[str] = []
        self._files_started = self._checkpoint = 0
        self._failure: BaseException | None = None

    def write(self, batch: pa.RecordBatch) -> None:
        with self._failing_permanently():
            if not batch.num_rows:
                return
            batch, folders = self._writable(batch)
            now = time.monotonic()
            for records, rows in self._output.format.records(batch) if batch.num_rows else ():
                if folders is None:
                    self._append("", records, now, now)
                    continue
                self._spool.add(records, folders if rows is None else folders.take(rows))
                self._spooled_between = min(self._spooled_between[0], now), now
            if self._spool.is_full:
                self._drain()

    def prepare(self, checkpoint: int) -> list[bytes]:
        with self._failing_permanently():
            self._drain()
            self._end_piece()
            self._finish_due_parts()
            if self._unprepared_names:
                self._sealer.wait()
        self._checkpoint, self._unprepared_names = checkpoint, []
        finished, self._finished = self._finished, []
        return self._tickets(finished)

    def deferred(self) -> list[bytes]:
        return self._tickets(self._unfinished.values())

    def close(self) -> None:
        """Delete what was not prepared. Never raises: the next attempt discards what is left."""
        piece, names = self._piece, self._unprepared_names
        self._piece, self._unprepared_names = None, []
        self._sealer.close()
        if piece:
            piece.file.abandon()
        with contextlib.suppress(Exception):
            for_each(self._output.folder.delete, names)
        with contextlib.suppress(OSError):
            self._spool.close()

    def _writable(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, pa.Array | None]:
        """The rows that can be written, with their folders."""
        folders, errors = None, self._output.format.errors(batch)
        if self._output.partitioning:
            folders, more = self._output.partitioning.folders(batch)
            errors = more if errors is None else pc.coalesce(errors, more)
        if errors is None or errors.null_count == len(errors):
            return batch, folders
        self._reject(batch.filter(errors.is_valid()), errors.drop_null())
        fits = errors.is_null()
        return batch.filter(fits), None if folders is None else folders.filter(fits)

    def _drain(self) -> None:
        for partition, batches in self._spool.drain():
            for records in batches:
                self._append(partition, records, *self._spooled_between)
            self._end_piece()
            if self._output.rolling is None:  # A second piece would cost a copy at the commit.
                self._finish(partition)
            elif len(self._unfinished) > MOST_UNFINISHED_FILES:
                self._finish(next(iter(self._unfinished)))
        self._spooled_between = math.inf, 0.0

    def _append(
        self, partition: str, records: pa.RecordBatch, first_at: float, last_at: float
    ) -> None:
        rolling = self._output.rolling
        while records.num_rows:
            piece = self._piece or self._start_piece(partition, first_at)
            part, count = piece.part, records.num_rows
            part.last_row_at = last_at
            if rolling:
                count = self._estimator.take(records, part.size, rolling.file_size)
            piece.file.write(piece.encoder.encode(records[:count]))
            if rolling and count <= records.num_rows:
                self._measure(piece)
                if part.size >= rolling.file_size:
                    self._end_piece()
                    self._finish(partition)
            records = records[count:]

    def _measure(self, piece: _Piece) -> None:
        piece.file.write([piece.encoder.flush()])
        piece.part.size += self._estimator.measure(piece.file.size)

    def _start_piece(self, partition: str, first_at: float) -> _Piece:
        if (part := self._unfinished.pop(partition, None)) is None:
            self._files_started += 1
            part = _Part(partition, self._files_started, first_at)
        self._unfinished[partition] = part
        name = part_names.piece_name(self._staged_name(part), part.pieces)
        encoder = self._output.format.new_encoder()
        self._piece = _Piece(part, StagedFile(self._output.folder, name), encoder)
        self._estimator.restart()
        if not part.pieces:
            self._piece.file.write([encoder.begin()])
        part.pieces += 1
        return self._piece

    def _end_piece(self) -> None:
        if piece := self._piece:
            self._measure(piece)  # Without its ending, which the joined file has only once.
            piece.file.write([piece.encoder.end()])
            self._unprepared_names.append(piece.file.name)
            self._sealer.seal(piece.file, may_be_late=bool(piece.part.partition))
            self._piece = None

    def _finish_due_parts(self) -> None:
        rolling, now = self._output.rolling, time.monotonic()
        for part in list(self._unfinished.values()):
            age, silence = now - part.first_row_at, now - part.last_row_at
            if rolling is None or rolling.is_due(part.size, age, silence):
                self._finish(part.partition)

    def _finish(self, partition: str) -> None:
        self._finished.append(self._unfinished.pop(partition))

    def _staged_name(self, part: _Part) -> str:
        return part_names.staged_name(self._scope, part.number, self._writer)

    def _tickets(self, parts: Iterable[_Part]) -> list[bytes]:
        return to_tickets((self._entry(part), part.size) for part in parts)

    def _entry(self, part: _Part) -> Entry:
        output = self._output
        number = part.number if output.rolling or output.partitioning else None
        name = part_names.published_name(
            self._scope, self._checkpoint, self._writer, output.format.extension, number
        )
        return Entry(self._staged_name(part), part.partition + name, part.pieces)

    @contextlib.contextmanager
    def _failing_permanently(self) -> Iterator[None]:
        """Make every call after a failure fail too, since some rows are then missing."""
        if self._failure:
            raise self._failure
        try:
            with naming_errors("write to", self._output.folder.url):
                yield
        except BaseException as failure:
            self._failure = failure
            self.close()
            raise
