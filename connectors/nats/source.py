"""A stream as one split, read by its sequence numbers."""

import contextlib
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from tailrace.connectors import (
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
from tailrace.connectors.nats.consumer import Consumer
from tailrace.connectors.nats.messages import METADATA_TYPES
from tailrace.connectors.nats.options import NatsSourceOptions
from tailrace.connectors.nats.position import Position
from tailrace.connectors.nats.reader import NatsReader, readable_stream


class NatsSource(MessageSource[NatsSourceOptions]):
    options_model = NatsSourceOptions
    identity_options = ("stream", "subject", "consumer.filter_subjects")
    event_time_metadata = "timestamp"
    own_metadata_types = METADATA_TYPES
    bounded = False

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

    def splits(self, known: Sequence[Split] | None) -> list[Split]:
        if known:
            return []
        connection = Connection(self.options, self.table)
        with failing_at_first_start(), contextlib.closing(connection):
            start = self._start(connection, readable_stream(connection, self.options))
        return [Split("stream", start.to_bytes())]

    def open(self, split: Split, columns: Sequence[str], metadata: Sequence[str]) -> Reader:
        position = Position.of(split.position)
        return NatsReader(self.options, self.table, self.decoder, position, columns, metadata)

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
                raise TailraceError(f"The source.start_time of {self.table.name} is yet to come.")
            moment = f"{np.datetime64(max(start_us, 0), 'us')}Z"
            probe = Consumer(
                connection, stream, None, deliver_policy="by_start_time", opt_start_time=moment
            )
            probe.delete()
            return Position(info["created"], probe.first_sequence, max(end, probe.first_sequence))
        # A stream at its limit drops its oldest messages all the time, so "earliest" moves.
        return Position(info["created"], end if options.offset == "latest" else 1, end)
