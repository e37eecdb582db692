"""Channels between workers, over Arrow Flight.

The receiver opens one exchange for each channel and returns credit on it. Only pump threads touch
the network, so a task can be cancelled however its peer behaves.
"""

import contextlib
import struct
import threading
from typing import Any

import pyarrow as pa
from pyarrow import flight

from tailrace.dataflow.errors import RetryableError, TailraceError
from tailrace.dataflow.network.rpc import Endpoint, bearer, host_and_port, is_authorized
from tailrace.worker.exchange.idle_connections import ConnectionReaper
from tailrace.worker.exchange.inbox import (
    CREDIT_BYTES,
    Barrier,
    CancelledError,
    Channel,
    Inbox,
    Watermark,
    credit_cost,
)
from tailrace.worker.state.expiry import ExpiredKeys

# A kind and a number: a batch's cost, a watermark, a barrier, or credit returned. A barrier's
# expired keys go ahead of it, each note with a group's number and then the hashes.
_NOTE = struct.Struct("<cq")
_ROWS, _WATERMARK, _BARRIER, _CREDIT, _EXPIRED = b"r", b"w", b"b", b"c", b"e"
_BARRIER_BEHIND = b"l"
_STREAM_ERRORS = (flight.FlightError, pa.ArrowException, OSError)


class _RequireToken(flight.ServerMiddlewareFactory):
    def __init__(self, token: str) -> None:
        super().__init__()
        self._token = token

    def start_call(self, info: Any, headers: dict[str, list[str]]) -> None:
        if not is_authorized(next(iter(headers.get("authorization", [])), None), self._token):
            raise flight.FlightUnauthenticatedError("A valid token is required.")


class FlightService(flight.FlightServerBase):
    """Serves the rows that this worker's tasks address to tasks elsewhere."""

    def __init__(
        self,
        token: str,
        endpoint: Endpoint,
        advertised_host: str | None = None,
        authority: bytes | None = None,
    ) -> None:
        """`authority` is the certificate that peers' are checked against, if not the system's."""
        certificate = endpoint.certificate
        scheme = "grpc+tls" if certificate else "grpc"
        address = host_and_port(endpoint.host, endpoint.port)
        try:
            super().__init__(
                f"{scheme}://{address}",
                middleware={"token": _RequireToken(token)},
                tls_certificates=certificate
                and [(certificate.chain.read_bytes(), certificate.key.read_bytes())],
            )
        except pa.ArrowException:
            raise TailraceError(f"Cannot listen for workers on {address}. Is it in use?") from None
        self.url = f"{scheme}://{host_and_port(advertised_host or endpoint.host, self.port)}"
        self._token = token
        self._authority = authority
        self._offers: dict[str, tuple[Inbox, pa.Schema]] = {}
        self._reaper = ConnectionReaper(self.port)

    def shutdown(self) -> None:
        self._reaper.stop()
        super().shutdown()

    def offer(self, name: str, outbox: Inbox, schema: pa.Schema) -> None:
        self._offers[name] = (outbox, schema)

    def withdraw(self, name: str) -> None:
        self._offers.pop(name, None)

    def subscribe(self, url: str, name: str, channel: Channel) -> "Subscription":
        return Subscription(url, self._token, name, channel, self._authority)

    def do_exchange(self, context: Any, descriptor: Any, reader: Any, writer: Any) -> None:
        self._reaper.trust(context.peer())
        offer = self._offers.pop(descriptor.command.decode(), None)
        if offer is None:
            raise flight.FlightUnavailableError("No such channel; its attempt may be over.")
        outbox, schema = offer
        writer.begin(schema)
        credit = CREDIT_BYTES
        # A broken stream is the receiver's to report.
        with contextlib.suppress(CancelledError, StopIteration):
            while True:
                for item in outbox.take():
                    if isinstance(item, Watermark):
                        writer.write_metadata(_NOTE.pack(_WATERMARK, item.time_us))
                    elif isinstance(item, Barrier):
                        for group, hashes in item.expired:
                            writer.write_metadata(_NOTE.pack(_EXPIRED, group) + hashes)
                        kind = _BARRIER_BEHIND if item.is_behind else _BARRIER
                        writer.write_metadata(_NOTE.pack(kind, item.checkpoint))
                    else:
                        while credit <= 0:
                            credit += _NOTE.unpack(reader.read_chunk().app_metadata)[1]
                        cost = credit_cost(item.batch)
                        credit -= cost
                        writer.write_with_metadata(item.batch, _NOTE.pack(_ROWS, cost))


class Subscription:
    """Moves one remote channel's items into a local inbox."""

    def __init__(
        self, url: str, token: str, name: str, channel: Channel, authority: bytes | None
    ) -> None:
        self._url = url
        self._authority = authority
        self._options = flight.FlightCallOptions(
            headers=[(b"authorization", bearer(token).encode())]
        )
        self._descriptor = flight.FlightDescriptor.for_command(name)
        self._channel = channel
        self._lock = threading.Lock()
        self._reader: Any = None
        self._cancelled = False

    def run(self) -> None:
        try:
            with flight.connect(
                self._url,
                tls_root_certs=self._authority,
                generic_options=[("grpc.enable_http_proxy", 0)],
            ) as peer:
                self._exchange(*peer.do_exchange(self._descriptor, self._options))
            reason = "it closed the stream"
        except _STREAM_ERRORS as error:
            reason = str(error).partition(". gRPC client debug context")[0]
        raise RetryableError(f"Lost the connection to the worker at {self._url}: {reason}")

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            if self._reader is not None:
                self._reader.cancel()

    def _exchange(self, writer: Any, reader: Any) -> None:
        with self._lock:
            self._reader = reader
        try:
            if not self._cancelled:
                self._receive(writer, reader)
        finally:
            self.cancel()
            with contextlib.suppress(*_STREAM_ERRORS):
                writer.close()  # Or Arrow would, and print that the stream was cancelled.

    def _receive(self, writer: Any, reader: Any) -> None:
        owed, expired = 0, list[ExpiredKeys]()
        for chunk in reader:
            kind, number = _NOTE.unpack_from(chunk.app_metadata)
            if kind == _WATERMARK:
                self._channel.put(Watermark(number))
            elif kind == _EXPIRED:
                expired.append(ExpiredKeys(number, chunk.app_metadata[_NOTE.size :].to_pybytes()))
            elif kind in (_BARRIER, _BARRIER_BEHIND):
                self._channel.put(Barrier(number, frozenset(expired), kind == _BARRIER_BEHIND))
                expired.clear()
            else:
                self._channel.put(chunk.data)
                owed += number
                # In lumps, since the sender reads credit only once it has run out.
                if owed >= CREDIT_BYTES // 2:
                    writer.write_metadata(_NOTE.pack(_CREDIT, owed))
                    owed = 0
