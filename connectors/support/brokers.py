"""What the connectors of NATS, MQTT and Redis share: addresses, TLS and outages."""

import contextlib
import logging
import ssl
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeVar
from urllib.parse import SplitResult, urlsplit

import pyarrow as pa
from pydantic import Field

from tailrace.connectors import Chunk, OptionError, Options, RetryableError, Table, TailraceError

logger = logging.getLogger(__name__)
T = TypeVar("T")

ANSWER_SECONDS = 10.0
CONNECT_SECONDS = 4.0
PATIENCE_SECONDS = 30.0
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 2.0


class TlsOptions(Options):
    tls_ca: str | None = Field(
        None,
        alias="tls.ca",
        description="A PEM file of the authorities to trust, in place of the system's. "
        "Any tls option turns TLS on.",
    )
    tls_cert: str | None = Field(
        None, alias="tls.cert", description="A PEM file with the client's certificate."
    )
    tls_key: str | None = Field(
        None, alias="tls.key", description="A PEM file with its key, if that is not in tls.cert."
    )

    @property
    def asks_for_tls(self) -> bool:
        return bool(self.tls_ca or self.tls_cert or self.tls_key)

    def tls_files(self, table: Table) -> list[str | None]:
        """The paths of the authorities, the certificate and the key."""
        paths = (self.tls_ca, self.tls_cert, self.tls_key)
        return [table.resolve(path) if path else None for path in paths]

    def tls_context(self, table: Table) -> ssl.SSLContext:
        authorities, certificate, key = files = self.tls_files(table)
        if key and not certificate:
            raise OptionError("tls.key", f"Table {table.name} has a tls.key, but no tls.cert.")
        try:
            context = ssl.create_default_context(cafile=authorities)
            if certificate:
                # With no password at all, OpenSSL would ask the terminal for one.
                context.load_cert_chain(certificate, key, password="")
        except OSError as error:
            named = ", ".join(filter(None, files))
            raise TailraceError(f"Cannot load the TLS files {named}: {error}") from None
        return context


def parse_url(text: str, option: str, ports: Mapping[str, int]) -> SplitResult:
    """A URL with its scheme and port filled in. `ports` has each scheme's, the usual one first."""
    usual = next(iter(ports))
    with contextlib.suppress(ValueError):
        url = urlsplit(text.strip() if "://" in text else f"{usual}://{text.strip()}")
        if url.scheme in ports and url.hostname and "@" not in url.path + url.query + url.fragment:
            url.hostname.encode("idna")
            if url.port is None:
                return url._replace(netloc=f"{url.netloc.rstrip(':')}:{ports[url.scheme]}")
            return url
    raise OptionError(
        option,
        f"Bad value for '{option}': write {usual}://HOST:{ports[usual]}, with any password "
        f"percent-encoded. The schemes are {', '.join(ports)}.",
    )


def is_known_yet(text: str) -> bool:
    """The compiler may run where a variable is not set."""
    return "${env:" not in text


def host_and_port(url: SplitResult) -> str:
    return url.netloc.rpartition("@")[2]


class OutageError(RetryableError):
    """A server does not answer, or cannot serve just now."""


def connection_error(server: str, cause: BaseException | str) -> TailraceError:
    if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError):
        return TailraceError(f"Cannot set up TLS with {server}: {cause}")
    return OutageError(f"Cannot reach {server}: {str(cause).rstrip('.') or 'no answer'}.")


class Backoff:
    """Paces the tries during an outage, and ends them when it has lasted too long."""

    def __init__(self, warn: Callable[[str], None] = logger.warning) -> None:
        self._warn = warn
        self._began_at: float | None = None

    def pause_after(self, outage: OutageError) -> float:
        if self._began_at is None:
            self._began_at = time.monotonic()
            self._warn(f"{outage} Trying again for up to {PATIENCE_SECONDS:.0f} seconds.")
        lasted = time.monotonic() - self._began_at
        if lasted > PATIENCE_SECONDS:
            raise outage
        return min(max(lasted, _FIRST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)

    def reset(self) -> None:
        self._began_at = None


def ride_out(work: Callable[[], T]) -> T:
    backoff = Backoff()
    while True:
        try:
            return work()
        except OutageError as outage:
            time.sleep(backoff.pause_after(outage))


def no_news(decode: Callable[..., Chunk], metadata_types: Mapping[str, pa.DataType]) -> Chunk:
    """An empty chunk for a poll during an outage, when CAUGHT_UP would let the split go idle."""
    chunk = decode(
        pa.array([], pa.binary()),
        positions=lambda _: pa.array([], pa.string()),
        own_metadata=lambda key: pa.array([], metadata_types[key]),
    )
    return replace(chunk, caught_up=True, awaits_upstream=True)
