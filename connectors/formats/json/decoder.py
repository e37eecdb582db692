"""JSON objects to rows, from an array with one message or line in each element.

DuckDB parses, but hands every value over as text: its own conversions round 1.7 to 2 and turn
a wrong type into NULL.
"""

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.json.misfits import MisfitCheck
from tailrace.connectors.formats.json.unpacking import (
    has_long_number,
    is_json,
    may_hold_several,
    pointer_to,
    quote_long_numbers,
    unpack,
)
from tailrace.connectors.formats.json.unseen_keys import UnseenKeys
from tailrace.connectors.formats.options import FieldOptions
from tailrace.connectors.formats.sampling import has_mark
from tailrace.connectors.formats.values.arrays import (
    Mask,
    as_mask,
    evaluate,
    matches,
    only,
    spread,
    utf8_or_null,
)
from tailrace.connectors.formats.values.columns import fold
from tailrace.connectors.formats.values.faults import (
    INFERRED,
    NOT_UTF8,
    Column,
    Decoded,
    Faults,
    assemble,
    fault_where,
    first_fault,
    unreadable,
)
from tailrace.connectors.formats.values.missing_columns import KeyWatch
from tailrace.connectors.formats.values.nesting import rebuild_lists, rebuild_maps
from tailrace.connectors.formats.values.scalars import read_scalars
from tailrace.connectors.formats.values.spelling import Spelling
from tailrace.dataflow.errors import OptionError
from tailrace.dataflow.kernels import duck
from tailrace.dataflow.text import suggest

_EXACT = b"tailrace.exact"
"""A key in the metadata of a field that no key in another letter case may fill."""
_SAMPLED_OBJECTS = 64


class Decoder(Protocol):
    def decode(self, messages: pa.Array, columns: Sequence[str]) -> Decoded: ...


class JsonDecoder:
    """Decodes JSON objects as the rows of a table. A message may hold several."""

    def __init__(self, schema: pa.Schema, options: FieldOptions) -> None:
        self._schema = schema
        self._spelling = options.spelling
        self._root = options.json_root
        self._by_key = _fields_by_key(schema, options.json_keys)
        self.keys = [field.name for field in self._by_key.values()]
        """The key of each column."""
        self._watch = KeyWatch(pa.schema(self._by_key.values()))
        self._unseen = UnseenKeys(schema)
        is_inferred = any(has_mark(field, INFERRED) for field in schema)
        self.misfits = MisfitCheck(
            self.keys, allows_missing=is_inferred or options.allow_missing_columns
        )

    def for_dates(self, day_first: bool | None) -> "JsonDecoder":
        """The same decoder, for a file that has shown the order of its days and months."""
        other = copy.copy(self)
        other._spelling = replace(self._spelling, day_first=day_first)
        return other

    def decode(self, messages: pa.Array, columns: Sequence[str]) -> Decoded:
        """Decode these columns of binary messages. A blank or NULL message is no record."""
        text, is_given = utf8_or_null(messages), as_mask(messages.is_valid())
        fields = [self._by_key[name] for name in columns]
        if self._root is None:
            decoded, parsed = self._read(only(text, starts_with(text, "{")), fields)
            if parsed.all() or not may_hold_several(only(text, ~parsed)).any():
                return self._assemble(text, is_given, columns, decoded, parsed)
        text, sources, faults = unpack(text, self._root)
        is_object = starts_with(text, "{")
        if faults is not None:
            is_object = is_object & as_mask(faults.is_null())
        decoded, parsed = self._read(only(text, is_object), fields)
        found = self._assemble(text, is_given[sources], columns, decoded, parsed, faults)
        return replace(found, records=sources[found.records], texts=text.take(found.records))

    def _assemble(
        self,
        text: pa.Array,
        is_given: Mask,
        columns: Sequence[str],
        decoded: Sequence[Column],
        parsed: Mask,
        earlier_faults: Faults = None,
    ) -> Decoded:
        present = parsed if parsed.all() else is_given & ~matches(only(text, ~parsed), r"^\s*$")
        objects, fields = only(text, parsed), [self._by_key[name] for name in columns]
        misfits = self.misfits.faults(objects, fields, decoded)
        unseen = self._unseen.faults(objects, columns, decoded)
        faults = first_fault([earlier_faults, broken_objects(text, parsed), misfits, unseen])
        found = assemble(decoded, pa.schema(map(self._schema.field, columns)), faults, present)
        if fields:
            self._watch.look(objects, found.batch.rename_columns([each.name for each in fields]))
        return found

    def _read(self, objects: pa.Array, fields: list[pa.Field]) -> tuple[list[Column], Mask]:
        """An object that has every nested member is parsed once, and not again for each struct."""
        declared, spelling = self.keys, self._spelling
        paths = leaf_paths(fields)
        sample = objects[:_SAMPLED_OBJECTS]
        if not paths or 2 * texts_with_all(sample, paths)[1].sum() <= len(sample):
            return read_objects(objects, fields, declared, "", spelling)
        texts, is_whole = texts_with_all(objects, paths)
        whole = _from_leaves((only(text, is_whole) for text in texts), fields, "", spelling)
        if is_whole.all():
            return whole, is_whole
        others, parsed = read_objects(only(objects, ~is_whole), fields, declared, "", spelling)
        columns = [
            Column(pc.if_else(is_whole, a.values, b.values), first_fault([a.faults, b.faults]))
            for a, b in zip(whole, others, strict=True)
        ]
        return columns, is_whole | parsed


class UnstructuredDecoder:
    """Each message, which may be any JSON value, is the text of the table's only column."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema

    def decode(self, messages: pa.Array, columns: Sequence[str]) -> Decoded:
        schema = pa.schema([self._schema.field(name) for name in columns])
        text = pc.ascii_trim_whitespace(utf8_or_null(messages))
        faults = first_fault(
            [
                fault_where(as_mask(text.is_null()), NOT_UTF8),
                fault_where(~is_json(text), "not valid JSON"),
            ]
        )
        present = as_mask(messages.is_valid()) & ~as_mask(pc.equal(text, ""))
        return assemble([Column(text)] * len(schema), schema, faults, present)


def _fields_by_key(schema: pa.Schema, keys: Mapping[str, str]) -> dict[str, pa.Field]:
    """Each column's field, named after the key that it is read from."""
    fields = {field.name: field for field in schema}
    by_folded = {fold(name): name for name in fields}
    for written, key in keys.items():
        if (name := by_folded.get(fold(written))) is None:
            advice = suggest(written, fields, "columns") if fields else "Declare the columns."
            raise OptionError(f"json.key.{written}", f"There is no column '{written}'. {advice}")
        fields[name] = fields[name].with_name(key).with_metadata({_EXACT: b""})
    return fields


def broken_objects(text: pa.Array, parsed: Mask) -> Faults:
    """Why each message that was not parsed is no JSON object."""
    if parsed.all():
        return None
    return first_fault(
        [
            fault_where(as_mask(text.is_null()), NOT_UTF8),
            fault_where(is_json(only(text, ~parsed)), "not a JSON object"),
            fault_where(~parsed, "not valid JSON"),
        ]
    )


def read_values(text: pa.Array, target: pa.DataType, name: str, spelling: Spelling) -> Column:
    """Convert a column of text, in which arrays, structs and maps are written as JSON."""
    if not pa.types.is_nested(target):
        return read_scalars(text, target, name, spelling)
    if pa.types.is_struct(target):
        objects = only(text, starts_with(text, "{"))
        names = [field.name for field in target]
        members, parsed = read_objects(objects, list(target), names, f"{name}.", spelling)
        arrays = [member.values for member in members]
        values = pa.StructArray.from_arrays(arrays, fields=list(target), mask=pa.array(~parsed))
        faults = first_fault(member.faults for member in members)
    else:
        is_map = pa.types.is_map(target)
        parsed = starts_with(text, "{" if is_map else "[") & is_json(text)
        documents = only(text, parsed)
        if holds_decimal(target):
            documents = quote_long_numbers(documents)
        read = _read_maps if is_map else _read_lists
        values, faults = read(documents, target, name, spelling)
    wrong_shape = unreadable(text, as_mask(text.is_valid()) & ~parsed, name, target)
    return Column(values, first_fault([wrong_shape, faults]))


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
    spelling: Spelling,
) -> tuple[list[Column], Mask]:
    names = [field.name for field in fields]
    exact = [field.name for field in fields if has_mark(field, _EXACT)]
    members, parsed = member_texts(objects, names, declared, exact)
    texts = list(members)
    decimals = [place for place, field in enumerate(fields) if holds_decimal(field.type)]
    if decimals and (long := has_long_number(objects) & parsed).any():
        quoted = quote_long_numbers(only(objects, long))
        members, _ = member_texts(quoted, [names[place] for place in decimals], declared, exact)
        for place, member in zip(decimals, members, strict=True):
            texts[place] = pc.coalesce(member, texts[place])
    columns = [
        read_values(text, field.type, prefix + field.name, spelling)
        for text, field in zip(texts, fields, strict=True)
    ]
    return columns, parsed


def leaf_paths(fields: Sequence[pa.Field]) -> list[str]:
    """The JSON path of each value that is no struct. No paths, unless they spare some parsing."""

    def paths(field: pa.Field) -> list[list[str]]:
        below = [path for each in _members(field) for path in paths(each)]
        return [[field.name, *path] for path in below or [[]]]

    found = [path for field in fields for path in paths(field)]
    is_plain = all(name.isidentifier() for path in found for name in path)
    if not (is_plain and any(map(_members, fields))) or holds_decimal(pa.struct(fields)):
        return []
    return [".".join(["$", *path]) for path in found]


def texts_with_all(objects: pa.Array, paths: Sequence[str]) -> tuple[list[pa.Array], Mask]:
    """The text at each path, and which objects have every one."""
    texts, _ = texts_at(objects, paths)
    return texts, np.logical_and.reduce([as_mask(text.is_valid()) for text in texts])


def _members(field: pa.Field) -> list[pa.Field]:
    return list(field.type) if pa.types.is_struct(field.type) else []


def _from_leaves(
    texts: Iterator[pa.Array], fields: Sequence[pa.Field], prefix: str, spelling: Spelling
) -> list[Column]:
    columns = []
    for field in fields:
        if inner := _members(field):
            members = _from_leaves(texts, inner, f"{prefix}{field.name}.", spelling)
            values = pa.StructArray.from_arrays([each.values for each in members], fields=inner)
            columns.append(Column(values, first_fault(each.faults for each in members)))
        else:
            columns.append(read_values(next(texts), field.type, prefix + field.name, spelling))
    return columns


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


def _read_lists(arrays: pa.Array, target: pa.DataType, name: str, spelling: Spelling) -> Column:
    lists = evaluate("json_extract_string(value, '$[*]')", arrays)
    items = read_values(lists.flatten(), target.value_type, f"{name}[]", spelling)
    return rebuild_lists(lists, items, target)


def _read_maps(objects: pa.Array, target: pa.DataType, name: str, spelling: Spelling) -> Column:
    lists = evaluate("json_keys(value)", objects)
    texts = evaluate("json_extract_string(value, '$.*')", objects).flatten()
    keys = read_values(lists.flatten(), target.key_type, f"{name} key", spelling)
    items = read_values(texts, target.item_type, f"{name}[]", spelling)
    return rebuild_maps(lists, keys, items, target)


def starts_with(text: pa.Array, bracket: str) -> Mask:
    starts = as_mask(pc.starts_with(text, bracket))
    return starts if starts.all() else starts | matches(only(text, ~starts), rf"^\s*\{bracket}")


def holds_decimal(target: pa.DataType) -> bool:
    children = (target.field(number).type for number in range(target.num_fields))
    return pa.types.is_decimal(target) or any(map(holds_decimal, children))
