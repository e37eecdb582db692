"""What the readers and the lister of one table share: its files, and what is known of each."""

import contextlib
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Generic, TypeVar
from urllib.parse import unquote

import pyarrow as pa

from tailrace.connectors import REBUILD, OptionError, RetryableError, Table, TailraceError
from tailrace.connectors.filesystem.content import Content, StreamContent, codec_of
from tailrace.connectors.filesystem.files import FileSet
from tailrace.connectors.filesystem.listing import Status
from tailrace.connectors.filesystem.source.options import FileSourceOptions, Format
from tailrace.connectors.filesystem.source.tracking.dormancy import Dormancy
from tailrace.connectors.filesystem.source.tracking.missing_columns import (
    MissingColumns,
    column_paths,
)
from tailrace.connectors.filesystem.source.tracking.parquet_checksum import (
    ALL_COLUMNS,
    checksum_of_columns,
)
from tailrace.connectors.filesystem.source.tracking.position import Position
from tailrace.connectors.filesystem.source.tracking.rotated_names import RotatedFiles, unstamped
from tailrace.connectors.formats.avro import require_avro
from tailrace.connectors.formats.csv import CsvLayout, csv_layout, header_row
from tailrace.connectors.formats.debezium import DebeziumDecoder
from tailrace.connectors.formats.errors import FormatError
from tailrace.connectors.formats.json import Decoder, JsonDecoder, UnstructuredDecoder, json_layout
from tailrace.connectors.formats.layout import SAMPLE_BYTES, Layout, count_lines
from tailrace.connectors.formats.raw import RAW_TYPES, RawLines
from tailrace.connectors.formats.sampling import SPARSE, has_mark
from tailrace.connectors.formats.values import fold

_ALWAYS_VERIFIED_BYTES = 256 << 10
# A stream has to be decoded from its start whenever it grows, which costs as much as a check.
_ALWAYS_VERIFIED_STREAM_BYTES = 16 << 20
_SHARE_OF_TIME = 0.005
_LANDMARK_BYTES = 4096

ValueT = TypeVar("ValueT")
Partition = dict[str, str | None]
"""The keys and values of the Hive-style folders above a file, such as day=2024-03-04/."""

METADATA_TYPES = dict.fromkeys(("path", "file.path", "file.name"), pa.string())

_FORMAT_BY_EXTENSION: dict[str, Format] = {
    "json": "json",
    "jsonl": "json",
    "ndjson": "json",
    "csv": "csv",
    "tsv": "csv",
    "parquet": "parquet",
    "avro": "avro",
}
_NULL_WORDS = ("__HIVE_DEFAULT_PARTITION__", "NULL")
_BLANK_BYTES_IGNORED = 4096


@dataclass(frozen=True)
class _Check:
    next_due: float
    end: int
    landmark: bytes
    """The last bytes that it covered."""


class VerificationSchedule:
    """Spaces out the full checks of large files, so that together they take 0.5% of the time.

    In between, a few bytes are compared. They show at once that a file was replaced, or that its
    records have moved, which is when reading on would give wrong rows.
    """

    def __init__(self) -> None:
        self._checks: dict[Hashable, _Check] = {}

    def can_wait(self, key: Hashable, content: Content) -> bool:
        """Whether the full check of a range may be put off."""
        check = self._checks.get(key)
        if check is None or time.monotonic() >= check.next_due:
            return False
        return _landmark(content, check.end) == check.landmark

    def note(self, key: Hashable, content: Content, start: int, end: int, seconds: float) -> None:
        """Record that a full check of a range has passed, and how long it took."""
        always = _ALWAYS_VERIFIED_BYTES if content.is_seekable else _ALWAYS_VERIFIED_STREAM_BYTES
        if end - start > always:
            now = time.monotonic()
            waiting = {k: c for k, c in self._checks.items() if c.next_due > now and k != key}
            pause = seconds * (len(waiting) + 1) / _SHARE_OF_TIME
            self._checks = waiting | {key: _Check(now + pause, end, _landmark(content, end))}


def _landmark(content: Content, end: int) -> bytes:
    return content.read(end - _LANDMARK_BYTES, _LANDMARK_BYTES) if content.is_seekable else b""


class FileChangedError(TailraceError):
    """A file no longer holds what was read of it."""


class _RereadError(FileChangedError, RetryableError):
    """Makes the pipeline restart, and then the lister drops the file's splits."""


class Cache(Generic[ValueT]):
    """A thread-safe cache of the last few values put in. Taking a value removes it."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._values: OrderedDict[Hashable, ValueT] = OrderedDict()
        self._lock = threading.Lock()

    def put(self, key: Hashable, value: ValueT) -> None:
        with self._lock:
            self._values[key] = value
            if len(self._values) > self._capacity:
                self._values.popitem(last=False)

    def take(self, key: Hashable) -> ValueT | None:
        with self._lock:
            return self._values.pop(key, None)


class Inputs:
    """The files of one table, with their formats, layouts and checksums."""

    def __init__(self, options: FileSourceOptions, table: Table) -> None:
        self.options = options
        self.schema = table.schema
        self.files = FileSet(table.resolve(options.path))
        self.rotated_files = RotatedFiles()
        self.dormancy = Dormancy(self.files, self.rotated_files)
        self.missing_columns = MissingColumns(
            self.files, column_paths(table.schema), allows_any=options.allow_missing_columns
        )
        self._special_decoder: Decoder | None = None
        if options.format == "debezium_json":
            self._special_decoder = DebeziumDecoder(table.schema, table.primary_key, options)
        elif options.json_unstructured:
            self._special_decoder = UnstructuredDecoder(table.schema)
        self._json_decoder = self._special_decoder or JsonDecoder(table.schema, options)
        # The only columns that some tables take from their files are those of their folders.
        lenient = options.model_copy(update={"allow_missing_columns": True})
        self._partition_decoder = JsonDecoder(table.schema, lenient)
        self.closed_readers: Cache[Any] = Cache(16)
        """What the readers that were closed last had open or had read ahead."""
        self.stored_names: Cache[dict[str, str]] = Cache(16)
        """The names that Parquet files of one schema have for some of the table's columns."""
        self._layouts: Cache[Layout] = Cache(1024)
        self._line_counts: dict[str, tuple[int, dict[int, int]]] = {}
        self._last_csv_layouts: dict[frozenset[str], CsvLayout] = {}
        self.require_avro = cache(require_avro)  # Searching for its libraries is slow.
        self._verifications = VerificationSchedule()
        self._folded_names = {name: fold(name) for name in table.schema.names}
        self._sparse_names = [each.name for each in table.schema if has_mark(each, SPARSE)]

    @property
    def may_be_parquet(self) -> bool:
        """Whether the options leave that open. No file is looked at."""
        by_name = _FORMAT_BY_EXTENSION.get(self.options.path.rpartition(".")[2].lower())
        return (self.options.format or by_name or "parquet") == "parquet"

    def format_of(self, name: str) -> Format:
        if self.options.json_unstructured:
            return "json"
        found = self.options.format or _FORMAT_BY_EXTENSION.get(
            unstamped(self.files.path_of(name)).rpartition(".")[2].lower()
        )
        if found is None:
            raise OptionError(
                "format",
                f"Cannot tell the format of {self.url_of(name)} from its extension. "
                "Set the option format to 'json', 'csv', 'parquet', 'avro' or 'raw_string'.",
            )
        return found

    def url_of(self, name: str) -> str:
        url = self.files.url_of(name)
        return url.encode(errors="surrogateescape").decode(errors="backslashreplace")

    def content(self, name: str, status: Status, *, may_be_unfinished: bool = False) -> Content:
        encoding = self.options.encoding
        if (codec_of(self.files.path_of(name)) or encoding) and status.size:
            if self.format_of(name) == "avro":
                encoding = None
            if self.format_of(name) != "parquet":
                may_be_unfinished |= self.options.watch
                return StreamContent(self.files, name, status.size, encoding, may_be_unfinished)
        return Content(self.files, name, status.size)

    def head(self, name: str, status: Status, length: int = SAMPLE_BYTES) -> tuple[bytes, bool]:
        """The first bytes of a file's content, and whether they are all of it."""
        head = self.content(name, status).read(0, length)
        return head, len(head) < length

    def is_final(self, content: Content) -> bool:
        """Whether the end of this content is the end of its last record."""
        return not self.options.watch or content.is_complete

    def layout(self, content: Content, status: Status) -> Layout | None:
        """How a text file is cut into records, or None if it has no header or record yet."""
        key = content.name, status.stamp
        layout = self._layouts.take(key) or self._find_layout(content.name, content)
        if layout is not None and status.unchanged_since(status.stamp):
            self._layouts.put(key, layout)
        return layout

    def _find_layout(self, name: str, content: Content) -> Layout | None:
        if self.options.format in RAW_TYPES:
            head = content.read(0, SAMPLE_BYTES)
            return RawLines(head, self.schema) if head else None
        find: Callable[..., Layout | None]
        if self.format_of(name) == "csv":
            find = partial(self._csv_layout, optional=frozenset(self.optional_columns(name)))
        else:
            decoder = self._partition_decoder if self.folder_texts(name) else self._json_decoder
            find = partial(json_layout, schema=self.schema, options=self.options, decoder=decoder)
        for length in (2 * SAMPLE_BYTES, self.options.max_record_size + 2 * SAMPLE_BYTES):
            head = content.read(0, length)
            at_end = len(head) < length
            with self.naming_format_errors(name):
                layout = find(head, at_end and self.is_final(content))
            if layout is not None or at_end:
                return layout
        raise TailraceError(f"Cannot read {self.url_of(name)}: it does not start with a CSV row.")

    def _csv_layout(self, head: bytes, final: bool, optional: frozenset[str]) -> Layout | None:
        check = partial(self.missing_columns.check, read=self._csv_names)
        last = self._last_csv_layouts.get(optional)
        if layout := last and last.for_another_file(head, final):
            return layout
        if layout := csv_layout(head, final, self.schema, self.options, optional, check):
            self._last_csv_layouts[optional] = layout
        return layout

    def _csv_names(self, name: str, status: Status) -> list[str]:
        """The names in the row of a file that is most like the table's header."""
        row = header_row(*self.head(name, status), self.schema.names, self.options)
        return row.names if row else []

    @contextlib.contextmanager
    def naming_format_errors(self, name: str) -> Iterator[None]:
        """Turn a FormatError into a TailraceError that names the file."""
        try:
            yield
        except FormatError as error:
            reason = str(error) if str(error).endswith((".", "?")) else f"{error}."
            raise TailraceError(f"Cannot read {self.url_of(name)}: {reason}") from None

    def lines_before(self, name: str, status: Status, offset: int, newline: bytes) -> int:
        """The number of lines before an offset, counted only when a bad row needs its line."""
        if not offset:
            return 0
        _, counts = self._line_counts.setdefault(name, (status.stamp, {0: 0}))
        nearest = max(known for known in list(counts) if known <= offset)
        pieces = self.content(name, status).pieces(nearest, offset)
        counts[offset] = counts[nearest] + sum(count_lines(piece, newline) for piece in pieces)
        return counts[offset]

    def discard_old_line_counts(self, name: str, status: Status) -> None:
        """Forget the line counts of an earlier file of this name. Called as a split starts."""
        if name in self._line_counts and self._line_counts[name][0] != status.stamp:
            del self._line_counts[name]

    def partition(self, name: str) -> Partition:
        """The file's Hive-style folders, among those in the `path` as written or below it."""
        # A row may be retracted from another folder than it came in. A raw table has one column.
        if self._special_decoder or self.options.format in RAW_TYPES:
            return {}
        if "=" not in name and "=" not in self.options.path:
            return {}
        written = {*self.options.path.split("/"), *name.split("/")}
        folders = self.files.path_of(name).split("/")[:-1]
        pairs = (folder.partition("=") for folder in folders if folder in written)
        return {
            unquote(key): None if value in _NULL_WORDS else unquote(value)
            for key, equals, value in pairs
            if key and equals
        }

    def folder_texts(self, name: str) -> Partition:
        """The file's partition, by the names of the table's columns."""
        texts = {fold(key): text for key, text in self.partition(name).items()}
        return {each: texts[key] for each, key in self._folded_names.items() if key in texts}

    def optional_columns(self, name: str) -> set[str]:
        """The columns that this file need not have."""
        return {*self.folder_texts(name), *self._sparse_names}

    def checksum(
        self, name: str, status: Status, start: int, end: int, columns: int = ALL_COLUMNS
    ) -> int:
        if status.content_tag is not None and self.format_of(name) == "parquet":
            return status.content_tag  # Fetching the columns that no query reads would be slow.
        if columns != ALL_COLUMNS:
            return checksum_of_columns(self.content(name, status), start, end, columns)
        return self.content(name, status).checksum(start, end)

    def _has_checksum(self, name: str, status: Status, position: Position) -> bool:
        found = self.checksum(name, status, position.start, position.offset, position.columns)
        return found == position.checksum

    def verify(self, name: str, status: Status, position: Position, *, may_defer: bool) -> bool:
        """Raise if what was read has changed. False if the check was put off.

        A large file that keeps growing is read again only now and then.
        """
        if not position.started or status.unchanged_since(position.stamp):
            return True
        content = self.content(name, status)
        is_parquet = self.format_of(name) == "parquet"
        if content.is_seekable and status.size < position.offset:
            raise self.changed(name, "has become shorter")
        if is_parquet and position.end is None and status.size != position.offset:
            raise self.changed(name, "has changed")
        if position.open_line and content.read(position.offset, 1) not in b"\r\n":
            raise self.changed(name, "has had its last line extended")
        key, started = (name, position.start), time.monotonic()
        if may_defer and self._verifications.can_wait(key, content):
            return False
        if not self._has_checksum(name, status, position):
            raise self.changed(name, "has changed")
        if may_defer:
            seconds = time.monotonic() - started
            self._verifications.note(key, content, position.start, position.offset, seconds)
        return True

    def holds(self, name: str, status: Status, position: Position, verified: Position) -> bool:
        """Whether a file still has what was read up to `position`.

        What a verified position in the same range covers is not read again.
        """
        if status.unchanged_since(position.stamp):
            return True
        if self.format_of(name) == "parquet":
            return self._has_checksum(name, status, position)
        start, so_far = position.start, 0
        if verified.started and verified.start == start and verified.offset <= position.offset:
            start, so_far = verified.offset, verified.checksum
        content = self.content(name, status)
        return content.checksum(start, position.offset, so_far) == position.checksum

    def has_grown(self, name: str, status: Status, position: Position) -> bool:
        """Whether more than blank space follows what was read."""
        if self.format_of(name) == "parquet":
            return False
        more = self.content(name, status).read(position.reached, _BLANK_BYTES_IGNORED)
        if self.options.format in RAW_TYPES:  # An empty line is a row.
            return bool(more)
        return bool(more.strip()) or len(more) == _BLANK_BYTES_IGNORED

    def changed(self, name: str, how: str) -> FileChangedError:
        """The error for a file whose bytes have changed since they were read."""
        return self._lost(
            f"The file {self.url_of(name)} {how} since it was read, so its rows could be lost or "
            "counted twice. Put back what it held",
            "read it again from its start",
        )

    def vanished(self, name: str) -> FileChangedError:
        """The error for a file that was deleted before it was read to its end."""
        return self._lost(
            f"The file {self.url_of(name)} is gone, but was not read to its end. Put it back",
            "skip the rest of it",
        )

    def renamed(self, name: str, new_name: str, *, can_resume: bool) -> TailraceError:
        """The error for a renamed file.

        It is retryable if the checkpoints can recognise the file.
        """
        event = f"The file {self.url_of(name)} was renamed to {self.url_of(new_name)}"
        if can_resume:
            return RetryableError(f"{event}, and is read under that name after a restart.")
        return TailraceError(
            f"{event} after it had grown, so its rows could be counted twice. Rename it back, and "
            "write files under a name that ends in '.tmp' until they are complete."
        )

    def _lost(self, message: str, effect: str) -> FileChangedError:
        if self.options.changed_files == "reread":
            return _RereadError(f"{message}, or let the restart {effect}.")
        message = f"{message}, or {REBUILD}."
        if self.options.format == "debezium_json":
            return FileChangedError(message)
        return FileChangedError(f"{message} Or set changed_files = 'reread' to {effect}.")
