"""Where a sink's rows go, by the options that its connector says identify that."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tailrace.connectors.api.registry import find_connector, spellings
from tailrace.connectors.api.table import Options, resolve_path
from tailrace.dataflow.secrets.spans import masked_option
from tailrace.protos.plan_pb2 import ConnectorTable

_USER_AND_PASSWORD = re.compile(r"(?<=://)[^/]*@")


class Destination(NamedTuple):
    """Where a sink writes. Two sinks write to the same place if theirs are equal."""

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


def options_for_tickets(earlier: ConnectorTable, edited: ConnectorTable) -> dict[str, str]:
    """A sink's edited options, with the earlier values of those in `ticket_options`."""
    sink = find_connector(earlier.connector).sink
    assert sink is not None
    kept = {name for each in sink.ticket_options for name in _names(sink.options_model, each)}
    options = {name: value for name, value in edited.options.items() if name not in kept}
    return options | {name: value for name, value in earlier.options.items() if name in kept}


def _value(table: ConnectorTable, model: type[Options], option: str) -> str:
    """The option's text, under whichever of its names it was given."""
    return next((table.options[n] for n in _names(model, option) if n in table.options), "")


def _names(model: type[Options], option: str) -> list[str]:
    known = (spellings(name, field) for name, field in model.model_fields.items())
    return next((each for each in known if option in each), [option])


def _located(option: str, value: str, base_folder: str) -> str:
    if option == "path" and value and not value.startswith("${"):
        return resolve_path(value, base_folder).rstrip("/")
    value = _USER_AND_PASSWORD.sub("", masked_option(option, value))
    # Such as sqlite:///relative.db, which has no host.
    return f"{value} in {base_folder}" if re.match(r"[^:/]+:///[^/]", value) else value
