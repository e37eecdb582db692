"""A test's rows as the columns' types have them. Text is read by the rules of every format."""

import contextlib
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from decimal import Decimal, InvalidOperation
from typing import Any

import pyarrow as pa

from tailrace.connectors.formats.errors import type_name
from tailrace.connectors.formats.values import ParseOptions, read_scalars
from tailrace.testing.errors import Placed, mistake, one_of

Row = dict[str, Any]
GivenRows = Sequence[Mapping[str, Any]]

_JSON_LITERAL = re.compile(r"true|false|-?(0|[1-9]\d{0,300})(\.\d+)?([eE][+-]?\d+)?")


class Text(Placed, str):
    """A scalar of a test file, as it was typed. Only its column can say what it means."""

    is_quoted: bool


class JsonText(str):
    """The value of a TEXT column that was written as a mapping or a list."""


def typed_rows(rows: object, schema: pa.Schema, table: str) -> list[Row]:
    """Convert a test's rows to a table's types. Each keeps just the columns that it names."""
    listed = list_of(rows, f"The rows of {table}", table)
    return _members(listed, list(schema), f"The table {table}", "", rows)


def list_of(rows: object, what: str, *culprits: object) -> Sequence[Mapping[str, Any]]:
    """Check that a test gave a list of mappings, and return it."""
    advice = "such as [{id: 1}, {id: 2}], or [] for none"
    if not isinstance(rows, list | tuple):
        raise mistake(f"{what} must be a list, {advice}.", rows, *culprits)
    for row in rows:
        if not isinstance(row, Mapping):
            raise mistake(f"{what} must be mappings, {advice}.", row, rows)
    return rows


def as_json(value: Any) -> Any:
    """Convert a value that has no column to give its type. Bare numbers and booleans count."""
    if isinstance(value, Text):
        is_literal = not value.is_quoted and _JSON_LITERAL.fullmatch(value)
        return json.loads(value) if is_literal else str(value)
    if isinstance(value, Mapping):
        return {str(key): as_json(each) for key, each in value.items()}
    return [as_json(each) for each in value] if isinstance(value, list | tuple) else value


def _members(
    rows: GivenRows, fields: list[pa.Field], holder: str, prefix: str, above: object
) -> list[Row]:
    kinds = {field.name: field.type for field in fields}
    named: list[Row] = []
    for row in rows:
        named.append({one_of(key, kinds, "column", f"{holder} has"): row[key] for key in row})
        if len(named[-1]) < len(row):
            raise mistake("This row names a column twice.", row, above)
    for name, kind in kinds.items():
        holders = [row for row in named if row.get(name) is not None]
        values = _column([row[name] for row in holders], kind, prefix + name)
        for row, value in zip(holders, values, strict=True):
            row[name] = value
    return named


def _column(values: list[Any], kind: pa.DataType, name: str) -> list[Any]:
    present = [value for value in values if value is not None]
    if not present:
        return values
    if pa.types.is_struct(kind):
        _check(present, Mapping, kind, name)
        members = _members(present, list(kind), f"The column {name}", f"{name}.", None)
        read: list[Any] = [{each: row.get(each) for each in kind.names} for row in members]
    elif pa.types.is_map(kind):
        _check(present, Mapping, kind, name)
        keys = _column([key for each in present for key in each], kind.key_type, name)
        items = _column([x for each in present for x in each.values()], kind.item_type, name)
        read = _regrouped(list(zip(keys, items, strict=True)), present)
    elif pa.types.is_list(kind):
        _check(present, list | tuple, kind, name)
        flat = _column([x for each in present for x in each], kind.value_type, name)
        read = _regrouped(flat, present)
    elif pa.types.is_string(kind):
        _check(present, str | Mapping | list, kind, name)
        read = [str(each) if isinstance(each, str) else _json_text(each) for each in present]
    else:
        read = _scalars(present, kind, name)
    in_order = iter(read)
    return [None if value is None else next(in_order) for value in values]


def _json_text(value: object) -> JsonText:
    return JsonText(json.dumps(as_json(value), separators=(",", ":"), default=str))


def _regrouped(flat: list[Any], groups: list[Any]) -> list[list[Any]]:
    in_order = iter(flat)
    return [list(itertools.islice(in_order, len(group))) for group in groups]


def _check(values: list[Any], allowed: Any, kind: pa.DataType, name: str) -> None:
    for value in values:
        if not isinstance(value, allowed):
            shapes = {"a mapping": Mapping, "a list": list, "a single value": Text}
            found = next((k for k, v in shapes.items() if isinstance(value, v)), repr(value))
            raise mistake(f'The column "{name}" is {type_name(kind)}, but this is {found}.', value)


def _scalars(values: list[Any], kind: pa.DataType, name: str) -> list[Any]:
    _check([each for each in values if isinstance(each, Mapping | list)], (), kind, name)
    read = read_scalars(pa.array(map(_spelt, values), pa.string()), kind, name, ParseOptions())
    faults = [] if read.errors is None else read.errors.to_pylist()
    for value, fault in zip(values, faults, strict=False):
        if fault:
            # What follows is advice on a table's options, which do not apply to a test's rows.
            reason = fault.partition("; ")[0]
            raise mistake(f"{reason[0].upper()}{reason[1:]}.{_example(kind)}", value)
    return [_exactly(value, each, name) for value, each in zip(values, read.values, strict=True)]


def _exactly(written: object, read: pa.Scalar, name: str) -> Any:
    """Return a parsed value, unless it was rounded: a wrong expectation would then pass."""
    with contextlib.suppress(OverflowError, InvalidOperation):
        value = read.as_py()
        if not isinstance(value, Decimal) or Decimal(str(written)) == value:
            return value
    raise mistake(f'Column "{name}": {written} does not fit {type_name(read.type)}.', written)


def _example(kind: pa.DataType) -> str:
    if pa.types.is_timestamp(kind):
        return " Write it as in 2026-01-31 09:30:00."
    return " Write it as in 2026-01-31." if pa.types.is_date(kind) else ""


def _spelt(value: object) -> str:
    if isinstance(value, bytes):
        return "".join(f"\\x{byte:02X}" for byte in value)
    if isinstance(value, timedelta):
        return f"{value.days} days {value.seconds} seconds {value.microseconds} microseconds"
    return str(value)
