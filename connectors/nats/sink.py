"""The NATS sink. A row's message id is its parcel and index, so a repeated commit keeps it."""

import contextlib
import json
import logging
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import (
    OutageError,
    Parcel,
    StagedSink,
    Table,
    TailraceError,
    failing_at_first_start,
)
from tailrace.connectors.formats.arrays import as_mask, concat_text, printable
from tailrace.connectors.formats.message_encoder import MessageEncoder
from tailrace.connectors.nats.connection import Connection
from tailrace.connectors.nats.consumer import Consumer
from tailrace.connectors.nats.options import NatsSinkOptions
from tailrace.connectors.support.brokers import RETRY

if TYPE_CHECKING:
    from tailrace.connectors.nats.client import BurstClient

logger = logging.getLogger(__name__)

Mask = npt.NDArray[np.bool_]

# A server drops what is published once 10,000 messages wait for one stream.
_MESSAGES_IN_FLIGHT = 1000
_ID_HEADER = "Nats-Msg-Id"
_HEADER_BYTES = len(f"NATS/1.0\r\n{_ID_HEADER}: \r\n\r\n")
_STORED, _REFUSED = b'{"stream"', b'{"error"'
_BEGUN = ".begun"
"""The suffix of a file that holds the stream's last sequence before a parcel was first sent."""


class _Stream(NamedTuple):
    name: str
    last_sequence: int
    size_limit: int
    """The most bytes that a message may have, with its headers."""


class NatsSink(StagedSink[NatsSinkOptions]):
    """Publishes rows to a JetStream subject. A repeated commit skips those that the stream has."""

    options_model = NatsSinkOptions
    identity_options = ("subject",)
    # Bounds what is repeated where the stream no longer has what was sent.
    parcel_rows = 65_536

    def __init__(self, options: NatsSinkOptions, table: Table) -> None:
        super().__init__(options, table)
        options.check()
        self._encoder = MessageEncoder(options, table)
        self._closing = contextlib.ExitStack()

    @property
    def accepts_changes(self) -> bool:
        return self._encoder.writes_events

    def check(self) -> None:
        self._check_stream()
        self._encoder.check()

    def begin(self, writer: str) -> None:
        with failing_at_first_start(self.runtime.is_first_start):
            self._check_stream()

    def encode(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch({"message": self._encoder.encode(batch).values.fill_null(b"")})

    def publish(self, parcel: Parcel, rows: pa.Table) -> None:
        payloads = rows["message"].combine_chunks()
        ids = concat_text(f"{parcel.id}-", pa.array(np.arange(len(payloads))).cast(pa.string()))
        stream = RETRY.call(partial(self._stream, self._connection))
        is_due = self._fits(payloads, ids, stream) & ~self._are_stored(parcel, ids, stream)
        due = np.flatnonzero(is_due)
        for start in range(0, len(due), _MESSAGES_IN_FLIGHT):
            chosen = due[start : start + _MESSAGES_IN_FLIGHT]
            RETRY.call(partial(self.send_window, ids.take(chosen), payloads.take(chosen)))

    def commit(self, ticket: bytes) -> None:
        super().commit(ticket)
        self.runtime.folder.delete(Parcel.of(ticket).id + _BEGUN)

    def is_published(self, parcel: Parcel) -> bool:
        """Always true: a parcel's file is deleted only after the stream has stored all of it."""
        return True

    def close(self) -> None:
        self._closing.close()

    @cached_property
    def _connection(self) -> Connection:
        return self._closing.enter_context(contextlib.closing(Connection(self.options, self.table)))

    def _check_stream(self) -> None:
        with contextlib.closing(Connection(self.options, self.table)) as connection:
            self._stream(connection)

    def _stream(self, connection: Connection) -> _Stream:
        """The stream that takes the subject, if it will acknowledge messages."""
        subject = self.options.subject
        stream = connection.stream_of([subject])
        if self.options.stream not in (None, stream):
            raise TailraceError(
                f"The subject {subject} goes to the stream {stream}, not {self.options.stream}."
            )
        info = connection.stream_info(stream)
        config = info["config"]
        if config.get("no_ack"):
            raise TailraceError(
                f"The stream {stream} has no_ack set, so lost rows would go unnoticed. Unset it."
            )
        limits = (connection.max_payload, config.get("max_msg_size", -1))
        size_limit = min(int(limit) for limit in limits if limit > 0)
        return _Stream(stream, info["state"]["last_seq"], size_limit)

    def _are_stored(self, parcel: Parcel, ids: pa.Array, stream: _Stream) -> Mask:
        """Which rows an earlier try has left in the stream, whose duplicate window may be over."""
        folder, name = self.runtime.folder, parcel.id + _BEGUN
        noted = folder.read(name)
        if noted is None or int(noted) > stream.last_sequence:  # It may have been made anew.
            folder.write(name, [b"%d" % stream.last_sequence])
        elif int(noted) < stream.last_sequence:
            try:
                return RETRY.call(partial(self._find, ids, stream, int(noted)))
            except OutageError:
                raise
            except TailraceError as refusal:
                logger.warning(
                    "Table %s repeats a commit, and cannot look for the rows that it had sent. "
                    "Those older than the stream's duplicate window are stored twice. %s",
                    self.table.name,
                    refusal,
                )
        return np.zeros(len(ids), np.bool_)

    def _find(self, ids: pa.Array, stream: _Stream, after: int) -> Mask:
        start = {"deliver_policy": "by_start_sequence", "opt_start_seq": after + 1}
        consumer = Consumer(
            self._connection, stream.name, self.options.subject, headers_only=True, **start
        )
        is_found, is_done = np.zeros(len(ids), np.bool_), False
        while not is_done:
            messages, is_done = consumer.pull(self.parcel_rows)
            if messages:
                stored = pc.map_lookup(messages.metadata("headers"), _ID_HEADER, "first")
                is_found |= as_mask(pc.is_in(ids, stored))
                is_done |= bool(messages.sequences[-1] >= stream.last_sequence or is_found.all())
        consumer.delete()
        return is_found

    def _fits(self, payloads: pa.Array, ids: pa.Array, stream: _Stream) -> Mask:
        limit = stream.size_limit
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
        fits: Mask = ~is_too_long
        return fits

    def send_window(self, ids: pa.Array, payloads: pa.Array) -> None:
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
            self._stream(self._connection)
            raise OutageError(f"No stream of {server} answers for the subject {subject}.")
        if refusal:
            error = json.loads(refusal)["error"]
            kind = OutageError if error["code"] >= 429 else TailraceError
            raise kind(f"{server} refused a message for {subject}: {error['description']}.")
