"""Checks a table's WITH clause: the engine's options, and the connector that takes the others."""

import contextlib
import difflib
import operator
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any, Literal, TypeVar

import pyarrow as pa
from pydantic import BeforeValidator, Field

from tailrace.compiler import limits
from tailrace.compiler.bind.tables.inference import Inferences, identity_of, inference_keys
from tailrace.compiler.errors import SqlError
from tailrace.compiler.syntax.ast import CreateTable, Name
from tailrace.connectors import Connector, Duration, Options, Sink, Source, Table
from tailrace.connectors.api.registry import (
    find_connector,
    option_names,
    parse_options,
    secret_options,
    spellings,
    unknown_options,
)
from tailrace.dataflow.errors import OptionError, TailraceError
from tailrace.dataflow.plan.schemas import schema_to_bytes
from tailrace.dataflow.secrets import references
from tailrace.dataflow.secrets.spans import masked_option
from tailrace.dataflow.text import suggest
from tailrace.dataflow.units import microseconds, parse_duration
from tailrace.protos import plan_pb2 as pb

Side = Literal["source", "sink"]
_Built = TypeVar("_Built", Source[Any], Sink[Any])
BuildConnector = Callable[[Any, dict[str, str]], Any]
"""Takes the function that builds a table's source or sink, and the options to call it with."""
_LONGEST = timedelta(days=limits.WINDOW_DAYS * 100)


def _duration_or_never(text: str) -> timedelta | None:
    return None if text.strip().lower() == "never" else parse_duration(text)


class EngineOptions(Options):
    """The options that every source has, which the engine handles."""

    bad_data: Literal["fail", "reject", "drop"] = "fail"
    rate_limit: float = Field(0, gt=0, allow_inf_nan=False)
    idle_timeout: Annotated[timedelta | None, BeforeValidator(_duration_or_never)] = timedelta(
        minutes=1
    )
    idle_advance: bool = False
    max_future: Duration = timedelta(days=1)
    state_ttl: str = ""
    """`table_ttls` reads it."""


class EngineSinkOptions(Options):
    """The options that only sinks have, which the engine handles."""

    reconcile: bool = False
    history: bool = False


_ENGINE_OPTIONS = option_names(EngineOptions)
_SINK_OPTIONS = option_names(EngineSinkOptions)
_COMMON_OPTIONS = ("connector", "type")
_NOT_FOR_CONNECTORS = {
    "source": (*_COMMON_OPTIONS, *_ENGINE_OPTIONS),
    "sink": (*_COMMON_OPTIONS, "bad_data", *_SINK_OPTIONS),
}


def no_connector(table: Name, reason: str = "") -> SqlError:
    """The error for a table that needs a connector and has none."""
    return SqlError(
        f"The table '{table.text}' has no connector{reason}.",
        table.at,
        "Add WITH (connector = 'filesystem', path = '...'), or write CREATE VIEW.",
    )


class TableOptions:
    """Checks a table's options, and builds its source or sink from them."""

    def __init__(
        self,
        table: CreateTable,
        base_folder: str,
        inferences: Inferences,
        build_connector: BuildConnector = operator.call,
    ) -> None:
        self._build_connector = build_connector
        self._inferences = inferences
        self._name = table.name
        self._written = table.options
        self._primary_key = table.primary_key
        self._base_folder = base_folder
        self._values = {key: option.value for key, option in table.options.items()}
        self.used_as: set[Side] = set()
        self.is_lookup = self._values.get("type") == "lookup"
        if self.is_lookup:
            self._values["type"] = "source"
        for key in (*_COMMON_OPTIONS, *_ENGINE_OPTIONS, *_SINK_OPTIONS):
            if references.ENV_REFERENCE.search(self._values.get(key, "")):
                raise SqlError(
                    f"The option '{key}' is read at compile time, so it cannot use ${{env:...}}.",
                    table.options[key].value_at,
                    "Write ${name} and pass --set name=VALUE.",
                )
        if "connector" not in self._values:
            for key in difflib.get_close_matches("connector", self._values, n=1, cutoff=0.8):
                raise SqlError(
                    f"Unknown option '{key}'. Did you mean 'connector'?", table.options[key].name.at
                )
            raise no_connector(table.name)
        with self.blaming_options():
            self.connector: Connector = find_connector(self._values["connector"])
            if self._values.get("type", "source") not in ("source", "sink"):
                raise OptionError(
                    "type", "Bad value for 'type': write 'source', 'sink' or 'lookup'."
                )
        if stored := [each.name.text for each in table.columns if each.is_stored]:
            self._key_among(stored)

    def _key_among(self, stored: Sequence[str]) -> list[str]:
        """The primary key, spelt as its columns are."""
        by_key = {name.lower(): name for name in stored}
        key: list[str] = []
        for name in self._primary_key:
            if name.key not in by_key:
                raise SqlError(
                    f"The PRIMARY KEY names '{name.text}', which is not a stored column.",
                    name.at,
                    suggest(name.text, stored, "stored columns"),
                )
            if by_key[name.key] in key:
                raise SqlError(
                    f"The PRIMARY KEY names '{name.text}' twice.", name.at, "Remove one."
                )
            key.append(by_key[name.key])
        return key

    @contextlib.contextmanager
    def blaming_options(self) -> Iterator[None]:
        """Point a connector's error at the option that it names, or else at the table."""
        try:
            yield
        except (TailraceError, OSError) as error:
            option = self._written.get(error.option) if isinstance(error, OptionError) else None
            if option:
                raise SqlError(str(error), option.name.at) from None
            raise SqlError(f"Table '{self._name.text}': {error}", self._name.at) from None

    @cached_property
    def sides(self) -> list[Side]:
        """How the table may be used, the side that knows more of its options first."""
        unknown: dict[Side, int] = {}
        if source := self.connector.source:
            unknown["source"] = len(unknown_options(source.options_model, self._own("source")))
        if sink := self.connector.sink:
            unknown["sink"] = len(unknown_options(sink.options_model, self._own("sink")))
        allowed = [side for side in unknown if self._values.get("type", side) == side]
        return sorted(allowed, key=lambda side: unknown[side])

    def require(self, side: Side, at: int) -> None:
        """Refuse to read a table that is only a sink, or to write one that is only a source."""
        if side not in self.sides:
            verb = "read" if side == "source" else "written"
            reason = (
                f"its type is '{self._values['type']}'"
                if getattr(self.connector, side)
                else f"the connector '{self._values['connector']}' is not a {side}"
            )
            raise SqlError(f"The table '{self._name.text}' cannot be {verb}: {reason}.", at)

    def _own(self, side: Side) -> dict[str, str]:
        engine = _NOT_FOR_CONNECTORS[side]
        own = {key: value for key, value in self._values.items() if key not in engine}
        source, sink = self.connector.source, self.connector.sink
        if len(self.used_as) == 2 and source and sink:  # Each side leaves the other its options.
            ours, other = (source, sink) if side == "source" else (sink, source)
            foreign = unknown_options(ours.options_model, own)
            unknown = set(unknown_options(other.options_model, foreign)) - set(_ENGINE_OPTIONS)
            return {key: own[key] for key in own if key not in foreign or key in unknown}
        return own

    def _build(self, kind: type[_Built], side: Side, schema: pa.Schema) -> _Built:
        values = {
            key: references.expand(text, required=False) for key, text in self._own(side).items()
        }
        reconcile = self._sink_options(side).reconcile
        with self.blaming_options():
            for name in values.keys() & set(_ENGINE_OPTIONS) - set(
                option_names(kind.options_model)
            ):
                raise OptionError(name, f"The option '{name}' is only for tables that are read.")

            def build(values: dict[str, str]) -> _Built:
                options = parse_options(kind.options_model, values, _NOT_FOR_CONNECTORS[side])
                key = tuple(self._key_among(schema.names)) if len(schema) else ()
                table = Table(self._name.text, schema, self._base_folder, key, reconcile=reconcile)
                return kind(options, table)

            built: _Built = self._build_connector(build, values)
            return built

    def source(self, schema: pa.Schema) -> Source[Any]:
        """Build the table's source."""
        assert self.connector.source
        return self._build(self.connector.source, "source", schema)

    def inferred_once(self, infer: Callable[[], pa.Schema]) -> pa.Schema:
        """The table's inferred columns. `infer` is called unless the resumed plan has them."""
        keys = inference_keys(self._name.key, self.identity, self._own("source"))
        return self._inferences.schema_of(keys, infer)

    def sink(self, schema: pa.Schema) -> Sink[Any]:
        """Build the table's sink."""
        assert self.connector.sink
        return self._build(self.connector.sink, "sink", schema)

    def stored(self, side: Side, schema: pa.Schema) -> pb.ConnectorTable:
        """The table as a plan stores it."""
        return pb.ConnectorTable(
            name=masked_option("", self._name.text),  # It may be a URL, as after FROM.
            connector=self._values["connector"],
            options=self._own(side),
            secret_options=secret_options(self._values["connector"], self._own(side)),
            schema=schema_to_bytes(schema),
            primary_key=self._key_among(schema.names),
            reconcile=self._sink_options(side).reconcile,
            wants_history=self._sink_options(side).history,
        )

    def _sink_options(self, side: Side) -> EngineSinkOptions:
        given = {key: self._values[key] for key in _SINK_OPTIONS if key in self._values}
        with self.blaming_options():
            for name in given if side == "source" and "sink" not in self.used_as else ():
                raise OptionError(name, f"The option '{name}' is only for tables that are written.")
            options = parse_options(EngineSinkOptions, given)
        assert isinstance(options, EngineSinkOptions)
        return options if side == "sink" else EngineSinkOptions()

    def engine_settings(self) -> pb.Source:
        """The parts of a plan's source that the engine's options decide."""
        with self.blaming_options():
            given = {key: self._values[key] for key in _ENGINE_OPTIONS if key in self._values}
            options = parse_options(EngineOptions, given)
            assert isinstance(options, EngineOptions)
            if options.idle_advance and options.idle_timeout is None:
                raise OptionError(
                    "idle_advance", "idle_advance needs an idle_timeout other than 'never'."
                )
        time = pb.Source.EventTime(
            max_future_us=microseconds(min(options.max_future, _LONGEST)),
            idle_advance=options.idle_advance,
        )
        if options.idle_timeout is not None:
            time.idle_timeout_us = microseconds(min(options.idle_timeout, _LONGEST))
        return pb.Source(
            bad_data=options.bad_data.upper(), rate_limit=options.rate_limit, event_time=time
        )

    @cached_property
    def identity(self) -> tuple[str, dict[str, str]]:
        """The connector, and the unexpanded options that say which data the table is."""
        return identity_of(self._values["connector"], self._values, self._base_folder)

    def is_same_data(self, other: "TableOptions") -> bool:
        """Whether two tables are the same data. This also compares servers, unlike `identity`."""
        if not (self.identity[1] and self.identity == other.identity and self.connector.source):
            return False
        fields = self.connector.source.options_model.model_fields
        required = [spellings(name, field) for name, field in fields.items() if field.is_required()]
        return all(
            self._first_of(names) == other._first_of(names)
            for names in required
            if self.identity[1].keys().isdisjoint(names)
        )

    def _first_of(self, names: Sequence[str]) -> str | None:
        return next((self._values[name] for name in names if name in self._values), None)
