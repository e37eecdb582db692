"""Runs as bytes in checkpoint files. docs/stored-formats.md defines the format."""

from typing import Any

import numpy as np
import pyarrow as pa
from zlib_ng.zlib_ng import crc32

from tailrace.dataflow.errors import DamagedCheckpointError, TailraceError
from tailrace.dataflow.kernels import buffers
from tailrace.dataflow.kernels.hashing import Hashes
from tailrace.dataflow.storage.folder import Folder, naming_errors
from tailrace.protos.checkpoint_pb2 import StateSnapshot, StoredRun
from tailrace.worker.state.layout import Layout, picked
from tailrace.worker.state.run import Run

_HASH = pa.field("__hash", pa.uint64(), nullable=False)
# Arrow's buffers keep their alignment if the file is ever mapped into memory.
_ALIGNMENT = 64


def write_ipc(run: Run, sink: Any) -> None:
    batch = run.rows.add_column(0, _HASH, buffers.column_of(run.hashes, _HASH.type))
    options = pa.ipc.IpcWriteOptions(use_threads=False)
    with pa.ipc.new_file(sink, batch.schema, options=options) as writer:
        writer.write_batch(batch)


def run_from_ipc(content: pa.Buffer) -> tuple[Hashes, pa.RecordBatch]:
    """Without a copy."""
    options = pa.ipc.IpcReadOptions(use_threads=False)
    batch = pa.ipc.open_file(content, options=options).get_batch(0)
    return buffers.raw_values(batch.column(0), np.uint64), batch.remove_column(0)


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


class Pack:
    """A checkpoint file in the making."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._parts: list[bytes | memoryview] = []
        self._length = 0
        self._runs: list[StoredRun] = []

    def add(self, run: Run) -> None:
        content = _Pieces()
        write_ipc(run, content)
        padding = bytes(-self._length % _ALIGNMENT)
        offset = self._length + len(padding)
        self._runs.append(
            StoredRun(file=self._name, offset=offset, length=content.length, crc32=content.crc32)
        )
        self._parts += [padding, *content.pieces]
        self._length = offset + content.length

    def write(self, folder: Folder) -> list[StoredRun]:
        """Returns where each run is, in the order they were added."""
        folder.write(self._name, self._parts)
        for stored in self._runs:
            stored.file_length = self._length
        return self._runs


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
    """The whole run, whichever of its rows `stored` claims. A `change` does not sort it anew."""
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
