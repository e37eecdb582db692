"""Finds connectors through their entry points, and builds them from a table's options."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from pydantic import ValidationError

from tailrace.connectors.sink import Sink
from tailrace.connectors.source import Source
from tailrace.connectors.table import Options, Table
from tailrace.dataflow import secrets
from tailrace.dataflow.errors import OptionError
from tailrace.dataflow.schemas import schema_from_bytes
from tailrace.protos.plan_pb2 import ConnectorTable

ENTRY_POINT_GROUP = "tailrace.connectors"


@dataclass(frozen=True)
class Connector:
    """What an entry point in the group `tailrace.connectors` names."""

    source: type[Source[Any]] | None = None
    sink: type[Sink[Any]] | None = None


def suggest(word: str, choices: Iterable[str], kind: str) -> str:
    """A sentence that offers the nearest choice, or else lists them all."""
    by_lower = {choice.lower(): choice for choice in sorted(choices)}
    if nearest := difflib.get_close_matches(word.lower(), by_lower, n=1):
        return f"Did you mean '{by_lower[nearest[0]]}'?"
    return f"The {kind} are: {', '.join(by_lower.values())}." if by_lower else f"It has no {kind}."


@cache
def find_connector(name: str) -> Connector:
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names:
        advice = suggest(name, installed.names, "installed connectors")
        raise OptionError("connector", f"There is no connector '{name}'. {advice}")
    connector: Connector = installed[name].load()
    return connector


def option_names(model: type[Options]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def parse_options(
    model: type[Options], written: Mapping[str, str], also_known: Iterable[str] = ()
) -> Options:
    """Validate options. `also_known` are the engine's own, offered for a misspelt key."""
    names = option_names(model)
    for key in written:
        if key not in names:
            advice = suggest(key, [*names, *also_known], "options")
            raise OptionError(key, f"Unknown option '{key}'. {advice}")
    try:
        return model.model_validate(written)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        key = str(first["loc"][0]) if first["loc"] else ""
        if first["type"] == "missing":
            raise OptionError(key, f"The option '{key}' is required.") from None
        reason = first["msg"].removeprefix("Value error, ")
        message = f"Bad value for '{key}': {reason}." if key else f"{reason}."
        raise OptionError(key, secrets.redact(message)) from None


def build_source(stored: ConnectorTable, base_folder: str) -> Source[Any]:
    source = find_connector(stored.connector).source
    if source is None:
        raise OptionError("connector", f"The connector '{stored.connector}' cannot be read.")
    return source(*_arguments(source.options_model, stored, base_folder))


def build_sink(stored: ConnectorTable, base_folder: str) -> Sink[Any]:
    sink = find_connector(stored.connector).sink
    if sink is None:
        raise OptionError("connector", f"The connector '{stored.connector}' cannot be written.")
    return sink(*_arguments(sink.options_model, stored, base_folder))


def _arguments(
    model: type[Options], stored: ConnectorTable, base_folder: str
) -> tuple[Options, Table]:
    written = {key: secrets.expand(value) for key, value in stored.options.items()}
    schema = schema_from_bytes(stored.schema)
    table = Table(stored.name, schema, base_folder, tuple(stored.primary_key), stored.changes)
    return parse_options(model, written), table
