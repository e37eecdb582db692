"""Starting a worker that reaches its controller and its peers over the network.

The engine is imported late, since Arrow chooses its allocator as it is imported.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.network.rpc import Certificate, Endpoint, Link

if TYPE_CHECKING:
    from tailrace.worker.process.agent import Worker


def networked_worker(
    name: str,
    token: str,
    endpoint: Endpoint,
    advertised_host: str | None,
    authority: Path | None,
    slots: int = 0,
    memory_bytes: int | None = None,
) -> tuple["Worker", Callable[[str], Link]]:
    """Return a worker that serves its peers at `endpoint`, and its link to a controller's address.

    Links use TLS if there is a certificate, or an `authority` to check others' against.
    """
    import grpc

    from tailrace.worker.exchange.flight import FlightService
    from tailrace.worker.process.agent import Worker

    trusted = authority.read_bytes() if authority else None
    tls = grpc.ssl_channel_credentials(trusted) if endpoint.certificate or authority else None
    flight = FlightService(token, endpoint, advertised_host, trusted)
    return Worker(name, flight, slots, memory_bytes), lambda address: Link(address, token, tls)


def launched_worker(
    name: str, token: str, host: str, uses_tls: bool
) -> tuple["Worker", Callable[[str], Link]]:
    """Return a `networked_worker` for a pod or a Ray actor, configured by the environment."""
    certificate = authority = None
    if uses_tls:
        certificate = Certificate(_file("TAILRACE_TLS_CERT"), _file("TAILRACE_TLS_KEY"))
        authority = _file("TAILRACE_TLS_CA") if os.environ.get("TAILRACE_TLS_CA") else None
    advertised = os.environ.get("TAILRACE_ADVERTISE")
    return networked_worker(name, token, Endpoint(host, 0, certificate), advertised, authority)


def _file(variable: str) -> Path:
    path = Path(os.environ.get(variable, ""))
    if not (path.is_file() and os.access(path, os.R_OK)):
        raise TailraceError(
            f"The server uses TLS, so {variable} must name a readable file where workers run."
        )
    return path
