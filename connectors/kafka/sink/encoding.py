"""Encodes a sink's rows as records: `value`, `key`, and perhaps `millis` and `headers`."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import OptionError, Table
from tailrace.connectors.formats.arrays import as_mask, spread, utf8_or_null
from tailrace.connectors.formats.message_decoder import MessageDecoder
from tailrace.connectors.formats.message_encoder import MessageEncoder
from tailrace.connectors.formats.message_options import MessageSinkOptions, MessageSourceOptions
from tailrace.connectors.formats.raw import RAW_TYPES
from tailrace.connectors.formats.value_text import as_text, from_text
from tailrace.connectors.kafka.keys import Key, column_named
from tailrace.connectors.kafka.metadata import METADATA_TYPES
from tailrace.connectors.kafka.options import KafkaSinkOptions

_BYTES = (pa.string(), pa.binary())


class RecordEncoder:
    """Encodes rows as records. Building one checks the options against the table, with no I/O."""

    def __init__(self, options: KafkaSinkOptions, table: Table) -> None:
        self._time = column_named(table, "sink.timestamp_field", options.timestamp_field)
        if self._time and not pa.types.is_timestamp(table.schema.field(self._time).type):
            raise OptionError("sink.timestamp_field", f"'{self._time}' is not a TIMESTAMP.")
        self._headers = column_named(table, "sink.headers_field", options.headers_field)
        if self._headers and not _holds_headers(table.schema.field(self._headers).type):
            raise OptionError(
                "sink.headers_field", f"'{self._headers}' is not a MAP of TEXT to TEXT or BLOB."
            )
        key = Key(options, table, options.key_field)
        if key.format == "raw" and len(table.schema) and not key.columns:
            raise OptionError("key.format", "A 'raw' key has exactly one column.")
        self.values = MessageEncoder(options, table, self._value_columns(options, table, key))
        if self.values.writes_events and options.value_fields != "ALL":
            raise OptionError("value.fields-include", "With debezium_json, this must be 'ALL'.")
        if self.values.writes_events and table.reconcile:
            raise OptionError(
                "reconcile",
                "A topic of change events cannot be reconciled, since a deletion must hold the "
                "whole row. Write upserts, as with format = 'json', or remove the option.",
            )
        # A row's deletion must follow its insertion, and only one partition keeps an order.
        self._key = key.columns or (table.schema.names if table.changes else [])
        self._key_table = key.as_table(table, self._key)
        chosen = MessageSinkOptions.model_construct(**key.format_options("avro_timestamp_format"))
        self._key_options = key.format_options
        self._keys = None if key.format == "raw" else MessageEncoder(chosen, self._key_table)

    @property
    def has_keys(self) -> bool:
        return bool(self._key)

    def check(self) -> None:
        """Raise if a registry would refuse the schema of the values or of the keys."""
        self.values.check()
        if self._key and self._keys:
            self._keys.check()

    def encode(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, pa.RecordBatch]:
        """The records, and the row behind each."""
        values, rows = self.values.encode(batch)
        columns = {"value": values, "key": self._keys_of(rows).cast(pa.binary())}
        if self._time:
            columns["millis"] = pc.divide(rows[self._time].cast(pa.int64()), 1000)
        if self._headers:
            columns["headers"] = rows[self._headers].cast(METADATA_TYPES["headers"])
        return pa.record_batch(columns), rows

    def decode_keys(self, keys: pa.Array) -> pa.RecordBatch:
        """The columns behind these keys, with NULL for any that `encode` would not write so."""
        schema = self._key_table.schema
        if self._keys:
            chunk = self._key_decoder.chunk(keys, schema.names, (), positions=pa.array)
            numbers = chunk.row_records.numbers if chunk.row_records else np.arange(len(keys))
            columns = chunk.batch.columns
        else:
            numbers, kind = np.arange(len(keys)), schema.types[0]
            columns = [keys if kind == pa.binary() else from_text(utf8_or_null(keys), kind)]
        rows = pa.record_batch(columns, self._key)
        written = self._keys_of(rows).cast(pa.binary())
        is_exact = as_mask(pc.equal(written, keys.take(numbers)))
        columns = [spread(c.filter(is_exact), numbers[is_exact], len(keys)) for c in columns]
        return pa.record_batch(columns, self._key)

    @cached_property
    def _key_decoder(self) -> MessageDecoder:
        options = MessageSourceOptions.model_construct(**self._key_options())
        return MessageDecoder(options, self._key_table)

    def _keys_of(self, rows: pa.RecordBatch) -> pa.Array:
        if not self._key:
            return pa.nulls(rows.num_rows)
        keys = rows.select(self._key).rename_columns(self._key_table.schema.names)
        if self._keys:
            return self._keys.encode(keys).values
        return keys[0] if keys[0].type in _BYTES else as_text(keys[0])

    def _value_columns(self, options: KafkaSinkOptions, table: Table, key: Key) -> list[str]:
        names = table.schema.names
        left_out = {self._headers, *key.only_here}
        if options.format in RAW_TYPES and len(names) > 1:
            left_out |= {self._time, *key.columns}
        kept = [name for name in names if name not in left_out]
        if names and not kept:
            raise OptionError("value.fields-include", "No column is left for the message's value.")
        return kept


def _holds_headers(kind: pa.DataType) -> bool:
    return bool(pa.types.is_map(kind) and kind.key_type == pa.string() and kind.item_type in _BYTES)
