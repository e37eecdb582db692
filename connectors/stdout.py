"""A sink that prints rows as they arrive. Every bare SELECT ends in it."""

import threading
from collections.abc import Iterable
from typing import Literal

import pyarrow as pa
from pydantic import Field

from tailrace.connectors import (
    Connector,
    Options,
    OutputClosedError,
    Scope,
    Sink,
    Writer,
    naming_errors,
    results_descriptor,
)
from tailrace.connectors.formats.change_encoders import DebeziumEncoder, SignedEncoder
from tailrace.connectors.formats.encoders import ENCODERS, Encoder, Piece, TableEncoder

# Two tables in one script must not cut into each other's lines.
_printing = threading.Lock()


class StdoutOptions(Options):
    """The options of the `stdout` sink."""

    format: Literal["json", "debezium_json", "csv", "table"] = Field(
        "json", description="JSON lines, Debezium events, CSV with a header, or aligned columns."
    )


class StdoutSink(Sink[StdoutOptions]):
    """Prints a table's rows through one writer."""

    options_model = StdoutOptions
    accepts_changes = True
    single_writer = True
    prints_rows = True

    def open(self, scope: Scope, writer: int) -> Writer:
        chosen, table = self.options.format, self.table
        if chosen == "debezium_json" or (chosen == "json" and table.changes):
            return StdoutWriter(DebeziumEncoder(table))
        encoder = TableEncoder if chosen == "table" else ENCODERS[chosen]
        return StdoutWriter(
            SignedEncoder(table, encoder) if table.changes else encoder(table.schema)
        )


class StdoutWriter(Writer):
    """Prints each batch in the format of its encoder."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        _print([encoder.begin()])

    def write(self, batch: pa.RecordBatch) -> None:
        _print(self._encoder.encode(batch))

    def close(self) -> None:
        _print([self._encoder.end()])


def _print(pieces: Iterable[Piece]) -> None:
    with _printing, naming_errors("write to", "standard output"):
        try:
            # Not sys.stdout, whose encoding follows the locale and which may be replaced.
            with open(results_descriptor(), "wb", closefd=False) as output:
                output.writelines(pieces)
        except BrokenPipeError:
            raise OutputClosedError("Standard output was closed by its reader.") from None


connector = Connector(sink=StdoutSink, summary="Prints rows, at least once.")
