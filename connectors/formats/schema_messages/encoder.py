"""Encodes rows as Avro or Protobuf messages, and registers their schema with the first."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.descriptor import Descriptor

from tailrace.connectors import OptionError, Table
from tailrace.connectors.formats.avro import encoder as avro_encoder
from tailrace.connectors.formats.avro.schema import derive_schema, parse_schema
from tailrace.connectors.formats.errors import FormatError
from tailrace.connectors.formats.message_options import MessageSinkOptions
from tailrace.connectors.formats.protobuf import schema as protobuf_schema
from tailrace.connectors.formats.protobuf.encoder import DERIVED_NAME, ProtobufEncoder, derive_proto
from tailrace.connectors.formats.schemas import framing
from tailrace.connectors.formats.schemas.source import SchemaSource, schema_text
from tailrace.connectors.formats.values.binary_values import join_bytes, varint, varints

if TYPE_CHECKING:
    from tailrace.connectors.formats.schemas.registry import Registered


class _Chosen(NamedTuple):
    encode: Callable[[pa.RecordBatch], pa.Array]
    text: str
    references: Sequence[tuple[str, str]] = ()
    indexes: Sequence[int] | None = None


class SchemaEncoder:
    """Encodes one table's rows with its given or derived schema."""

    def __init__(self, options: MessageSinkOptions, table: Table, columns: pa.Schema) -> None:
        self._options, self._columns = options, columns
        self._is_avro = options.format != "protobuf"
        self._source = source = SchemaSource(options, table, is_avro=self._is_avro)
        if options.is_framed and not options.chosen_subject:
            raise OptionError("format", "Set value.subject to the subject that takes the schema.")
        if not self._is_avro:
            protobuf_schema.require_protobuf(options)
        if not (self._is_avro or source.is_given):
            derive_proto(columns, options.protobuf_message_name)
        elif len(columns) and not source.url:
            _ = self._chosen

    def check(self) -> None:
        """Raise if the schema cannot be used, or the registry would refuse it."""
        schema = self._schema
        if self._options.is_framed:
            self._source.registry.check(self._subject, schema)

    def encode(self, rows: pa.RecordBatch) -> pa.Array:
        records = self._chosen.encode(rows)
        if self._options.is_framed:
            return join_bytes(self._frame, records)
        if self._options.avro_raw_datums is False:
            sync = os.urandom(avro_encoder.SYNC_BYTES)
            start = avro_encoder.container_header(self._chosen.text, "null", sync) + varint(1)
            return join_bytes(start, varints(pc.binary_length(records)), records, sync)
        return records

    @cached_property
    def _chosen(self) -> _Chosen:
        try:
            chosen = self._avro() if self._is_avro else self._protobuf()
        except FormatError as error:
            raise self._source.refusal(error) from None
        chosen.encode(pa.RecordBatch.from_pylist([], self._columns))  # Before it is registered.
        return chosen

    def _avro(self) -> _Chosen:
        if self._source.is_given:
            text = schema_text(self._source.given())
        else:
            in_millis = self._options.avro_timestamp_format == "unix_millis"
            text = derive_schema(self._columns, in_millis=in_millis)
        record = parse_schema(text)
        return _Chosen(lambda rows: avro_encoder.datums(rows, record), text)

    def _protobuf(self) -> _Chosen:
        name = self._options.protobuf_message_name
        if self._source.is_given:
            schema = protobuf_schema.from_source(self._source)
        else:
            schema = protobuf_schema.from_registry(
                derive_proto(self._columns, name, self._earlier_messages()), ()
            )
        message = schema.message(name)
        *references, (_, text) = schema.texts(message)
        encoder = ProtobufEncoder(message)
        return _Chosen(encoder.encode, text, references, protobuf_schema.indexes_of(message))

    def _earlier_messages(self) -> list[Descriptor]:
        """The message in each of the subject's schemas, the latest first."""
        found, name = [], self._options.protobuf_message_name
        for each in self._source.registry.versions(self._subject):
            if each.kind == "PROTOBUF":
                schema = protobuf_schema.from_registry(each.text, tuple(each.references))
                try:
                    found.append(schema.message(name or DERIVED_NAME))
                except FormatError:
                    found.append(schema.message(None, [0]))
        return found

    @property
    def _subject(self) -> str:
        assert self._options.chosen_subject
        return self._options.chosen_subject

    @property
    def _schema(self) -> "Registered":
        from tailrace.connectors.formats.schemas.registry import Registered

        _, text, references, _ = self._chosen
        return Registered("AVRO" if self._is_avro else "PROTOBUF", text, references)

    @cached_property
    def _frame(self) -> bytes:
        schema_id = self._source.registry.register(self._subject, self._schema)
        return framing.frame(schema_id, self._chosen.indexes)
