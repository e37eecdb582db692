"""The types of columns in events that have no schema, where JSON's own types would mislead."""

import re

import pyarrow as pa

from tailrace.connectors.formats.debezium.codings import BASE64_TEXT
from tailrace.connectors.formats.debezium.events import whole_numbers
from tailrace.connectors.formats.debezium.options import DebeziumOptions, encodings_of
from tailrace.connectors.formats.debezium.placeholders import without_placeholders
from tailrace.connectors.formats.debezium.values import coded_as, item_type
from tailrace.connectors.formats.json.decoder import member_texts
from tailrace.connectors.formats.layout import FormatError
from tailrace.connectors.formats.values.arrays import evaluate, matches
from tailrace.connectors.formats.values.columns import fold
from tailrace.connectors.formats.values.logical_times import infinity_signs

_WORD = r"^(?:[A-Z]?[a-z]+|[A-Z]+|[a-z0-9]*)$"
_ID_NAME = re.compile(r"(?:^|_)(?i:id)$|[a-z]Id$")
_TIME_NAME = re.compile(r"(?i)(?:^|_)(?:date|day|dob|born|birthday|time|on|at)$|date$|^date_")
_DAYS_1900, _DAYS_2100, _DAYS_OF_A_DECADE = -25_567, 47_482, 3_652
_SECONDS_1980, _SECONDS_2100 = 315_532_800, 4_102_444_800


def with_debeziums_types(
    schema: pa.Schema, rows: pa.Array, is_debeziums: bool, options: DebeziumOptions
) -> pa.Schema:
    """Raises FormatError for a column whose sample may stand for values of another type."""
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
