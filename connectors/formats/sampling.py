"""Marks on inferred columns, by which inference, the compiler and the decoders inform each other.

Each mark is a key in the metadata of the column's field, or of the table's schema.
"""

from collections.abc import Collection

import pyarrow as pa

INFERRED = b"tailrace.inferred"
"""The column's type was inferred, and not declared."""
SPARSE = b"tailrace.sparse"
"""Some of the table's files lack the column."""

SAMPLED = b"tailrace.sampled"
"""The column was inferred from some of a table's files. The value lists, in JSON, the paths of
its parts that are TEXT only because the sample gave no one type: [] is the column itself."""

USED_WHOLE = b"tailrace.used_whole"
"""The query uses all the members of the column's struct, without naming them."""

IN_STAR = b"tailrace.in_star"
"""The column is among those of a `*`."""

SETTLED = b"tailrace.settled"
"""The table has outlived its first reading, or watches. Its `*` then stands for the columns that
it has, so one that the data gains is only pointed out."""

UNSEEN_ADVICE = (
    "was not in the sample from which the table's columns were inferred. "
    "List the columns in CREATE TABLE, with or without this one"
)


def has_mark(field: pa.Field, mark: bytes) -> bool:
    """Whether a column carries this mark."""
    return mark in (field.metadata or {})


def settled(schema: pa.Schema) -> pa.Schema:
    """The schema with the mark SETTLED."""
    return schema.with_metadata({SETTLED: b""})


def is_settled(schema: pa.Schema) -> bool:
    """Whether the schema has the mark SETTLED."""
    return SETTLED in (schema.metadata or {})


def wants_every_column(schema: pa.Schema, columns: Collection[str]) -> bool:
    """Whether a query that reads these would show a column that the sample did not have."""
    return 0 < len(schema) == len(columns) and all(has_mark(field, IN_STAR) for field in schema)
