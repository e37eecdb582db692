"""Translates Flink's and Arroyo's table definitions, such as Kafka's options, into Tailrace's."""

from dataclasses import replace

from sqlglot import exp

from tailrace.compiler.errors import SqlError
from tailrace.compiler.syntax.ast import (
    KAFKA_CONNECTORS,
    ColumnDefinition,
    CreateTable,
    Name,
    Option,
    Watermark,
)
from tailrace.compiler.syntax.nodes import without_parentheses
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
# Flink puts 'key.' or 'value.' before a format's options.
_FORMATS = ("json.", "csv.", "avro.", "avro-confluent.", "debezium-json.")
_RENAMED_KAFKA_OPTIONS = {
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


def in_our_spelling(table: CreateTable) -> CreateTable:
    """Rewrite a table that uses Flink's or Arroyo's connectors and options to use Tailrace's."""
    connector = table.options.get("connector")
    kind = connector.value if connector else ""
    if connector and kind in _OTHER_CONNECTORS and kind not in installed_names():
        raise SqlError(
            f"There is no connector '{kind}'.", connector.value_at, _OTHER_CONNECTORS[kind]
        )
    if kind in KAFKA_CONNECTORS:
        table = _kafka_table(table)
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


def _kafka_table(table: CreateTable) -> CreateTable:
    connector = table.options["connector"]
    columns = list(map(_with_kafka_metadata, table.columns))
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
        if written != "connector" and (ours := _kafka_option(written, option, table)):
            name, value = ours
            if name in options and options[name].value != value:
                raise SqlError(
                    f"The option '{written}' contradicts '{options[name].name.text}'.",
                    option.name.at,
                    "Remove one of them.",
                )
            options[name] = replace(option, value=value)
    return replace(table, columns=columns, options=options)


def _kafka_option(name: str, option: Option, table: CreateTable) -> tuple[str, str] | None:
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
    return _RENAMED_KAFKA_OPTIONS.get(name, name), value


def _value_columns(table: CreateTable) -> list[ColumnDefinition]:
    stored = [each for each in table.columns if each.is_stored]
    key = {name.key for name in table.primary_key}
    if fields := table.options.get("key.fields"):
        key.update(map(str.strip, fields.value.lower().split(";")))
    return [each for each in stored if each.name.key not in key] or stored


def _with_kafka_metadata(column: ColumnDefinition) -> ColumnDefinition:
    """Pick the metadata key that suits a column's type, where a cast would fail or escape text."""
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
