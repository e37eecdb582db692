"""The open readers of one subtask."""

from typing import Any

from tailrace.connectors import Chunk, NoRows, Reader, Source, Split
from tailrace.protos import plan_pb2
from tailrace.worker.sources.splits import LiveSplit

MAX_BUSY_READERS = 64


class Readers:
    """Opens a split when it is first polled, and bounds how many with rows left stay open."""

    def __init__(self, source: Source[Any], spec: plan_pb2.Source) -> None:
        self._source = source
        self._columns = list(spec.columns)
        self._metadata = [column.key for column in spec.metadata]
        self._open: dict[LiveSplit, Reader] = {}
        self._busy: set[LiveSplit] = set()

    def poll(self, split: LiveSplit, max_records: int) -> Chunk | NoRows:
        if len(self._busy) > MAX_BUSY_READERS:
            self._close(max(self._busy - {split}, key=lambda other: other.watermark_us))
        if split not in self._open:
            start = Split(split.id, split.position)
            self._open[split] = self._source.open(start, self._columns, self._metadata)
        polled = self._open[split].poll(max_records)
        if polled is NoRows.ENDED:
            self._close(split)
        elif polled is NoRows.CAUGHT_UP or polled.caught_up:
            self._busy.discard(split)
        else:
            self._busy.add(split)
        return polled

    def save_positions(self) -> None:
        for split, reader in self._open.items():
            split.position = reader.position()

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def _close(self, split: LiveSplit) -> None:
        self._busy.discard(split)
        reader = self._open.pop(split)
        split.position = reader.position()
        reader.close()
