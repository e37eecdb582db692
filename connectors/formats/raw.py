"""The formats in which a whole message is the value of a table's only column."""

from collections.abc import Hashable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import OptionError
from tailrace.connectors.formats.arrays import as_mask, utf8_or_null
from tailrace.connectors.formats.errors import Column, Decoded, assemble, error_where, type_name
from tailrace.connectors.formats.layout import Layout, bom_length, newline_of

RAW_TYPES = {"raw_string": pa.string(), "raw_bytes": pa.binary()}


def check_only_column(schema: pa.Schema, kind: pa.DataType, option: str) -> None:
    """Raise OptionError unless the table declares no column, or only one of this type."""
    if schema.types not in ([], [kind]):
        raise OptionError(
            option,
            f"A whole message is one value here, so the table has one stored column, such as: "
            f"value {type_name(kind)}. Take it apart, or put it together, in the query.",
        )


class RawDecoder:
    """Reads each whole message as one TEXT or BLOB value."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema

    def decode(self, messages: pa.Array, columns: Sequence[str]) -> Decoded:
        """Decode binary messages. A NULL message is no record."""
        schema = pa.schema([self._schema.field(name) for name in columns])
        values = utf8_or_null(messages) if self._schema.types == [pa.string()] else messages
        errors = error_where(as_mask(values.is_null()), "not valid UTF-8; use 'raw_bytes'")
        present = as_mask(messages.is_valid())
        return assemble([Column(values)] * len(schema), schema, errors, present)


class RawLines(Layout):
    """Reads each line of a file as a value. Text loses a carriage return and a byte order mark."""

    skips_blank_lines = False

    def __init__(self, head: bytes, schema: pa.Schema) -> None:
        self._decoder = RawDecoder(schema)
        self._is_text = schema.types == [pa.string()]
        if self._is_text:
            self.newline = newline_of(head)
            self.data_start = bom_length(head)

    @property
    def kind(self) -> Hashable:
        return RawLines

    def decode(self, records: pa.Array, columns: Sequence[str]) -> Decoded:
        return self._decoder.decode(self.trim(records), columns)

    def trim(self, records: pa.Array) -> pa.Array:
        for ending in (b"\n", b"\r") if self._is_text else (b"\n",):
            shorter = pc.binary_replace_slice(records, -1, 2**31 - 1, b"")
            records = pc.if_else(pc.ends_with(records, ending), shorter, records)
        return records
