"""A sink that drops its rows, to measure everything before it."""

import pyarrow as pa

from tailrace.connectors import Connector, Options, Scope, Sink, Writer


class BlackholeWriter(Writer):
    """Drops each batch."""

    def write(self, batch: pa.RecordBatch) -> None:
        """Drop the batch. Every selected column has been decoded and computed by now."""


class BlackholeSink(Sink[Options]):
    """Takes any query, and keeps nothing."""

    options_model = Options
    accepts_changes = True
    shows_rows_early = False

    def open(self, scope: Scope, writer: int) -> Writer:
        return BlackholeWriter()


connector = Connector(sink=BlackholeSink, summary="Drops rows, to measure what comes before it.")
