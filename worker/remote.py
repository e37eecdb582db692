"""A worker that is started for one pipeline on another machine.

In a pod it is `-m tailrace.worker.remote ADDRESS ID tls|plain`.
"""

import os
import signal
import sys
from pathlib import Path

import grpc

from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.network.rpc import Certificate, Endpoint
from tailrace.dataflow.process.allocator import keep_freed_memory
from tailrace.dataflow.process.logs import log_to_stderr
from tailrace.dataflow.secrets.keyring import TOKEN_VARIABLE


class RemoteWorker:
    """Takes its certificate and its name from the same variables as `tailrace worker`."""

    def __init__(self, worker_id: str, token: str, host: str, uses_tls: bool) -> None:
        # Not before, since Arrow chooses its allocator as it is imported.
        from tailrace.worker.exchange.flight import FlightService
        from tailrace.worker.process.agent import Worker

        certificate, authority = _tls_files() if uses_tls else (None, None)
        advertised = os.environ.get("TAILRACE_ADVERTISE")
        flight = FlightService(token, Endpoint(host, 0, certificate), advertised, authority)
        self.worker = Worker(worker_id, flight)
        self._token = token
        self._tls = grpc.ssl_channel_credentials(authority) if uses_tls else None

    def serve(self, address: str) -> None:
        self.worker.serve(address, self._token, self._tls)


def _tls_files() -> tuple[Certificate, bytes | None]:
    certificate = Certificate(_file("TAILRACE_TLS_CERT"), _file("TAILRACE_TLS_KEY"))
    has_authority = os.environ.get("TAILRACE_TLS_CA")
    return certificate, _file("TAILRACE_TLS_CA").read_bytes() if has_authority else None


def _file(variable: str) -> Path:
    path = Path(os.environ.get(variable, ""))
    if not (path.is_file() and os.access(path, os.R_OK)):
        raise TailraceError(
            f"The server uses TLS, so {variable} must name a readable file where workers run."
        )
    return path


def main(address: str, worker_id: str, transport: str) -> int:
    # A container's first process ignores the signals for which it has no handler.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(128 + signal.SIGTERM))
    keep_freed_memory()
    log_to_stderr(with_times=True)
    # A Secret that was made from a file ends in a newline, which the server drops too.
    token = os.environ.pop(TOKEN_VARIABLE).strip()
    try:
        remote = RemoteWorker(worker_id, token, os.environ["TAILRACE_HOST"], transport == "tls")
        signal.signal(signal.SIGTERM, lambda *_: remote.worker.leave())
        remote.serve(address)
    except TailraceError as error:
        print(error, file=sys.stderr, flush=True)  # The pod's status passes its last line on.
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))  # As in __main__.py.
