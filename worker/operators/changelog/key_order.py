"""Follows each key through a partitioned changelog: its changes' order, and changes of key."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from tailrace.dataflow.changes.revisions import NO_PARTITION, Flag, Revisions, movers, ranks
from tailrace.dataflow.changes.unchanged import NO_ROW
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Bools, Int64s, as_bools, column_of, numbers, take
from tailrace.dataflow.kernels.hashing import hash_keys
from tailrace.dataflow.times import BEGINNING, END
from tailrace.protos.plan_pb2 import Accumulator, Node
from tailrace.worker.operators.base import MAX_BATCH_ROWS, Context
from tailrace.worker.operators.batching import Keyed
from tailrace.worker.operators.changelog.log_operator import (
    CAPTURED,
    LOGGED,
    PARTITION,
    POSITION,
    STAMP_FIELDS,
)
from tailrace.worker.state.layout import Layout, by_place

# How far a partition's timestamps may go back. It is also how long Kafka keeps a tombstone.
_DISORDER_US = 86_400_000_000

_TIME = pa.timestamp("us")
_DELETED_KEPT_US = 3_600_000_000


@dataclass(frozen=True)
class KeyOrder:
    """Changes by their numbers, sorted by key and then from first to last.

    Within a partition they stay in the order of arrival, and between partitions their stamps
    decide. A change counts as no earlier than those of its key before it in its partition. So the
    order does not depend on how the partitions' records were interleaved.
    """

    keys: kernels.Labels
    order: Int64s
    stamps: Int64s
    """The stamps that decide the order, each raised to those before it in its partition."""
    ranks: Int64s | None = None
    """Of those stamps, if any key has changes in several partitions."""

    @classmethod
    def of(cls, keys: kernels.Labels, stamps: Int64s) -> "KeyOrder":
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
        """Each change's place in the order."""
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


class KeyStamps:
    """Stores when each key last changed, for as long as an older change may still come.

    The part `order` has the latest stamp for each key, partition and list of kept columns. A key
    with no stamp counts as older than any change. So a stamp is forgotten once every partition has
    been read well past it, and a log with one partition needs none.
    """

    def __init__(self, node: Node, context: Context, key_count: int) -> None:
        self._key_count = key_count
        kinds = [*context.input_types()[:key_count], pa.string(), *[pa.int64()] * len(STAMP_FIELDS)]
        latest = (Accumulator.MAX,) * (len(STAMP_FIELDS) - 1)
        layout = Layout(by_place(kinds), key_count, accumulators=latest)
        self._table = context.store.table(node.state.name, layout, "order")
        self._read_until_us: dict[int, int] = {}
        self._partition_count = 0
        # Bounds on the stored timestamps. The first sweep finds those of restored stamps.
        self._oldest_us, self._newest_us = (
            (BEGINNING, END) if self._table.size_bytes else (END, BEGINNING)
        )
        self._rows_until_sweep = 0

    def rivals(self, keyed: Keyed) -> tuple[Int64s, Int64s, pa.Array]:
        """Read the stamps of the keys whose changes may be late. Call it before each `store`.

        Returns each stamp's key number, the stamps in order, and their kept columns.
        """
        revisions = Revisions(keyed.changes.columns[-1])
        if self._rows_until_sweep <= 0 and (
            self._newest_us == END or self._oldest_us < self._horizon_us
        ):
            self._sweep()
        self._note_progress(revisions)
        may_be_late = np.zeros(keyed.groups.count, np.bool_)
        may_be_late[keyed.groups.labels[revisions["logged_us"] <= self._newest_us]] = True
        sought = np.flatnonzero(may_be_late)
        return self._found(sought, [take(each, sought) for each in keyed.keys])

    def of_keys(self, keys: list[pa.Array]) -> tuple[Int64s, Int64s, pa.Array]:
        """As `rivals`, for all of these keys."""
        return self._found(np.arange(len(keys[0])), keys)

    @property
    def are_needed(self) -> bool:
        return self._partition_count != 1 or self._newest_us != BEGINNING

    def store(self, keys: list[pa.Array], stamps: Int64s, kept: pa.Array) -> None:
        if len(kept):
            columns = [*keys, kept, *(column_of(each, pa.int64()) for each in stamps)]
            self._table.insert(pa.record_batch(columns, schema=self._table.layout.schema))
            self._note_bounds(stamps[LOGGED])
            self._rows_until_sweep -= len(kept)

    def _found(self, labels: Int64s, keys: list[pa.Array]) -> tuple[Int64s, Int64s, pa.Array]:
        probes, found = self._table.seek(keys, len(labels))
        kept, *columns = found.columns[self._key_count :]
        stamps = np.stack([numbers(each) for each in columns])
        if kept.null_count < len(kept):  # A partition may then have several.
            order = np.lexsort([*stamps[LOGGED - 1 : PARTITION : -1], stamps[LOGGED], probes])
            probes, stamps, kept = probes[order], stamps[:, order], take(kept, order)
        return labels[probes], stamps, kept

    def _note_progress(self, revisions: Revisions) -> None:
        counts = revisions["partition_count"]
        self._partition_count = max(self._partition_count, int(counts.max()))
        partitions = revisions["partition"]
        groups = kernels.Labels(partitions, int(partitions.max()) + 1)
        earliest_us = groups.reduce(np.minimum, revisions["logged_us"], END)
        for partition in np.flatnonzero(earliest_us != END).tolist():
            self._read_until_us[partition] = int(earliest_us[partition])

    @property
    def _horizon_us(self) -> int:
        """A time that no unread change precedes."""
        if not 0 < self._partition_count <= len(self._read_until_us):
            return BEGINNING
        return min(self._read_until_us.values()) - _DISORDER_US

    def _sweep(self) -> None:
        """Remove outdated stamps. It reads the table, so the next waits until that has doubled."""
        horizon_us, stale = self._horizon_us, [np.empty(0, np.uint64)]
        self._oldest_us, self._newest_us, self._rows_until_sweep = END, BEGINNING, 0
        for rows in self._table.in_parts(MAX_BATCH_ROWS):
            hashes = hash_keys(rows.columns[: self._key_count], rows.num_rows)
            logged_us = numbers(rows.columns[-1])
            stale.append(
                np.setdiff1d(hashes[logged_us < horizon_us], hashes[logged_us >= horizon_us])
            )
            if len(left_us := logged_us[logged_us >= horizon_us]):
                self._note_bounds(left_us)
                self._rows_until_sweep += len(left_us)
        if len(gone := np.concatenate(stale)):
            self._table.remove(gone)

    def _note_bounds(self, logged_us: Int64s) -> None:
        self._oldest_us = min(self._oldest_us, int(logged_us.min()))
        self._newest_us = max(self._newest_us, int(logged_us.max()))


class KeyChanges:
    """Pairs the deletion and the insertion of a change of key, across batches and partitions.

    The part `deleted` has the last hour's deleted rows by their position in the log. A row's values
    are stale there if one of its changes comes late from another partition. So `crossings` notes
    the keys that had a late change and those that gave values, and a key with both is refused.
    """

    def __init__(self, node: Node, context: Context, key_count: int) -> None:
        self._key_count = count = key_count
        kinds, name = context.input_types()[:-1], node.state.name
        timed = by_place([pa.int64(), _TIME, *kinds])
        layout = Layout(timed, key_count=1, orders=(kernels.ASCENDING,), time_column=1)
        self._deleted = context.store.table(name, layout, "deleted")
        # After the key: whether it gave values; then the record's timestamp, or else the clock.
        layout = Layout(by_place([*kinds[:count], pa.bool_(), pa.int64()]), count, distinct=True)
        self._crossings = context.store.table(name, layout, "crossings")
        self._can_move = not node.inputs[0].keys and len(kinds) > count

    def remember(self, values: Sequence[pa.Array], rows: Int64s, positions: Int64s) -> None:
        """Store these rows, which the changes at these positions have deleted."""
        if len(rows) and self._can_move:
            _, firsts = np.unique(positions[::-1], return_index=True)
            last, now_us = len(rows) - 1 - firsts, time.time_ns() // 1000
            times = column_of(np.full(len(last), now_us), _TIME)
            columns = [take(column, rows[last]) for column in values]
            columns = [column_of(positions[last], pa.int64()), times, *columns]
            self._deleted.expire_before(now_us - _DELETED_KEPT_US)
            self._deleted.insert(pa.record_batch(columns, schema=self._deleted.layout.schema))

    def link(
        self, history: KeyHistory, replaced: Int64s, kept: Mapping[str, Bools]
    ) -> tuple[list[pa.Array], Int64s, Bools]:
        """Finds the old row of each change of key, which may be appended to the history's rows.

        Returns all those rows, the row that each replaces, and the changes that were linked.
        """
        moves, positions = history.has(Flag.MOVE), history.positions
        takes = moves & history.exists
        sought = np.unique(positions[takes])
        _, deleted = self._deleted.seek([column_of(sought, pa.int64())], len(sought))
        owners, found = self._crossings.seek(deleted.columns[2:][: self._key_count], len(deleted))
        is_stale = ~as_bools(found.columns[-2]) & (
            numbers(found.columns[-1]) >= numbers(deleted[1])[owners]
        )
        deleted = deleted.take(np.delete(np.arange(len(deleted)), owners[is_stale]))
        count = len(deleted)
        givers = movers(
            np.append(np.zeros(count, np.bool_), takes),
            np.append(np.ones(count, np.bool_), moves & ~history.exists & (replaced != NO_ROW)),
            np.append(numbers(deleted.column(0)), positions),
        )[count:]
        given = np.append(len(replaced) + np.arange(count), replaced)[givers]
        sources = np.append(np.where(givers == NO_ROW, replaced, given), np.full(count, NO_ROW))
        pairs = zip(history.values, deleted.columns[2:], strict=True)
        values, stamps = [pa.concat_arrays(pair) for pair in pairs], history.order.stamps
        keeps = np.logical_or.reduce([np.zeros_like(takes), *kept.values()])
        takers = np.flatnonzero(keeps & (givers != NO_ROW) & (stamps[PARTITION] != NO_PARTITION))
        self._note(values, sources[takers], stamps[LOGGED][takers], gave=True)
        return values, sources, givers != NO_ROW

    def overtaken(self, history: KeyHistory) -> Bools:
        """The changes that come late, after their row has given its values to another key."""
        order, is_overtaken = history.order, np.zeros(len(history.exists), np.bool_)
        if order.ranks is None or not self._can_move:
            return is_overtaken
        newest = order.last(~history.is_new)[order.keys.labels]
        is_late = history.is_new & (newest != NO_ROW) & (order.places < order.places[newest])
        late = np.flatnonzero(is_late & history.exists)
        keys = [take(column, late) for column in history.values[: self._key_count]]
        owners, found = self._crossings.seek(keys, len(late))
        logged = order.stamps[LOGGED][late]
        is_later = as_bools(found.columns[-2]) & (numbers(found.columns[-1]) >= logged[owners])
        is_overtaken[late[owners[is_later]]] = True
        self._note(history.values, late, np.full(len(late), time.time_ns() // 1000), gave=False)
        return is_overtaken

    def _note(self, values: Sequence[pa.Array], rows: Int64s, times: Int64s, *, gave: bool) -> None:
        keys = [take(column, rows) for column in values[: self._key_count]]
        columns = [*keys, pa.repeat(gave, len(rows)), column_of(times, pa.int64())]
        self._crossings.insert(pa.record_batch(columns, schema=self._crossings.layout.schema))
