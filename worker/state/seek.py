"""Finding the rows of many keys at once, by binary search in each run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Bools, Int64s, spread, take
from tailrace.dataflow.kernels.hashing import Hashes
from tailrace.worker.state.layout import Layout
from tailrace.worker.state.run import Run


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
        compared = slice(first_column, first_column + len(values))
        columns, orders = self.run.rows.columns[compared], self.run.layout.sort_orders[compared]
        lows, highs = self.starts.copy(), self.ends.copy()
        while len(unsure := np.flatnonzero(lows < highs)):
            middles = (lows[unsure] + highs[unsure]) >> 1
            stored = [take(column, middles) for column in columns]
            sought = [take(column, self.probes[unsure]) for column in values]
            is_before = kernels.compare(stored, sought, orders, len(unsure)) < int(past_equal)
            lows[unsure[is_before]] = middles[is_before] + 1
            highs[unsure[~is_before]] = middles[~is_before]
        return lows

    def holds_key(self, rows: Int64s, keys: Sequence[pa.Array]) -> Bools:
        stored = [take(column, rows) for column in self.run.rows.columns[: len(keys)]]
        return kernels.equal(stored, [take(key, self.probes) for key in keys], len(rows))


def locate(runs: Sequence[Run], hashes: Hashes) -> list[Stretches]:
    """Find the rows with each hash in each run. They may be those of another key."""
    by_hash = np.argsort(hashes)  # Searches in ascending order stay in cache.
    sorted_hashes = hashes[by_hash]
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
        is_hit = run.hashes[starts] == sought
        if not is_hit.any():
            continue
        sought, starts = sought[is_hit], starts[is_hit]
        ends = starts + 1  # Most keys have one row in a run, which spares them a second search.
        if (longer := run.hashes[np.minimum(ends, len(run) - 1)] == sought).any():
            ends[longer] = run.hashes.searchsorted(sought[longer], "right")
        located.append(Stretches(run, by_hash[first:stop][is_hit], starts, ends))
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
    collides = ~found.holds_key(found.starts, keys)
    if (long := found.ends - found.starts > 1).any():
        collides[long] |= ~found.where(long).holds_key(found.ends[long] - 1, keys)
    if collides.any():
        mixed = found.where(collides)
        found.starts[collides] = mixed.bisect(0, keys, past_equal=False)
        found.ends[collides] = mixed.bisect(0, keys, past_equal=True)


def read_all(
    layout: Layout, located: Sequence[Stretches], expired_before_us: int, keys: Sequence[pa.Array]
) -> Matches:
    """Read and net all the located rows, leaving out those that lack their probe's `keys`."""
    probes, rows, _ = _gather(layout, located, None)
    sought = [take(key, probes) for key in keys]
    if not (is_ours := kernels.equal(rows.columns[: len(keys)], sought, len(probes))).all():
        probes, rows = probes[is_ours], take(rows, np.flatnonzero(is_ours))
    order, differs = layout.sort(probes, rows, merging=False, skip_keys=True)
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
        order, differs = layout.sort(probes, rows, merging=True, skip_keys=True)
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
