"""Encodes a sink's batch as messages, in the format that the options name."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.connectors import OptionError, Table
from tailrace.connectors.formats.arrays import spread
from tailrace.connectors.formats.change_encoders import DebeziumEncoder
from tailrace.connectors.formats.csv.messages import csv_records
from tailrace.connectors.formats.message_options import SCHEMA_FORMATS, MessageSinkOptions
from tailrace.connectors.formats.raw import RAW_TYPES, check_only_column
from tailrace.connectors.formats.replay import upserts
from tailrace.connectors.formats.schema_messages.encoder import SchemaEncoder
from tailrace.connectors.formats.value_text import json_objects as json_objects


class Messages(NamedTuple):
    """Encoded messages, each with the row that it was made from."""

    values: pa.Array
    """Binary. NULL is a tombstone: the row's key was deleted, or its raw value is NULL."""
    rows: pa.RecordBatch
    """The row behind each message, with all the table's columns, for keys and headers."""


class MessageEncoder:
    """Encodes the rows of one table as messages.

    Building one checks the options against the table, and does no I/O.

    An updating table needs either 'debezium_json' or a primary key, whose deletions become
    tombstones. `columns` are those that make up the value; by default, all.
    """

    def __init__(
        self, options: MessageSinkOptions, table: Table, columns: Sequence[str] | None = None
    ) -> None:
        self._table = table
        self._options = options
        self._columns = list(table.schema.names if columns is None else columns)
        self.writes_events = options.format == "debezium_json"
        """Whether each message says how a row changed, so that no primary key is needed."""
        schema = pa.schema([table.schema.field(name) for name in self._columns])
        options.check_schema_options(options.format)
        self._schema_encoder = None
        if options.format in SCHEMA_FORMATS:
            self._schema_encoder = SchemaEncoder(options, table, schema)
        elif options.is_framed:
            raise OptionError("format", "Only 'avro' and 'protobuf' are written with a registry.")
        elif options.format in RAW_TYPES:
            check_only_column(schema, RAW_TYPES[options.format], "format")

    def check(self) -> None:
        """Raise if the schema cannot be used, or its registry would refuse it."""
        if self._schema_encoder:
            self._schema_encoder.check()

    def encode(self, batch: pa.RecordBatch) -> Messages:
        if self.writes_events:
            return self._events(batch)
        if not self._table.changes:
            return Messages(self._values(batch), batch)
        rows, is_deleted = upserts(batch, self._table)
        values = self._values(rows.filter(~is_deleted))
        return Messages(spread(values, np.flatnonzero(~is_deleted), len(rows)), rows)

    def _values(self, rows: pa.RecordBatch) -> pa.Array:
        rows = rows.select(self._columns)
        if self._schema_encoder:
            return self._schema_encoder.encode(rows)
        if self._options.format == "csv":
            return csv_records(rows, self._options.csv_delimiter).cast(pa.binary())
        values = rows.column(0) if self._options.format in RAW_TYPES else json_objects(rows)
        return values.cast(pa.binary())

    def _events(self, batch: pa.RecordBatch) -> Messages:
        texts, numbers = [pa.array([], pa.string())], [np.empty(0, np.int64)]
        for events, rows in DebeziumEncoder(self._table, self._columns).events(batch):
            texts.append(events)
            numbers.append(rows)
        chosen = batch.select(range(len(self._table.schema))).take(np.concatenate(numbers))
        return Messages(pa.concat_arrays(texts).cast(pa.binary()), chosen)
