"""Compiles a script whose connectors will never run. They only say what kind of table each is."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from tailrace.compiler import compile_sql
from tailrace.compiler.bind.tables.sinks import stored_schema
from tailrace.compiler.dialects.tables import in_our_spelling
from tailrace.compiler.errors import SqlError
from tailrace.compiler.syntax.ast import CreateTable, CreateWorkflow
from tailrace.compiler.syntax.statements import parse_script
from tailrace.connectors import Sink, Source
from tailrace.connectors.api.registry import libraries_optional
from tailrace.connectors.formats.raw import RAW_TYPES
from tailrace.connectors.generators.impulse import ImpulseSource
from tailrace.connectors.generators.nexmark import NexmarkSource
from tailrace.dataflow.errors import OptionError, UsageError
from tailrace.dataflow.scripts.files import ScriptFiles, read_script
from tailrace.dataflow.secrets.references import ENV_REFERENCE
from tailrace.protos.plan_pb2 import Plan
from tailrace.testing.errors import mistake, one_of
from tailrace.workflows.connector import WorkflowSource

_Built = Source[Any] | Sink[Any]
_Pairs = tuple[tuple[str, str], ...]

_HAVE_FIXED_COLUMNS = (ImpulseSource, NexmarkSource, WorkflowSource)
# For `${env:...}` that is not set: one of these has the form that its option asks for.
_PLACEHOLDERS = (
    "1",
    "unset.invalid:1",
    *(f"{scheme}://unset.invalid/0" for scheme in ("postgresql", "https", "wss", "redis")),
    *(f"{scheme}://unset.invalid" for scheme in ("nats", "mqtt")),
)


@dataclass
class Compiled:
    """A script's plan and its real connectors, by their tables' names in lower case."""

    plan: Plan = field(default_factory=Plan)
    sources: dict[str, Source[Any]] = field(default_factory=dict)
    sinks: dict[str, Sink[Any]] = field(default_factory=dict)
    metadata: dict[str, dict[str, str]] = field(default_factory=dict)
    """For a table, the key of each METADATA column."""
    workflows: list[str] = field(default_factory=list)
    """In the script's order, so each follows those that feed it."""


def stub_compile(
    path: Path, variables: Mapping[str, str], udfs: Mapping[str, str], columns: Mapping[str, str]
) -> Compiled:
    """Compile a script for a test. `columns` lists in SQL those of tables that would infer them."""
    schemas = tuple((name.lower(), _schema_of(listed)) for name, listed in columns.items())
    script = ScriptFiles.read(read_script(path), str(path), variables, udfs or None)
    pairs = (tuple(each.items()) for each in (script.variables, script.includes, script.udfs))
    compiled = _compile(script.text, str(path), str(path.absolute().parent), *pairs, schemas)
    for name in columns:
        one_of(name, compiled.sources, "source table")
    return compiled


def _schema_of(listed: str) -> pa.Schema:
    try:
        table = parse_script(f"CREATE TABLE t ({listed})", {})[0]
        assert isinstance(table, CreateTable)
        return stored_schema(table)
    except SqlError as error:
        advice = "List the columns as in: ts TIMESTAMP, zone TEXT"
        raise mistake(f"{error.message} {advice}", listed) from None


@functools.lru_cache(32)  # Tests share scripts, and UDF files are inspected in a new process.
def _compile(
    text: str,
    filename: str,
    base_folder: str,
    variables: _Pairs,
    includes: _Pairs,
    udf_files: _Pairs,
    schemas: tuple[tuple[str, pa.Schema], ...],
) -> Compiled:
    found = Compiled()

    def build_and_note(build: Callable[[dict[str, str]], _Built], values: dict[str, str]) -> _Built:
        built = _with_placeholders(build, values)
        if isinstance(built, Sink):
            found.sinks[built.table.name.lower()] = built
        else:
            found.sources[built.table.name.lower()] = built
            _forbid_inference(built, dict(schemas))
        return built

    with libraries_optional():
        found.plan = compile_sql(
            text,
            filename=filename,
            base_folder=base_folder,
            variables=dict(variables),
            includes=dict(includes),
            udf_files=dict(udf_files),
            build_connector=build_and_note,
        )
    for statement in parse_script(text, dict(variables), dict(includes)):
        if isinstance(statement, CreateWorkflow):
            found.workflows.append(statement.name.key)
            found.metadata[statement.name.key] = {"completed_at": "completed_at"}
        elif isinstance(statement, CreateTable) and statement.name.key in found.sources:
            declared = in_our_spelling(statement).columns
            keys = {each.name.text: each.metadata.text for each in declared if each.metadata}
            found.metadata[statement.name.key] = keys
    return found


def _with_placeholders(build: Callable[[dict[str, str]], _Built], values: dict[str, str]) -> _Built:
    try:
        return build(values)
    except OptionError as error:
        option = error.option
        if not ENV_REFERENCE.search(values.get(option, "")):
            raise
        for placeholder in _PLACEHOLDERS:
            filled = values | {option: ENV_REFERENCE.sub(placeholder, values[option])}
            try:
                return _with_placeholders(build, filled)
            except OptionError as later:
                if later.option != option:
                    raise
        raise OptionError(option, f"{error} Set its variable to any value of that form.") from None


def _forbid_inference(source: Source[Any], schemas: Mapping[str, pa.Schema]) -> None:
    """Make a source take its columns from `schemas`, where inference would read real data."""
    options, name = dict(source.options), source.table.name
    is_raw = options.get("format") in RAW_TYPES or options.get("json_unstructured")
    if is_raw or isinstance(source, _HAVE_FIXED_COLUMNS):
        return

    def given_schema() -> pa.Schema:
        if name.lower() not in schemas:
            raise UsageError(
                "its columns would be inferred from the real source, which a test does not touch. "
                f'List them in the test, as in columns: {{"{name}": "id BIGINT, name TEXT"}}'
            )
        return schemas[name.lower()]

    source.infer_schema = given_schema  # type: ignore[method-assign]
