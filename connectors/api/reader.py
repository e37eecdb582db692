"""Splits, the reader of one split, and what its polls return."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tailrace.dataflow.changes.revisions import Revisions

PartT = TypeVar("PartT")
Indices = npt.NDArray[np.int64]


@dataclass(frozen=True)
class Split:
    """A part of the input that is read in order: a file, a byte range, a partition.

    Checkpoints store both fields, so neither may hold an option's value, which can be a secret.
    """

    id: str
    position: bytes
    """Points at the first record not yet returned."""
    finished: bool = False
    """Set by the engine, once the split's reader has returned ENDED."""


@dataclass(frozen=True)
class History:
    """What a source can still give of the records that a pipeline has read from a split."""

    start: bytes | None
    """The position of the first of them that it still has. None if it has none of the split."""
    missing: str | None = None
    """If some are gone: which, and from when it has them, as a sentence for the user."""


@dataclass(frozen=True)
class Problems:
    """Records that could not be decoded."""

    records: Indices
    """The bad records' numbers in the chunk, ascending."""
    details: pa.Array
    """A reason for each bad record, which names the column and the value if there is one."""


@dataclass(frozen=True)
class RowRecords:
    """Which record each row comes from, where a record can give none or several."""

    numbers: Indices
    """For each row, its record's number in the chunk. They never go down."""
    record_count: int
    """How many records the chunk has, including bad ones and those that give no row."""


@dataclass(frozen=True)
class Edits:
    """Row edits: what each record does to a table that the engine holds under the source's ids.

    A record with neither id removes every row of an earlier generation. So one that begins a
    generation empties the table, and one that follows a new copy removes what that copy lacks.
    """

    before: pa.Array
    """The binary id of the row that goes, or NULL."""
    after: pa.Array
    """The binary id of the row that comes, or NULL. Only rows with equal values may share one."""
    kept: Mapping[str, npt.NDArray[np.bool_]] = field(default_factory=dict)
    """For a column, the records in which it keeps its value from the row that goes. That row
    must not share its id."""
    generation: int = 0
    """Never goes down. A row replaces those of an earlier generation that have its id."""


@dataclass(frozen=True)
class Chunk:
    """What a poll returns: consecutive records of a split, numbered from 0."""

    batch: pa.RecordBatch
    """The good records' rows, in order: the columns asked for, then the metadata asked for,
    then WEIGHT if the source emits changes. With `edits` there is no WEIGHT, and a row for every
    record, bad or not."""
    describe: Callable[[Indices], tuple[pa.Array, pa.Array]]
    """Maps record numbers to their positions ('/data/a.csv line 7') and their raw text.

    Called only for rejects and errors, and before the next poll, so it may be slow to set up.
    """
    problems: Problems | None = None
    """The records that could not be decoded."""
    row_records: RowRecords | None = None
    """Which record each row comes from. None if each good record is one row."""
    caught_up: bool = False
    """Whether nothing more was waiting. The split then lingers, so that records gather."""
    edits: Edits | None = None
    """The row edits, if the source sets `emits_edits`."""
    watermark_us: int | None = None
    """Advances the split's watermark to this time, after the chunk's records, if it has any."""
    awaits_upstream: bool = False
    """Set with `caught_up` if older records may be out of reach, as in an outage.

    A scheduled run then goes on waiting for them.
    """
    part_counts: Sequence[int] | None = None
    """How many records each part gave, in a chunk from `Undecoded.decode`.

    Needed only if some gave fewer than they said, as when blank lines turn out to be no records.
    """
    in_snapshot: npt.NDArray[np.bool_] | None = None
    """For each record, whether it is part of a copy of the table, and so moves no watermark."""
    revisions: Revisions | None = None
    """A revision for each row, if the source sets `emits_revisions`."""

    @property
    def record_count(self) -> int:
        if self.edits:
            return int(self.batch.num_rows)
        if self.row_records:
            return self.row_records.record_count
        return int(self.batch.num_rows) + (len(self.problems.records) if self.problems else 0)


@dataclass(frozen=True)
class Undecoded(Generic[PartT]):
    """Consecutive records of a split, which the engine decodes together with others.

    Decoding a few records costs as much as decoding thousands. So the engine gathers the parts
    that have an equal `decode`, from any polls of any splits, and makes one call for them all.
    """

    part: PartT
    """The records, in any form. It must stay usable after further polls, and after `close`."""
    record_count: int
    byte_count: int
    decode: Callable[[Sequence[PartT]], Chunk]
    """Gives one chunk with the records of these parts, in their order."""
    caught_up: bool = False
    """Whether nothing more was waiting, as in `Chunk.caught_up`."""


class NoRows(enum.Enum):
    """What a poll gives when it has no record."""

    CAUGHT_UP = enum.auto()
    """Everything there is has been read, but more may come."""
    DORMANT = enum.auto()
    """As CAUGHT_UP, but the engine closes the reader until `Source.awakened` names the split."""
    ENDED = enum.auto()


class Reader(ABC):
    """Reads one split, on one thread.

    The engine may close a reader between any two polls and later open another at its position.
    """

    @abstractmethod
    def poll(self, max_records: int) -> Chunk | NoRows:
        """Return up to `max_records` records, without waiting for any to be produced."""

    @abstractmethod
    def position(self) -> bytes:
        """Where a new reader would go on from."""

    def stop_at(self, end: Split) -> None:
        """Read only the records that the running pipeline had read when its split was at `end`.

        A source with history needs it. A backfill calls it before the first poll, and again with
        later ends. Polls give ENDED once the reader is there, until the end moves. A reader that
        is then opened at `position()` must go on with exactly the records that follow `end`.
        """
        raise NotImplementedError(f"{type(self).__name__} has no stop_at()")

    def close(self) -> None:
        """Release files and connections."""


class FetchingReader(Reader):
    """A reader that leaves the decoding of its records to the engine, which does it in bulk."""

    @abstractmethod
    def fetch(self, max_records: int) -> Undecoded[Any] | Chunk | NoRows:
        """Return records as `poll` does, but undecoded, and move the position past them.

        The engine calls this in place of `poll`.
        """

    def poll(self, max_records: int) -> Chunk | NoRows:
        fetched = self.fetch(max_records)
        if isinstance(fetched, Undecoded):
            return replace(fetched.decode([fetched.part]), caught_up=fetched.caught_up)
        return fetched


def fetch(reader: Reader, max_records: int) -> Undecoded[Any] | Chunk | NoRows:
    """Poll a reader as the engine does."""
    return (reader.fetch if isinstance(reader, FetchingReader) else reader.poll)(max_records)
