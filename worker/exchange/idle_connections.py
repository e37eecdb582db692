"""Closes unauthenticated connections to a Flight server, which has no timeout or cap itself.

The server accepts and reads its own sockets. They are found among the process's descriptors, so
the rows of its real peers take no detour.
"""

import contextlib
import ipaddress
import os
import resource
import select
import socket
import stat
import threading
import time
from collections.abc import Iterator
from urllib.parse import unquote

from tailrace.dataflow.process.machine import open_file_limit

TRUST_SECONDS = 10.0

_MOST_UNTRUSTED = 1000
_LOOK_SECONDS, _PAUSE_SECONDS = 1.0, 0.01
_INTERNET = (socket.AF_INET, socket.AF_INET6)

_Peer = tuple[str, int]


class ConnectionReaper:
    """Closes each connection to a port that is not trusted in time, or is one of too many."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._most = min(open_file_limit() // 4, _MOST_UNTRUSTED)
        self._trusted: set[_Peer] = set()
        self._first_seen: dict[_Peer, float] = {}
        self._listeners: list[int] = []
        self._is_stopped = False
        # The server accepts a burst before we can look, so leave room for one.
        with contextlib.suppress(ValueError, OSError):
            _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        # Each socket is examined through this descriptor, which works when none is free.
        self._blank = os.open(os.devnull, os.O_RDONLY)
        self._copy = os.dup(self._blank)
        threading.Thread(target=self._watch, name="reaper", daemon=True).start()

    def trust(self, peer: str) -> None:
        """Keep a connection for as long as it lasts. `peer` is gRPC's, as in 'ipv4:10.0.0.1:80'."""
        host, _, port = unquote(peer).partition(":")[2].rpartition(":")
        self._trusted.add(_peer_of(host.strip("[]"), int(port)))

    def stop(self) -> None:
        self._is_stopped = True

    def _watch(self) -> None:
        while not self._is_stopped:
            self._close_untrusted()
            time.sleep(_PAUSE_SECONDS)
            arrivals = select.poll()
            for descriptor in self._listeners:
                arrivals.register(descriptor, select.POLLIN)
            arrivals.poll(_LOOK_SECONDS * 1000)
        os.close(self._copy)
        os.close(self._blank)

    def _close_untrusted(self) -> None:
        now, gone = time.monotonic(), set(self._trusted)
        untrusted: dict[_Peer, float] = {}
        for peer, connection in self._connections():
            gone.discard(peer)
            if peer not in self._trusted:
                since = self._first_seen.get(peer, now)
                if now - since > TRUST_SECONDS or len(untrusted) >= self._most:
                    with contextlib.suppress(OSError):
                        connection.shutdown(socket.SHUT_RDWR)  # The server then closes it.
                else:
                    untrusted[peer] = since
        self._first_seen = untrusted
        self._trusted -= gone

    def _connections(self) -> Iterator[tuple[_Peer, socket.socket]]:
        """Each connection to the port. Its socket is valid until the next is asked for."""
        self._listeners = []
        for descriptor in _descriptors():
            # It may be no socket, or have been closed meanwhile.
            with contextlib.suppress(OSError), self._borrowed(descriptor) as found:
                is_tcp = found.family in _INTERNET and found.type == socket.SOCK_STREAM
                if is_tcp and found.getsockname()[1] == self._port:
                    if found.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                        self._listeners.append(descriptor)
                    else:
                        yield _peer_of(*found.getpeername()[:2]), found

    @contextlib.contextmanager
    def _borrowed(self, descriptor: int) -> Iterator[socket.socket]:
        # Closing a copy of a file's descriptor would release the process's locks on that file.
        if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
            raise OSError
        os.dup2(descriptor, self._copy, inheritable=False)
        try:
            found = socket.socket(fileno=self._copy)
            try:
                yield found
            finally:
                found.detach()
        finally:
            os.dup2(self._blank, self._copy, inheritable=False)


def _descriptors() -> list[int]:
    try:
        return [int(name) for name in os.listdir("/dev/fd")]
    except OSError:  # Listing takes a descriptor too.
        return list(range(open_file_limit()))


def _peer_of(host: str, port: int) -> _Peer:
    address = ipaddress.ip_address(host.partition("%")[0])
    return str(getattr(address, "ipv4_mapped", None) or address), port
