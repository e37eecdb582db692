"""A proxy on loopback that makes a broker look like an older or a lesser one."""

import contextlib
import socket
import socketserver
import struct
import threading

METADATA, API_VERSIONS, DESCRIBE_CONFIGS, DELETE_GROUPS = 3, 18, 32, 42
_UNKNOWN_API = 999


class Proxy(socketserver.ThreadingTCPServer):
    """`newest` has the highest version to offer of some APIs, or None to offer none."""

    daemon_threads = True

    def __init__(self, broker, newest):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.newest = newest
        self.broker_port = int(broker.address.rpartition(":")[2])
        self.address = f"127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        proxy = self.server
        theirs, ours = (
            b"127.0.0.1" + struct.pack(">i", port)
            for port in (proxy.broker_port, proxy.server_address[1])
        )
        with socket.create_connection(("127.0.0.1", proxy.broker_port)) as broker:
            asked = {}
            threading.Thread(target=self._pass_requests, args=(broker, asked), daemon=True).start()
            for answer in _frames(broker):
                is_versions = asked.get(answer[4:8]) == API_VERSIONS
                changed = self._limited(answer) if is_versions else answer.replace(theirs, ours)
                with contextlib.suppress(OSError):
                    self.request.sendall(changed)

    def _pass_requests(self, broker, asked):
        with contextlib.suppress(OSError):
            for request in _frames(self.request):
                (asked[request[8:12]],) = struct.unpack_from(">h", request, 4)
                broker.sendall(request)
            broker.shutdown(socket.SHUT_RDWR)

    def _limited(self, answer):
        """Versions 3 and 4 have a count in one byte, and then seven bytes for each API."""
        changed = bytearray(answer)
        for at in range(11, 11 + 7 * (answer[10] - 1), 7):
            api, oldest, newest = struct.unpack_from(">hhh", answer, at)
            newest = self.server.newest.get(api, newest)
            entry = (_UNKNOWN_API, 0, 0) if newest is None else (api, oldest, newest)
            struct.pack_into(">hhh", changed, at, *entry)
        return changed


def _frames(connection):
    with contextlib.suppress(OSError), connection.makefile("rb") as stream:
        while len(length := stream.read(4)) == 4:
            yield length + stream.read(int.from_bytes(length))
