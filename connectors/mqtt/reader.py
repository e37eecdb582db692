"""Reads the journal while a receiver fills it."""

import logging
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace

import pyarrow as pa

from tailrace.connectors import Chunk, Indices, NoRows, Reader
from tailrace.connectors.formats.arrays import concat_text
from tailrace.connectors.mqtt.journal import Journal, Position
from tailrace.connectors.mqtt.receiver import Receiver
from tailrace.connectors.support.brokers import empty_chunk

logger = logging.getLogger(__name__)

METADATA_TYPES: Mapping[str, pa.DataType] = {"topic": pa.string(), "timestamp": pa.timestamp("us")}

_CHUNK_BYTES = 16 << 20
_CHUNK_SEGMENTS = 64


class MqttReader(Reader):
    def __init__(
        self, journal: Journal, receiver: Receiver, position: Position, decode: Callable[..., Chunk]
    ) -> None:
        self._journal, self._receiver, self._decode = journal, receiver, decode
        self._empty_chunk = empty_chunk(decode, METADATA_TYPES)
        present = {segment.receiver for segment in journal.segments()}
        self._position = replace(
            position, read={name: count for name, count in position.read.items() if name in present}
        )
        self._opened: pa.RecordBatch | None = None
        """The first waiting segment's messages, once some of them have been read."""
        self._failure: BaseException | None = None
        self._thread = threading.Thread(target=self._receive, name="mqtt", daemon=True)
        self._thread.start()

    def poll(self, max_records: int) -> Chunk | NoRows:
        self._log_warnings()
        if self._failure:
            raise self._failure
        has_caught_up = self._receiver.has_caught_up
        batches = self._take(max_records)
        is_drained = not self._receiver.segments
        self._receiver.limit.note_poll(caught_up=is_drained or not batches)
        if not batches:
            return NoRows.CAUGHT_UP if has_caught_up and is_drained else self._empty_chunk
        messages = pa.concat_batches(batches)
        self._position = replace(self._position, total=self._position.total + len(messages))

        def positions(records: Indices) -> pa.Array:
            chosen = messages.select(["topic", "timestamp"]).take(records)
            return concat_text("topic ", chosen[0], " at ", chosen[1].cast(pa.string()))

        chunk = self._decode(messages["payload"], positions=positions, own_metadata=messages.column)
        return replace(chunk, caught_up=is_drained, awaits_upstream=not has_caught_up)

    def position(self) -> bytes:
        return self._position.to_bytes()

    def close(self) -> None:
        self._receiver.stopping.set()
        self._thread.join()
        self._log_warnings()

    def _receive(self) -> None:
        try:
            self._receiver.run()
        except BaseException as error:
            self._failure = error

    def _log_warnings(self) -> None:
        while self._receiver.warnings:
            logger.warning("%s", self._receiver.warnings.popleft())

    def _take(self, count: int) -> list[pa.RecordBatch]:
        waiting, read = self._receiver.segments, self._position.read
        batches: list[pa.RecordBatch] = []
        size = 0
        while waiting and count and size < _CHUNK_BYTES and len(batches) < _CHUNK_SEGMENTS:
            segment = waiting[0]
            start = max(read.get(segment.receiver, 0), segment.first)
            if start < segment.end:
                if self._opened is None:
                    self._opened = self._journal.read(segment)
                batches.append(self._opened.slice(start - segment.first, count))
                read[segment.receiver] = start + len(batches[-1])
                count -= len(batches[-1])
                size += segment.size
            if read[segment.receiver] >= segment.end:
                self._receiver.bytes_read += waiting.popleft().size
                self._opened = None
        return batches
