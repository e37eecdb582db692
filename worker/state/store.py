"""A task's state tables, and their way into and out of checkpoints."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.dataflow import times
from tailrace.dataflow.kernels.hashing import ALL_HASHES, HashRange, hash_keys
from tailrace.dataflow.storage.folder import Folder
from tailrace.protos.checkpoint_pb2 import StateSnapshot, StoredRun
from tailrace.worker.state.layout import Layout
from tailrace.worker.state.limits import DEFAULT_LIMITS, Limits
from tailrace.worker.state.run import Run
from tailrace.worker.state.run_files import read_run
from tailrace.worker.state.table import Contents, StateTable, cut
from tailrace.worker.state.uploader import Uploader


@dataclass
class Frozen:
    """A task's state at a barrier."""

    _uploader: Uploader
    _checkpoint: int
    _tables: Mapping[tuple[str, str], Contents]

    def upload(self) -> list[StateSnapshot]:
        """Make it durable. Any thread may, once every earlier upload has ended or been given up."""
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
        """Open a table with what it held. Every table is opened before the first `freeze`."""
        if (name, part) in self._tables:
            raise ValueError(f"Two operators keep state under the name {name}.")
        snapshots = [s for s in self._restored if (s.state_name, s.part) == (name, part)]
        if any(snapshot.HasField("rearrangement") for snapshot in snapshots):
            table = self._rearranged(snapshots, layout)
        else:
            table = StateTable(layout, self._hashes, self._limits, self.restore(snapshots, layout))
        self._tables[name, part] = table
        return table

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
        """Another store, whose tables open as they were at the start. It is only to be read."""
        return StateStore(self._folder, "", self._hashes, self._restored, self._limits)

    def partition(self, part_bytes: int) -> list[HashRange]:
        """Hash ranges that cut all the tables together into parts of about this size."""
        return cut(self._hashes, self.size_bytes, part_bytes)

    def _rearranged(self, snapshots: Sequence[StateSnapshot], layout: Layout) -> StateTable:
        """With other columns, rows sort and add up differently, so they are inserted anew."""
        table = StateTable(layout, self._hashes, self._limits, Contents({}, *_times_of(snapshots)))
        change, (first, last) = snapshots[0].rearrangement, self._hashes
        sought = ALL_HASHES if change.moves_keys else self._hashes
        for _, run in self._read_rows(snapshots, layout, sought, change):
            hashes = hash_keys(run.rows.columns[: layout.key_count], len(run))
            table.insert(run.take(np.flatnonzero((hashes >= first) & (hashes <= last))).rows)
        return table

    def restore(self, snapshots: Sequence[StateSnapshot], layout: Layout) -> Contents:
        closed_until_us, expired_before_us = _times_of(snapshots)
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


def _times_of(snapshots: Sequence[StateSnapshot]) -> tuple[int, int]:
    """Until when results are closed, and before when rows have expired."""
    closed = [each.closed_until_us for each in snapshots if each.HasField("closed_until_us")]
    expired = [each.expired_before_us for each in snapshots if each.HasField("expired_before_us")]
    return max(closed, default=times.BEGINNING), max(expired, default=times.BEGINNING)
