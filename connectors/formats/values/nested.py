"""Reads typed values from text in which structs, lists and maps are written as JSON.

DuckDB parses, but hands every value over as text: its own conversions round 1.7 to 2 and turn
a wrong type into NULL.
"""

from collections.abc import Collection, Iterator, Sequence

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Indices
from tailrace.connectors.formats.arrays import Mask, as_mask, evaluate, matches, only, spread
from tailrace.connectors.formats.errors import Column, errors_of_parents, first_error, unreadable
from tailrace.connectors.formats.sampling import has_mark
from tailrace.connectors.formats.values.numbers import has_no_letters
from tailrace.connectors.formats.values.parse_options import ParseOptions
from tailrace.connectors.formats.values.scalars import read_scalars
from tailrace.dataflow.kernels import duck

EXACT_KEY = b"tailrace.exact"
"""A key in the metadata of a field that no key in another letter case may fill."""

LONG_NUMBER = r"-?\d[\d.]{15,}(?:[eE][+-]?\d+)?"
"""The parser reads a fraction as a float, which is exact up to 15 digits."""
# In a number of this many digits, a float's error is a small part of the last one.
_SAFE_DIGITS = 14


def is_json(text: pa.Array) -> Mask:
    """A mask of the values that are valid JSON."""
    return as_mask(evaluate("json_valid(value)", text))


def has_long_number(documents: pa.Array) -> Mask:
    """A mask of the documents with a number that the parser might round."""
    return matches(documents, rf"[:,\[]\s*{LONG_NUMBER}")


def quote_long_numbers(documents: pa.Array) -> pa.Array:
    """Turn long numbers into JSON strings, so that the parser keeps all their digits."""
    string_or_number = rf'"((?:[^"\\]|\\.)*)"|({LONG_NUMBER})'
    return pc.replace_substring_regex(documents, string_or_number, r'"\1\2"')


def pointer_to(*keys: str) -> str:
    """The JSON pointer for these keys, one inside the other."""
    return "".join(f"/{key.replace('~', '~0').replace('/', '~1')}" for key in keys)


def read_values(text: pa.Array, target: pa.DataType, name: str, parsing: ParseOptions) -> Column:
    """Convert a column of text, in which arrays, structs and maps are written as JSON."""
    if not pa.types.is_nested(target):
        return read_scalars(text, target, name, parsing)
    if pa.types.is_struct(target):
        objects = only(text, starts_with(text, "{"))
        names = [field.name for field in target]
        members, parsed = read_objects(objects, list(target), names, f"{name}.", parsing)
        arrays = [member.values for member in members]
        values = pa.StructArray.from_arrays(arrays, fields=list(target), mask=pa.array(~parsed))
        errors = first_error(member.errors for member in members)
    else:
        is_map = pa.types.is_map(target)
        parsed = starts_with(text, "{" if is_map else "[")
        read = _read_maps if is_map else _read_lists
        documents = text
        if holds_decimal(target):  # Quoting could make broken JSON valid.
            documents = quote_long_numbers(only(text, parsed := parsed & is_json(text)))
        try:
            values, errors = read(only(documents, parsed), target, name, parsing)
        except duckdb.InvalidInputException:
            parsed = parsed & is_json(text)
            values, errors = read(only(documents, parsed), target, name, parsing)
    wrong_shape = unreadable(text, as_mask(text.is_valid()) & ~parsed, name, target)
    return Column(values, first_error([wrong_shape, errors]))


def member_texts(
    objects: pa.Array, names: Sequence[str], declared: Collection[str], exact: Collection[str] = ()
) -> tuple[list[pa.Array], Mask]:
    """The text of each named member, and which objects are valid JSON.

    A key in another letter case counts, unless it is `declared` itself or the name is `exact`.
    """
    if not names:
        return [], is_json(objects)
    members, parsed = texts_at(objects, [_path_of(name) for name in names])
    objects = only(objects, parsed)
    if any(member.null_count > objects.null_count for member in members):
        members = _fill_from_other_cases(objects, members, names, declared, exact)
    return members, parsed


def texts_at(objects: pa.Array, paths: Sequence[str]) -> tuple[list[pa.Array], Mask]:
    """The text at each JSON path, and which objects are valid JSON."""
    try:
        members = _extract(objects, paths)
    except duckdb.InvalidInputException:
        objects = only(objects, is_json(objects))
        members = _extract(objects, paths)
    return members, as_mask(objects.is_valid())


def read_objects(
    objects: pa.Array,
    fields: Sequence[pa.Field],
    declared: Collection[str],
    prefix: str,
    parsing: ParseOptions,
) -> tuple[list[Column], Mask]:
    """Decode these fields of JSON objects. Also returns a mask of the objects that were parsed."""
    names = [field.name for field in fields]
    exact = [field.name for field in fields if has_mark(field, EXACT_KEY)]
    members, parsed = member_texts(objects, names, declared, exact)
    texts = list(members)
    decimals = [place for place, field in enumerate(fields) if holds_decimal(field.type)]
    if (long := may_be_rounded(objects, list(zip(fields, texts, strict=True)))).any():
        quoted = quote_long_numbers(only(objects, long))
        members, _ = member_texts(quoted, [names[place] for place in decimals], declared, exact)
        for place, member in zip(decimals, members, strict=True):
            texts[place] = pc.coalesce(member, texts[place])
    columns = [
        read_values(text, field.type, prefix + field.name, parsing)
        for text, field in zip(texts, fields, strict=True)
    ]
    return columns, parsed


def may_be_rounded(objects: pa.Array, members: Sequence[tuple[pa.Field, pa.Array]]) -> Mask:
    """A mask of the objects in which the parser may have changed a decimal in one of these members.

    Searching whole objects costs as much as parsing them, so the members' own text comes first.
    """
    members = [(field, text) for field, text in members if holds_decimal(field.type)]
    is_doubtful = np.zeros(len(objects), np.bool_)
    for field, text in members:
        is_doubtful |= as_mask(text.is_valid()) & ~_is_surely_exact(text, field.type)
    if not is_doubtful.any():
        return is_doubtful
    return has_long_decimal(only(objects, is_doubtful), [field for field, _ in members])


def has_long_decimal(documents: pa.Array, fields: Sequence[pa.Field]) -> Mask:
    """A mask of the documents that may have a long number for a decimal in one of these fields."""
    keys = [key for field in fields for key in _keys_of_decimals(field)]
    if "" in keys:
        return has_long_number(documents)
    # A key with an escape or a letter beyond ASCII may be another spelling of any of them.
    key = rf'(?:"(?i:{"|".join(keys)})|(?:\\.|[^\x00-\x7f])[^"]*)"'
    return matches(documents, rf"{key}\s*:\s*{LONG_NUMBER}")


def _is_surely_exact(text: pa.Array, target: pa.DataType) -> Mask:
    """Where digits that the parser dropped would have been rounded away at this scale too."""
    if not (pa.types.is_decimal(target) and has_no_letters(text)):
        return np.zeros(len(text), np.bool_)
    lengths = np.asarray(pc.binary_length(text).fill_null(0))
    points = np.asarray(pc.find_substring(text, ".").fill_null(-1))
    whole = np.where(points < 0, lengths, points)
    is_exact: Mask = (whole + target.scale <= _SAFE_DIGITS) & (lengths - whole <= target.scale + 1)
    return is_exact


def _keys_of_decimals(field: pa.Field) -> Iterator[str]:
    """The key of each decimal in a field. It is empty if there is none, or it is not plain."""
    if pa.types.is_struct(field.type):
        for member in field.type:
            yield from _keys_of_decimals(member)
    elif holds_decimal(field.type):
        is_plain = field.name.isascii() and field.name.isidentifier()
        yield field.name if is_plain and pa.types.is_decimal(field.type) else ""


def _extract(objects: pa.Array, paths: Sequence[str]) -> list[pa.Array]:
    quoted = ", ".join(map(duck.quote_text, paths))
    picks = ", ".join(f"members[{number + 1}]" for number in range(len(paths)))
    sql = f"SELECT {picks} FROM (SELECT json_extract_string(value, [{quoted}]) members FROM input)"
    return list(duck.map_rows(sql, pa.record_batch([objects], names=["value"])).columns)


def _path_of(name: str) -> str:
    """A JSON path is looked up faster, but only a JSON pointer can spell every name."""
    return f"$.{name}" if name.isidentifier() else pointer_to(name)


def _fill_from_other_cases(
    objects: pa.Array,
    members: list[pa.Array],
    names: Sequence[str],
    declared: Collection[str],
    exact: Collection[str],
) -> list[pa.Array]:
    """Where a member is missing, look for its key in another letter case."""
    incomplete = np.logical_or.reduce([as_mask(member.is_null()) for member in members])
    objects = only(objects, incomplete)
    key_lists = evaluate("json_keys(value)", objects)
    keys = key_lists.flatten()
    undeclared = ~as_mask(pc.is_in(keys, pa.array(declared, pa.string())))
    folded_names = pc.utf8_lower(pa.array(names))
    folded_keys = pc.utf8_lower(only(keys, undeclared))
    if not pc.any(pc.is_in(folded_keys, folded_names)).as_py():
        return members
    values = evaluate("json_extract_string(value, '$.*')", objects).flatten()
    parents = np.asarray(pc.list_parent_indices(key_lists))
    filled = []
    for member, name, folded_name in zip(members, names, folded_names, strict=True):
        is_settled = np.full(len(member), name in exact)
        is_settled[parents[as_mask(pc.equal(keys, name))]] = True  # Its own key says null.
        found = np.flatnonzero(as_mask(pc.equal(folded_keys, folded_name)) & ~is_settled[parents])
        rows, firsts = np.unique(parents[found], return_index=True)
        filled.append(pc.coalesce(member, spread(values.take(found[firsts]), rows, len(member))))
    return filled


def _read_lists(arrays: pa.Array, target: pa.DataType, name: str, parsing: ParseOptions) -> Column:
    lists = evaluate("json_extract_string(value, '$[*]')", arrays)
    items = read_values(lists.flatten(), target.value_type, f"{name}[]", parsing)
    return rebuild_lists(lists, items, target)


def _read_maps(objects: pa.Array, target: pa.DataType, name: str, parsing: ParseOptions) -> Column:
    lists = evaluate("json_keys(value)", objects)
    texts = evaluate("json_extract_string(value, '$.*')", objects).flatten()
    keys = read_values(lists.flatten(), target.key_type, f"{name} key", parsing)
    items = read_values(texts, target.item_type, f"{name}[]", parsing)
    return rebuild_maps(lists, keys, items, target)


def starts_with(text: pa.Array, bracket: str) -> Mask:
    """A mask of the values that start with this bracket, after any white space."""
    starts = as_mask(pc.starts_with(text, bracket))
    return starts if starts.all() else starts | matches(only(text, ~starts), rf"^\s*\{bracket}")


def holds_decimal(target: pa.DataType) -> bool:
    """Whether the type is a decimal, or has one inside it."""
    children = (target.field(number).type for number in range(target.num_fields))
    return pa.types.is_decimal(target) or any(map(holds_decimal, children))


def rebuild_lists(lists: pa.Array, items: Column, target: pa.DataType) -> Column:
    """Lists as long as `lists`, with other items."""
    lengths, parents = _lengths_and_parents(lists)
    offsets = pa.array(np.append(0, np.cumsum(lengths)), pa.int32())
    values = pa.ListArray.from_arrays(offsets, items.values, target, mask=lists.is_null())
    return Column(values, errors_of_parents(items.errors, parents, len(lists)))


def rebuild_maps(lists: pa.Array, keys: Column, items: Column, target: pa.DataType) -> Column:
    """Maps as long as `lists`, with other keys and items."""
    _, parents = _lengths_and_parents(lists)
    readable = as_mask(keys.values.is_valid())  # A map cannot hold NULL for a key that was bad.
    lengths = np.bincount(parents[readable], minlength=len(lists))
    offsets = pa.array(np.append(0, np.cumsum(lengths)), pa.int32())
    entries = keys.values.filter(readable), items.values.filter(readable)
    values = pa.MapArray.from_arrays(offsets, *entries, target, mask=lists.is_null())
    errors = first_error([keys.errors, items.errors])
    return Column(values, errors_of_parents(errors, parents, len(lists)))


def _lengths_and_parents(lists: pa.Array) -> tuple[Indices, Indices]:
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
    return lengths, np.repeat(np.arange(len(lists)), lengths)
