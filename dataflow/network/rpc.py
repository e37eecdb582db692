"""Addresses, tokens and settings that both ends of a connection between processes share."""

import hmac
import ipaddress
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import grpc

LOOPBACK = "127.0.0.1"
DEFAULT_HTTP_PORT, DEFAULT_GRPC_PORT = 5115, 5116
HEARTBEAT_SECONDS = 0.5
"""How often a controller checks on its workers, and sends them pulses."""
REPORT_SECONDS = 1.0
"""How often a worker sends statistics, or a heartbeat if it has none."""
FRAME_HEADER = struct.Struct("<I")
"""On a plain socket, each message's size goes before it."""

GRPC_OPTIONS = (
    # A manifest names every split and run, so it can pass the default of 4 MiB.
    ("grpc.max_receive_message_length", 1 << 30),
    ("grpc.enable_http_proxy", 0),
    ("grpc.so_reuseport", 0),
)


@dataclass(frozen=True)
class Certificate:
    """The PEM files with which a server proves who it is."""

    chain: Path
    key: Path


@dataclass(frozen=True)
class Endpoint:
    """The address and certificate that a server listens with. Port 0 is any free one."""

    host: str = LOOPBACK
    port: int = 0
    certificate: Certificate | None = None


@dataclass(frozen=True)
class Link:
    """The address and credentials with which to reach a controller's gRPC port."""

    address: str
    token: str = field(repr=False)
    tls: "grpc.ChannelCredentials | None" = None

    def channel(self, *more_options: tuple[str, int]) -> "grpc.Channel":
        import grpc

        options = (*GRPC_OPTIONS, ("grpc.max_reconnect_backoff_ms", 1000), *more_options)
        if self.tls is None:
            return grpc.insecure_channel(self.address, options)
        return grpc.secure_channel(self.address, self.tls, options)


def framed(message: bytes) -> bytes:
    """Return a message as it is written to a plain socket."""
    return FRAME_HEADER.pack(len(message)) + message


def host_and_port(host: str, port: int) -> str:
    """Join a host and a port, with brackets around an IPv6 address."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    """Whether a host is this machine's loopback interface."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def bearer(token: str) -> str:
    """The value of the Authorization header for a token."""
    return f"Bearer {token}"


def is_authorized(authorization: str | None, token: str) -> bool:
    """Whether an Authorization header has the token, compared in constant time."""
    return hmac.compare_digest((authorization or "").encode(), bearer(token).encode())
