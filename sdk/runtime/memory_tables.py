"""Tables over Python objects of this process, which replace a plan's own connectors.

Queries, previews and pipeline tests all `redirect` a table to a Replacement. Two replacements are
here: a source over a program's Arrow data, and a sink that hands rows back to the program.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import pyarrow as pa

from tailrace.connectors import (
    Chunk,
    Connector,
    Indices,
    NoRows,
    Options,
    Reader,
    Scope,
    Sink,
    Source,
    Split,
    Table,
    TailraceError,
    UsageError,
    Writer,
    batch_of,
)
from tailrace.connectors.formats.arrays import concat_text, evaluate
from tailrace.connectors.formats.errors import FormatError
from tailrace.connectors.formats.values import (
    ParseOptions,
    decode_rows,
    locate,
    plain_type,
    rows_as_text,
)
from tailrace.dataflow.process.handles import object_of
from tailrace.protos.plan_pb2 import ConnectorTable

_CONNECTOR = "_python"

_MOST_ROWS = 65_536


@dataclass(frozen=True)
class Replacement:
    """Builds a redirected table's source or sink. A plan refers to it by its `handle_for`."""

    source: Callable[[Options, Table], Source[Any]] | None = None
    sink: Callable[[Options, Table], Sink[Any]] | None = None


def redirect(table: ConnectorTable, handle: str, destination: str = "") -> None:
    """Point a table at a Replacement. An edit tells sinks apart by their `destination`."""
    table.connector, table.reconcile = _CONNECTOR, False
    table.options.clear()
    table.options.update(key=handle, destination=destination)


def redirected_options(handle: str) -> dict[str, str]:
    """Return the WITH clause of a table that is redirected before it is compiled."""
    return {"connector": _CONNECTOR, "key": handle}


class _RedirectOptions(Options):
    key: str
    destination: str = ""


def _build(side: str, options: _RedirectOptions, table: Table) -> Any:
    if (build := getattr(object_of(options.key), side, None)) is None:
        raise UsageError("This connector serves only the tables that tailrace.query reads.")
    return build(options, table)


# The engine builds a connector by calling its class, so these two return the replacement's.


class _RedirectedSource(Source[_RedirectOptions]):
    options_model = _RedirectOptions
    identity_options = ("key",)

    def __new__(cls, options: _RedirectOptions, table: Table) -> Any:
        return _build("source", options, table)


class _RedirectedSink(Sink[_RedirectOptions]):
    options_model = _RedirectOptions
    identity_options = ("destination",)

    def __new__(cls, options: _RedirectOptions, table: Table) -> Any:
        return _build("sink", options, table)


connector = Connector(_RedirectedSource, _RedirectedSink)


class Recipient(Protocol):
    """Takes a sink's rows, from any number of tasks at once. Sources pause while it is full."""

    def take(self, table: Table, batch: pa.RecordBatch) -> None: ...

    def is_full(self) -> bool: ...


class _GivenRows:
    """A table's batches and the position in them, since they can be read only once."""

    def __init__(self, batches: pa.RecordBatchReader) -> None:
        self.schema: pa.Schema = batches.schema
        self.taken = 0
        self._batches = iter(batches)
        self._rest: pa.RecordBatch | None = None

    def take(self, count: int) -> pa.RecordBatch | None:
        while self._rest is None or not self._rest.num_rows:
            if (batch := next(self._batches, None)) is None:
                return None
            self._rest = batch
        rows, self._rest = self._rest.slice(0, count), self._rest.slice(count)
        self.taken += rows.num_rows
        return rows


def reading(batches: pa.RecordBatchReader) -> Replacement:
    """Return what makes a table read these batches."""
    return Replacement(source=partial(_Source, _GivenRows(batches)))


def writing_to(recipient: Recipient) -> Replacement:
    """Return what makes a table hand its rows to this recipient."""
    return Replacement(sink=partial(_Sink, recipient))


class _Source(Source[Options]):
    bounded = True

    def __init__(self, rows: _GivenRows, options: Options, table: Table) -> None:
        super().__init__(options, table)
        self._rows = rows
        try:
            self._places = {n: locate(n, self._rows.schema.names) for n in table.schema.names}
        except FormatError as error:
            raise UsageError(str(error)) from None
        for name, place in self._places.items():
            if getattr(self._rows.schema[place].type, "extension_name", "") == "pandas.period":
                raise UsageError(f'"{name}" holds periods. Convert it with .dt.to_timestamp().')

    def infer_schema(self) -> pa.Schema:
        # pandas adds these for an index that has no name, such as that of a filtered frame.
        named = [each for each in self._rows.schema if not each.name.startswith("__index_level_")]
        return pa.schema((each.name, _column_type(each.type)) for each in named)

    def splits(self, known: Sequence[Split] | None) -> list[Split]:
        """Return one split, since the order of the rows decides which are late."""
        return [] if known else [Split("rows", b"")]

    def open(self, split: Split, columns: Sequence[str], metadata: Sequence[str]) -> Reader:
        schema = pa.schema([self.table.schema.field(name) for name in columns])
        return _Reader(self.table.name, self._rows, schema, [self._places[n] for n in columns])


class _Reader(Reader):
    def __init__(self, table: str, rows: _GivenRows, schema: pa.Schema, places: list[int]) -> None:
        self._table, self._rows, self._schema, self._places = table, rows, schema, places

    def poll(self, max_records: int) -> Chunk | NoRows:
        first = self._rows.taken
        try:
            given = self._rows.take(min(max_records, _MOST_ROWS))
        except Exception as error:  # A reader may run any code of the program's.
            raise TailraceError(f"Cannot read the table {self._table}: {error}") from None
        if given is None:
            return NoRows.ENDED

        def describe(wanted: Indices) -> tuple[pa.Array, pa.Array]:
            numbers = pa.array(wanted + first + 1).cast(pa.string())
            rows = _in_plain_layout(given).take(wanted)
            return concat_text("row ", numbers), rows_as_text(rows)

        stored = _in_plain_layout(given.select(self._places))
        decoded = decode_rows(stored, self._schema, ParseOptions())
        return Chunk(decoded.batch, describe, decoded.problems)

    def position(self) -> bytes:
        return b""


def _column_type(given: pa.DataType) -> pa.DataType:
    """Return a column's type. The compiler maps intervals and nested types to SQL itself."""
    is_interval = pa.types.is_duration(given) or pa.types.is_interval(given)
    return given if is_interval or pa.types.is_nested(given) else plain_type(given)


def _in_plain_layout(given: pa.RecordBatch) -> pa.RecordBatch:
    """Convert the layouts of pandas and Polars, which few of Arrow's kernels take."""

    def plain(column: pa.Array) -> pa.Array:
        kind = column.type
        if kind in (pa.large_string(), pa.string_view(), pa.large_binary(), pa.binary_view()):
            return column.cast(plain_type(kind))
        is_unusual = pa.types.is_dictionary(kind) or pa.types.is_duration(kind)
        return evaluate("value", column) if is_unusual or pa.types.is_nested(kind) else column

    columns = [plain(column) for column in given.columns]
    schema = pa.schema(zip(given.schema.names, (each.type for each in columns), strict=True))
    return batch_of(columns, schema, given.num_rows)


class _Sink(Sink[Options]):
    accepts_changes = True

    def __init__(self, recipient: Recipient, options: Options, table: Table) -> None:
        super().__init__(options, table)
        self._recipient = recipient

    def open(self, scope: Scope, writer: int) -> Writer:
        return _Writer(self.table, self._recipient)


class _Writer(Writer):
    def __init__(self, table: Table, recipient: Recipient) -> None:
        self._table, self._recipient = table, recipient

    def write(self, batch: pa.RecordBatch) -> None:
        self._recipient.take(self._table, batch)

    def room(self) -> int | None:
        return 0 if self._recipient.is_full() else None
