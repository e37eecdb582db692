"""Which runs are durable already, and writing those that are not."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tailrace.dataflow import times
from tailrace.dataflow.storage.folder import Folder
from tailrace.protos.checkpoint_pb2 import StateSnapshot, StoredRun
from tailrace.worker.state.run import Run
from tailrace.worker.state.run_files import Pack
from tailrace.worker.state.table import Contents


class _Copy(NamedTuple):
    """A durable copy of a run, from its `first_row` on."""

    stored: StoredRun
    first_row: int


class Uploader:
    """Uploads are made one at a time, in the order of their checkpoints."""

    def __init__(self, folder: Folder, writer: str, pack_bytes: int) -> None:
        self._folder = folder
        self._writer = writer
        self._pack_bytes = pack_bytes
        self._file_numbers = itertools.count()
        # Only what the last snapshot named, by serial. Any other file may have been deleted.
        self._copies: dict[int, _Copy] = {}

    def adopt(self, restored: Run, stored: StoredRun) -> None:
        self._copies[restored.serial] = _Copy(stored, 0)

    def upload(
        self, checkpoint: int, tables: Mapping[tuple[str, str], Contents]
    ) -> list[StateSnapshot]:
        runs = [run for table in tables.values() for runs in table.buckets.values() for run in runs]
        copies = {
            run.serial: self._copies[run.serial] for run in runs if run.serial in self._copies
        }
        if len(copies) < max(len(runs), len(self._copies)):  # Something has changed.
            copies = _without_mostly_dead_files(copies)
        for packed in self._packs([run for run in runs if run.serial not in copies]):
            pack = Pack(f"{checkpoint:012d}-{self._writer}-{next(self._file_numbers)}.arrow")
            for run in packed:
                pack.add(run)
            for run, stored in zip(packed, pack.write(self._folder), strict=True):
                copies[run.serial] = _Copy(stored, run.first_row)
        self._copies = copies  # Last, so that a failed upload leaves no trace.
        return [self._snapshot(*name, table) for name, table in tables.items()]

    def _packs(self, runs: Sequence[Run]) -> Iterator[list[Run]]:
        """Runs of a similar size tend to die together, so they share a file."""
        packed: list[Run] = []
        size = 0
        for run in sorted(runs, key=lambda run: run.size_bytes):
            if packed and size + run.size_bytes > self._pack_bytes:
                yield packed
                packed, size = [], 0
            packed.append(run)
            size += run.size_bytes
        if packed:
            yield packed

    def _snapshot(self, name: str, part: str, table: Contents) -> StateSnapshot:
        snapshot = StateSnapshot(state_name=name, part=part)
        if table.closed_until_us > times.BEGINNING:
            snapshot.closed_until_us = table.closed_until_us
        if table.expired_before_us > times.BEGINNING:
            snapshot.expired_before_us = table.expired_before_us
        for bucket_us, runs in table.buckets.items():
            for run in runs:
                copy = self._copies[run.serial]
                stored = snapshot.runs.add()
                stored.CopyFrom(copy.stored)
                stored.first_hash, stored.last_hash = run.hash_range
                stored.first_row = run.first_row - copy.first_row
                stored.bucket_us = bucket_us
        return snapshot


def _without_mostly_dead_files(copies: dict[int, _Copy]) -> dict[int, _Copy]:
    """Their runs are then written again, which costs less than the space it frees."""
    live_bytes: Counter[str] = Counter()
    for file, _, length in {(c.file, c.offset, c.length) for c, _ in copies.values()}:
        live_bytes[file] += length
    return {
        serial: copy
        for serial, copy in copies.items()
        if 2 * live_bytes[copy.stored.file] >= copy.stored.file_length
    }
