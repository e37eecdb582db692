"""What `serve` and `worker` share: where they may listen, and how they log.

Each flag of these two commands is also read from a variable: --tls-ca from TAILRACE_TLS_CA.
"""

import logging
import socket
from pathlib import Path
from typing import Annotated

import typer

from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.network.rpc import Certificate, Endpoint, is_loopback
from tailrace.dataflow.process.logs import log_to_stderr

HostOption = Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")]
CertificateOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Serve TLS with this PEM chain.")
]
KeyOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The certificate's private key.")
]
InsecureOption = Annotated[
    bool, typer.Option("--insecure", help="Allow plain text beyond loopback.")
]
AdvertiseOption = Annotated[
    str | None,
    typer.Option(
        metavar="HOST",
        help="The host name at which other machines reach this one.",
        show_default="--host, or the host name",
    ),
]
AuthorityOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        exists=True,
        dir_okay=False,
        help="Check servers and workers against this authority, not the system's.",
    ),
]


def endpoint(
    host: str, port: int, chain: Path | None, key: Path | None, insecure: bool
) -> Endpoint:
    """Return where to listen. Refuse plain text beyond loopback, unless it is `insecure`."""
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
    """Return the host name at which other machines reach this process."""
    return given or (socket.getfqdn() if host in ("", "0.0.0.0", "::") else host)


def log_with_times() -> None:
    """Log to standard error from level INFO up, as a long-lived process does."""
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
