"""The server that a feed or a webhook calls: its address, headers, TLS and errors."""

import contextlib
import email.utils
import math
import os
import re
import socket
import ssl
import urllib.request
from collections.abc import AsyncIterator, Mapping
from datetime import UTC, datetime
from functools import cached_property

import httpx
from pydantic import AliasChoices, Field, SecretStr

from tailrace.connectors import (
    OptionError,
    OutageError,
    RetryPolicy,
    Table,
    TailraceError,
    TlsOptions,
)

CONNECT_SECONDS = 5.0
UNREACHED_SECONDS = 3.0
"""How long a server that has never answered is tried."""
LONGEST_RETRY_AFTER_SECONDS = 300.0
RETRY = RetryPolicy(math.inf, first_pause=0.25, longest_pause=10.0, quiet=True)
"""The pauses between tries. Each table's options set the time limit."""

_MOST_REDIRECTS = 5
_NAME = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+"
_FRAMING_HEADERS = ("content-length", "transfer-encoding", "connection", "upgrade")
_DEFAULT_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}
_SHORTEST_SECRET = 4


class EndpointOptions(TlsOptions):
    """The options that say which server to call, and with which headers."""

    endpoint: SecretStr = Field(
        validation_alias=AliasChoices("endpoint", "url"),
        description="The server's URL. Errors and logs show only its host and port.",
    )
    headers: SecretStr | None = Field(None, description="Headers, as 'Name: value, Other: value'.")
    named_headers: dict[str, SecretStr] = Field(
        default_factory=dict,
        alias="headers.*",
        description="One header, as in 'headers.Accept'. Its value may hold commas and colons.",
    )


class Endpoint:
    """A server's URL and headers, and the errors that name it. Building one does no I/O."""

    def __init__(self, options: EndpointOptions, table: Table, scheme: str = "http") -> None:
        self._table = table
        self._options = options
        self.url = _parse_url(options.endpoint.get_secret_value(), scheme)
        self.headers = _parse_headers(options)
        self.is_secure = self.url.scheme != scheme
        if options.asks_for_tls and not self.is_secure:
            option = "tls.ca_file" if options.tls_ca_file else "tls.cert_file"
            raise OptionError(option, f"{option} needs an endpoint with {scheme}s://.")
        host = f"[{self.url.host}]" if ":" in self.url.host else self.url.host
        # The path and the query may be the secret, as they are for most webhooks.
        self._port = self.url.port or _DEFAULT_PORTS[self.url.scheme]
        self.address = f"{host}:{self._port}"

    def says(self, what: object) -> str:
        return f"Table {self._table.name}: the server at {self.address} {what}."

    def outage(self, what: str, *, answered: bool = True) -> OutageError:
        """A transient error. `what` follows the server's name, and must hold no secret."""
        return OutageError(self.says(what), answered=answered)

    def outage_for_status(self, status: int, retry_after: str | None) -> OutageError:
        seconds = seconds_to_wait(retry_after or "")
        return OutageError(self.says(answered(status)), retry_after=seconds)

    @cached_property
    def tls(self) -> ssl.SSLContext:
        if not self.is_secure:  # It is never used, and loading the roots is slow.
            return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        default = None if self._options.tls_ca_file else httpx.create_ssl_context()
        return self._options.tls_context(self._table, default)

    def check_reachable(self) -> None:
        """Raise unless the server takes a connection. Send no request: it may have effects."""
        tls, host = self.tls, self.url.raw_host.decode()
        has_proxy = urllib.request.getproxies().keys() & {self.url.scheme, "all"}
        if has_proxy and not urllib.request.proxy_bypass(host):
            return
        try:
            with socket.create_connection((host, self._port), CONNECT_SECONDS) as connection:
                if self.is_secure:
                    tls.wrap_socket(connection, server_hostname=host).close()
        except OSError as error:
            raise TailraceError(str(self.outage_for(error))) from None

    def client(self, defaults: Mapping[str, str], silence: float | None) -> httpx.AsyncClient:
        headers = httpx.Headers({"User-Agent": "tailrace", "Accept-Encoding": "identity"})
        headers.update(defaults)
        headers.update(self.headers)
        timeout = httpx.Timeout(silence, connect=CONNECT_SECONDS)
        return httpx.AsyncClient(headers=headers, verify=self.tls, timeout=timeout)

    @contextlib.asynccontextmanager
    async def call(
        self,
        client: httpx.AsyncClient,
        method: str,
        body: bytes | None = None,
        headers: Mapping[bytes, bytes] | None = None,
        *,
        keep_method: bool = False,
    ) -> AsyncIterator[httpx.Response]:
        """Send a request, and yield its unread response. No redirect to another server is taken."""
        request = client.build_request(method, self.url, content=body, headers=headers)
        try:
            for _ in range(_MOST_REDIRECTS + 1):
                async with contextlib.aclosing(await client.send(request, stream=True)) as response:
                    following = response.next_request
                    if following is None:
                        yield response
                        return
                is_own = _origin(following.url) == _origin(self.url)
                if not is_own or (keep_method and following.method != method):
                    break
                request = following
        except (httpx.TransportError, httpx.InvalidURL, ssl.SSLError) as error:
            raise self.outage_for(error) from None
        raise self.refusal(response.status_code)

    def refusal(self, status: int) -> TailraceError:
        advice = "Check the endpoint"
        if status in (401, 403, 407):
            advice = "Check the credentials in its headers or endpoint"
        elif 300 <= status < 400:
            advice = "Such a redirect is not followed: set the endpoint to where it leads"
        return TailraceError(f"{self.says(answered(status))} {advice}.")

    def outage_for(self, error: BaseException) -> OutageError:
        """An outage for a client's error. Only its root cause is quoted, to hide the URL."""
        is_connecting = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | OSError)
        if isinstance(error, httpx.TimeoutException | TimeoutError):
            return self.outage("did not answer in time", answered=not is_connecting)
        reason = _system_reason(error) or "no valid answer"
        if is_connecting or isinstance(error, httpx.ProxyError):
            return self.outage(f"cannot be reached ({reason})", answered=False)
        return self.outage(f"dropped the connection ({reason})")

    def scrubbed(self, text: str) -> str:
        """A server's words on one line, without any of our secrets that they echo."""
        url, values = self.url, self.headers.values()
        whole = [url.password, url.path, url.raw_path.decode(), *url.params.values(), *values]
        words = [word for each in whole for word in re.split("[ /?&=]", each) if len(word) >= 8]
        for secret in sorted({*whole, *words}, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "***")
        return " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", text).split())


def answered(status: int) -> str:
    """A status as messages give it, such as 'answered 404 Not Found'."""
    return f"answered {status} {httpx.codes.get_reason_phrase(status)}".rstrip()


def is_transient(status: int) -> bool:
    """Whether a request that got this status may succeed if it is sent again."""
    return status in (408, 425, 429) or status >= 500


def seconds_to_wait(retry_after: str) -> float:
    """Parse a Retry-After header, which is a number of seconds or a date, and cap the result."""
    seconds = 0.0
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after.strip()):
        seconds = float(retry_after)
    else:
        with contextlib.suppress(ValueError, OverflowError):
            date = email.utils.parsedate_to_datetime(retry_after)
            seconds = (date.replace(tzinfo=date.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    return min(max(seconds, 0.0), LONGEST_RETRY_AFTER_SECONDS)


def _system_reason(error: BaseException | None) -> str:
    reason = ""
    while error is not None:
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted: {error.verify_message}"
        if isinstance(error, ssl.SSLError):
            reason = "TLS failed"
        elif isinstance(error, OSError) and error.errno:
            reason = os.strerror(error.errno) if error.errno > 0 else str(error.strerror)
        elif isinstance(error, BaseExceptionGroup):
            return _system_reason(error.exceptions[0])
        error = error.__cause__ or error.__context__
    return reason


def _origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def _parse_url(text: str, scheme: str) -> httpx.URL:
    with contextlib.suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text.strip())
        if url.scheme in (scheme, f"{scheme}s") and url.host and 0 <= (url.port or 0) < 65_536:
            return url.copy_with(fragment=None)
    raise OptionError("endpoint", f"The endpoint must be a URL like '{scheme}s://host/path'.")


def _parse_headers(options: EndpointOptions) -> httpx.Headers:
    """Parse the header options. Errors quote no value, nor a name that could be part of one."""
    written = options.headers.get_secret_value().strip() if options.headers else ""
    listed = re.split(rf",\s*(?={_NAME} *:)", written) if written else []
    if not all(":" in each for each in listed):
        raise OptionError("headers", "Write headers as 'Name: value, Other: value'.")
    given = [("headers", *each.split(":", 1)) for each in listed]
    given += [(f"headers.{n}", n, v.get_secret_value()) for n, v in options.named_headers.items()]
    for option, name, value in given:
        if not re.fullmatch(_NAME, name.strip()):
            raise OptionError(option, "A header's name has only letters, digits and hyphens.")
        if not re.fullmatch(r"[\t -~]*", value.strip()):
            raise OptionError(option, "A header's value is one line of printable ASCII.")
        if name.strip().lower() in _FRAMING_HEADERS:
            raise OptionError(option, f"The header {name.strip()} is set by the connector.")
    return httpx.Headers([(name.strip(), value.strip()) for _, name, value in given])
