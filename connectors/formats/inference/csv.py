"""Infers the delimiter, header and columns of a CSV file from its first rows."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.arrays import matches
from tailrace.connectors.formats.csv.header import DELIMITERS, Row, first_rows
from tailrace.connectors.formats.csv.layout import CsvLayout
from tailrace.connectors.formats.errors import FormatError
from tailrace.connectors.formats.inference.types import (
    MIXED,
    fits,
    inferred_schema,
    marking_mixed,
    text_type,
)
from tailrace.connectors.formats.layout import FILE_NOT_UTF8
from tailrace.connectors.formats.options import DecodingOptions
from tailrace.connectors.formats.values import ParseOptions

_TEXT_TYPES = (pa.string(), pa.null(), MIXED)
_TOTAL = r"(?i)^(?:(?:grand |sub)?totals?|sum|summe|gesamt):?$"
_FEWEST_ROWS_UNDER_LABELS = 3


def infer_csv(head: bytes, final: bool, options: DecodingOptions) -> pa.Schema | None:
    """Infer the columns of a CSV file from its start. Returns None if it has no rows."""
    header = _sniff_header(head, final, options)
    if header is None:
        return None
    names = header.names
    if not options.csv_header:
        names = [f"column{place}" for place in range(len(names))]
    if "\ufffd" in "".join(names):
        raise FormatError(f"its header is {FILE_NOT_UTF8}")
    if repeated := [name for place, name in enumerate(names) if name in names[:place]]:
        raise FormatError(f'its header has "{repeated[0]}" twice; declare the columns to read')
    layout = CsvLayout(head, header, pa.schema([(name, pa.string()) for name in names]), options)
    columns = [
        pc.utf8_trim_whitespace(layout.without_null_words(text))
        for text in layout.sample(head, final, names)
    ]
    parsing = layout.parsing_of([], [])
    types = _csv_types(columns, parsing)
    if MIXED in types:
        types = _without_labels(columns, types, parsing)
    if "csv_header" not in options.model_fields_set and _looks_like_data(header, types, parsing):
        raise FormatError(
            "its first row looks like data, not a header. "
            "In CREATE TABLE, set 'csv.header' to 'false' or 'true'"
        )
    return inferred_schema(names, types)


def _csv_types(columns: Sequence[pa.Array], parsing: ParseOptions) -> list[pa.DataType]:
    texts = [pc.unique(column).drop_null() for column in columns]
    return [marking_mixed(text_type(text, parsing), text) for text in texts]


def _without_labels(
    columns: Sequence[pa.Array], types: list[pa.DataType], parsing: ParseOptions
) -> list[pa.DataType]:
    """A first row of units or a last one of totals decides no type, and so is then a bad row."""
    end = len(columns[0]) - any(matches(column[-1:], _TOTAL).any() for column in columns)
    if end < _FEWEST_ROWS_UNDER_LABELS:
        return types
    below = _csv_types([column[1:end] for column in columns], parsing)
    firsts = [(c[:1].drop_null(), kind) for c, kind in zip(columns, below, strict=True)]
    firsts = [(first, kind) for first, kind in firsts if kind not in _TEXT_TYPES]
    if len(firsts) > 1 and not any(len(f) and fits(f, kind, parsing) for f, kind in firsts):
        return [new if old == MIXED else old for old, new in zip(types, below, strict=True)]
    return types if end == len(columns[0]) else _csv_types([c[:end] for c in columns], parsing)


def csv_names(head: bytes, final: bool, options: DecodingOptions) -> list[str]:
    """The names in the detected header of a CSV file."""
    header = _sniff_header(head, final, options)
    return header.names if header else []


def _sniff_header(head: bytes, final: bool, options: DecodingOptions) -> Row | None:
    """The first row, under any title, that has a name for about every field."""
    delimiter = options.csv_delimiter or _sniff_delimiter(head, final, options)
    rows = list(first_rows(head, final, delimiter, options))
    if _usual_width(rows) > 1:
        rows = [row for row in rows if not row.is_directive]
    if not rows or not options.csv_header:
        return rows[0] if rows else None
    usual_width = _usual_width(rows)
    rows = [row for row in rows if len(row.fields) * 2 > usual_width]
    # Spreadsheets pad titles and group labels to the table's width, so empty cells give them away.
    rows = [row for row in rows if any(map(str.strip, row.fields[1:]))] or rows
    # A row with gaps is passed over only for a full one right above the first number. Otherwise
    # the gaps are columns without a name, and the rows below are data.
    full = next((place for place, row in enumerate(rows) if all(map(str.strip, row.fields[1:]))), 0)
    data = next((place for place, row in enumerate(rows) if _has_number(row)), 0)
    return rows[full if data == full + 1 else 0]


def _has_number(row: Row) -> bool:
    return any(field.strip().lstrip("-")[:1].isdigit() for field in row.fields)


def _looks_like_data(header: Row, types: Sequence[pa.DataType], parsing: ParseOptions) -> bool:
    """Whether each name fits the type of the values under it. Years are common as names."""
    typed = [
        (name, kind)
        for name, kind in zip(map(str.strip, header.fields), types, strict=True)
        if name and kind not in _TEXT_TYPES
    ]
    return not all(re.fullmatch(r"(19|20)\d\d", name) for name, _ in typed) and all(
        fits(pa.array([name]), kind, parsing) for name, kind in typed
    )


def _sniff_delimiter(head: bytes, final: bool, options: DecodingOptions) -> str:
    """The one that divides the most rows into the same number of fields."""

    def merit(delimiter: str) -> tuple[int, int]:
        rows = list(first_rows(head, final, delimiter, options))
        width = _usual_width(rows)
        # Under an undivided first row, text that holds the delimiter may be a single column.
        if width < 2 or (len(rows[0].fields) < 2 and not any(map(_has_number, rows))):
            return 0, 0
        return sum(len(row.fields) == width for row in rows), width

    merits = {delimiter: merit(delimiter) for delimiter in DELIMITERS}
    best, second, *_ = sorted(DELIMITERS, key=merits.__getitem__, reverse=True)
    if merits[best] == merits[second] != (0, 0):
        raise FormatError(
            f"its delimiter could be {best!r} or {second!r}. In CREATE TABLE, set 'csv.delimiter'"
        )
    return best


def _usual_width(rows: Sequence[Row]) -> int:
    widths = [len(row.fields) for row in rows]
    return max(widths, key=lambda width: (widths.count(width), width), default=0)
