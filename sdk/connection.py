"""Requests to a server's REST API, and its errors as exceptions."""

import contextlib
import os
import ssl
from collections.abc import Iterator
from typing import Any

import httpx

from tailrace.dataflow.errors import (
    ConflictError,
    NotFoundError,
    RetryableError,
    TailraceError,
    UsageError,
)
from tailrace.dataflow.rpc import DEFAULT_HTTP_PORT, LOOPBACK, TOKEN_VARIABLE, bearer, is_loopback
from tailrace.tokens import checked, find_token

URL_VARIABLE = "TAILRACE_URL"
AUTHORITY_VARIABLE = "TAILRACE_TLS_CA"

# Longer than the server lets any request take.
_TIMEOUT = httpx.Timeout(120, connect=10)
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


class Connection:
    def __init__(
        self, url: str | None, token: str | None, authority: str | os.PathLike[str] | None
    ) -> None:
        self.url = _parse(url or os.environ.get(URL_VARIABLE) or f"{LOOPBACK}:{DEFAULT_HTTP_PORT}")
        token = checked(token) if token else find_token(self.url.host)
        if token is None:
            raise UnreachableError(
                f"There is no token for {self.url}. Start a server with `tailrace serve`, or set "
                f"{URL_VARIABLE} and {TOKEN_VARIABLE}."
            )
        self._http = httpx.Client(
            base_url=f"{str(self.url).rstrip('/')}/api/v1",
            headers={"Authorization": bearer(token)},
            timeout=_TIMEOUT,
            verify=_trust(self.url, authority or os.environ.get(AUTHORITY_VARIABLE)),
            trust_env=not is_loopback(self.url.host),  # A proxy must not see a local token.
        )

    def close(self) -> None:
        self._http.close()

    def call(self, method: str, path: str, body: dict[str, Any] | None = None, **query: Any) -> Any:
        with self._open(method, path, json=_given(body), params=_given(query)) as response:
            return response.json() if response.read() else None

    def items(self, path: str, after: object = None) -> list[dict[str, Any]]:
        """All the pages of a list."""
        items: list[dict[str, Any]] = []
        while True:
            page = self.call("GET", path, after=after, limit=1000)
            items += page["items"]
            if (after := page["next"]) is None:
                return items

    def blocks(self, path: str) -> Iterator[bytes]:
        with self._open("GET", path) as response:
            yield from response.iter_bytes()

    @contextlib.contextmanager
    def _open(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, **options) as response:
                if not response.is_success:
                    raise self._error_of(response)
                yield response
        except httpx.TransportError as error:
            raise UnreachableError(f"No answer from a server at {self.url}: {error}") from None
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
