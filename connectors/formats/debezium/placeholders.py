"""Finds the placeholders that Debezium sends for long values that an update did not change."""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.arrays import Mask, as_mask, bytes_of, matches, only
from tailrace.connectors.formats.value_text import as_text
from tailrace.dataflow.changes.unchanged import PATH_SEPARATOR, column_of_path, value_at

_TEXT = "__debezium_unavailable_value"
_BASE64 = base64.b64encode(_TEXT.encode()).decode()
_UUID = "b68a35a7-17ad-35b3-af2a-ae46edb4545a"
_NUMBERS = list(_TEXT.encode())
_DATES = [str(date(1970, 1, 1) + timedelta(days)) for days in _NUMBERS]
_NESTED = [
    json.dumps(form, separators=(",", ":"))
    for form in ([_TEXT], [_BASE64], [_UUID], _NUMBERS, _DATES, {_TEXT: _TEXT})
]
_AS_TEXT = [_TEXT, _BASE64, *_NESTED]
# An hstore is JSON inside a string, unless Debezium is told to send maps.
_AS_JSON = "|".join(
    re.sub(r"(\\\[|\\\{|,|:)", r"\\s*\1\\s*", re.escape(form[:-1])) + r"\s*" + re.escape(form[-1])
    for form in [*map(json.dumps, (_TEXT, _BASE64, _NESTED[-1])), *_NESTED]
)
# The last is how Avro writes the first of the numbers.
_SIGNS = (_TEXT, _BASE64[:-4], _UUID, "95,95,100,101,98,", "95, 95, 100, 101, 98,")
_RAW_SIGNS = (*map(str.encode, _SIGNS), b"\xbe\x01\xbe\x01\xc8\x01\xca\x01\xc4\x01")


def may_have_placeholders(messages: pa.Array) -> bool:
    """Whether any message may hold a placeholder, by a quick search of its bytes."""
    data = bytes_of(messages).tobytes()
    return any(sign in data for sign in _RAW_SIGNS)


def without_placeholders(
    documents: pa.Array, fields: Iterable[pa.Field]
) -> tuple[pa.Array, dict[str, Mask]]:
    """Replace placeholders in JSON by null. Also returns the rows affected, by member path."""
    found: dict[str, Mask] = {}
    if not may_have_placeholders(documents):
        return documents, found
    suspects, cleaned = only(documents, matches(documents, _AS_JSON)), documents
    for path in _paths(fields):
        name = path.rpartition(PATH_SEPARATOR)[2]
        spellings = (re.escape(json.dumps(name, ensure_ascii=each)) for each in (True, False))
        pattern = rf"([{{,]\s*(?i:{'|'.join(spellings)})\s*:\s*)(?:{_AS_JSON})"
        if (rows := matches(suspects, pattern)).any():
            found[path] = rows
            nulled = pc.replace_substring_regex(only(cleaned, rows), pattern, r"\1null")
            cleaned = pc.coalesce(nulled, cleaned)
    return cleaned, found


def left_null(found: Mapping[str, Mask], columns: Mapping[str, pa.Array]) -> dict[str, Mask]:
    """Narrows what `without_placeholders` found, by name at any depth, to the values so decoded."""
    kept = {}
    for path, rows in found.items():
        column, (parent, _, _) = columns[column_of_path(path)], path.rpartition(PATH_SEPARATOR)
        rows = rows & as_mask(value_at(column, path).is_null())
        kept[path] = rows & as_mask(value_at(column, parent).is_valid()) if parent else rows
    return {path: rows for path, rows in kept.items() if rows.any()}


def placeholders_in(rows: pa.RecordBatch) -> dict[str, Mask]:
    """The decoded rows that hold a placeholder, by the path of each column or member."""
    found = {}
    for path in _paths(rows.schema):
        values = value_at(rows[column_of_path(path)], path)
        if not (pa.types.is_primitive(values.type) or pa.types.is_struct(values.type)):
            found[path] = as_mask(pc.is_in(as_text(values), pa.array(_AS_TEXT)))
    return {path: rows for path, rows in found.items() if rows.any()}


def _paths(fields: Iterable[pa.Field]) -> Iterator[str]:
    for field in fields:
        yield field.name
        if pa.types.is_struct(field.type):
            yield from (field.name + PATH_SEPARATOR + each for each in _paths(field.type))
