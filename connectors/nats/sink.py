"""Publishes staged rows. A row's message id is its place in its parcel, so a repeat keeps it."""

import contextlib
import json
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import (
    Indices,
    Parcel,
    StagedSink,
    Table,
    TailraceError,
    failing_at_first_start,
)
from tailrace.connectors.brokers import OutageError, ride_out
from tailrace.connectors.formats.message_encoder import MessageEncoder
from tailrace.connectors.formats.values.arrays import concat_text, printable
from tailrace.connectors.nats.connection import Connection
from tailrace.connectors.nats.options import NatsSinkOptions

if TYPE_CHECKING:
    from tailrace.connectors.nats.client import BurstClient

# A server drops what is published once 10,000 messages wait for one stream.
_MESSAGES_IN_FLIGHT = 1000
_ID_HEADER = "Nats-Msg-Id"
_HEADER_BYTES = len(f"NATS/1.0\r\n{_ID_HEADER}: \r\n\r\n")
_STORED, _REFUSED = b'{"stream"', b'{"error"'


class NatsSink(StagedSink[NatsSinkOptions]):
    options_model = NatsSinkOptions
    identity_options = ("subject",)
    # A repeated commit sends a whole parcel, which should fit in the stream's duplicate window.
    parcel_rows = 65_536

    def __init__(self, options: NatsSinkOptions, table: Table) -> None:
        super().__init__(options, table)
        options.check()
        self._encoder = MessageEncoder(options, table)
        self._closing = contextlib.ExitStack()

    @property
    def accepts_changes(self) -> bool:
        return self._encoder.writes_events

    def begin(self, writer: str) -> None:
        connection = Connection(self.options, self.table)
        with failing_at_first_start(self.runtime.is_first_start), contextlib.closing(connection):
            self._size_limit(connection)

    def encode(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch({"message": self._encoder.encode(batch).values.fill_null(b"")})

    def publish(self, parcel: Parcel, rows: pa.Table) -> None:
        payloads = rows["message"].combine_chunks()
        ids = concat_text(f"{parcel.id}-", pa.array(np.arange(len(payloads))).cast(pa.string()))
        fitting = self._fitting(payloads, ids)
        for start in range(0, len(fitting), _MESSAGES_IN_FLIGHT):
            chosen = fitting[start : start + _MESSAGES_IN_FLIGHT]
            ride_out(partial(self._send, ids.take(chosen), payloads.take(chosen)))

    def is_published(self, parcel: Parcel) -> bool:
        """A stream keeps no marker, but a checkpoint's file goes only after all of it is stored."""
        return True

    def close(self) -> None:
        self._closing.close()

    @cached_property
    def _connection(self) -> Connection:
        return self._closing.enter_context(contextlib.closing(Connection(self.options, self.table)))

    def _size_limit(self, connection: Connection) -> int:
        """Of a message with its headers. It also checks that a stream will acknowledge them."""
        subject = self.options.subject
        stream = connection.stream_of([subject])
        if self.options.stream not in (None, stream):
            raise TailraceError(
                f"The subject {subject} goes to the stream {stream}, not {self.options.stream}."
            )
        config = connection.stream_info(stream)["config"]
        if config.get("no_ack"):
            raise TailraceError(
                f"The stream {stream} has no_ack set, so rows could be lost unseen."
            )
        limits = (connection.max_payload, config.get("max_msg_size", -1))
        return min(int(limit) for limit in limits if limit > 0)

    def _fitting(self, payloads: pa.Array, ids: pa.Array) -> Indices:
        limit = ride_out(partial(self._size_limit, self._connection))
        sizes = (
            np.asarray(pc.add(pc.binary_length(payloads), pc.binary_length(ids))) + _HEADER_BYTES
        )
        if (is_too_long := sizes > limit).any():
            reasons = concat_text(
                "its message has ",
                pa.array(sizes[is_too_long]).cast(pa.string()),
                f" bytes with its id, and {self._connection.name} takes at most {limit}",
            )
            self.reject(
                pa.record_batch({"message": printable(payloads.filter(is_too_long))}), reasons
            )
        return np.flatnonzero(~is_too_long)

    def _send(self, ids: pa.Array, payloads: pa.Array) -> None:
        subject = self.options.subject

        async def publish_all(client: "BurstClient") -> bytes | None:
            """Returns the first answer that is not an acknowledgement."""
            inbox = client.begin_burst()
            for name, payload in zip(ids.to_pylist(), payloads.to_pylist(), strict=True):
                await client.publish(subject, payload, inbox, {_ID_HEADER: name})
            own, awaited = inbox.encode(), len(ids)
            while True:
                arrived, client.deliveries = client.deliveries, []
                # A plain subscriber to the subject may answer too.
                for to, _, answer, status in arrived:
                    if to == own and answer.startswith(_STORED):
                        awaited -= 1
                    elif to == own and (answer.startswith(_REFUSED) or (status and not answer)):
                        return answer
                if awaited <= 0:
                    return None
                await client.more()

        refusal, server = self._connection.run(publish_all), self._connection.name
        if refusal == b"":
            self._size_limit(self._connection)
            raise OutageError(f"No stream of {server} answers for the subject {subject}.")
        if refusal:
            error = json.loads(refusal)["error"]
            kind = OutageError if error["code"] >= 429 else TailraceError
            raise kind(f"{server} refused a message for {subject}: {error['description']}.")
