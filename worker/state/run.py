"""Sorted runs, in memory and in checkpoint files. docs/stored-formats.md defines the files."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from zlib_ng.zlib_ng import crc32

from tailrace.dataflow.errors import DamagedCheckpointError, TailraceError
from tailrace.dataflow.kernels.buffers import Int64s, column_of, raw_values, take
from tailrace.dataflow.kernels.hashing import Hashes, HashRange
from tailrace.dataflow.storage.folder import Folder, naming_errors
from tailrace.protos.checkpoint_pb2 import StateSnapshot, StoredRun
from tailrace.worker.state.layout import Layout, picked

_serials = itertools.count()

_HASH = pa.field("__hash", pa.uint64(), nullable=False)
# Arrow's buffers keep their alignment if the file is ever mapped into memory.
_ALIGNMENT = 64


@dataclass(frozen=True, eq=False)
class Run:
    """A sorted run: an immutable batch, sorted by its keys' hashes and then as its layout says."""

    layout: Layout
    hashes: Hashes
    rows: pa.RecordBatch
    serial: int = field(default_factory=lambda: next(_serials))
    """Shared by the slices of a run, so that one upload serves them all."""
    first_row: int = 0
    """Where this slice starts in the whole run."""

    def __len__(self) -> int:
        return len(self.hashes)

    @cached_property
    def size_bytes(self) -> int:
        return int(self.rows.nbytes) + self.hashes.nbytes

    @cached_property
    def times(self) -> Int64s:
        return self.layout.times(self.rows)

    @cached_property
    def earliest_us(self) -> int:
        return int(self.times.min())

    @cached_property
    def latest_us(self) -> int:
        return int(self.times.max())

    @cached_property
    def weights_before(self) -> Int64s:
        """The sum of the weights before each row, and last of them all."""
        sums = np.zeros(len(self) + 1, np.int64)
        np.cumsum(raw_values(self.rows.columns[-1], np.int64), out=sums[1:])
        return sums

    @cached_property
    def hash_range(self) -> HashRange:
        return HashRange(int(self.hashes[0]), int(self.hashes[-1]))

    def slice(self, start: int, stop: int) -> "Run":
        if start == 0 and stop >= len(self):
            return self
        hashes, rows = self.hashes[start:stop], self.rows[start:stop]
        return Run(self.layout, hashes, rows, self.serial, self.first_row + start)

    def within(self, hashes: HashRange) -> "Run":
        start = self.hashes.searchsorted(np.uint64(hashes.first))
        stop = self.hashes.searchsorted(np.uint64(hashes.last), "right")
        return self.slice(int(start), int(stop))

    def take(self, ascending: Int64s) -> "Run":
        """A new run, which shares no memory with this one."""
        return Run(self.layout, self.hashes[ascending], take(self.rows, ascending))

    def during(self, start_us: int, end_us: int) -> "Run":
        """The rows from `start_us` to before `end_us`."""
        inside = (self.times >= start_us) & (self.times < end_us)
        return self if inside.all() else self.take(np.flatnonzero(inside))


def concat(layout: Layout, runs: Sequence[Run]) -> tuple[Hashes, pa.RecordBatch]:
    """The hashes and rows of some runs, one after another and not sorted."""
    hashes = np.concatenate([np.empty(0, np.uint64), *(run.hashes for run in runs)])
    return hashes, layout.concat([run.rows for run in runs])


def merge(layout: Layout, runs: Sequence[Run], expired_before_us: int) -> Run:
    """Merge runs into one, adding up equal rows and dropping expired ones."""
    hashes, rows = concat(layout, runs)
    order, differs = layout.sort(hashes, rows)
    netted, sources = layout.net(rows, order, differs, expired_before_us)
    return Run(layout, hashes[sources], netted)


def write_ipc(run: Run, sink: Any) -> None:
    """Write a run as an Arrow IPC file, with its hashes as the first column."""
    batch = run.rows.add_column(0, _HASH, column_of(run.hashes, _HASH.type))
    options = pa.ipc.IpcWriteOptions(use_threads=False)
    with pa.ipc.new_file(sink, batch.schema, options=options) as writer:
        writer.write_batch(batch)


def run_from_ipc(content: pa.Buffer) -> tuple[Hashes, pa.RecordBatch]:
    """Read the hashes and rows that `write_ipc` wrote, without copying them."""
    options = pa.ipc.IpcReadOptions(use_threads=False)
    batch = pa.ipc.open_file(content, options=options).get_batch(0)
    return raw_values(batch.column(0), np.uint64), batch.remove_column(0)


class _Pieces:
    """A file object that keeps the run's own buffers, where any other would copy them."""

    closed = False

    def __init__(self) -> None:
        self.pieces: list[memoryview] = []
        self.length = self.crc32 = 0

    def write(self, data: bytes | pa.Buffer) -> None:
        self.pieces.append(piece := memoryview(data))
        self.length += len(piece)
        self.crc32 = crc32(piece, self.crc32)


def write_pack(folder: Folder, name: str, runs: Sequence[Run]) -> list[StoredRun]:
    """Write runs as one checkpoint file, and return where each is in it."""
    parts: list[bytes | memoryview] = []
    places, end = [], 0
    for run in runs:
        write_ipc(run, content := _Pieces())
        padding = bytes(-end % _ALIGNMENT)
        offset = end + len(padding)
        places.append(
            StoredRun(file=name, offset=offset, length=content.length, crc32=content.crc32)
        )
        parts += [padding, *content.pieces]
        end = offset + content.length
    folder.write(name, parts)
    for stored in places:
        stored.file_length = end
    return places


def _read_range(folder: Folder, stored: StoredRun) -> bytes | None:
    try:
        return folder.read(stored.file, stored.offset, stored.offset + stored.length)
    except TailraceError:
        # Object stores refuse a range that starts past the end, where a disk returns nothing.
        with naming_errors("read", folder.url_of(stored.file)):
            if folder.filesystem.size(folder.path_of(stored.file)) <= stored.offset:
                return b""
        raise


def read_run(
    folder: Folder,
    stored: StoredRun,
    layout: Layout,
    change: StateSnapshot.Rearrangement | None = None,
) -> Run:
    """Read and verify a whole run, whichever of its rows `stored` claims.

    A `change` rearranges its columns, but does not sort it anew.
    """
    url = folder.url_of(stored.file)
    content = _read_range(folder, stored)
    if content is None:
        raise DamagedCheckpointError(url, "it is missing")
    if len(content) != stored.length:
        raise DamagedCheckpointError(url, f"it is shorter than its {stored.file_length} bytes")
    if crc32(content) != stored.crc32:
        raise DamagedCheckpointError(url, "its checksum does not match")
    hashes, batch = run_from_ipc(pa.py_buffer(content))
    if change is not None:
        places = [*change.places, *range(change.width, batch.num_columns)]
        columns = picked(batch.columns, places, layout.schema.types, batch.num_rows)
        batch = pa.record_batch(columns, names=layout.schema.names)
    if batch.schema.types != layout.schema.types:
        raise DamagedCheckpointError(url, "its columns are not those of the state that names it")
    return Run(layout, hashes, pa.RecordBatch.from_arrays(batch.columns, schema=layout.schema))
