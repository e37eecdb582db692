"""`tailrace worker`: its flags, and the checks before it attaches to a controller."""

import contextlib
import os
import secrets
import signal
import socket
from collections.abc import Callable, Collection
from typing import Annotated
from urllib.parse import urlsplit

import typer

from tailrace.cli.arguments.listening import (
    AdvertiseOption,
    AuthorityOption,
    CertificateOption,
    HostOption,
    InsecureOption,
    KeyOption,
    advertised,
    endpoint,
    log_with_times,
)
from tailrace.cli.arguments.options import UrlOption, bytes_in
from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.network.rpc import DEFAULT_GRPC_PORT, LOOPBACK, host_and_port, is_loopback
from tailrace.dataflow.process.machine import core_count
from tailrace.dataflow.secrets.keyring import TOKEN_VARIABLE


def worker(
    controller: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HOST:PORT",
            help="A server's gRPC port. For several, repeat it or use commas.",
            show_default="ask the server at --url",
        ),
    ] = None,
    url: UrlOption = None,
    slots: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=10_000,
            help="Slots to offer. A pipeline takes one per unit of parallelism.",
            show_default="the cores",
        ),
    ] = None,
    memory: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE",
            help="The memory that pipelines may reserve.",
            show_default="the machine's",
        ),
    ] = None,
    host: HostOption = LOOPBACK,
    flight_port: Annotated[
        int,
        typer.Option(
            min=0,
            max=65535,
            help="The port on which workers exchange rows.",
            show_default="any free one",
        ),
    ] = 0,
    advertise: AdvertiseOption = None,
    tls_cert: CertificateOption = None,
    tls_key: KeyOption = None,
    tls_ca: AuthorityOption = None,
    insecure: InsecureOption = False,
) -> None:
    """Run a worker for servers that use --scheduler fleet. On SIGTERM, it hands its work over."""
    listening = endpoint(host, flight_port, tls_cert, tls_key, insecure)
    memory_bytes = bytes_in("--memory", memory) if memory else None
    uses_tls = bool(tls_cert or tls_ca)

    from tailrace.dataflow.network.tokens import find_token

    def token_for(server: str) -> str:
        """Raises if this worker must not attach there."""
        if not (uses_tls or insecure or is_loopback(server)):
            raise UsageError(
                f"The token would travel to {server} in plain text. Give --tls-ca or --tls-cert to "
                "use TLS, or --insecure on a network that you trust."
            )
        if not is_loopback(server) and is_loopback(advertise or host):
            raise UsageError("Workers on other machines could not reach this one. Give --host.")
        if (token := find_token(server)) is None:
            raise UsageError(f"Set {TOKEN_VARIABLE} to the server's token.")
        return token

    log_with_times()
    addresses: Callable[[], Collection[str]]
    if controller:
        given = {_split(each.strip()) for flag in controller for each in flag.split(",")}
        (token,) = {token_for(server) for server, _ in given}
        addresses, is_shared = {host_and_port(*each) for each in given}.copy, len(given) > 1
    else:
        from tailrace.cli.commands.worker.directory import Directory

        directory = Directory(url, tls_ca, token_for)
        addresses, is_shared, token = directory.addresses, True, directory.token

    from tailrace.worker.startup import networked_worker

    name = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}"
    member, link_to = networked_worker(
        name,
        token,
        listening,
        advertised(host, advertise),
        tls_ca,
        slots or core_count(),
        memory_bytes,
    )

    def leave(*_: object) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        member.leave()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, leave)
    member.serve_fleet(addresses, link_to, is_shared=is_shared)


def _split(address: str) -> tuple[str, int]:
    with contextlib.suppress(ValueError):
        parts = urlsplit(f"//{address}")
        if parts.hostname and not parts.path:
            return parts.hostname, parts.port or DEFAULT_GRPC_PORT
    raise UsageError(f"--controller takes HOST:PORT, such as {LOOPBACK}:{DEFAULT_GRPC_PORT}.")
