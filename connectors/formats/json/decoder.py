"""Decodes JSON objects into rows, from an array with one message or line in each element."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import OptionError
from tailrace.connectors.formats.arrays import Mask, as_mask, matches, only, utf8_or_null
from tailrace.connectors.formats.errors import (
    NOT_UTF8,
    Column,
    Decoded,
    RowErrors,
    assemble,
    error_where,
    first_error,
)
from tailrace.connectors.formats.json.key_checks import MismatchCheck, UnseenKeys
from tailrace.connectors.formats.json.unpacking import may_hold_several, unpack
from tailrace.connectors.formats.options import FieldOptions
from tailrace.connectors.formats.sampling import INFERRED, has_mark
from tailrace.connectors.formats.values import ParseOptions
from tailrace.connectors.formats.values.columns import KeyWatch, fold
from tailrace.connectors.formats.values.nested import (
    EXACT_KEY,
    is_json,
    may_be_rounded,
    read_objects,
    read_values,
    starts_with,
    texts_at,
)
from tailrace.dataflow.text import suggest

_SAMPLED_OBJECTS = 64


class Decoder(Protocol):
    """Anything that decodes some columns from an array of binary messages."""

    def decode(self, messages: pa.Array, columns: Sequence[str]) -> Decoded: ...


class JsonDecoder:
    """Decodes JSON objects as the rows of a table. A message may hold several."""

    def __init__(self, schema: pa.Schema, options: FieldOptions) -> None:
        self._schema = schema
        self._parsing = options.parsing
        self._root = options.json_root
        self._by_key = _fields_by_key(schema, options.json_keys)
        self.keys = [field.name for field in self._by_key.values()]
        """The key of each column."""
        self._watch = KeyWatch(pa.schema(self._by_key.values()))
        self._unseen = UnseenKeys(schema)
        is_inferred = any(has_mark(field, INFERRED) for field in schema)
        self.mismatches = MismatchCheck(
            self.keys, allows_missing=is_inferred or options.allow_missing_columns
        )

    def for_dates(self, day_first: bool | None) -> "JsonDecoder":
        """The same decoder, for a file that has shown the order of its days and months."""
        other = copy.copy(self)
        other._parsing = replace(self._parsing, day_first=day_first)
        return other

    def decode(self, messages: pa.Array, columns: Sequence[str]) -> Decoded:
        """Decode these columns of binary messages. A blank or NULL message is no record."""
        text, is_given = utf8_or_null(messages), as_mask(messages.is_valid())
        fields = [self._by_key[name] for name in columns]
        if self._root is None:
            decoded, parsed = self._read(only(text, starts_with(text, "{")), fields)
            if parsed.all() or not may_hold_several(only(text, ~parsed)).any():
                return self._assemble(text, is_given, columns, decoded, parsed)
        text, sources, errors = unpack(text, self._root)
        is_object = starts_with(text, "{")
        if errors is not None:
            is_object = is_object & as_mask(errors.is_null())
        decoded, parsed = self._read(only(text, is_object), fields)
        found = self._assemble(text, is_given[sources], columns, decoded, parsed, errors)
        return replace(found, records=sources[found.records], texts=text.take(found.records))

    def _assemble(
        self,
        text: pa.Array,
        is_given: Mask,
        columns: Sequence[str],
        decoded: Sequence[Column],
        parsed: Mask,
        earlier_errors: RowErrors = None,
    ) -> Decoded:
        present = parsed if parsed.all() else is_given & ~matches(only(text, ~parsed), r"^\s*$")
        objects, fields = only(text, parsed), [self._by_key[name] for name in columns]
        mismatches = self.mismatches.errors(objects, fields, decoded)
        unseen = self._unseen.errors(objects, columns, decoded)
        errors = first_error([earlier_errors, broken_objects(text, parsed), mismatches, unseen])
        found = assemble(decoded, pa.schema(map(self._schema.field, columns)), errors, present)
        if fields:
            self._watch.look(objects, found.batch.rename_columns([each.name for each in fields]))
        return found

    def _read(self, objects: pa.Array, fields: list[pa.Field]) -> tuple[list[Column], Mask]:
        """An object that has every nested member is parsed once, and not again for each struct."""
        declared, parsing = self.keys, self._parsing
        paths = leaf_paths(fields)
        sample = objects[:_SAMPLED_OBJECTS]
        if not paths or 2 * texts_with_all(sample, paths)[1].sum() <= len(sample):
            return read_objects(objects, fields, declared, "", parsing)
        texts, is_whole = texts_with_all(objects, paths)
        is_whole = is_whole & ~may_be_rounded(
            objects, list(zip(_leaves(fields), texts, strict=True))
        )
        whole = _from_leaves((only(text, is_whole) for text in texts), fields, "", parsing)
        if is_whole.all():
            return whole, is_whole
        others, parsed = read_objects(only(objects, ~is_whole), fields, declared, "", parsing)
        columns = [
            Column(pc.if_else(is_whole, a.values, b.values), first_error([a.errors, b.errors]))
            for a, b in zip(whole, others, strict=True)
        ]
        return columns, is_whole | parsed


class UnstructuredDecoder:
    """Reads each message, which may be any JSON value, as the text of the table's only column."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema

    def decode(self, messages: pa.Array, columns: Sequence[str]) -> Decoded:
        schema = pa.schema([self._schema.field(name) for name in columns])
        text = pc.ascii_trim_whitespace(utf8_or_null(messages))
        errors = first_error(
            [
                error_where(as_mask(text.is_null()), NOT_UTF8),
                error_where(~is_json(text), "not valid JSON"),
            ]
        )
        present = as_mask(messages.is_valid()) & ~as_mask(pc.equal(text, ""))
        return assemble([Column(text)] * len(schema), schema, errors, present)


def _fields_by_key(schema: pa.Schema, keys: Mapping[str, str]) -> dict[str, pa.Field]:
    """Each column's field, named after the key that it is read from."""
    fields = {field.name: field for field in schema}
    by_folded = {fold(name): name for name in fields}
    for written, key in keys.items():
        if (name := by_folded.get(fold(written))) is None:
            advice = suggest(written, fields, "columns") if fields else "Declare the columns."
            raise OptionError(f"json.key.{written}", f"There is no column '{written}'. {advice}")
        fields[name] = fields[name].with_name(key).with_metadata({EXACT_KEY: b""})
    return fields


def broken_objects(text: pa.Array, parsed: Mask) -> RowErrors:
    """Why each message that was not parsed is no JSON object."""
    if parsed.all():
        return None
    return first_error(
        [
            error_where(as_mask(text.is_null()), NOT_UTF8),
            error_where(is_json(only(text, ~parsed)), "not a JSON object"),
            error_where(~parsed, "not valid JSON"),
        ]
    )


def leaf_paths(fields: Sequence[pa.Field]) -> list[str]:
    """The JSON path of each value that is no struct. No paths, unless they spare some parsing."""

    def paths(field: pa.Field) -> list[list[str]]:
        below = [path for each in _members(field) for path in paths(each)]
        return [[field.name, *path] for path in below or [[]]]

    found = [path for field in fields for path in paths(field)]
    is_plain = all(name.isidentifier() for path in found for name in path)
    if not (is_plain and any(map(_members, fields))):
        return []
    return [".".join(["$", *path]) for path in found]


def texts_with_all(objects: pa.Array, paths: Sequence[str]) -> tuple[list[pa.Array], Mask]:
    """The text at each path, and which objects have every one."""
    texts, _ = texts_at(objects, paths)
    return texts, np.logical_and.reduce([as_mask(text.is_valid()) for text in texts])


def _members(field: pa.Field) -> list[pa.Field]:
    return list(field.type) if pa.types.is_struct(field.type) else []


def _leaves(fields: Sequence[pa.Field]) -> Iterator[pa.Field]:
    for field in fields:
        yield from _leaves(inner) if (inner := _members(field)) else [field]


def _from_leaves(
    texts: Iterator[pa.Array], fields: Sequence[pa.Field], prefix: str, parsing: ParseOptions
) -> list[Column]:
    columns = []
    for field in fields:
        if inner := _members(field):
            members = _from_leaves(texts, inner, f"{prefix}{field.name}.", parsing)
            values = pa.StructArray.from_arrays([each.values for each in members], fields=inner)
            columns.append(Column(values, first_error(each.errors for each in members)))
        else:
            columns.append(read_values(next(texts), field.type, prefix + field.name, parsing))
    return columns
