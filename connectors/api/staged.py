"""A base for sinks whose destination cannot hold rows unseen: they wait in checkpoint storage."""

import json
import secrets
from abc import abstractmethod
from dataclasses import asdict, dataclass, replace
from typing import Self, TypeVar

import pyarrow as pa
from zlib_ng import zlib_ng

from tailrace.connectors.api.runtime import Scope
from tailrace.connectors.api.sink import Sink, Writer
from tailrace.connectors.api.table import Options
from tailrace.dataflow.errors import START_OVER, DamagedCheckpointError, TailraceError

OptionsT = TypeVar("OptionsT", bound=Options)

_PARCELS_WHEN_FULL = 8


@dataclass(frozen=True)
class Parcel:
    """Names one staged batch of a writer's rows. A writer's parcels are published in order."""

    writer: str
    """The writer's unique name: letters, digits and hyphens.

    It starts with the scope's owner, lineage and attempt.
    """
    number: int
    """1 for the writer's first parcel, and one more for each after it."""

    @property
    def id(self) -> str:
        return f"{self.writer}-{self.number}"

    @property
    def lineage(self) -> str:
        return self.writer.split("-")[1]

    @property
    def attempt(self) -> int:
        return int(self.writer.split("-")[2])

    @property
    def file_name(self) -> str:
        return f"{self.id}.arrow"

    def to_ticket(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def of(cls, ticket: bytes) -> Self:
        return cls(**json.loads(ticket))


class StagedSink(Sink[OptionsT]):
    """Stages rows as parcels, and hands each to `publish` once its checkpoint is complete."""

    parcel_bytes: int = 16 << 20
    parcel_rows: int = 1 << 20

    def begin(self, writer: str) -> None:
        """Check the destination, or set a marker. Called as a writer opens."""

    def encode(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """What to stage for a batch, always with one schema. A parcel may end after any row."""
        return batch

    @abstractmethod
    def publish(self, parcel: Parcel, rows: pa.Table) -> None:
        """Deliver the rows. It may be repeated from any process, at the same time or much later.

        For exactly once, keep the number of the writer's last parcel in the destination, and
        check and advance it in one transaction with the rows.
        """

    @abstractmethod
    def is_published(self, parcel: Parcel) -> bool:
        """Whether the parcel was published. Asked if its file is gone, as it is after `publish`."""

    def open(self, scope: Scope, writer: int) -> Writer:
        self.begin(name := self.writer_name(scope, writer))
        return ParcelWriter(self, name)

    @staticmethod
    def writer_name(scope: Scope, writer: int) -> str:
        # The random part keeps names apart even if the metadata is restored from a backup.
        return f"{scope.owner}-{scope.lineage}-{scope.attempt}-{writer}-{secrets.token_hex(3)}"

    def staged_rows(self, parcel: Parcel) -> pa.Table | None:
        """The parcel's rows, or None if its file is gone."""
        content = self.runtime.folder.read(parcel.file_name)
        url = self.runtime.folder.url_of(parcel.file_name)
        return None if content is None else _unpack(content, url)

    def commit(self, ticket: bytes) -> None:
        parcel, folder = Parcel.of(ticket), self.runtime.folder
        if (rows := self.staged_rows(parcel)) is not None:
            self.publish(parcel, rows)
            folder.delete(parcel.file_name)
        elif not self.is_published(parcel):
            raise TailraceError(
                f"Cannot commit to table {self.table.name}: the staged rows in "
                f"{folder.url_of(parcel.file_name)} are gone, and the destination has no record "
                f"of them. Put the file back, or {START_OVER}."
            )

    def discard_staged(self, scope: Scope) -> None:
        for name in self.runtime.folder.names():
            parts = name.split("-")
            # A sink may keep other files there, under names that are no parcel's.
            if len(parts) > 3 and int(parts[2]) < scope.attempt:
                self.runtime.folder.delete(name)


class ParcelWriter(Writer):
    """A staged sink's writer: it cuts rows into parcels, and stores them with the checkpoints."""

    def __init__(self, sink: StagedSink[OptionsT], name: str) -> None:
        self._sink = sink
        self._next = Parcel(name, 1)
        self._batches: list[pa.RecordBatch] = []
        self._filled = 0.0
        """The share of a parcel that the buffered batches fill, from 0 to 1."""
        self._tickets: list[bytes] = []

    @property
    def is_full(self) -> bool:
        return len(self._tickets) >= _PARCELS_WHEN_FULL

    def write(self, batch: pa.RecordBatch) -> None:
        sink = self._sink
        rows = sink.encode(batch)
        row_share = max(1 / sink.parcel_rows, rows.nbytes / max(len(rows), 1) / sink.parcel_bytes)
        while len(rows):
            room = max(round((1 - self._filled) / row_share), 1)
            # A copy, since a slice would keep all of its parent in memory.
            self._batches.append(pa.concat_batches([rows[:room]]))
            self._filled += len(self._batches[-1]) * row_share
            if len(rows) >= room:
                self._store_parcel()
            rows = rows[room:]

    def prepare(self, checkpoint: int) -> list[bytes]:
        if self._batches:
            self._store_parcel()
        tickets, self._tickets = self._tickets, []
        return tickets

    def _store_parcel(self) -> None:
        self._sink.runtime.folder.write(self._next.file_name, _pack(self._batches))
        self._tickets.append(self._next.to_ticket())
        self._next = replace(self._next, number=self._next.number + 1)
        self._batches, self._filled = [], 0.0


def _pack(batches: list[pa.RecordBatch]) -> list[bytes | memoryview]:
    """An Arrow IPC stream, then its CRC-32."""
    stream = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(stream, batches[0].schema, options=options) as writer:
        writer.write_batch(pa.concat_batches(batches))
    content = memoryview(stream.getvalue())
    return [content, _checksum(content)]


def _unpack(stored: bytes, url: str) -> pa.Table:
    content = memoryview(stored)[:-4]
    if not content or _checksum(content) != stored[-4:]:
        raise DamagedCheckpointError(url, "its checksum does not match")
    return pa.ipc.open_stream(pa.py_buffer(content)).read_all()


def _checksum(content: memoryview) -> bytes:
    return zlib_ng.crc32(content).to_bytes(4, "little")
