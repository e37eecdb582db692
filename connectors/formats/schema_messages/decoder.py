"""Decodes Avro and Protobuf messages, those of each schema together."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Indices, OptionError, RowRecords, Table, TailraceError, UsageError
from tailrace.connectors.formats.arrays import as_mask, matches, only, rows_by_value
from tailrace.connectors.formats.avro.container import Block, block_reader, blocks_of
from tailrace.connectors.formats.avro.reader import (
    AvroReader,
    BytesReader,
    is_only_bytes,
    require_avro,
)
from tailrace.connectors.formats.avro.schema import derive_schema, parse_schema
from tailrace.connectors.formats.errors import (
    Column,
    Decoded,
    FormatError,
    assemble,
    errors_of_parents,
    first_error,
    problems_of,
)
from tailrace.connectors.formats.message_options import MessageSourceOptions
from tailrace.connectors.formats.protobuf import schema as protobuf_schema
from tailrace.connectors.formats.protobuf.reader import ProtobufReader
from tailrace.connectors.formats.schemas import framing
from tailrace.connectors.formats.schemas.record_reader import RecordReader
from tailrace.connectors.formats.schemas.source import SchemaSource
from tailrace.connectors.formats.values.logical_times import millis_taken_for_micros

if TYPE_CHECKING:
    from tailrace.connectors.formats.schemas.registry import Registered

_SCHEMAS_KEPT = 1000
_CONTAINER = r"(?s)^Obj\x01.*avro\.schema"
_CONTAINER_BYTES_PER_BATCH = 256 << 20


class _Part(NamedTuple):
    """Records of one schema, with the number of each one's message."""

    messages: Indices
    reader: RecordReader | None
    stored: Column


class _UnknownSchema(FormatError):
    pass


class SchemaDecoder:
    """Decodes one table's messages with a given, derived or registered schema."""

    def __init__(self, options: MessageSourceOptions, table: Table) -> None:
        self._options, self._table = options, table
        self._is_avro = options.format != "protobuf"
        self._source = source = SchemaSource(options, table, is_avro=self._is_avro)
        self._is_derived = not (options.is_framed or source.is_given)
        self._reader_of = lru_cache(_SCHEMAS_KEPT)(self._registered_reader)
        if self._is_avro:
            require_avro()
        else:
            protobuf_schema.require_protobuf(options)
        if source.inline:
            _ = self._given
        elif self._is_derived and options.avro_raw_datums is not False:
            derive_schema(table.schema)

    def infer_schema(self) -> pa.Schema:
        if self._source.is_given:
            return self._given.inferred()
        subject = self._options.chosen_subject
        if not (self._options.is_framed and subject):
            wanted = "value.subject" if self._options.is_framed else "avro.schema"
            raise UsageError(f"list its columns after its name, or set {wanted} to infer them")
        try:
            return self._reader(self._source.registry.latest(subject), None).inferred()
        except FormatError as error:
            raise OptionError("value.subject", f"Cannot use '{subject}': {error}") from None

    def decode(self, messages: pa.Array, columns: Sequence[str]) -> Decoded:
        """Decode binary messages. NULL is no record, nor is an empty one unless bare Protobuf."""
        schema = pa.schema([self._with_default(name) for name in columns])
        present = as_mask(messages.is_valid())
        if self._is_avro or self._options.is_framed:
            present = as_mask(pc.greater(pc.binary_length(messages), 0))
        parts = [part for part in self._parts(only(messages, present)) if len(part.messages)]
        owners = np.concatenate([np.empty(0, np.int64), *(part.messages for part in parts)])
        values, errors = self._columns(parts, schema)
        if len(parts) > 1:
            order = np.argsort(owners, kind="stable")
            owners, values = owners[order], [each.take(order) for each in values]
            errors = None if errors is None else errors.take(order)

        by_message = errors_of_parents(errors, owners, len(messages))
        bad = np.zeros_like(present) if by_message is None else as_mask(by_message.is_valid())
        kept, records = ~bad[owners], np.flatnonzero(present)
        decoded = assemble(list(map(Column, values)), schema, None, kept)
        problems = problems_of(None if by_message is None else by_message.take(records))
        numbers = (np.cumsum(present) - 1)[owners[kept]]
        row_records = None if np.array_equal(owners, records) else RowRecords(numbers, len(records))
        return replace(decoded, problems=problems, records=records, row_records=row_records)

    def _columns(
        self, parts: Sequence[_Part], schema: pa.Schema
    ) -> tuple[list[pa.Array], pa.Array | None]:
        values = [[pa.nulls(0, field.type)] for field in schema]
        errors = [pa.nulls(0, pa.string())]
        for part in parts:
            columns = self._read(part, schema)
            for arrays, column in zip(values, columns, strict=True):
                arrays.append(column.values)
            found = first_error([part.stored.errors, *(column.errors for column in columns)])
            errors.append(pa.nulls(len(part.messages), pa.string()) if found is None else found)
        joined = pa.concat_arrays(errors)
        arrays = [each[-1] if len(each) <= 2 else pa.concat_arrays(each) for each in values]
        return arrays, None if joined.null_count == len(joined) else joined

    def _read(self, part: _Part, schema: pa.Schema) -> list[Column]:
        reader, stored, parsing = part.reader, part.stored.values, self._options.parsing
        if reader is None:
            return [Column(pa.nulls(len(stored), field.type)) for field in schema]
        if self._options.json_unstructured:
            return [reader.shape.read(stored, pa.string(), "", parsing)] * len(schema)
        columns = reader.columns(stored, schema, self._table.schema.names, parsing)
        if self._is_derived and not parsing.timestamp_format and type(reader) is AvroReader:
            return list(map(millis_taken_for_micros, columns, schema.names))
        return columns

    def _parts(self, messages: pa.Array) -> Iterator[_Part]:
        if self._options.is_framed:
            yield from self._framed_parts(messages)
            return
        if self._is_avro and (raw := self._options.avro_raw_datums) is not True:
            whole = as_mask(messages.is_valid()) if raw is False else matches(messages, _CONTAINER)
            yield from self._container_parts(messages, np.flatnonzero(whole))
            messages = only(messages, ~whole)
        if len(rows := np.flatnonzero(as_mask(messages.is_valid()))):
            yield _Part(rows, self._given, self._given.parse(messages.drop_null()))

    def _framed_parts(self, messages: pa.Array) -> Iterator[_Part]:
        frames = framing.frames_of(messages, has_indexes=not self._is_avro)
        bare = np.flatnonzero(as_mask(messages.is_valid()) & as_mask(frames.is_null()))
        yield _refused(bare, "it does not start with a zero byte and a schema's id")
        for frame, rows in rows_by_value(frames):
            try:
                reader = self._reader_of(frame)
            except _UnknownSchema as unknown:  # Never remembered: it may yet be registered.
                reader = str(unknown)
            if isinstance(reader, str):
                yield _refused(rows, reader)
            else:
                own = messages if len(rows) == len(messages) else messages.take(rows)
                yield _Part(rows, reader, reader.parse(framing.after(own, len(frame))))

    def _container_parts(self, messages: pa.Array, rows: Indices) -> Iterator[_Part]:
        blocks: dict[bytes, list[tuple[int, Block]]] = defaultdict(list)
        held = 0
        for row, data in zip(rows.tolist(), messages.take(rows).to_pylist(), strict=True):
            try:
                schema_text, found = blocks_of(data, self._options.max_record_size)
                self._checked(block_reader(schema_text))
                blocks[schema_text] += [(row, block) for block in found]
                held += sum(len(block.datum) for block in found)
            except FormatError as error:
                yield _refused(np.array([row]), str(error))
            if held > _CONTAINER_BYTES_PER_BATCH:
                raise TailraceError(
                    f"A batch of messages for {self._table.name} expands to more than 256 MiB. "
                    "Lower max_record_size so that the largest are rejected."
                )
        for schema_text, numbered in blocks.items():
            reader, owners = block_reader(schema_text), np.array([row for row, _ in numbered], int)
            lists, errors = reader.parse_blocks([block for _, block in numbered])
            if errors is not None:
                broken = as_mask(errors.is_valid())
                yield _Part(owners[broken], None, Column(lists.filter(broken), errors.drop_null()))
            counts = np.asarray(pc.list_value_length(lists).fill_null(0))
            yield _Part(np.repeat(owners, counts), reader, Column(lists.flatten()))

    def _registered_reader(self, frame: bytes) -> RecordReader | str:
        """A reader, or why the messages that start so are bad."""
        schema_id, indexes = framing.parse_frame(frame)
        found = self._source.registry.by_id(schema_id)
        if found is None:
            raise _UnknownSchema(f"the registry has no schema with the id {schema_id}")
        try:
            return self._checked(self._reader(found, indexes))
        except FormatError as error:
            return f"schema {schema_id}: {error}"

    def _reader(self, found: "Registered", indexes: Sequence[int] | None) -> RecordReader:
        if found.kind != ("AVRO" if self._is_avro else "PROTOBUF"):
            raise FormatError(f"the schema is {found.kind}, but the format is not")
        if self._is_avro:
            record = parse_schema(found.text, [text for _, text in found.references])
            return (BytesReader if is_only_bytes(record) else AvroReader)(record)
        schema = protobuf_schema.from_registry(found.text, tuple(found.references))
        name = self._options.protobuf_message_name
        return ProtobufReader(schema.message(name, indexes or (None if name else [0])))

    def _checked(self, reader: RecordReader, *, needs_all: bool = False) -> RecordReader:
        if not self._options.json_unstructured:
            reader.check(self._table.schema, needs_all=needs_all)
        return reader

    @cached_property
    def _given(self) -> RecordReader:
        options, source = self._options, self._source
        reader: RecordReader
        try:
            if not self._is_avro:
                schema = protobuf_schema.from_source(source)
                reader = ProtobufReader(schema.message(options.protobuf_message_name))
            elif source.is_given:
                reader = AvroReader(parse_schema(source.given()))
            else:
                in_millis = options.timestamp_format == "unix_millis"
                derived = derive_schema(self._table.schema, in_millis=in_millis)
                reader = AvroReader(parse_schema(derived))
            return self._checked(reader, needs_all=not options.is_framed)
        except FormatError as error:
            raise source.refusal(error) from None

    def _with_default(self, name: str) -> pa.Field:
        """Beside a registry, a given schema is the reader's: it has the defaults."""
        field = self._table.schema.field(name)
        if self._options.is_framed and self._source.is_given and (own := self._given.find(field)):
            return field.with_metadata(self._given_fields.field(own).metadata or {})
        return field

    @cached_property
    def _given_fields(self) -> pa.Schema:
        return self._given.inferred()


def _refused(rows: Indices, reason: str) -> _Part:
    return _Part(rows, None, Column(pa.nulls(len(rows)), pa.repeat(reason, len(rows))))
