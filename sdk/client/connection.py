"""Requests to the REST API of a server, or of any of a cluster's, and its errors as exceptions."""

import contextlib
import os
import ssl
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from functools import partial
from pathlib import Path
from typing import Any, Self

import httpx

from tailrace.dataflow.errors import (
    ConflictError,
    NotFoundError,
    RetryableError,
    TailraceError,
    UsageError,
)
from tailrace.dataflow.network.rpc import (
    DEFAULT_HTTP_PORT,
    LOOPBACK,
    Link,
    bearer,
    host_and_port,
    is_loopback,
)
from tailrace.dataflow.network.tokens import checked, find_token
from tailrace.dataflow.process.threads import in_own_thread
from tailrace.dataflow.secrets.keyring import TOKEN_VARIABLE

URL_VARIABLE = "TAILRACE_URL"
AUTHORITY_VARIABLE = "TAILRACE_TLS_CA"

# Longer than the server lets any request take.
_TIMEOUT = httpx.Timeout(120, connect=10)
# A server that is silent for the first is asked whether it is awake. After the second, so are
# the others. After the third, it is given up even if no other can take its place.
_QUIET_SECONDS, _HEAD_START_SECONDS, _SILENT_SECONDS = 0.5, 1.25, 10.0
_LAST_WORD_SECONDS = 3.0
# How long a command that was cut off is repeated, while its pipeline gets a new owner.
_TAKEOVER_SECONDS = 60.0
_ERRORS = {
    400: UsageError,
    404: NotFoundError,
    409: ConflictError,
    413: UsageError,
    422: UsageError,
    503: RetryableError,
}


class UnreachableError(RetryableError):
    """No server answered, so a command may or may not have arrived."""


class _NotSentError(UnreachableError):
    """The request certainly did not arrive."""


class _Server:
    def __init__(
        self, url: httpx.URL, token: str | None, authority: str | os.PathLike[str] | None
    ) -> None:
        self.url = url
        self._token = checked(token) if token else find_token(url.host)
        self.authority = authority or os.environ.get(AUTHORITY_VARIABLE)
        self.http = httpx.Client(
            base_url=str(url),
            timeout=_TIMEOUT,
            verify=_trust(url, self.authority),
            trust_env=not is_loopback(url.host),  # A proxy must not see a local token.
        )

    @property
    def token(self) -> str:
        """A consumer may start before the first server on its machine has made one."""
        self._token = self._token or find_token(self.url.host)
        if self._token is None:
            raise _NotSentError(
                f"There is no token for {self.url}. Start a server with `tailrace serve`, or set "
                f"{URL_VARIABLE} and {TOKEN_VARIABLE}."
            )
        return self._token

    def send(
        self, method: str, path: str, *, stream: bool = False, **options: Any
    ) -> httpx.Response:
        options["headers"] = {"Authorization": bearer(self.token)}
        with self.translating_errors():
            response = self.http.send(
                self.http.build_request(method, path, **options), stream=stream
            )
            if not response.is_success:
                with contextlib.closing(response):
                    raise self._error_of(response)
        return response

    def probe(self) -> Self:
        self.send("GET", "/healthz", timeout=_SILENT_SECONDS)
        return self

    @contextlib.contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except httpx.TransportError as error:
            is_unsent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            kind = _NotSentError if is_unsent else UnreachableError
            raise kind(f"No answer from a server at {self.url}: {error}") from None
        except UnicodeEncodeError:
            raise UsageError("A server takes only names, paths and SQL in valid UTF-8.") from None

    def _error_of(self, response: httpx.Response) -> TailraceError:
        status = response.status_code
        if status == httpx.codes.UNAUTHORIZED:
            return TailraceError(
                f"The server at {self.url} refused the token. Set {TOKEN_VARIABLE}."
            )
        response.read()
        try:
            return _ERRORS.get(status, TailraceError)(response.json()["error"]["message"])
        except (ValueError, LookupError, TypeError):  # Perhaps a proxy's own page.
            return UnreachableError(f"{self.url} answered {status} {response.reason_phrase}.")


class Connection:
    """Sends requests to a server. With several, it uses the last that answered, or fails over."""

    def __init__(
        self,
        url: str | Sequence[str] | None,
        token: str | None,
        authority: str | os.PathLike[str] | None,
    ) -> None:
        self._servers = [_Server(each, token, authority) for each in parse_urls(url)]
        self._current = self._servers[0]

    @property
    def url(self) -> httpx.URL:
        return self._current.url

    def close(self) -> None:
        for server in self._servers:
            server.http.close()

    def call(self, method: str, path: str, body: dict[str, Any] | None = None, **query: Any) -> Any:
        response = self._send(method, path, json=_given(body), params=_given(query))
        return response.json() if response.content else None

    def items(self, path: str, after: object = None, **query: Any) -> list[Any]:
        """Return the items of every page of a list."""
        items: list[Any] = []
        while True:
            page = self.call("GET", path, after=after, limit=1000, **query)
            items += page["items"]
            if (after := page["next"]) is None:
                return items

    def grpc_link(self) -> Link:
        """Return the gRPC address and credentials of a server that is answering."""
        import grpc

        port = self.call("GET", "/cluster")["grpc_port"]
        server, tls = self._current, None
        if server.url.scheme == "https":
            roots = Path(server.authority).read_bytes() if server.authority else None
            tls = grpc.ssl_channel_credentials(roots)
        return Link(host_and_port(server.url.host, port), server.token, tls)

    def blocks(self, path: str) -> Iterator[bytes]:
        response = self._send("GET", path, stream=True)
        with contextlib.closing(response), self._current.translating_errors():
            yield from response.iter_bytes()

    def _send(self, method: str, path: str, **options: Any) -> httpx.Response:
        def send(server: _Server) -> httpx.Response:
            return server.send(method, f"/api/v1{path}", **options)

        try:
            if len(self._servers) == 1:
                return send(self._current)
            return self._fail_over(send, method, _is_repeatable(method, path, options.get("json")))
        except RetryableError as error:
            if method == "GET":  # A wait outlasts a cluster that cannot answer yet.
                raise UnreachableError(str(error)) from None
            raise

    def _fail_over(
        self, send: Callable[[_Server], httpx.Response], method: str, is_repeatable: bool
    ) -> httpx.Response:
        untried, repeat_until, may_have_arrived = self._in_turn(), 0.0, False
        failure: RetryableError | None = None
        while True:
            try:
                # Asked first, since a frozen server would take a command and obey it on waking.
                is_known_awake = failure and not isinstance(failure, UnreachableError)
                server = _first_awake(
                    untried, _QUIET_SECONDS if is_known_awake else _SILENT_SECONDS
                )
            except UnreachableError as error:
                if time.monotonic() >= repeat_until:
                    raise failure or error from None
                time.sleep(_QUIET_SECONDS)
                untried = self._in_turn()
                continue
            self._current = server
            untried.remove(server)
            try:
                return _watched(partial(send, server), server, untried if is_repeatable else [])
            except _NotSentError as error:
                failure = failure or error
            except NotFoundError:
                if method == "DELETE" and may_have_arrived:
                    return httpx.Response(httpx.codes.NO_CONTENT)
                raise
            except RetryableError as error:
                is_cut_off = isinstance(error, UnreachableError)
                if is_cut_off and not is_repeatable:
                    news = f"{str(error).removesuffix('.')}. The command may have taken effect."
                    raise UnreachableError(news) from None
                if not is_repeatable:
                    raise
                if is_cut_off and method != "GET":
                    repeat_until = repeat_until or time.monotonic() + _TAKEOVER_SECONDS
                failure, may_have_arrived = error, True

    def _in_turn(self) -> list[_Server]:
        return sorted(self._servers, key=lambda server: server is not self._current)


def parse_urls(given: str | Sequence[str] | None) -> list[httpx.URL]:
    """Parse server URLs. The default is TAILRACE_URL, or else the local server."""
    given = given or os.environ.get(URL_VARIABLE) or f"{LOOPBACK}:{DEFAULT_HTTP_PORT}"
    texts = (given if isinstance(given, str) else ",".join(given)).split(",")
    return list(dict.fromkeys(_parse(text.strip()) for text in texts))


def _is_repeatable(method: str, path: str, body: dict[str, Any] | None) -> bool:
    """Whether it does the same, and is answered the same, if it arrives twice."""
    body = body or {}
    match method, path.split("/")[1:]:
        case "GET" | "DELETE", _:
            return True
        case "POST", ["validate" | "preview"] | ["pipelines", _, "rescale"]:
            return True
        case "POST", ["pipelines", _, "stop"]:
            return not body.get("drain")
        case "POST", ["pipelines", _, "start"]:
            return "from_checkpoint" not in body
    return False


def _watched(
    send: Callable[[], httpx.Response], server: _Server, others: list[_Server]
) -> httpx.Response:
    """Send a request, which may take long. Give it up only if its server falls silent."""
    response = in_own_thread(send)
    while not futures.wait([response], _QUIET_SECONDS).done:
        awake = None
        with contextlib.suppress(UnreachableError):
            awake = _first_awake([server, *others], _SILENT_SECONDS)
        # One that is shutting down takes no new connection, but may still answer this request.
        if (
            awake is not server
            and not futures.wait([response], 0 if awake else _LAST_WORD_SECONDS).done
        ):
            raise UnreachableError(f"No answer from a server at {server.url}: it fell silent")
    return response.result()


def _first_awake(servers: list[_Server], patience_seconds: float) -> _Server:
    """Return the first server to answer a health check. The first listed has a head start."""
    probes = [in_own_thread(server.probe) for server in servers[:1]]
    if not futures.wait(probes, _HEAD_START_SECONDS).done or probes[0].exception():
        probes += [in_own_thread(server.probe) for server in servers[1:]]
    with contextlib.suppress(TimeoutError):
        for probe in futures.as_completed(probes, patience_seconds):
            if not probe.exception():
                return probe.result()
    reasons = (
        probe.exception() if probe.done() else f"No answer from a server at {server.url}: timed out"
        for server, probe in zip(servers, probes, strict=True)
    )
    raise UnreachableError("\n".join(map(str, reasons)))


def _parse(text: str) -> httpx.URL:
    with contextlib.suppress(httpx.InvalidURL):
        url = httpx.URL(text if "://" in text else f"http://{text}")
        if url.scheme in ("http", "https") and url.host and not url.userinfo:
            return url
    raise UsageError(f"A server's URL looks like http://{LOOPBACK}:{DEFAULT_HTTP_PORT}.")


def _trust(url: httpx.URL, authority: str | os.PathLike[str] | None) -> ssl.SSLContext:
    if url.scheme == "http":  # Unused, and loading the system's certificates is slow.
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        return ssl.create_default_context(cafile=authority)
    except OSError as error:
        raise UsageError(f"Cannot read certificates from {authority}: {error}") from None


def _given(values: dict[str, Any] | None) -> dict[str, Any] | None:
    return values and {name: value for name, value in values.items() if value is not None}
