"""A task's state tables, and their way into and out of checkpoints."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.dataflow import times
from tailrace.dataflow.kernels.hashing import ALL_HASHES, HashRange, hash_keys
from tailrace.dataflow.storage.folder import Folder
from tailrace.protos.checkpoint_pb2 import StateSnapshot, StoredRun
from tailrace.worker.state.layout import Layout
from tailrace.worker.state.limits import DEFAULT_LIMITS, Limits
from tailrace.worker.state.run import Run, read_run, write_pack
from tailrace.worker.state.table import Contents, StateTable, cut


@dataclass
class Frozen:
    """A task's state as of a barrier, which can be uploaded while the task goes on."""

    _uploader: "Uploader"
    _checkpoint: int
    _tables: Mapping[tuple[str, str], Contents]

    def upload(self) -> list[StateSnapshot]:
        """Make the state durable, from any thread, once every earlier upload has ended."""
        return self._uploader.upload(self._checkpoint, self._tables)


class StateStore:
    """Opens a task's state tables from a checkpoint, and freezes them for the next."""

    def __init__(
        self,
        folder: Folder,
        writer: str,
        hashes: HashRange,
        restored: Sequence[StateSnapshot],
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        """`restored` holds the snapshots of every old subtask; the store takes its `hashes`."""
        self._folder = folder
        self._hashes = hashes
        self._restored = restored
        self._limits = limits
        self._uploader = Uploader(folder, writer, limits.pack_bytes)
        self._tables: dict[tuple[str, str], StateTable] = {}

    @property
    def size_bytes(self) -> int:
        return sum(table.size_bytes for table in self._tables.values())

    def table(self, name: str, layout: Layout, part: str = "") -> StateTable:
        """Open a table, with this subtask's rows from the restored checkpoint if there are any.

        `name` is the node's `state.name`, and `part` tells the node's tables apart. An operator
        opens its tables in its constructor: one that is not open at a barrier is not in that
        checkpoint.
        """
        if (name, part) in self._tables:
            raise ValueError(f"Two operators keep state under the name {name}.")
        snapshots = [s for s in self._restored if (s.state_name, s.part) == (name, part)]
        if any(snapshot.HasField("rearrangement") for snapshot in snapshots):
            table = self._rearranged(snapshots, layout)
        else:
            table = StateTable(layout, self._hashes, self._limits, self.restore(snapshots, layout))
        self._tables[name, part] = table
        return table

    def derived_table(self, layout: Layout) -> StateTable:
        """An empty table that is in no checkpoint, for an index that can be built again."""
        return StateTable(layout, ALL_HASHES, self._limits, Contents())

    @property
    def hashes(self) -> HashRange:
        """The key hashes that this subtask owns."""
        return self._hashes

    @property
    def holds_unkeyed_rows(self) -> bool:
        """Whether this subtask is the one that stores the tables which have no key."""
        return self._hashes.first == 0

    def restored_rows(self, name: str, layout: Layout, part: str) -> pa.RecordBatch:
        """What a table held at the start, in all subtasks."""
        whole = StateStore(self._folder, "", ALL_HASHES, self._restored, self._limits)
        return whole.table(name, layout, part).scan()

    def tables_of(self, name: str) -> dict[str, StateTable]:
        """The open tables of one operator, by their parts."""
        return {part: table for (owner, part), table in self._tables.items() if owner == name}

    def has_restored(self, name: str, part: str) -> bool:
        return any((each.state_name, each.part) == (name, part) for each in self._restored)

    def freeze(self, checkpoint: int) -> Frozen:
        tables = {name: table.freeze() for name, table in self._tables.items()}
        return Frozen(self._uploader, checkpoint, tables)

    def as_restored(self) -> "StateStore":
        """A read-only copy of this store, whose tables open as they were at the start."""
        return StateStore(self._folder, "", self._hashes, self._restored, self._limits)

    def partition(self, part_bytes: int) -> list[HashRange]:
        """Hash ranges that cut all the tables together into parts of about this size."""
        return cut(self._hashes, self.size_bytes, part_bytes)

    def _rearranged(self, snapshots: Sequence[StateSnapshot], layout: Layout) -> StateTable:
        """With other columns, rows sort and add up differently, so they are inserted anew."""
        table = StateTable(
            layout, self._hashes, self._limits, Contents({}, *restored_times(snapshots))
        )
        change, (first, last) = snapshots[0].rearrangement, self._hashes
        sought = ALL_HASHES if change.moves_keys else self._hashes
        for _, run in self._read_rows(snapshots, layout, sought, change):
            hashes = hash_keys(run.rows.columns[: layout.key_count], len(run))
            table.insert(run.take(np.flatnonzero((hashes >= first) & (hashes <= last))).rows)
        return table

    def restore(self, snapshots: Sequence[StateSnapshot], layout: Layout) -> Contents:
        """Read this subtask's share of one table's runs, from the snapshots of any parallelism."""
        closed_until_us, expired_before_us = restored_times(snapshots)
        buckets: dict[int, list[Run]] = {}
        for stored, run in self._read_rows(snapshots, layout, self._hashes):
            if len(run) and run.latest_us >= expired_before_us:
                run = self._limits.budget.place(run, is_merged=True)
                self._uploader.adopt(run, stored)
                buckets.setdefault(stored.bucket_us, []).append(run)
        return Contents(buckets, closed_until_us, expired_before_us)

    def _read_rows(
        self,
        snapshots: Sequence[StateSnapshot],
        layout: Layout,
        hashes: HashRange,
        change: StateSnapshot.Rearrangement | None = None,
    ) -> Iterator[tuple[StoredRun, Run]]:
        def place(stored: StoredRun) -> tuple[str, int]:
            return stored.file, stored.offset

        first, last = hashes
        ours = [
            stored
            for snapshot in snapshots
            for stored in snapshot.runs
            if stored.first_hash <= last and stored.last_hash >= first
        ]
        # After scaling out and back, several old subtasks name parts of one run.
        for _, claims in itertools.groupby(sorted(ours, key=place), place):
            whole = None
            for stored in claims:
                whole = whole or read_run(self._folder, stored, layout, change)
                claimed = HashRange(max(first, stored.first_hash), min(last, stored.last_hash))
                part = whole.slice(stored.first_row, len(whole)).within(claimed)
                # A slice would keep the rows of other subtasks in memory.
                own = part if part is whole else part.take(np.arange(len(part)))
                yield stored, Run(layout, own.hashes, own.rows, first_row=part.first_row)


def restored_times(snapshots: Sequence[StateSnapshot]) -> tuple[int, int]:
    """The `closed_until_us` and `expired_before_us` of a table, over all its snapshots."""
    closed = [each.closed_until_us for each in snapshots if each.HasField("closed_until_us")]
    expired = [each.expired_before_us for each in snapshots if each.HasField("expired_before_us")]
    return max(closed, default=times.BEGINNING), max(expired, default=times.BEGINNING)


class _Copy(NamedTuple):
    """A durable copy of a run, from its `first_row` on."""

    stored: StoredRun
    first_row: int


class Uploader:
    """Writes the runs that are not durable yet. Uploads go one at a time, in checkpoint order."""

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
            file = f"{checkpoint:012d}-{self._writer}-{next(self._file_numbers)}.arrow"
            for run, stored in zip(packed, write_pack(self._folder, file, packed), strict=True):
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
    """Forget copies in files that are mostly garbage, so that their runs are rewritten."""
    live_bytes: Counter[str] = Counter()
    for file, _, length in {(c.file, c.offset, c.length) for c, _ in copies.values()}:
        live_bytes[file] += length
    return {
        serial: copy
        for serial, copy in copies.items()
        if 2 * live_bytes[copy.stored.file] >= copy.stored.file_length
    }
