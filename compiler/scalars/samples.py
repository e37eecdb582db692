"""Tracks the values whose type was inferred from a sample of a table's files."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from tailrace.compiler.errors import SqlError
from tailrace.connectors.formats.sampling import SAMPLED
from tailrace.dataflow.plan.schemas import schema_from_bytes, schema_to_bytes
from tailrace.protos.plan_pb2 import ConnectorTable


@dataclass(frozen=True)
class Sample:
    """The origin of a value in an inferred column, and which of its parts got no type there."""

    name: str
    untyped: frozenset[tuple[str, ...]]
    """The paths of the members that are TEXT for want of a type. () is the value itself."""
    mark: Callable[[bytes], None]
    """Tells the column's source how the query uses it."""

    @classmethod
    def of(cls, field: pa.Field, table: ConnectorTable) -> "Sample | None":
        """The sample of an inferred column. None for a column that is not from a sample."""
        if (paths := (field.metadata or {}).get(SAMPLED)) is None:
            return None

        def mark(key: bytes) -> None:
            schema = schema_from_bytes(table.schema)
            stored = schema.field(place := schema.get_field_index(field.name))
            marked = stored.with_metadata({**stored.metadata, key: b""})
            table.schema = schema_to_bytes(schema.set(place, marked))

        untyped = frozenset(tuple(map(str.lower, path)) for path in json.loads(paths))
        return cls(field.name, untyped, mark)

    def below(self, members: Sequence[str]) -> "Sample":
        """The sample of a member of this value's struct."""
        path, depth = tuple(map(str.lower, members)), len(members)
        untyped = frozenset(each[depth:] for each in self.untyped if each[:depth] == path)
        return replace(self, name=".".join([self.name, *members]), untyped=untyped)

    def refuse_order(self, at: int) -> None:
        """Raise if putting these values in order would compare numbers or dates as text."""
        if () in self.untyped:
            raise SqlError(
                f"The type of '{self.name}' could not be inferred, since its sampled values are "
                "all NULL, of several types, or numbers in quotes. As TEXT, 9 would come after 10.",
                at,
                f"Declare the table's columns, or cast it, as in TRY_CAST({self.name} AS DOUBLE).",
            )


def least_typed(samples: Iterable[Sample | None]) -> Sample | None:
    """The sample for a value that may come from any of these: the one that lacks most types."""
    return max(filter(None, samples), key=lambda sample: len(sample.untyped), default=None)
