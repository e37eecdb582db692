"""The NATS source: a stream as one split, read by its sequence numbers."""

import contextlib
import math
import time
from collections.abc import Sequence
from typing import Any

from tailrace.connectors import (
    History,
    OptionError,
    Reader,
    Split,
    Table,
    TailraceError,
    failing_at_first_start,
    since_1970_us,
)
from tailrace.connectors.formats.message_source import MessageSource
from tailrace.connectors.nats.connection import Connection
from tailrace.connectors.nats.consumer import sequence_at
from tailrace.connectors.nats.history import StreamHistory
from tailrace.connectors.nats.messages import METADATA_TYPES
from tailrace.connectors.nats.options import NatsSourceOptions
from tailrace.connectors.nats.position import Position
from tailrace.connectors.nats.reader import NatsReader, readable_stream
from tailrace.connectors.nats.replay import ReplayReader

# For each of a stream's limits, how much of it a second of linger is taken to use up. That is a few
# times what one reader keeps up with, so that a linger leaves most of the limit for falling behind.
_USED_PER_SECOND = {
    "max_age": 4 * 10**9,
    "max_bytes": 256 << 20,
    "max_msgs": 500_000,
    "max_msgs_per_subject": 500_000,
}


class NatsSource(MessageSource[NatsSourceOptions]):
    """Reads a JetStream stream, or some of its subjects, exactly once."""

    options_model = NatsSourceOptions
    identity_options = ("stream", "subject", "consumer.filter_subjects")
    event_time_metadata = "timestamp"
    own_metadata_types = METADATA_TYPES
    bounded = False
    polls_block = False
    can_replay = True

    def __init__(self, options: NatsSourceOptions, table: Table) -> None:
        options.check()
        if not options.stream and not options.subject:
            raise OptionError("stream", "Give a 'stream', a 'subject' or both.")
        if len({"offset", "start_sequence", "start_time"} & options.model_fields_set) > 1:
            raise OptionError(
                "source.offset",
                "Give only one of source.offset, source.start_sequence and source.start_time.",
            )
        super().__init__(options, table)

    @property
    def longest_rest_seconds(self) -> float:
        """A linger so short that the stream's limits remove no message during it."""
        try:
            with contextlib.closing(Connection(self.options, self.table)) as connection:
                config = readable_stream(connection, self.options)["config"]
        except TailraceError:  # The reader reports it, or retries.
            return 0
        limits = [config.get(name, 0) / used for name, used in _USED_PER_SECOND.items()]
        return min((seconds for seconds in limits if seconds > 0), default=math.inf)

    def splits(self, known: Sequence[Split] | None) -> list[Split]:
        if known:
            return []
        connection = Connection(self.options, self.table)
        with failing_at_first_start(), contextlib.closing(connection):
            start = self._start(connection, readable_stream(connection, self.options))
        return [Split("stream", start.to_bytes())]

    def open(self, split: Split, columns: Sequence[str], metadata: Sequence[str]) -> Reader:
        position = Position.of(split.position)
        kind = ReplayReader if self.runtime.backfill else NatsReader
        return kind(self.options, self.table, self.decoder, position, columns, metadata)

    @property
    def has_history(self) -> bool:
        return True

    def history_of(self, split: Split) -> History:
        with contextlib.closing(Connection(self.options, self.table)) as connection:
            return StreamHistory(connection, self.options).of(Position.of(split.position))

    def _start(self, connection: Connection, info: dict[str, Any]) -> Position:
        options, stream = self.options, info["config"]["name"]
        end = info["state"]["last_seq"] + 1
        if first := options.start_sequence:
            if first > end:
                raise TailraceError(
                    f"Table {self.table.name} cannot begin at sequence {first}: "
                    f"the next one in stream {stream} is {end}."
                )
            return Position(info["created"], first, first)
        if options.start_time:
            start_us = since_1970_us(options.start_time)
            if start_us > time.time() * 1e6:
                raise TailraceError(f"The source.start_time of {self.table.name} is in the future.")
            first = sequence_at(connection, stream, start_us)
            return Position(info["created"], first, max(end, first))
        # A stream at its limit drops its oldest messages all the time, so "earliest" moves.
        return Position(info["created"], end if options.offset == "latest" else 1, end)
