"""Addresses, time limits and outages, as the connectors of message brokers share them."""

import contextlib
import ssl
from collections.abc import Callable, Mapping
from dataclasses import replace
from urllib.parse import SplitResult, urlsplit

import pyarrow as pa

from tailrace.connectors import Chunk, OptionError, OutageError, RetryPolicy, TailraceError

ANSWER_SECONDS = 10.0
CONNECT_SECONDS = 4.0
RETRY = RetryPolicy()

REPLAY_AGAIN = "The backfill cannot do without them. Start it again, to see what history is left."
"""The way on for a backfill whose input went while it was reading."""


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
    """Whether an option's value is known. A `${env:...}` stays where a script is only compiled."""
    return "${env:" not in text


def host_and_port(url: SplitResult) -> str:
    """A URL's host and port for messages, without its credentials."""
    return url.netloc.rpartition("@")[2]


def connection_error(server: str, cause: BaseException | str) -> TailraceError:
    """The error for a failed connection: an outage, unless the TLS handshake was refused."""
    if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError):
        return TailraceError(f"Cannot set up TLS with {server}: {cause}")
    return OutageError(f"Cannot reach {server}: {str(cause).rstrip('.') or 'no answer'}.")


def empty_chunk(decode: Callable[..., Chunk], metadata_types: Mapping[str, pa.DataType]) -> Chunk:
    """An empty chunk for a poll during an outage, when CAUGHT_UP would let the split go idle."""
    chunk = decode(
        pa.array([], pa.binary()),
        positions=lambda _: pa.array([], pa.string()),
        own_metadata=lambda key: pa.array([], metadata_types[key]),
    )
    return replace(chunk, caught_up=True, awaits_upstream=True)
