"""One task's part files: when they start and end, and the pieces that they are staged as.

A file that spans checkpoints gains a piece at each. Pieces never change, so a writer that wakes
late can spoil nothing, and no store needs to append. The commit joins them.
"""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Folder, Scope, Writer, naming_errors
from tailrace.connectors.filesystem.sink.part_format import PartFormat
from tailrace.connectors.filesystem.sink.partitioning import Partitioning
from tailrace.connectors.filesystem.sink.rolling import Gauge, RollingPolicy
from tailrace.connectors.filesystem.sink.spool import Spool
from tailrace.connectors.filesystem.sink.staging import Sealer, StagedFile, for_each
from tailrace.connectors.filesystem.sink.tickets import Entry, to_tickets
from tailrace.connectors.formats.encoders import Encoder
from tailrace.connectors.support import part_names

MOST_UNFINISHED_FILES = 10_000


@dataclass(frozen=True)
class Destination:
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
    def __init__(
        self,
        destination: Destination,
        scope: Scope,
        writer: int,
        reject: Callable[[pa.RecordBatch, pa.Array], None],
    ) -> None:
        self._destination = destination
        self._scope = scope
        self._writer = writer
        self._reject = reject
        self._spool = Spool()
        self._spooled_between = math.inf, 0.0
        self._gauge = Gauge()
        self._sealer = Sealer(destination.folder)
        self._piece: _Piece | None = None
        self._unfinished: dict[str, _Part] = {}
        """By partition, the one that has gone longest without a row first."""
        self._finished: list[_Part] = []
        self._unprepared_names: list[str] = []
        self._files_started = self._checkpoint = 0
        self._failure: BaseException | None = None

    def write(self, batch: pa.RecordBatch) -> None:
        with self._failing_for_good():
            if not batch.num_rows:
                return
            batch, folders = self._admitted(batch)
            now = time.monotonic()
            for records, rows in self._destination.format.records(batch) if batch.num_rows else ():
                if folders is None:
                    self._append("", records, now, now)
                    continue
                self._spool.add(records, folders if rows is None else folders.take(rows))
                self._spooled_between = min(self._spooled_between[0], now), now
            if self._spool.is_full:
                self._drain()

    def prepare(self, checkpoint: int) -> list[bytes]:
        with self._failing_for_good():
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
        """Never raises over the error that led here. The next attempt discards what is left."""
        piece, names = self._piece, self._unprepared_names
        self._piece, self._unprepared_names = None, []
        self._sealer.close()
        if piece:
            piece.file.abandon()
        with contextlib.suppress(Exception):
            for_each(self._destination.folder.delete, names)
        with contextlib.suppress(OSError):
            self._spool.close()

    def _admitted(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, pa.Array | None]:
        """The rows that can be written, with their folders."""
        folders, faults = None, self._destination.format.faults(batch)
        if self._destination.partitioning:
            folders, more = self._destination.partitioning.folders(batch)
            faults = more if faults is None else pc.coalesce(faults, more)
        if faults is None or faults.null_count == len(faults):
            return batch, folders
        self._reject(batch.filter(faults.is_valid()), faults.drop_null())
        fits = faults.is_null()
        return batch.filter(fits), None if folders is None else folders.filter(fits)

    def _drain(self) -> None:
        for partition, batches in self._spool.drain():
            for records in batches:
                self._append(partition, records, *self._spooled_between)
            self._end_piece()
            if self._destination.rolling is None:  # A second piece would cost a copy at the commit.
                self._finish(partition)
            elif len(self._unfinished) > MOST_UNFINISHED_FILES:
                self._finish(next(iter(self._unfinished)))
        self._spooled_between = math.inf, 0.0

    def _append(
        self, partition: str, records: pa.RecordBatch, first_at: float, last_at: float
    ) -> None:
        rolling = self._destination.rolling
        while records.num_rows:
            piece = self._piece or self._start_piece(partition, first_at)
            part, count = piece.part, records.num_rows
            part.last_row_at = last_at
            if rolling:
                count = self._gauge.take(records, part.size, rolling.file_size)
            piece.file.write(piece.encoder.encode(records[:count]))
            if rolling and count <= records.num_rows:
                self._measure(piece)
                if part.size >= rolling.file_size:
                    self._end_piece()
                    self._finish(partition)
            records = records[count:]

    def _measure(self, piece: _Piece) -> None:
        piece.file.write([piece.encoder.flush()])
        piece.part.size += self._gauge.measure(piece.file.size)

    def _start_piece(self, partition: str, first_at: float) -> _Piece:
        if (part := self._unfinished.pop(partition, None)) is None:
            self._files_started += 1
            part = _Part(partition, self._files_started, first_at)
        self._unfinished[partition] = part
        name = part_names.piece_name(self._staged_name(part), part.pieces)
        encoder = self._destination.format.new_encoder()
        self._piece = _Piece(part, StagedFile(self._destination.folder, name), encoder)
        self._gauge.restart()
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
        rolling, now = self._destination.rolling, time.monotonic()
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
        destination = self._destination
        number = part.number if destination.rolling or destination.partitioning else None
        name = part_names.published_name(
            self._scope, self._checkpoint, self._writer, destination.format.extension, number
        )
        return Entry(self._staged_name(part), part.partition + name, part.pieces)

    @contextlib.contextmanager
    def _failing_for_good(self) -> Iterator[None]:
        """After one failure some rows are missing, so no later call may succeed."""
        if self._failure:
            raise self._failure
        try:
            with naming_errors("write to", self._destination.folder.url):
                yield
        except BaseException as failure:
            self._failure = failure
            self.close()
            raise
