"""Checks what a function returns. Left alone, pyarrow would take 1.5 for 1 and text for bytes."""

import dataclasses
import datetime
import decimal
import json
import numbers
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

Check = Callable[[Any], Any]
"""Gives a value that pyarrow stores unchanged, or raises WrongResult."""

_EXACT = decimal.Context(prec=100, traps=[decimal.Inexact, decimal.InvalidOperation])
_FAMILIES: tuple[Callable[[pa.DataType], bool], ...] = (
    pa.types.is_integer,
    pa.types.is_floating,
    pa.types.is_decimal,
    pa.types.is_timestamp,
    pa.types.is_date,
    pa.types.is_time,
    lambda kind: kind in (pa.string(), pa.large_string(), pa.string_view(), pa.json_()),
    lambda kind: (
        kind in (pa.binary(), pa.large_binary(), pa.binary_view())
        or pa.types.is_fixed_size_binary(kind)
    ),
)


class WrongResult(Exception):
    """Raised for a returned value that does not fit the function's declared type."""

    def __init__(self, value: object, problem: str) -> None:
        super().__init__(f"{reprlib.repr(value)} ({type(value).__name__}), which {problem}")


def check_for(kind: pa.DataType) -> Check:
    """Build the check for the values that a function with this result type returns."""
    usual, check = _usual_type(kind), _check_of_values(kind)

    def checked(value: Any) -> Any:
        return value if value is None or type(value) is usual else check(value)

    return checked


def is_same_sort(given: pa.DataType, wanted: pa.DataType) -> bool:
    """Whether only their layout or width differs, so that a checked cast changes no value."""
    if given == wanted or pa.types.is_null(given):
        return True
    if pa.types.is_dictionary(given):
        return is_same_sort(given.value_type, wanted)
    if _is_list(given) and _is_list(wanted):
        return is_same_sort(given.value_type, wanted.value_type)
    if pa.types.is_map(given) and pa.types.is_map(wanted):
        keys_agree = is_same_sort(given.key_type, wanted.key_type)
        return keys_agree and is_same_sort(given.item_type, wanted.item_type)
    if pa.types.is_struct(given) and pa.types.is_struct(wanted):
        pairs = zip(given, wanted, strict=False)
        return given.names == wanted.names and all(is_same_sort(a.type, b.type) for a, b in pairs)
    if pa.types.is_floating(given) and pa.types.is_floating(wanted):
        return bool(given.bit_width <= wanted.bit_width)
    return any(is_member(given) and is_member(wanted) for is_member in _FAMILIES)


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _usual_type(kind: pa.DataType) -> type | None:
    """The Python type whose every value fits, if there is one."""
    return {pa.float64(): float, pa.bool_(): bool, pa.binary(): bytes}.get(kind)


def _check_of_values(kind: pa.DataType) -> Check:
    if pa.types.is_integer(kind):
        return _integer(kind)
    if pa.types.is_decimal(kind):
        return _decimal(kind)
    if _is_list(kind):
        return _list(check_for(kind.value_type))
    if pa.types.is_map(kind):
        return _map(check_for(kind.key_type), check_for(kind.item_type))
    if pa.types.is_struct(kind):
        return _struct({member.name: check_for(member.type) for member in kind})
    if kind == pa.json_():
        return _json
    if pa.types.is_floating(kind):
        return _instance("a float", (numbers.Real,), float, unless=bool)
    if pa.types.is_boolean(kind):
        return _instance("a bool", (np.bool_,), bool)
    if pa.types.is_timestamp(kind):
        return _instance("a datetime", (datetime.datetime,), _in_utc)
    if pa.types.is_date(kind):
        return _instance("a date", (datetime.date,), lambda day: day, unless=datetime.datetime)
    if pa.types.is_time(kind):
        return _instance("a time", (datetime.time,), lambda time: time)
    if is_same_sort(kind, pa.string()):
        return _instance("a str", (str,), str.encode)
    if is_same_sort(kind, pa.binary()):
        return _instance("bytes", (bytes, bytearray, memoryview), bytes)
    return lambda value: pa.scalar(value, kind)


def _instance(name: str, kinds: tuple[type, ...], convert: Check, unless: Any = ()) -> Check:
    def check(value: Any) -> Any:
        if not isinstance(value, kinds) or isinstance(value, unless):
            raise WrongResult(value, f"is not {name}")
        try:
            return convert(value)
        except (OverflowError, ValueError) as error:
            raise WrongResult(value, f"cannot be stored: {error}") from None

    return check


def _in_utc(time: datetime.datetime) -> datetime.datetime:
    return time.astimezone(datetime.UTC) if time.tzinfo else time


def _integer(kind: pa.DataType) -> Check:
    least = -(1 << kind.bit_width - 1) if pa.types.is_signed_integer(kind) else 0
    beyond = least + (1 << kind.bit_width)
    as_int = _instance("an int", (numbers.Integral,), int, unless=bool)

    def check(value: Any) -> Any:
        number = value if type(value) is int else as_int(value)
        if not least <= number < beyond:
            raise WrongResult(value, f"is out of range for {kind}")
        return number

    return check


def _decimal(kind: pa.DataType) -> Check:
    unit = decimal.Decimal(1).scaleb(-kind.scale)
    as_decimal = _instance("a Decimal", (decimal.Decimal, int), decimal.Decimal, unless=bool)

    def check(value: Any) -> Any:
        try:
            exact = _EXACT.quantize(as_decimal(value), unit)
            if exact.is_finite() and len(exact.as_tuple().digits) <= kind.precision:
                return exact
        except decimal.DecimalException:
            pass
        raise WrongResult(
            value,
            f"does not fit DECIMAL({kind.precision},{kind.scale}). Round it, or declare "
            "returns=pa.decimal128(precision, scale)",
        )

    return check


def _list(item: Check) -> Check:
    return _instance("a list", (list, tuple, np.ndarray), lambda items: list(map(item, items)))


def _map(key: Check, item: Check) -> Check:
    def pairs(value: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
        if None in value:
            raise WrongResult(value, "has None as a key")
        return [(key(name), item(each)) for name, each in value.items()]

    return _instance("a dict", (Mapping,), pairs)


def _struct(members: Mapping[str, Check]) -> Check:
    def check(value: Any) -> Any:
        if isinstance(value, Mapping):
            if value.keys() <= members.keys():
                return {name: member(value.get(name)) for name, member in members.items()}
        elif all(hasattr(value, name) for name in members) and (
            dataclasses.is_dataclass(value) or isinstance(value, tuple)
        ):
            return {name: member(getattr(value, name)) for name, member in members.items()}
        raise WrongResult(value, f"is not a struct of {', '.join(members)}")

    return check


def _json(value: Any) -> str:
    if not isinstance(value, dict):
        raise WrongResult(value, "is not a dict")
    try:
        return json.dumps(value, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError) as error:
        raise WrongResult(value, f"is not JSON: {error}") from None
