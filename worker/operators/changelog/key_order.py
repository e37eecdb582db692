"""The order of each key's changes, where they may come from several partitions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from tailrace.dataflow.changes.revisions import NO_PARTITION, Flag, ranks
from tailrace.dataflow.changes.unchanged import NO_ROW
from tailrace.dataflow.kernels import rows
from tailrace.dataflow.kernels.buffers import Bools, Int64s
from tailrace.worker.operators.changelog.revising import CAPTURED, LOGGED, PARTITION, POSITION


@dataclass(frozen=True)
class KeyOrder:
    """Changes by their numbers, sorted by key and then from first to last.

    Within a partition they stay in the order of arrival, and between partitions their stamps
    decide. A change counts as no earlier than those of its key before it in its partition. So the
    order does not depend on how the partitions' records were interleaved.
    """

    keys: rows.Labels
    order: Int64s
    stamps: Int64s
    """As they count."""
    ranks: Int64s | None = None
    """Of those stamps, if any key has changes in several partitions."""

    @classmethod
    def of(cls, keys: rows.Labels, stamps: Int64s) -> "KeyOrder":
        order, labels = keys.listed()
        partitions, logged = stamps[PARTITION][order], stamps[LOGGED][order]
        follows = (labels[1:] == labels[:-1]) & (partitions[:-1] != NO_PARTITION)
        if not (follows & ((np.diff(partitions) != 0) | (np.diff(logged) < 0))).any():
            return cls(keys, order, stamps)
        own = ranks([stamps[LOGGED], stamps[CAPTURED], stamps[POSITION]])
        lanes = ranks([keys.labels, stamps[PARTITION]])
        by_lane, floors = np.argsort(lanes, kind="stable"), lanes * (len(own) + 1)
        counted = np.empty_like(own)
        counted[by_lane] = np.maximum.accumulate((floors + own)[by_lane]) - floors[by_lane]
        holders = np.empty(len(own) + 1, np.int64)
        holders[own] = np.arange(len(own))
        raised = stamps[:, holders[counted]]
        raised[PARTITION] = stamps[PARTITION]
        return cls(keys, np.lexsort((stamps[PARTITION], counted, keys.labels)), raised, counted)

    @cached_property
    def places(self) -> Int64s:
        """Of each change in the order."""
        places = np.empty_like(self.order)
        places[self.order] = np.arange(len(places))
        return places

    @cached_property
    def previous(self) -> Int64s:
        """For each change, that of its key before it, or NO_ROW."""
        before = np.append(NO_ROW, self.order)[self.places]
        return np.where(self.keys.labels[before] == self.keys.labels, before, NO_ROW)

    def last(self, among: Bools) -> Int64s:
        """For each key, the last of these changes, or NO_ROW."""
        places = self.keys.reduce(np.maximum, np.where(among, self.places, NO_ROW), NO_ROW)
        return np.append(self.order, NO_ROW)[places]

    def ties(self) -> tuple[Int64s, Int64s]:
        """The last changes of keys that have another as late in another partition, and those."""
        if self.ranks is None:
            return np.arange(0), np.arange(0)
        last, partitions = self.last(np.ones(len(self.order), np.bool_)), self.stamps[PARTITION]
        rivals = self.last(partitions != partitions[last[self.keys.labels]])
        is_tied = (rivals != NO_ROW) & (self.ranks[rivals] == self.ranks[last])
        return last[is_tied], rivals[is_tied]


@dataclass(frozen=True)
class KeyHistory:
    """Some keys' changes: first those that made their stored rows, and then the new ones."""

    values: list[pa.Array]
    exists: Bools
    flags: Int64s
    kept: pa.Array
    doubted: pa.Array
    positions: Int64s
    order: KeyOrder
    stored_count: int

    def has(self, flag: Flag) -> Bools:
        return (self.flags & int(flag)).astype(np.bool_)

    @property
    def is_new(self) -> Bools:
        return np.arange(len(self.exists)) >= self.stored_count
