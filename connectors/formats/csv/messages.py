"""Decodes and encodes messages of one CSV record, whose fields are in the order of the columns."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats import value_text
from tailrace.connectors.formats.csv.header import Row
from tailrace.connectors.formats.csv.layout import CsvLayout
from tailrace.connectors.formats.errors import Decoded
from tailrace.connectors.formats.message_options import MessageSourceOptions
from tailrace.connectors.formats.options import DecodingOptions
from tailrace.connectors.formats.values.binary_values import join_bytes
from tailrace.dataflow.kernels import duck


class CsvDecoder:
    """Decodes messages that each hold one CSV record."""

    def __init__(self, schema: pa.Schema, options: MessageSourceOptions) -> None:
        shared = {name: value for name, value in options if name in DecodingOptions.model_fields}
        if options.csv_quote is None:  # A message is one record, however many lines it has.
            shared["csv_quote"] = '"'
        settings = DecodingOptions.model_construct(
            **shared, csv_header=False, csv_skip_empty_rows=False
        )
        self._layout = CsvLayout(b"", Row(options.csv_delimiter, [], 0, 0), schema, settings)

    def decode(self, messages: pa.Array, columns: Sequence[str]) -> Decoded:
        is_ended = pc.ends_with(messages, b"\n")
        lines = pc.if_else(is_ended, messages, join_bytes(messages, b"\n"))
        return self._layout.decode(lines, columns)


def csv_records(rows: pa.RecordBatch, delimiter: str) -> pa.Array:
    """Encode each row as one CSV record, without a line end."""
    columns = value_text.column_references(rows.schema)
    fields = [value_text.csv_sql(name, field.type, delimiter) for name, field in columns]
    sql = f", {duck.quote_text(delimiter)}, ".join(fields)
    return value_text.select([f"concat({sql})"], rows)[0]
