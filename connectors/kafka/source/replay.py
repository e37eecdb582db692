"""Reads a partition again for a backfill, as far as the running pipeline has read it."""

from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa

from tailrace.connectors import Chunk, FetchingReader, NoRows, Split, Undecoded
from tailrace.connectors.kafka.source.position import Position
from tailrace.connectors.kafka.source.reader import PartitionReader


class ReplayReader(FetchingReader):
    """Makes a bounded read of a partition for each end that it is given."""

    def __init__(self, start: Position, read: Callable[[Position], PartitionReader]) -> None:
        self._start = start
        self._read = read
        self._reader: PartitionReader | None = None

    def stop_at(self, end: Split) -> None:
        own, theirs = self._reached, Position.of(end)
        # A bounded table goes on to the pipeline's own end offset, unless that is gone as well.
        stop, bound = theirs.offset, theirs.end
        if not theirs.is_in(own.topic_id):
            stop, bound = own.offset, None
        elif own.truncation and own.truncation[0] == theirs.offset:
            stop, bound = own.truncation[1], None
        self._start = replace(own, end=bound)
        self._reader = self._read(replace(own, end=stop))
        if theirs.freshness.caught_up_at and theirs.freshness.first_offset is None:
            self._reader.catches_up_at(stop, theirs.freshness.caught_up_at)

    def fetch(self, max_records: int) -> Undecoded[pa.RecordBatch] | Chunk | NoRows:
        assert self._reader is not None, "stop_at() comes first"
        return self._reader.fetch(max_records)

    def position(self) -> bytes:
        return self._reached.to_bytes()

    @property
    def _reached(self) -> Position:
        return replace(self._reader.reached, end=self._start.end) if self._reader else self._start
