"""Checks which types a column takes, and which values it would refuse, round or cut short."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from tailrace.connectors.formats import value_text
from tailrace.connectors.formats.arrays import as_mask
from tailrace.connectors.formats.errors import RowErrors, error_where, first_error, type_name
from tailrace.connectors.formats.values import is_number
from tailrace.connectors.sql.catalog import Binding, ColumnType, Family

Tests = Iterator[tuple[str, str]]
"""DuckDB conditions that hold for a bad value, each with what is wrong."""

_INTEGER_TYPES = {16: "SMALLINT", 32: "INTEGER", 64: "BIGINT"}
_EXACT_DIGITS = {32: 6, 64: 15}
_TOO_LARGE, _ROUNDED = "is out of range", "would be rounded"
# A float or a clock's reading has more digits than anyone means, so only a key's must all be kept.
_ROUNDED_KEY = "would be rounded to another key"


def accepts(target: ColumnType, kind: pa.DataType) -> bool:
    """Whether a column takes this Arrow type. Text goes only where no better type would fit."""
    types = pa.types
    match target.family:
        case Family.BOOLEAN:
            return bool(types.is_boolean(kind))
        case Family.INTEGER | Family.NUMBER:
            return is_number(kind) or types.is_boolean(kind)
        case Family.DECIMAL | Family.FLOAT:
            return is_number(kind)
        case Family.TEXT:
            return not types.is_binary(kind)
        case Family.BYTES:
            return bool(types.is_binary(kind))
        case Family.DATE | Family.TIMESTAMP:
            return bool(types.is_date(kind) or types.is_timestamp(kind))
        case Family.TIME:
            return bool(types.is_time(kind))
        case Family.INTERVAL:
            return bool(types.is_interval(kind))
        case Family.PARSED:
            return bool(types.is_string(kind))
        case Family.ARRAY:
            return types.is_list(kind) and accepts(_item_of(target, kind), kind.value_type)
    return True


def _item_of(array: ColumnType, kind: pa.DataType) -> ColumnType:
    """The type of an array's items. PostgreSQL has one array type for any number of dimensions."""
    assert array.item is not None
    has_more = pa.types.is_list(kind.value_type) and array.item.family is not Family.JSON
    return array if has_more else array.item


class ValueChecks:
    """Finds the rows of a batch whose values the database's columns cannot hold unchanged."""

    def __init__(self, bindings: Sequence[Binding], key: Sequence[Binding]) -> None:
        self._bindings = bindings
        self._tests = [
            (condition, f'a value {reason} in the column "{each.column.name}" ({target.sql})')
            for place, each in enumerate(bindings)
            for target in [each.column.type]
            for condition, reason in _tests(f"c{place}", each.field.type, target)
            if reason != _ROUNDED_KEY or each in key
        ]

    def errors(self, rows: pa.RecordBatch) -> RowErrors:
        found = [
            error_where(as_mask(values.is_null()), f'the column "{each.column.name}" is NOT NULL')
            for each, values in zip(self._bindings, rows.columns, strict=True)
            if values.null_count and each.column.refuses_null
        ]
        if self._tests:
            answers = value_text.select([condition for condition, _ in self._tests], rows)
            for answer, (_, reason) in zip(answers, self._tests, strict=True):
                found.append(error_where(as_mask(answer), reason))
        return first_error(found)


def is_beyond_sqlite(kind: pa.DataType) -> bool:
    """Whether some values of this type are neither a 64-bit integer nor a float."""
    is_long = pa.types.is_decimal(kind) and kind.precision > _EXACT_DIGITS[64]
    return bool(is_long or kind == pa.uint64())


def is_whole(value: str) -> str:
    """A DuckDB condition that holds if a decimal has no fraction."""
    return rf"NOT regexp_matches({value}::VARCHAR, '\.\d*[1-9]')"


def survives_as_float(value: str, kind: pa.DataType, bits: int = 64) -> str:
    """A DuckDB condition that holds if a number survives a round trip through a float."""
    nearest = f"TRY_CAST({value}::VARCHAR AS {'DOUBLE' if bits == 64 else 'FLOAT'})"
    return f"TRY_CAST({nearest}::VARCHAR AS {type_name(kind)}) IS NOT DISTINCT FROM {value}"


def _tests(value: str, kind: pa.DataType, target: ColumnType) -> Tests:
    family = target.family
    if family is Family.ARRAY:
        for condition, reason in _tests("item", kind.value_type, _item_of(target, kind)):
            yield f"list_bool_or(list_transform({value}, lambda item: {condition}))", reason
    elif family is Family.TEXT and target.size is not None:
        yield f"length({value_text.text_sql(value, kind)}) > {target.size}", "is too long"
    elif is_number(kind):
        yield from _number_tests(value, kind, target)
    elif family is Family.DATE and pa.types.is_timestamp(kind):
        yield f"epoch_us({value}) % 86400000000 <> 0", "would lose its time of day"
    elif pa.types.is_temporal(kind) and target.scale is not None and target.scale < 6:
        yield f"microsecond({value}) % {10 ** (6 - target.scale)} <> 0", _ROUNDED_KEY
    if pa.types.is_string(kind):
        if family is Family.NUMBER_IF_POSSIBLE:
            number = r"^\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*$"
            yield f"regexp_matches({value}, '{number}')", "would be turned from text into a number"
        elif not target.holds_nul:
            yield f"contains({value}, chr(0))", "has a NUL character, which is not allowed"


def _number_tests(value: str, kind: pa.DataType, target: ColumnType) -> Tests:
    is_float, family = pa.types.is_floating(kind), target.family
    if family is Family.INTEGER:
        assert target.size is not None
        if not pa.types.is_integer(kind) or _signed_bits(kind) > target.size:
            narrowed = f"TRY_CAST({value} AS {_INTEGER_TYPES[target.size]})"
            yield f"{narrowed} IS NULL AND {value} IS NOT NULL", _TOO_LARGE
        yield from _scale_tests(value, kind, 0)
    elif family is Family.DECIMAL and target.size is not None and target.scale is not None:
        whole_digits = target.size - target.scale
        if is_float:
            yield f"abs({value}) >= '1e{whole_digits}'::DOUBLE AND NOT isnan({value})", _TOO_LARGE
        elif 0 <= whole_digits < _digits(kind) - getattr(kind, "scale", 0):
            yield rf"regexp_matches({value}::VARCHAR, '^-?[1-9]\d{{{whole_digits}}}')", _TOO_LARGE
        yield from _scale_tests(value, kind, target.scale)
    elif family is Family.FLOAT:
        assert target.size is not None
        if is_float and kind.bit_width > target.size:
            narrowed = f"TRY_CAST({value} AS FLOAT)"
            yield f"coalesce({narrowed}, 0) = 0 AND {value} <> 0", _TOO_LARGE
            is_equal = f"{narrowed} IS NOT DISTINCT FROM {value}"
            yield f"NOT ({is_equal} OR {survives_as_float(value, kind, 32)})", _ROUNDED_KEY
        elif not is_float and _digits(kind) > _EXACT_DIGITS[target.size]:
            yield f"NOT ({survives_as_float(value, kind, target.size)})", _ROUNDED
    elif family in (Family.NUMBER, Family.NUMBER_IF_POSSIBLE) and is_beyond_sqlite(kind):
        is_integer = f"{is_whole(value)} AND TRY_CAST({value} AS BIGINT) IS NOT NULL"
        yield f"NOT ({is_integer} OR {survives_as_float(value, kind)})", _ROUNDED


def _scale_tests(value: str, kind: pa.DataType, scale: int) -> Tests:
    if scale < 0:
        yield f"{value} % {10**-scale} <> 0", _ROUNDED
    elif pa.types.is_floating(kind):
        reason = _ROUNDED_KEY if scale else _ROUNDED
        yield f"printf('%.{scale}f', {value})::{type_name(kind)} <> {value}", reason
    elif getattr(kind, "scale", 0) > scale:
        yield rf"regexp_matches({value}::VARCHAR, '\.\d{{{scale}}}\d*[1-9]')", _ROUNDED


def _signed_bits(kind: pa.DataType) -> int:
    return int(kind.bit_width + pa.types.is_unsigned_integer(kind))


def _digits(kind: pa.DataType) -> int:
    if pa.types.is_decimal(kind):
        return int(kind.precision)
    return len(str(2 ** (_signed_bits(kind) - 1)))
