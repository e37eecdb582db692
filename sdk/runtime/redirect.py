"""Points a plan's table at Python objects of this process, in place of its own connector.

Queries, previews and pipeline tests all replace connectors this way.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tailrace.connectors import Connector, Options, Sink, Source, Table, UsageError
from tailrace.dataflow.process.handles import object_of
from tailrace.protos.plan_pb2 import ConnectorTable

_CONNECTOR = "_python"


@dataclass(frozen=True)
class Replacement:
    """Builds a redirected table's source or sink. A plan refers to it by its `handle_for`."""

    source: Callable[[Options, Table], Source[Any]] | None = None
    sink: Callable[[Options, Table], Sink[Any]] | None = None


def redirect(table: ConnectorTable, handle: str, destination: str = "") -> None:
    """Point a table at a Replacement. An edit tells sinks apart by their `destination`."""
    table.connector = _CONNECTOR
    table.options.clear()
    table.options.update(key=handle, destination=destination)


def redirected_options(handle: str) -> dict[str, str]:
    """Return the WITH clause of a table that is redirected before it is compiled."""
    return {"connector": _CONNECTOR, "key": handle}


class _Options(Options):
    key: str
    destination: str = ""


def _build(side: str, options: _Options, table: Table) -> Any:
    if (build := getattr(object_of(options.key), side, None)) is None:
        raise UsageError("This connector serves only the tables that tailrace.query reads.")
    return build(options, table)


# The engine builds a connector by calling its class, so these two return the replacement's.


class _Source(Source[_Options]):
    options_model = _Options
    identity_options = ("key",)

    def __new__(cls, options: _Options, table: Table) -> Any:
        return _build("source", options, table)


class _Sink(Sink[_Options]):
    options_model = _Options
    identity_options = ("destination",)

    def __new__(cls, options: _Options, table: Table) -> Any:
        return _build("sink", options, table)


connector = Connector(_Source, _Sink)
