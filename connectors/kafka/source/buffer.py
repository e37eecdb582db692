"""Turns the client's messages into Arrow arrays, and holds them until they are read."""

from collections import defaultdict, deque
from collections.abc import Collection
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from confluent_kafka import Message

from tailrace.connectors import Indices
from tailrace.connectors.kafka.metadata import METADATA_TYPES
from tailrace.connectors.kafka.options import KafkaSourceOptions

_CHUNK_BYTES = 32 << 20


class Piece(NamedTuple):
    """Consecutive records of one partition, as columns."""

    offsets: Indices
    columns: dict[str, pa.Array]
    size: int
    """The bytes that the piece keeps in memory. A slice of it keeps them all."""

    def part(self, rows: slice, size: int) -> "Piece":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Piece(self.offsets[rows], columns, size)


class PartitionBuffer:
    """One partition's records that have been fetched but not yet read."""

    def __init__(self, partition: int, offset: int, end: int | None, is_unread: bool) -> None:
        self.partition = partition
        self.end = end
        self.fetched = offset
        """Every record before this offset has been read, or is held here."""
        self.row_count = self.byte_count = 0
        self.is_assigned = False
        self.has_all_readable = False
        """Whether the last fetch got to the partition's end, or to an open transaction."""
        self.gap: int | None = None
        """The first offset that held no record, since this was last cleared."""
        self._is_unread = is_unread
        self._pieces: deque[Piece] = deque()

    @property
    def offset(self) -> int:
        """The next offset to read. It skips compacted gaps and transaction markers."""
        return int(self._pieces[0].offsets[0]) if self._pieces else self.fetched

    @property
    def is_complete(self) -> bool:
        return self.end is not None and self.fetched >= self.end

    def add(self, piece: Piece) -> None:
        if self._is_unread:
            self.skip_to(int(piece.offsets[0]))
        self._is_unread = False
        if piece.offsets[-1] - self.fetched >= len(piece.offsets):
            expected = np.arange(self.fetched, self.fetched + len(piece.offsets))
            self._note_gap(int(expected[np.argmax(piece.offsets != expected)]))
        self.skip_to(int(piece.offsets[-1]) + 1)
        self.has_all_readable = False
        if self.is_complete:
            piece = piece.part(slice(np.searchsorted(piece.offsets, self.fetched)), piece.size)
        if len(piece.offsets):
            self._pieces.append(piece)
            self.row_count += len(piece.offsets)
            self.byte_count += piece.size

    def pass_to(self, offset: int) -> None:
        """Note that the offsets before this one hold no more records."""
        if offset > self.fetched and not self._is_unread:
            self._note_gap(self.fetched)
        self.skip_to(offset)

    def _note_gap(self, offset: int) -> None:
        if self.gap is None and (self.end is None or offset < self.end):
            self.gap = offset

    def skip_to(self, offset: int) -> None:
        self.fetched = max(self.fetched, offset if self.end is None else min(offset, self.end))

    def take(self, limit: int) -> pa.RecordBatch:
        """The first records: their `partition` and `offset`, and the pieces' columns."""
        taken, bytes_before = [], self.byte_count
        while self._pieces and limit and bytes_before - self.byte_count < _CHUNK_BYTES:
            piece = self._pieces.popleft()
            if len(piece.offsets) > limit:
                self._pieces.appendleft(piece.part(slice(limit, None), piece.size))
                piece = piece.part(slice(limit), 0)
            taken.append(piece)
            limit -= len(piece.offsets)
            self.row_count -= len(piece.offsets)
            self.byte_count -= piece.size
        columns = {n: pa.concat_arrays([p.columns[n] for p in taken]) for n in taken[0].columns}
        offsets = np.concatenate([piece.offsets for piece in taken])
        partitions = np.full(len(offsets), self.partition, np.int32)
        return pa.record_batch({"partition": partitions, "offset": offsets, **columns})


_BINARY = pa.binary()
_LATEST_MILLIS = np.iinfo(np.int64).max // 1000


def schema_id_fields(options: KafkaSourceOptions) -> set[str]:
    """The headers in which a registry's serializers may put the ids of the table's schemas."""
    found = {"__value_schema_id"} if options.is_framed and options.format != "json" else set()
    if options.key_format == "avro-confluent" or (found and not options.key_format):
        found.add("__key_schema_id")
    return found


def by_partition(messages: list[Message]) -> dict[int, list[Message]]:
    """Group messages by partition, keeping their order."""
    found: dict[Any, list[Message]] = defaultdict(list)
    for partition, run in groupby(messages, Message.partition):
        found[partition] += run
    return found


def piece_of(messages: list[Message], fields: Collection[str]) -> Piece:
    """One partition's messages, with their values and those of `fields` that they carry."""
    count = len(messages)
    first, last = messages[0].offset() or 0, messages[-1].offset() or 0
    if last - first + 1 == count:
        offsets = np.arange(first, last + 1)
    else:
        offsets = np.fromiter(map(Message.offset, messages), np.int64, count)
    columns = {"value": pa.array(list(map(Message.value, messages)), _BINARY)}
    if "key" in fields:
        columns["key"] = pa.array(list(map(Message.key, messages)), _BINARY)
    if "timestamp" in fields:
        millis = np.fromiter(map(itemgetter(1), map(Message.timestamp, messages)), np.int64, count)
        unusable = (millis < 0) | (millis > _LATEST_MILLIS)
        columns["timestamp"] = pa.array(millis * 1000, METADATA_TYPES["timestamp"], mask=unusable)
    if "headers" in fields:
        # A MAP has each name once, so the last header of a name counts.
        headers = [dict(pairs or ()) for pairs in map(Message.headers, messages)]
        columns["headers"] = pa.array(headers, METADATA_TYPES["headers"])
    if with_ids := [name for name in ("value", "key") if f"__{name}_schema_id" in fields]:
        columns |= _with_schema_ids(messages, {n: columns[n] for n in with_ids if n in columns})
    size = offsets.nbytes + sum(column.get_total_buffer_size() for column in columns.values())
    return Piece(offsets, columns, size)


def _with_schema_ids(messages: list[Message], columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
    """The columns, with a schema id that came in a header moved to the front of each value."""
    found = {"sent_key": columns["key"]} if "key" in columns else {}
    if any(listed := list(map(Message.headers, messages))):
        headers = pa.array(listed, METADATA_TYPES["headers"])
        for name, column in columns.items():
            ids = pc.map_lookup(headers, f"__{name}_schema_id", "last").fill_null(b"")
            found[name] = pc.binary_join_element_wise(ids, column, b"")
    return found
