"""Reads the records of one schema, whose fields need not be the table's columns."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from tailrace.connectors.formats.arrays import spread
from tailrace.connectors.formats.errors import Column, FormatError
from tailrace.connectors.formats.schemas.shapes import Record
from tailrace.connectors.formats.values import ParseOptions, read_values
from tailrace.connectors.formats.values.columns import note_missing
from tailrace.dataflow.text import suggest

DEFAULT = b"tailrace.default"
"""In the metadata of an inferred column: the text of its value where a schema lacks the field."""
ALIASES = b"tailrace.aliases"
"""Likewise: the field's former names, as JSON."""


class RecordReader(ABC):
    """Parses the messages of one Avro or Protobuf schema, and matches its fields to columns."""

    shape: Record

    @abstractmethod
    def parse(self, messages: pa.Array) -> Column:
        """A struct for each message, which is NULL where it has an error."""

    def inferred(self) -> pa.Schema:
        return pa.schema(list(self.shape.plain))

    def find(self, field: pa.Field) -> str | None:
        return self.shape.find(field.name, *json.loads((field.metadata or {}).get(ALIASES, "[]")))

    def check(self, table: pa.Schema, *, needs_all: bool) -> None:
        """Raise FormatError unless this schema is one of the table's."""
        lacking = [field.name for field in table if not self.find(field)]
        if lacking and (needs_all or len(lacking) == len(table)):
            advice = suggest(lacking[0], self.shape.members, "fields")
            raise FormatError(f'the schema has no field "{lacking[0]}". {advice}')

    def columns(
        self, stored: pa.Array, wanted: pa.Schema, declared: Sequence[str], parsing: ParseOptions
    ) -> list[Column]:
        def column(field: pa.Field) -> Column:
            if member := self.find(field):
                return self.shape.member(stored, member, field.type, field.name, parsing)
            default = (field.metadata or {}).get(DEFAULT)
            if default is None:
                note_missing(field.name, list(self.shape.members), declared)
            text = pa.repeat(pa.scalar(default, pa.string()), len(stored))
            return read_values(text, field.type, field.name, ParseOptions())

        return [column(field) for field in wanted]


def parse_apart(
    parse: Callable[[list[bytes]], pa.Array], messages: list[bytes], reason: str
) -> Column:
    """Parse a batch with a library that raises ValueError for all of it, bisecting on errors."""
    parts, is_good = [parse([])], np.ones(len(messages), np.bool_)
    details, waiting = [], [(0, len(messages))]
    while waiting:
        start, end = waiting.pop()
        try:
            parts.append(parse(messages[start:end]))
        except ValueError as error:
            if end - start > 1:
                middle = (start + end) // 2
                waiting += [(middle, end), (start, middle)]
            else:
                is_good[start] = False
                details.append(f"{reason}: {error}")
    if not details:
        return Column(parts[-1])
    values = spread(pa.concat_arrays(parts), np.flatnonzero(is_good), len(messages))
    return Column(values, spread(pa.array(details), np.flatnonzero(~is_good), len(messages)))
