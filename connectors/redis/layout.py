"""How a table's rows map to Redis keys, which the sink and the lookup share."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import OptionError, Table
from tailrace.connectors.formats.arrays import as_mask, only, utf8_or_null
from tailrace.connectors.formats.value_text import as_text, from_text
from tailrace.connectors.redis.options import RedisLookupOptions, RedisSinkOptions


class Layout:
    """Maps a table's rows to Redis keys and hash fields, and checks that the options allow it."""

    def __init__(self, options: RedisLookupOptions | RedisSinkOptions, table: Table) -> None:
        options.check()
        self._prefix = options.key_prefix
        self.field_column = _column(table, options.field_column, "target.field_column")
        key_column = _column(table, options.key_column, "target.key_column")
        declared = [name for name in table.primary_key if name != self.field_column]
        self._key_columns = [key_column] if key_column else declared
        self.identity = (*self._key_columns, *filter(None, [self.field_column]))
        """The columns that say where a row is."""
        self.is_row_hash = options.target == "hash" and not self.field_column
        """Whether each row is a hash, with a field for each column."""
        if table.schema:
            self._check(options, table)

    def keys(self, rows: pa.RecordBatch) -> pa.Array:
        """Each row's Redis key, or NULL if one of its key columns is NULL."""
        parts = [as_text(rows[name]) for name in self._key_columns]
        if not parts:
            return pa.repeat(self._prefix, len(rows))
        if len(parts) > 1:  # So that ('a:b', 'c') and ('a', 'b:c') differ.
            parts = [pc.replace_substring_regex(part, r"[\\:]", r"\\\0") for part in parts]
        return pc.binary_join_element_wise(
            self._prefix, pc.binary_join_element_wise(*parts, ":"), ""
        )

    def fields(self, rows: pa.RecordBatch) -> pa.Array:
        return as_text(rows[self.field_column])

    def identities(
        self, schema: pa.Schema, keys: pa.Array, fields: pa.Array | None
    ) -> pa.RecordBatch:
        """The columns behind keys and their fields, with NULL where no row would be stored so."""
        keys, texts = utf8_or_null(keys), []
        rest = pc.utf8_slice_codeunits(keys, len(self._prefix))
        if (count := len(self._key_columns)) > 1:
            pattern = ":".join(rf"(?P<p{n}>(?:[^\\:]|\\.)*)" for n in range(count))
            parts = pc.extract_regex(rest, f"(?s)^{pattern}$").flatten()
            texts = [pc.replace_substring_regex(part, r"(?s)\\(.)", r"\1") for part in parts]
        elif count:
            texts = [rest]
        texts += [] if fields is None else [utf8_or_null(fields)]
        columns = [
            from_text(each, schema.field(n).type)
            for each, n in zip(texts, self.identity, strict=True)
        ]
        rows = pa.record_batch(columns, list(self.identity))
        is_exact = as_mask(pc.equal(self.keys(rows), keys))
        if fields is not None:
            is_exact = is_exact & as_mask(pc.equal(self.fields(rows), texts[-1]))
        return pa.record_batch([only(each, is_exact) for each in columns], list(self.identity))

    def _check(self, options: RedisLookupOptions | RedisSinkOptions, table: Table) -> None:
        if not self.identity and options.target != "list":
            raise OptionError(
                "target.key_column",
                "Each row needs a key: declare a PRIMARY KEY, or set 'target.key_column'.",
            )
        if not self._key_columns and not self._prefix:
            raise OptionError("target", "Name the key in 'target.key_prefix'.")
        if table.reconcile and not self._prefix:
            raise OptionError(
                "reconcile",
                "To reconcile, set 'target.key_prefix'. Without it, every key of the database "
                "would count as this table's.",
            )
        if options.key_column and len(set(self.identity)) < len(self.identity):
            raise OptionError("target.field_column", "Use another column than target.key_column.")
        if table.primary_key and set(table.primary_key) != set(self.identity):
            raise OptionError(
                "target.key_column",
                f"The PRIMARY KEY must be the Redis key and field: {', '.join(self.identity)}.",
            )
        for name in self.identity:
            kind = table.schema.field(name).type
            # Equal values of these types can be spelt differently.
            if pa.types.is_floating(kind) or pa.types.is_interval(kind) or pa.types.is_nested(kind):
                raise OptionError(
                    "target.key_column",
                    f"The column '{name}' cannot be part of a key. Cast it to TEXT or an integer.",
                )
        if options.format == "debezium_json":
            raise OptionError("format", "Redis holds rows, not change events: use format = 'json'.")
        if self.is_row_hash:
            _check_flat(table.schema)
            if options.format != "json":
                raise OptionError("format", "A hash with a field for each column has no format.")


def _check_flat(fields: Sequence[pa.Field]) -> None:
    for field in fields:
        if pa.types.is_nested(field.type):
            raise OptionError(
                "target",
                f"A field of a hash cannot hold the nested column '{field.name}'. "
                "Declare it as TEXT, or use target = 'string'.",
            )


def _column(table: Table, written: str | None, option: str) -> str | None:
    if written is None or not table.schema:
        return None
    names: list[str] = table.schema.names
    for name in names:
        if name.lower() == written.lower():
            return name
    raise OptionError(option, f"There is no column '{written}'. There are: {', '.join(names)}.")
