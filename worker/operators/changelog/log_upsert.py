"""Materialises a keyed changelog whose changes may be partial, truncates, or out of order."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.changes.revisions import NO_PARTITION, Flag, Revisions
from tailrace.dataflow.changes.unchanged import (
    NO_ROW,
    column_of_path,
    completed,
    kept_masks,
    origins,
    value_at,
)
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Bools, Int64s, as_bools, column_of, numbers, take
from tailrace.dataflow.kernels.hashing import HashRange
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.base import MAX_BATCH_ROWS, Context, Rows
from tailrace.worker.operators.batching import Keyed
from tailrace.worker.operators.changelog.key_order import (
    KeyChanges,
    KeyHistory,
    KeyOrder,
    KeyStamps,
)
from tailrace.worker.operators.changelog.log_operator import (
    PARTITION,
    POSITION,
    STAMP_FIELDS,
    TIED_WITH_TRUNCATE,
    UNKNOWN_ROWS,
    LogOperator,
    order_against,
    stamps_of,
)
from tailrace.worker.state.layout import Layout, by_place

_LIST_SEPARATOR = "\1"
# PostgreSQL moves values out of a row of over 2 kB. Much shorter ones are taken to stay in it.
_LONG_LIST, _LONG_BYTES = 100, 500

_ORPHANED = (
    'It leaves out the unchanged value of "{}", and no earlier change gave that value. Have '
    "Debezium send the row again, and set the table's REPLICA IDENTITY to FULL"
)
_DOUBTED = (
    'It has NULL in place of the long value of "{}", which Debezium also sends if that did not '
    "change. Set the table's REPLICA IDENTITY to FULL, and say what the events so far mean with "
    "'debezium.null_for_long_value' = 'unchanged' or 'null'"
)
_UNMATCHED = (
    "It deletes a key that the table does not hold, and that looks like Debezium's filler for a "
    "column that was not logged. Declare the PRIMARY KEY that the table has in the database"
)
_OVERTAKEN = (
    "Its row's key was changed later, and that change, which keeps long values, was read first "
    "from another partition. Have Debezium send the row again"
)
_TIED = (
    "Its key has a different change with the same timestamp in another partition, so their order "
    "is unknown"
)

_LATE = "A temporal join has already been given a later {} from another partition"


class LogUpsert(LogOperator):
    """An upsert whose changes come with revisions. Its table of rows is that of `Upsert`."""

    _nets = True
    """Whether it emits how the rows differ, and not each change."""

    def __init__(self, node: Node, context: Context) -> None:
        plan = node.tally if node.HasField("tally") else node.upsert
        super().__init__(node, plan.revising, context, plan.key_count)
        self._spec, self._key_count = plan.revising, (count := plan.key_count)
        self._names = list(self._spec.columns)
        kinds, name = context.input_types()[:-1], node.state.name
        self._rows = context.store.table(name, Layout(by_place(kinds, weighted=True), count))
        self._stamps = KeyStamps(node, context, count)
        self._moves = KeyChanges(node, context, count)

    def whole_result(self, hashes: HashRange) -> Iterator[Rows]:
        return self.emit(Changes.of(self._rows.scan(hashes=hashes), weighted=True))

    def _change(self, waiting: Changes, arrived: Changes) -> Iterator[Rows]:
        changes = Changes.together(waiting, arrived)
        keyed = Keyed(changes, self._key_count)
        owners, found = self._rows.seek(keyed.keys, keyed.groups.count)
        old = Changes.of(found, weighted=True)
        is_partitioned = Revisions(changes.columns[-1])["partition"][0] != NO_PARTITION
        batch = self._with_stored(keyed, owners, old, is_partitioned)
        order, kept = batch.order, self._masks(batch.kept)
        is_overtaken = self._moves.overtaken(batch)
        values, reasons = self._resolved(batch, kept, is_partitioned)

        is_bad = as_bools(reasons.is_valid())
        last = order.last(~is_bad)
        is_later = order.places > np.append(order.places, NO_ROW)[last][order.keys.labels]
        # Where the order is not known yet, a change that a later one replaces is of no concern.
        bad = np.flatnonzero(is_bad & is_later if is_partitioned and self._nets else is_bad)
        self._refuse(changes.where(is_overtaken[batch.stored_count :]), _OVERTAKEN)
        self._pending.add(changes.take(bad - batch.stored_count), reasons.take(bad))
        if is_partitioned and self._stamps.are_needed:
            self._store_stamps(batch, kept, last, ~is_later)
        has_row = np.append(batch.exists, False)[last]
        new = Changes(values, np.ones(len(batch.exists), np.int64)).take(last[has_row])
        difference = self._difference(old, owners, new, has_row)
        self._rows.add(difference)
        return self.emit(difference if self._nets else self._every_change(batch, values, is_bad))

    def _every_change(self, batch: KeyHistory, values: list[pa.Array], is_bad: Bools) -> Changes:
        """For a subclass that does not net: the new changes, whole and in the order of arrival."""
        changes = Changes(values, np.where(batch.exists, 1, -1))
        return changes.where(batch.is_new & ~is_bad & ~batch.has(Flag.TOMBSTONE))

    def _difference(self, old: Changes, owners: Int64s, new: Changes, has_row: Bools) -> Changes:
        """The retractions and inserts that turn `old` into `new`.

        Both are in key order. `old` has the keys in `owners`, and `new` those with `has_row`.
        """
        had_row = np.zeros_like(has_row)
        had_row[owners] = True
        is_same = had_row & has_row
        before = Changes(old.columns[self._key_count :], old.weights).where(is_same[owners])
        after = Changes(new.columns[self._key_count :], new.weights).where(is_same[has_row])
        is_same[is_same.copy()] = kernels.equal(before.columns, after.columns, len(before))
        return Changes.together(-old.where(~is_same[owners]), new.where(~is_same[has_row]))

    def _with_stored(
        self, keyed: Keyed, owners: Int64s, old: Changes, is_partitioned: bool
    ) -> KeyHistory:
        changes, count = keyed.changes, keyed.groups.count
        revisions, labels, stored = Revisions(changes.columns[-1]), owners, old.columns
        # A row with no stamp is older than any change.
        stamps = np.full((len(STAMP_FIELDS), len(old)), NO_PARTITION)
        exists, kept = np.ones(len(old), np.bool_), pa.nulls(len(old), revisions.kept.type)
        if is_partitioned and len((rivals := self._stamps.rivals(keyed))[0]):
            stamped, found_stamps, kept_texts = rivals
            rows = np.full(count, NO_ROW)
            rows[owners] = np.arange(len(old))
            is_unstamped = rows != NO_ROW
            is_unstamped[stamped] = False
            labels = np.append(np.flatnonzero(is_unstamped), stamped)
            added = len(labels) - len(stamped)
            stamps = np.concatenate([stamps[:, :added], found_stamps], axis=1)
            found_kept = pc.split_pattern(kept_texts, _LIST_SEPARATOR).cast(kept.type)
            kept, exists = pa.concat_arrays([kept[:added], found_kept]), rows[labels] != NO_ROW
            places = column_of(rows[labels], pa.int64(), exists)
            stored = [column.take(places) for column in stored]
        stamps = np.concatenate([stamps, stamps_of(changes)], axis=1)
        return KeyHistory(
            [pa.concat_arrays(pair) for pair in zip(stored, changes.columns[:-1], strict=True)],
            np.append(exists, changes.weights > 0),
            np.append(np.zeros(len(labels), np.int64), revisions["flags"]),
            pa.concat_arrays([kept, revisions.kept]),
            pa.concat_arrays([pa.nulls(len(labels), kept.type), revisions.doubted]),
            stamps[POSITION],
            KeyOrder.of(kernels.Labels(np.append(labels, keyed.groups.labels), count), stamps),
            len(labels),
        )

    def _masks(self, lists: pa.Array) -> dict[str, Bools]:
        masks = kept_masks(lists).items()
        return {path: rows for path, rows in masks if column_of_path(path) in self._names}

    def _resolved(
        self, batch: KeyHistory, kept: Mapping[str, Bools], is_partitioned: bool
    ) -> tuple[list[pa.Array], pa.Array]:
        """The whole rows, and for each change that cannot be applied the reason."""
        values, count = batch.values, len(batch.exists)
        faults: dict[str, Bools] = {}
        doubted = self._masks(batch.doubted)
        if kept or doubted or batch.flags.any():
            previous = batch.order.previous
            replaced = np.where(batch.exists[previous], previous, NO_ROW)
            faults[_UNMATCHED] = batch.has(Flag.MUST_MATCH) & (replaced == NO_ROW)
            if kept or doubted:
                values, sources, has_moved = self._moves.link(batch, replaced, kept)
                values = self._with_kept(batch, values, kept, sources, faults)
                # Any other insertion has no old row, even if its key has one.
                sources[:count][batch.has(Flag.MOVE) & ~has_moved] = NO_ROW
                values = self._with_doubted(batch, values, doubted, sources, faults)
                values = [column[:count] for column in values]
            is_whole = ~np.logical_or.reduce(list(faults.values()))
            gives = batch.has(Flag.MOVE) & ~batch.exists & (replaced != NO_ROW) & is_whole[replaced]
            if not is_partitioned:  # The second half follows at once.
                gives[:-1] = False
            self._moves.remember(values, replaced[gives], batch.positions[gives])
        faults[_TIED] = _tied(batch, values)
        places = np.full(count, NO_ROW)
        for place, rows in enumerate(faults.values()):
            places[rows & batch.is_new] = place
        return values, pa.array(faults, pa.string()).take(pa.array(places, mask=places == NO_ROW))

    def _with_kept(
        self,
        batch: KeyHistory,
        values: list[pa.Array],
        kept: Mapping[str, Bools],
        sources: Int64s,
        faults: dict[str, Bools],
    ) -> list[pa.Array]:
        count = len(batch.exists)
        # A stored row is whole. It takes another value only from a change that was late.
        is_whole = ~batch.is_new & (sources[:count] == NO_ROW)
        masks = {path: _padded(rows & ~is_whole, len(sources)) for path, rows in kept.items()}
        values, orphans = completed(values, self._names, masks, sources)
        for path, rows in orphans.items():
            name = column_of_path(path)
            if name not in self._spec.computed:  # No NULL is long. An edit added that column.
                is_null = as_bools(value_at(values[self._names.index(name)], path).is_null())
                rows = rows | (masks[path] & is_null)
            faults[_ORPHANED.format(name)] = rows[:count]
        return values

    def _with_doubted(
        self,
        batch: KeyHistory,
        values: list[pa.Array],
        doubted: Mapping[str, Bools],
        sources: Int64s,
        faults: dict[str, Bools],
    ) -> list[pa.Array]:
        values, rows = list(values), np.arange(len(sources))
        for name, is_doubted in doubted.items():
            column = values[place := self._names.index(name)]
            found = origins(sources, _padded(is_doubted, len(sources)))
            is_long = np.append(_is_long(column), False)[found] & (found != rows)
            is_refused = is_long[: len(is_doubted)] & ~batch.has(Flag.KEEPS_DOUBTED)
            faults[_DOUBTED.format(name)] = is_refused
            values[place] = take(column, np.where(is_long, found, rows))
        return values

    def _store_stamps(
        self, batch: KeyHistory, kept: Mapping[str, Bools], last: Int64s, is_applied: Bools
    ) -> None:
        """Store the stamps of each key's last change, and of the last to set each column."""
        order, has_moved = batch.order, batch.has(Flag.MOVE)
        givers = [order.last(is_applied & (~rows | has_moved)) for rows in kept.values()]
        rows = np.unique(np.concatenate([last, *givers])) if givers else last
        rows = rows[rows >= batch.stored_count]
        texts = pa.nulls(len(rows), pa.string())
        if kept:
            joined = pc.binary_join(batch.kept.take(rows), _LIST_SEPARATOR)
            texts = pc.if_else(pc.and_(pc.not_equal(joined, ""), ~has_moved[rows]), joined, None)
        keys = [take(column, rows) for column in batch.values[: self._key_count]]
        self._stamps.store(keys, order.stamps.take(rows, axis=1), texts)

    def _truncate(self, truncate: Changes) -> Iterator[Rows]:
        """A row stays if it has a later change from another partition."""
        stamp = stamps_of(truncate)[:, 0]
        for batch in self._rows.in_parts(MAX_BATCH_ROWS):
            rows = Changes.of(batch, weighted=True)
            owners, stamps, _ = self._stamps.of_keys(batch.columns[: self._key_count])
            orders = np.where(
                stamps[PARTITION] == stamp[PARTITION], -1, order_against(stamps, stamp)
            )
            order = kernels.Labels(owners, len(rows)).reduce(np.maximum, orders, -1)
            self._refuse(rows.where(order == 0), TIED_WITH_TRUNCATE)
            gone = -rows.where(order <= 0)
            self._rows.add(gone)
            yield from self.emit(gone)


def _padded(rows: Bools, length: int) -> Bools:
    return np.append(rows, np.zeros(length - len(rows), np.bool_))


def _is_long(column: pa.Array) -> Bools:
    if not pa.types.is_list(column.type):
        return as_bools(pc.greater_equal(pc.binary_length(column), _LONG_BYTES).fill_null(False))
    is_long = numbers(pc.list_value_length(column).fill_null(0)) >= _LONG_LIST
    if column.type.value_type == pa.binary():
        is_long[numbers(pc.list_parent_indices(column))[_is_long(column.flatten())]] = True
    return is_long


def _tied(batch: KeyHistory, values: list[pa.Array]) -> Bools:
    """The changes that tie for the last place of their key with one that has another outcome."""
    order, (last, rivals) = batch.order, batch.order.ties()
    if order.ranks is None or not len(last):
        return np.zeros(len(batch.exists), np.bool_)
    both = np.append(last, rivals)
    rows = kernels.group([take(column, both) for column in values], len(both)).labels
    ours, theirs = np.where(batch.exists[both], rows, NO_ROW).reshape(2, -1)
    contested = np.full(order.keys.count, NO_ROW)
    contested[order.keys.labels[last]] = np.where(ours != theirs, order.ranks[last], NO_ROW)
    is_tied: Bools = order.ranks == contested[order.keys.labels]
    return is_tied


class LogHistory(LogUpsert):
    """Gives a temporal join every change of a keyed table, with its unchanged values filled in.

    A truncate is passed on as retractions.
    """

    _nets = False

    def __init__(self, node: Node, context: Context) -> None:
        super().__init__(node, context)
        self._is_partial, self._time = node.tally.is_partial, node.tally.history_time

    def on_watermark(self, time_us: int) -> Iterator[Rows]:
        """The join must have every version before the watermark that follows it."""
        yield from self.flush(is_consistent=False)
        yield from super().on_watermark(time_us)

    def _every_change(self, batch: KeyHistory, values: list[pa.Array], is_bad: Bools) -> Changes:
        order = batch.order
        if order.ranks is not None:
            keeps = numbers(batch.kept.value_lengths().fill_null(0)) > 0
            keeper = order.last(keeps & ~batch.is_new)[order.keys.labels]
            is_late = batch.is_new & (order.places < np.append(order.places, -1)[keeper])
            late = Changes(values, np.ones(len(is_late), np.int64)).where(is_late)
            self._refuse(late, _LATE.format("change that kept its values"))
        return super()._every_change(batch, values, is_bad)

    def _overtaken(self, changes: Changes) -> None:
        self._refuse(changes.where(changes.weights > 0), _LATE.format("truncate"))

    def _truncate(self, truncate: Changes) -> Iterator[Rows]:
        if self._is_partial:
            self._refuse(truncate, UNKNOWN_ROWS)
        for rows in super()._truncate(truncate):
            times = pa.repeat(truncate.columns[self._time][0], rows.batch.num_rows)
            yield Rows(rows.batch.set_column(self._time, rows.batch.field(self._time), times))
