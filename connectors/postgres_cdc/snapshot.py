"""Reads a table's rows as of one moment in the log."""

from collections.abc import Sequence

import pyarrow as pa
from pyarrow import csv

from tailrace.connectors import NoRows
from tailrace.connectors.postgres_cdc.catalog import TableInfo
from tailrace.connectors.postgres_cdc.server import (
    Connection,
    has_input,
    quoted,
    receive,
    start_copy,
)

# The split is not caught up while the server looks for rows, so a poll waits for them a moment.
_PATIENCE_MS = 20


def query_of(table: TableInfo, names: Sequence[str]) -> str:
    """The snapshot's SELECT. A constant comes first, so that no row is an empty CSV line."""
    return f"SELECT {', '.join(['1', *map(quoted, names)])} FROM {table.name}"


class Snapshot:
    """A running COPY of a table, whose rows are read as they are asked for."""

    def __init__(self, connection: Connection, table: TableInfo, names: Sequence[str]) -> None:
        self._connection = connection
        self._names = names
        self.has_ended = False
        start_copy(connection, f"COPY ({query_of(table, names)}) TO STDOUT (FORMAT csv)")

    def read(self, count: int) -> tuple[dict[str, pa.Array], int]:
        """Each column's text, and the number of rows."""
        lines, outcome = receive(self._connection, count)
        self.has_ended = outcome is NoRows.ENDED
        if not lines:
            has_input(self._connection, 0 if self.has_ended else _PATIENCE_MS)
            return {name: pa.nulls(0, pa.string()) for name in self._names}, 0
        data, headers = b"".join(lines), ["", *self._names]
        rows = csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(column_names=headers, block_size=len(data) + 1, use_threads=False),
            csv.ParseOptions(newlines_in_values=True),
            csv.ConvertOptions(
                column_types=dict.fromkeys(headers, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        return {name: rows[name].combine_chunks() for name in self._names}, len(lines)
