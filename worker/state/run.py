"""A run: immutable rows, sorted by key hash and then as their layout says."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from tailrace.dataflow.kernels.buffers import Int64s, take
from tailrace.dataflow.kernels.hashing import Hashes, HashRange
from tailrace.worker.state.layout import Layout

_serials = itertools.count()


@dataclass(frozen=True, eq=False)
class Run:
    """A sorted run: an immutable batch of rows with the hashes of their keys."""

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
    def hash_range(self) -> HashRange:
        return HashRange(int(self.hashes[0]), int(self.hashes[-1]))

    def slice(self, start: int, stop: int) -> "Run":
        if start == 0 and stop >= len(self):
            return self
        hashes, rows = self.hashes[start:stop], self.rows[start:stop]
        return Run(self.layout, hashes, rows, self.serial, self.first_row + start)

    def within(self, hashes: HashRange) -> "Run":
        start = self.hashes.searchsorted(np.uint64(hashes.first))
        return self.slice(
            int(start), int(self.hashes.searchsorted(np.uint64(hashes.last), "right"))
        )

    def take(self, ascending: Int64s) -> "Run":
        """A new run, which shares no memory with this one."""
        return Run(self.layout, self.hashes[ascending], take(self.rows, ascending))

    def during(self, start_us: int, end_us: int) -> "Run":
        """The rows from `start_us` to before `end_us`."""
        inside = (self.times >= start_us) & (self.times < end_us)
        return self if inside.all() else self.take(np.flatnonzero(inside))


def concat(layout: Layout, runs: Sequence[Run]) -> tuple[Hashes, pa.RecordBatch]:
    hashes = np.concatenate([np.empty(0, np.uint64), *(run.hashes for run in runs)])
    return hashes, layout.concat([run.rows for run in runs])


def merge(layout: Layout, runs: Sequence[Run], expired_before_us: int) -> Run:
    hashes, rows = concat(layout, runs)
    order, differs = layout.sort(hashes, rows, merging=True)
    netted, sources = layout.net(rows, order, differs, expired_before_us)
    return Run(layout, hashes[sources], netted)
