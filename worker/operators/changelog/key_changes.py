"""Changes of key: a deletion, and an insertion that may keep values of the deleted row."""

import time
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from tailrace.dataflow.changes.revisions import NO_PARTITION, Flag, movers
from tailrace.dataflow.changes.unchanged import NO_ROW
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Bools, Int64s, as_bools, column_of, numbers, take
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.base import Context
from tailrace.worker.operators.changelog.key_order import KeyHistory
from tailrace.worker.operators.changelog.revising import LOGGED, PARTITION
from tailrace.worker.state.layout import Layout, by_place

_TIME = pa.timestamp("us")
_DELETED_KEPT_US = 3_600_000_000


class KeyChanges:
    """Pairs the two halves, which may come in different batches and partitions.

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
