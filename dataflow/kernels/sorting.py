"""Stable sorts of integers, and searches in what is sorted.

NumPy sorts values three times as fast as it finds their order. So each sort here packs a value's
leading bits and its row's number into one word, and sorts the words.
"""

from collections.abc import Callable

import numpy as np

from tailrace.dataflow.kernels.buffers import Bools, Int64s, Numbers

# Below this many rows, the calls that pack and unpack cost more than they save.
FEWEST_PACKED = 600
# A step of a search costs as much for a few rows as for this many, so few searches try many each.
_ROWS_PER_STEP, _FEWEST_TRIES = 1024, 8


def stable_order(codes: Int64s, bound: int) -> Int64s:
    """The indices that sort numbers from 0 to below `bound`, ties staying in place."""
    bits = max(bound - 1, 0).bit_length()
    if len(codes) < FEWEST_PACKED or bits + len(codes).bit_length() > 64:
        return np.argsort(codes, kind="stable")
    return _sort_packed(codes, bits)[0]


def sort_integers(values: Numbers) -> tuple[Int64s, Numbers]:
    """Sort integers stably. Returns the indices that sort them, and them in that order."""
    if len(values) < FEWEST_PACKED:
        order = np.argsort(values, kind="stable")
        return order, values[order]
    if (values[1:] >= values[:-1]).all():
        return np.arange(len(values)), values
    codes, bits = from_zero(values)
    shift = max(bits + len(values).bit_length() - 64, 0)
    codes >>= shift
    order, _ = _sort_packed(codes, bits - shift)
    in_order = values[order]
    if shift and (in_order[1:] < in_order[:-1]).any():
        mended = np.argsort(in_order, kind="stable")  # Quick, as nearly all are in place.
        return order[mended], in_order[mended]
    return order, in_order


def from_zero(values: Numbers, *, descending: bool = False) -> tuple[Numbers, int]:
    """Unsigned codes that sort as some integers do, and how many bits the codes need."""
    values = values if values.itemsize == 8 else values.astype(np.int64)
    least, most = values.min(), values.max()
    codes = most - values if descending else values - least
    return codes.view(np.uint64), (int(most) - int(least)).bit_length()


def tied_places(differs: Bools) -> Int64s:
    """The places of sorted rows that tie with a neighbour, given which differ from the last."""
    is_tied = ~differs
    is_tied[:-1] |= is_tied[1:]
    return np.flatnonzero(is_tied)


def break_ties(indices: Int64s, differs: Bools, tied: Int64s, codes: Numbers, bits: int) -> None:
    """Sort each tie by its rows' unsigned `codes`, updating `indices` and `differs` in place.

    `tied` is as `tied_places` gives it, and has the place of each code.
    """
    while len(tied):
        starts = differs[tied]
        if (starts[1:] | (codes[1:] >= codes[:-1])).all():
            differs[tied[1:]] = starts[1:] | (codes[1:] != codes[:-1])
            return
        ties = np.cumsum(starts, dtype=np.uint64)
        tie_bits = int(ties[-1]).bit_length()
        used_bits = min(bits, 64 - tie_bits - len(tied).bit_length())
        bits -= used_bits
        ties <<= used_bits
        ties |= codes >> bits
        order, in_order = _sort_packed(ties, tie_bits + used_bits)
        indices[tied] = indices[tied[order]]
        starts[1:] = in_order[1:] != in_order[:-1]
        differs[tied] = starts
        if not bits:
            return
        # The bits that did not fit decide among the rows that still tie.
        left = tied_places(starts)
        tied, codes = tied[left], codes[order[left]] & ((1 << bits) - 1)


def dense_ranks(values: Numbers) -> tuple[Int64s, int]:
    """Number some integers' distinct values from 0, in order. Also returns how many there are."""
    order, in_order = sort_integers(values)
    steps = np.zeros(len(values), np.int64)
    np.cumsum(in_order[1:] != in_order[:-1], out=steps[1:])
    ranks = np.empty_like(steps)
    ranks[order] = steps
    return ranks, int(steps[-1]) + 1 if len(steps) else 0


def bisect(starts: Int64s, ends: Int64s, precedes: Callable[[Int64s, Int64s], Bools]) -> Int64s:
    """Make a binary search in each stretch, for its first row that does not precede the target.

    `precedes` is given some rows, and the number of the search that each is tested for.
    """
    places, unsure = starts.copy(), np.flatnonzero(starts < ends)
    lows, highs = starts[unsure], ends[unsure]
    while len(unsure):
        if (tries := _ROWS_PER_STEP // len(unsure)) >= _FEWEST_TRIES:
            tried = lows[:, None] + (highs - lows - 1)[:, None] * np.arange(tries) // (tries - 1)
            counts = precedes(tried.ravel(), unsure.repeat(tries)).reshape(-1, tries).sum(axis=1)
            fences, own = np.column_stack([lows - 1, tried, highs]), np.arange(len(unsure))
            lows, highs = fences[own, counts] + 1, fences[own, counts + 1]
        else:
            middles = (lows + highs) >> 1
            is_before = precedes(middles, unsure)
            # Arithmetic, since a choice that cannot be predicted costs several times as much.
            lows += (middles + 1 - lows) * is_before
            highs = middles + (highs - middles) * is_before
        if not (is_open := lows < highs).all():
            places[unsure] = lows
            left = np.flatnonzero(is_open)
            unsure, lows, highs = unsure[left], lows[left], highs[left]
    return places


def _sort_packed(codes: Numbers, bits: int) -> tuple[Int64s, Numbers]:
    index_bits = len(codes).bit_length()
    word = np.uint32 if bits + index_bits <= 32 else np.uint64
    packed: Numbers = codes.astype(word)
    packed <<= index_bits
    packed |= np.arange(len(codes), dtype=word)
    packed.sort()
    order = np.bitwise_and(packed, (1 << index_bits) - 1, dtype=np.int64, casting="unsafe")
    packed >>= index_bits
    return order, packed
