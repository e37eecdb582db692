"""Reads a stream, and notices what was removed from it unread."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tailrace.connectors import (
    REBUILD,
    Backoff,
    Chunk,
    Indices,
    NoRows,
    OutageError,
    Reader,
    Table,
    TailraceError,
)
from tailrace.connectors.formats.message_decoder import MessageDecoder
from tailrace.connectors.nats.connection import Connection
from tailrace.connectors.nats.consumer import Consumer
from tailrace.connectors.nats.messages import METADATA_TYPES, Messages
from tailrace.connectors.nats.options import NatsSourceOptions
from tailrace.connectors.nats.position import Position
from tailrace.connectors.support.brokers import RETRY, empty_chunk

logger = logging.getLogger(__name__)


def readable_stream(connection: Connection, options: NatsSourceOptions) -> dict[str, Any]:
    """The info of the table's stream. Raise if its retention would not allow a replay."""
    stream = options.stream or connection.stream_of(options.subjects)
    info = connection.stream_info(stream)
    if (retention := info["config"]["retention"]) != "limits":
        raise TailraceError(
            f"The stream {stream} has {retention} retention: it removes messages once they are "
            "read, so a recovery could not read them again. Read a stream with limits retention."
        )
    return info


class NatsReader(Reader):
    """Reads a stream by sequence number. During an outage, its polls return empty chunks."""

    def __init__(
        self,
        options: NatsSourceOptions,
        table: Table,
        decoder: MessageDecoder,
        position: Position,
        columns: Sequence[str],
        metadata: Sequence[str],
    ) -> None:
        self._options, self._table, self._position = options, table, position
        self._decode = partial(decoder.chunk, columns=columns, metadata=metadata)
        self._empty_chunk = empty_chunk(self._decode, METADATA_TYPES)
        self._connection = Connection(options, table)
        self._consumer: Consumer | None = None
        self._stream = ""
        self._end = 0
        """The stream's next sequence, as of before the pull that is to come."""
        self._backoff, self._retry_at = Backoff(RETRY), 0.0

    def poll(self, max_records: int) -> Chunk | NoRows:
        if time.monotonic() < self._retry_at:
            return self._empty_chunk
        try:
            messages, is_drained = self._pull_or_reconnect(max_records)
        except OutageError as outage:
            self._consumer = None
            self._retry_at = time.monotonic() + self._backoff.pause_after(outage)
            return self._empty_chunk
        self._backoff.reset()
        if messages is None:
            return NoRows.CAUGHT_UP
        payloads = messages.payloads(self._options.own_filters)
        ours = messages.sequences[np.asarray(payloads.is_valid())]
        self._position = self._position.having_read(ours)
        chunk = self._decode(
            payloads,
            positions=partial(messages.positions, self._stream),
            own_metadata=messages.metadata,
        )
        return replace(chunk, caught_up=is_drained)

    def position(self) -> bytes:
        return self._position.to_bytes()

    def close(self) -> None:
        self._drop_consumer()
        self._connection.close()

    def _drop_consumer(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer:
            consumer.close()

    def _pull_or_reconnect(self, count: int) -> tuple[Messages | None, bool]:
        """Pull, and reconnect once without a warning: a server may hang up during a linger."""
        if self._consumer:
            try:
                return self._pull(count)
            except OutageError:
                self._consumer = None
        return self._pull(count)

    def _pull(self, count: int) -> tuple[Messages | None, bool]:
        messages, is_drained = self._live_consumer().pull(count)
        self._advance(messages, is_drained)
        return messages, is_drained

    def _live_consumer(self) -> Consumer:
        while self._consumer is None or self._consumer.is_spent:
            self._drop_consumer()
            self._subscribe()
        return self._consumer

    def _advance(self, messages: Messages | None, is_drained: bool) -> None:
        """Move the position past a pull's messages, and report any that were lost before them."""
        position, end = self._position, self._end
        sequences = messages.sequences if messages else np.empty(0, np.int64)
        after = int(sequences[-1]) + 1 if messages else position.next
        has_gap = after - position.next != len(sequences)
        # What is removed after the last message leaves a gap for the next pull, or leaves it empty.
        if has_gap or (is_drained and (self._options.servers_filter or not messages)):
            state = self._connection.stream_info(self._stream)["state"]
            self._end = state["last_seq"] + 1
            position = self._past_any_loss(sequences, state["first_seq"], is_drained)
        wanted_from = max(after, end, position.wanted_from) if is_drained else after
        last_time_ns = int(messages.times_ns[-1]) if messages else position.last_time_ns
        self._position = replace(
            position, next=after, wanted_from=wanted_from, last_time_ns=last_time_ns
        )

    def _subscribe(self) -> None:
        """Create a consumer at the position. If the position had to move, leave none."""
        self._stream = readable_stream(self._connection, self._options)["config"]["name"]
        self._consumer = Consumer.at(
            self._connection, self._stream, self._options.servers_filter, self._position.next
        )
        # A consumer goes with its stream, so what holds now holds for all that it delivers.
        info = self._connection.stream_info(self._stream)
        self._end = info["state"]["last_seq"] + 1
        if self._position.is_in(info, self._connection):
            self._position = replace(self._position, created=info["created"])
            return
        self._report_loss(self._recreation(self._position), "read it from its start")
        has_read = self._position.count != 0 or self._position.follows_lost_stream
        self._position = Position(info["created"], 1, self._end, follows_lost_stream=has_read)
        self._drop_consumer()

    def _recreation(self, position: Position) -> str:
        return (
            f"The stream {self._stream} is not the one that table {self._table.name} read up to "
            f"sequence {position.next - 1}: it was recreated, or has lost its last messages."
        )

    def _past_any_loss(self, sequences: Indices, oldest: int, is_drained: bool) -> Position:
        """Report the skipped sequences that precede the stream's oldest, and move past them."""
        starts = np.maximum(np.append(0, sequences + 1), self._position.wanted_from)
        # If there is more to come, what follows the last message is for the next pull to judge.
        ends = np.minimum(np.append(sequences, oldest if is_drained else 0), oldest)
        if not (is_lost := starts < ends).any():
            return self._position
        first, last = int(starts[is_lost][0]), int(ends[is_lost][-1]) - 1
        self._report_loss(
            f"The stream {self._stream} removed sequences {first} to {last} before table "
            f"{self._table.name} read them.",
            "go on without them",
        )
        return replace(self._position, wanted_from=last + 1)

    def _report_loss(self, loss: str, sequel: str) -> None:
        if self._options.on_data_loss == "fail":
            raise TailraceError(
                f"{loss} To {sequel}, set 'source.on_data_loss' = 'skip'. To drop what is gone "
                f"from the results too, {REBUILD}."
            )
        logger.warning("%s The pipeline will %s.", loss, sequel)
