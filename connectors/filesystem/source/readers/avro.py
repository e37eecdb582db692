"""Reads the blocks that start in a byte range of an Avro container file.

A position's `offset` is where a block starts, and its `count` how many of that block's records
have been returned.
"""

import base64
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from zlib_ng.zlib_ng import crc32

from tailrace.connectors import Indices, NoRows, Problems, Split, Undecoded, batch_of
from tailrace.connectors.filesystem.content import Content
from tailrace.connectors.filesystem.listing import Status
from tailrace.connectors.filesystem.source.readers.base import FileReader, Part
from tailrace.connectors.filesystem.source.tracking.inputs import Inputs
from tailrace.connectors.filesystem.source.tracking.missing_columns import refuse_unseen
from tailrace.connectors.formats.arrays import as_mask, concat_text
from tailrace.connectors.formats.avro import (
    Block,
    BlockReader,
    Container,
    DamagedBlockError,
    block_reader,
)
from tailrace.connectors.formats.errors import Decoded, FormatError, assemble

_HEADER_BYTES = (64 << 10, 16 << 20)
_READ_BYTES = 1 << 20
_RUN_BYTES = 8 << 20
_MIN_BLOCK_LIMIT = 64 << 20


@dataclass
class BlockRun:
    """Consecutive blocks of an Avro file, parsed together. It outlives its reader."""

    status: Status
    content: Content
    header: Container
    reader: BlockReader
    start: int = 0
    data: bytes = b""
    records: pa.Array | None = None
    starts: Indices | None = None
    """Of each block in the file, and of the one after the last."""
    firsts: Indices | None = None
    """Likewise, the number of its first record."""


@dataclass(eq=False)
class AvroPart(Part):
    """Records of an Avro file, as structs of its own schema."""

    reader: BlockReader
    starts: Indices
    firsts: Indices
    """As in `BlockRun`, but counted from this part's first record."""

    @property
    def kind(self) -> Hashable:
        return self.reader, *self.inputs.folder_texts(self.name)

    def decode(self, parts: Sequence[Self], columns: Sequence[str]) -> Decoded:
        inputs, reader, in_folders = self.inputs, self.reader, self.inputs.folder_texts(self.name)
        stored = pa.concat_arrays([part.records for part in parts]) if parts[1:] else self.records
        fields = map(inputs.schema.field, columns)
        schema = pa.schema([f for f in fields if f.name not in in_folders or reader.find(f)])
        values = reader.columns(stored, schema, inputs.schema.names, inputs.options.parsing)
        return assemble(values, schema, None, np.ones(len(stored), np.bool_))

    def describe(self, wanted: Indices) -> tuple[pa.Array, pa.Array]:
        blocks = np.searchsorted(self.firsts, wanted, side="right") - 1
        numbers = (self.starts[blocks], wanted - self.firsts[blocks] + 1)
        byte, record = (pa.array(each).cast(pa.string()) for each in numbers)
        prefix = f"{self.inputs.url_of(self.name)} block at byte "
        parsing = self.inputs.options.parsing
        text = self.reader.shape.read(self.records.take(wanted), pa.string(), "", parsing)
        return concat_text(prefix, byte, " record ", record), text.values


@dataclass(eq=False)
class DamagedPart(Part):
    """A block that cannot be read, as one bad record whose text is its bytes in Base64."""

    start: int
    reason: str

    @property
    def kind(self) -> Hashable:
        return DamagedPart

    def decode(self, parts: Sequence[Self], columns: Sequence[str]) -> Decoded:
        schema = pa.schema(list(map(self.inputs.schema.field, columns)))
        nothing = batch_of([pa.nulls(0, field.type) for field in schema], schema, 0)
        numbers = np.arange(len(parts))
        return Decoded(nothing, Problems(numbers, pa.array([p.reason for p in parts])), numbers)

    def describe(self, wanted: Indices) -> tuple[pa.Array, pa.Array]:
        place = f"{self.inputs.url_of(self.name)} block at byte {self.start}"
        return pa.array([place]), pa.array([base64.b64encode(self.records[0].as_py()).decode()])


class AvroFileReader(FileReader[BlockRun]):
    """Parses the blocks of a byte range of an Avro file."""

    def fetch(self, max_records: int) -> Undecoded[Part] | NoRows:
        with self._inputs.naming_format_errors(self._name):
            while not self._is_at_stop():
                if self._work is not None and self._work.records is not None:
                    return self._next_part(self._work, max_records)
                if (outcome := self._refill()) is not None:
                    if isinstance(outcome, NoRows):
                        self._work = None
                    return outcome
            return self._stopped()

    def stop_at(self, end: Split) -> None:
        super().stop_at(end)
        if self._work is not None:  # The next refill places the stop.
            self._work.records = None

    def _refill(self) -> Undecoded[Part] | NoRows | None:
        """Take one step towards parsed records. None means that there is more to do."""
        inputs, position = self._inputs, self._position
        if isinstance(status := self._status_to_read(), NoRows):
            return status
        if self._work is None or self._work.status != status:
            content = inputs.content(self._name, status)
            if (header := read_header(inputs, content)) is None:
                return self._reach_end(drained=not status.size)
            reader = block_reader(header.schema_text)
            in_folders = inputs.folder_texts(self._name)
            own = [each for each in inputs.schema if each.name not in in_folders]
            reader.check(pa.schema(own), needs_all=False)
            renamed = set(map(reader.find, own)) - set(inputs.schema.names)  # Read by an alias.
            stored = pa.schema([each for each in reader.shape.plain if each.name not in renamed])
            refuse_unseen(stored, inputs.schema, self._columns)
            self._work = BlockRun(status, content, header, reader)
        if not position.started:
            return self._start(self._work)
        return None if self._find_limit(status) else self._read_blocks(self._work)

    def _start(self, run: BlockRun) -> NoRows | None:
        """Move to the split's first block, which starts after one of the file's sync markers."""
        position, sync = self._position, run.header.sync
        offset = max(position.begin, run.header.data_start) - len(sync)
        while (found := (data := run.content.read(offset, _READ_BYTES)).find(sync)) < 0:
            if len(data) < _READ_BYTES:  # The split before reports a last block that is cut short.
                return self._reach_end(drained=True)
            offset += len(data) - len(sync)
        offset += found + len(sync)
        start = offset if position.begin else 0
        checksum = run.content.checksum(start, offset)
        self._position = position._replace(
            start=start, offset=offset, checksum=checksum, started=True
        )
        self._advance(run, offset, 0)
        return None

    def _read_blocks(self, run: BlockRun) -> Undecoded[Part] | NoRows | None:
        start, length = self._position.offset, _READ_BYTES
        while True:
            data, blocks, damage = run.content.read(start, length), [], None
            try:
                blocks = self._blocks_in(run, data)
            except DamagedBlockError as error:
                damage = str(error)
            if blocks:
                break
            if damage and (marker := data.find(run.header.sync)) >= 0:
                return self._skip_damaged(run, data[: marker + len(run.header.sync)], damage)
            if len(data) < length:
                if data and self._inputs.is_final(run.content):
                    return self._skip_damaged(run, data, damage or "the block is cut short")
                return self._reach_end(drained=not data)
            if damage and length > self._block_limit:
                return self._skip_damaged(run, data[: -len(run.header.sync)], damage)
            length *= 4
        lists, errors = run.reader.parse_blocks(blocks)
        if errors is not None:
            if not (first := int(as_mask(errors.is_valid()).argmax())):
                return self._skip_damaged(run, data[: blocks[0].end], f"the block is {errors[0]}")
            blocks, lists = blocks[:first], lists[:first]
        run.starts = start + np.array([0, *(block.end for block in blocks)])
        run.start, run.data = start, data
        run.firsts = np.cumsum([0, *(block.records for block in blocks)])
        if self._position.count and self._position.count >= blocks[0].records:
            raise self._inputs.changed(self._name, "has changed")
        if run.firsts[-1]:
            run.records = lists.flatten()
        else:
            self._advance(run, int(run.starts[-1]), 0)
        return None

    def _skip_damaged(self, run: BlockRun, data: bytes, reason: str) -> Undecoded[Part]:
        """Return the bytes up to the next block as one bad record, and move past them."""
        if self._position.count:
            raise self._inputs.changed(self._name, "has changed")
        run.start, run.data = self._position.offset, data
        self._advance(run, run.start + len(data), 0)
        part = DamagedPart(self._inputs, self._name, pa.array([data]), run.start, reason)
        return self._undecoded(part, len(data), is_last=self._position.drained)

    @property
    def _block_limit(self) -> int:
        return max(self._inputs.options.max_record_size, _MIN_BLOCK_LIMIT)

    def _blocks_in(self, run: BlockRun, data: bytes) -> list[Block]:
        """The whole blocks before any faulty one, which raises once it is the first."""
        position, limit = self._position, self._block_limit
        stop = len(data) if position.end is None else position.end - position.offset
        blocks: list[Block] = []
        offset = size = 0
        while offset < stop and size < _RUN_BYTES:
            try:
                if (block := run.header.block(data, offset, limit)) is None:
                    break
            except FormatError as error:
                if blocks:
                    break
                if isinstance(error, DamagedBlockError):
                    raise
                raise FormatError(f"at byte {position.offset + offset:,}, {error}") from None
            blocks.append(block)
            offset, size = block.end, size + len(block.datum)
        return blocks

    def _next_part(self, run: BlockRun, max_records: int) -> Undecoded[Part]:
        assert run.records is not None and run.starts is not None and run.firsts is not None
        starts, firsts = run.starts, run.firsts
        first = int(firsts[np.searchsorted(starts, self._position.offset)]) + self._position.count
        if self._limit is not None and self._limit[0] <= starts[-1]:
            last = np.searchsorted(starts, self._limit[0])
            within = self._limit[1] if starts[last] == self._limit[0] else 0
            max_records = min(max_records, int(firsts[last]) + within - first)
        stored = run.records.slice(first, max_records)
        end = first + len(stored)
        block = np.searchsorted(firsts, end, side="right") - 1
        self._advance(run, int(starts[block]), end - int(firsts[block]))
        if end == len(run.records):
            run.records, run.data = None, b""
        part = AvroPart(self._inputs, self._name, stored, run.reader, starts, firsts - first)
        return self._undecoded(part, stored.nbytes, is_last=self._position.drained)

    def _advance(self, run: BlockRun, offset: int, count: int) -> None:
        position = self._position
        passed = run.data[position.offset - run.start : offset - run.start]
        self._position = position._replace(
            offset=offset,
            count=count,
            checksum=crc32(passed, position.checksum),
            drained=run.content.ends_at(offset) or offset >= (position.end or offset + 1),
            caught_up=False,
        )


def read_header(inputs: Inputs, content: Content) -> Container | None:
    """Parse an Avro file's header.

    Returns None if the file is empty, or has not got that far yet.
    """
    inputs.require_avro()
    for length in _HEADER_BYTES:
        head = content.read(0, length)
        if header := Container.parse(head):
            return header
        if len(head) < length:
            if head and inputs.is_final(content):
                raise FormatError("its Avro header is cut short")
            return None
    raise FormatError("its Avro header is damaged")
