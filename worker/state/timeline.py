"""Time buckets whose boundaries follow the data.

A bucket is sized in rows, not in time, so a million sparse instants cost what a few busy ones do.
Rows that come in time order fill one bucket after another. Others make a bucket split. Only a
bucket that holds a single instant grows without limit, and a table with no time is one of those.
"""

import bisect
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from tailrace.dataflow import times
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Int64s
from tailrace.dataflow.kernels.hashing import Hashes
from tailrace.worker.state.bucket import Bucket, MergePolicy
from tailrace.worker.state.layout import Layout
from tailrace.worker.state.limits import Limits
from tailrace.worker.state.run import Run, concat


class Timeline:
    """A table's time buckets. A row goes to the last one that starts at or before its time.

    After a rescale, a bucket may also hold rows from beyond the start of the next one.
    """

    def __init__(
        self, layout: Layout, limits: Limits, restored: Mapping[int, Sequence[Run]]
    ) -> None:
        self._layout = layout
        self._limits = limits
        self.policy = MergePolicy(limits, adds_up=layout.adds_up)
        self._starts = [times.BEGINNING]
        self.buckets = [self._new_bucket()]
        self._grown: list[Bucket] = []
        for start_us, runs in sorted(restored.items()):
            self._starts.append(start_us)
            self.buckets.append(self._new_bucket(runs))
        for bucket in self.buckets[1:]:
            self._close_if_full(bucket)

    def add(self, hashes: Hashes, rows: pa.RecordBatch, expired_before_us: int) -> None:
        """Make a run for each bucket. Merging and splitting are left to `compact`."""
        order, differs = self._layout.sort(hashes, rows)
        for place, chosen in self._divide(rows, order):
            netted, sources = self._layout.net(
                rows, order[chosen], differs[chosen], expired_before_us
            )
            if len(sources):
                self.buckets[place].add(Run(self._layout, hashes[sources], netted))
                self._grown.append(self.buckets[place])

    def compact(self, expired_before_us: int) -> None:
        while self._grown:
            bucket = self._grown.pop()
            overfull = bucket.row_count > 4 * self._limits.bucket_rows
            if overfull and bucket.earliest_us < bucket.latest_us:
                self._split(bucket, expired_before_us)
            else:
                bucket.compact(expired_before_us)
                self._close_if_full(bucket)

    def drop_before(self, time_us: int) -> None:
        """Forget the buckets that hold nothing from this time on."""
        for place in reversed(range(bisect.bisect_left(self._starts, time_us))):
            if self.buckets[place].latest_us < time_us:
                self._empty(place)
                # Only an empty bucket takes over the range: a full one was closed on purpose.
                if place and not self.buckets[place - 1].runs:
                    del self._starts[place], self.buckets[place]

    def runs_during(self, start_us: int, end_us: int) -> list[Run]:
        """The runs that may hold a row from `start_us` to before `end_us`."""
        return [
            run
            for bucket in self.buckets[: bisect.bisect_left(self._starts, end_us)]
            if bucket.latest_us >= start_us
            for run in bucket.runs
            if run.latest_us >= start_us and run.earliest_us < end_us
        ]

    def _new_bucket(self, runs: Sequence[Run] = ()) -> Bucket:
        return Bucket(self._layout, self._limits, self.policy, runs)

    def _divide(self, rows: pa.RecordBatch, order: Int64s) -> Iterator[tuple[int, Int64s | slice]]:
        """Each bucket that gets rows, and their places in `order`."""
        if self._layout.time_column is None:
            yield bisect.bisect_right(self._starts, times.LATEST) - 1, slice(None)
            return
        times_us = self._layout.times(rows)[order]
        self._start_buckets_for(times_us)
        first = bisect.bisect_right(self._starts, times_us.min()) - 1
        stop = bisect.bisect_right(self._starts, times_us.max())
        if stop == first + 1:
            yield first, slice(None)
            return
        places = np.searchsorted(self._starts[first + 1 : stop], times_us, "right")
        by_bucket = kernels.stable_order(places, stop - first)
        for place, part in enumerate(np.split(by_bucket, np.cumsum(np.bincount(places))), first):
            if len(part):
                yield place, part

    def _start_buckets_for(self, times_us: Int64s) -> None:
        """Start buckets at the quantiles of many times, wherever no stored row has to move."""
        part_count = -(-len(times_us) // self._limits.bucket_rows)
        in_order = np.sort(times_us) if part_count > 1 else times_us
        for part in range(1, part_count):
            time_us = int(in_order[part * len(in_order) // part_count])
            if self.buckets[bisect.bisect_right(self._starts, time_us) - 1].latest_us < time_us:
                self._start_bucket_at(time_us)
                equal = in_order.searchsorted(time_us, "right") - in_order.searchsorted(time_us)
                if 2 * equal >= self._limits.bucket_rows:
                    self._start_bucket_at(time_us + 1)

    def _split(self, bucket: Bucket, expired_before_us: int) -> None:
        self._empty(self.buckets.index(bucket))
        self.add(*concat(self._layout, bucket.runs), expired_before_us)

    def _close_if_full(self, bucket: Bucket) -> None:
        """Send other times elsewhere, which spares the bucket a split."""
        if bucket.row_count < self._limits.bucket_rows or self._layout.time_column is None:
            return
        self._start_bucket_at(bucket.latest_us + 1)
        if bucket.earliest_us == bucket.latest_us:
            place = self.buckets.index(bucket)
            if self._starts[place] < bucket.earliest_us < self._starts[place + 1]:
                self._starts.insert(place + 1, bucket.earliest_us)
                self.buckets.insert(place, self._new_bucket())

    def _start_bucket_at(self, time_us: int) -> None:
        place = bisect.bisect_right(self._starts, time_us)
        if self._starts[place - 1] != time_us:
            self._starts.insert(place, time_us)
            self.buckets.insert(place, self._new_bucket())

    def _empty(self, place: int) -> None:
        self._grown = [bucket for bucket in self._grown if bucket is not self.buckets[place]]
        self.buckets[place] = self._new_bucket()
