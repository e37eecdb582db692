"""Converts text and stored values to declared types, by the same rules in every format."""

from tailrace.connectors.formats.values.casts import decode_rows, plain_type, rows_as_text
from tailrace.connectors.formats.values.columns import fold, locate, warn_once
from tailrace.connectors.formats.values.nested import read_values
from tailrace.connectors.formats.values.numbers import exceeds_inferred_scale, is_number
from tailrace.connectors.formats.values.parse_options import ParseOptions
from tailrace.connectors.formats.values.scalars import read_scalars

__all__ = [
    "ParseOptions",
    "decode_rows",
    "exceeds_inferred_scale",
    "fold",
    "is_number",
    "locate",
    "plain_type",
    "read_scalars",
    "read_values",
    "rows_as_text",
    "warn_once",
]
