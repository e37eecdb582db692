"""Gathers a writer's rows by partition, so that it has one file open however many there are."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from tailrace.connectors import naming_errors
from tailrace.connectors.formats.encoders import held_bytes

MEMORY_BYTES = 32 << 20
DISK_BYTES = 512 << 20
_BATCH_BYTES = 8 << 20


class Spool:
    """Buffers rows by partition, in memory and then in a temporary file.

    None of them is durable.
    """

    def __init__(self) -> None:
        self._rows: list[pa.RecordBatch] = []
        self._folders: list[pa.Array] = []
        self._held_bytes = 0
        self._file: BinaryIO | None = None
        # As for state: /tmp is often memory.
        self._place = os.environ.get("TMPDIR") or "/var/tmp"
        self._spans: dict[str, list[tuple[int, int]]] = defaultdict(list)
        """Where in the file each folder's rows are: offsets and lengths."""

    @property
    def is_full(self) -> bool:
        return self._file is not None and self._file.tell() >= DISK_BYTES

    def add(self, rows: pa.RecordBatch, folders: pa.Array) -> None:
        # A copy, since a slice would keep all of its parent in memory.
        self._rows.append(pa.concat_batches([rows]))
        self._folders.append(folders)
        self._held_bytes += held_bytes(rows) + folders.nbytes
        if self._held_bytes >= MEMORY_BYTES:
            with naming_errors("write a temporary file in", self._place):
                self._spill()

    def drain(self) -> Iterator[tuple[str, Iterator[pa.RecordBatch]]]:
        """Each folder once, with its rows in the order that they came."""
        held = self._take_held()
        for folder in self._spans | held:
            yield folder, _gathered(self._rows_of(folder, held))
        self.close()

    def close(self) -> None:
        file, self._file = self._file, None
        self._spans.clear()
        if file is not None:
            file.close()

    def _take_held(self) -> dict[str, pa.RecordBatch]:
        if not self._rows:
            return {}
        rows, folders = pa.concat_batches(self._rows), pa.concat_arrays(self._folders)
        self._rows, self._folders, self._held_bytes = [], [], 0
        encoded = folders.dictionary_encode()
        codes = np.from_dlpack(encoded.indices)
        if (codes[1:] < codes[:-1]).any():
            narrow = codes.astype(np.min_scalar_type(codes.max()))  # For a radix sort.
            rows = rows.take(np.argsort(narrow, kind="stable"))
        ends = np.cumsum(np.bincount(codes)).tolist()
        spans = zip(encoded.dictionary.to_pylist(), [0, *ends], ends, strict=False)
        return {folder: rows[start:end] for folder, start, end in spans}

    def _spill(self) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile(dir=self._place)  # noqa: SIM115 - see close
        for folder, rows in self._take_held().items():
            stream = pa.BufferOutputStream()
            with pa.ipc.new_stream(stream, rows.schema) as writer:
                writer.write_batch(rows)
            self._spans[folder].append((self._file.tell(), self._file.write(stream.getvalue())))
        self._file.flush()

    def _rows_of(self, folder: str, held: dict[str, pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for offset, length in self._spans.get(folder, ()):
            assert self._file is not None
            yield from pa.ipc.open_stream(os.pread(self._file.fileno(), length, offset))
        if folder in held:
            yield held[folder]


def _gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Small batches as larger ones, since encoding each has a fixed cost."""
    group, size = [], 0
    for batch in batches:
        group.append(batch)
        size += held_bytes(batch)
        if size >= _BATCH_BYTES:
            yield pa.concat_batches(group) if len(group) > 1 else batch
            group, size = [], 0
    if group:
        yield pa.concat_batches(group)
