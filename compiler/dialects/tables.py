"""Flink's and Arroyo's ways of declaring a table, as ours."""

from dataclasses import replace

from sqlglot import exp

from tailrace.compiler.dialects.kafka import as_our_kafka
from tailrace.compiler.errors import SqlError
from tailrace.compiler.syntax.nodes import without_parentheses
from tailrace.compiler.syntax.statement_types import (
    KAFKA_CONNECTORS,
    CreateTable,
    Name,
    Option,
    Watermark,
)
from tailrace.connectors.api.registry import installed_names

_RENAMED_OPTIONS = {
    "scan.watermark.idle-timeout": "idle_timeout",
    "sink.rolling-policy.rollover-interval": "rolling_policy.interval",
    "sink.rolling-policy.file-size": "rolling_policy.file_size",
    "idle_micros": "idle_timeout",
}
_RENAMED_CONNECTORS = {"print": "stdout", "jdbc": "sql"}
# Their options differ too much from ours to be translated.
_OTHER_CONNECTORS = {
    "postgres-cdc": "Write connector = 'postgres_cdc', with url = "
    "'postgresql://USER:PASSWORD@HOST:PORT/DATABASE' and table = 'SCHEMA.NAME'.",
    "mysql-cdc": "Read Debezium's events with connector = 'kafka' and format = 'debezium_json'.",
    "datagen": "Write connector = 'impulse', and compute columns from its counter.",
    "single_file": "Write connector = 'filesystem'.",
}
_RENAMED_FORMATS = {"debezium-json": "debezium_json"}


def in_our_spelling(table: CreateTable) -> CreateTable:
    connector = table.options.get("connector")
    kind = connector.value if connector else ""
    if connector and kind in _OTHER_CONNECTORS and kind not in installed_names():
        raise SqlError(
            f"There is no connector '{kind}'.", connector.value_at, _OTHER_CONNECTORS[kind]
        )
    if kind in KAFKA_CONNECTORS:
        table = as_our_kafka(table)
    options = dict(table.options)
    if kind == "jdbc":
        options.pop("driver", None)  # A Java class.
    time, mark = options.pop("event_time_field", None), options.pop("watermark_field", None)
    watermark = table.watermark
    if given := time or mark:
        if watermark:
            raise SqlError(
                f"A table with a WATERMARK cannot also have {given.name.text}.",
                given.name.at,
                "Remove one of them.",
            )
        if not time:
            raise SqlError("watermark_field needs an event_time_field.", given.name.at, "Add one.")
        watermark = Watermark(Name(time.value, time.value_at), _column(mark) if mark else None)
    if kind == "redis":
        table = _with_stored_key(table)
    return replace(
        table, options=_renamed(options), watermark=watermark and _with_delay(watermark, table)
    )


def _with_stored_key(table: CreateTable) -> CreateTable:
    """Arroyo declares a Redis table's key as METADATA FROM 'key'."""
    keys = [each.name for each in table.columns if each.metadata and each.metadata.text == "key"]
    columns = [
        replace(each, metadata=None) if each.name in keys else each for each in table.columns
    ]
    return replace(table, columns=columns, primary_key=table.primary_key or keys)


def _column(option: Option) -> exp.Expr:
    name = exp.to_identifier(option.value)
    name.meta["start"] = option.value_at
    return exp.Column(this=name)


def _renamed(written: dict[str, Option]) -> dict[str, Option]:
    options: dict[str, Option] = {}
    for key, option in written.items():
        ours, value = _RENAMED_OPTIONS.get(key, key), option.value
        if ours in options:
            raise SqlError(
                f"The option '{key}' means the same as '{options[ours].name.text}'.",
                option.name.at,
                "Remove one of them.",
            )
        if key == "idle_micros":
            value = "never" if value == "-1" else f"{value} microseconds"
        elif key == "connector":
            value = _RENAMED_CONNECTORS.get(value, value)
        elif key == "format":
            value = _RENAMED_FORMATS.get(value, value)
        options[ours] = replace(option, value=value)
    return options


def _with_delay(watermark: Watermark, table: CreateTable) -> Watermark:
    """Write the watermark in terms of its own column, where it is given through computed ones."""
    time = watermark.member.copy() if watermark.member else exp.column(watermark.column.text)
    if watermark.expression is None:
        arroyos_default = exp.Interval(this=exp.Literal.string("1 second"))
        return replace(watermark, expression=exp.Sub(this=time, expression=arroyos_default))
    computed = {each.name.key: each.computed for each in table.columns if each.computed}
    written = without_parentheses(watermark.expression)
    if isinstance(written, exp.Column) and written.name.lower() != watermark.column.key:
        written = without_parentheses(computed.get(written.name.lower(), written))
    definition = computed.get(watermark.column.key)
    if (
        definition
        and isinstance(written, exp.Sub)
        and without_parentheses(written.this) == without_parentheses(definition)
    ):
        written = exp.Sub(this=time, expression=written.expression.copy())
    return replace(watermark, expression=written)
