"""Encoders turn batches into the bytes of one file or stream, on the calling thread."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc
from zlib_ng import gzip_ng

from tailrace.connectors import OptionError
from tailrace.connectors.formats import value_text
from tailrace.connectors.formats.arrays import bytes_of, holds_type

# Text is built a slice at a time: it can be several times the size of the batch.
SLICE_BYTES = 16 * 2**20
ROW_GROUP_BYTES = 32 * 2**20
# What a batch's column takes beyond its values, which matters when rows trickle in.
_ARRAY_OVERHEAD_BYTES = 512
_GZIP_LEVEL = 3

Piece = bytes | memoryview


class Encoder(ABC):
    """Encodes one file or stream: `begin()`, then `encode()` of each batch, then `end()`."""

    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema

    @classmethod
    def check(cls, schema: pa.Schema) -> None:
        """Raise OptionError if the format cannot hold these columns."""

    def begin(self) -> bytes:
        return b""

    @abstractmethod
    def encode(self, batch: pa.RecordBatch) -> Iterator[Piece]: ...

    def flush(self) -> bytes:
        """What is held back of the rows so far. Each call makes the file a little less compact."""
        return b""

    def end(self) -> bytes:
        return b""


class _LineEncoder(Encoder):
    def __init__(self, schema: pa.Schema, line_sql: str) -> None:
        super().__init__(schema)
        self._line_sql = line_sql

    def encode(self, batch: pa.RecordBatch) -> Iterator[Piece]:
        step = rows_per_slice(batch)
        for start in range(0, batch.num_rows, step):
            [lines] = value_text.select([self._line_sql], batch.slice(start, step))
            yield joined_bytes(lines)


class JsonEncoder(_LineEncoder):
    """Writes a JSON object on each line."""

    def __init__(self, schema: pa.Schema) -> None:
        members = value_text.column_references(schema)
        super().__init__(schema, value_text.json_object_sql(members, ending="\n"))


class CsvEncoder(_LineEncoder):
    """Writes a header, then RFC 4180 records that end in a line feed."""

    def __init__(self, schema: pa.Schema) -> None:
        columns = value_text.column_references(schema)
        fields = [value_text.csv_sql(name, field.type) for name, field in columns]
        record = ", ',', ".join(fields)
        super().__init__(schema, f"concat({record}, chr(10))")

    def begin(self) -> bytes:
        names = header_row(self.schema)
        return b"".join(CsvEncoder(names.schema).encode(names))


class VerbatimEncoder(Encoder):
    """Writes the values of a single text column end to end."""

    def encode(self, batch: pa.RecordBatch) -> Iterator[Piece]:
        yield joined_bytes(batch.column(0))


class CompressingEncoder(Encoder):
    """Compresses another encoder's output as one gzip member or zstd frame.

    Several of those end to end are a valid file.
    """

    def __init__(self, text: Encoder, codec: str) -> None:
        super().__init__(text.schema)
        self._text = text
        self._outbox = _Outbox()
        self._stream: pa.NativeFile
        if codec == "gzip":  # Arrow's is fixed at the slowest level.
            self._stream = gzip_ng.GzipFile(  # type: ignore[no-untyped-call]
                "", "wb", _GZIP_LEVEL, self._outbox, mtime=0
            )
        else:
            self._stream = pa.CompressedOutputStream(self._outbox, codec)

    def begin(self) -> bytes:
        return self._compress(self._text.begin())

    def encode(self, batch: pa.RecordBatch) -> Iterator[Piece]:
        return map(self._compress, self._text.encode(batch))

    def flush(self) -> bytes:
        self._stream.flush()
        return self._outbox.take()

    def end(self) -> bytes:
        self._stream.close()
        return self._outbox.take()

    def _compress(self, text: Piece) -> bytes:
        self._stream.write(text)
        return self._outbox.take()


class ParquetEncoder(Encoder):
    """Writes Parquet in row groups of about ROW_GROUP_BYTES, whatever the batch size."""

    def __init__(self, schema: pa.Schema, codec: str = "zstd") -> None:
        import pyarrow.parquet as pq

        super().__init__(schema)
        self._outbox = _Outbox()
        self._writer = pq.ParquetWriter(self._outbox, schema, compression=codec)
        self._group: list[pa.RecordBatch] = []
        self._group_bytes = 0

    @classmethod
    def check(cls, schema: pa.Schema) -> None:
        for column in schema:
            if holds_type(column.type, lambda t: pa.types.is_interval(t) or pa.types.is_union(t)):
                raise OptionError(
                    "format",
                    f"Parquet cannot hold the INTERVAL or UNION in the column '{column.name}'. "
                    "Cast it to TEXT, or write format = 'json'.",
                )

    def encode(self, batch: pa.RecordBatch) -> Iterator[Piece]:
        # A copy, since a slice would keep all of its parent in memory.
        self._group.append(pa.concat_batches([batch]))
        self._group_bytes += held_bytes(batch)
        if self._group_bytes >= ROW_GROUP_BYTES:
            yield self.flush()

    def flush(self) -> bytes:
        if self._group:
            self._writer.write_table(pa.Table.from_batches(self._group))
            self._group, self._group_bytes = [], 0
        return self._outbox.take()

    def end(self) -> bytes:
        last_group = self.flush()
        self._writer.close()
        return last_group + self._outbox.take()


ENCODERS: Mapping[str, type[Encoder]] = {
    "json": JsonEncoder,
    "csv": CsvEncoder,
    "parquet": ParquetEncoder,
}


def rows_per_slice(batch: pa.RecordBatch) -> int:
    """How many of the batch's rows to encode at a time, to keep within SLICE_BYTES."""
    return max(1, int(batch.num_rows * SLICE_BYTES // max(1, batch.nbytes)))


def held_bytes(batch: pa.RecordBatch) -> int:
    """The memory that a copy of the batch takes."""
    return int(batch.nbytes + batch.num_columns * _ARRAY_OVERHEAD_BYTES)


def header_row(schema: pa.Schema) -> pa.RecordBatch:
    """The column names, as one row of text."""
    return pa.record_batch([[name] for name in schema.names], names=schema.names)


def joined_bytes(texts: pa.StringArray) -> memoryview:
    """All the values end to end, which is how Arrow already stores them."""
    return bytes_of(texts).data


class _Outbox:
    """Holds what a library wrote until it is taken, so that the library does no I/O."""

    closed = False

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, data: bytes) -> None:
        self._pieces.append(data)

    def flush(self) -> None:
        pass

    def close(self) -> None:
        pass

    def take(self) -> bytes:
        taken, self._pieces = self._pieces, []
        return b"".join(taken)


# A longer value is printed whole, but does not widen its column for every later row.
MAX_COLUMN_WIDTH = 60
_GAP = "  "

_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}
# Whatever can move the cursor, start an escape sequence or reorder the line.
_CONTROLS = r"[\p{Cc}\p{Zl}\p{Zp}\x{61C}\x{200E}\x{200F}\x{202A}-\x{202E}\x{2066}-\x{2069}]"
_ZERO_WIDTH = r"[\p{Mn}\p{Me}\p{Cf}]"
# The main East Asian and emoji blocks.
_DOUBLE_WIDTH = (
    r"[\x{1100}-\x{115F}\x{2E80}-\x{A4CF}\x{AC00}-\x{D7A3}\x{F900}-\x{FAFF}\x{FE30}-\x{FE6F}"
    r"\x{FF01}-\x{FF60}\x{FFE0}-\x{FFE6}\x{1F300}-\x{1F64F}\x{1F680}-\x{1F6FF}"
    r"\x{1F900}-\x{1FAFF}\x{20000}-\x{3FFFD}]"
)


class TableEncoder(Encoder):
    """Writes aligned columns for a terminal, as the rows arrive.

    The header waits for the first rows, to take their widths. Columns only ever widen.
    """

    def __init__(self, schema: pa.Schema) -> None:
        super().__init__(schema)
        references = value_text.column_references(schema)
        self._cells_sql = [f"coalesce({name}::VARCHAR, 'NULL')" for name, _ in references]
        self._names = [_harmless(name) for name in header_row(schema).columns]
        self._widths = [_display_widths(name)[0].as_py() for name in self._names]
        self._header_is_due = True

    def encode(self, batch: pa.RecordBatch) -> Iterator[Piece]:
        if not batch.num_rows:
            return
        columns = [_harmless(cells) for cells in value_text.select(self._cells_sql, batch)]
        lines = self._lines(columns)
        yield self._header()
        yield lines

    def end(self) -> bytes:
        return self._header()

    def _header(self) -> bytes:
        if not self._header_is_due:
            return b""
        self._header_is_due = False
        rule = _GAP.join("-" * width for width in self._widths)
        return bytes(self._lines(self._names)) + f"{rule}\n".encode()

    def _lines(self, columns: list[pa.Array]) -> memoryview:
        """Widen the columns to fit these cells, and lay the cells out."""
        parts = []
        for index, cells in enumerate(columns):
            widths = _display_widths(cells)
            widest = min(pc.max(widths).as_py(), MAX_COLUMN_WIDTH)
            self._widths[index] = max(self._widths[index], widest)
            missing = pc.max_element_wise(pc.subtract(self._widths[index], widths), 0)
            padding = pc.binary_repeat(" ", missing)
            if _is_number(self.schema.field(index).type):
                parts += [_GAP, padding, cells]
            else:
                parts += [_GAP, cells, padding if index + 1 < len(columns) else ""]
        return joined_bytes(pc.binary_join_element_wise(*parts[1:], "\n", ""))


def _is_number(kind: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))


def _harmless(cells: pa.Array) -> pa.Array:
    for character, escape in _ESCAPES.items():
        cells = pc.replace_substring(cells, character, escape)
    return pc.replace_substring_regex(cells, _CONTROLS, "\N{REPLACEMENT CHARACTER}")


def _display_widths(cells: pa.Array) -> pa.Array:
    visible = pc.replace_substring_regex(cells, _ZERO_WIDTH, "")
    return pc.add(pc.utf8_length(visible), pc.count_substring_regex(visible, _DOUBLE_WIDTH))
