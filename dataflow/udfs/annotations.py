"""What a Python annotation means in SQL."""

import dataclasses
import datetime
import decimal
import types
import typing
from collections import abc
from collections.abc import Callable, Mapping
from json import loads
from typing import Any

import pyarrow as pa

from tailrace.protos.udf_pb2 import PythonShape

PLAIN_TYPES: Mapping[type, pa.DataType] = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    bytes: pa.binary(),
    decimal.Decimal: pa.decimal128(38, 9),
    datetime.datetime: pa.timestamp("us"),
    datetime.date: pa.date32(),
    datetime.time: pa.time64("us"),
}
_DEEPEST = 16


class UnusableAnnotation(Exception):
    """An annotation has no SQL type. The message says why."""


@dataclasses.dataclass(frozen=True)
class Annotated:
    """An annotation's meaning: its shape for the compiler, its Arrow type and its converter."""

    shape: PythonShape
    result_type: pa.DataType | None
    """None if it says too little to be a result."""
    load: Callable[[Any], Any] | None = None
    """From Arrow's Python value, which is not None, to the annotated one, if they differ."""

    def loaded(self, value: Any) -> Any:
        return value if value is None or self.load is None else self.load(value)

    def named(self, name: str) -> PythonShape:
        shape = PythonShape(name=name)
        shape.MergeFrom(self.shape)
        return shape


def understand(annotation: Any, depth: int = 0) -> Annotated:
    """Translate a Python annotation, or raise UnusableAnnotation."""
    if depth > _DEEPEST:
        raise UnusableAnnotation("it holds itself, or is nested too deeply")
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        choices = [each for each in arguments if each is not types.NoneType]
        if len(choices) > 1:
            raise UnusableAnnotation("a union may only add None to one type")
        inner = understand(choices[0], depth)
        inner.shape.is_optional = True
        return inner
    if origin is typing.Literal:
        kinds = tuple(type(each) for each in arguments)
        return understand(typing.Union[kinds], depth)  # noqa: UP007 - built from values
    if isinstance(origin, typing.NewType):
        return understand(origin.__supertype__, depth)
    if origin in (Any, object):
        return Annotated(PythonShape(kind="any", is_optional=True), None)
    if origin in (list, abc.Sequence, abc.Iterable):
        return _list(understand(arguments[0] if arguments else Any, depth + 1))
    if origin in (dict, abc.Mapping):
        if not arguments or arguments[1] in (Any, object):
            return Annotated(PythonShape(kind="json"), pa.json_(), _from_json)
        return _map(*(understand(each, depth + 1) for each in arguments))
    if isinstance(origin, type):
        if origin in PLAIN_TYPES:
            return Annotated(PythonShape(kind=origin.__name__), PLAIN_TYPES[origin])
        if issubclass(origin, pa.Array | pa.ChunkedArray) and not depth:
            return Annotated(PythonShape(kind="arrow"), None)
        if names := _member_names(origin):
            hints = typing.get_type_hints(origin)
            return _struct(origin, {n: understand(hints.get(n, Any), depth + 1) for n in names})
    raise UnusableAnnotation(
        f"{getattr(annotation, '__name__', annotation)} has no SQL type. Use "
        f"{', '.join(each.__name__ for each in PLAIN_TYPES)}, list[T], dict, a dataclass or a "
        "TypedDict"
    )


def _member_names(kind: type) -> list[str]:
    if dataclasses.is_dataclass(kind):
        return [each.name for each in dataclasses.fields(kind) if each.init]
    if issubclass(kind, dict):  # A TypedDict, whichever module it comes from.
        return list(getattr(kind, "__annotations__", ()))
    return list(getattr(kind, "_fields", ())) if issubclass(kind, tuple) else []


def _from_json(value: Any) -> Any:
    return loads(value) if isinstance(value, str) else value


def _list(item: Annotated) -> Annotated:
    return Annotated(
        PythonShape(kind="list", members=[item.shape]),
        None if item.result_type is None else pa.list_(item.result_type),
        item.load and (lambda values: [item.loaded(each) for each in values]),
    )


def _map(key: Annotated, item: Annotated) -> Annotated:
    if key.result_type is None or pa.types.is_nested(key.result_type):
        raise UnusableAnnotation("the keys of a dict must be of a plain type, such as str")
    return Annotated(
        PythonShape(kind="map", members=[key.shape, item.shape]),
        None if item.result_type is None else pa.map_(key.result_type, item.result_type),
        item.load and (lambda pairs: {name: item.loaded(each) for name, each in pairs.items()}),
    )


def _struct(kind: type, members: Mapping[str, Annotated]) -> Annotated:
    fields = {name: each.result_type for name, each in members.items()}
    return Annotated(
        PythonShape(kind="struct", members=[each.named(name) for name, each in members.items()]),
        None if any(each is None for each in fields.values()) else pa.struct(fields.items()),
        lambda row: kind(**{name: each.loaded(row[name]) for name, each in members.items()}),
    )
