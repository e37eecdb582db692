"""A message's key: which columns it holds, and in which format."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from tailrace.connectors import OptionError, Table
from tailrace.connectors.kafka.options import KafkaOptions


class Key:
    """The columns and format of a table's message keys, as its options give them."""

    def __init__(self, options: KafkaOptions, table: Table, only_column: str | None = None) -> None:
        """`only_column` is the sink's key field."""
        self._options = options
        if only_column and options.key_fields:
            raise OptionError("key.fields", "Give either key.fields or sink.key_field.")
        option = "sink.key_field" if only_column else "key.fields"
        written = options.key_fields.split(";") if options.key_fields else [only_column]
        named = [column_named(table, option, name) for name in written]
        self.columns = [name for name in dict.fromkeys(named) if name] or list(table.primary_key)
        if table.primary_key and set(self.columns) != set(table.primary_key):
            raise OptionError(option, "With a PRIMARY KEY, the key must be its columns.")
        self.format = options.key_format or ("raw" if only_column else "json")
        if self.format == "raw" and len(self.columns) > 1:
            raise OptionError("key.format", "A 'raw' key has exactly one column.")
        self.only_here = self.columns if options.value_fields == "EXCEPT_KEY" else []
        """The columns that the value leaves out."""
        self.table = self.as_table(table, self.columns)

    def as_table(self, table: Table, columns: list[str]) -> Table:
        """A table of the key's columns alone, under the names that they have in a message."""
        fields = map(table.schema.field, columns)
        prefix = self._options.key_prefix
        schema = pa.schema(field.with_name(field.name.removeprefix(prefix)) for field in fields)
        if len(set(schema.names)) < len(schema):
            raise OptionError("key.fields-prefix", "Without the prefix, two columns have one name.")
        return replace(table, schema=schema, primary_key=(), changes=False)

    def format_options(self, *shared: str) -> dict[str, Any]:
        """The key's format options, by field name. The registry and `shared` are the value's."""
        options = self._options
        chosen: dict[str, Any] = {"format": self.format}
        if self.format == "avro-confluent":
            shared += tuple(n for n in type(options).model_fields if n.startswith("registry_"))
        chosen |= {name: getattr(options, name) for name in shared if getattr(options, name)}
        if self.format == "avro-confluent":
            chosen["registry_subject"] = options.key_subject or f"{options.topic}-key"
            chosen |= {"registry_endpoint": options.key_registry} if options.key_registry else {}
        elif options.key_registry or options.key_subject:
            raise OptionError("key.format", "A key's registry needs key.format 'avro-confluent'.")
        return chosen

    def registered_options(self) -> dict[str, Any]:
        """The format options for keys that start with a schema id, if key.format is not set."""
        options = self._options
        names = (name for name in type(options).model_fields if name.startswith("registry_"))
        chosen = {name: getattr(options, name) for name in names}
        if options.key_format or not chosen["registry_endpoint"]:
            return {}
        return chosen | {"format": options.format, "registry_subject": f"{options.topic}-key"}


def column_named(table: Table, option: str, written: str | None) -> str | None:
    """The column that an option names. None if it is unset, or the columns are not inferred yet."""
    names: list[str] = table.schema.names
    if not (written and names):
        return None
    for name in names:
        if name.lower() == written.strip().lower():
            return name
    raise OptionError(option, f"There is no column '{written}' among: {', '.join(names)}.")
