"""Reads some row groups of a Parquet file."""

import contextlib
import sys
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import (
    Chunk,
    Indices,
    NoRows,
    RowFilter,
    Split,
    TailraceError,
    Undecoded,
    batch_of,
)
from tailrace.connectors.filesystem.content import RawFile
from tailrace.connectors.filesystem.listing import Status
from tailrace.connectors.filesystem.source.readers.base import FileReader, Part, folder_values
from tailrace.connectors.filesystem.source.tracking.inputs import Inputs
from tailrace.connectors.filesystem.source.tracking.missing_columns import (
    column_paths,
    refuse_unseen,
)
from tailrace.connectors.filesystem.source.tracking.parquet_checksum import (
    ALL_COLUMNS,
    column_mask,
    first_byte,
)
from tailrace.connectors.formats.arrays import concat_text, holds_type
from tailrace.connectors.formats.errors import Decoded
from tailrace.connectors.formats.sampling import SAMPLED, has_mark
from tailrace.connectors.formats.values import decode_rows, fold, locate, rows_as_text

_MAGIC = b"PAR1"
_BATCH_BYTES = 16 << 20
_MAX_EXPANDED_BYTES = 64 << 20
_MAX_BATCH_ROWS = 131_072
_OPEN_FILE_BYTES = 32 << 10
_NO_ROWS = batch_of([], pa.schema([]), 0)


class ParquetFile:
    """A Parquet file's schema and row groups. A small file is held in memory."""

    def __init__(self, inputs: Inputs, name: str, status: Status) -> None:
        self._inputs, self._name, self._size = inputs, name, status.size
        content = inputs.content(name, status)
        self._content = content.read(0, status.size) if content.is_held else None
        with self._naming_damage():
            self._file = self._open(buffer_size=1 << 20 if inputs.files.is_local else 8 << 20)
            self.schema: pa.Schema = self._file.schema_arrow
        metadata = self._file.metadata
        self._groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        self.group_starts = np.maximum.accumulate(
            np.array([first_byte(group.column(0)) for group in self._groups], np.int64)
        )
        self._first_rows = np.cumsum([0, *(group.num_rows for group in self._groups)])

    @property
    def held_bytes(self) -> int:
        """About how much memory it holds besides the rows that it has returned."""
        return len(self._content or b"") + _OPEN_FILE_BYTES

    def first_row_from(self, offset: int | None) -> int:
        """The first row of the first group that starts at `offset` or later."""
        group = -1 if offset is None else np.searchsorted(self.group_starts, offset)
        return int(self._first_rows[group])

    def group_at(self, row: int) -> tuple[int, int]:
        """The number of a row's group, and the first row after that group."""
        number = int(np.searchsorted(self._first_rows, row, side="right")) - 1
        return number, int(self._first_rows[number + 1])

    def bounds(self, number: int, column: pa.Field) -> tuple[Any, Any] | None:
        """A group's least and greatest value of a column, if it has them in the declared type."""
        if (place := self._places.get(fold(column.name))) is None:
            return None
        group, kind = (
            self._groups[number],
            self.schema.field(self._file.schema.column(place).path).type,
        )
        statistics = group.column(place).statistics
        if statistics is None or not _keeps_values(kind, column.type):
            return None
        if statistics.has_null_count and statistics.null_count == group.num_rows:
            return None, None
        if not statistics.has_min_max:
            return None
        try:
            least, most = pa.array([statistics.min, statistics.max], column.type).to_pylist()
        except (ValueError, TypeError, OverflowError):  # Such as cut text, or a year past 9999.
            return None
        return least, most

    @cached_property
    def _places(self) -> dict[str, int]:
        """Of each column that is not nested, and whose name is like no other's."""
        stored, names = self._file.schema, Counter(map(fold, self.schema.names))
        leaves = [stored.column(place) for place in range(len(stored))]
        flat = ((fold(each.path), n) for n, each in enumerate(leaves) if each.path == each.name)
        return {name: place for name, place in flat if names[name] == 1}

    def stored_names(self, declared: Sequence[str]) -> dict[str, str]:
        """The file's name for each of these columns, but for those that it need not have."""
        optional = frozenset(self._inputs.optional_columns(self._name))
        key = self._schema_key, optional, tuple(declared)
        found = self._inputs.stored_names.take(key) or self._find_names(declared, optional)
        self._inputs.stored_names.put(key, found)
        return found

    @cached_property
    def _schema_key(self) -> bytes:
        return bytes(self.schema.serialize())

    def _find_names(self, declared: Sequence[str], optional: Set[str]) -> dict[str, str]:
        inputs, names = self._inputs, self.schema.names
        stored = set(map(fold, names))
        missing = [each for each in declared if fold(each) not in stored and each not in optional]
        paths = column_paths(self.schema)
        held, holders = set(map(fold, paths)), set(map(fold, paths.values())) - {""}
        # Inference has taken its members from the files, so none of them can be misspelt.
        written = (f for f in map(inputs.schema.field, declared) if not has_mark(f, SAMPLED))
        for path, holder in column_paths(written).items() if holders else ():
            if fold(holder) in holders and fold(path) not in held:
                missing.append(path)
        with inputs.naming_format_errors(self._name):
            inputs.missing_columns.check(missing, list(paths), self._names_in)
            return {each: names[locate(each, names)] for each in declared if fold(each) in stored}

    def column_mask(self, names: Sequence[str]) -> int:
        """The columns that a checksum must cover if these are read."""
        if self._content is not None:
            return ALL_COLUMNS
        stored = self._file.schema
        return column_mask(n for n in range(len(stored)) if _is_in(stored.column(n).path, names))

    def _names_in(self, name: str, status: Status) -> list[str]:
        return list(column_paths(ParquetFile(self._inputs, name, status).schema))

    def batches(self, names: Sequence[str], row: int) -> Iterator[pa.RecordBatch]:
        """These columns, from this row to the end of the file."""
        first_group, _ = self.group_at(row)
        unwanted = row - int(self._first_rows[first_group])
        for number in range(first_group, len(self._groups)):
            with self._naming_damage():
                batch_rows = self._batch_rows(number, names)
                for batch in self._file.iter_batches(batch_rows, [number], names, False):
                    if unwanted < batch.num_rows:
                        yield batch.select(names).slice(unwanted)
                    unwanted = max(unwanted - batch.num_rows, 0)

    def _open(self, **options: Any) -> Any:
        from pyarrow import parquet

        return parquet.ParquetFile(
            RawFile(self._inputs.files, self._name, self._size)
            if self._content is None
            else pa.BufferReader(self._content),
            pre_buffer=False,
            page_checksum_verification=True,
            # Nanoseconds, the default, would wrap outside the years 1677 to 2262.
            coerce_int96_timestamp_unit="us",
            **options,
        )

    def _batch_rows(self, number: int, names: Sequence[str]) -> int:
        """How many rows to read at a time, judged by their size once they are decoded.

        The stored size says little: a few bytes can repeat a long value in every row.
        """
        group = self._groups[number]
        rows = min(_BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1), _MAX_BATCH_ROWS)
        is_flat = not any(kind.num_fields for kind in self.schema.types)
        if is_flat and group.num_rows * group.total_byte_size <= _MAX_EXPANDED_BYTES:
            return int(max(rows, 1))
        for chunk in map(group.column, range(group.num_columns)):
            path = chunk.path_in_schema
            if not _is_in(path, names):
                continue
            most, width = _MAX_EXPANDED_BYTES * group.num_rows // max(chunk.num_values, 1), 16
            is_coded = chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page
            if is_coded and most // max(chunk.total_uncompressed_size, 1) < min(
                rows, group.num_rows
            ):
                probe = self._open(
                    metadata=self._file.metadata, read_dictionary=[path], buffer_size=1 << 18
                )
                first = next(probe.iter_batches(1, [number], [path], False))
                width = max(width, *map(_longest_in_dictionary, first.columns))
            rows = min(rows, most // width)
        return int(max(rows, 1))

    @contextlib.contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            url = self._inputs.url_of(self._name)
            raise TailraceError(f"Cannot read {url} as Parquet: {str(error).strip()}") from error


class Cursor:
    """Reads some columns of a Parquet file by row number. Asking for rows in order is cheap."""

    def __init__(self, file: ParquetFile, declared: Sequence[str]) -> None:
        self.file = file
        stored_names = file.stored_names(declared)
        self.held = list(stored_names)
        self._names = list(stored_names.values())
        self._batches: Iterator[pa.RecordBatch] | None = None
        self._batch = _NO_ROWS
        self._batch_row = 0

    @cached_property
    def column_mask(self) -> int:
        return self.file.column_mask(self._names)

    def release(self) -> None:
        """Let go of what is read ahead, since the next rows that are wanted come later."""
        self._batches = None

    def rows(self, row: int, limit: int) -> pa.RecordBatch:
        """At least one row from `row` on, and at most `limit`."""
        if not self._names:
            return batch_of([], pa.schema([]), limit)
        if self._batches is None or not 0 <= row - self._batch_row <= 4 * _MAX_BATCH_ROWS:
            self._batches = self.file.batches(self._names, row)
            self._batch, self._batch_row = next(self._batches), row
        while row >= self._batch_row + self._batch.num_rows:
            self._batch_row += self._batch.num_rows
            self._batch = next(self._batches)
        return self._batch.slice(row - self._batch_row, limit)


@dataclass(eq=False)
class ParquetPart(Part):
    """Rows of a Parquet file, in the types that it stores."""

    held: Sequence[str]
    """The table's name for each of their columns."""
    whole_rows: Cursor
    first_row: int

    @property
    def kind(self) -> Hashable:
        types = self.records.schema.types
        # Joining dictionaries can overflow their indices.
        return self if any(map(_is_coded, types)) else (*self.held, *types)

    def decode(self, parts: Sequence[Self], columns: Sequence[str]) -> Decoded:
        schema = pa.schema([self.inputs.schema.field(name) for name in self.held])
        stored = self.records
        if parts[1:]:
            pieces = zip(*(part.records.columns for part in parts), strict=True)
            row_count = sum(len(part.records) for part in parts)
            nullable = pa.schema(zip(self.held, stored.schema.types, strict=True))
            stored = batch_of(list(map(pa.concat_arrays, pieces)), nullable, row_count)
        return decode_rows(stored, schema, replace(self.inputs.options.parsing, omits_members=True))

    def describe(self, wanted: Indices) -> tuple[pa.Array, pa.Array]:
        row, count = self.first_row, len(self.records)
        pieces = [self.whole_rows.rows(row, count)]
        while (found := sum(map(len, pieces))) < count:
            pieces.append(self.whole_rows.rows(row + found, count - found))
        numbers = pa.array(wanted + row + 1).cast(pa.string())
        places = concat_text(f"{self.inputs.url_of(self.name)} row ", numbers)
        return places, rows_as_text(pa.concat_batches(pieces).take(wanted))


class ParquetReader(FileReader[tuple[Cursor, Cursor]]):
    """Reads the row groups that start in a byte range of a Parquet file.

    One cursor is for the columns that are read, and one for the whole of a rejected row.
    """

    def __init__(
        self,
        inputs: Inputs,
        split: Split,
        columns: Sequence[str],
        metadata: Sequence[str],
        wanted: RowFilter | None = None,
    ) -> None:
        super().__init__(inputs, split, columns, metadata)
        self._wanted = wanted

    @property
    def _cache_key(self) -> Hashable:
        return self._name, self._position, *self._columns

    def fetch(self, max_records: int) -> Undecoded[Part] | Chunk | NoRows:
        if (allowed := self._rows_before_stop()) <= 0:
            return NoRows.ENDED
        if self._position.drained or not self._open():
            self._work = None
            return NoRows.ENDED
        assert self._work is not None
        (cursor, whole_rows), position = self._work, self._position
        row = cursor.file.first_row_from(position.begin) + position.count
        left = cursor.file.first_row_from(position.end) - row
        if left <= 0:
            self._position, self._work = position._replace(drained=True), None
            return NoRows.ENDED
        if count := min(self._unwanted_rows(cursor.file, row), max_records, left, allowed):
            self._position = position._replace(count=position.count + count, drained=count == left)
            cursor.release()
            return self._decode.skipped(count)
        stored = cursor.rows(row, min(max_records, left, allowed))
        count = stored.num_rows
        self._position = position._replace(count=position.count + count, drained=count == left)
        part = ParquetPart(self._inputs, self._name, stored, cursor.held, whole_rows, row)
        return self._undecoded(
            part, stored.get_total_buffer_size() + cursor.file.held_bytes, is_last=False
        )

    def _unwanted_rows(self, file: ParquetFile, row: int) -> int:
        """The rows from here to the end of their group, if none of that group can be wanted."""
        if self._wanted is None:
            return 0
        inputs, (number, end) = self._inputs, file.group_at(row)
        in_folders = inputs.folder_texts(self._name)

        def bounds_of(name: str) -> tuple[Any, Any] | None:
            column = inputs.schema.field(name)
            if name not in in_folders:
                return file.bounds(number, column)
            if fold(name) in map(fold, file.schema.names):  # The folder stands in for its NULLs.
                return None
            values, errors = folder_values(column, [in_folders[name]])
            return (
                None if errors is not None and not errors.null_count else (values[0].as_py(),) * 2
            )

        return 0 if self._wanted.may_hold(bounds_of) else end - row

    def _rows_before_stop(self) -> int:
        """How many more rows a backfill may read, whether or not the file has changed."""
        stop = self._stop
        if stop is None or (stop.started and (stop.drained or self._is_stop_final)):
            return sys.maxsize
        return stop.count - self._position.count

    def _open(self) -> bool:
        """Open and verify the file. Returns False if there is nothing to read."""
        inputs = self._inputs
        if self._work is not None and not inputs.files.is_local:
            status = inputs.files.recent_status(self._name)
            if status is not None and status.unchanged_since(self._position.stamp):
                return True
        status = self._verified_status()
        if status is None or not status.size:
            return False
        if self._work is None:
            file = ParquetFile(inputs, self._name, status)
            with inputs.naming_format_errors(self._name):
                refuse_unseen(file.schema, inputs.schema, self._columns)
            self._work = Cursor(file, self._columns), Cursor(file, inputs.schema.names)
        self._cover(self._work[0].column_mask, status)
        return True

    def _cover(self, columns: int, status: Status) -> None:
        """Have the position's checksum cover these columns of the whole range."""
        position = self._position
        if not position.started:
            end = min(position.end or status.size, status.size)
            position = position._replace(start=min(position.begin, end), offset=end, started=True)
        elif position.columns in (ALL_COLUMNS, position.columns | columns):
            return
        else:  # An edit has the pipeline read more columns.
            self._inputs.verify(self._name, status, position, may_defer=False)
            columns |= position.columns
        checksum = self._inputs.checksum(
            self._name, status, position.start, position.offset, columns
        )
        self._position = position._replace(checksum=checksum, columns=columns)


def is_being_written(inputs: Inputs, name: str, status: Status) -> bool:
    """Whether the file starts as Parquet does, but lacks the footer that is written last."""
    start = inputs.files.read(name, 0, min(status.size, len(_MAGIC)))
    if status.size < 3 * len(_MAGIC):
        return _MAGIC.startswith(start)
    end = inputs.files.read(name, status.size - len(_MAGIC), len(_MAGIC))
    return start == _MAGIC and end != _MAGIC


def _keeps_values(stored: pa.DataType, declared: pa.DataType) -> bool:
    """Whether a stored value is read as the same Python value, if it can be read at all."""
    if pa.types.is_dictionary(stored):
        stored = stored.value_type
    if pa.types.is_timestamp(stored) and pa.types.is_timestamp(declared):
        return stored.unit != "ns" and bool(stored.tz) == bool(declared.tz)
    if pa.types.is_decimal(stored) and pa.types.is_decimal(declared):
        return bool(stored.scale <= declared.scale)
    if declared == pa.string():
        return stored in (pa.string(), pa.large_string(), pa.string_view())
    return bool(stored == declared or all(map(pa.types.is_integer, (stored, declared))))


@lru_cache(256)
def _is_coded(kind: pa.DataType) -> bool:
    return holds_type(kind, pa.types.is_dictionary)


def _longest_in_dictionary(values: pa.Array) -> int:
    if pa.types.is_dictionary(values.type):
        return pc.max(pc.binary_length(values.dictionary)).as_py() or 0
    if pa.types.is_struct(values.type):
        return max(map(_longest_in_dictionary, values.flatten()), default=0)
    return _longest_in_dictionary(values.values) if pa.types.is_nested(values.type) else 0


def _is_in(path: str, names: Sequence[str]) -> bool:
    """Whether a leaf column is a part of one of these columns."""
    return any(f"{path}.".startswith(f"{name}.") for name in names)
