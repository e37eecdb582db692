"""Events posted over HTTP, each read exactly once from a log in checkpoint storage."""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import pyarrow as pa

from tailrace.connectors import (
    Chunk,
    Folder,
    ListeningSource,
    NoRows,
    Reader,
    RetryableError,
    Split,
    Table,
    TailraceError,
)
from tailrace.connectors.formats.arrays import printable
from tailrace.connectors.formats.message_decoder import MessageDecoder
from tailrace.connectors.support.write_ahead_log import Position, WriteAheadLog, count_unread
from tailrace.connectors.web.http.intake import Checked, Intake
from tailrace.connectors.web.http.options import HttpOptions
from tailrace.connectors.web.http.server import Server, bind
from tailrace.connectors.web.stream_source import RECEIVED, StreamSource, numbered

logger = logging.getLogger(__name__)


class _Listening(NamedTuple):
    intake: Intake
    server: Server
    opened: ExitStack


class HttpSource(StreamSource[HttpOptions], ListeningSource[HttpOptions]):
    """A source that listens for events, and acknowledges each once it is in its log."""

    options_model = HttpOptions
    longest_rest_seconds = math.inf

    def __init__(self, options: HttpOptions, table: Table) -> None:
        super().__init__(options, table)
        options.check()
        self._log: WriteAheadLog | None = None
        self._listening: _Listening | None = None
        self._is_accepting = True

    def first_position(self) -> bytes:
        start = WriteAheadLog(self.runtime.folder, self.runtime.scope).start()
        if start.total:
            logger.warning(
                "Table %s starts over without its first %d events: earlier runs read them, and "
                "its log keeps only those that are unread.",
                self.table.name,
                start.total,
            )
        return str(start).encode()

    def open(self, split: Split, columns: Sequence[str], metadata: Sequence[str]) -> Reader:
        runtime = self.runtime
        log = WriteAheadLog(
            runtime.folder, runtime.scope, self.options.max_backlog, self.rest_seconds
        )
        position = self._still_in(log, Position.of(split.position.decode()))
        if self._is_accepting:
            self._listen(log, position, partial(self._check, columns, metadata))
        else:
            log.claim(position)
        self._log = log
        return HttpReader(self, log, columns, metadata)

    def stop_accepting(self) -> None:
        self._is_accepting, listening = False, self._listening
        self.stop_listening()
        if listening and listening.server.is_alive:
            raise RetryableError(f"The server on {self.options.address} is still answering.")

    @staticmethod
    def count_unread(folder: Folder, positions: Sequence[bytes]) -> int:
        return count_unread(folder, Position.of(positions[0].decode()) if positions else None)

    @staticmethod
    def listening_address(options: Mapping[str, str]) -> tuple[str, str]:
        scheme = "https" if "tls.cert_file" in options else "http"
        return scheme, options.get("host", HttpOptions.model_fields["host"].default)

    def check_listening(self) -> None:
        if self._listening is None:
            return
        if failure := self._listening.intake.failure:
            raise failure
        if not self._listening.server.is_alive:
            raise RetryableError(f"The server on {self.options.address} has stopped.")

    def stop_listening(self) -> None:
        listening, self._listening = self._listening, None
        if listening:
            listening.opened.close()

    def _listen(
        self, log: WriteAheadLog, position: Position, check: Callable[[pa.Array], Checked]
    ) -> None:
        with ExitStack() as opened:
            may_be_our_own = log.was_claimed_in_this_lineage()
            listener = bind(self.options, self.table, may_be_our_own=may_be_our_own)
            opened.enter_context(listener)
            log.claim(position)
            intake = Intake(self.options, log, check)
            opened.callback(intake.close)
            server = Server(listener, self.options, self.table, intake)
            opened.callback(server.close)
            self._listening = _Listening(intake, server, opened.pop_all())

    def acknowledge(self, splits: Sequence[Split]) -> None:
        if self._log:
            self._log.trim(Position.of(splits[0].position.decode()))

    def forget(self) -> None:
        """Warn of unread events. The log is kept, since they exist nowhere else."""
        if count := count_unread(self.runtime.folder, None):
            logger.warning(
                "Table %s is no longer read, and its log has %d acknowledged events that may be "
                "unread. Unless the pipeline is deleted, a table of that name reads them.",
                self.table.name,
                count,
            )

    @cached_property
    def _checking_decoder(self) -> MessageDecoder:
        return MessageDecoder(self.options, self.table)

    def _check(
        self, columns: Sequence[str], metadata: Sequence[str], messages: pa.Array
    ) -> Checked:
        """Find the messages to refuse. Once acknowledged, bad data would fail every start.

        Where the table sets it aside instead, only what is no record at all is turned away.
        """
        now_us = time.time_ns() // 1000
        decode = partial(
            self._checking_decoder.chunk,
            messages,
            positions=numbered("event ", 1),
            own_metadata=lambda _: pa.repeat(pa.scalar(now_us, RECEIVED.type), len(messages)),
        )
        if self.vet is None:
            return Checked(decode([], []).problems)
        # Also the columns that this query leaves out, since an edit may come to read them.
        names = self.table.schema.names
        whole = decode(names, metadata)
        places = [*map(names.index, columns), *range(len(names), whole.batch.num_columns)]
        chunk = replace(whole, batch=whole.batch.select(places))
        rows = None if chunk.row_records else chunk.batch.select(range(len(columns)))
        return Checked(self.vet(chunk), rows)

    def _still_in(self, log: WriteAheadLog, position: Position) -> Position:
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
    """Reads the events in an `http` source's write-ahead log."""

    def __init__(
        self,
        source: HttpSource,
        log: WriteAheadLog,
        columns: Sequence[str],
        metadata: Sequence[str],
    ) -> None:
        self._source = source
        self._log = log
        self._wanted = columns, metadata

    def poll(self, max_records: int) -> Chunk | NoRows:
        self._source.check_listening()
        positions = numbered("event ", self._log.position.total + 1)
        if (events := self._log.take(max_records)) is None:
            return NoRows.CAUGHT_UP
        (messages, times_us, rows), caught_up = events, not self._log.unread_bytes
        (columns, metadata), times = self._wanted, pa.array(times_us, RECEIVED.type)
        if rows is None:
            chunk = self._source.decoder.chunk(
                messages, columns, metadata, positions=positions, own_metadata=lambda _: times
            )
            return replace(chunk, caught_up=caught_up)
        for key in metadata:
            rows = rows.append_column(key, times)
        return Chunk(
            rows,
            lambda records: (positions(records), printable(messages.take(records))),
            caught_up=caught_up,
        )

    def position(self) -> bytes:
        return str(self._log.position).encode()

    def close(self) -> None:
        self._source.stop_listening()
