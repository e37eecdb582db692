"""Reads Avro's container files: a header with the schema, then blocks of records."""

import bz2
import lzma
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa

from tailrace.connectors.formats.avro.encoder import MAGIC, SYNC_BYTES
from tailrace.connectors.formats.avro.reader import AvroReader, DatumParser
from tailrace.connectors.formats.avro.schema import AvroType, parse_schema
from tailrace.connectors.formats.errors import Column, FormatError
from tailrace.connectors.formats.values.binary_values import read_varint, varint
from tailrace.dataflow.units import format_size

_MAX_BLOCK_RECORDS = 1 << 22


class DamagedBlockError(FormatError):
    """A block that cannot be read, though those after it may be."""


class Block(NamedTuple):
    """One decompressed block of a container file, and the offset at which it ends."""

    records: int
    datum: bytes
    """The records as an Avro array."""
    end: int


@dataclass(frozen=True)
class Container:
    """The header of an Avro container file, with which its blocks can be found and decompressed."""

    schema_text: bytes
    codec: str
    sync: bytes
    data_start: int

    @classmethod
    def parse(cls, head: bytes) -> "Container | None":
        """Parse the header at the start of a file. Returns None if it goes on past these bytes."""
        if not MAGIC.startswith(head[: len(MAGIC)]):
            raise FormatError("it does not start as an Avro container file does")
        try:
            entries, offset = _metadata(head)
        except IndexError:
            return None
        except ValueError:
            raise FormatError("its Avro header is damaged") from None
        if len(head) < offset + SYNC_BYTES:
            return None
        codec = entries.get(b"avro.codec", b"null").decode(errors="replace")
        if codec not in _DECOMPRESS:
            raise FormatError(f"its codec '{codec[:40]}' is not one of {', '.join(_DECOMPRESS)}")
        end = offset + SYNC_BYTES
        return cls(entries.get(b"avro.schema", b""), codec, head[offset:end], end)

    def block(self, data: bytes, offset: int, limit: int) -> Block | None:
        """The block that starts at `offset`, or None if the data ends before it does."""
        try:
            count, offset = read_varint(data, offset)
            size, offset = read_varint(data, offset)
            if min(count, size) < 0:
                raise ValueError("its size is negative")
            end = offset + size + SYNC_BYTES
            is_unseen = size > limit or end > len(data)
            if is_unseen and data.find(self.sync, offset, end - 1) >= 0:
                raise ValueError("its size is wrong")
            if size <= limit and end > len(data):
                return None
            if size <= limit and data[offset + size : end] != self.sync:
                raise ValueError("it does not end in the file's marker")
            decompress = _DECOMPRESS[self.codec]
            raw = None if size > limit else decompress(data[offset : offset + size], limit + 1)
        except IndexError:
            return None
        except (ValueError, OSError, zlib.error, lzma.LZMAError) as error:
            raise DamagedBlockError(f"a block is damaged: {error}") from None
        if raw is None or len(raw) > limit:
            raise (FormatError if size > limit else DamagedBlockError)(
                f"a block holds more than {format_size(limit)}; raise max_record_size"
            )
        if count > min(len(raw), _MAX_BLOCK_RECORDS):
            raise DamagedBlockError(f"a block of {len(raw):,} bytes claims {count:,} records")
        return Block(count, b"".join([varint(count), raw, b"\0" if count else b""]), end)


class BlockReader(AvroReader):
    """Parses the records in the blocks of container files that have one schema."""

    def __init__(self, record: AvroType) -> None:
        super().__init__(record)
        self._block_parser = DatumParser(AvroType("array", {}, (record,)))

    def parse_blocks(self, blocks: Sequence[Block]) -> Column:
        """Parse each block into a list of structs."""
        return self._block_parser.parse(pa.array([block.datum for block in blocks], pa.binary()))


@lru_cache(64)
def block_reader(schema_text: bytes) -> BlockReader:
    """The cached reader of the blocks of container files with this schema."""
    record = parse_schema(schema_text)
    if record.takes_no_bytes:
        raise FormatError("the records of its Avro schema hold nothing")
    return BlockReader(record)


def blocks_of(data: bytes, limit: int) -> tuple[bytes, list[Block]]:
    """The schema and blocks of a whole container, which may expand to `limit` in all."""
    container = Container.parse(data)
    if container is None:
        raise FormatError("its Avro header is cut short")
    blocks, offset = [], container.data_start
    while offset < len(data):
        block = container.block(data, offset, limit)
        if block is None:
            raise FormatError("its last Avro block is cut short")
        blocks.append(block)
        offset, limit = block.end, limit - len(block.datum)
    return container.schema_text, blocks


def _metadata(head: bytes) -> tuple[dict[bytes, bytes], int]:
    entries: dict[bytes, bytes] = {}
    offset = len(MAGIC)

    def sized() -> bytes:
        nonlocal offset
        size, start = read_varint(head, offset)
        if size < 0:
            raise ValueError
        offset = start + size
        return head[start:offset]

    while True:
        count, offset = read_varint(head, offset)
        if not count:
            return entries, offset
        if count < 0:
            _, offset = read_varint(head, offset)
        for _ in range(abs(count)):
            key = sized()
            entries[key] = sized()


def _unsnappy(data: bytes, most: int) -> bytes | None:
    """Snappy starts with its size, which has no sign. Avro adds a checksum."""
    signed, _ = read_varint(data + b"\0", 0)
    size = (signed << 1) ^ (signed >> 63)
    if not 0 <= size < most:
        return None
    raw: bytes = pa.decompress(data[:-4], size, "snappy", asbytes=True)
    if zlib.crc32(raw).to_bytes(4) != data[-4:]:
        raise ValueError("its checksum is wrong")
    return raw


def _unzstd(data: bytes, most: int) -> bytes:
    stream, raw = pa.CompressedInputStream(pa.BufferReader(data), "zstd"), bytearray()
    while len(raw) < most and (piece := stream.read(1 << 18)):
        raw += piece
    return bytes(raw)


_DECOMPRESS: dict[str, Callable[[bytes, int], bytes | None]] = {
    "null": lambda data, _: data,
    "deflate": lambda data, most: zlib.decompressobj(-15).decompress(data, most),
    "snappy": _unsnappy,
    "zstandard": _unzstd,
    "bzip2": lambda data, most: bz2.BZ2Decompressor().decompress(data, most),
    "xz": lambda data, most: lzma.LZMADecompressor(memlimit=1 << 28).decompress(data, most),
}
