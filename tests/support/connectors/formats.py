"""Drives the message formats as a connector does."""

import io
from dataclasses import dataclass

import fastavro
import numpy as np
import pyarrow as pa

from tailrace.connectors import Table
from tailrace.connectors.api.registry import parse_options
from tailrace.connectors.formats.message_decoder import MessageDecoder
from tailrace.connectors.formats.message_encoder import MessageEncoder
from tailrace.connectors.formats.message_options import MessageSinkOptions, MessageSourceOptions


@dataclass
class Read:
    rows: list
    bad: dict
    """Each bad message's reason, by its number."""

    @property
    def values(self):
        return [row[0] for row in self.rows]


class Decoding:
    """With these columns, or else with inferred ones."""

    def __init__(self, columns, options=None, primary_key=(), **more_options):
        parsed = parse_options(MessageSourceOptions, {**(options or {}), **more_options})

        def build(schema):
            return MessageDecoder(parsed, Table("t", schema, "/", primary_key))

        self.schema = pa.schema(columns) if columns else build(pa.schema([])).infer_schema()
        self.decoder = build(self.schema)

    def chunk(self, messages, columns=None, metadata=()):
        return self.decoder.chunk(
            pa.array([b"before", *messages], pa.binary())[1:],
            self.schema.names if columns is None else columns,
            metadata,
            positions=lambda numbers: pa.array([f"offset {number}" for number in numbers]),
            own_metadata=lambda key: pa.array(np.arange(len(messages))),
        )

    def read(self, messages, columns=None, metadata=()):
        chunk = self.chunk(messages, columns, metadata)
        chunk.batch.validate(full=True)
        assert chunk.record_count == len(messages)
        for name in self.schema.names if columns is None else columns:
            assert chunk.batch[name].type == self.schema.field(name).type
        bad = chunk.problems and zip(
            chunk.problems.records.tolist(), chunk.problems.details.to_pylist(), strict=True
        )
        return Read([tuple(row.values()) for row in chunk.batch.to_pylist()], dict(bad or ()))


def encoder(schema, options=None, primary_key=(), changes=False, columns=None, **more_options):
    parsed = parse_options(MessageSinkOptions, {**(options or {}), **more_options})
    return MessageEncoder(parsed, Table("t", pa.schema(schema), "/", primary_key, changes), columns)


def encoded(batch, options=None, **more_options):
    return encoder(batch.schema, options, **more_options).encode(batch).values.to_pylist()


def record_of(name="r", /, **types):
    fields = [{"name": field, "type": kind} for field, kind in types.items()]
    return {"type": "record", "name": name, "fields": fields}


def datum(schema, row):
    written = io.BytesIO()
    fastavro.schemaless_writer(written, schema, row)
    return written.getvalue()


def container(schema, rows, **options):
    written = io.BytesIO()
    fastavro.writer(written, schema, rows, **options)
    return written.getvalue()


def framed(schema_id, record):
    return b"\0" + schema_id.to_bytes(4) + record
