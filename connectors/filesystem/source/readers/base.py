"""What the readers of all formats share: fetching parts of a file, and decoding them together."""

import logging
import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import (
    WEIGHT,
    Chunk,
    FetchingReader,
    Indices,
    NoRows,
    Problems,
    RowRecords,
    Split,
    TailraceError,
    Undecoded,
    batch_of,
)
from tailrace.connectors.filesystem.listing import GONE, Status
from tailrace.connectors.filesystem.source.tracking.inputs import FileChangedError, Inputs
from tailrace.connectors.filesystem.source.tracking.position import Position, file_name
from tailrace.connectors.filesystem.source.tracking.rotation import Rotation
from tailrace.connectors.formats.arrays import as_mask
from tailrace.connectors.formats.errors import Decoded
from tailrace.connectors.formats.values import ParseOptions, read_values

logger = logging.getLogger(__name__)
WorkT = TypeVar("WorkT")
NO_LIMIT = sys.maxsize, 0


@dataclass(eq=False)
class Part(ABC):
    """Consecutive records of one file, which have been read but not decoded."""

    inputs: Inputs
    name: str
    records: pa.Array | pa.RecordBatch

    @property
    @abstractmethod
    def kind(self) -> Hashable:
        """Equal for parts whose records can be decoded in one call."""

    @abstractmethod
    def decode(self, parts: Sequence[Self], columns: Sequence[str]) -> Decoded:
        """Decode parts of this one's kind. Columns that their files lack are left out."""

    @abstractmethod
    def describe(self, wanted: Indices) -> tuple[pa.Array, pa.Array]:
        """The positions and the raw text of some of its records."""


@dataclass(frozen=True)
class PartDecoder:
    """Decodes parts of many files as one chunk, and still knows which file each row came from.

    All the readers of a table have an equal one, so that the engine gathers their parts.
    """

    inputs: Inputs
    columns: tuple[str, ...]
    metadata: tuple[str, ...]

    def __call__(self, parts: Sequence[Part]) -> Chunk:
        kinds: dict[Hashable, list[int]] = {}
        for place, part in enumerate(parts):
            kinds.setdefault(part.kind, []).append(place)
        bounds = _bounds_of(parts)
        groups = [self._decode([parts[place] for place in places]) for places in kinds.values()]
        decoded = groups[0] if len(groups) == 1 else _merged(groups, list(kinds.values()), bounds)
        firsts = np.searchsorted(decoded.records, bounds)

        def describe(wanted: Indices) -> tuple[pa.Array, pa.Array]:
            records = decoded.records[wanted]
            owners = np.searchsorted(bounds, records, side="right") - 1
            starts = np.flatnonzero(np.diff(owners, prepend=-1))
            runs = zip(owners[starts], np.split(records, starts[1:]), strict=False)
            found = [parts[owner].describe(run - bounds[owner]) for owner, run in runs]
            places, texts = zip(*found or [(pa.array([], pa.string()),) * 2], strict=True)
            raw = pa.concat_arrays(texts)
            if decoded.texts is not None:
                raw = pc.coalesce(decoded.texts.take(wanted), raw)
            return pa.concat_arrays(places), raw

        row_records = decoded.changes.row_records if decoded.changes else None
        counts = np.diff(firsts).tolist()
        chunk = Chunk(decoded.batch, describe, decoded.problems, row_records, part_counts=counts)
        return decoded.changes.added_to(chunk) if decoded.changes else chunk

    def skipped(self, count: int) -> Chunk:
        """Records that no query wants. They count as read, and give no row."""
        fields = [*map(self.inputs.schema.field, self.columns)]
        schema = pa.schema([*fields, *(pa.field(key, pa.string()) for key in self.metadata)])
        no_rows = batch_of([pa.nulls(0, kind) for kind in schema.types], schema, 0)
        return Chunk(
            no_rows,
            lambda wanted: (pa.nulls(len(wanted), pa.string()),) * 2,
            row_records=RowRecords(np.zeros(0, np.int64), count),
        )

    def _decode(self, parts: Sequence[Part]) -> Decoded:
        """Rows of one kind, with their folders' values, their metadata and any weight."""
        with self.inputs.naming_format_errors(parts[0].name):
            decoded = parts[0].decode(parts, self.columns)
        files, changes = _Origins(parts, decoded), decoded.changes
        schema = pa.schema([self.inputs.schema.field(name) for name in self.columns])
        rows = batch_of([files.column(field) for field in schema], schema, len(decoded.batch))
        for key in self.metadata:
            if changes and key in changes.metadata:
                rows = rows.append_column(key, changes.metadata[key])
            else:
                rows = rows.append_column(key, files.metadata(key))
        if changes:
            rows = rows.append_column(WEIGHT, changes.weights)
        return Decoded(rows, decoded.problems, decoded.records, changes, texts=decoded.texts)


class _Origins:
    """What decoded rows take from the names of their files."""

    def __init__(self, parts: Sequence[Part], decoded: Decoded) -> None:
        self._parts, self._decoded, self._inputs = parts, decoded, parts[0].inputs

    def column(self, field: pa.Field) -> pa.Array:
        stored = self._decoded.batch
        values = stored[field.name] if field.name in stored.schema.names else None
        if values is not None and not values.null_count:
            return values
        written = [self._inputs.folder_texts(part.name).get(field.name) for part in self._parts]
        if values is None:
            return self._folder_values(field, written).take(self._owners())
        if written.count(None) == len(written):
            return values
        owners = self._owners()
        needed = set(np.unique(owners[as_mask(values.is_null())]).tolist())
        written = [text if place in needed else None for place, text in enumerate(written)]
        return pc.coalesce(values, self._folder_values(field, written).take(owners))

    def metadata(self, key: str) -> pa.Array:
        urls = [self._inputs.url_of(part.name) for part in self._parts]
        values = [url.rpartition("/")[2] for url in urls] if key == "file.name" else urls
        return pa.array(values, pa.string()).take(self._owners())

    def _folder_values(self, field: pa.Field, written: Sequence[str | None]) -> pa.Array:
        values, errors = folder_values(field, written)
        if errors is not None and errors.null_count < len(errors):
            first = int(as_mask(errors.is_valid()).argmax())
            url = self._inputs.url_of(self._parts[first].name)
            raise TailraceError(f"Cannot read the name of a folder of {url}: {errors[first]}.")
        return values

    def _owners(self) -> Indices:
        """For each row, the number of its part."""
        firsts = np.searchsorted(self._decoded.records_of_rows(), _bounds_of(self._parts))
        return np.repeat(np.arange(len(self._parts)), np.diff(firsts))


def folder_values(
    field: pa.Field, written: Sequence[str | None]
) -> tuple[pa.Array, pa.Array | None]:
    """A column's values from the names of folders, and why any of them cannot be read."""
    texts = written if field.type == pa.string() else [text or None for text in written]
    return read_values(pa.array(texts, pa.string()), field.type, field.name, ParseOptions())


def _bounds_of(parts: Sequence[Part]) -> Indices:
    return np.cumsum([0, *(len(part.records) for part in parts)])


def _merged(
    groups: Sequence[Decoded], members: Sequence[Sequence[int]], bounds: Indices
) -> Decoded:
    """Put the results for several kinds back in the order of their parts, which hold no changes."""
    group_of_part = np.empty(len(bounds) - 1, np.int64)
    for number, parts in enumerate(members):
        group_of_part[parts] = number
    group_of_record = np.repeat(group_of_part, np.diff(bounds))
    origins = np.split(
        np.argsort(group_of_record, kind="stable"), np.cumsum(np.bincount(group_of_record))[:-1]
    )
    places = np.concatenate([o[group.records] for group, o in zip(groups, origins, strict=True)])
    order = np.argsort(places, kind="stable")
    is_bad = np.zeros(len(places), np.bool_)
    starts = np.cumsum([0, *(len(group.records) for group in groups)])
    for group, start in zip(groups, starts, strict=False):
        if group.problems:
            is_bad[start + group.problems.records] = True
    batch = pa.concat_batches([group.batch for group in groups])
    if batch.num_columns:
        batch = batch.take(np.argsort(places[~is_bad], kind="stable"))
    problems = texts = None
    if is_bad.any():
        details = pa.concat_arrays([group.problems.details for group in groups if group.problems])
        details = details.take(np.argsort(places[is_bad], kind="stable"))
        problems = Problems(np.flatnonzero(is_bad[order]), details)
    if any(group.texts is not None for group in groups):
        each = [
            pa.nulls(len(g.records), pa.string()) if g.texts is None else g.texts for g in groups
        ]
        texts = pa.concat_arrays(each).take(order)
    return Decoded(batch, problems, places[order], texts=texts)


class FileReader(FetchingReader, Generic[WorkT]):
    """The base of the reader of each format. It keeps the position, and follows a rotated file."""

    def __init__(
        self, inputs: Inputs, split: Split, columns: Sequence[str], metadata: Sequence[str]
    ) -> None:
        self._inputs = inputs
        self._split_id, self._origin = split.id, file_name(split)
        self._position = Position.of(split)
        self._name = inputs.dormancy.name_of(split, self._position)
        self._is_over = False
        """Its file was rotated, and nothing more can come."""
        self._columns = list(columns)
        self._decode = PartDecoder(inputs, tuple(columns), tuple(metadata))
        self._status: Status | None = None
        """As last seen. None if the file is gone."""
        self._work: WorkT | None = inputs.closed_readers.take(self._cache_key)
        """What is open or read ahead. It is cached for a reader that reopens at this position."""
        self._stop: Position | None = None
        """In a backfill: how far the pipeline had read, in the file as it was then."""
        self._is_stop_final = False
        self._limit: tuple[int, int] | None = None
        """The offset and count that stand for the stop in the present file, once they are known."""

    def poll(self, max_records: int) -> Chunk | NoRows:
        while True:
            polled = super().poll(max_records)
            if isinstance(polled, NoRows) or polled.record_count:  # Blank lines are no records.
                return polled

    def position(self) -> bytes:
        return self._position.to_bytes()

    def stop_at(self, end: Split) -> None:
        self._stop, self._is_stop_final, self._limit = Position.of(end), end.finished, None

    def close(self) -> None:
        if self._work is not None:
            self._inputs.closed_readers.put(self._cache_key, self._work)
            self._work = None

    @property
    def _cache_key(self) -> Hashable:
        return self._name, self._position

    def _is_at_stop(self) -> bool:
        """Whether a backfill has read all that it may."""
        position, stop = self._position, self._stop
        if stop is None or not stop.started:
            return stop is not None
        place = position.offset, position.count
        if (*place, position.checksum) == (stop.offset, stop.count, stop.checksum):
            return True
        return self._limit is not None and position.started and place >= self._limit

    def _stopped(self) -> NoRows:
        position, stop = self._position, self._stop
        assert stop is not None
        if self._is_stop_final:
            self._work = None
            if (position.offset, position.checksum) == (stop.offset, stop.checksum):
                # What the pipeline learnt at the end spares the lister from reading the file.
                self._position = position._replace(
                    drained=position.drained or stop.drained,
                    caught_up=stop.caught_up,
                    stamp=stop.stamp if stop.caught_up else position.stamp,
                )
        return NoRows.ENDED

    def _find_limit(self, status: Status) -> bool:
        """Place a new stop in the present file. Returns False if there was none to place."""
        position, stop = self._position, self._stop
        if stop is None or self._limit is not None:
            return False
        if position.end is not None and stop.offset >= position.end:
            self._limit = NO_LIMIT
        elif self._inputs.holds(self._name, status, stop, position):
            self._limit = self._limit_of(stop)
        else:
            self._limit = self._limit_after_edit(stop, status)
        return True

    def _limit_of(self, stop: Position) -> tuple[int, int]:
        return stop.offset, stop.count

    def _limit_after_edit(self, stop: Position, status: Status) -> tuple[int, int]:
        """The limit in a file that has changed since it was read."""
        return NO_LIMIT if self._was_read_whole(stop) else self._limit_of(stop)

    def _was_read_whole(self, stop: Position) -> bool:
        return self._is_stop_final or stop.drained or stop.caught_up

    def _status_to_read(self) -> Status | NoRows:
        """The file's verified status, or why there is nothing to read now."""
        if self._is_past_end():
            return NoRows.ENDED
        status = None if self._is_still_caught_up() else self._verified_status()
        return self._no_more_for_now() if status is None else status

    def _verified_status(self) -> Status | None:
        """The file's status, once what was read is known to be unchanged.

        Returns None if the file is gone, and no row is lost with it.
        """
        inputs = self._inputs
        status = self._status = self._located_status()
        position = self._position
        if status is None:
            if self._misses_rows():
                raise inputs.vanished(self._name)
            if not position.drained:
                logger.warning("%s was removed before it was read.", inputs.url_of(self._name))
            self._position = position.given_up()
        elif not status.unchanged_since(position.stamp):
            try:
                verified = inputs.verify(self._name, status, position, may_defer=True)
            except FileChangedError:
                if not self._follow():
                    raise
                return self._verified_status()
            if (position.drained or position.caught_up) and status.size > position.offset > 0:
                inputs.dormancy.note_growth(self._name)
            stamp = status.stamp if verified else position.stamp
            self._position = position._replace(stamp=stamp, file_id=status.file_id, caught_up=False)
        return status

    def _misses_rows(self) -> bool:
        """Whether rows are lost, now that the file is gone."""
        position = self._position
        if self._stop is None:
            return not (position.drained or position.is_untouched)
        is_known_gap = position.stamp == GONE
        return not (position.drained and (is_known_gap or position.offset >= self._stop.offset))

    def _located_status(self) -> Status | None:
        """The file's status, after following a rotation. Other changes are left to `verify`."""
        if self._is_over:
            return None
        position, status = self._position, self._inputs.files.status(self._name)
        if status is not None and (
            position.has_read_head or status.unchanged_since(position.stamp)
        ):
            return status
        rotation = Rotation(self._inputs)
        if status is not None and rotation.has_head(self._name, status, position):
            return status
        return self._located_status() if self._follow() else status

    def _follow(self) -> bool:
        """Go on in the file that this one was rotated to. False if it was not rotated."""
        rotation, position = Rotation(self._inputs), self._position
        if not rotation.applies_to(self._origin):
            return False
        names, key = self._inputs.dormancy.rotated_names, (self._split_id, position.head_checksum)
        names.pop(key, None)
        successor = rotation.find(self._origin, position, [self._name])
        if successor is None:
            self._is_over = rotation.is_replaceable(self._origin, position)
            return self._is_over
        self._work, self._position = None, position._replace(rotated=True, caught_up=False)
        if rotation.ends_before(*successor, position.offset):
            self._is_over, self._position = True, self._position._replace(drained=True)
        else:
            self._name = names[key] = successor.name
            self._position = self._position._replace(stamp=successor.status.stamp)
            self._inputs.discard_old_line_counts(*successor)
        return True

    def _undecoded(self, part: Part, byte_count: int, *, is_last: bool) -> Undecoded[Part]:
        """Wrap a part for the engine. `is_last` says that no whole record followed it."""
        # A quiet file is polled once more instead, so that its reader is closed at once.
        may_grow = is_last and self._position.end is None and self._waits_for_more
        caught_up = may_grow and not self._is_quiet()
        return Undecoded(part, len(part.records), byte_count, self._decode, caught_up)

    @property
    def _waits_for_more(self) -> bool:
        return self._inputs.options.watch and self._stop is None

    def _is_past_end(self) -> bool:
        position = self._position
        return position.started and position.end is not None and position.offset >= position.end

    def _is_still_caught_up(self) -> bool:
        if not (self._position.caught_up and self._waits_for_more):
            return False
        status = self._status = self._inputs.files.recent_status(self._name)
        if status is None:
            return self._position.drained and self._position.stamp == GONE
        return status.unchanged_since(self._position.stamp)

    def _reach_end(self, *, drained: bool) -> NoRows:
        self._position = self._position._replace(drained=drained, caught_up=True)
        return self._no_more_for_now()

    def _no_more_for_now(self) -> NoRows:
        if self._is_over or not self._waits_for_more:
            return NoRows.ENDED
        return NoRows.DORMANT if self._is_quiet() else NoRows.CAUGHT_UP

    def _is_quiet(self) -> bool:
        if (status := self._status) is None:
            return True
        is_verified = status.unchanged_since(self._position.stamp)
        return is_verified and self._inputs.dormancy.is_quiet(self._name, status)
