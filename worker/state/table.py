"""The state table, the one structure in which operators keep keyed state. See docs/state.md."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tailrace.dataflow import times
from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels import hashing
from tailrace.dataflow.kernels.buffers import Bools, Int64s, as_microseconds
from tailrace.dataflow.kernels.hashing import ALL_HASHES, Hashes, HashRange
from tailrace.dataflow.kernels.rows import ASCENDING
from tailrace.worker.state import ranks, seek
from tailrace.worker.state.layout import Layout
from tailrace.worker.state.limits import Limits
from tailrace.worker.state.run import Run, merge
from tailrace.worker.state.seek import Bound, Matches, Stretches
from tailrace.worker.state.timeline import Timeline

# With this many time buckets or more, the insert buffer is at its largest.
_MAX_BUFFER_SCALE = 16
_MOST_BUFFERED_BATCHES = 256


@dataclass(frozen=True)
class Contents:
    """All that a table holds at one moment."""

    buckets: Mapping[int, Sequence[Run]] = field(default_factory=dict)
    """The runs of each bucket, under a time that none of its rows precedes."""
    closed_until_us: int = times.BEGINNING
    expired_before_us: int = times.BEGINNING


def cut(hashes: HashRange, amount: int, part_amount: int) -> list[HashRange]:
    """Cut a hash range into equal parts: one per `part_amount` of `amount`, and at least one."""
    first, last = hashes
    part_count = max(1, -(-amount // part_amount))
    cuts = [first + (last + 1 - first) * part // part_count for part in range(part_count + 1)]
    return [HashRange(cuts[part], cuts[part + 1] - 1) for part in range(part_count)]


def is_among(hashes: Hashes, ascending: Hashes) -> Bools:
    """Mark the hashes that are in a sorted array. Unlike `np.isin`, it does not sort again."""
    return ascending.searchsorted(hashes, "right") > ascending.searchsorted(hashes)


class StateTable:
    """Rows by key, in a log-structured merge tree of Arrow batches. One thread uses it.

    There is no update in place. To change a row in a weighted table, `add` the old row with the
    weight -1 and the new one with +1. Reads see every earlier write, and return net rows: weights
    and accumulators are added up as the `Layout` says, and expired rows are left out.

    Each checkpoint saves the rows, `closed_until_us` and the time given to `expire_before`. A
    restore gives each subtask the rows whose key hashes it owns. So the table's key must be the
    columns by which the operator's input is shuffled, in the same order and with the same types.
    """

    def __init__(
        self, layout: Layout, hashes: HashRange, limits: Limits, restored: Contents
    ) -> None:
        self.layout = layout
        self.closed_until_us = restored.closed_until_us
        """The operator has emitted every result up to this time. It sets this itself."""
        self._expired_before_us = restored.expired_before_us
        self._hashes = hashes
        self._limits = limits
        self._timeline = Timeline(layout, limits, restored.buckets)
        self._buffer: list[pa.RecordBatch] = []
        self._buffered_rows = self._buffered_bytes = 0

    @property
    def size_bytes(self) -> int:
        stored = sum(run.size_bytes for bucket in self._timeline.buckets for run in bucket.runs)
        return stored + sum(int(batch.nbytes) for batch in self._buffer)

    @property
    def is_empty(self) -> bool:
        """Whether it stores nothing. Rows that cancel each other may count as something."""
        return not (self._buffer or any(bucket.runs for bucket in self._timeline.buckets))

    def insert(self, rows: pa.RecordBatch, *, is_read_late: bool = False) -> None:
        """Add rows with the layout's types, in any order. Their column names do not matter.

        With `is_read_late`, more of them gather before they are sorted, which saves merges.
        """
        if not rows.num_rows:
            return
        self._buffer.append(pa.RecordBatch.from_arrays(rows.columns, schema=self.layout.schema))
        self._buffered_rows += rows.num_rows
        unsorted_bytes = self._limits.unsorted_bytes if self.layout.time_column is None else 0
        if unsorted_bytes := unsorted_bytes or self._limits.merge_step_bytes * is_read_late:
            self._buffered_bytes += rows.nbytes if is_read_late else rows.get_total_buffer_size()
        # Rows may scatter over all buckets, and each part should be worth a run.
        scale = min(len(self._timeline.buckets), _MAX_BUFFER_SCALE)
        is_many = self._buffered_rows >= self._limits.buffer_rows * scale
        is_much = is_many and self._buffered_bytes >= unsorted_bytes
        if is_much or len(self._buffer) >= _MOST_BUFFERED_BATCHES:
            self._flush()
        self._timeline.compact(self._expired_before_us)  # A checkpoint may have added a run too.

    def add(self, changes: Changes) -> None:
        """Insert changes: with their weights if the table has a weight column."""
        self.insert(changes.to_batch(self.layout.schema))

    def expire_before(self, time_us: int) -> None:
        """Forget the rows with an earlier time, and ignore any that are inserted later."""
        if time_us > self._expired_before_us:
            self._expired_before_us = time_us
            self._timeline.drop_before(time_us)

    def remove(self, hashes: Hashes, places: Sequence[int] = ()) -> None:
        """Forget the rows whose keys, or whose columns at these places, have these hashes.

        The hashes are sorted. It costs a pass over the table.
        """
        buckets, place = {}, self._limits.budget.place

        def hashes_of(run: Run) -> Hashes:
            if list(places) in ([], list(range(self.layout.key_count))):
                return run.hashes
            return hashing.hash_keys([run.rows.column(each) for each in places], len(run))

        for start_us, runs in self.freeze().buckets.items():
            keeps = (np.flatnonzero(~is_among(hashes_of(run), hashes)) for run in runs)
            left = [
                run if len(kept) == len(run) else place(run.take(kept), is_merged=True)
                for run, kept in zip(runs, keeps, strict=True)
                if len(kept)
            ]
            if left:
                buckets[start_us] = left
        self._timeline = Timeline(self.layout, self._limits, buckets)

    def seek(
        self,
        keys: Sequence[pa.Array],
        count: int,
        *,
        lower: Bound | None = None,
        upper: Bound | None = None,
        limit: int | None = None,
    ) -> Matches:
        """Look up `count` keys, which are given as columns.

        Returns their rows, sorted by key number and then in the table's order, with each row's key
        number in `probes`. The rows of a key go from `lower` to `upper`, and are at most `limit`.
        """
        located = self._locate(keys, count, *self._times_within(lower, upper))
        if lower is None and upper is None and limit is None:
            return seek.read_all(self.layout, located, self._expired_before_us, keys)
        located = [seek.narrow(found, keys, lower, upper) for found in located]
        if limit is None:
            return seek.read_all(self.layout, located, self._expired_before_us, ())
        return seek.read_first(self.layout, located, self._expired_before_us, count, limit)

    def weights_of(self, keys: Sequence[pa.Array], count: int) -> Int64s:
        """The sum of each key's weights, without reading its rows. No row may have expired."""
        located = [seek.narrow(found, keys, None, None) for found in self._locate(keys, count)]
        return ranks.weights_in(located, count)

    def select(self, keys: Sequence[pa.Array], places: Int64s) -> pa.RecordBatch:
        """The row at a place, from 0, in each key's order. Its cost is logarithmic in their number.

        A row takes as many places as its weight, and each place must be below `weights_of` its key.
        """
        located = self._locate(keys, len(places))
        return ranks.select(
            self.layout, [seek.narrow(f, keys, None, None) for f in located], places
        )

    def scan(
        self,
        start_us: int = times.BEGINNING,
        end_us: int = times.END,
        hashes: HashRange = ALL_HASHES,
    ) -> pa.RecordBatch:
        """The rows from `start_us` to before `end_us`. Those of a key are together and in order."""
        parts = [
            run.within(hashes)
            if start_us <= run.earliest_us and run.latest_us < end_us
            else run.within(hashes).during(start_us, end_us)
            for run in self._settled().runs_during(start_us, end_us)
        ]
        return merge(self.layout, parts, self._expired_before_us).rows

    def in_parts(self, row_count: int) -> Iterator[pa.RecordBatch]:
        """All the rows, about this many at a time."""
        for hashes in self.partition(times.BEGINNING, times.END, row_count):
            yield self.scan(hashes=hashes)

    def partition(self, start_us: int, end_us: int, row_count: int) -> list[HashRange]:
        """Hash ranges that cut a scan into parts of about `row_count` rows, or one hot key."""
        stored = sum(map(len, self._settled().runs_during(start_us, end_us)))
        return cut(self._hashes, stored, row_count)

    def count_rows(self, start_us: int, end_us: int, hashes: HashRange) -> int:
        """At least as many rows as a scan would give."""
        return sum(len(run.within(hashes)) for run in self._settled().runs_during(start_us, end_us))

    def next_time(self, start_us: int) -> int:
        """The earliest time from `start_us` on of any row, even a retracted one; else END."""
        start_us = max(start_us, self._expired_before_us)
        earliest = times.END
        for bucket in self._settled().buckets:
            if bucket.earliest_us < earliest and bucket.latest_us >= start_us:
                for run in bucket.runs:
                    if run.earliest_us >= start_us:
                        earliest = min(earliest, run.earliest_us)
                    elif run.latest_us >= start_us:
                        earliest = int(run.times[run.times >= start_us].min(initial=earliest))
        return earliest

    def time_after(self, start_us: int, row_count: int) -> int:
        """A time that about `row_count` rows precede, counted from `start_us`; END if too few."""
        for bucket in self._settled().buckets:
            if bucket.latest_us >= start_us:
                row_count -= bucket.row_count
                if row_count <= 0:
                    return bucket.latest_us + 1
        return times.END

    def freeze(self) -> Contents:
        """Snapshot the table. It sorts the buffer, but copies no run, since runs never change."""
        self._flush()
        buckets: dict[int, list[Run]] = {}
        for bucket in self._timeline.buckets:
            if bucket.runs:
                buckets.setdefault(bucket.earliest_us, []).extend(bucket.runs)
        return Contents(buckets, self.closed_until_us, self._expired_before_us)

    def _times_within(self, lower: Bound | None, upper: Bound | None) -> tuple[int, int]:
        """A start and an end between which the rows within these bounds have their times."""
        layout, start_us, end_us = self.layout, times.BEGINNING, times.END
        if layout.time_column == layout.key_count and layout.orders[:1] == (ASCENDING,):
            if lower and lower.columns:
                start_us = int(as_microseconds(lower.columns[0]).min(initial=times.END))
            if upper and upper.columns and not upper.columns[0].null_count:
                end_us = int(as_microseconds(upper.columns[0]).max(initial=times.BEGINNING)) + 1
        return start_us, end_us

    def _locate(
        self,
        keys: Sequence[pa.Array],
        count: int,
        start_us: int = times.BEGINNING,
        end_us: int = times.END,
    ) -> list[Stretches]:
        runs = self._settled().runs_during(start_us, end_us)
        self._timeline.policy.probe_count += count
        return seek.locate(runs, hashing.hash_keys(keys, count)) if runs else []

    def _settled(self) -> Timeline:
        self._flush()
        self._timeline.compact(self._expired_before_us)
        return self._timeline

    def _flush(self) -> None:
        if not self._buffer:
            return
        rows = self.layout.concat(self._buffer)
        hashes = hashing.hash_keys(rows.columns[: self.layout.key_count], rows.num_rows)
        first, last = self._hashes
        if not first <= int(hashes.min()) <= int(hashes.max()) <= last:
            # Such a row would be lost without a trace at the next restore.
            raise ValueError("A row reached a subtask that does not own its key.")
        self._timeline.add(hashes, rows, self._expired_before_us)
        self._buffer, self._buffered_rows, self._buffered_bytes = [], 0, 0
