"""Finding the row at a place in a key's order, without reading the rows before it."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tailrace.dataflow import times
from tailrace.dataflow.kernels.buffers import Int64s, numbers, take
from tailrace.worker.state.layout import Layout
from tailrace.worker.state.seek import Stretches, read_all

# A round cuts each stretch into parts. With few stretches, more parts save calls at little cost.
FEWEST_PARTS, MOST_PARTS = 4, 32
_PIVOTS_PER_ROUND = 1024


def weights_in(located: Sequence[Stretches], count: int) -> Int64s:
    """The sum of the weights in the stretches of each of `count` probes."""
    sums = np.zeros(count, np.int64)
    for found in located:
        before = found.run.weights_before
        sums[found.probes] += before[found.ends] - before[found.starts]
    return sums


def select(layout: Layout, located: Sequence[Stretches], places: Int64s) -> pa.RecordBatch:
    """The net row at each probe's place. The table is weighted, and has one column but for keys."""
    places, stretch_count = places.copy(), sum(len(found.probes) for found in located)
    part_count = min(max(_PIVOTS_PER_ROUND // stretch_count, FEWEST_PARTS), MOST_PARTS)
    while any((found.ends - found.starts > 2 * part_count).any() for found in located):
        _close_in(layout, located, places, part_count)
    left = [found.where(found.starts < found.ends) for found in located]
    probes, rows = read_all(layout, left, times.BEGINNING, ())
    ends = np.cumsum(numbers(rows.columns[-1]))
    before = np.append(0, ends)[probes.searchsorted(np.arange(len(places)))]
    return take(rows, ends.searchsorted(before + places, "right"))


def _close_in(
    layout: Layout, located: Sequence[Stretches], places: Int64s, part_count: int
) -> None:
    """Narrow the stretches to between two pivots, and make the places count from their starts."""
    owners, values = [], []
    for found in located:
        long = found.where(found.ends - found.starts > 2 * part_count)
        steps = np.outer(long.ends - long.starts, np.arange(1, part_count)) // part_count
        owners.append(np.repeat(long.probes, part_count - 1))
        rows = (long.starts[:, np.newaxis] + steps).ravel()
        values.append(take(found.run.rows.column(layout.key_count), rows))
    probes, pivots = np.concatenate(owners), pa.concat_arrays(values)

    # Find each pivot in every run, which tells how many places come up to it.
    cuts, places_up_to = [], np.zeros(len(probes), np.int64)
    for found in located:
        stretch_of = np.full(len(places), -1)
        stretch_of[found.probes] = np.arange(len(found.probes))
        present = np.flatnonzero(stretch_of[probes] >= 0)
        stretches = stretch_of[probes[present]]
        searched = Stretches(found.run, present, found.starts[stretches], found.ends[stretches])
        rows = searched.bisect(layout.key_count, [pivots], past_equal=True)
        before = found.run.weights_before
        places_up_to[present] += before[rows] - before[searched.starts]
        cuts.append((present, stretches, rows))

    is_passed = places_up_to <= places[probes]
    for found, (present, stretches, rows) in zip(located, cuts, strict=True):
        before, passed = found.run.weights_before, is_passed[present]
        places[found.probes] += before[found.starts]
        np.maximum.at(found.starts, stretches[passed], rows[passed])
        np.minimum.at(found.ends, stretches[~passed], rows[~passed])
        places[found.probes] -= before[found.starts]
