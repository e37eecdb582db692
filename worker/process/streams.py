"""The stream between a worker and its controller, and its form for a worker on the same machine."""

import contextlib
import socket
import threading
from collections.abc import Callable, Iterator
from typing import Protocol

from tailrace.dataflow.network.rpc import FRAME_HEADER, framed
from tailrace.protos.control_pb2 import Order, WorkerMessage


class Stream(Protocol):
    """An open stream, which sends the worker's messages in the background."""

    def wait_until_accepted(self) -> bool:
        """Return whether the controller took the worker."""

    def orders(self) -> Iterator[Order]:
        """Yield the controller's orders, until it ends the stream."""

    def cancel(self) -> None:
        """End the stream from this side. Thread-safe."""


Connect = Callable[[Iterator[WorkerMessage]], contextlib.AbstractContextManager[Stream]]
"""Opens a stream that sends these messages."""


class SocketStream:
    """A stream over a socket that the controller gave to a worker that it started.

    An idle gRPC client wakes 25 times a second, which costs more than a slow pipeline's rows.
    """

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection

    @contextlib.contextmanager
    def connect(self, messages: Iterator[WorkerMessage]) -> Iterator[Stream]:
        """Send these messages, and close the socket after the block."""
        sender = threading.Thread(target=self._send, args=[messages], name="reports", daemon=True)
        sender.start()
        with self._socket:
            try:
                yield self
            finally:
                self.cancel()
                sender.join()  # Or it could write to a descriptor that has been reused.

    def wait_until_accepted(self) -> bool:
        return True

    def orders(self) -> Iterator[Order]:
        with self._socket.makefile("rb") as incoming, contextlib.suppress(ConnectionError):
            while len(header := incoming.read(FRAME_HEADER.size)) == FRAME_HEADER.size:
                (size,) = FRAME_HEADER.unpack(header)
                if len(body := incoming.read(size)) == size:
                    yield Order.FromString(body)

    def cancel(self) -> None:
        with contextlib.suppress(OSError):  # It has ended already.
            self._socket.shutdown(socket.SHUT_RDWR)

    def _send(self, messages: Iterator[WorkerMessage]) -> None:
        with contextlib.suppress(OSError):  # The orders end too.
            for message in messages:
                self._socket.sendall(framed(message.SerializeToString()))
            self._socket.shutdown(socket.SHUT_WR)
