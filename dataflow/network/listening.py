"""Listening for HTTP, with a cap on connections and a timeout for idle ones."""

import asyncio
import logging
import socket
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

from tailrace.dataflow.process.machine import open_file_limit

MOST_CONNECTIONS = 2000

# An unknown client's malformed request is no reason to fill the log.
_QUIET = logging.Logger("http", logging.ERROR)


def listen(host: str, port: int) -> socket.socket:
    """Take a port, whose connections may have at most half of the process's open files."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = _CappedListener(socket.create_server((host, port), family=family).detach())
    # Connections inherit it. Without it, a body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _CappedListener(socket.socket):
    """A socket that caps its connections. With TLS, a protocol hears of them too late to."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(fileno=descriptor)
        self._most = min(open_file_limit() // 2, MOST_CONNECTIONS)
        self._accepted: list[socket.socket] = []

    def accept(self) -> tuple[socket.socket, Any]:
        connection, address = super().accept()
        if len(self._accepted) >= self._most:
            self._accepted = [each for each in self._accepted if each.fileno() >= 0]
        if len(self._accepted) >= self._most:
            connection.close()
            raise ConnectionAbortedError  # asyncio takes it for a client that gave up.
        self._accepted.append(connection)
        return connection, address


class TimeoutProtocol(H11Protocol):
    """uvicorn's HTTP protocol, with a timeout for headers and for an answer that is not read.

    uvicorn has no setting for either, and an ASGI application sees neither stage. So this relies
    on the protocol's undocumented members, and pyproject.toml bounds uvicorn's version.
    """

    _timer: asyncio.TimerHandle | None = None
    _unsent = 0

    def connection_made(self, transport: Any) -> None:
        self.logger = _QUIET
        super().connection_made(transport)
        self._restart_timer()

    def shutdown(self) -> None:
        if self.cycle and self.cycle.more_body:  # Nothing has been done with the request yet.
            self.transport.abort()
        else:
            super().shutdown()

    def on_response_complete(self) -> None:
        self._restart_timer()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._timer:
            self._timer.cancel()

    def _restart_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_later(self.timeout_keep_alive, self._expire)

    def _expire(self) -> None:
        before, self._unsent = self._unsent, self.transport.get_write_buffer_size()
        is_answering = self.cycle is not None and not self.cycle.response_complete
        is_being_read = self._unsent != before
        is_active = is_being_read if self._unsent else is_answering
        if is_active:
            self._restart_timer()
        else:
            self.transport.abort()
