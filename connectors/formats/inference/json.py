"""Infers columns from the JSON objects at the start of a table's files."""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.arrays import evaluate, matches
from tailrace.connectors.formats.errors import FormatError
from tailrace.connectors.formats.inference.types import (
    MAX_COLUMNS,
    MIXED,
    NUMBERS,
    first_fit,
    fits,
    fraction_type,
    inferred_schema,
    time_type,
    unsortable_times,
)
from tailrace.connectors.formats.json.layout import json_layout
from tailrace.connectors.formats.options import DecodingOptions
from tailrace.connectors.formats.values import ParseOptions, fold
from tailrace.connectors.formats.values.nested import member_texts
from tailrace.dataflow.kernels import duck

# An object is a map if its keys are many and mostly absent, or are few and nearly always absent.
_MAP_SHARE_BY_KEY_COUNT = {200: 1 / 2, 8: 1 / 8}


def json_sample(head: bytes, final: bool, options: DecodingOptions) -> pa.Array | None:
    """The objects at the start of a file, or None if it has no rows yet."""
    layout = json_layout(head, final, pa.schema([]), options)
    if layout is None or not head[layout.data_start :].strip(b" \t\r\n[]"):
        return None
    objects = layout.sample(head, final, options.json_root)
    has_record = len(layout.record_ends(head[layout.data_start :], final)) > 0
    return objects if len(objects) or (has_record and not options.json_root) else None


def infer_json(samples: Sequence[pa.Array], options: DecodingOptions) -> pa.Schema:
    """Infer columns from the sampled objects of several files, whose keys may come and go."""
    objects = pa.concat_arrays(samples)
    objects = objects.filter(evaluate("json_valid(value)", objects))
    if not isinstance(structure := _structure_of(objects), dict) or not structure:
        raise FormatError("it does not start with JSON objects in UTF-8")
    if twins := _twin_keys(objects, structure):
        raise FormatError(
            f'an object has both "{twins[0]}" and "{twins[1]}", which are one name in SQL; '
            f"declare the columns to read, with an option such as 'json.key.other' = '{twins[0]}'"
        )
    fields = _json_fields(objects, structure, options.parsing)
    return inferred_schema([field.name for field in fields], [field.type for field in fields])


def _are_quoted_quantities(text: pa.Array) -> bool:
    """Whether these JSON strings are all numbers, which have another order as text."""
    if not matches(text, r"^-?(?:0|[1-9]\d{0,14})(?:\.\d+)?$").all():
        return False
    in_text_order = text.sort().cast(pa.float64())
    return bool(pc.any(pc.less(in_text_order[1:], in_text_order[:-1])).as_py())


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
    objects: pa.Array, structure: dict[str, Any], parsing: ParseOptions
) -> list[pa.Field]:
    # Keys that differ only in letter case are one column, as SQL could not tell them apart.
    names = list({fold(name): name for name in reversed(structure)}.values())
    names = [name for name in structure if name in names][: MAX_COLUMNS + 1]
    texts, _ = member_texts(objects, names, names)
    return [
        pa.field(name, _json_type(text.drop_null(), structure[name], parsing))
        for name, text in zip(names, texts, strict=True)
    ]


def _json_type(text: pa.Array, structure: object, parsing: ParseOptions) -> pa.DataType:
    if isinstance(structure, dict) and structure:
        if _twin_keys(text, structure):
            return pa.string()
        if (item_type := _map_item_type(text, len(structure), parsing)) is not None:
            return pa.map_(pa.string(), item_type)
        return pa.struct(_json_fields(text, structure, parsing))
    if isinstance(structure, list):
        items = evaluate("json_extract_string(value, '$[*]')", text).flatten().drop_null()
        return pa.list_(_json_type(items, structure[0], parsing))
    text = pc.unique(text)
    if not len(text):
        return pa.null()
    if structure == "VARCHAR":
        kind = time_type(text, parsing)
        is_unsortable = unsortable_times(text).mean() >= 0.5 or _are_quoted_quantities(text)
        return MIXED if kind == pa.string() and is_unsortable else kind
    if matches(text, "^(?:true|false)$").all():
        return pa.bool_()
    if matches(text, r"^-?\d+$").all():
        kind = first_fit(text, NUMBERS[:2], parsing)
    else:
        kind = fraction_type(text, parsing) if fits(text, pa.float64(), parsing) else MIXED
    return MIXED if kind == pa.string() else kind


def _map_item_type(objects: pa.Array, key_count: int, parsing: ParseOptions) -> pa.DataType | None:
    """The type of the values of objects whose keys are data. None for those with fixed keys."""
    shares = [share for count, share in _MAP_SHARE_BY_KEY_COUNT.items() if key_count >= count]
    if not shares:
        return None
    lists = evaluate("json_extract(try_cast(value AS JSON), '$.*')::VARCHAR[]", objects)
    items = lists.flatten()
    filled_count = pc.sum(pc.greater(pc.list_value_length(lists), 0)).as_py() or 0
    is_too_wide = key_count > MAX_COLUMNS
    if len(items) > max(shares) * key_count * filled_count and not is_too_wide:
        return None
    texts = evaluate("value ->> '$'", items).drop_null()
    kind = _json_type(texts, _structure_of(items), parsing)
    return None if kind == MIXED and not is_too_wide else kind


def _structure_of(values: pa.Array) -> Any:
    sql = "SELECT json_group_structure(value::JSON)::VARCHAR FROM input"
    merged = duck.query(sql, pa.record_batch([values], ["value"])).column(0)[0].as_py()
    return json.loads(merged or "null")
