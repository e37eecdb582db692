"""What `serve` and `worker` share: where they may listen, and how they log."""

import logging
import socket
from pathlib import Path
from typing import Annotated

import typer

from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.network.rpc import Certificate, Endpoint, is_loopback
from tailrace.dataflow.process.logs import log_to_stderr

AdvertiseOption = Annotated[
    str | None,
    typer.Option(
        metavar="HOST",
        envvar="TAILRACE_ADVERTISE",
        help="The host name at which other machines reach this one.",
        show_default="--host, or the host name",
    ),
]
AuthorityOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        envvar="TAILRACE_TLS_CA",
        exists=True,
        dir_okay=False,
        help="Check servers and workers against this authority, not the system's.",
    ),
]


def endpoint(
    host: str, port: int, chain: Path | None, key: Path | None, insecure: bool
) -> Endpoint:
    if (chain is None) != (key is None):
        raise UsageError("--tls-cert and --tls-key go together.")
    if chain is not None and key is not None:
        return Endpoint(host, port, _checked(Certificate(chain, key)))
    if not (is_loopback(host) or insecure):
        raise UsageError(
            f"Other machines can reach {host or 'that address'}, and could read the token and the "
            "data. Give --tls-cert and --tls-key, or --insecure on a network that you trust."
        )
    return Endpoint(host, port)


def advertised(host: str, given: str | None) -> str:
    return given or (socket.getfqdn() if host in ("", "0.0.0.0", "::") else host)


def log_with_times() -> None:
    log_to_stderr(with_times=True)
    logging.getLogger("tailrace").setLevel(logging.INFO)


def _checked(certificate: Certificate) -> Certificate:
    import ssl

    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate.chain, certificate.key, password="")
    except OSError as error:
        raise UsageError(
            f"{certificate.chain} and {certificate.key} are not a PEM certificate and its "
            f"unencrypted key: {error.strerror}."
        ) from None
    return certificate
