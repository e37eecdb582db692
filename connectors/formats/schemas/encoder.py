"""Encodes rows as Avro or Protobuf messages, and registers their schema with the first."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.avro import encoder as avro_encoder
from tailrace.connectors.formats.avro.schema import derive_schema, parse_schema
from tailrace.connectors.formats.layout import FormatError
from tailrace.connectors.formats.message_options import MessageSinkOptions
from tailrace.connectors.formats.protobuf import schema as protobuf_schema
from tailrace.connectors.formats.protobuf.encoder import ProtobufEncoder, derive_proto
from tailrace.connectors.formats.schemas import framing
from tailrace.connectors.formats.schemas.source import SchemaSource
from tailrace.connectors.formats.values.binary_values import join_bytes, varint, varints
from tailrace.connectors.table import Table
from tailrace.dataflow.errors import OptionError


class _Chosen(NamedTuple):
    encode: Callable[[pa.RecordBatch], pa.Array]
    text: str
    references: Sequence[tuple[str, str]] = ()
    indexes: Sequence[int] | None = None


class SchemaEncoder:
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
            text = self._source.given().decode("utf-8-sig", "replace")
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
            schema = protobuf_schema.from_registry(derive_proto(self._columns, name), ())
        message = schema.message(name)
        *references, (_, text) = schema.texts(message)
        encoder = ProtobufEncoder(message)
        return _Chosen(encoder.encode, text, references, protobuf_schema.indexes_of(message))

    @cached_property
    def _frame(self) -> bytes:
        from tailrace.connectors.formats.schemas.registry import Registered

        _, text, references, indexes = self._chosen
        schema = Registered("AVRO" if self._is_avro else "PROTOBUF", text, references)
        subject = self._options.chosen_subject
        assert subject
        return framing.frame(self._source.registry.register(subject, schema), indexes)
