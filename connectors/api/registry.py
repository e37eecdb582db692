"""Finds connectors through their entry points, and builds them from a table's options."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any, TypeVar, get_args, get_origin

from pydantic import AliasChoices, Secret, SecretBytes, SecretStr, ValidationError
from pydantic.fields import FieldInfo

from tailrace.connectors.api.runtime import Runtime, Scope
from tailrace.connectors.api.sink import Sink
from tailrace.connectors.api.source import Source
from tailrace.connectors.api.table import Options, Table
from tailrace.dataflow.errors import OptionError
from tailrace.dataflow.failures import failure_of
from tailrace.dataflow.network.rpc import Link
from tailrace.dataflow.plan.schemas import schema_from_bytes
from tailrace.dataflow.secrets import references
from tailrace.dataflow.storage import paths
from tailrace.dataflow.text import suggest
from tailrace.protos import plan_pb2
from tailrace.protos.control_pb2 import Job
from tailrace.protos.plan_pb2 import ConnectorTable, Plan

logger = logging.getLogger(__name__)

ENTRY_POINT_GROUP = "tailrace.connectors"
_Kind = TypeVar("_Kind")

_are_libraries_optional = ContextVar("are_libraries_optional", default=False)


@dataclass(frozen=True)
class Connector:
    """A source, a sink or both: what an entry point in `tailrace.connectors` names."""

    source: type[Source[Any]] | None = None
    sink: type[Sink[Any]] | None = None
    summary: str = ""
    """One line for `tailrace connectors`: what it reaches, and with which guarantee."""


def require(module: str, extra: str, purpose: str, option: str = "connector") -> None:
    """Raise an error with the install command if a top-level module is missing. Imports nothing."""
    if not _are_libraries_optional.get() and find_spec(module) is None:
        raise OptionError(
            option, f"{purpose} needs the package {module}: pip install 'tailrace[{extra}]'"
        )


@contextmanager
def libraries_optional() -> Iterator[None]:
    """Let `require` pass in this thread, while it builds connectors that will never run."""
    token = _are_libraries_optional.set(True)
    try:
        yield
    finally:
        _are_libraries_optional.reset(token)


def installed_names() -> list[str]:
    """The names of the installed connectors that a script may use."""
    return sorted(name for name in entry_points(group=ENTRY_POINT_GROUP).names if name[0] != "_")


@cache
def find_connector(name: str) -> Connector:
    """Load an installed connector, or raise OptionError."""
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names:
        advice = suggest(name, installed_names(), "installed connectors")
        raise OptionError("connector", f"There is no connector '{name}'. {advice}")
    try:
        connector: Connector = installed[name].load()
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
        raise OptionError("connector", f"The connector '{name}' does not load: {reason}") from error
    return connector


def stored_connector(table: ConnectorTable) -> Connector:
    """A stored table's connector. If its plugin has been removed, it has no source or sink."""
    try:
        return find_connector(table.connector)
    except OptionError:
        return Connector()


def sources_of_kind(plan: Plan, base: type[_Kind]) -> list[tuple[plan_pb2.Source, type[_Kind]]]:
    """A plan's sources whose classes derive from `base`, each with its class."""
    sources = (node.source for node in plan.nodes if node.HasField("source"))
    kinds = ((source, stored_connector(source.table).source) for source in sources)
    return [(source, kind) for source, kind in kinds if kind and issubclass(kind, base)]


def prints_rows(plan: Plan) -> bool:
    """Whether one of a plan's sinks writes to standard output."""
    sinks = (stored_connector(node.sink.table).sink for node in plan.nodes if node.HasField("sink"))
    return any(sink and sink.prints_rows for sink in sinks)


@cache
def option_names(model: type[Options]) -> Sequence[str]:
    """Return every spelling of every option of a model."""
    return [each for name, field in model.model_fields.items() for each in spellings(name, field)]


def spellings(name: str, field: FieldInfo) -> list[str]:
    """An option's names, the usual one first. A name that ends in '.*' is a prefix."""
    if isinstance(field.validation_alias, AliasChoices):
        return [str(choice) for choice in field.validation_alias.choices]
    return [field.alias or name]


def unknown_options(model: type[Options], written: Iterable[str]) -> list[str]:
    """Return the written options that a model does not have."""
    names = option_names(model)
    return [key for key in written if key not in names and not _family_of(key, names)]


def secret_options(connector: str, written: Iterable[str]) -> list[str]:
    """The options of a table that its connector declares to be secret, in order of name."""
    try:
        found = find_connector(connector)
    except OptionError:
        return []
    keys = list(written)
    models = [side.options_model for side in (found.source, found.sink) if side]
    return sorted({key for model in models for key in _declared_secret(model, keys)})


def _declared_secret(model: type[Options], written: Iterable[str]) -> list[str]:
    names, secret = option_names(model), _secret_names(model)
    return [key for key in written if (key if key in names else _family_of(key, names)) in secret]


@cache
def _secret_names(model: type[Options]) -> frozenset[str]:
    fields = model.model_fields.items()
    return frozenset(
        n for name, f in fields if _is_secret(f.annotation) for n in spellings(name, f)
    )


def _is_secret(annotation: object) -> bool:
    kind = get_origin(annotation) or annotation
    if isinstance(kind, type) and issubclass(kind, SecretStr | SecretBytes | Secret):
        return True
    return any(map(_is_secret, get_args(annotation)))


def _family_of(key: str, names: Iterable[str]) -> str | None:
    return next((n for n in names if n.endswith(".*") and key.startswith(n[:-1])), None)


def _gathered(model: type[Options], written: Mapping[str, str]) -> dict[str, Any]:
    """The options, with those that share a '.*' prefix gathered into one dictionary."""
    for name, field in model.model_fields.items():
        if len(given := [key for key in spellings(name, field) if key in written]) > 1:
            raise OptionError(given[1], f"'{given[1]}' and '{given[0]}' are the same option.")
    names = option_names(model)
    values: dict[str, Any] = {}
    for key, value in written.items():
        if (key not in names or key.endswith(".*")) and (family := _family_of(key, names)):
            values.setdefault(family, {})[key[len(family) - 1 :]] = value
        else:
            values[key] = value
    return values


def parse_options(
    model: type[Options], written: Mapping[str, str], also_known: Iterable[str] = ()
) -> Options:
    """Validate options. `also_known` are the engine's own, offered for a misspelt key."""
    for key in unknown_options(model, written):
        advice = suggest(key, [*option_names(model), *also_known], "options")
        raise OptionError(key, f"Unknown option '{key}'. {advice}")
    for key, value in written.items():
        references.hide_secrets_in(key, value)
    # Not a whole family: most of its values are ordinary words, such as a content type.
    for key in set(_declared_secret(model, written)) & set(option_names(model)):
        references.hide(written[key])
    try:
        options = model.model_validate(_gathered(model, written))
    except ValidationError as invalid:
        first = invalid.errors()[0]
        key = str(first["loc"][0]) if first["loc"] else ""
        if first["type"] == "missing":
            raise OptionError(key, f"The option '{key}' is required.") from None
        reason = first["msg"].removeprefix("Value error, ")
        message = f"Bad value for '{key}': {reason}." if key else f"{reason}."
        raise OptionError(key, references.redact(message)) from None
    return options


def build_source(stored: ConnectorTable, base_folder: str) -> Source[Any]:
    """Build a stored table's source, with no runtime yet."""
    source = find_connector(stored.connector).source
    if source is None:
        raise OptionError("connector", f"The connector '{stored.connector}' cannot be read.")
    return source(*_arguments(source.options_model, stored, base_folder))


def runtime_of(job: Job, attempt: int, side: str, table: str, controller: Link | None) -> Runtime:
    """Return what a table's source or sink is told about the attempt that runs it."""
    url = paths.table_url(job.backfill.pipeline_url or job.url, side, table)
    traits = (not job.plan.bare_select, job.is_first_start, job.is_scheduled)
    sources = (node.source for node in job.plan.nodes)
    replayed = [each for each in sources if each.is_replayed and each.table.name == table]
    backfill = job.backfill.id if replayed else None
    feeds_appends = any(each.feeds_appends for each in replayed)
    scope = Scope(job.owner, job.lineage, attempt)
    return Runtime(job.name, scope, url, *traits, controller, backfill, feeds_appends)


def source_of(
    stored: ConnectorTable, job: Job, attempt: int, controller: Link | None = None
) -> Source[Any]:
    """Build a stored table's source, with its runtime."""
    source = build_source(stored, job.plan.base_folder)
    source.runtime = runtime_of(job, attempt, "source", stored.name, controller)
    return source


def forget_sources(
    tables: Iterable[ConnectorTable], job: Job, attempt: int = 0, controller: Link | None = None
) -> None:
    """Have sources release what they hold upstream. A failure is only logged."""
    for stored in tables:
        try:
            with closing(source_of(stored, job, attempt, controller)) as source:
                source.forget()
        except Exception as error:
            reason = failure_of(error).message
            logger.warning("Table %s of %s was not released. %s", stored.name, job.name, reason)


def forget_sinks(tables: Iterable[ConnectorTable], job: Job) -> None:
    """Remove a deleted pipeline's markers from its sinks. A failure is only logged."""
    for stored in tables:
        try:
            with closing(build_sink(stored, job.plan.base_folder)) as sink:
                sink.runtime = runtime_of(job, 0, "sink", stored.name, None)
                sink.forget()
        except Exception as error:
            reason = failure_of(error).message
            logger.warning("Markers of table %s of %s remain. %s", stored.name, job.name, reason)


def build_sink(stored: ConnectorTable, base_folder: str) -> Sink[Any]:
    """Build a stored table's sink, with no runtime yet."""
    sink = find_connector(stored.connector).sink
    if sink is None:
        raise OptionError("connector", f"The connector '{stored.connector}' cannot be written.")
    return sink(*_arguments(sink.options_model, stored, base_folder))


def _arguments(
    model: type[Options], stored: ConnectorTable, base_folder: str
) -> tuple[Options, Table]:
    written = {key: references.expand(value) for key, value in stored.options.items()}
    schema = schema_from_bytes(stored.schema)
    key = tuple(stored.primary_key)
    table = Table(stored.name, schema, base_folder, key, stored.changes, stored.reconcile)
    return parse_options(model, written), table
