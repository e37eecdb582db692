"""Computes the Hive-style folder of each of a sink's rows."""

import re

import numpy as np
import pyarrow as pa

from tailrace.connectors import Indices, OptionError, Table
from tailrace.connectors.formats import value_text
from tailrace.connectors.formats.errors import FormatError
from tailrace.connectors.formats.values import locate

_OPTION = "partitioning.fields"
_NULL_WORD = "__HIVE_DEFAULT_PARTITION__"
# Readers decode a folder's value, but not all of them its key. They skip one that starts with _.
_FIELD_NAME = re.compile(r"[^\W_][\w .-]*")
_LONGEST_NAME_BYTES = 255
_LONGEST_PATH_BYTES = 1024  # Of an S3 key, and on macOS.
_FILE_NAME_BYTES = 100


class Partitioning:
    """The parsed option `partitioning.fields`, which gives each row its folder."""

    def __init__(self, written: str, table: Table, path: str) -> None:
        self.fields = [_field(name.strip(), table.schema) for name in written.split(",")]
        if len(set(self.fields)) < len(self.fields):
            raise OptionError(_OPTION, "A partition field is named twice.")
        self._most_bytes = (
            _LONGEST_PATH_BYTES - _FILE_NAME_BYTES - len(path.encode(errors="replace"))
        )
        self._name_sqls = [
            _name_sql(f"c{place}", table.schema.field(name))
            for place, name in enumerate(self.fields)
        ]

    def stored(self, schema: pa.Schema) -> pa.Schema:
        """The columns that are left for the files."""
        left = pa.schema(field for field in schema if field.name not in self.fields)
        if not len(left):
            raise OptionError(
                _OPTION, "Every column is a partition field, which leaves none for the files."
            )
        return left

    def check_keeps_order(self, primary_key: tuple[str, ...]) -> None:
        if outside := [name for name in self.fields if name not in primary_key]:
            raise OptionError(
                _OPTION,
                f"Changes are replayed folder by folder, so a row whose '{outside[0]}' changes "
                "would be replayed out of order. Partition by columns of the PRIMARY KEY only.",
            )

    def folders(self, batch: pa.RecordBatch) -> list[pa.Array]:
        """Each row's folder, such as 'day=2024-03-04/', and why it cannot have one, or NULL."""
        values = batch.select(self.fields)
        labels = _labels(values)
        examples = np.empty(labels.max() + 1, np.int64)
        examples[labels] = np.arange(len(labels))
        return [each.take(labels) for each in self._folders_and_errors(values.take(examples))]

    def _folders_and_errors(self, values: pa.RecordBatch) -> list[pa.Array]:
        names = value_text.select(self._name_sqls, values)
        columns = [f"c{place}" for place in range(len(names))]
        folder = "concat({}, '/')".format(", '/', ".join(columns))
        errors = [
            f"WHEN {column} IS NULL THEN '{field} is the word that stands for NULL in a folder' "
            f"WHEN strlen({column}) > {_LONGEST_NAME_BYTES} THEN '{field} is too long for a "
            f"folder, whose name has at most {_LONGEST_NAME_BYTES} bytes once it is escaped'"
            for column, field in zip(columns, self.fields, strict=True)
        ]
        length = " + ".join(f"strlen({column}) + 1" for column in columns)
        too_deep = (
            f"WHEN {length} > {self._most_bytes} THEN 'its partition folders make too long a path'"
        )
        error = f"CASE {' '.join(errors)} {too_deep} END"
        return value_text.select([folder, error], pa.record_batch(names, names=columns))


def _labels(values: pa.RecordBatch) -> Indices:
    """A number from 0 for each distinct row, since those are few and spelling them is slow."""
    labels = np.zeros(values.num_rows, np.int64)
    for column in values.columns:
        codes = _codes(column.indices if pa.types.is_dictionary(column.type) else column)
        labels = _codes(pa.array(labels * values.num_rows + codes)) if labels.any() else codes
    return labels


def _codes(column: pa.Array) -> Indices:
    return np.from_dlpack(column.dictionary_encode(null_encoding="encode").indices).astype(np.int64)


def _field(written: str, schema: pa.Schema) -> str:
    try:
        field = schema.field(locate(written, schema.names))
    except FormatError as error:
        raise OptionError(_OPTION, f"Cannot partition the table: {error}") from None
    kind = field.type
    if pa.types.is_nested(kind) or pa.types.is_binary(kind) or pa.types.is_interval(kind):
        raise OptionError(
            _OPTION,
            f"The values of '{field.name}' cannot name folders. "
            "Partition by text, numbers, booleans, dates or times.",
        )
    if not _FIELD_NAME.fullmatch(field.name):
        raise OptionError(
            _OPTION,
            f"Readers would not find a folder named after '{field.name}'. Give the column a name "
            "of letters, digits and underscores that starts with a letter.",
        )
    return str(field.name)


def _name_sql(value: str, field: pa.Field) -> str:
    """One folder's name, or NULL for the one text that pyarrow reads as NULL, even if escaped."""
    escaped = f"url_encode({value_text.text_sql(value, field.type)})"
    if pa.types.is_string(field.type) or pa.types.is_dictionary(field.type):
        escaped = (
            f"CASE {value}::VARCHAR WHEN '{_NULL_WORD}' THEN NULL "
            f"WHEN 'NULL' THEN '%4EULL' ELSE {escaped} END"
        )
    return f"'{field.name}=' || CASE WHEN {value} IS NULL THEN '{_NULL_WORD}' ELSE {escaped} END"
