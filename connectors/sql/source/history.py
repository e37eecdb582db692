"""Reads for a backfill the rows that a table holds now under the keys that the pipeline has read.

Each end is a position of the pipeline's in one range. The reader makes a pass from the last end
that it reached to the next, and then has that end as its own position. It writes no file.
"""

from collections.abc import Callable
from dataclasses import asdict, replace

from tailrace.connectors import Chunk, History, NoRows, Reader, Split, TailraceError
from tailrace.connectors.sql.database import Row
from tailrace.connectors.sql.source.ranges import (
    KeyedTable,
    KeyFilter,
    KeyRange,
    RangeReader,
    from_json,
    to_json,
)
from tailrace.connectors.sql.source.seen_keys import Piece, SeenKeys


def history_of_range(split: Split, table: KeyedTable) -> History:
    """The position of a range before any of it was read."""
    end = KeyRange.of(split.position)
    # Version 0.1 did not store where a range begins, but the first begins with the table.
    if end.begins_after is None and split.id != "0":
        return History(
            None,
            f"The rows of {table.relation.name} in range {split.id} of its key were read by "
            "version 0.1, which did not record where that range begins. To mend that, first run "
            "the pipeline until it has read the table, and start it once more, with "
            "new_rows = 'all'.",
        )
    seen: list[Piece] | None = [] if table.knows_keys_of(end) else None
    return History(
        replace(end, after=end.begins_after or None, seen=seen, reads="all").to_position()
    )


class HistoryReader(Reader):
    """Reads the rows of one range whose keys the pipeline had read at each end, once each."""

    def __init__(
        self,
        position: bytes,
        table_of: Callable[[KeyRange], KeyedTable],
        seen_of: Callable[[KeyRange], SeenKeys | None],
        read: Callable[[KeyRange, KeyFilter | None], RangeReader],
    ) -> None:
        self._seen_of, self._read = seen_of, read
        members = from_json(position)
        self._reached = KeyRange(**members.get("reached", members))
        self._table = table_of(self._reached)
        self._end: KeyRange | None = None
        self._pass: tuple[KeyRange, RangeReader] | None = None
        if "goal" in members:  # It is finished first, since a later end may add keys behind it.
            goal = KeyRange(**members["goal"])
            self._pass = goal, self._open_pass(goal, members["after"])

    def stop_at(self, end: Split) -> None:
        self._end = KeyRange.of(end.position)

    def poll(self, max_records: int) -> Chunk | NoRows:
        while True:
            if self._pass:
                goal, reader = self._pass
                if (polled := reader.poll(max_records)) is not NoRows.ENDED:
                    return polled
                # A pass by bounds may have read keys that the goal's list lacks.
                self._reached = goal if self._goes_by_keys(goal) else replace(goal, seen=None)
                self._pass = None
            if self._end is None:
                return NoRows.ENDED
            self._pass = self._end, self._open_pass(self._end, self._start_of_pass(self._end))
            self._end = None

    def position(self) -> bytes:
        if self._pass is None:
            return self._reached.to_position()
        goal, reader = self._pass
        return to_json(
            {"reached": asdict(self._reached), "goal": asdict(goal), "after": reader.rest.after}
        )

    def _goes_by_keys(self, goal: KeyRange) -> bool:
        """Whether the keys read are known. If not, every key up to the last one counts as read."""
        return all(
            self._table.knows_keys_of(each) and self._seen_of(each)
            for each in (self._reached, goal)
        )

    def _start_of_pass(self, goal: KeyRange) -> Row | None:
        """The key after which the pipeline may have read rows between the last end and `goal`."""
        reached, is_same_scan = self._reached, self._reached.scan == goal.scan
        if self._goes_by_keys(goal):
            if reached.seen_count == goal.seen_count:
                return goal.read_until
            return reached.after if is_same_scan else goal.begins_after or None
        if not is_same_scan:
            raise TailraceError(
                f"The pipeline has scanned the table {self._table.relation.name} again during the "
                "backfill, and the keys that it had read before are not known. Start the backfill "
                "again."
            )
        return reached.read_until

    def _open_pass(self, goal: KeyRange, after: Row | None) -> RangeReader:
        rest = KeyRange(goal.key, after, goal.read_until)
        if not self._goes_by_keys(goal):
            return self._read(rest, None)
        before, now = self._seen_of(self._reached), self._seen_of(goal)
        assert before
        assert now
        return self._read(
            replace(rest, reads="unseen"), lambda keys: before.lacks(keys) & ~now.lacks(keys)
        )
