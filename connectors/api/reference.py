"""Describes a connector's options for help and the manual, from its pydantic models."""

import enum
import typing
from datetime import timedelta
from typing import Any, Literal, NamedTuple

from pydantic.fields import FieldInfo

from tailrace.connectors.api.registry import spellings
from tailrace.connectors.api.table import Options
from tailrace.dataflow.units import format_duration, parse_size

_BINARY_UNITS = (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10), ("B", 1))


class Option(NamedTuple):
    """One option, as `tailrace connectors` and the manual list it."""

    names: list[str]
    required: bool
    default: str | None
    """The default as it would be written in a WITH clause."""
    choices: list[str]
    description: str


def describe_options(model: type[Options]) -> list[Option]:
    """A model's options: the required ones, then the connector's own, then the inherited."""
    own_first = [name for base in model.__mro__ for name in vars(base).get("__annotations__", ())]
    fields = sorted(
        model.model_fields.items(),
        key=lambda pair: (not pair[1].is_required(), own_first.index(pair[0])),
    )
    return [
        Option(
            spellings(name, field),
            field.is_required(),
            None if field.is_required() else _as_written(field),
            _choices(field.annotation),
            field.description or "",
        )
        for name, field in fields
    ]


def _choices(annotation: Any) -> list[str]:
    if typing.get_origin(annotation) is Literal:
        return [str(choice) for choice in typing.get_args(annotation)]
    return [choice for inner in typing.get_args(annotation) for choice in _choices(inner)]


def _as_written(field: FieldInfo) -> str | None:
    match default := field.get_default(call_default_factory=True):
        case None | dict() | list() | tuple() | "":
            return None
        case bool():
            return str(default).lower()
        case timedelta():
            return format_duration(default)
        case enum.Enum():
            return str(default.value)
        case int() if any(getattr(each, "func", None) is parse_size for each in field.metadata):
            unit, size = next(pair for pair in _BINARY_UNITS if default % pair[1] == 0)
            return f"{default // size}{unit}"
    return str(default)
