"""Parses the messages of pgoutput's protocol 1, a batch at a time."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.connectors import Indices
from tailrace.connectors.formats.arrays import Mask, cut
from tailrace.connectors.postgres_cdc.position import Place

EPOCH_US = 946_684_800_000_000
BEGIN, COMMIT, RELATION, INSERT, UPDATE, DELETE, TRUNCATE, KEEPALIVE = b"BCRIUDTk"
_NEW, _TEXT, _UNCHANGED = b"Ntu"
_HEADER_BYTES = 25
# So that any field can be read from every message, and the meaningless ones dropped afterwards.
_PADDING = bytes(64)


class Transaction(NamedTuple):
    """The transaction that the messages being read belong to."""

    lsn: int = 0
    """The LSN of the transaction's commit."""
    time_us: int = 0
    id: int = 0
    changes: int = 0
    """How many changes the transaction has made to the table so far."""


@dataclass(frozen=True)
class Relation:
    """A table's columns, as the changes that follow have them."""

    oid: int
    transaction: int
    has_full_identity: bool
    types: dict[str, int]
    identity: set[str]


class Cells(NamedTuple):
    """The byte ranges of one column's values in a batch of messages."""

    tags: Indices
    starts: Indices
    ends: Indices

    @property
    def are_unchanged(self) -> Mask:
        """Which values were left out because they are unchanged and stored apart (TOAST)."""
        return np.asarray(self.tags == _UNCHANGED)

    def replacing(self, wanted: Mask | bool, others: "Cells") -> "Cells":
        """These cells, with the values of `others` where they are wanted and present."""
        chosen = wanted & (others.tags == _TEXT)
        return Cells(*(np.where(chosen, *pair) for pair in zip(others, self, strict=True)))


class Messages:
    """A batch of pgoutput messages, as arrays with an item for each message."""

    def __init__(self, raw: Sequence[memoryview], relation: int, under_way: Transaction) -> None:
        self._data = b"".join([*raw, _PADDING])
        lengths = np.fromiter(map(len, raw), np.int64, len(raw))
        starts = np.cumsum(lengths) - lengths
        self._bodies = bodies = starts + _HEADER_BYTES + 1
        is_keepalive = self._read("u1", starts) == KEEPALIVE
        self.kinds = np.where(is_keepalive, KEEPALIVE, self._read("u1", bodies - 1))
        self.is_change = np.isin(self.kinds, [INSERT, UPDATE, DELETE])
        self.is_change &= self._read(">u4", bodies) == relation
        for number in np.flatnonzero(self.kinds == TRUNCATE):
            (count,) = struct.unpack_from(">I", self._data, bodies[number])
            emptied = np.frombuffer(self._data, ">u4", count, bodies[number] + 5)
            self.is_change[number] = relation in emptied

        is_begin = self.kinds == BEGIN
        begins, owners = bodies[is_begin], np.cumsum(is_begin)
        self.lsns = np.append(under_way.lsn, self._read(">i8", begins))[owners]
        times_us = self._read(">i8", begins + 8) + EPOCH_US
        self.times_us = np.append(under_way.time_us, times_us)[owners]
        self.ids = np.append(under_way.id, self._read(">u4", begins + 16))[owners]
        counts = np.cumsum(self.is_change)
        self._ordinals = counts - np.append(-under_way.changes, counts[is_begin])[owners]
        # A commit's end, and how far a keepalive says that the server has decoded.
        ends = self._read(">i8", np.where(is_keepalive, starts + 1, bodies + 9))
        self._reached = np.where(is_keepalive | (self.kinds == COMMIT), ends, self.lsns)

    def __len__(self) -> int:
        return len(self.kinds)

    @property
    def last_transaction(self) -> Transaction:
        fields = (self.lsns, self.times_us, self.ids, self._ordinals)
        return Transaction(*(int(each[-1]) for each in fields))

    def changes_after(self, place: Place) -> Mask:
        """Which messages are changes after `place`. A half-read transaction is sent again whole."""
        is_further = (self.lsns == place.lsn) & (self._ordinals > place.changes)
        return np.asarray(self.is_change & ((self.lsns > place.lsn) | is_further))

    def place_after(self, start: int, end: int) -> Place:
        lsn = int(self._reached[start:end].max())
        return Place(lsn, int(self._ordinals[end - 1]) if self.lsns[end - 1] == lsn else 0)

    def relation(self, number: int) -> Relation:
        data, at = self._data, int(self._bodies[number])
        (oid,) = struct.unpack_from(">I", data, at)
        at = data.index(0, data.index(0, at + 4) + 1) + 1  # Past the schema and the name.
        identity_kind, count = struct.unpack_from(">cH", data, at)
        at += 3
        types, identity = {}, set()
        for _ in range(count):
            end = data.index(0, at + 1)
            name = data[at + 1 : end].decode()
            (types[name],) = struct.unpack_from(">I", data, end + 1)
            if data[at] & 1:
                identity.add(name)
            at = end + 9
        return Relation(oid, int(self.ids[number]), identity_kind == b"f", types, identity)

    def rows(self, numbers: Indices, width: int) -> tuple[list[Cells], list[Cells]]:
        """The columns of these changes' old rows, and of their new ones."""
        at = self._bodies[numbers] + 4
        old, at = self._row(at, self._read("u1", at) != _NEW, width)
        new, _ = self._row(at, self.kinds[numbers] != DELETE, width)
        return old, new

    def text(self, cells: Cells) -> pa.Array:
        bounds = np.stack([cells.starts, cells.ends], axis=1).ravel()
        places = pa.array(np.arange(0, len(bounds), 2), mask=cells.tags != _TEXT)
        return cut(self._data, bounds).take(places).view(pa.string())

    def _row(self, at: Indices, is_there: Mask, width: int) -> tuple[list[Cells], Indices]:
        if not is_there.any():
            return [Cells(np.zeros_like(at), at, at)] * width, at
        at, columns = at + 3 * is_there, []
        for _ in range(width):
            tags = self._read("u1", at) * is_there
            has_text = tags == _TEXT
            starts = at + is_there + 4 * has_text
            at = starts + self._read(">i4", at + 1) * has_text
            columns.append(Cells(tags, starts, at))
        return columns, at

    def _read(self, kind: str, offsets: Indices) -> Indices:
        at_every_byte = np.ndarray(len(self._data) - 8, kind, self._data, strides=1)
        numbers: Indices = at_every_byte[offsets].astype(np.int64)
        return numbers
