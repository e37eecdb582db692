"""The formats of part files: their encoders, compression codecs and extensions."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import PurePosixPath
from typing import BinaryIO, ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Indices, OptionError, Table
from tailrace.connectors.filesystem.content import codec_of
from tailrace.connectors.filesystem.sink.options import FileSinkOptions
from tailrace.connectors.formats.arrays import concat_text
from tailrace.connectors.formats.avro import AvroEncoder
from tailrace.connectors.formats.change_encoders import DebeziumEncoder
from tailrace.connectors.formats.encoders import (
    CompressingEncoder,
    CsvEncoder,
    Encoder,
    JsonEncoder,
    ParquetEncoder,
    Piece,
    VerbatimEncoder,
)

_SUFFIX_BY_CODEC = {"none": "", "gzip": ".gz", "zstd": ".zst"}
_TEXT_CODECS = tuple(_SUFFIX_BY_CODEC)
_COPY_BYTES = 4 << 20
_COPY_ROWS = 4096

Records = Iterator[tuple[pa.RecordBatch, Indices | None]]
"""Batches that may be cut anywhere, with the row behind each record unless they are in step."""


class PartFormat:
    """Encodes a sink's part files. This class writes JSON lines, and subclasses other formats."""

    suffix: ClassVar[str] = "json"
    encoder: ClassVar[type[Encoder]] = JsonEncoder
    codecs: ClassVar[tuple[str, ...]] = _TEXT_CODECS
    """The default comes first."""

    def __init__(self, table: Table, schema: pa.Schema, codec: str) -> None:
        """`schema` has the table's columns that no folder gives."""
        self.table, self.schema, self.codec = table, schema, codec
        self.encoder.check(schema)

    @property
    def extension(self) -> str:
        return self.suffix + (_SUFFIX_BY_CODEC[self.codec] if self.codecs is _TEXT_CODECS else "")

    def errors(self, batch: pa.RecordBatch) -> pa.Array | None:
        """Why the format cannot hold each row, or NULL if it can."""
        return None

    def records(self, batch: pa.RecordBatch) -> Records:
        yield batch if batch.num_columns == len(self.schema) else self._stored(batch), None

    def new_encoder(self) -> Encoder:
        text = self._shared_encoder
        return text if self.codec == "none" else CompressingEncoder(text, self.codec)

    def joined(self, pieces: Iterable[BinaryIO]) -> Iterator[Piece]:
        """The bytes of one file, from its pieces. Only the first has its encoder's `begin`."""
        for piece in pieces:
            while content := piece.read(_COPY_BYTES):
                yield content

    @cached_property
    def _shared_encoder(self) -> Encoder:
        return self.encoder(self.schema)

    def _stored(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch.select(self.schema.names)


class _Csv(PartFormat):
    suffix, encoder = "csv", CsvEncoder


class _Debezium(PartFormat):
    """Debezium events. They hold every column, as their readers take none from folders."""

    encoder = VerbatimEncoder

    def records(self, batch: pa.RecordBatch) -> Records:
        for lines, rows in DebeziumEncoder(self.table).events(batch, ending="\n"):
            yield pa.record_batch([lines], names=["line"]), rows


class _RawString(PartFormat):
    suffix, encoder = "txt", VerbatimEncoder

    def __init__(self, table: Table, schema: pa.Schema, codec: str) -> None:
        super().__init__(table, schema, codec)
        if schema.types != [pa.string()]:
            raise OptionError(
                "format",
                "'raw_string' writes one TEXT column, a line for each row. Put the line together "
                "in the query, and select nothing else but partition fields.",
            )

    def errors(self, batch: pa.RecordBatch) -> pa.Array:
        has_break = pc.match_substring(self._stored(batch).column(0), "\n")
        reasons = pc.if_else(has_break, "its text has a line break", None)
        return pc.if_else(has_break.is_null(), "NULL is not a line of text", reasons)

    def records(self, batch: pa.RecordBatch) -> Records:
        lines = concat_text(self._stored(batch).column(0), "\n")
        yield pa.record_batch([lines], names=["line"]), None


class _Avro(PartFormat):
    suffix, encoder = "avro", AvroEncoder
    codecs = ("deflate",)

    def new_encoder(self) -> Encoder:
        """The one shared encoder, since all of a file's pieces need its header's sync marker."""
        return self._shared_encoder


class _Parquet(PartFormat):
    suffix, encoder = "parquet", ParquetEncoder
    codecs = ("zstd", "snappy", "gzip", "lz4", "none")

    def new_encoder(self) -> Encoder:
        return ParquetEncoder(self.schema, self.codec)

    def joined(self, pieces: Iterable[BinaryIO]) -> Iterator[Piece]:
        """Encode the rows again, so a checkpoint's few rows do not stay their own row group."""
        import pyarrow.parquet as pq

        encoder = self.new_encoder()
        for piece in pieces:
            file = pq.ParquetFile(piece, pre_buffer=False)
            for rows in file.iter_batches(_COPY_ROWS, use_threads=False):
                is_same = rows.schema == self.schema
                yield from encoder.encode(rows if is_same else rows.cast(self.schema))
        yield encoder.end()


_FORMATS: dict[str, type[PartFormat]] = {
    "json": PartFormat,
    "debezium_json": _Debezium,
    "csv": _Csv,
    "raw_string": _RawString,
    "avro": _Avro,
    "parquet": _Parquet,
}
_FORMAT_BY_EXTENSION = {".jsonl": "json", ".ndjson": "json"} | {
    f".{kind.suffix}": name for name, kind in _FORMATS.items() if kind is not _Debezium
}


def choose_format(options: FileSinkOptions, table: Table, schema: pa.Schema) -> PartFormat:
    """The format and codec that the options name, or else that the path's extension implies."""
    path = PurePosixPath(options.path.lower())
    implied_codec = codec_of(path.suffix)
    extension = PurePosixPath(path.stem).suffix if implied_codec else path.suffix
    name = options.format or _FORMAT_BY_EXTENSION.get(extension)
    if name is None:
        raise OptionError(
            "format",
            "The path does not say which format to write. Add format = 'json', 'csv' or 'parquet'.",
        )
    kind = _FORMATS[name]
    codec = options.compression or implied_codec or kind.codecs[0]
    if codec not in kind.codecs:
        raise OptionError(
            "compression",
            f"The format '{name}' has no compression '{codec}'. It has: {', '.join(kind.codecs)}.",
        )
    return kind(table, schema, codec)
