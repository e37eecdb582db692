"""Events posted over HTTP, each read exactly once from a log in checkpoint storage."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial

import pyarrow as pa

from tailrace.connectors import (
    Chunk,
    Connector,
    NoRows,
    Problems,
    Reader,
    RetryableError,
    Split,
    Table,
    TailraceError,
)
from tailrace.connectors.formats.message_decoder import MessageDecoder
from tailrace.connectors.web.http_intake import Intake
from tailrace.connectors.web.http_log import EventLog, Position
from tailrace.connectors.web.http_options import HttpOptions
from tailrace.connectors.web.http_server import Server, bind
from tailrace.connectors.web.stream_source import RECEIVED, StreamSource, numbered

logger = logging.getLogger(__name__)


class HttpSource(StreamSource[HttpOptions]):
    options_model = HttpOptions

    def __init__(self, options: HttpOptions, table: Table) -> None:
        super().__init__(options, table)
        options.check()
        self._log: EventLog | None = None

    def first_position(self) -> bytes:
        start = EventLog(self.runtime.folder, self.runtime.scope).start()
        if start.total:
            logger.warning(
                "Table %s starts over without its first %d events: earlier runs read them, and "
                "its log keeps only those that are unread.",
                self.table.name,
                start.total,
            )
        return str(start).encode()

    def open(self, split: Split, columns: Sequence[str], metadata: Sequence[str]) -> Reader:
        log = EventLog(self.runtime.folder, self.runtime.scope)
        position = self._still_in(log, Position.of(split.position.decode()))
        with ExitStack() as opened:
            may_be_our_own = log.was_claimed_in_this_lineage()
            listener = bind(self.options, self.table, may_be_our_own=may_be_our_own)
            opened.enter_context(listener)
            log.claim(position)
            intake = Intake(self.options, log, partial(self._problems, columns, metadata))
            opened.callback(intake.close)
            server = Server(listener, self.options, self.table, intake)
            opened.callback(server.close)
            self._log = log
            return HttpReader(self, log, intake, server, opened.pop_all(), columns, metadata)

    def acknowledge(self, splits: Sequence[Split]) -> None:
        if self._log:
            self._log.trim(Position.of(splits[0].position.decode()))

    @cached_property
    def _checking_decoder(self) -> MessageDecoder:
        return MessageDecoder(self.options, self.table)

    def _problems(
        self, columns: Sequence[str], metadata: Sequence[str], messages: pa.Array
    ) -> Problems | None:
        """Once acknowledged, bad data would fail the pipeline at every start.

        Where the table sets it aside instead, only what is no record at all is turned away.
        """
        now = pa.scalar(time.time_ns() // 1000, RECEIVED.type)
        decode = partial(
            self._checking_decoder.chunk,
            messages,
            positions=numbered("event ", 1),
            own_metadata=lambda _: pa.repeat(now, len(messages)),
        )
        if self.vet is None:
            return decode([], []).problems
        # Also the columns that this query leaves out, since an edit may come to read them.
        names = self.table.schema.names
        unread = decode(names, []).problems if len(columns) < len(names) else None
        return unread or self.vet(decode(columns, metadata))

    def _still_in(self, log: EventLog, position: Position) -> Position:
        if not position.is_before(start := log.start()):
            return position
        lost = (
            f"Table {self.table.name} cannot read its events {position.total + 1} to "
            f"{start.total} again: its log dropped them once a later checkpoint had them."
        )
        if not self.options.skip_trimmed:
            raise TailraceError(f"{lost} To go on without them, set skip_trimmed = 'true'.")
        logger.warning("%s It goes on without them.", lost)
        return start


class HttpReader(Reader):
    def __init__(
        self,
        source: HttpSource,
        log: EventLog,
        intake: Intake,
        server: Server,
        opened: ExitStack,
        columns: Sequence[str],
        metadata: Sequence[str],
    ) -> None:
        self._source = source
        self._log = log
        self._intake = intake
        self._server = server
        self._opened = opened
        self._wanted = columns, metadata

    def poll(self, max_records: int) -> Chunk | NoRows:
        if self._intake.failure:
            raise self._intake.failure
        if not self._server.is_alive:
            raise RetryableError(f"The server on {self._source.options.address} has stopped.")
        if not self._log.unread_bytes:
            return NoRows.CAUGHT_UP
        first = self._log.position.total + 1
        messages, times_us = self._log.take(max_records)
        chunk = self._source.decoder.chunk(
            messages,
            *self._wanted,
            positions=numbered("event ", first),
            own_metadata=lambda _: pa.array(times_us, RECEIVED.type),
        )
        return replace(chunk, caught_up=not self._log.unread_bytes)

    def position(self) -> bytes:
        return str(self._log.position).encode()

    def close(self) -> None:
        self._opened.close()


connector = Connector(
    source=HttpSource, summary="Events posted over HTTP: each acknowledged one, exactly once."
)
