"""Flink's and Arroyo's Kafka tables, as ours."""

from dataclasses import replace

from sqlglot import exp

from tailrace.compiler.errors import SqlError
from tailrace.compiler.syntax.statement_types import ColumnDefinition, CreateTable, Option

# Flink puts 'key.' or 'value.' before a format's options.
_FORMATS = ("json.", "csv.", "avro.", "avro-confluent.", "debezium-json.")
_RENAMED_OPTIONS = {
    "avro-confluent.schema-registry.url": "avro-confluent.url",
    "key.avro-confluent.schema-registry.url": "key.avro-confluent.url",
}
_LENIENT = tuple(f"{name}.ignore-parse-errors" for name in ("json", "csv", "debezium-json"))
# With these values, or any if there are none, an option asks for what happens anyway.
_WITHOUT_EFFECT = {
    **dict.fromkeys(_LENIENT, ("false",)),
    "json.fail-on-missing-field": ("false",),
    "json.timestamp-format.standard": ("iso-8601",),
    "json.timestamp_format": ("rfc3339",),
    "json.encode.decimal-as-plain-number": ("true",),
    "debezium-json.timestamp-format.standard": ("iso-8601",),
    "debezium-json.schema-include": (),
    "scan.topic-partition-discovery.interval": (),
    "sink.buffer-flush.interval": (),
    "sink.buffer-flush.max-rows": (),
    "sink.partitioner": ("default",),
}


def as_our_kafka(table: CreateTable) -> CreateTable:
    connector = table.options["connector"]
    columns = list(map(_with_our_metadata, table.columns))
    if connector.value == "upsert-kafka":
        if not table.primary_key:
            raise SqlError(
                "An upsert-kafka table needs a PRIMARY KEY.",
                connector.value_at,
                "Declare the columns that make up a message's key.",
            )
        # As in Flink, where this decides how Avro writes them.
        key = {name.key for name in table.primary_key}
        columns = [
            replace(each, not_null=each.not_null or each.name.key in key) for each in columns
        ]
    options = {"connector": replace(connector, value="kafka")}
    for written, option in table.options.items():
        if written != "connector" and (ours := _our_option(written, option, table)):
            name, value = ours
            if name in options and options[name].value != value:
                raise SqlError(
                    f"The option '{written}' contradicts '{options[name].name.text}'.",
                    option.name.at,
                    "Remove one of them.",
                )
            options[name] = replace(option, value=value)
    return replace(table, columns=columns, options=options)


def _our_option(name: str, option: Option, table: CreateTable) -> tuple[str, str] | None:
    value, lower = option.value, option.value.lower()
    side, _, rest = name.partition(".")
    general = rest if side in ("key", "value") and rest.startswith(_FORMATS) else name
    if general in _WITHOUT_EFFECT and lower in (_WITHOUT_EFFECT[general] or (lower,)):
        return None
    if general in _LENIENT and lower == "true":
        return "bad_data", "reject"
    if side == "value" or general.startswith(("avro-confluent.basic", "avro-confluent.bearer")):
        name = general
    if name == "json.timestamp_format":
        return "timestamp_format", value
    if name == "sink.delivery-guarantee" and lower == "none":
        return name, "at_least_once"
    if name in ("format", "value.format") and lower == "raw":
        is_text = all(_is_text(each.type) for each in _value_columns(table))
        return name, "raw_string" if is_text else "raw_bytes"
    return _RENAMED_OPTIONS.get(name, name), value


def _value_columns(table: CreateTable) -> list[ColumnDefinition]:
    stored = [each for each in table.columns if each.is_stored]
    key = {name.key for name in table.primary_key}
    if fields := table.options.get("key.fields"):
        key.update(map(str.strip, fields.value.lower().split(";")))
    return [each for each in stored if each.name.key not in key] or stored


def _with_our_metadata(column: ColumnDefinition) -> ColumnDefinition:
    """Where a cast from the usual type would be refused, or would escape the text."""
    if not column.metadata:
        return column
    key, kind = column.metadata.text, column.type
    if isinstance(kind, exp.DataType):
        if key == "timestamp" and kind.is_type(*exp.DataType.INTEGER_TYPES):
            key = "timestamp_millis"
        elif key == "key" and _is_text(kind):
            key = "key_text"
        elif key == "headers" and kind.expressions and _is_text(kind.expressions[-1]):
            key = "headers_text"
    return replace(column, metadata=replace(column.metadata, text=key.removeprefix("value.")))


def _is_text(kind: exp.Expr | None) -> bool:
    return isinstance(kind, exp.DataType) and kind.is_type(*exp.DataType.TEXT_TYPES, "json")
