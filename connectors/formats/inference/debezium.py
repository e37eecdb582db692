"""Infers columns from Debezium's events, where JSON's own types would often mislead."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.arrays import evaluate, matches
from tailrace.connectors.formats.debezium.codings import BASE64_TEXT, columns_in_schema
from tailrace.connectors.formats.debezium.events import Events, whole_numbers
from tailrace.connectors.formats.debezium.placeholders import without_placeholders
from tailrace.connectors.formats.debezium.values import coded_as, item_type
from tailrace.connectors.formats.errors import FormatError
from tailrace.connectors.formats.inference.json import infer_json
from tailrace.connectors.formats.inference.types import inferred_schema
from tailrace.connectors.formats.json.layout import json_layout
from tailrace.connectors.formats.options import DebeziumOptions, DecodingOptions, encodings_of
from tailrace.connectors.formats.values import fold
from tailrace.connectors.formats.values.logical_times import infinity_signs
from tailrace.connectors.formats.values.nested import member_texts

_WORD = r"^(?:[A-Z]?[a-z]+|[A-Z]+|[a-z0-9]*)$"
_ID_NAME = re.compile(r"(?:^|_)(?i:id)$|[a-z]Id$")
_TIME_NAME = re.compile(r"(?i)(?:^|_)(?:date|day|dob|born|birthday|time|on|at)$|date$|^date_")
_DAYS_1900, _DAYS_2100, _DAYS_OF_A_DECADE = -25_567, 47_482, 3_652
_SECONDS_1980, _SECONDS_2100 = 315_532_800, 4_102_444_800


def with_debeziums_types(
    schema: pa.Schema, rows: pa.Array, is_debeziums: bool, options: DebeziumOptions
) -> pa.Schema:
    """Apply debezium.encodings to inferred columns.

    Raises FormatError for a column whose sample may stand for values of another type.
    """
    encodings, fields = encodings_of(options.debezium_encodings), []
    texts, _ = member_texts(without_placeholders(rows, schema)[0], schema.names, schema.names)
    for field, text in zip(schema, texts, strict=True):
        encoding = encodings.get(fold(field.name))
        if encoding not in (None, "plain"):
            kind = coded_as(str(encoding), None).nested_as(field.type).shape.plain
            field = field.with_type(kind)
        elif is_debeziums and not encoding and (doubt := _doubt(field, text)):
            raise FormatError(
                f'the events have no schema, and "{field.name}" may be {doubt[0]}; declare the '
                f"table's columns, or set 'debezium.encodings' = '{field.name}: {doubt[1]}' (or "
                f"'{field.name}: plain' to take it as it is)"
            )
        fields.append(field)
    return pa.schema(fields)


def _doubt(field: pa.Field, text: pa.Array) -> tuple[str, str] | None:
    """What the values may be, and the encoding for that."""
    kind, item = field.type, item_type(field.type)
    while pa.types.is_list(kind):
        text = evaluate("json_extract_string(try_cast(value AS JSON), '$[*]')", text).flatten()
        kind = kind.value_type
    if not len(text := text.drop_null()):
        return None
    if pa.types.is_struct(item):
        return ("a decimal", "decimal(SCALE)") if item.names == ["scale", "value"] else None
    if item == pa.string():
        is_base64 = matches(text, BASE64_TEXT).all() and not matches(text, _WORD).all()
        return ("a decimal, bytes or bits in Base64", "decimal(2)") if is_base64 else None
    if not pa.types.is_integer(item) or _ID_NAME.search(field.name):
        return None
    counts, is_named = whole_numbers(text), bool(_TIME_NAME.search(field.name))
    is_endless = (infinity_signs(counts) != 0) | (abs(abs(counts) - 2**31) < 2**21)
    days = counts[~is_endless]
    are_days = (days >= _DAYS_1900) & (days <= _DAYS_2100) | (days == 2_932_896)  # 9999-12-31
    if (
        len(days)
        and are_days.all()
        and (is_named or 2 * (abs(days) > _DAYS_OF_A_DECADE).sum() > len(days))
    ):
        return "a date, as days since 1970", "days"
    for unit, per_second in (("millis", 10**3), ("micros", 10**6), ("nanos", 10**9)):
        seconds = counts // per_second
        if 2 * ((seconds > _SECONDS_1980) & (seconds < _SECONDS_2100)).sum() >= len(counts):
            return "a timestamp", unit
    return ("a time", "micros") if is_named else None


def infer_debezium(head: bytes, final: bool, options: DecodingOptions) -> pa.Schema | None:
    """Infer columns from a file's first events. Returns None if none has an `after`."""
    layout = json_layout(head, final, pa.schema([]), options)
    if layout is None:
        return None
    events = Events.parse(layout.sample(head, final))
    rows = events.after.drop_null()
    for text in pc.unique(events.schema_fields).drop_null().to_pylist()[::-1]:
        if fields := columns_in_schema(text):
            return inferred_schema(list(fields), [coded.shape.plain for coded in fields.values()])
    if not len(rows):
        return None
    schema = infer_json([rows], options)
    return with_debeziums_types(schema, rows, bool(events.is_debeziums.any()), options)
