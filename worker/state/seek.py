"""Finding the rows of many keys at once, by binary search in each run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.dataflow.kernels import hashing, sorting
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Bools, Int64s, spread, take
from tailrace.dataflow.kernels.hashing import Hashes
from tailrace.worker.state.layout import Layout
from tailrace.worker.state.run import Run

_ASCENDING_TESTS: tuple[np.ufunc, ...] = np.less, np.less_equal
_DESCENDING_TESTS: tuple[np.ufunc, ...] = np.greater, np.greater_equal


class Bound(NamedTuple):
    """A place in the order of each probed key: values for the first of the ordered columns."""

    columns: Sequence[pa.Array]
    inclusive: bool = True


class Matches(NamedTuple):
    """Net rows, sorted by the probe that found them and then in the table's order."""

    probes: Int64s
    rows: pa.RecordBatch


@dataclass
class Stretches:
    """The rows of one run that some probes found: for each, from a start to before an end."""

    run: Run
    probes: Int64s
    starts: Int64s
    ends: Int64s

    def where(self, chosen: Bools) -> "Stretches":
        places = np.flatnonzero(chosen)
        return Stretches(self.run, self.probes[places], self.starts[places], self.ends[places])

    def bisect(self, first_column: int, values: Sequence[pa.Array], *, past_equal: bool) -> Int64s:
        """Where each probe's values would go in its stretch."""
        precedes = self._test_of_place(first_column, values, past_equal)
        return sorting.bisect(self.starts, self.ends, precedes)

    def _test_of_place(
        self, first_column: int, values: Sequence[pa.Array], past_equal: bool
    ) -> Callable[[Int64s, Int64s], Bools]:
        """A function that says which rows go before the values sought in their stretches."""
        compared = slice(first_column, first_column + len(values))
        columns, orders = self.run.rows.columns[compared], self.run.layout.sort_orders[compared]
        is_plain = len(values) == 1 and not (columns[0].null_count or values[0].null_count)
        if is_plain and kernels.has_ordinals(values[0].type) and values[0].type == columns[0].type:
            tests = _DESCENDING_TESTS if orders[0].descending else _ASCENDING_TESTS
            test, sought = tests[past_equal], kernels.ordinals(values[0], self.probes)
            return lambda rows, owners: test(kernels.ordinals(columns[0], rows), sought[owners])

        def precedes(rows: Int64s, owners: Int64s) -> Bools:
            stored = [take(column, rows) for column in columns]
            sought = [take(column, self.probes[owners]) for column in values]
            return kernels.compare(stored, sought, orders, len(rows)) < int(past_equal)

        return precedes

    def holds_key(self, rows: Int64s, keys: Sequence[pa.Array]) -> Bools:
        stored = [take(column, rows) for column in self.run.rows.columns[: len(keys)]]
        return kernels.equal(stored, [take(key, self.probes) for key in keys], len(rows))


def locate(runs: Sequence[Run], hashes: Hashes) -> list[Stretches]:
    """Find the rows with each hash in each run. They may be those of another key."""
    by_hash, sorted_hashes = sorting.sort_integers(hashes)  # Ascending searches stay in cache.
    located = []
    # Each search lets go of the GIL, which is dear when there are many runs and few probes.
    ranges = np.array([run.hash_range for run in runs], np.uint64).reshape(-1, 2)
    firsts = sorted_hashes.searchsorted(ranges[:, 0]).tolist()
    stops = sorted_hashes.searchsorted(ranges[:, 1], "right").tolist()
    for run, first, stop in zip(runs, firsts, stops, strict=True):
        if first == stop:
            continue
        sought = sorted_hashes[first:stop]
        starts = run.hashes.searchsorted(sought)
        if not len(hits := np.flatnonzero(run.hashes[starts] == sought)):
            continue
        sought, starts = sought[hits], starts[hits]
        ends = starts + 1  # Most keys have one row in a run, which spares them a second search.
        if len(longer := np.flatnonzero(run.hashes.take(ends, mode="clip") == sought)):
            ends[longer] = run.hashes.searchsorted(sought[longer], "right")
        located.append(Stretches(run, by_hash[first:stop][hits], starts, ends))
    return located


def narrow(
    found: Stretches, keys: Sequence[pa.Array], lower: Bound | None, upper: Bound | None
) -> Stretches:
    """Narrow each stretch to the rows that have its probe's key and are within its bounds."""
    _leave_out_other_keys(found, keys)
    if lower is not None:
        found.starts = found.bisect(len(keys), lower.columns, past_equal=not lower.inclusive)
    if upper is not None:
        found.ends = found.bisect(len(keys), upper.columns, past_equal=upper.inclusive)
    return found.where(found.starts < found.ends)


def _leave_out_other_keys(found: Stretches, keys: Sequence[pa.Array]) -> None:
    """Rows with one hash are sorted by key, so if the first and last have ours, all do."""
    if _cannot_collide(found.run.rows, keys):
        return
    collides = ~found.holds_key(found.starts, keys)
    if (long := found.ends - found.starts > 1).any():
        collides[long] |= ~found.where(long).holds_key(found.ends[long] - 1, keys)
    if collides.any():
        mixed = found.where(collides)
        found.starts[collides] = mixed.bisect(0, keys, past_equal=False)
        found.ends[collides] = mixed.bisect(0, keys, past_equal=True)


def _cannot_collide(rows: pa.RecordBatch, keys: Sequence[pa.Array]) -> bool:
    return hashing.is_one_to_one(keys) and hashing.is_one_to_one(rows.columns[: len(keys)])


def read_all(
    layout: Layout, located: Sequence[Stretches], expired_before_us: int, keys: Sequence[pa.Array]
) -> Matches:
    """Read and net all the located rows, leaving out those that lack their probe's `keys`."""
    probes, rows, _ = _gather(layout, located, None)
    if not _cannot_collide(rows, keys):
        sought = [take(key, probes) for key in keys]
        if not (is_ours := kernels.equal(rows.columns[: len(keys)], sought, len(probes))).all():
            probes, rows = probes[is_ours], take(rows, np.flatnonzero(is_ours))
    order, ties = sorting.sort_integers(probes)
    differs = np.ones(len(order), np.bool_)
    if len(located) > 1:
        # The rows that a probe found in a single run are already net and in order.
        run_counts = np.bincount(np.concatenate([found.probes for found in located]))
        ties = np.where(run_counts[ties] > 1, ties, np.arange(-len(ties), 0))
        order, differs = layout.sort_ties(order, ties, rows)
    netted, sources = layout.net(rows, order, differs, expired_before_us)
    return Matches(probes[sources], netted)


def read_first(
    layout: Layout, located: Sequence[Stretches], expired_before_us: int, count: int, limit: int
) -> Matches:
    """The first `limit` net rows of each of `count` probes.

    Rows at the start of one run may be cancelled by another, so a probe that comes up short reads
    twice as deep, until it has enough or there is no more.
    """
    answers = []
    depth = max(limit, 1)
    while True:
        probes, rows, is_frontier = _gather(layout, located, depth)
        order, differs = layout.sort(probes, rows, skip_keys=True)
        # What is unread sorts after the frontier of its run, so only rows up to there are sure.
        ranks = np.cumsum(differs)
        frontiers = np.flatnonzero(is_frontier[order])
        last_sure_rank = np.full(count, len(order) + 1)
        np.minimum.at(last_sure_rank, probes[order[frontiers]], ranks[frontiers])
        is_sure = ranks <= last_sure_rank[probes[order]]
        netted, sources = layout.net(rows, order[is_sure], differs[is_sure], expired_before_us)

        counts = np.bincount(probes[sources], minlength=count)
        is_short = (counts < limit) & (last_sure_rank <= len(order))
        wanted = np.where(is_short, 0, np.minimum(counts, limit))
        answered, kept = spread(np.cumsum(counts) - counts, wanted)
        answers.append(Matches(answered, take(netted, kept)))
        if not is_short.any():
            break
        located = [found.where(is_short[found.probes]) for found in located]
        depth *= 2
    probes = np.concatenate([answer.probes for answer in answers])
    order = kernels.stable_order(probes, count)
    return Matches(probes[order], take(layout.concat([answer.rows for answer in answers]), order))


def _gather(
    layout: Layout, located: Sequence[Stretches], depth: int | None
) -> tuple[Int64s, pa.RecordBatch, Bools]:
    """Up to `depth` rows of each stretch: their probes, the rows, and which end one cut short."""
    probes, batches, frontiers = [np.empty(0, np.int64)], [], [np.empty(0, np.bool_)]
    for found in located:
        sizes = found.ends - found.starts
        if sizes.max(initial=0) == 1:
            probes.append(found.probes)
            batches.append(take(found.run.rows, found.starts))
            frontiers.append(np.zeros(len(sizes), np.bool_))
            continue
        counts = sizes if depth is None else np.minimum(sizes, depth)
        owners, indices = spread(found.starts, counts)
        probes.append(found.probes[owners])
        batches.append(take(found.run.rows, indices))
        frontiers.append(np.zeros(len(indices), np.bool_))
        frontiers[-1][np.cumsum(counts)[counts < sizes] - 1] = True
    return np.concatenate(probes), layout.concat(batches), np.concatenate(frontiers)
