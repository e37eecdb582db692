"""Columns from the start of a file. A type is chosen only if the decoder reads the whole sample
as that type."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.csv.layout import DELIMITERS, CsvLayout, Row, first_rows
from tailrace.connectors.formats.debezium.codings import fields_of
from tailrace.connectors.formats.debezium.events import Events
from tailrace.connectors.formats.debezium.inference import with_debeziums_types
from tailrace.connectors.formats.json.decoder import member_texts
from tailrace.connectors.formats.json.layout import json_layout
from tailrace.connectors.formats.layout import FormatError
from tailrace.connectors.formats.options import DecodingOptions
from tailrace.connectors.formats.values.arrays import Mask, evaluate, matches
from tailrace.connectors.formats.values.columns import fold
from tailrace.connectors.formats.values.faults import INFERRED, NOT_UTF8
from tailrace.connectors.formats.values.scalars import read_scalars
from tailrace.connectors.formats.values.spelling import MICROSECONDS_PER_UNIT, Spelling
from tailrace.connectors.formats.widening import MIXED
from tailrace.dataflow.kernels import duck

_NUMBERS = (pa.int64(), pa.decimal128(38, 0), pa.float64())
_TIMES = (pa.date32(), pa.timestamp("us"), pa.time64("us"))
_MAX_COLUMNS = 2000
_TEXT_TYPES = (pa.string(), pa.null(), MIXED)
_TOTAL = r"(?i)^(?:(?:grand |sub)?totals?|sum|summe|gesamt):?$"
_FEWEST_ROWS_UNDER_LABELS = 3
_VALUES_JUDGED = 1000
# An object is a map if its keys are many and mostly absent, or are few and nearly always absent.
_MAP_SHARE_BY_KEY_COUNT = {200: 1 / 2, 8: 1 / 8}
_CODE = r"^[+-]?0\d+$|^\+\d+$"
_IP_ADDRESS = r"^\d{1,3}(?:\.\d{1,3}){3}$"


def infer_csv(head: bytes, final: bool, options: DecodingOptions) -> pa.Schema | None:
    """None if the file has no rows."""
    header = _sniff_header(head, final, options)
    if header is None:
        return None
    names = header.names
    if not options.csv_header:
        names = [f"column{place}" for place in range(len(names))]
    if "\ufffd" in "".join(names):
        raise FormatError(f"its header is {NOT_UTF8}")
    if repeated := [name for place, name in enumerate(names) if name in names[:place]]:
        raise FormatError(f'its header has "{repeated[0]}" twice; declare the columns to read')
    layout = CsvLayout(head, header, pa.schema([(name, pa.string()) for name in names]), options)
    columns = [
        pc.utf8_trim_whitespace(layout.without_null_words(text))
        for text in layout.sample(head, final, names)
    ]
    spelling = layout.spelling_of([], [])
    types = _csv_types(columns, spelling)
    if MIXED in types:
        types = _without_labels(columns, types, spelling)
    if "csv_header" not in options.model_fields_set and _looks_like_data(header, types, spelling):
        raise FormatError(
            "its first row looks like data, not a header. "
            "In CREATE TABLE, set 'csv.header' to 'false' or 'true'"
        )
    return _schema(names, types)


def _csv_types(columns: Sequence[pa.Array], spelling: Spelling) -> list[pa.DataType]:
    texts = [pc.unique(column).drop_null() for column in columns]
    return [_marking_mixed(text_type(text, spelling), text) for text in texts]


def _without_labels(
    columns: Sequence[pa.Array], types: list[pa.DataType], spelling: Spelling
) -> list[pa.DataType]:
    """A first row of units or a last one of totals decides no type, and so is then a bad row."""
    end = len(columns[0]) - any(matches(column[-1:], _TOTAL).any() for column in columns)
    if end < _FEWEST_ROWS_UNDER_LABELS:
        return types
    below = _csv_types([column[1:end] for column in columns], spelling)
    firsts = [(c[:1].drop_null(), kind) for c, kind in zip(columns, below, strict=True)]
    firsts = [(first, kind) for first, kind in firsts if kind not in _TEXT_TYPES]
    if len(firsts) > 1 and not any(len(f) and _fits(f, kind, spelling) for f, kind in firsts):
        return [new if old == MIXED else old for old, new in zip(types, below, strict=True)]
    return types if end == len(columns[0]) else _csv_types([c[:end] for c in columns], spelling)


def csv_names(head: bytes, final: bool, options: DecodingOptions) -> list[str]:
    header = _sniff_header(head, final, options)
    return header.names if header else []


def json_sample(head: bytes, final: bool, options: DecodingOptions) -> pa.Array | None:
    """The objects at the start of a file, or None if it has no rows yet."""
    layout = json_layout(head, final, pa.schema([]), options)
    if layout is None or not head[layout.data_start :].strip(b" \t\r\n[]"):
        return None
    objects = layout.sample(head, final, options.json_root)
    has_record = len(layout.record_ends(head[layout.data_start :], final)) > 0
    return objects if len(objects) or (has_record and not options.json_root) else None


def infer_json(samples: Sequence[pa.Array], options: DecodingOptions) -> pa.Schema:
    """From the objects of several files at once, which shows the keys that come and go."""
    return _schema_of_objects(pa.concat_arrays(samples), options)


def infer_debezium(head: bytes, final: bool, options: DecodingOptions) -> pa.Schema | None:
    """None if no event in the file has an `after`."""
    layout = json_layout(head, final, pa.schema([]), options)
    if layout is None:
        return None
    events = Events.parse(layout.sample(head, final))
    rows = events.after.drop_null()
    for text in pc.unique(events.schema_fields).drop_null().to_pylist()[::-1]:
        if fields := fields_of(text):
            return _schema(list(fields), [coded.shape.plain for coded in fields.values()])
    if not len(rows):
        return None
    schema = _schema_of_objects(rows, options)
    return with_debeziums_types(schema, rows, bool(events.is_debeziums.any()), options)


def _schema_of_objects(objects: pa.Array, options: DecodingOptions) -> pa.Schema:
    objects = objects.filter(evaluate("json_valid(value)", objects))
    if not isinstance(structure := _structure_of(objects), dict) or not structure:
        raise FormatError("it does not start with JSON objects in UTF-8")
    if twins := _twin_keys(objects, structure):
        raise FormatError(
            f'an object has both "{twins[0]}" and "{twins[1]}", which are one name in SQL; '
            f"declare the columns to read, with an option such as 'json.key.other' = '{twins[0]}'"
        )
    fields = _json_fields(objects, structure, options.spelling)
    return _schema([field.name for field in fields], [field.type for field in fields])


def _schema(names: Sequence[str], types: Sequence[pa.DataType]) -> pa.Schema:
    if len(names) > _MAX_COLUMNS:
        raise FormatError(f"it has more than {_MAX_COLUMNS} columns; declare the ones to read")
    pairs = zip(names, types, strict=True)
    return pa.schema([pa.field(name, kind, metadata={INFERRED: b""}) for name, kind in pairs])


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


def _looks_like_data(header: Row, types: Sequence[pa.DataType], spelling: Spelling) -> bool:
    """Whether each name fits the type of the values under it. Years are common as names."""
    typed = [
        (name, kind)
        for name, kind in zip(map(str.strip, header.fields), types, strict=True)
        if name and kind not in _TEXT_TYPES
    ]
    return not all(re.fullmatch(r"(19|20)\d\d", name) for name, _ in typed) and all(
        _fits(pa.array([name]), kind, spelling) for name, kind in typed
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


def text_type(text: pa.Array, spelling: Spelling) -> pa.DataType:
    """The type of values that carry none, as in CSV."""
    if not len(text):
        return pa.null()
    # Codes, telephone numbers and IP addresses are not quantities.
    if matches(text, _CODE).any() or matches(text, _IP_ADDRESS).all():
        return pa.string()
    if matches(text, "(?i)^(?:true|false)$").all():
        return pa.bool_()
    if matches(text, r"^[+-]?\d{39,}$").any():
        return pa.string()
    if matches(text, r"^[+-]?\d+$").all():
        return _first_fit(text, _NUMBERS, spelling)
    # A value in doubt, like 1,234, still makes a number: reading it then names the option to set.
    for separator in spelling.decimal_separator or ".,":
        certain = replace(spelling, decimal_separator=separator)
        if _fits(text, pa.float64(), certain) and not matches(text, r"\d[ ']\d+$").all():
            grouped = not matches(text, rf"[{separator}a-zA-Z]").any()
            doubtful = matches(text, r"^[+-]?\d+(?:[.,]\d{3})?$").all()
            return pa.int64() if grouped and not doubtful else _fraction_type(text, certain)
    return _time_type(text, spelling)


def _marking_mixed(kind: pa.DataType, text: pa.Array) -> pa.DataType:
    """MIXED for TEXT of which half is numbers or times, which would not sort as such."""
    if kind != pa.string() or matches(text, _CODE).any() or matches(text, _IP_ADDRESS).all():
        return kind
    some = text[:_VALUES_JUDGED]
    is_typed = matches(some, r"^[-+\p{Sc}]*\s?\d[\d.,]*(?:[eE][-+]?\d+)?\s?[%\p{Sc}]?$")
    is_typed = is_typed | _unsortable_times(some)
    return MIXED if 2 * is_typed.sum() >= len(some) else kind


def _unsortable_times(text: pa.Array) -> Mask:
    """Which look like dates whose year does not come first."""
    return matches(text, r"^\d\d?[-/. ](?:\d\d?|[A-Za-z]{3})[-/. ](?:\d\d|\d{4})(?:$|[ T])")


def _are_quoted_quantities(text: pa.Array) -> bool:
    """Whether these JSON strings are all numbers, which have another order as text."""
    if not matches(text, r"^-?(?:0|[1-9]\d{0,14})(?:\.\d+)?$").all():
        return False
    in_text_order = text.sort().cast(pa.float64())
    return bool(pc.any(pc.less(in_text_order[1:], in_text_order[:-1])).as_py())


def _time_type(text: pa.Array, spelling: Spelling) -> pa.DataType:
    if spelling.timestamp_format in MICROSECONDS_PER_UNIT:  # Nothing says which numbers are times.
        spelling = replace(spelling, timestamp_format=None)
    candidates = _TIMES[1:] if matches(text, r"\d:\d\d").any() else _TIMES
    for day_first in (True, False):
        found = _first_fit(text, candidates, replace(spelling, day_first=day_first))
        if found != pa.string():
            return found
    return pa.string()


def _twin_keys(objects: pa.Array, structure: dict[str, Any]) -> list[str]:
    """Keys of one object that differ only in letter case. One column would lose a value."""
    if len(set(map(str.lower, structure))) == len(structure):
        return []
    keys = evaluate("list_sort(list_distinct(json_keys(try_cast(value AS JSON))))", objects)
    flat = keys.flatten()
    members = pa.table(
        {"object": pc.list_parent_indices(keys), "name": pc.utf8_lower(flat), "key": flat}
    )
    groups = members.group_by(["object", "name"], use_threads=False).aggregate([("key", "list")])
    twins = groups["key_list"].filter(pc.greater(pc.list_value_length(groups["key_list"]), 1))
    return twins[0].as_py() if len(twins) else []


def _json_fields(
    objects: pa.Array, structure: dict[str, Any], spelling: Spelling
) -> list[pa.Field]:
    # Keys that differ only in letter case are one column, as SQL could not tell them apart.
    names = list({fold(name): name for name in reversed(structure)}.values())
    names = [name for name in structure if name in names][: _MAX_COLUMNS + 1]
    texts, _ = member_texts(objects, names, names)
    return [
        pa.field(name, _json_type(text.drop_null(), structure[name], spelling))
        for name, text in zip(names, texts, strict=True)
    ]


def _json_type(text: pa.Array, structure: object, spelling: Spelling) -> pa.DataType:
    if isinstance(structure, dict) and structure:
        if _twin_keys(text, structure):
            return pa.string()
        if (item_type := _map_item_type(text, len(structure), spelling)) is not None:
            return pa.map_(pa.string(), item_type)
        return pa.struct(_json_fields(text, structure, spelling))
    if isinstance(structure, list):
        items = evaluate("json_extract_string(value, '$[*]')", text).flatten().drop_null()
        return pa.list_(_json_type(items, structure[0], spelling))
    text = pc.unique(text)
    if not len(text):
        return pa.null()
    if structure == "VARCHAR":
        kind = _time_type(text, spelling)
        is_unsortable = _unsortable_times(text).mean() >= 0.5 or _are_quoted_quantities(text)
        return MIXED if kind == pa.string() and is_unsortable else kind
    if matches(text, "^(?:true|false)$").all():
        return pa.bool_()
    if matches(text, r"^-?\d+$").all():
        kind = _first_fit(text, _NUMBERS[:2], spelling)
    else:
        kind = _fraction_type(text, spelling) if _fits(text, pa.float64(), spelling) else MIXED
    return MIXED if kind == pa.string() else kind


def _map_item_type(objects: pa.Array, key_count: int, spelling: Spelling) -> pa.DataType | None:
    """The type of the values of objects whose keys are data. None for those with fixed keys."""
    shares = [share for count, share in _MAP_SHARE_BY_KEY_COUNT.items() if key_count >= count]
    if not shares:
        return None
    lists = evaluate("json_extract(try_cast(value AS JSON), '$.*')::VARCHAR[]", objects)
    items = lists.flatten()
    filled_count = pc.sum(pc.greater(pc.list_value_length(lists), 0)).as_py() or 0
    is_too_wide = key_count > _MAX_COLUMNS
    if len(items) > max(shares) * key_count * filled_count and not is_too_wide:
        return None
    texts = evaluate("value ->> '$'", items).drop_null()
    kind = _json_type(texts, _structure_of(items), spelling)
    return None if kind == MIXED and not is_too_wide else kind


def _structure_of(values: pa.Array) -> Any:
    sql = "SELECT json_group_structure(value::JSON)::VARCHAR FROM input"
    merged = duck.query(sql, pa.record_batch([values], ["value"])).column(0)[0].as_py()
    return json.loads(merged or "null")


def _fraction_type(text: pa.Array, spelling: Spelling) -> pa.DataType:
    """DOUBLE, unless that would round a whole number among them."""
    wholes = text.filter(matches(text, r"^[+-]?\d{16,38}$")).cast(_NUMBERS[1])
    if not pc.any(pc.greater(pc.abs(wholes), pa.scalar(2**53, _NUMBERS[1]))).as_py():
        return pa.float64()
    is_too_fine = matches(text, r"[.,]\d{19}|[eE]-").any()
    return pa.string() if is_too_fine else _first_fit(text, [pa.decimal128(38, 18)], spelling)


def _first_fit(text: pa.Array, types: Sequence[pa.DataType], spelling: Spelling) -> pa.DataType:
    return next((kind for kind in types if _fits(text, kind, spelling)), pa.string())


def _fits(text: pa.Array, kind: pa.DataType, spelling: Spelling) -> bool:
    parts = (text.slice(0, 4), text)  # Most wrong types fail at once.
    return all(read_scalars(part, kind, "", spelling).faults is None for part in parts)
