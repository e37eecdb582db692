"""Where a sink's rows go, by the options that its connector says identify that."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from tailrace.connectors.registry import find_connector, spellings
from tailrace.connectors.table import Options, Table
from tailrace.dataflow.secret_spans import masked_option
from tailrace.protos.plan_pb2 import ConnectorTable

_USER_AND_PASSWORD = re.compile(r"(?<=://)[^/]*@")


class Destination(NamedTuple):
    """Two sinks write to the same place if these are equal."""

    identity: tuple[str, ...]
    """The connector, and the values of its `identity_options`."""
    address: tuple[str, ...]
    """The values of its `address_options`, without credentials."""


def destination_of(table: ConnectorTable, base_folder: str) -> Destination:
    """The destination of a stored sink. No reference to the environment is expanded."""
    sink = find_connector(table.connector).sink
    assert sink is not None

    def values(names: Sequence[str]) -> list[str]:
        found = ((name, _value(table, sink.options_model, name)) for name in names)
        return [_located(name, value, base_folder) for name, value in found]

    identity = table.connector, *values(sink.identity_options)
    return Destination(identity, tuple(values(sink.address_options)))


def _value(table: ConnectorTable, model: type[Options], option: str) -> str:
    """The option's text, under whichever of its names it was given."""
    known = (spellings(name, field) for name, field in model.model_fields.items())
    names = next((each for each in known if option in each), [option])
    return next((table.options[name] for name in names if name in table.options), "")


def _located(option: str, value: str, base_folder: str) -> str:
    if option == "path" and value and not value.startswith("${"):
        return Table("", pa.schema([]), base_folder).resolve(value).rstrip("/")
    value = _USER_AND_PASSWORD.sub("", masked_option(option, value))
    # Such as sqlite:///relative.db, which has no host.
    return f"{value} in {base_folder}" if re.match(r"[^:/]+:///[^/]", value) else value
