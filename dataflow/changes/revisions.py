"""What a changelog says about each change besides its row and weight: a revision, or a row edit."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.dataflow.changes.unchanged import NO_ROW, kept_lists, kept_masks
from tailrace.dataflow.kernels.buffers import Bools, Int64s, column_of, numbers

# As a table's computed column, the last before the weight.
REVISION_SQL = "revision()"
NO_PARTITION = -1

# As a table's computed column, the last before the weight.
EDIT_SQL = "edit()"
EDIT_TYPE = pa.struct(
    [
        ("before", pa.binary()),
        ("after", pa.binary()),
        ("generation", pa.int64()),
        ("kept", pa.list_(pa.string())),
    ]
)


class Flag(enum.IntFlag):
    """What is special about a change."""

    TRUNCATE = enum.auto()
    """It removes every row. Its own values are NULL."""
    MOVE = enum.auto()
    """It may be half of a change of key: the deletion, or the insertion that keeps its values."""
    MUST_MATCH = enum.auto()
    """A deletion whose key may be a filler. Any other deletion of an absent key is harmless."""
    KEEPS_DOUBTED = enum.auto()
    """Its doubted columns keep their values if those are long. Otherwise it is then refused."""
    SHARES_POSITION = enum.auto()
    """An insertion that may have an equal one at its position, as from PostgreSQL's COPY."""
    TOMBSTONE = enum.auto()
    """A deletion that is known only from a message's key."""
    SNAPSHOT = enum.auto()
    """An insertion from a copy of the table. The rows of one copy have one position."""
    SNAPSHOT_START = enum.auto()
    """The first row of such a copy."""
    SNAPSHOT_END = enum.auto()
    """Its last row."""


REVISION_TYPE = pa.struct(
    [
        ("kept", pa.list_(pa.string())),  # The columns whose values stay, as in unchanged.py.
        ("doubted", pa.list_(pa.string())),  # Those whose NULL may stand for a long value.
        ("flags", pa.int32()),
        ("partition", pa.int32()),  # Changes are in order only within one. They count from 0.
        ("partition_count", pa.int32()),  # How many the log had when this was read, or 0.
        ("logged_us", pa.int64()),  # Its record's timestamp.
        ("captured_ns", pa.int64()),  # When it was read from the database, or 0.
        ("position", pa.int64()),  # In the database's log, or 0.
        ("event_id", pa.int64()),  # With no key: equal if the event is sent again, or 0.
        ("row_id", pa.int64()),  # With no key: a hash of the whole row, or 0.
    ]
)
KEYED_REVISION_TYPE = pa.struct(list(REVISION_TYPE)[:-2])


@dataclass(frozen=True)
class Revisions:
    """What a source knows about each of its changes: an array of REVISION_TYPE."""

    array: pa.StructArray

    @classmethod
    def plain(cls, count: int) -> "Revisions":
        """The revisions of `count` whole changes that are in order."""
        zeros = np.zeros(count, np.int64)
        fields = [kept_lists({}, count)] * 2
        for each in list(REVISION_TYPE)[2:]:
            fields.append(column_of(zeros.view(f"i{each.type.byte_width}")[:count], each.type))
        blank = cls(pa.StructArray.from_arrays(fields, type=REVISION_TYPE))
        return blank.having(partition=np.full(count, NO_PARTITION, np.int32))

    def having(self, **given: Any) -> "Revisions":
        fields = [
            pa.array(given[each.name], each.type) if each.name in given else values
            for each, values in zip(REVISION_TYPE, self.array.flatten(), strict=True)
        ]
        return Revisions(pa.StructArray.from_arrays(fields, type=REVISION_TYPE))

    def narrowed(self, kind: pa.DataType) -> pa.StructArray:
        """The revisions with only their first fields, which are those of this type."""
        return pa.StructArray.from_arrays(self.array.flatten()[: kind.num_fields], type=kind)

    def keeping(self, kept: Mapping[str, Bools]) -> "Revisions":
        return self.having(kept=kept_lists(kept, len(self.array)))

    def __getitem__(self, name: str) -> Int64s:
        return numbers(self.array.field(name))

    @property
    def kept(self) -> pa.Array:
        return self.array.field("kept")

    @property
    def doubted(self) -> pa.Array:
        return self.array.field("doubted")

    def leave_out(self, name: str) -> Bools:
        """The changes that give no value for this column: truncates, and those that keep it."""
        return self.has(Flag.TRUNCATE) | kept_masks(self.kept).get(name, np.False_)

    def has(self, flag: Flag) -> Bools:
        return (self["flags"] & int(flag)).astype(np.bool_)

    def snapshot_breaks(self, position: int | None = None) -> Bools:
        """Which of one partition's changes cannot belong to a snapshot with the one before.

        `position` is that of a snapshot which goes on from before the first of them.
        """
        positions, starts = self["position"], self.has(Flag.SNAPSHOT_START)
        if position is None:
            starts[:1] = False
        is_elsewhere = positions != (positions[:1] if position is None else position)
        breaks: Bools = starts | is_elsewhere | ~self.has(Flag.SNAPSHOT)
        breaks[1:] |= self.has(Flag.SNAPSHOT_END)[:-1]
        return breaks


def movers(takes: Bools, gives: Bools, positions: Int64s) -> Int64s:
    """Pair changes of key: for each row that `takes` values, the one that `gives` them, or NO_ROW.

    Both halves have one position. Where that is unknown, the giver is the last one before.
    """
    found, rows = np.full(len(takes), NO_ROW), np.flatnonzero(takes | gives)
    rows = rows[np.lexsort((rows, takes[rows] & (positions[rows] != 0), positions[rows]))]
    last = np.maximum.accumulate(np.where(gives[rows], np.arange(len(rows)), NO_ROW))
    is_found = takes[rows] & (last != NO_ROW) & (positions[rows[last]] == positions[rows])
    found[rows[is_found]] = rows[last[is_found]]
    return found


def ranks(columns: Sequence[Int64s]) -> Int64s:
    """Each row's place among the distinct rows, sorted by the first column and then the next."""
    order = np.lexsort(columns[::-1])
    differs = np.logical_or.reduce([np.diff(each[order], prepend=0) != 0 for each in columns])
    found = np.empty(len(order), np.int64)
    found[order] = np.cumsum(differs)
    return found
