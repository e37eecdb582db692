"""From a sink's rows to records: `value` and `key`, and `millis` and `headers` if it has them."""

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import OptionError, Table
from tailrace.connectors.formats.message_encoder import MessageEncoder, as_text, json_objects
from tailrace.connectors.formats.raw import RAW_TYPES
from tailrace.connectors.kafka.metadata import METADATA_TYPES
from tailrace.connectors.kafka.options import KafkaSinkOptions

_BYTES = (pa.string(), pa.binary())


class RecordEncoder:
    """Building one checks the options against the table, and does no I/O."""

    def __init__(self, options: KafkaSinkOptions, table: Table) -> None:
        self._table = table
        self._time = self._column("sink.timestamp_field", options.timestamp_field)
        if self._time and not pa.types.is_timestamp(table.schema.field(self._time).type):
            raise OptionError("sink.timestamp_field", f"'{self._time}' is not a TIMESTAMP.")
        self._headers = self._column("sink.headers_field", options.headers_field)
        if self._headers and not _holds_headers(table.schema.field(self._headers).type):
            raise OptionError(
                "sink.headers_field", f"'{self._headers}' is not a MAP of TEXT to TEXT or BLOB."
            )
        option = "sink.key_field" if options.key_field else "key.fields"
        self._key = self._key_columns(option, options)
        self._is_raw_key = (options.key_format or ("raw" if options.key_field else "")) == "raw"
        if self._is_raw_key and len(self._key) != 1:
            raise OptionError("key.format", "A 'raw' key has exactly one column.")

        self.values = MessageEncoder(options, table, self._value_columns(options))
        if self.values.writes_events and options.value_fields != "ALL":
            raise OptionError("value.fields-include", "A change event holds the whole row.")
        if table.primary_key and set(self._key) != set(table.primary_key):
            raise OptionError(option, "With a PRIMARY KEY, that is the message's key.")
        if table.changes and not self._key:
            # A row's deletion must follow its insertion, and only one partition keeps an order.
            self._key = table.schema.names

    @property
    def has_keys(self) -> bool:
        return bool(self._key)

    def encode(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, pa.RecordBatch]:
        """The records, and the row behind each."""
        values, rows = self.values.encode(batch)
        columns = {"value": values, "key": self._keys(rows).cast(pa.binary())}
        if self._time:
            columns["millis"] = pc.divide(rows[self._time].cast(pa.int64()), 1000)
        if self._headers:
            columns["headers"] = rows[self._headers].cast(METADATA_TYPES["headers"])
        return pa.record_batch(columns), rows

    def _keys(self, rows: pa.RecordBatch) -> pa.Array:
        if not self._key:
            return pa.nulls(rows.num_rows)
        if not self._is_raw_key:
            return json_objects(rows.select(self._key))
        column = rows[self._key[0]]
        return column if column.type in _BYTES else as_text(column)

    def _key_columns(self, option: str, options: KafkaSinkOptions) -> list[str]:
        if options.key_field and options.key_fields:
            raise OptionError("key.fields", "Give either key.fields or sink.key_field.")
        written = options.key_fields.split(";") if options.key_fields else [options.key_field]
        named = [self._column(option, name) for name in written]
        return [name for name in dict.fromkeys(named) if name] or list(self._table.primary_key)

    def _value_columns(self, options: KafkaSinkOptions) -> list[str]:
        names = self._table.schema.names
        left_out = {self._headers, *(self._key if options.value_fields == "EXCEPT_KEY" else ())}
        if options.format in RAW_TYPES and len(names) > 1:
            left_out |= {self._time, *self._key}
        if not (kept := [name for name in names if name not in left_out]):
            raise OptionError("value.fields-include", "No column is left for the message's value.")
        return kept

    def _column(self, option: str, written: str | None) -> str | None:
        if not written:
            return None
        names: list[str] = self._table.schema.names
        for name in names:
            if name.lower() == written.strip().lower():
                return name
        raise OptionError(option, f"There is no column '{written}' among: {', '.join(names)}.")


def _holds_headers(kind: pa.DataType) -> bool:
    return bool(pa.types.is_map(kind) and kind.key_type == pa.string() and kind.item_type in _BYTES)
