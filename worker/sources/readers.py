"""The open readers of one subtask."""

from typing import Any

from tailrace.connectors import Chunk, NoRows, Reader, Source, Split, Undecoded
from tailrace.connectors.api.source import fetch
from tailrace.protos import plan_pb2
from tailrace.worker.sources.splits import LiveSplit

MAX_BUSY_READERS = 64

Polled = Chunk | Undecoded[Any] | NoRows


class Readers:
    """Opens a split when it is first polled, and bounds how many with rows left stay open."""

    def __init__(self, source: Source[Any], spec: plan_pb2.Source) -> None:
        self._source = source
        self._columns = list(spec.columns)
        self._metadata = [column.key for column in spec.metadata]
        self._open: dict[LiveSplit, Reader] = {}
        self._busy: set[LiveSplit] = set()

    def poll(self, split: LiveSplit, max_records: int) -> Polled:
        if len(self._busy) > MAX_BUSY_READERS:
            self.close_one(max(self._busy - {split}, key=lambda other: other.watermark_us))
        if (reader := self._open.get(split)) is None:
            start = Split(split.id, split.position)
            reader = self._open[split] = self._source.open(start, self._columns, self._metadata)
        polled = fetch(reader, max_records)
        if polled is NoRows.ENDED or polled is NoRows.DORMANT:
            self.close_one(split)
        elif polled is NoRows.CAUGHT_UP or polled.caught_up:
            self._busy.discard(split)
        else:
            self._busy.add(split)
        return polled

    def save_positions(self) -> None:
        for split, reader in self._open.items():
            split.position = reader.position()

    def close_one(self, split: LiveSplit) -> None:
        self._busy.discard(split)
        if (reader := self._open.pop(split, None)) is not None:
            split.position = reader.position()
            reader.close()

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()
